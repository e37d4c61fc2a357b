"""The training edges as CSR arrays for Numba kernels."""

from typing import NamedTuple

import numpy as np

from pygkge.data.index import AnswerIndex
from pygkge.ops.cpu.jit import compile_inline


class CsrArrays(NamedTuple):
    """An :class:`AnswerIndex` as a two-level CSR: entity to groups, and group to edges.

    A group is one entity's edges of one edge type. An edge type is a relation or its inverse, and every edge
    is stored in both directions.
    """

    group_ptr: np.ndarray
    group_relation: np.ndarray
    edge_ptr: np.ndarray
    neighbor: np.ndarray
    num_edge_types: int

    @classmethod
    def from_index(cls, index: AnswerIndex) -> CsrArrays:
        """Convert ``index`` to NumPy arrays."""
        relation = index.decode_keys(index.keys)[1]
        tensors = (index.query_ptr, relation.int(), index.ptr, index.answers.int())
        group_ptr, group_relation, edge_ptr, neighbor = (tensor.cpu().numpy() for tensor in tensors)
        return cls(group_ptr, group_relation, edge_ptr, neighbor, 2 * index.num_relations)

    @property
    def num_entities(self) -> int:
        return len(self.group_ptr) - 1

    @property
    def group_entity(self) -> np.ndarray:
        """``[num_groups]``: the entity of each group."""
        return np.repeat(np.arange(self.num_entities), np.diff(self.group_ptr))

    def invert_edge_type[EdgeTypes: (int, np.ndarray)](self, edge_type: EdgeTypes) -> EdgeTypes:
        """Map a relation to its inverse, and an inverse to its relation."""
        return (edge_type + self.num_edge_types // 2) % self.num_edge_types

    def get_answers(self, entity: int, edge_type: int) -> np.ndarray:
        """Return the training answers of the query ``(entity, edge_type, ?)``."""
        first, last = get_answer_range.py_func(
            self.group_ptr, self.group_relation, self.edge_ptr, entity, edge_type
        )
        return self.neighbor[first:last]

    def get_edge_types_between(self, entity: int, other: int) -> set[int]:
        """Return the types of the edges from ``entity`` to ``other``."""
        groups = slice(self.group_ptr[entity], self.group_ptr[entity + 1])
        bounds = self.edge_ptr[groups.start : groups.stop + 1]
        edges = bounds[0] + np.flatnonzero(self.neighbor[bounds[0] : bounds[-1]] == other)
        return set(self.group_relation[groups][bounds.searchsorted(edges, "right") - 1].tolist())


@compile_inline
def get_degree(edges: CsrArrays, entity: int) -> int:
    """Return the number of edges of ``entity``, in both directions."""
    return edges.edge_ptr[edges.group_ptr[entity + 1]] - edges.edge_ptr[edges.group_ptr[entity]]


@compile_inline
def get_neighbors(edges: CsrArrays, entity: int) -> np.ndarray:
    """Return the target of each edge of ``entity``."""
    return edges.neighbor[
        edges.edge_ptr[edges.group_ptr[entity]] : edges.edge_ptr[edges.group_ptr[entity + 1]]
    ]


@compile_inline
def get_answer_range(
    group_ptr: np.ndarray, group_relation: np.ndarray, edge_ptr: np.ndarray, entity: int, relation: int
) -> tuple[int, int]:
    """Return the range of a query's answers in ``neighbor``.

    Hot loops call this instead of :func:`get_answers`, as it does no reference counting.
    """
    low, high = group_ptr[entity], group_ptr[entity + 1]
    last = high
    while low < high:
        middle = (low + high) >> 1
        if group_relation[middle] < relation:
            low = middle + 1
        else:
            high = middle
    return edge_ptr[low], edge_ptr[low + (low < last and group_relation[low] == relation)]


@compile_inline
def get_answers(edges: CsrArrays, entity: int, relation: int) -> np.ndarray:
    """Return the training answers of the query ``(entity, relation, ?)``."""
    first, last = get_answer_range(edges.group_ptr, edges.group_relation, edges.edge_ptr, entity, relation)
    return edges.neighbor[first:last]
