"""Neighbour aggregation that applies the ConvE decoder to every edge."""

from itertools import count

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from pygkge.errors import PygkgeError
from pygkge.nn.checks import check_shape
from pygkge.nn.conve import ConvEDecoder
from pygkge.nn.edges import EdgeBatch
from pygkge.nn.neighbor_layer import LAZY, NeighborLayer, check_channels
from pygkge.ops.shapes import find_image_shape


class NeighborConv(NeighborLayer):
    r"""The weighted mean of a 2D convolution over each neighbour stacked on its target's query.

    .. math:: x'_i = \frac{\sum_{j \in N(i)} w_{ji} \, q(x_j + e_{ji}, r_i)}{\sum_{j \in N(i)} w_{ji}}

    This is the convolution aggregator of "Convolutional Models with Multi-Feature Fusion for Effective Link
    Prediction in Knowledge Graph Embedding" (2023). :math:`q` is a :class:`ConvEDecoder`, most of which runs
    per node rather than per edge. A node with no neighbours, or whose weights sum to zero, gets zeros.

    The decoder's size is ``out_channels``, rounded up until it reshapes to an image of at least 3x3. Where
    the size of the neighbours, queries or output differs from it, a linear map without bias converts them.

    Args:
        in_channels: Size of the features, or a pair for the sources and the targets (or queries).
            -1 infers a size from the first input.
        out_channels: Size of the output. By default the decoder's, or else that of the sources.
        decoder: A decoder of size ``out_channels`` to share with other modules. By default a new one.
        fan_out: Maximum number of edges per node: random in training, deterministic in evaluation.
        flow: ``"source_to_target"`` or ``"target_to_source"``.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int | None = None,
        *,
        decoder: ConvEDecoder | None = None,
        fan_out: int | None = None,
        flow: str = "source_to_target",
    ) -> None:
        sizes = in_channels if isinstance(in_channels, tuple | list) else (in_channels, in_channels)
        if len(sizes) != 2:
            raise PygkgeError(f"'in_channels' must be an integer or a pair, not {in_channels}")
        for size in sizes:
            check_channels("in_channels", size)
        # Like x, the pair is ordered by the rows of edge_index.
        source_channels, self.query_channels = sizes if flow == "source_to_target" else sizes[::-1]
        super().__init__(source_channels, fan_out, flow)
        if out_channels is None:
            if source_channels == LAZY and decoder is None:
                raise PygkgeError("'out_channels' is needed when 'in_channels' is -1")
            out_channels = decoder.in_channels if decoder and source_channels == LAZY else source_channels
        check_channels("out_channels", out_channels, allow_lazy=False)
        if decoder is not None and decoder.in_channels != out_channels:
            raise PygkgeError(f"'decoder' has {decoder.in_channels} channels, not {out_channels}")
        self.in_channels, self.out_channels = in_channels, out_channels
        hidden_channels = next(size for size in count(out_channels) if find_image_shape(size))
        self.decoder = ConvEDecoder(hidden_channels) if decoder is None else decoder
        self.lin_source = _create_projection(source_channels, hidden_channels)
        self.lin_query = _create_projection(self.query_channels, hidden_channels)
        self.lin_out = _create_projection(hidden_channels, out_channels)

    def __repr__(self) -> str:
        return self.format_repr(self.in_channels, self.out_channels)

    def reset_parameters(self) -> None:
        """Reinitialise all learnable parameters."""
        super().reset_parameters()
        for module in (self.decoder, self.lin_source, self.lin_query, self.lin_out):
            reset(module)

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        edge_attr: OptTensor = None,
        edge_type: OptTensor = None,
        size: Size = None,
        hide: OptTensor = None,
        query: Tensor | OptPairTensor | None = None,
    ) -> Tensor:
        """Return the aggregated features ``[targets, out_channels]``.

        ``query`` is :math:`r`, ``[targets, channels]``, and defaults to the targets' features.
        The other arguments are those of :meth:`NeighborMean.forward`.
        """
        name, query = ("x", x) if query is None else ("query", query)
        # to_hetero and HeteroConv pass every node-level argument as a pair.
        query = query[self.target_row] if isinstance(query, (tuple, list)) else query
        if query is None:
            raise PygkgeError("'query' is needed when 'x' has no features for the targets")
        check_shape(
            name, query, "targets", "channels" if self.query_channels == LAZY else self.query_channels
        )
        return self.propagate_mean(x, edge_index, edge_weight, edge_attr, edge_type, size, hide, query)

    def compute_messages(self, x: Tensor, query: OptTensor, edges: EdgeBatch) -> Tensor:
        check_shape("query", query, edges.num_targets, "channels")
        if torch.compiler.is_exporting():  # unique() has a data-dependent output size.
            neighbors, index = (x, edges.source) if edges.attr is None else (edges.gather_sources(x), None)
        else:
            neighbors, index = _compute_unique_neighbors(x, edges)
        return self.lin_out(
            self.decoder(self.lin_source(neighbors), self.lin_query(query), index, edges.target)
        )


def _create_projection(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Identity() if in_channels == out_channels else Linear(in_channels, out_channels, bias=False)


@torch.compiler.disable
def _compute_unique_neighbors(x: Tensor, edges: EdgeBatch) -> tuple[Tensor, Tensor]:
    """Return the unique vectors ``x_j + e_ji`` of the edges, and each edge's index into them."""
    if edges.attr is None or edges.attr_index is None:
        sources, index = edges.source.unique(return_inverse=True)
        return x.index_select(0, sources), index
    attr_count = max(len(edges.attr), 1)
    keys, index = (edges.source * attr_count + edges.attr_index).unique(return_inverse=True)
    return x.index_select(0, keys // attr_count) + edges.attr.index_select(0, keys % attr_count), index
