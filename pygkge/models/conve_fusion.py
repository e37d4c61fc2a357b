"""pygkge's extension of ConvE with neighbours: fusion, attention, a residual and a direct-edge bias."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.utils import softmax

from pygkge.config.preset_files import read_presets
from pygkge.config.schema import Config
from pygkge.models.batch import Batch
from pygkge.models.conve_neighbor import NeighborConvE
from pygkge.models.neighborhood import Neighborhood
from pygkge.ops.logit_bias import SparseLogitBias
from pygkge.ops.padding import PADDING

PRESETS = read_presets("models")["conve-fusion"]
AFFINITY_CHANNELS = 32
EVALUATION_LINK_FAN_OUT_FACTOR = 16
"""Multiplier on ``link_fan_out`` in evaluation mode."""
DIRECT_EDGE_GAIN = 3.0
"""Multiplier on the direct-edge bias if ``link_share`` > 0: it trains on few rows, so needs larger steps."""


class _Fusion(nn.Module):
    """A relation-gated linear map ``g_r * W x``, initialised to the identity."""

    def __init__(self, num_relations: int, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(channels, channels))
        self.gate = nn.Parameter(torch.empty(num_relations, channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.eye_(self.weight)
        nn.init.ones_(self.gate)

    def forward(self, x: Tensor, relation: Tensor, sparse: bool) -> Tensor:
        return nn.functional.embedding(relation, self.gate, sparse=sparse) * nn.functional.linear(
            x, self.weight
        )


class FusionConvE(NeighborConvE):
    r"""pygkge's extension of :class:`NeighborConvE`; it has no paper.

    .. math:: s(h, r, t) = (\alpha \, q(w_1 h + w_2 \, g_r \odot W m, r) + c_r \odot m)^\top t + b_t
        + \ell(h, r, t)

    :math:`m` is the mean of the head's neighbours. The direct-edge bias :math:`\ell` sums, over the edges
    from ``h`` to ``t`` whose relation is not ``r``, a learned affinity between that relation and ``r``.

    Args:
        aggregation: ``"fusion"`` as above, or ``"pooling"`` or ``"convolution"`` to mix two decoder outputs
            as :class:`NeighborConvE` does.
        neighbor_attention: Whether to weight :math:`m` by attention between ``r`` and each edge's relation.
        neighbor_copy: Whether to add the residual :math:`c_r \odot m`.
        neighbor_links: Whether to add :math:`\ell`.
        tower_weight: The decoder's weight :math:`\alpha`, which applies only with ``neighbor_copy``.
        link_fan_out: Maximum number of the head's edges that :math:`\ell` reads in training.
        link_share: Fraction of a batch's rows that train :math:`\ell` and not the query; the others train
            only the query. With 0, all rows train both.
        link_weight: Multiplier on :math:`\ell` in evaluation mode. Training divides the query by it in the
            rows that ``link_share`` selects.
        **neighbor_arguments: Arguments of :class:`NeighborConvE`.
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        aggregation: str = PRESETS["aggregation"],
        neighbor_attention: bool = PRESETS["neighbor_attention"],
        neighbor_copy: bool = PRESETS["neighbor_copy"],
        neighbor_links: bool = PRESETS["neighbor_links"],
        tower_weight: float = Config.tower_weight,
        link_fan_out: int = Config.link_fan_out,
        link_share: float = Config.link_share,
        link_weight: float = Config.link_weight,
        **neighbor_arguments: Any,
    ):
        is_fusion = aggregation == "fusion"
        neighbor_arguments["aggregation"] = "pooling" if is_fusion else aggregation
        super().__init__(num_nodes, num_relations, hidden_channels, **neighbor_arguments)
        self.tower_weight, self.link_weight, self.link_fan_out = tower_weight, link_weight, link_fan_out
        self.link_share = link_share if neighbor_links else 0.0
        self.fuse = _Fusion(num_relations, hidden_channels) if is_fusion else None
        if is_fusion:
            self.neighbor_decoder = None
        self.attention = nn.Embedding(num_relations, 2 * AFFINITY_CHANNELS) if neighbor_attention else None
        self.copy = nn.Embedding(num_relations, hidden_channels) if neighbor_copy else None
        self.links = nn.Embedding(num_relations, 2 * AFFINITY_CHANNELS) if neighbor_links else None
        self._reset_residual_and_bias()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._reset_residual_and_bias()

    @torch.no_grad()
    def _reset_residual_and_bias(self) -> None:
        if self.copy is not None:
            self.copy.weight.fill_(1)
        if self.links is not None:
            self.links.weight[:, AFFINITY_CHANNELS:] = 0

    def get_relation_weights(self) -> list[Tensor]:
        tables = [table.weight for table in (self.attention, self.copy, self.links) if table is not None]
        return [*super().get_relation_weights(), *tables, *([] if self.fuse is None else [self.fuse.gate])]

    def _lookup_relations(self, table: nn.Embedding, relation: Tensor) -> Tensor:
        return nn.functional.embedding(relation, table.weight, sparse=self.rel_emb.sparse)

    def _compute_affinity(self, factors: nn.Embedding, edges: Neighborhood, relation: Tensor) -> Tensor:
        """Return the affinity ``[edges]`` between each edge's relation and its query's.

        A row of ``factors`` is a relation's query vector followed by its key vector.
        """
        queries, row = (
            self._lookup_relations(factors, relation)[:, :AFFINITY_CHANNELS],
            edges.row.clamp(min=0),
        )
        if self.has_many_relations:
            keys = self._lookup_relations(factors, edges.relation)[:, AFFINITY_CHANNELS:]
            return (queries.index_select(0, row) * keys).sum(1)
        table = (queries @ factors.weight[:, AFFINITY_CHANNELS:].T).float()
        return table.flatten().index_select(0, row * self.num_relations + edges.relation)

    def query(self, head: Tensor, relation: Tensor, batch: Batch | None = None) -> Tensor:
        edges = self.sample_edges(head, relation, batch)
        neighbors = self.get_layer_arguments(edges, len(head))
        if self.attention is not None:
            affinity = self._compute_affinity(self.attention, edges, relation) / AFFINITY_CHANNELS**0.5
            row = edges.row.where(edges.row != PADDING, len(head))
            neighbors["edge_weight"] = (
                softmax(affinity, row, num_nodes=len(head) + 1) * neighbors["edge_weight"]
            )
        mean = self.pool(**neighbors)
        if self.fuse is None:
            query = self.mix_decoders(head, relation, neighbors)
        else:
            fused = self.fuse(mean, relation, self.rel_emb.sparse)
            query = self.decode(self.mix_terms([self.node_emb(head), fused]), relation)
        if self.copy is not None:
            query = torch.add(
                self._lookup_relations(self.copy, relation) * mean, query, alpha=self.tower_weight
            )
        return self.append_bias_channel(query)

    def compute_direct_edge_bias(
        self, head: Tensor, relation: Tensor, batch: Batch | None
    ) -> SparseLogitBias | None:
        """Return the score terms of the tails adjacent to each head; ``None`` without ``neighbor_links``."""
        if self.links is None:
            return None
        if batch is not None and self.link_share:
            head, relation = head[: self._count_bias_rows(batch)], relation[: self._count_bias_rows(batch)]
        self.edge_masker = self.edge_masker.to(head.device)
        limit = self.link_fan_out * (1 if self.training else EVALUATION_LINK_FAN_OUT_FACTOR)
        edges = self.edge_masker.sample_direct_edges(head, relation, batch, limit, self.training)
        # Embeddings fit training triples far better than unseen ones, so training underestimates the bias.
        gain = (DIRECT_EDGE_GAIN if self.link_share else 1) * (1 if self.training else self.link_weight)
        return SparseLogitBias(
            edges.row, edges.neighbor, gain * self._compute_affinity(self.links, edges, relation)
        )

    def compute_logit_bias(
        self, head: Tensor, relation: Tensor, batch: Batch | None
    ) -> SparseLogitBias | None:
        self_loops = super().compute_logit_bias(head, relation, batch)
        direct = self.compute_direct_edge_bias(head, relation, batch)
        return direct.add_bias(self_loops) if direct and self_loops else direct or self_loops

    def training_inputs(self, batch: Batch, index: Tensor | None) -> tuple[Tensor, Tensor]:
        if not self.link_share:
            return super().training_inputs(batch, index)
        query, candidates = super().training_inputs(replace(batch, mask_pairs=True), index)
        row_count = self._count_bias_rows(batch)
        return torch.cat([query[:row_count].detach() / self.link_weight, query[row_count:]]), candidates

    def _count_bias_rows(self, batch: Batch) -> int:
        """Return the number of leading rows that train the direct-edge bias; the others train the query.

        With joint training, the query would get no gradient from a triple that a direct edge predicts.
        """
        if batch.mask_pairs:
            return 0
        return min(max(1, int(self.link_share * len(batch.head))), len(batch.head) - 1)
