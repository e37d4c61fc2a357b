"""Weighted sum aggregation over edges, without materialising a message for each edge."""

from typing import Any

import torch
from torch import Tensor

from pygkge.ops.csr import counts_to_ptr, sorted_unique
from pygkge.ops.padding import spread_padding
from pygkge.ops.transforms import is_transformed
lazy from pygkge.ops.cpu.counting_sort import sort_by_target

EDGES_PER_CHUNK, MAX_UNSORTED_EDGES = 2**16, 2**20
"""Up to ``MAX_UNSORTED_EDGES``, a GPU sums in chunks, which unlike a sort needs no synchronisation."""


def group_by(index: Tensor, num_groups: int, *values: Tensor) -> tuple[Tensor, ...]:
    """Return the CSR pointers of ``index``, then each of ``values`` stably sorted by it."""
    if (index[1:] < index[:-1]).any():
        # With the position packed into the low bits, a plain sort replaces a far slower argsort.
        bits = len(index).bit_length()
        dtype = torch.int32 if num_groups << bits < 2**31 else torch.int64
        keys = torch.arange(len(index), dtype=dtype, device=index.device).add_(index.to(dtype), alpha=2**bits)
        order = sorted_unique(keys).bitwise_and_(2**bits - 1)
        values = tuple(value.index_select(0, order) for value in values)
    return counts_to_ptr(index.bincount(minlength=num_groups)), *values


def pool(x: Tensor, source: Tensor, target: Tensor, weight: Tensor, num_targets: int) -> Tensor:
    """Add ``weight[e] * x[source[e]]`` to row ``target[e]`` of a ``[num_targets, dim]`` result.

    Edges may come in any order. Sums are taken in at least float32, and the result has ``x``'s dtype.
    Only under ``torch.func`` and ``torch.export`` is an ``[edges, dim]`` tensor allocated.
    """
    dtype = torch.promote_types(x.dtype, torch.float32)
    if is_transformed():
        messages = x.to(dtype).index_select(0, source) * weight.to(dtype)[:, None]
        return messages.new_zeros(num_targets, x.size(1)).index_add(0, target, messages).to(x.dtype)
    return _pool(x.to(dtype), source, target, weight.to(dtype), num_targets).to(x.dtype)


def pool_in_chunks(x: Tensor, source: Tensor, target: Tensor, weight: Tensor, num_targets: int) -> Tensor:
    """Compute :func:`pool` with static shapes, materialising messages for one chunk of edges at a time."""
    out, chunks = (
        x.new_zeros(num_targets, x.size(1)),
        (t.split(EDGES_PER_CHUNK) for t in (source, target, weight)),
    )
    for sources, rows, weights in zip(*chunks, strict=True):
        is_nonzero = weights != 0
        messages = x.index_select(0, sources).mul_(weights[:, None]).where(is_nonzero[:, None], 0)
        out.index_add_(0, spread_padding(rows, is_nonzero, num_targets), messages)
    return out


# A custom operator, so that torch.compile need not trace the data-dependent sort.
@torch.library.custom_op("pygkge::pool", mutates_args=())
def _pool(x: Tensor, source: Tensor, target: Tensor, weight: Tensor, num_targets: int) -> Tensor:
    if x.is_cpu:
        rows, *columns = (t.detach().contiguous().numpy() for t in (target, source, weight))
        offsets, source, weight = map(torch.from_numpy, sort_by_target(rows, num_targets, *columns))
    elif len(source) <= MAX_UNSORTED_EDGES:
        return pool_in_chunks(x, source, target, weight, num_targets)
    else:
        offsets, source, weight = group_by(target, num_targets, source, weight.detach().contiguous())
    return torch.nn.functional.embedding_bag(
        source,
        x.detach().contiguous(),
        offsets,
        mode="sum",
        per_sample_weights=weight,
        include_last_offset=True,
    )


@_pool.register_fake
def _create_fake_output(
    x: Tensor, source: Tensor, target: Tensor, weight: Tensor, num_targets: int
) -> Tensor:
    return x.new_empty(num_targets, x.size(1))


def _setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
    x, source, target, weight, _ = inputs
    ctx.num_sources = x.size(0)
    ctx.save_for_backward(x if weight.requires_grad else None, source, target, weight)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, source, target, weight = ctx.saved_tensors
    grad_x = grad_weight = None
    if ctx.needs_input_grad[0]:
        grad_x = _pool(grad, target, source, weight, ctx.num_sources)
    if ctx.needs_input_grad[3]:
        # embedding_bag's own kernel for grad[target[e]] . x[source[e]]; it ignores the offsets.
        target = target.contiguous()
        grad_weight = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            grad.contiguous(), x.contiguous(), source.contiguous(), offsets=target, offset2bag=target, mode=0
        )
    return grad_x, None, None, grad_weight, None


_pool.register_autograd(_backward, setup_context=_setup_context)
