"""RMCNN's convolution, ReLU and output layer, fused into one CPU kernel that stores no feature map."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pygkge.ops.cpu.jit import compile_vectorized, map_in_threads

WORK_PER_THREAD = 2**24
SIMD_WIDTH = 32
"""Candidates are padded to a multiple of this, as a loop's remainder is not vectorised."""
WINDOWS_PER_PARTIAL_SUM = 4
"""This many windows are summed in the inputs' precision, and the partial sums in float64."""


@compile_vectorized
def add_conv_relu_sum(
    weights: np.ndarray, filters: np.ndarray, inputs: np.ndarray, scores: np.ndarray
) -> None:
    """Add :func:`conv_relu_sum` to the float64 ``scores``."""
    rows, windows, features, _ = filters.shape
    stride, zero = (inputs.shape[1] - windows) // 2, np.float32(0)
    partial_sum = np.zeros(inputs.shape[2], inputs.dtype)
    for row in range(rows):
        for window in range(windows):
            for feature in range(features):
                weight, bias = weights[window, feature], filters[row, window, feature, 3]
                a, b = filters[row, window, feature, 0], filters[row, window, feature, 1]
                c = filters[row, window, feature, 2]
                for i in range(len(partial_sum)):
                    value = bias + a * inputs[row, window, i] + b * inputs[row, window + stride, i]
                    value += c * inputs[row, window + 2 * stride, i]
                    partial_sum[i] += weight * (zero if value < zero else value)
            if window % WINDOWS_PER_PARTIAL_SUM == 0 or window == windows - 1:
                for i in range(len(partial_sum)):
                    scores[row, i] += partial_sum[i]
                    partial_sum[i] = 0


@compile_vectorized
def _backward(
    weights: np.ndarray,
    filters: np.ndarray,
    inputs: np.ndarray,
    scales: np.ndarray,
    input_gradient: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Write to ``moments`` the sum of each tap, times its candidate's scale, where the feature is active."""
    rows, windows, features, _ = filters.shape
    stride, zero = (inputs.shape[1] - windows) // 2, np.float32(0)
    dx, dy, dz = np.empty_like(scales[0]), np.empty_like(scales[0]), np.empty_like(scales[0])
    for row in range(rows):
        scale = scales[row]
        for window in range(windows):
            x, y, z = inputs[row, window], inputs[row, window + stride], inputs[row, window + 2 * stride]
            dx[:], dy[:], dz[:] = 0, 0, 0
            for feature in range(features):
                a, b, c, bias = filters[row, window, feature]
                weight = weights[window, feature]
                sum_x = sum_y = sum_z = total = zero
                for i in range(len(scale)):
                    active = scale[i] * np.float32(a * x[i] + b * y[i] + c * z[i] + bias > zero)
                    sum_x += active * x[i]
                    sum_y += active * y[i]
                    sum_z += active * z[i]
                    total += active
                    dx[i] += active * (weight * a)
                    dy[i] += active * (weight * b)
                    dz[i] += active * (weight * c)
                sums = moments[row, window, feature]
                sums[0], sums[1], sums[2], sums[3] = sum_x, sum_y, sum_z, total
            for i in range(len(scale)):
                input_gradient[row, window, i] += dx[i]
                input_gradient[row, window + stride, i] += dy[i]
                input_gradient[row, window + 2 * stride, i] += dz[i]


def _run_kernel(kernel: Callable[..., None], weights: Tensor, *tensors: Tensor) -> None:
    """Run ``kernel`` on the rows of ``tensors``, in threads if the work outweighs their start-up cost."""
    weight_array, arrays = (
        weights.detach().contiguous().numpy(),
        [x.detach().contiguous().numpy() for x in tensors],
    )
    filters, inputs = tensors[:2]
    thread_count = min(
        torch.get_num_threads(), len(filters), filters.numel() * inputs.size(2) // WORK_PER_THREAD
    )
    if thread_count < 2:
        kernel(weight_array, *arrays)
    else:
        map_in_threads(
            lambda chunk: kernel(weight_array, *chunk),
            zip(*(np.array_split(x, thread_count) for x in arrays), strict=True),
        )


class _ConvReluSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, filters: Tensor, weights: Tensor, inputs: Tensor) -> Tensor:
        ctx.save_for_backward(filters, weights, inputs)
        scores = inputs.new_zeros(inputs.size(0), inputs.size(2), dtype=torch.float64)
        _run_kernel(add_conv_relu_sum, weights, filters, inputs, scores)
        return scores

    @staticmethod
    def backward(ctx: Any, scales: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        filters, weights, inputs = ctx.saved_tensors
        input_gradient, moments = inputs.new_zeros(inputs.shape), filters.new_empty(filters.shape)
        _run_kernel(_backward, weights, filters, inputs, scales.to(inputs.dtype), input_gradient, moments)
        return moments * weights[:, :, None], (moments * filters).sum(0).sum(2), input_gradient


def conv_relu_sum(filters: Tensor, weights: Tensor, inputs: Tensor) -> Tensor:
    """Sum ``weights * relu(filters . taps)`` over windows and features.

    Args:
        filters: Three coefficients and a bias, ``[rows, windows, features, 4]``.
        weights: The output layer, ``[windows, features]``.
        inputs: ``[rows, windows + 2 s, n]``. Window ``w`` has the taps ``w``, ``w + s``, ``w + 2 s`` and a 1.

    Returns:
        The float64 scores, ``[rows, n]``.
    """
    count, dtype = inputs.size(2), weights.dtype
    padded = torch.nn.functional.pad(inputs.to(dtype), (0, -count % SIMD_WIDTH)).contiguous()
    return _ConvReluSum.apply(filters.to(dtype), weights, padded)[:, :count]
