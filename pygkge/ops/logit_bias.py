"""A sparse additive bias on a score matrix."""

from typing import NamedTuple

import torch
from torch import Tensor

from pygkge.ops.csr import find_sorted
from pygkge.ops.padding import PADDING, is_static_shape, masked_select, spread_padding, unique_padded


class SparseLogitBias(NamedTuple):
    """Adds ``score[i]`` to the element ``(row[i], column[i])``. Duplicate coordinates accumulate."""

    row: Tensor
    column: Tensor
    score: Tensor

    def add_bias(self, other: SparseLogitBias) -> SparseLogitBias:
        """Return the sum of this bias and ``other``."""
        return SparseLogitBias(*map(torch.cat, zip(self, other, strict=True)))

    def select_columns(self, columns: Tensor, width: int) -> SparseLogitBias:
        """Restrict the bias to ``columns`` out of ``width``. Repeats of a column get no bias."""
        count = len(columns)
        new_columns = torch.arange(count, device=columns.device)
        column_map = columns.new_full((width,), count).scatter_reduce_(0, columns, new_columns, "amin")
        position = column_map.index_select(0, self.column)
        row, column, score = masked_select(position < count, self.row, position, self.score)
        return SparseLogitBias(row, column.clamp(max=count - 1), score)

    def gather(self, columns: Tensor, width: int) -> Tensor:
        """Return the total bias at each row's ``columns`` ``[rows, n]``, in a matrix of ``width`` columns."""
        rows = torch.arange(len(columns), device=columns.device)[:, None]
        keys, inverse = unique_padded(rows * width + columns, len(columns) * width)
        position, found = find_sorted(keys, self.row * width + self.column)
        return self.score.new_zeros(len(keys)).index_add(0, position, self.score * found)[inverse]

    def add_to(self, scores: Tensor) -> Tensor:
        """Add the bias in place to ``scores`` ``[rows, columns]``, which may be row- or column-major."""
        flat_index = torch.add(self.row * scores.stride(0), self.column, alpha=scores.stride(1))
        value = self.score.to(scores.dtype).expand_as(flat_index)
        if is_static_shape():
            is_valid = self.row != PADDING
            flat_index, value = spread_padding(flat_index, is_valid, scores.numel()), value.where(is_valid, 0)
        (scores if scores.is_contiguous() else scores.T).view(-1).index_add_(0, flat_index, value)
        return scores
