"""Dropout that derives four mask elements from each 64-bit random number."""

import torch
from torch import Tensor


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """Zero each element of ``x`` with probability ``p`` and rescale, as ``F.dropout`` does."""
    # The generator is the bottleneck of torch's dropout only in eager mode on a CPU. It also handles p = 1.
    if not (training and x.is_cpu and 0 < p < 1) or torch.compiler.is_compiling():
        return torch.nn.functional.dropout(x, p, training)
    bits = x.new_empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    samples = bits.view(torch.int16)[: x.numel()].view(x.shape)
    return x * samples.float().add_(2**15 + 1 - round(p * 2**16)).clamp_(0, 1).to(x.dtype).mul_(1 / (1 - p))
