"""Mean pooling of neighbours."""

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from pygkge.nn.edges import EdgeBatch
from pygkge.nn.neighbor_layer import LAZY, NeighborLayer, check_channels
from pygkge.ops.pooling import pool


class NeighborMean(NeighborLayer):
    r"""The weighted mean of each node's neighbours, without an ``[edges, channels]`` tensor.

    .. math:: x'_i = \frac{\sum_{j \in N(i)} w_{ji} (x_j + e_{ji})}{\sum_{j \in N(i)} w_{ji}}

    This is the pooling aggregator of "Convolutional Models with Multi-Feature Fusion for Effective Link
    Prediction in Knowledge Graph Embedding" (2023). :math:`w` is ``edge_weight`` and :math:`e` is
    ``edge_attr``. A node with no neighbours, or whose weights sum to zero, gets zeros.

    Args:
        in_channels: Size of the features and of the output, or -1 to accept any size.
        fan_out: Maximum number of edges per node: random in training, deterministic in evaluation.
        flow: ``"source_to_target"`` or ``"target_to_source"``.
    """

    def __init__(
        self, in_channels: int = LAZY, *, fan_out: int | None = None, flow: str = "source_to_target"
    ) -> None:
        check_channels("in_channels", in_channels)
        super().__init__(in_channels, fan_out, flow)
        self.in_channels = self.out_channels = in_channels

    def __repr__(self) -> str:
        return self.format_repr() if self.source_channels == LAZY else self.format_repr(self.source_channels)

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        edge_attr: OptTensor = None,
        edge_type: OptTensor = None,
        size: Size = None,
        hide: OptTensor = None,
    ) -> Tensor:
        """Return the aggregated features ``[targets, channels]``.

        Args:
            x: ``[sources, channels]``, or a pair for a bipartite graph.
            edge_index: ``[2, edges]``, an ``EdgeIndex``, or a sparse ``[targets, sources]`` matrix.
            edge_weight: ``[edges]``. By default a sparse matrix's values, or else ones.
            edge_attr: ``[edges, channels]``, or ``[types, channels]`` with ``edge_type``.
            edge_type: ``[edges]``, each edge's row of ``edge_attr``.
            size: ``(sources, targets)``, if ``x`` and ``edge_index`` do not determine it.
            hide: Edges to exclude, as ``[2, pairs]`` like ``edge_index`` or as a mask ``[edges]``.
        """
        out = self.propagate_mean(x, edge_index, edge_weight, edge_attr, edge_type, size, hide)
        if not torch.compiler.is_compiling() and out.size(1) != self.in_channels:
            self.in_channels = self.out_channels = out.size(1)  # GraphMaskExplainer reads both.
        return out

    def compute_messages(self, x: Tensor, query: OptTensor, edges: EdgeBatch) -> Tensor:
        return edges.gather_sources(x)

    def aggregate_messages(self, x: Tensor, query: OptTensor, edges: EdgeBatch, edge_norm: Tensor) -> Tensor:
        out = pool(x, edges.source, edges.target, edge_norm, edges.num_targets)
        if edges.attr is None or edges.attr_index is None:
            return out
        return out + pool(edges.attr, edges.attr_index, edges.target, edge_norm, edges.num_targets)
