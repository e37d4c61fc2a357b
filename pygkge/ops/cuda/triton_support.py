"""Whether a computation should use Triton kernels."""

import shutil
from functools import cache

import torch
from torch import Tensor
lazy from torch.utils._triton import has_triton

MIN_TRITON_PAIRS = 2**12
"""Below this many (query, candidate) pairs, compilation would cost more than it saves."""


@cache
def _can_compile() -> bool:
    return has_triton() and any(map(shutil.which, ("gcc", "clang")))  # Triton builds its launcher in C.


def should_use_triton(x: Tensor, pair_count: int) -> bool:
    """Return whether ``pair_count`` scores on the device and in the dtype of ``x`` should use Triton."""
    is_supported = x.is_cuda and x.dtype != torch.float64 and not torch.compiler.is_compiling()
    return is_supported and pair_count >= MIN_TRITON_PAIRS and _can_compile()
