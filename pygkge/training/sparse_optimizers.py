"""Optimisers that access only the rows with a gradient, so that a step's cost is independent of table size.

State updates are additive, because padding repeats a row index with a zero gradient.
"""

from typing import Any

import torch
from torch import Tensor

from pygkge.ops.padding import unique_padded

MOMENTUM, SQUARE_DECAY = 0.9, 0.999


class _SparseOptimizer(torch.optim.Optimizer):
    def __init__(self, tables: list[Any], lr: float, decay: float) -> None:
        """``decay`` is the decay rate of the squared gradients; 1 gives Adagrad."""
        super().__init__(tables, {"lr": lr})
        self.decay = decay

    def compute_update(self, table: Tensor, rows: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Update the state, and return the unscaled update of ``rows`` and its second moment."""
        raise NotImplementedError

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in (table for table in group["params"] if table.grad is not None):
                rows, gradient = _coalesce_rows(table.grad)
                step, moment = self.compute_update(table, rows, gradient)
                table.index_add_(0, rows, step.mul_(-group["lr"] / (moment.sqrt() + 1e-10)))


def _coalesce_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unique row indices of a table's ``gradient``, and the summed gradient of each."""
    if not gradient.is_sparse:
        return torch.arange(len(gradient), device=gradient.device), gradient
    (rows, inverse), values = (
        unique_padded(gradient._indices()[0], len(gradient), spread=True),
        gradient._values(),
    )
    return rows, values.new_zeros(len(rows), values.size(1)).index_add_(0, inverse, values)


class RowwiseOptimizer(_SparseOptimizer):
    """Adagrad, or Adam without momentum, with one second moment per row, averaged over that row's steps."""

    def compute_update(self, table: Tensor, rows: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        state = self.state[table]
        if not state:
            state.update(squares=table.new_zeros(len(table)), steps=table.new_zeros(len(table)))
        squares, steps, square = state["squares"], state["steps"], gradient.norm(dim=1) ** 2 / table.size(1)
        for total, term in ((squares, square), (steps, 1)):
            total.index_add_(0, rows, (term - (1 - self.decay) * total[rows]) * (square > 0))
        moment = squares[rows] / steps[rows].clamp(min=1) if self.decay < 1 else squares[rows]
        return gradient, moment[:, None]


class LazyOptimizer(_SparseOptimizer):
    """Sparse updates that equal dense Adagrad, or approximate dense Adam.

    Adam's momentum applies a gradient over the following steps, a tenth of the remainder in each. A row last
    used ``k`` steps ago applies ``k`` such steps at once, as it may stay unused for as long again.
    """

    def compute_update(self, table: Tensor, rows: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        state = self.state[table]
        if not state:
            state.update(squares=torch.zeros_like(table), unspent=torch.zeros_like(table))
            state.update(idle=table.new_zeros(len(table), 1), count=table.new_zeros(()))
        squares, pending, count = state["squares"], state["unspent"], state["count"].add_(1)
        elapsed_steps = state["idle"].add_(1)[rows] * (gradient.norm(dim=1, keepdim=True) > 0)
        state["idle"].index_add_(0, rows, -elapsed_steps)
        previous = squares.index_select(0, rows)
        delta = (previous * (self.decay**elapsed_steps - 1)).addcmul_(gradient, gradient)
        squares.index_add_(0, rows, delta)
        if self.decay == 1:
            return gradient, previous.add_(delta)
        applied = pending.index_select(0, rows).add_(gradient).mul_(1 - MOMENTUM**elapsed_steps)
        pending.index_add_(0, rows, gradient - applied)
        moment = previous.add_(delta).mul_((1 - self.decay) / (1 - self.decay**count))
        return applied.div_(1 - MOMENTUM**count), moment
