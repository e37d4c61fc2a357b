"""Neighbour sampling for the models that read the graph."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pygkge.data.index import AnswerIndex
from pygkge.ops.csr import ExcludedRanges, expand_ranges, mask_then_sample, sample_then_mask
from pygkge.ops.padding import PADDING, masked_select, unique_padded

EVALUATION_FAN_OUT_FACTOR = 4


def get_fan_out(fan_out: int, training: bool) -> int:
    """Return the maximum number of neighbours per entity, which is larger in evaluation mode."""
    return fan_out if training else fan_out * EVALUATION_FAN_OUT_FACTOR


class Neighborhood(NamedTuple):
    """Edge ``i`` leads from the entity of batch row ``row[i]`` to ``neighbor[i]``, by ``relation[i]``."""

    row: Tensor
    relation: Tensor
    neighbor: Tensor
    position: Tensor
    """Each edge's index in the graph."""

    def select_edges(self, mask: Tensor) -> Neighborhood:
        """Return the edges where ``mask`` ``[edges]`` is true."""
        return Neighborhood(*masked_select(mask, *self))

    def to_bipartite(self, num_nodes: int, padding_row: int = 0) -> tuple[Tensor, Tensor]:
        """Return the unique neighbour ids, and an ``edge_index`` ``[2, edges]`` from them to the rows.

        Padding edges point to ``padding_row``.
        """
        nodes, source = unique_padded(self.neighbor, num_nodes, spread=True)
        return nodes, torch.stack([source, self.row.where(self.row != PADDING, padding_row)])


@dataclass(frozen=True, eq=False)
class EdgeSampler:
    """Looks up and samples the edges of ``graph``, at a cost independent of an entity's degree."""

    graph: AnswerIndex
    cap_first: bool = False
    """Whether masked edges count against the limit, as in runs of format 1."""

    def to(self, device: torch.device) -> EdgeSampler:
        """Return this sampler on ``device``."""
        graph = self.graph.to(device)
        return self if graph is self.graph else replace(self, graph=graph)

    def find_edges(self, entity: Tensor, row: Tensor, neighbor: Tensor) -> Neighborhood:
        """Return all edges from ``entity[row[i]]`` to ``neighbor[i]``, for each ``i``."""
        (pair_keys, order), query_keys = (
            self._sorted_pair_keys,
            entity[row] * self.graph.num_entities + neighbor,
        )
        start = torch.searchsorted(pair_keys, query_keys)
        count = (torch.searchsorted(pair_keys, query_keys, right=True) - start) * (row != PADDING)
        query_index, match_index = expand_ranges(
            start, count, padded_size=len(row) * self._max_parallel_edges
        )
        return self._gather_edges(row[query_index].where(query_index != PADDING, PADDING), order[match_index])

    @cached_property
    def _sorted_pair_keys(self) -> tuple[Tensor, Tensor]:
        graph = self.graph
        return (torch.repeat_interleave(graph.degree) * graph.num_entities + graph.answers).sort()

    @cached_property
    def _max_parallel_edges(self) -> int:
        counts = self._sorted_pair_keys[0].unique_consecutive(return_counts=True)[1]
        return int(counts.max()) if len(counts) else 0

    @cached_property
    def _max_degree(self) -> int:
        return int(self.graph.degree.max())

    def sample_edges(
        self,
        entity: Tensor,
        limit: int,
        random: bool,
        masked: Neighborhood | None = None,
        masked_relation: Tensor | None = None,
    ) -> Neighborhood:
        """Return up to ``limit`` unmasked edges of each entity.

        Args:
            entity: Entity ids ``[rows]``.
            random: Whether to sample at random, or else deterministically.
            masked: Edges to exclude from their rows.
            masked_relation: For each row, a relation whose edges are excluded, ``[rows]``.
        """
        start, count = self.graph.entity_ptr[entity], self.graph.degree[entity]
        excluded = [ExcludedRanges(entity[:0], entity[:0], entity[:0])]
        if masked_relation is not None:  # An entity's edges of one relation are contiguous.
            rows = torch.arange(len(entity), device=entity.device)
            excluded.append(ExcludedRanges(rows, *self.graph.get_ranges(entity, masked_relation)))
        if masked is not None:
            excluded.append(ExcludedRanges(masked.row, masked.position, torch.ones_like(masked.row)))
        sample = sample_then_mask if self.cap_first else mask_then_sample
        limit = min(limit, self._max_degree)
        return self._gather_edges(
            *sample(start, count, ExcludedRanges(*map(torch.cat, zip(*excluded, strict=True))), limit, random)
        )

    def _gather_edges(self, row: Tensor, position: Tensor) -> Neighborhood:
        relation, neighbor = (
            x.index_select(0, position) for x in (self.graph.edge_relation, self.graph.answers)
        )
        return Neighborhood(row, relation, neighbor, position)
