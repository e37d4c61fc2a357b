"""ANALOGY."""

import torch
from torch import Tensor

from pygkge.models.complex import multiply_complex
from pygkge.models.distmult import DistMult


class Analogy(DistMult):
    r"""ANALOGY, from "Analogical Inference for Multi-Relational Embeddings" (Liu et al. 2017).

    .. math:: s(h, r, t) = h^\top B_r t

    :math:`B_r` is block-diagonal: 2x2 scaled rotations on half of the channels (ComplEx), and scalars on the
    others (DistMult). The arguments are those of :class:`Model`.
    """

    def multiply(self, a: Tensor, b: Tensor, conjugate: bool = False) -> Tensor:
        complex_channels = self.hidden_channels // 4 * 2
        if complex_channels == 0:
            return a * b
        rotated = multiply_complex(a[:, :complex_channels], b[:, :complex_channels], conjugate)
        return torch.cat([rotated, a[:, complex_channels:] * b[:, complex_channels:]], 1)
