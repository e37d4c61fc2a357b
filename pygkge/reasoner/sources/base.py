"""The interface of an evidence source, and the kernels that merge the sources' candidates."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from pygkge.ops.cpu.jit import compile_kernel
from pygkge.reasoner.sources.csr_arrays import CsrArrays, get_answers


class CandidateProposal(NamedTuple):
    """One source's result for a chunk of queries."""

    proposed: np.ndarray
    """``[num_queries, n]``: its best candidates in descending order, padded with -1."""
    compute_features: Callable[[np.ndarray], np.ndarray]
    """Maps any ``[num_queries, n]`` candidates, distinct within a row and padded with -1, to their
    ``[num_queries, n, num_features]`` features. The reranker reads ``sign(x) * log(1 + |x|)`` of each, so a
    fraction should be given as a percentage."""


class Source(Protocol):
    """Proposes up to ``num_candidates`` answers to each query ``(entity, relation, ?)``."""

    def propose_candidates(
        self, entity: np.ndarray, relation: np.ndarray, num_candidates: int
    ) -> CandidateProposal: ...


def create_padding(num_queries: int, num_candidates: int) -> np.ndarray:
    """Return a ``[num_queries, num_candidates]`` array of padding."""
    return np.full((num_queries, num_candidates), -1, np.int32)


@compile_kernel
def fill_at(array: np.ndarray, positions: np.ndarray, value: int) -> None:
    """Set ``array[positions] = value``."""
    for position in positions:
        array[position] = value


@compile_kernel
def index_candidates(column_of: np.ndarray, candidates: np.ndarray) -> None:
    """Set ``column_of[candidates[i]] = i + 1``. ``column_of`` has a spare last entry for the padding -1."""
    for column in range(len(candidates)):
        column_of[candidates[column]] = column + 1


@compile_kernel
def select_top_k(score: np.ndarray, visited: np.ndarray, out: np.ndarray) -> None:
    """Write the ``visited`` entities of highest positive ``score`` to ``out``, and zero ``score``."""
    best, size = np.zeros(len(out), np.float32), len(out)
    filled = 0
    for entity in visited:  # Insertion sort into a short list: most values fail the first test.
        value, score[entity] = score[entity], 0
        if size and value > best[size - 1]:
            column, filled = min(filled, size - 1), filled + 1
            while column > 0 and value > best[column - 1]:
                best[column], out[column] = best[column - 1], out[column - 1]
                column -= 1
            best[column], out[column] = value, entity


@compile_kernel
def interleave_candidates(
    edges: CsrArrays, entity: np.ndarray, relation: np.ndarray, proposed: np.ndarray, out: np.ndarray
) -> None:
    """Fill each row of ``out`` from that of ``proposed``, skipping duplicates and training answers."""
    is_taken = np.zeros(len(edges.group_ptr), np.int32)
    for q in range(len(entity)):
        known, count = get_answers(edges, entity[q], relation[q]), 0
        fill_at(is_taken, known, 1)
        for candidate in proposed[q]:
            if candidate >= 0 and count < out.shape[1] and not is_taken[candidate]:
                out[q, count], is_taken[candidate] = candidate, 1
                count += 1
        fill_at(is_taken, known, 0)
        fill_at(is_taken, out[q], 0)
