"""A two-pass counting sort of edges by target node, for a CPU."""

import numpy as np

from pygkge.ops.cpu.jit import compile_kernel


@compile_kernel
def sort_by_target(
    target: np.ndarray, num_targets: int, source: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CSR pointers of ``target``, then ``source`` and ``weight`` stably sorted by it."""
    ends = np.zeros(num_targets + 2, np.int64)
    for row in target:
        if not 0 <= row < num_targets:
            raise IndexError("an edge's target node index is out of range")
        ends[row + 2] += 1
    for row in range(num_targets):
        ends[row + 2] += ends[row + 1]
    sources, weights = np.empty(len(source), np.int64), np.empty_like(weight)
    for edge, row in enumerate(target):
        sources[ends[row + 1]], weights[ends[row + 1]] = source[edge], weight[edge]
        ends[row + 1] += 1
    return ends[:-1], sources, weights
