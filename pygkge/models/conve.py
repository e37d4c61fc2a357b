"""ConvE."""

import torch
from torch import Tensor, nn

from pygkge.config.schema import Config
from pygkge.models.base import Model
from pygkge.models.batch import Batch
from pygkge.nn import ConvEDecoder
from pygkge.ops.logit_bias import SparseLogitBias
from pygkge.ops.padding import unique_padded

SELF_LOOP_GAIN = 10.0
"""Multiplies the self-loop logits, which must reach about -10 at the network's learning rate."""


class ConvE(Model):
    r"""ConvE, from "Convolutional 2D Knowledge Graph Embeddings" (Dettmers et al. 2018).

    .. math:: s(h, r, t) = q(h, r)^\top t + b_t

    :math:`q` is a :class:`~pygkge.nn.ConvEDecoder`, and :math:`b_t` a learned bias. The first four
    arguments are those of :class:`Model`.

    Args:
        filters: Number of 3x3 filters.
        input_dropout: Dropout on the embeddings.
        feature_dropout: Dropout on whole feature maps.
        hidden_dropout: Dropout after the projection.
        self_loop_bias: Whether to add a learned logit per relation where ``t == h``. The paper has none.
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        init_scale: float = Config.init_scale,
        filters: int = Config.filters,
        input_dropout: float = Config.input_dropout,
        feature_dropout: float = Config.feature_dropout,
        hidden_dropout: float = Config.hidden_dropout,
        self_loop_bias: bool = Config.self_loop_bias,
    ):
        super().__init__(num_nodes, num_relations, hidden_channels, init_scale)
        self.decoder = ConvEDecoder(hidden_channels, filters, input_dropout, feature_dropout, hidden_dropout)
        self.node_bias = nn.Embedding(num_nodes, 1)
        nn.init.zeros_(self.node_bias.weight)
        self.self_loop_logit = nn.Parameter(torch.zeros(num_relations)) if self_loop_bias else None

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.zeros_(self.node_bias.weight)
        if self.self_loop_logit is not None:
            nn.init.zeros_(self.self_loop_logit)

    def get_entity_tables(self) -> list[nn.Embedding]:
        return [self.node_emb, self.node_bias]

    def decode(self, x: Tensor, relation: Tensor, decoder: ConvEDecoder | None = None) -> Tensor:
        """Return ``q(x, r)``, ``[rows, hidden_channels]``, by default with ``self.decoder``.

        ``x`` holds vectors ``[rows, hidden_channels]``, and ``relation`` ids ``[rows]``.
        """
        unique_relations, index = unique_padded(relation, self.num_relations)
        return (decoder or self.decoder)(x, self.rel_emb(unique_relations), relation_index=index)

    def compute_logit_bias(
        self, head: Tensor, relation: Tensor, batch: Batch | None
    ) -> SparseLogitBias | None:
        if self.self_loop_logit is None:
            return None
        row = torch.arange(len(head), device=head.device)
        return SparseLogitBias(row, head, SELF_LOOP_GAIN * self.self_loop_logit.index_select(0, relation))

    @staticmethod
    def append_bias_channel(query: Tensor) -> Tensor:
        """Append a channel of ones, which multiplies ``b_t``, so that a score stays a dot product."""
        return nn.functional.pad(query, (0, 1), value=1.0)

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        """Return ``[q(h, r), 1]``, ``[rows, hidden_channels + 1]``."""
        return self.append_bias_channel(self.decode(self.node_emb(head), relation))

    def candidates(self, index: Tensor | None = None) -> Tensor:
        """Return ``[t, b_t]``, ``[tails, hidden_channels + 1]``."""
        bias = self.node_bias.weight if index is None else self.node_bias(index)
        return torch.cat([super().candidates(index), bias], 1)
