"""The final reranker stage, fitted on validation triples with the model's scores as features."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import encode_unordered_pairs
from pygkge.ops.csr import find_sorted, sorted_unique
from pygkge.reasoner.reranker.examples import Examples
from pygkge.reasoner.reranker.model import CandidateBatch, Reranker
from pygkge.reasoner.sources.graph_evidence import TensorGroups
from pygkge.reasoner.sources.paths import DIRECT_EDGES


@dataclass(frozen=True, eq=False)
class StackedReranker:
    """A reranker that is valid only for candidates like the validation triples.

    The candidates in :meth:`compute_fallback_mask` use the previous stage's logits. The names of the tensor
    fields are stored keys.
    """

    graph: Graph
    reranker: Reranker
    family: Tensor
    """The group id of each relation that the model was trained on. A group's relations are redundant: their
    triples imply one another, so a split keeps them together."""
    lacks_twins: Tensor
    """``[2, num_relations]``, forward and inverse: 1 if validation lacks facts with a redundant triple in
    train."""
    degree: Tensor
    """The degree of each entity that the model was trained on."""
    checked: Tensor
    """The holdout: validation triples that the reranker was not fitted on."""
    calibration: Tensor = field(default_factory=lambda: torch.zeros(2))
    """The parameters of ``Calibration.create_uniform``, or zeros if they were not fitted."""

    @classmethod
    def build(
        cls, graph: Graph, reranker: Reranker, relation_group: Tensor, examples: Examples, holdout: Tensor
    ) -> StackedReranker:
        """Wrap ``reranker``, and measure from its validation ``examples`` where it must fall back."""
        stacking = cls(
            graph, reranker, relation_group, torch.empty(0), graph.adjacency.degree, holdout.clone()
        )
        is_redundant, num_edge_types = stacking._has_redundant_triple(examples.batch), 2 * graph.num_relations
        answer_count, negative_count = (
            examples.batch.relation.bincount((is_redundant & mask).sum(1), num_edge_types).view(2, -1)
            for mask in (examples.is_answer, examples.is_negative)
        )
        return replace(
            stacking, lacks_twins=((answer_count < 2) | (answer_count < 0.02 * negative_count)).long()
        )

    def to_tensors(self) -> TensorGroups:
        """Return the reranker's and the fields' tensors. The group names are stored in runs."""
        names = ("family", "lacks_twins", "degree", "checked", "calibration")
        return {
            "tuned_mixer": self.reranker.state_dict(),
            "tuning": {name: getattr(self, name) for name in names},
        }

    def compute_fallback_mask(self, batch: CandidateBatch) -> Tensor:
        """Return the ``[num_queries, num_candidates]`` mask of the candidates that this stage cannot score.

        They have an entity or relation unseen by the model, or a redundant triple in train where validation
        has no such fact.
        """
        direction = batch.relation // self.graph.num_relations
        relation = batch.relation % self.graph.num_relations
        is_new = (relation >= len(self.family)) | self._is_new[batch.entity]
        excludes_redundant = self.lacks_twins[direction, relation.clamp(max=len(self.family) - 1)] > 0
        return (
            self._has_redundant_triple(batch) & excludes_redundant[:, None]
            | is_new[:, None]
            | self._is_new[batch.candidate]
        )

    @cached_property
    def _is_new(self) -> Tensor:
        """``[num_entities + 1]``: whether the model has not seen an entity. The last entry is for padding."""
        added = torch.ones(self.graph.num_entities - len(self.degree), dtype=torch.bool)
        return torch.cat([self.degree == 0, added, torch.tensor([False])])

    def _has_redundant_triple(self, batch: CandidateBatch) -> Tensor:
        mask = (batch.features[:, :, DIRECT_EDGES] > 0) & (batch.candidate >= 0)
        row, column = mask.nonzero().unbind(1)
        triples = torch.stack([batch.entity[row], batch.relation[row], batch.candidate[row, column]], 1)
        mask[row, column] = find_sorted(self._train_group_codes, self._encode_leakage_groups(triples))[1]
        return mask

    @cached_property
    def _train_group_codes(self) -> Tensor:
        return sorted_unique(self._encode_leakage_groups(self.graph.train))

    def _encode_leakage_groups(self, triples: Tensor) -> Tensor:
        pair = encode_unordered_pairs(triples[:, 0], triples[:, 2], self.graph.num_entities)
        num_relations = self.graph.num_relations
        relation_group = torch.cat([self.family, torch.arange(len(self.family), num_relations)])
        return pair * num_relations + relation_group[triples[:, 1] % num_relations]
