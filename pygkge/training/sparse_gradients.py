"""Sparse gradients for the embedding rows that a step looks up."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

GradientRecords = list[tuple[Tensor, Tensor]]


class _RecordGradient(torch.autograd.Function):
    """Appends the gradient of ``rows`` to ``records`` instead of propagating it to ``table``."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, table: Tensor, index: Tensor, records: GradientRecords) -> Tensor:
        ctx.index, ctx.records = index, records
        ctx.mark_dirty(rows)
        return rows

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, ...]:
        ctx.records.append((ctx.index.flatten().long(), gradient.reshape(-1, gradient.size(-1))))
        return None, None, None, None


class SparseGradientCollector:
    """Like ``sparse=True``, but concatenates a step's gradients once, where torch merges them pairwise.

    With ``dense``, the ``tables`` get dense gradients.
    """

    def __init__(self, tables: list[nn.Embedding], dense: bool) -> None:
        self.records: dict[nn.Module, GradientRecords] = {table: [] for table in tables}
        self.dense = dense

    @contextmanager
    def record_gradients(self) -> Iterator[None]:
        """Record the gradients of the lookups that are made within this context."""
        with ExitStack() as hooks:
            for table in self.records:
                hooks.enter_context(table.register_forward_hook(self._record_lookup))
            yield

    def _record_lookup(self, table: Any, arguments: tuple, rows: Tensor) -> Tensor:
        if not arguments or table.padding_idx is not None:
            return rows
        return _RecordGradient.apply(rows.detach(), table.weight, arguments[0], self.records[table])

    def add_gradients(self) -> None:
        """Add the recorded gradients to each table's ``weight.grad``. Call it after the backward pass."""
        for table, records in self.records.items():
            weight = table.get_parameter("weight")
            if records and weight.grad is None and not self.dense:
                index, rows = map(torch.cat, zip(*records, strict=True))
                weight.grad = torch.sparse_coo_tensor(index[None], rows, weight.shape, check_invariants=False)
            elif records:
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.to_dense()
                for index, rows in records:
                    weight.grad.index_add_(0, index, rows)
            records.clear()

    def clear(self) -> None:
        """Discard the recorded gradients."""
        for records in self.records.values():
            records.clear()
