"""Similar entities, weighted by a ridge regression of an entity's pairs on its nearest neighbours' pairs.

This is a local form of EASE (Steck 2019), which never builds an entity-by-entity matrix.
"""

from typing import NamedTuple

import numpy as np

from pygkge.ops.cpu.jit import compile_kernel, compile_vectorized, map_in_threads
from pygkge.reasoner.sources.base import select_top_k
from pygkge.reasoner.sources.csr_arrays import CsrArrays
from pygkge.reasoner.sources.pairs import Pairs

MAX_SIMILAR, MIN_SIMILAR, SIMILAR_PER_PAIR = 128, 24, 8
SCANNED_PER_SIMILAR = 40
"""The nearest-neighbour search scans about this many entities for each one that it keeps."""
RIDGE, NUM_ITERATIONS = 30.0, 6
ENTITIES_PER_TASK = 256


class SimilarityIndex(NamedTuple):
    """The entities similar to ``e`` are ``other[ptr[e] : ptr[e + 1]]``, nearest first, padded with -1.

    The field names are stored tensor keys.
    """

    ptr: np.ndarray
    other: np.ndarray
    weight: np.ndarray
    """The regression coefficient. It is small or negative for a neighbour that others make redundant."""
    cosine: np.ndarray


def build_similarity_index(edges: CsrArrays, pairs: Pairs, max_similar: int = MAX_SIMILAR) -> SimilarityIndex:
    """Find up to ``max_similar`` similar entities for each entity, fewer for one with few pairs."""
    count = np.diff(pairs.ptr)
    capacity = np.where(count > 0, MIN_SIMILAR + SIMILAR_PER_PAIR * count, 0).clip(
        max=min(max_similar, len(count) - 1)
    )
    ptr = np.concatenate([[0], capacity.cumsum()])
    index = SimilarityIndex(ptr, np.full(ptr[-1], -1, np.int32), *np.zeros((2, ptr[-1]), np.float32))
    owner = np.repeat(np.arange(len(count)), count)
    squares = np.bincount(owner, pairs.weight[pairs.pair], len(count)) + pairs.unshared
    norms = np.sqrt(squares + RIDGE).astype(np.float32)
    size = max(ENTITIES_PER_TASK, len(count) // 64)  # Each task has scratch arrays of the graph's size.
    map_in_threads(
        lambda first: _fit_entity_range(
            edges.neighbor, pairs, norms, first, min(first + size, len(count)), index
        ),
        range(0, len(count) if max_similar else 0, size),
    )
    return index


@compile_kernel
def _fit_entity_range(
    pair_entities: np.ndarray, pairs: Pairs, norms: np.ndarray, first: int, last: int, index: SimilarityIndex
) -> None:
    ptr, pair_of, pair_start, size, _, weight, _ = pairs
    score, scratch = np.zeros(len(norms), np.float32), np.zeros(len(weight), np.float32)
    visited, local_of = np.empty(len(norms), np.int32), np.zeros(len(weight), np.int32)
    for entity in range(first, last):
        start, stop = index.ptr[entity], index.ptr[entity + 1]
        entity_pairs, count = pair_of[ptr[entity] : ptr[entity + 1]], 0
        if start == stop:
            continue
        # Scan all entities of a rare pair, and an entity-dependent window of a frequent one.
        window = max(stop - start, SCANNED_PER_SIMILAR * (stop - start) // len(entity_pairs))
        for pair in entity_pairs:
            scratch[pair] = weight[pair]
            scan_count = min(size[pair], window)
            offset = pair_start[pair] + entity * 7919 % (size[pair] - scan_count + 1)
            for i in range(offset, offset + scan_count):
                other = pair_entities[i]
                if other != entity:
                    visited[count] = other
                    count += score[other] == 0
                    score[other] += weight[pair] / norms[other]
        candidates = np.full(min(count, 3 * (stop - start) // 2), -1, np.int32)
        select_top_k(score, visited[:count], candidates)
        for other in candidates:
            score[other] = _sum_at(scratch, pair_of, ptr[other], ptr[other + 1]) / norms[other]
        select_top_k(score, candidates, index.other[start:stop])
        while stop > start and index.other[stop - 1] < 0:
            stop -= 1
        nearest = index.other[start:stop]
        dot_product = np.empty(len(nearest), np.float32)
        for i, other in enumerate(nearest):
            dot_product[i] = _sum_at(scratch, pair_of, ptr[other], ptr[other + 1])
            squared_norms = (norms[entity] ** 2 - RIDGE + 1) * (norms[other] ** 2 - RIDGE + 1)
            index.cosine[start + i] = dot_product[i] / np.sqrt(squared_norms)
        for pair in entity_pairs:
            scratch[pair] = 0
        _solve_ridge(pairs, norms, nearest, dot_product, local_of, index.weight[start:stop])


@compile_vectorized
def _sum_at(values: np.ndarray, positions: np.ndarray, first: int, last: int) -> np.float32:
    total = np.float32(0)
    for i in range(first, last):
        total += values[np.uint32(positions[np.uint64(i)])]
    return total


@compile_vectorized
def _solve_ridge(
    pairs: Pairs,
    norms: np.ndarray,
    nearest: np.ndarray,
    residual: np.ndarray,
    local_of: np.ndarray,
    solution: np.ndarray,
) -> None:
    """Solve ``(X X' + RIDGE) solution = residual`` by conjugate gradients. X has the rows ``nearest``."""
    ptr, pair_of, _, _, _, weight, unshared = pairs
    rows, row_ptr = len(nearest), np.zeros(len(nearest) + 1, np.int64)
    for i in range(rows):
        row_ptr[i + 1] = row_ptr[i] + ptr[nearest[i] + 1] - ptr[nearest[i]]
    # Renumbering these rows' pairs keeps the iterations within the CPU cache.
    column, original, columns = np.empty(row_ptr[rows], np.int32), np.empty(row_ptr[rows] + 1, np.int32), 0
    for i in range(rows):
        for j in range(row_ptr[i], row_ptr[i + 1]):
            pair = pair_of[ptr[nearest[i]] + j - row_ptr[i]]
            original[columns] = pair
            is_new = local_of[pair] == 0
            columns += is_new
            local_of[pair] += is_new * columns
            column[j] = local_of[pair] - 1
    column_weight, projection = np.empty(columns, np.float32), np.empty(columns, np.float32)
    for j in range(columns):
        column_weight[j], local_of[original[j]] = weight[original[j]], 0

    direction, product, previous_norm = np.zeros(rows, np.float32), np.empty(rows, np.float32), 1.0
    for _ in range(NUM_ITERATIONS):
        residual_norm, curvature = 1e-20, 1e-20
        for i in range(rows):
            residual_norm += (residual[i] / norms[nearest[i]]) ** 2
        for j in range(columns):
            projection[j] = 0
        for i in range(rows):
            direction[i] = value = np.float32(
                residual[i] / norms[nearest[i]] ** 2 + residual_norm / previous_norm * direction[i]
            )
            for j in range(row_ptr[i], row_ptr[i + 1]):
                projection[np.uint32(column[np.uint64(j)])] += value
        for j in range(columns):
            projection[j] *= column_weight[j]
        for i in range(rows):
            diagonal = (RIDGE + unshared[nearest[i]]) * direction[i]
            product[i] = diagonal + _sum_at(projection, column, row_ptr[i], row_ptr[i + 1])
            curvature += direction[i] * product[i]
        for i in range(rows):
            solution[i] += residual_norm / curvature * direction[i]
            residual[i] -= residual_norm / curvature * product[i]
        previous_norm = residual_norm
