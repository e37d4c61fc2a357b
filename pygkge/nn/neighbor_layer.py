"""The base class of the neighbour layers: edge masking, sampling and weight normalisation."""

from numbers import Integral, Number

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from pygkge.errors import PygkgeError
from pygkge.nn.checks import check_shape, validate_index
from pygkge.nn.edges import EdgeBatch, convert_to_coo, count_nodes, get_attr_index
from pygkge.ops.csr import ExcludedRanges, find_sorted, mask_then_sample, sorted_unique
from pygkge.ops.pooling import group_by, pool

LAZY = -1
"""PyG's value for a size that is inferred from the input."""


def check_channels(name: str, value: object, allow_lazy: bool = True) -> None:
    """Raise unless the constructor argument ``name`` is a positive integer or, if allowed, -1."""
    if not isinstance(value, Integral) or not (int(value) > 0 or (allow_lazy and value == LAZY)):
        actual = value if isinstance(value, Number) else type(value).__name__
        raise PygkgeError(f"'{name}' must be a positive integer{' or -1' * allow_lazy}, not {actual}")


def _sum_messages(messages: Tensor, edges: EdgeBatch, weight: Tensor) -> Tensor:
    edge_ids = torch.arange(messages.size(0), device=messages.device)
    return pool(messages, edge_ids, edges.target, weight, edges.num_targets)


class NeighborLayer(MessagePassing):
    """A weighted mean, over each target's incoming edges, of the vectors of :meth:`compute_messages`.

    A message is the edge's normalised weight, and :meth:`aggregate_messages` gathers the vectors as it sums
    them. Under an explainer a message is the edge's vector, as in PyG's layers.

    Args:
        source_channels: Size of the source features, or -1 for any.
        fan_out: Maximum number of edges per target, or ``None`` for all.
        flow: ``"source_to_target"`` or ``"target_to_source"``.
    """

    def __init__(self, source_channels: int, fan_out: int | None, flow: str) -> None:
        super().__init__(aggr="mean", flow=flow)
        if fan_out is not None and fan_out < 1:
            raise PygkgeError(f"'fan_out' must be at least 1 or None, not {fan_out}")
        self.source_channels, self.fan_out = source_channels, fan_out
        self.source_row, self.target_row = (0, 1) if flow == "source_to_target" else (1, 0)

    @property
    def decomposed_layers(self) -> int:
        """Always 1. PyG's feature decomposition chunks ``x_j``, which these layers do not allocate."""
        return 1

    @decomposed_layers.setter
    def decomposed_layers(self, chunk_count: int) -> None:
        pass

    def format_repr(self, *sizes: object) -> str:
        """Return the constructor call with ``sizes`` and each option that is not at its default."""
        options = [f"fan_out={self.fan_out}"] if self.fan_out is not None else []
        options += [f"flow={self.flow!r}"] if self.source_row == 1 else []
        return f"{type(self).__name__}({', '.join([*map(str, sizes), *options])})"

    def compute_messages(self, x: Tensor, query: OptTensor, edges: EdgeBatch) -> Tensor:
        """Return each edge's vector before weighting, ``[edges, out_channels]``."""
        raise NotImplementedError

    def aggregate_messages(self, x: Tensor, query: OptTensor, edges: EdgeBatch, edge_norm: Tensor) -> Tensor:
        """Return each target's sum of messages weighted by ``edge_norm``, ``[targets, out_channels]``."""
        return _sum_messages(self.compute_messages(x, query, edges), edges, edge_norm)

    def propagate_mean(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_weight: OptTensor,
        edge_attr: OptTensor,
        edge_type: OptTensor,
        size: Size,
        hide: OptTensor,
        query: OptTensor = None,
    ) -> Tensor:
        """Validate the arguments of ``forward``, normalise the edge weights per target, and propagate."""
        j, i = self.source_row, self.target_row
        pair = x if isinstance(x, (tuple, list)) else (x, None)
        if len(pair) != 2:
            raise PygkgeError(f"'x' must be a tensor or a pair, not a sequence of {len(pair)}")
        sources, targets = (pair[j], pair[i]) if pair is x else (pair[0], None)
        check_shape(
            "x", sources, "nodes", "channels" if self.source_channels == LAZY else self.source_channels
        )
        assert sources is not None
        if not sources.is_floating_point():
            raise PygkgeError(f"'x' must have a floating-point dtype, not {sources.dtype}")

        edge_index, values, graph_size = convert_to_coo(edge_index, self.flow)
        count_nodes(j, sources, size, graph_size)
        num_targets = count_nodes(i, targets, size, graph_size)
        if num_targets is None:
            num_targets = (sources if query is None else query).size(0)
        source, target = self._validate_endpoints("edge_index", edge_index, sources.size(0), num_targets)
        attr_index = get_attr_index(edge_attr, edge_type, source, sources.size(1))
        edges = EdgeBatch(source, target, num_targets, edge_attr, attr_index)

        dtype = torch.promote_types(sources.dtype, torch.float32)  # bfloat16 sums are inexact above 256.
        weight = values if edge_weight is None else edge_weight
        if weight is None:
            weight = torch.ones_like(source, dtype=dtype)
        check_shape("edge_weight", weight, source.size(0))
        weight, subset = weight.to(dtype), None
        if hide is not None or self.fan_out is not None:
            if torch.compiler.is_exporting():
                raise PygkgeError(
                    "torch.export does not support 'fan_out' or 'hide'; filter 'edge_index' first"
                )
            subset = self._sample_edges(edges, hide, sources.size(0))
            weight = torch.zeros_like(weight).index_copy(0, subset, weight[subset])
        total = weight.new_zeros(num_targets).index_add(0, target, weight)
        edge_norm = weight / total.masked_fill(total == 0, torch.inf).index_select(0, target)
        # propagate_type: (edge_norm: Tensor, x: Tensor, query: OptTensor, edges: EdgeBatch,
        #                  subset: OptTensor)
        return self.propagate(
            edge_index, edge_norm=edge_norm, x=sources, query=query, edges=edges, subset=subset
        )

    def message(
        self, edge_norm: Tensor, x: Tensor, query: OptTensor, edges: EdgeBatch, subset: OptTensor
    ) -> Tensor:
        if not self.explain:
            return edge_norm[:, None]
        if subset is None:
            return self.compute_messages(x, query, edges)
        messages = self.compute_messages(x, query, edges.select_edges(subset))
        return messages.new_zeros(len(edge_norm), messages.size(1)).index_copy(0, subset, messages)

    def aggregate(
        self,
        inputs: Tensor,
        edge_norm: Tensor,
        x: Tensor,
        query: OptTensor,
        edges: EdgeBatch,
        subset: OptTensor,
    ) -> Tensor:
        if self.explain:
            return _sum_messages(inputs, edges, edge_norm)
        edge_norm = inputs.squeeze(1)
        if subset is not None:
            edges, edge_norm = edges.select_edges(subset), edge_norm[subset]
        return self.aggregate_messages(x, query, edges, edge_norm)

    def _validate_endpoints(
        self, name: str, pairs: Tensor, num_sources: int, num_targets: int
    ) -> tuple[Tensor, Tensor]:
        return (
            validate_index(name, pairs[self.source_row], num_sources, "source"),
            validate_index(name, pairs[self.target_row], num_targets, "target"),
        )

    @torch.compiler.disable
    def _sample_edges(self, edges: EdgeBatch, hide: OptTensor, num_sources: int) -> Tensor:
        """Return the indices of the edges that remain after masking ``hide`` and sampling ``fan_out``."""
        edge_ids = torch.arange(len(edges.source), device=edges.source.device)
        if hide is None:
            is_masked = torch.zeros_like(edge_ids, dtype=torch.bool)
        elif isinstance(hide, Tensor) and hide.dtype == torch.bool:
            check_shape("hide", hide, len(edges.source))
            is_masked = hide
        else:
            check_shape("hide", hide, 2, "pairs")
            source, target = self._validate_endpoints("hide", hide, num_sources, edges.num_targets)
            pairs = sorted_unique(target * num_sources + source)
            is_masked = find_sorted(pairs, edges.target * num_sources + edges.source)[1]
        if self.fan_out is None:
            return edge_ids[~is_masked]
        offsets, order = group_by(edges.target, edges.num_targets, edge_ids)
        start = edge_ids[is_masked[order]]
        excluded = ExcludedRanges(edges.target[order[start]], start, torch.ones_like(start))
        return order[mask_then_sample(offsets[:-1], offsets.diff(), excluded, self.fan_out, self.training)[1]]
