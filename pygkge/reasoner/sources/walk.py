"""Deterministic sampling of the simple paths that start at an entity, within a budget.

The kernels use Numba, as pointer chasing is slow with tensor operations.
"""

from typing import NamedTuple

import numpy as np

from pygkge.ops.cpu.jit import compile_inline, compile_kernel, compile_vectorized
from pygkge.reasoner.sources.csr_arrays import CsrArrays

EXPANSION_DIVISOR = 8
"""A level expands at most the budget divided by this many paths, as each branches over many edge types."""


class Trie(NamedTuple):
    """Sequences of edge types. A hash table maps ``node * num_edge_types + edge_type`` to the child node."""

    table: np.ndarray
    """``[num_slots, 2]``: a key plus one, and its node. The number of slots is a power of two."""
    key: np.ndarray
    """Each node's key. Its length limits the number of nodes."""
    size: np.ndarray
    """``[1]``: the number of nodes, as an array so that kernels can update it."""
    priority: np.ndarray
    """``[num_nodes, 2]``: the sampling priority of a node's paths, and of their extensions."""

    @classmethod
    def create_empty(cls, num_roots: int, priority: np.ndarray) -> Trie:
        """Create a trie with only ``num_roots`` roots, and capacity for ``len(priority)`` nodes."""
        table = np.zeros((1 << (3 * len(priority) // 2).bit_length(), 2), np.int64)
        return cls(table, np.full(len(priority), -1), np.array([num_roots]), priority)


class Paths(NamedTuple):
    """Path ``i`` is path ``previous[i]`` and one more edge, to ``end[i]``. Path 0 is the start alone."""

    end: np.ndarray
    previous: np.ndarray
    body: np.ndarray
    """The path's edge types, as a node of the trie."""
    probability: np.ndarray
    """The probability that a random walk along those edge types takes this path."""


@compile_inline
def _find_slot(table: np.ndarray, key: int) -> int:
    """Return the slot that holds ``key``, or else the free slot where it belongs."""
    mask = len(table) - 1
    slot = (key * 0x2545F4914F6CDD1D >> 32) & mask
    while table[slot, 0] != 0 and table[slot, 0] != key + 1:
        slot = (slot + 1) & mask
    return slot


@compile_inline
def add_node(table: np.ndarray, keys: np.ndarray, size: np.ndarray, key: int) -> int:
    """Return the node with ``key`` in a :class:`Trie`'s arrays, adding it if absent; 0 if full."""
    slot = _find_slot(table, key)
    if table[slot, 0] == 0 and size[0] < len(keys):
        table[slot, 0], table[slot, 1], keys[size[0]] = key + 1, size[0], key
        size[0] += 1
    return table[slot, 1]


@compile_inline
def find_node(table: np.ndarray, key: int) -> int:
    """Return the node with ``key`` in a :class:`Trie`'s table, or 0 if absent."""
    return table[_find_slot(table, key), 1]


@compile_vectorized
def _solve_sampling_rate(priority: np.ndarray, size: np.ndarray, budget: int) -> float:
    """Return a rate at which taking ``min(size, rate * priority)`` of each item nearly fills ``budget``."""
    rate = 0.0
    for _ in range(5):
        full, open_priority = 0.0, 0.0
        for i in range(len(priority)):
            is_full = rate * priority[i] >= size[i]
            full += size[i] * is_full
            open_priority += priority[i] * (not is_full)
        if open_priority == 0:
            break
        rate = (budget - full) / open_priority
    return rate


@compile_kernel
def sample_paths(
    edges: CsrArrays, trie: Trie, root: int, start: int, num_hops: int, budget: int, grow: bool
) -> Paths:
    """Return up to ``budget`` paths of each length from ``start`` that match the trie below ``root``.

    Beyond the budget, paths are sampled systematically, in proportion to probability times priority. With
    ``grow``, every edge type is followed and new sequences are added to the trie. No path visits an entity
    twice, so only a one-edge path can use an edge between its two endpoints.

    Compiled callers pass constants as NumPy scalars; otherwise Numba compiles this again for each value.
    """
    group_ptr, group_relation, edge_ptr, neighbors, num_edge_types = edges
    table, keys, num_nodes, node_priority = trie
    capacity = 1 + num_hops * (budget + 1)
    end = np.empty(capacity, np.int32)
    previous = np.empty(capacity, np.int32)
    body = np.empty(capacity, np.int32)
    probability = np.empty(capacity, np.float64)
    end[0], previous[0], body[0], probability[0] = start, -1, root, 1.0
    max_branches = 8 * budget + num_edge_types
    branches = np.empty((max_branches, 3), np.int64)  # Columns: path, group, child node.
    branch_probability = np.empty(max_branches)
    priority = np.empty(max_branches)
    size = np.empty(max_branches)
    first, count = 0, 1
    # The rounding residual of systematic sampling. Its initial phase varies by entity.
    residual = (start * 0.6180339887) % 1.0

    for _ in range(num_hops):
        sampling_weight = np.empty(count - first)
        for path in range(first, count):
            sampling_weight[path - first] = probability[path] * node_priority[body[path], 1]
        rate = _solve_sampling_rate(
            sampling_weight, np.ones(count - first), max(1, budget // EXPANSION_DIVISOR)
        )
        branch_count = 0
        for path in range(first, count):
            inclusion = min(1.0, rate * sampling_weight[path - first])
            residual += inclusion
            if residual < 1 or branch_count + num_edge_types > max_branches:
                residual -= int(residual)
                continue
            residual -= 1
            for group in range(group_ptr[end[path]], group_ptr[end[path] + 1]):
                child = 0  # With ``grow``, the node is added later, and only if a path is sampled.
                if not grow:
                    child = find_node(table, body[path] * num_edge_types + group_relation[group])
                if grow or child:
                    branches[branch_count, 0] = path
                    branches[branch_count, 1] = group
                    branches[branch_count, 2] = child
                    branch_probability[branch_count] = probability[path] / inclusion
                    priority[branch_count] = branch_probability[branch_count] * node_priority[child, 0]
                    size[branch_count] = edge_ptr[group + 1] - edge_ptr[group]
                    branch_count += 1

        first = count
        rate = _solve_sampling_rate(priority[:branch_count], size[:branch_count], budget)
        for branch in range(branch_count):
            path, group, total = branches[branch, 0], branches[branch, 1], int(size[branch])
            expected = min(size[branch], rate * priority[branch])
            residual += expected
            sample_size = min(int(residual), total, capacity - count)
            residual -= int(residual)
            child = branches[branch, 2]
            if grow and sample_size:
                child = add_node(table, keys, num_nodes, body[path] * num_edge_types + group_relation[group])
            for i in range(sample_size if child else 0):
                step = (
                    i if sample_size == total else (i * total + (path + start) * 7919 % total) // sample_size
                )
                neighbor = neighbors[edge_ptr[group] + step]
                ancestor = path
                while ancestor >= 0 and end[ancestor] != neighbor:
                    ancestor = previous[ancestor]
                if ancestor < 0:
                    end[count], previous[count], body[count] = neighbor, path, child
                    probability[count] = branch_probability[branch] / expected
                    count += 1
    return Paths(end[:count], previous[:count], body[:count], probability[:count])


class BodyEndpoints(NamedTuple):
    """The distinct endpoints of each rule body: ``body[i]`` reaches ``end[ptr[i] : ptr[i + 1]]``."""

    body: np.ndarray
    ptr: np.ndarray
    end: np.ndarray
    probability: np.ndarray


@compile_kernel
def merge_paths(paths: Paths, body_scratch: np.ndarray, entity_scratch: np.ndarray) -> BodyEndpoints:
    """Merge the paths with the same body and endpoint. The scratch arrays are zero before and after."""
    count = len(paths.end)
    bodies, next_path = np.empty(count, np.int32), np.empty(count, np.int32)
    body_count = 0
    for path in range(1, count):  # Link each body's paths into a list.
        body = paths.body[path]
        if body_scratch[body] == 0:
            bodies[body_count] = body
            body_count += 1
        next_path[path], body_scratch[body] = body_scratch[body], path

    ptr, end, probability = np.zeros(body_count + 1, np.int64), np.empty(count, np.int32), np.zeros(count)
    end_count = 0
    for i in range(body_count):
        path, body_scratch[bodies[i]] = body_scratch[bodies[i]], 0
        while path:
            entity = paths.end[path]
            if entity_scratch[entity] <= ptr[i]:
                end[end_count] = entity
                end_count += 1
                entity_scratch[entity] = end_count
            probability[entity_scratch[entity] - 1] += paths.probability[path]
            path = next_path[path]
        ptr[i + 1] = end_count
    for i in range(end_count):
        entity_scratch[end[i]] = 0
    return BodyEndpoints(bodies[:body_count], ptr, end[:end_count], probability[:end_count])
