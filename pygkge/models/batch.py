"""The inputs of a training step: a batch of queries, and its shared negatives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pygkge.data.index import AnswerIndex, add_inverse_triples
from pygkge.ops.csr import expand_ranges, find_sorted, sorted_unique
from pygkge.ops.logit_bias import SparseLogitBias
from pygkge.ops.losses import Labels, Loss
from pygkge.ops.padding import PADDING


@dataclass(frozen=True)
class Batch:
    """Training queries: row ``i`` is ``(head[i], relation[i])``, and its targets are ``tail[row == i]``.

    ``head`` and ``relation`` have shape ``[rows]``; ``row`` and ``tail`` have shape ``[triples]``.
    """

    head: Tensor
    relation: Tensor
    row: Tensor
    tail: Tensor
    mask_pairs: bool = False
    """Whether to mask every edge between a row's head and its tails, as relation prediction requires."""
    max_known_answers: int | None = None
    """With static shapes, the padded length of the result of :meth:`get_known_answers`."""

    @classmethod
    def from_triples(cls, head: Tensor, relation: Tensor, tail: Tensor, mask_pairs: bool = False) -> Batch:
        """Return a batch with one row for each triple."""
        return cls(head, relation, torch.arange(len(head), device=head.device), tail, mask_pairs)

    @property
    def is_triple(self) -> Tensor:
        """Mask ``[triples]`` of the tails that are not :mod:`~pygkge.ops.padding`."""
        return self.row != PADDING

    def remove_target_edges(
        self,
        edge_index: Tensor,
        edge_type: Tensor,
        num_relations: int,
        undirected_relations: Sequence[int] = (),
    ) -> tuple[Tensor, Tensor]:
        """Return the edges without those that this batch predicts, and without their inverses.

        With ``mask_pairs``, every edge between a head and one of its tails is removed.

        Args:
            edge_index: ``[2, edges]``, from heads to tails.
            edge_type: ``[edges]``.
            num_relations: The number of relations, without inverses.
            undirected_relations: The relations whose target edges are also removed in reverse.
        """

        def compute_keys(head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
            pair = tail * node_limit + head
            return pair if self.mask_pairs else pair * (2 * num_relations) + relation

        targets = torch.stack([self.head[self.row], self.relation[self.row], self.tail], 1)
        is_undirected = torch.isin(targets[:, 1] % num_relations, targets.new_tensor(undirected_relations))
        targets = torch.cat([targets, targets[is_undirected].flip(1)])
        node_limit = 1 + torch.cat([edge_index.flatten(), self.head, self.tail]).max()
        target_keys = sorted_unique(compute_keys(*add_inverse_triples(targets, num_relations).T))
        is_kept = ~find_sorted(target_keys, compute_keys(edge_index[0], edge_type, edge_index[1]))[1]
        return edge_index[:, is_kept], edge_type[is_kept]

    def get_known_answers(self, known: AnswerIndex) -> tuple[Tensor, Tensor]:
        """Return all answers of the rows' queries in ``known``, as ``(row, answer)``."""
        row, position = expand_ranges(
            *known.get_ranges(self.head, self.relation), padded_size=self.max_known_answers
        )
        return row, known.answers.index_select(0, position)


@dataclass(frozen=True)
class SharedNegatives:
    """The candidates that all rows of a batch are scored against, with their labels and loss function."""

    entities: Tensor | None
    """Entity ids in ascending order, or ``None`` for all entities."""
    labels: Labels
    offset: Tensor
    """Added to each candidate's scores, to correct for its sampling probability (logQ correction)."""
    logit_bias: SparseLogitBias | None = None
    """Added to individual (row, candidate) scores."""
    loss: Loss = Loss(softmax=True)  # noqa: RUF009
    dtype: torch.dtype = torch.float32

    def add_bias(self, bias: SparseLogitBias, num_nodes: int) -> SharedNegatives:
        """Return a copy that also adds ``bias``, whose columns are entity ids, to the scores."""
        bias = bias if self.entities is None else bias.select_columns(self.entities, num_nodes)
        return replace(self, logit_bias=bias.add_bias(self.logit_bias) if self.logit_bias else bias)

    def compute_logit_offsets(self, row_count: int, column_count: int) -> Tensor:
        """Return ``offset`` plus ``logit_bias`` as a dense matrix ``[row_count, column_count]``."""
        offsets = self.offset.expand(row_count, column_count)
        return (
            self.logit_bias.add_to(offsets.clone(memory_format=torch.contiguous_format))
            if self.logit_bias
            else offsets
        )

    def compute_dot_product_loss(self, query: Tensor, candidates: Tensor) -> Tensor:
        """Return the summed loss of the scores ``query @ candidates.T``."""
        return self.loss.compute_from_products(
            query.float(), candidates.float(), self.offset, self.labels, self.dtype, self.logit_bias
        )
