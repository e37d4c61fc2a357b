"""Training batches, sliced from the answer index on its device."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from pygkge.data.index import AnswerIndex
from pygkge.models import Batch
from pygkge.ops.csr import counts_to_ptr, expand_ranges
from pygkge.ops.padding import PADDING, is_static_shape

BOUND_HEADROOM = 1.2
"""A new padding bound is this multiple of the size that the current epoch needs."""


class Batches:
    """Every triple once in each direction, grouped into rows that share a query.

    A query's answers are shuffled each epoch and split into rows of at most ``answers_per_row`` (0: all).
    Batches are of nearly equal size, so none is dropped or tiny.
    """

    def __init__(self, index: AnswerIndex, batch_size: int, answers_per_row: int) -> None:
        self.index = index
        count = index.ptr.diff()
        rows = -(-count // answers_per_row) if answers_per_row else torch.ones_like(count)
        self.query, part = expand_ranges(torch.zeros_like(rows), rows)
        total, parts = count[self.query], rows[self.query]
        self.start = index.ptr[self.query] + part * total // parts
        self.count = (part + 1) * total // parts - part * total // parts
        self.splits_queries = len(self.query) > len(count)
        self.answers = index.answers.clone() if self.splits_queries else index.answers
        # With static shapes: upper bounds on a batch's triples and on the known answers of its queries.
        self.bounds: tuple[int, ...] = (0, 0)
        self.num_batches = -(-len(self.query) // batch_size)

    def __len__(self) -> int:
        return self.num_batches

    def shuffle_and_shard(self, rank: int = 0, world_size: int = 1) -> list[Tensor]:
        """Shuffle the rows, and return the row indices of each batch for process ``rank``."""
        if self.splits_queries:
            query_index = torch.repeat_interleave(self.index.ptr.diff())
            shuffle = (query_index * 2**24 + torch.randint_like(query_index, 2**24)).argsort(stable=True)
            self.answers.copy_(self.index.answers[shuffle])  # In place: a CUDA graph holds this address.
        order = torch.randperm(len(self.query), device=self.answers.device)
        if is_static_shape():
            self.bounds = tuple(self._compute_bounds(order))
        return [rows[rank % len(rows) :: world_size] for rows in order.tensor_split(self.num_batches)]

    def get_batch(self, rows: Tensor) -> Batch:
        """Return the batch of the row indices ``rows``."""
        max_answers, max_known_answers = self.bounds if is_static_shape() else (None, None)
        row, position = expand_ranges(self.start[rows], self.count[rows], padded_size=max_answers)
        if max_answers:  # Padding repeats an answer, so that it adds no candidate entity.
            position = position.where(row != PADDING, position[:1])
        head, relation = self.index.decode_keys(self.index.keys[self.query[rows]])
        return Batch(head, relation, row, self.answers[position], max_known_answers=max_known_answers)

    def _compute_bounds(self, order: Tensor) -> Iterator[int]:
        """Yield this epoch's bounds. A new bound needs a new CUDA graph, so it includes headroom."""
        size, remainder = divmod(len(order), self.num_batches)
        batch_index = torch.arange(self.num_batches + 1, device=order.device)
        first = batch_index * size + batch_index.clamp(max=remainder)
        counts = self.count[order], self.index.ptr.diff()[self.query[order]]
        for bound, count in zip(self.bounds, counts, strict=True):
            required, max_possible = (
                int(counts_to_ptr(count)[first].diff().max()),
                (size + 1) * int(count.max()),
            )
            yield (
                bound
                if required <= bound
                else min(max_possible, 8 * math.ceil(BOUND_HEADROOM * required / 8))
            )
