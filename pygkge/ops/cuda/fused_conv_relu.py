"""The Triton kernels of :func:`~pygkge.ops.cpu.fused_conv_relu.rectified_sum`, which store no feature map."""
# mypy: ignore-errors

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

CANDIDATE_BLOCK, WINDOW_BLOCK, FEATURE_BLOCK = 16, 128, 8


@triton.jit
def _score_candidates(
    filters,
    weights,
    inputs,
    scores,
    input_gradient,
    candidate_count,
    WINDOWS: tl.constexpr,
    FEATURES: tl.constexpr,
    STRIDE: tl.constexpr,
    IS_BACKWARD: tl.constexpr,
    CANDIDATE_BLOCK: tl.constexpr,
    WINDOW_BLOCK: tl.constexpr,
):
    """Write ``scores``; or, with ``IS_BACKWARD``, read their gradient and add to ``input_gradient``."""
    row = tl.program_id(0).to(tl.int64)
    candidate = tl.program_id(1) * CANDIDATE_BLOCK + tl.arange(0, CANDIDATE_BLOCK)
    pair, is_candidate = row * candidate_count + candidate, candidate < candidate_count
    total = tl.zeros((CANDIDATE_BLOCK,), tl.float64)
    for start in range(0, WINDOWS, WINDOW_BLOCK):
        window = start + tl.arange(0, WINDOW_BLOCK)[None, :]
        is_window = window < WINDOWS
        offset, mask = pair[:, None] * (WINDOWS + 2 * STRIDE) + window, is_candidate[:, None] & is_window
        x = tl.load(inputs + offset, mask, 0.0).to(tl.float32)
        y = tl.load(inputs + offset + STRIDE, mask, 0.0).to(tl.float32)
        z = tl.load(inputs + offset + 2 * STRIDE, mask, 0.0).to(tl.float32)
        sum_x, sum_y, sum_z = tl.zeros_like(x), tl.zeros_like(x), tl.zeros_like(x)
        for feature in range(FEATURES):
            taps = filters + (row * FEATURES + feature) * 4 * WINDOWS + window
            a, b = tl.load(taps, is_window, 0.0), tl.load(taps + WINDOWS, is_window, 0.0)
            c, bias = tl.load(taps + 2 * WINDOWS, is_window, 0.0), tl.load(taps + 3 * WINDOWS, is_window, 0.0)
            weight = tl.load(weights + feature * WINDOWS + window, is_window, 0.0)
            value = bias + a * x + b * y + c * z
            if IS_BACKWARD:
                active = tl.where(value > 0, weight, 0.0)
                sum_x += active * a
                sum_y += active * b
                sum_z += active * c
            else:
                sum_x += weight * tl.where(value < 0, 0.0, value)
        if IS_BACKWARD:
            scale = tl.load(scores + pair, is_candidate, 0.0)[:, None]
            tl.atomic_add(input_gradient + offset, scale * sum_x, mask, sem="relaxed")
            tl.atomic_add(input_gradient + offset + STRIDE, scale * sum_y, mask, sem="relaxed")
            tl.atomic_add(input_gradient + offset + 2 * STRIDE, scale * sum_z, mask, sem="relaxed")
        else:
            total += tl.sum(sum_x.to(tl.float64), 1)
    if not IS_BACKWARD:
        tl.store(scores + pair, total, is_candidate)


@triton.jit
def _sum_active_taps(
    filters,
    inputs,
    scales,
    moments,
    candidate_count,
    WINDOWS: tl.constexpr,
    FEATURES: tl.constexpr,
    STRIDE: tl.constexpr,
    FEATURE_BLOCK: tl.constexpr,
    WINDOW_BLOCK: tl.constexpr,
):
    """Write to ``moments`` the sum of each tap, times its candidate's scale, where the feature is active."""
    row = tl.program_id(0).to(tl.int64)
    feature = tl.program_id(1) * FEATURE_BLOCK + tl.arange(0, FEATURE_BLOCK)[:, None]
    window = tl.program_id(2) * WINDOW_BLOCK + tl.arange(0, WINDOW_BLOCK)[None, :]
    is_window = window < WINDOWS
    offset, mask = (row * FEATURES + feature) * 4 * WINDOWS + window, is_window & (feature < FEATURES)
    taps = filters + offset
    a, b = tl.load(taps, mask, 0.0), tl.load(taps + WINDOWS, mask, 0.0)
    c, bias = tl.load(taps + 2 * WINDOWS, mask, 0.0), tl.load(taps + 3 * WINDOWS, mask, 0.0)
    sum_x, sum_y, sum_z, total = tl.zeros_like(a), tl.zeros_like(a), tl.zeros_like(a), tl.zeros_like(a)
    for candidate in range(candidate_count):
        pair = row * candidate_count + candidate
        address = inputs + pair * (WINDOWS + 2 * STRIDE) + window
        x = tl.load(address, is_window, 0.0).to(tl.float32)
        y = tl.load(address + STRIDE, is_window, 0.0).to(tl.float32)
        z = tl.load(address + 2 * STRIDE, is_window, 0.0).to(tl.float32)
        active = tl.where(bias + a * x + b * y + c * z > 0, tl.load(scales + pair), 0.0)
        sum_x += active * x
        sum_y += active * y
        sum_z += active * z
        total += active
    tl.store(moments + offset, sum_x, mask)
    tl.store(moments + offset + WINDOWS, sum_y, mask)
    tl.store(moments + offset + 2 * WINDOWS, sum_z, mask)
    tl.store(moments + offset + 3 * WINDOWS, total, mask)


def _get_sizes(weights: Tensor, inputs: Tensor) -> tuple[int, int, int, int]:
    """Return the counts of candidates, windows and features, and the distance between a window's taps."""
    feature_count, window_count = weights.shape
    return inputs.size(1), window_count, feature_count, (inputs.size(2) - window_count) // 2


class _ConvReluSum(torch.autograd.Function):
    """Inputs are ``[rows, features, 4, windows]``, ``[features, windows]`` and ``[rows, n, elements]``."""

    @staticmethod
    def forward(ctx: Any, filters: Tensor, weights: Tensor, inputs: Tensor) -> Tensor:
        ctx.save_for_backward(filters, weights, inputs)
        ctx.grid = len(inputs), triton.cdiv(inputs.size(1), CANDIDATE_BLOCK)
        scores, sizes = inputs.new_empty(inputs.shape[:2], dtype=torch.float64), _get_sizes(weights, inputs)
        _score_candidates[ctx.grid](
            filters, weights, inputs, scores, None, *sizes, False, CANDIDATE_BLOCK, WINDOW_BLOCK
        )
        return scores

    @staticmethod
    def backward(ctx: Any, scales: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        filters, weights, inputs = ctx.saved_tensors
        scales, sizes = scales.float().contiguous(), _get_sizes(weights, inputs)
        input_gradient, moments = torch.zeros_like(inputs, dtype=torch.float32), torch.empty_like(filters)
        _score_candidates[ctx.grid](
            filters, weights, inputs, scales, input_gradient, *sizes, True, CANDIDATE_BLOCK, WINDOW_BLOCK
        )
        grid = len(inputs), triton.cdiv(len(weights), FEATURE_BLOCK), triton.cdiv(sizes[1], WINDOW_BLOCK)
        _sum_active_taps[grid](filters, inputs, scales, moments, *sizes, FEATURE_BLOCK, WINDOW_BLOCK)
        return moments * weights[:, None], (moments * filters).sum(0).sum(1), input_gradient


def triton_conv_relu_sum(filters: Tensor, weights: Tensor, inputs: Tensor) -> Tensor:
    """The arguments and the result are those of :func:`~pygkge.ops.cpu.fused_conv_relu.rectified_sum`."""
    with torch.cuda.device_of(inputs):
        return _ConvReluSum.apply(
            filters.permute(0, 2, 3, 1).float().contiguous(),
            weights.T.float().contiguous(),
            inputs.mT.contiguous(),
        )
