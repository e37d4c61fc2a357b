"""The element-wise pass of binary cross-entropy on a CPU, without torch's slower exp and log."""

from math import factorial, log

import numpy as np

from pygkge.ops.cpu.jit import compile_vectorized

ZERO, ONE, HALF = np.float32(0), np.float32(1), np.float32(0.5)
LOG2_E, MAX_MAGNITUDE = np.float32(1 / log(2)), np.float32(40)
TAYLOR = tuple(np.float32(log(2) ** k / factorial(k)) for k in range(6, -1, -1))
"""The Taylor coefficients of ``2 ** x`` for ``|x| <= 0.5``, highest order first."""
ROWS_PER_LOG = 64


@compile_vectorized
def sum_softplus_and_apply_sigmoid(logits: np.ndarray) -> float:
    """Return the sum of ``softplus(logits)``, and overwrite the 2D float32 ``logits`` with their sigmoid.

    With ``e = exp(-|x|)``, ``softplus(x) = max(x, 0) + log(1 + e)``, so many rows can share one log.
    """
    total, width = 0.0, logits.shape[1]
    relu_sum, excess = np.empty(width, np.float32), np.empty(width, np.float32)
    for start in range(0, len(logits), ROWS_PER_LOG):
        relu_sum[:], excess[:] = 0, 0
        for row in range(start, min(start + ROWS_PER_LOG, len(logits))):
            values = logits[row]
            for i in range(width):
                x = values[i]
                power = -LOG2_E * (MAX_MAGNITUDE if abs(x) > MAX_MAGNITUDE else abs(x))
                exponent = np.floor(power + HALF)
                e = TAYLOR[0]
                for k in range(1, len(TAYLOR)):
                    e = e * (power - exponent) + TAYLOR[k]
                e *= np.int32((np.int32(exponent) + 127) << 23).view(np.float32)  # 2 ** exponent.
                values[i] = (e if x < 0 else ONE) / (ONE + e)
                relu_sum[i] += ZERO if x < 0 else x
                excess[i] += e + excess[i] * e  # The product of all 1 + e, minus 1.
        for i in range(width):
            total += relu_sum[i] + np.log1p(excess[i])
    return total
