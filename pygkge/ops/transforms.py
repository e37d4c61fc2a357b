"""Detection of the program transforms that cannot trace NumPy or Numba kernels."""

import torch


def is_transformed() -> bool:
    """Return whether the caller runs under ``torch.func`` or ``torch.export``."""
    return torch.compiler.is_exporting() or torch._C._are_functorch_transforms_active()
