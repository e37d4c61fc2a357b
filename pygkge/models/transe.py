"""TransE."""

import torch
from torch import Tensor

from pygkge.models.base import Model


class TransE(Model):
    r"""TransE, from "Translating Embeddings for Modeling Multi-relational Data" (Bordes et al. 2013).

    .. math:: s(h, r, t) = -\lVert h + r - t \rVert_2

    The arguments are those of :class:`Model`.
    """

    tile_scale = 512

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        """Return ``h + r``, ``[rows, hidden_channels]``."""
        return self.node_emb(head) + self.rel_emb(relation)

    def match(self, query: Tensor, candidates: Tensor) -> Tensor:
        """Return the negative Euclidean distances ``[rows, n]`` from each query to its candidates."""
        if len(candidates) == 1:
            return -torch.cdist(query, candidates[0])
        return -(query[:, None] - candidates).norm(dim=2)
