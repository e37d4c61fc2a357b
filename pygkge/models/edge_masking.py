"""Target-edge masking: removes the edges that leak a query's answer from its head's neighbourhood."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pygkge.data.index import AnswerIndex
from pygkge.models.batch import Batch
from pygkge.models.neighborhood import EdgeSampler, Neighborhood
from pygkge.ops.padding import masked_select


@dataclass(frozen=True, eq=False)
class EdgeMasker:
    """Samples the edges of query heads, after masking those that leak the target.

    The methods take ``head`` and ``relation`` ids ``[rows]``, and the training ``batch``, which is ``None``
    in evaluation. They return up to ``limit`` edges per row, which are deterministic unless ``random``.
    """

    mode: str
    """What is masked: ``"target"``, the target edge; ``"mirror"``, also its reverse and its copies under
    redundant relations; ``"pair"``, all edges between head and target; ``"answers"``, all edges of the
    query's relation, in evaluation too."""
    sampler: EdgeSampler
    relation_family: Tensor
    """A group id for each relation and then for each inverse; redundant relations share one."""
    neighbor_sampler: EdgeSampler | None
    """Samples a separate neighbour graph, whose edges are untyped."""

    @classmethod
    def build(
        cls,
        mode: str,
        adjacency: AnswerIndex,
        relation_family: Tensor,
        neighbor_graph: AnswerIndex | None,
        cap_first: bool,
    ) -> EdgeMasker:
        """Return a masker of the training edges ``adjacency``; see :class:`NeighborConvE`."""
        return cls(
            mode,
            EdgeSampler(adjacency, cap_first),
            relation_family.repeat(2),
            EdgeSampler(neighbor_graph, cap_first) if neighbor_graph else None,
        )

    def to(self, device: torch.device) -> EdgeMasker:
        """Return a copy on ``device``."""
        neighbor_sampler = self.neighbor_sampler and self.neighbor_sampler.to(device)
        return replace(
            self,
            sampler=self.sampler.to(device),
            relation_family=self.relation_family.to(device),
            neighbor_sampler=neighbor_sampler,
        )

    def sample_neighbors(
        self, head: Tensor, relation: Tensor, batch: Batch | None, limit: int, random: bool
    ) -> Neighborhood:
        """Return the edges to aggregate for each head."""
        if self.neighbor_sampler is None:
            masked = (
                self._find_leaking_edges(self.sampler.find_edges(head, batch.row, batch.tail), batch)
                if batch
                else None
            )
            return self.sampler.sample_edges(
                head, limit, random, masked, relation if self.mode == "answers" else None
            )
        answers = [(batch.row, batch.tail)] if batch else []
        if self.mode == "answers":
            known = self.sampler.graph
            answers.append(batch.get_known_answers(known) if batch else known.lookup(head, relation))
        masked = (
            self.neighbor_sampler.find_edges(head, *map(torch.cat, zip(*answers, strict=True)))
            if answers
            else None
        )
        return self.neighbor_sampler.sample_edges(head, limit, random, masked)

    def sample_direct_edges(
        self, head: Tensor, relation: Tensor, batch: Batch | None, limit: int, random: bool
    ) -> Neighborhood:
        """Return each head's training edges, except self-loops and those of the query's relation."""
        row, endpoint = torch.arange(len(head), device=head.device), head
        if batch is None or (self.mode in ("answers", "target") and not batch.mask_pairs):
            return self.sampler.sample_edges(
                head, limit, random, self.sampler.find_edges(head, row, endpoint), relation
            )
        target_row, tail = masked_select(batch.row < len(head), batch.row, batch.tail)
        endpoint_edges = self.sampler.find_edges(
            head, torch.cat([row, target_row]), torch.cat([endpoint, tail])
        )
        return self.sampler.sample_edges(
            head, limit, random, self._find_leaking_edges(endpoint_edges, batch), relation
        )

    def _find_leaking_edges(self, edges: Neighborhood, batch: Batch) -> Neighborhood:
        """Return those of the head-to-target ``edges`` that ``mode`` masks."""
        if self.mode == "pair" or batch.mask_pairs:
            return edges
        edge_relation, query_relation = edges.relation, batch.relation[edges.row]
        is_redundant = (
            self.relation_family[edge_relation] == self.relation_family[query_relation]
            if self.mode == "mirror"
            else edge_relation == query_relation
        )
        # A self-loop is its own inverse.
        return edges.select_edges(is_redundant | (edges.neighbor == batch.head[edges.row]))
