"""ConvE with neighbour aggregation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pygkge.config.schema import Config
from pygkge.data.index import AnswerIndex
from pygkge.errors import PygkgeError
from pygkge.models.batch import Batch
from pygkge.models.conve import ConvE
from pygkge.models.edge_masking import EdgeMasker
from pygkge.models.neighborhood import Neighborhood, get_fan_out
from pygkge.nn import ConvEDecoder, NeighborConv, NeighborMean
from pygkge.ops.padding import PADDING, unique_padded

EDGE_WEIGHT_GAIN_SCALE = 10.0
"""Multiplies ``edge_weight_gain``, so that it can move by several units within a short training run."""


class NeighborConvE(ConvE):
    r"""ConvE with neighbour aggregation, from "Convolutional Models with Multi-Feature Fusion for Effective
    Link Prediction in Knowledge Graph Embedding" (2023, doi:10.3390/e25101472), equation 3.

    .. math:: s(h, r, t) = (w_1 q(h, r) + w_2 q_n)^\top t + b_t

    :math:`q` is ConvE's decoder. :math:`q_n` shares its filters and projection, and has separate batch norms:
    with shared ones the decoder learns to copy the neighbours' mean, and so ranks the head first.
    :meth:`~Model.from_data` supplies the graph arguments.

    Args:
        adjacency: The training edges, with their inverses.
        relation_family: A group id for each relation without inverses; redundant relations share one.
        neighbor_graph: A separate graph to sample neighbours from, instead of ``adjacency``.
        aggregation: ``"pooling"`` for ``q_n = q(mean of the neighbours, r)``, or ``"convolution"`` for the
            mean of ``q(neighbour, r)``.
        neighbor_relations: Whether to add each edge's relation embedding to its neighbour's.
        neighbor_only: Whether to omit the head's term.
        neighbor_weight: Initial :math:`w_2`; the initial :math:`w_1` is ``1 - neighbor_weight``.
        learn_mixing: Whether :math:`w_1` and :math:`w_2` are learned.
        hide: The masking mode of :class:`~pygkge.models.edge_masking.EdgeMasker`.
        fan_out: Maximum number of neighbours per head in training.
        cap_first: Whether masked edges count against ``fan_out``, as in runs of format 1.
        weight_percentiles: The weight percentile of each edge of ``adjacency``. An edge's weight in the mean
            is exponential in its percentile, at a learned rate.
        **conve_arguments: Arguments of :class:`ConvE`.
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        adjacency: AnswerIndex,
        relation_family: Tensor,
        neighbor_graph: AnswerIndex | None = None,
        aggregation: str = Config.aggregation,
        neighbor_relations: bool = Config.neighbor_relations,
        neighbor_only: bool = Config.neighbor_only,
        neighbor_weight: float = Config.neighbor_weight,
        learn_mixing: bool = Config.learn_mixing,
        hide: str = Config.hide,
        fan_out: int = Config.fan_out,
        cap_first: bool = Config.cap_first,
        weight_percentiles: Tensor | None = None,
        **conve_arguments: Any,
    ):
        if aggregation not in ("pooling", "convolution"):
            raise PygkgeError(f"aggregation {aggregation!r} needs the model conve-fusion, not conve-neighbor")
        super().__init__(num_nodes, num_relations, hidden_channels, **conve_arguments)
        self.edge_masker = EdgeMasker.build(hide, adjacency, relation_family, neighbor_graph, cap_first)
        self.neighbor_relations, self.neighbor_only, self.fan_out = neighbor_relations, neighbor_only, fan_out
        self.pool = NeighborMean()
        self.neighbor_decoder: ConvEDecoder | None = self.decoder.create_tied_copy()
        is_convolution = aggregation == "convolution"
        self.convolve = (
            NeighborConv(hidden_channels, decoder=self.neighbor_decoder) if is_convolution else None
        )
        self.initial_mixing = [0.0, 1.0] if neighbor_only else [1 - neighbor_weight, neighbor_weight]
        self.mixing = nn.Parameter(torch.tensor(self.initial_mixing), requires_grad=learn_mixing)
        self.weight_percentiles = weight_percentiles if neighbor_graph is None else None
        self.edge_weight_gain = None if self.weight_percentiles is None else nn.Parameter(torch.zeros(1))

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.mixing.copy_(torch.tensor(self.initial_mixing))
        if self.edge_weight_gain is not None:
            self.edge_weight_gain.zero_()

    @property
    def allows_padding(self) -> bool:
        return self.convolve is None  # NeighborConv's batch norm would include the padding edges.

    def query(self, head: Tensor, relation: Tensor, batch: Batch | None = None) -> Tensor:
        """Return the queries ``[rows, hidden_channels + 1]``, with the target edges of ``batch`` masked."""
        neighbors = self.get_layer_arguments(self.sample_edges(head, relation, batch), len(head))
        return self.append_bias_channel(self.mix_decoders(head, relation, neighbors))

    def training_inputs(self, batch: Batch, index: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.query(batch.head, batch.relation, batch), self.candidates(index)

    def mix_decoders(self, head: Tensor, relation: Tensor, neighbors: dict[str, Any]) -> Tensor:
        """Return ``w1 q(h, r) + w2 q_n``, where ``neighbors`` is from :meth:`get_layer_arguments`."""
        head_terms = [] if self.neighbor_only else [self.decode(self.node_emb(head), relation)]
        if self.convolve is not None:
            return self.mix_terms([*head_terms, self.convolve(**neighbors, query=self.rel_emb(relation))])
        return self.mix_terms(
            [*head_terms, self.decode(self.pool(**neighbors), relation, self.neighbor_decoder)]
        )

    def mix_terms(self, terms: Sequence[Tensor]) -> Tensor:
        """Return ``w1 terms[0] + w2 terms[-1]``, or with ``neighbor_only`` just ``w2 terms[-1]``."""
        mixed = self.mixing[1] * terms[-1]
        return mixed if self.neighbor_only else mixed + self.mixing[0] * terms[0]

    def sample_edges(self, head: Tensor, relation: Tensor, batch: Batch | None) -> Neighborhood:
        """Sample each head's unmasked edges: at random in training, deterministically in evaluation."""
        self.edge_masker = self.edge_masker.to(head.device)
        limit = get_fan_out(self.fan_out, self.training)
        return self.edge_masker.sample_neighbors(head, relation, batch, limit, self.training)

    def get_layer_arguments(self, edges: Neighborhood, row_count: int) -> dict[str, Any]:
        """Return the arguments of ``pool`` or ``convolve``: a bipartite graph from neighbours to rows."""
        nodes, edge_index = edges.to_bipartite(self.num_nodes)
        arguments = {
            "x": (self.node_emb(nodes), None),
            "edge_index": edge_index,
            "size": (len(nodes), row_count),
        }
        if self.neighbor_relations:
            unique_relations, edge_type = unique_padded(edges.relation, self.num_relations)
            arguments |= {"edge_attr": self.rel_emb(unique_relations), "edge_type": edge_type}
        edge_weight = edges.row != PADDING
        if self.weight_percentiles is not None and self.edge_weight_gain is not None:
            self.weight_percentiles = self.weight_percentiles.to(edges.position.device)
            centered = self.weight_percentiles.index_select(0, edges.position) - 0.5
            edge_weight = edge_weight * (EDGE_WEIGHT_GAIN_SCALE * self.edge_weight_gain * centered).exp()
        return arguments | {"edge_weight": edge_weight}
