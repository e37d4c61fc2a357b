"""CPU kernels for the element-wise operations of a one-slot relational memory step.

The input axis is last, so that every inner loop is vectorised. ``nn/memory_grid.py`` derives the terms.
"""

from math import factorial

import numpy as np

from pygkge.ops.cpu.jit import compile_inline, compile_vectorized

ZERO, ONE = np.float32(0), np.float32(1)
TANH_ORDER, TANH_SATURATION = 13, np.float32(9)
# tanh(x) is the odd part over the even part of the numerator of exp(2x)'s Pade approximant.
_PADE = [
    2**k * factorial(2 * TANH_ORDER - k) / (factorial(k) * factorial(TANH_ORDER - k))
    for k in range(TANH_ORDER + 1)
]
ODD, EVEN = (tuple(np.float32(c / _PADE[0]) for c in _PADE[start::2])[::-1] for start in (1, 0))


@compile_inline
def _evaluate_polynomial(coefficients: tuple, x: np.float32) -> np.float32:
    value = coefficients[0]
    for k in range(1, len(coefficients)):
        value = value * x + coefficients[k]
    return value


@compile_vectorized
def _compute_moments(x: np.ndarray, epsilon: np.float32, mean: np.ndarray, scale: np.ndarray) -> None:
    """Write the mean of each column of ``x`` to ``mean``, and its inverse standard deviation to ``scale``."""
    mean[:], scale[:] = 0, 0
    for unit in range(len(x)):
        for i in range(len(mean)):
            mean[i] += x[unit, i]
            scale[i] += x[unit, i] * x[unit, i]
    for i in range(len(mean)):
        mean[i] /= np.float32(len(x))
        scale[i] = ONE / np.sqrt(max(scale[i] / np.float32(len(x)) - mean[i] * mean[i], ZERO) + epsilon)


@compile_vectorized
def apply_attention(
    attention: np.ndarray,
    row_terms: np.ndarray,
    row_by_head: np.ndarray,
    value: np.ndarray,
    value_by_head: np.ndarray,
    weights: np.ndarray,
    epsilon: np.float32,
    heads: tuple,
    state: np.ndarray,
    hidden: np.ndarray,
) -> None:
    """Fill ``state`` with ``M1`` plus the MLP's last bias, and ``hidden`` with the MLP's first layer.

    Both are ``[rows, N, inputs]``. ``heads`` is a tuple so that the compiler knows its length.
    """
    rows, size, inputs = state.shape
    mean, scale = np.empty((rows, inputs), np.float32), np.empty((rows, inputs), np.float32)
    for row in range(rows):
        for unit in range(size):
            head, start, row_value = (
                unit // (size // len(heads)),
                row_terms[row, 0, unit],
                row_terms[row, 1, unit],
            )
            for i in range(inputs):
                state[row, unit, i] = start + attention[row, head, i] * (value[unit, i] - row_value)
        _compute_moments(state[row], epsilon, mean[row], scale[row])
    for unit in range(size):
        gain, shift, bias = weights[0, unit], weights[1, unit], weights[2, unit]
        for row in range(rows):
            for i in range(inputs):
                state[row, unit, i] = (state[row, unit, i] - mean[row, i]) * scale[row, i] * gain + shift
            start = row_terms[row, 2, unit]
            for i in range(inputs):
                x = start
                for k in range(len(heads)):
                    x += attention[row, k, i] * (value_by_head[unit, k, i] - row_by_head[row, unit, k])
                x = x * scale[row, i] + bias
                hidden[row, unit, i] = ZERO if x < 0 else x


@compile_vectorized
def apply_gates(
    row_terms: np.ndarray, odds: np.ndarray, weights: np.ndarray, epsilon: np.float32, state: np.ndarray
) -> None:
    """Overwrite ``state``, which is ``M1 + MLP(M1)``, with the next memory."""
    rows, size, inputs = state.shape
    mean, scale = np.empty(inputs, np.float32), np.empty(inputs, np.float32)
    for row in range(rows):
        _compute_moments(state[row], epsilon, mean, scale)
        for unit in range(size):
            gain, shift = weights[3, unit], weights[4, unit]
            memory, input_odds, forget_odds = (
                row_terms[row, 3, unit],
                row_terms[row, 4, unit],
                row_terms[row, 5, unit],
            )
            for i in range(inputs):
                x = (state[row, unit, i] - mean[i]) * scale[i] * gain + shift
                x = -TANH_SATURATION if x < -TANH_SATURATION else x
                x = TANH_SATURATION if x > TANH_SATURATION else x
                denominator = _evaluate_polynomial(EVEN, x * x) * (ONE + input_odds * odds[0, unit, i])
                retained = memory / (ONE + forget_odds * odds[1, unit, i])
                state[row, unit, i] = retained + x * _evaluate_polynomial(ODD, x * x) / denominator
