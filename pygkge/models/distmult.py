"""DistMult, the base class of the bilinear models."""

from torch import Tensor

from pygkge.models.base import Model


class DistMult(Model):
    r"""DistMult, from "Embedding Entities and Relations for Learning and Inference in Knowledge Bases"
    (Yang et al. 2015).

    .. math:: s(h, r, t) = (h \odot r)^\top t

    Other bilinear models override :meth:`multiply`. The arguments are those of :class:`Model`.
    """

    def multiply(self, a: Tensor, b: Tensor, conjugate: bool = False) -> Tensor:
        """Return the product of ``a`` and ``b`` (or its ``conjugate``), all ``[rows, hidden_channels]``."""
        return a * b

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        """Return the product of the head and relation embeddings, ``[rows, hidden_channels]``."""
        return self.multiply(self.node_emb(head), self.rel_emb(relation))

    def score_relations(self, head: Tensor, tail: Tensor, index: Tensor | None = None) -> Tensor:
        relations = self.rel_emb.weight if index is None else self.rel_emb(index)
        return self.multiply(self.node_emb(tail), self.node_emb(head), conjugate=True) @ relations.T
