"""ComplEx."""

from typing import Any

import torch
from torch import Tensor

from pygkge.config.schema import Config
from pygkge.errors import PygkgeError
from pygkge.models.distmult import DistMult


def _as_complex(x: Tensor) -> Tensor:
    return torch.view_as_complex(x.contiguous().unflatten(1, (-1, 2)))


def multiply_complex(a: Tensor, b: Tensor, conjugate: bool) -> Tensor:
    """Return ``a * b`` or ``a * conj(b)``. Each row interleaves real and imaginary parts."""
    right = _as_complex(b)
    return torch.view_as_real(_as_complex(a) * (right.conj() if conjugate else right)).flatten(1)


class _CubedModuli(torch.autograd.Function):
    """Each row's sum of ``|z|^3``. Plain autograd needs three times the passes, and gives NaN at zero."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        real, imaginary = x[:, 0::2], x[:, 1::2]
        squared = (real * real).addcmul_(imaginary, imaginary)
        modulus = squared.sqrt()
        ctx.save_for_backward(x, modulus)
        return squared.mul_(modulus).sum(1)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        x, modulus = ctx.saved_tensors
        factor = modulus * (3 * grad_output[:, None])
        return torch.view_as_real(torch.complex(factor, factor)).flatten(1).mul_(x)


class ComplEx(DistMult):
    r"""ComplEx, from "Complex Embeddings for Simple Link Prediction" (Trouillon et al. 2016).

    .. math:: s(h, r, t) = \mathrm{Re}((h \odot r)^\top \bar t)

    The arguments are those of :class:`Model`. ``hidden_channels`` must be even: an embedding holds
    ``hidden_channels / 2`` complex numbers.
    """

    def __init__(
        self, num_nodes: int, num_relations: int, hidden_channels: int, init_scale: float = Config.init_scale
    ):
        if hidden_channels % 2:
            raise PygkgeError(f"complex needs an even dim; use {hidden_channels + 1}")
        super().__init__(num_nodes, num_relations, hidden_channels, init_scale)

    def multiply(self, a: Tensor, b: Tensor, conjugate: bool = False) -> Tensor:
        return multiply_complex(a, b, conjugate)

    def compute_n3_penalty(self, embedding: Tensor) -> Tensor:
        return _CubedModuli.apply(embedding)
