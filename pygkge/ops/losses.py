"""Losses with sparse labels, whose gradient is computed in the same pass as their value."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from pygkge.ops.logit_bias import SparseLogitBias
from pygkge.ops.padding import PADDING, masked_select
from pygkge.ops.tiling import multiply_in_blocks
lazy from pygkge.ops.cpu.jit import map_in_threads
lazy from pygkge.ops.cpu.logistic import sum_softplus_and_apply_sigmoid

CHUNK_ELEMENTS = {"cpu": 2**23, "cuda": 2**24}
ALIGNMENT = {"cpu": 1, "cuda": 8}  # Tensor cores need rows of whole 16-byte words.
MIN_CHUNK_ROWS = 256  # With fewer, the matrix products are memory-bound.
MIN_LOGIT = -40  # Keeps exp off its slow path, and the products free of denormals.
MIN_KERNEL_ELEMENTS = 2**19


def _select_rows(start: int, stop: int, row: Tensor, *columns: Tensor) -> tuple[Tensor, ...]:
    """Return the entries with ``start <= row < stop``, with ``start`` subtracted from ``row``."""
    return masked_select((row >= start) & (row < stop), row - start, *columns)


@dataclass(frozen=True)
class Labels:
    """Elements of a score matrix, each set as ``[2, n]`` (row, candidate). All others are negatives."""

    positive: Tensor
    ignored: Tensor
    is_padding: Tensor | None = None
    """A mask ``[candidates]`` of the padding columns."""

    def slice_rows(self, start: int, stop: int) -> Labels:
        """Return the labels of the rows ``start:stop``."""

        def select(index: Tensor) -> Tensor:
            return torch.stack(_select_rows(start, stop, *index))

        return replace(self, positive=select(self.positive), ignored=select(self.ignored))


@dataclass(frozen=True)
class Loss:
    """Softmax cross-entropy summed over positives, or binary cross-entropy summed over all elements."""

    softmax: bool
    smoothing: float = 0.0

    def compute_from_scores(self, scores: Tensor, labels: Labels) -> Tensor:
        """Return the scalar loss of ``scores`` ``[rows, candidates]``."""
        return _ScoreLoss.apply(scores, labels, self)

    def compute_from_products(
        self,
        queries: Tensor,
        candidates: Tensor,
        offset: Tensor,
        labels: Labels,
        dtype: torch.dtype,
        bias: SparseLogitBias | None = None,
    ) -> Tensor:
        """Return the scalar loss of ``queries @ candidates.T + offset + bias``, computed in chunks of rows.

        ``queries`` is ``[rows, dim]``, ``candidates`` is ``[candidates, dim]``, and ``offset`` broadcasts to
        ``[candidates]``. The matrix products run in ``dtype``.
        """
        if padding := -queries.size(1) % ALIGNMENT[queries.device.type]:
            queries, candidates = (torch.nn.functional.pad(x, (0, padding)) for x in (queries, candidates))
        return _ProductLoss.apply(queries, candidates, bias and bias.score, bias, offset, labels, self, dtype)

    def compute_loss_and_gradient_(self, logits: Tensor, labels: Labels) -> Tensor:
        """Return the loss of ``logits`` ``[candidates, rows]``, and overwrite them with its gradient."""
        (row, column), (num_candidates, num_rows) = labels.positive, logits.shape
        is_valid = (row != PADDING).to(logits.dtype)
        target_sum = logits.new_ones(num_rows)
        if self.softmax:
            target_sum = logits.new_zeros(num_rows).index_add_(0, row.clamp(min=0), is_valid)
        loss = (self.smoothing - 1) * (logits[column, row] @ is_valid)
        if self.smoothing:
            uniform = logits.new_ones(num_candidates)
            if labels.is_padding is not None:
                uniform.masked_fill_(labels.is_padding, 0)
            uniform *= self.smoothing / uniform.sum()
            loss -= uniform @ logits @ target_sum
        if labels.is_padding is not None:
            logits.masked_fill_(labels.is_padding[:, None], -torch.inf)
        SparseLogitBias(labels.ignored[0], labels.ignored[1], logits.new_full((), -torch.inf)).add_to(
            logits.T
        )
        if self.softmax:
            max_logit = logits.amax(0)
            total = logits.sub_(max_logit).clamp_(min=MIN_LOGIT).exp_().sum(0)
            loss += (total.log() + max_logit) @ target_sum
            logits.mul_(target_sum / total)
        else:
            loss += _sum_softplus_and_apply_sigmoid_(logits)
        if self.smoothing:
            logits.addcmul_(uniform[:, None], target_sum, value=-1)
        SparseLogitBias(row, column, logits.new_full((), self.smoothing - 1)).add_to(logits.T)
        return loss


def _sum_softplus_and_apply_sigmoid_(logits: Tensor) -> Tensor:
    """Return the sum of ``softplus(logits)``, and overwrite ``logits`` with their sigmoid."""
    if (
        logits.is_cpu
        and logits.is_contiguous()
        and logits.itemsize == 4
        and logits.numel() >= MIN_KERNEL_ELEMENTS
    ):
        blocks = [block.numpy() for block in logits.detach().chunk(torch.get_num_threads())]
        return logits.new_tensor(sum(map_in_threads(sum_softplus_and_apply_sigmoid, blocks)))
    total = torch.nn.functional.softplus(logits.clamp_(min=MIN_LOGIT)).sum()
    logits.sigmoid_()
    return total


class _ScoreLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, labels: Labels, loss: Loss) -> Tensor:
        ctx.gradient = scores.to(torch.promote_types(scores.dtype, torch.float32), copy=True).contiguous()
        with torch.autocast(scores.device.type, enabled=False):
            return loss.compute_loss_and_gradient_(ctx.gradient.T, labels)

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.gradient * scale, None, None


class _ProductLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        candidates: Tensor,
        bias_score: Tensor | None,  # Autograd does not look inside a tuple.
        bias: SparseLogitBias | None,
        offset: Tensor,
        labels: Labels,
        loss: Loss,
        dtype: torch.dtype,
    ) -> Tensor:
        max_rows = max(MIN_CHUNK_ROWS, CHUNK_ELEMENTS[queries.device.type] // len(candidates))
        rows = math.ceil(len(queries) / math.ceil(len(queries) / max_rows))
        chunks = queries.to(dtype).split(rows + -rows % ALIGNMENT[queries.device.type])
        table = candidates.to(dtype).contiguous()
        product_buffer = table.new_empty(len(table) * len(chunks[0]))
        logit_buffer = (
            product_buffer if dtype == candidates.dtype else candidates.new_empty(len(product_buffer))
        )
        total, start = candidates.new_zeros(()), 0
        ctx.query_gradients, ctx.candidate_gradient = [], None
        ctx.bias_gradient = None if bias_score is None else candidates.new_zeros(len(bias_score))
        with torch.autocast(queries.device.type, enabled=False):
            for chunk in chunks:
                # Candidate-major layout: BLAS is up to twice as fast with the longer dimension as rows.
                products, logits = (
                    x[: len(table) * len(chunk)].view(len(table), -1) for x in (product_buffer, logit_buffer)
                )
                logits.copy_(multiply_in_blocks(table, chunk.T, products)).add_(offset.view(-1, 1))
                chunk_labels = labels.slice_rows(start, start + len(chunk)) if len(chunks) > 1 else labels
                if bias:
                    entries = torch.arange(len(bias.row), device=table.device)
                    row, column, score, entries = _select_rows(start, start + len(chunk), *bias, entries)
                    SparseLogitBias(row, column, score).add_to(logits.T)
                total += loss.compute_loss_and_gradient_(logits, chunk_labels)
                if bias:
                    ctx.bias_gradient.index_add_(0, entries, logits[column, row] * (row != PADDING))
                products.copy_(logits)  # In float32 they share a buffer, so both copies are no-ops.
                ctx.query_gradients.append(products.T @ table)
                if ctx.candidate_gradient is None:
                    ctx.candidate_gradient = multiply_in_blocks(products, chunk, torch.empty_like(table))
                else:
                    ctx.candidate_gradient.addmm_(products, chunk)
                start += len(chunk)
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        query_gradient = torch.cat(ctx.query_gradients).mul_(scale)
        candidate_gradient, ctx.candidate_gradient = ctx.candidate_gradient, None
        bias_gradient = None if ctx.bias_gradient is None else ctx.bias_gradient * scale
        return query_gradient, candidate_gradient.mul_(scale), bias_gradient, *[None] * 5
