"""Selection of the floating-point dtype for mixed precision."""

from contextvars import ContextVar

import torch

PRECISION = ContextVar("precision", default="auto")
"""The ``precision`` setting of the run whose reasoner is being fitted: ``with PRECISION.set(...)``."""


def get_native_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if ``device`` supports it in hardware, and float32 otherwise."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if has_bfloat16 else torch.float32


def create_cpu_autocast() -> torch.autocast:
    """Return a CPU autocast context for ``PRECISION``; "auto" is :func:`get_native_dtype`."""
    precision = PRECISION.get()
    dtype = get_native_dtype(torch.device("cpu")) if precision == "auto" else getattr(torch, precision)
    return torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16)
