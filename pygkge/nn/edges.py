"""Conversion and validation of a neighbour layer's graph arguments."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, Size
from torch_geometric.utils import is_sparse, to_edge_index

from pygkge.errors import PygkgeError
from pygkge.nn.checks import check_shape, validate_index


class EdgeBatch(NamedTuple):
    """Edges ``source[i] -> target[i]``, with the optional features ``attr[attr_index[i]]``."""

    source: Tensor
    target: Tensor
    num_targets: int
    attr: Tensor | None
    attr_index: Tensor | None

    def select_edges(self, index: Tensor) -> EdgeBatch:
        """Return the edges at ``index``."""
        attr_index = None if self.attr_index is None else self.attr_index[index]
        return EdgeBatch(self.source[index], self.target[index], self.num_targets, self.attr, attr_index)

    def gather_sources(self, x: Tensor) -> Tensor:
        """Return ``x_j + e_ji`` for each edge, ``[edges, channels]``."""
        vectors = x.index_select(0, self.source)
        if self.attr is None or self.attr_index is None:
            return vectors
        return vectors + self.attr.index_select(0, self.attr_index)


def convert_to_coo(edge_index: Adj, flow: str) -> tuple[Tensor, Tensor | None, Size]:
    """Return ``edge_index`` as a plain ``[2, edges]`` tensor, with its values and size if it has any."""
    if isinstance(edge_index, EdgeIndex):
        return edge_index.as_tensor(), None, edge_index.sparse_size()
    if not is_sparse(edge_index):
        check_shape("edge_index", edge_index, 2, "edges")
        return edge_index, None, None
    if flow != "source_to_target":
        raise PygkgeError(f"a sparse 'edge_index' has no flow '{flow}'; pass its transpose instead")
    if isinstance(edge_index, Tensor) and edge_index.is_sparse:
        # to_edge_index would mark the caller's matrix as coalesced, and detach its values.
        matrix = edge_index.coalesce() if edge_index.requires_grad else edge_index
        index, values = matrix._indices(), matrix.values() if matrix.is_coalesced() else matrix._values()
    else:
        index, values = to_edge_index(edge_index)
    return index.flip(0), values, (edge_index.size(1), edge_index.size(0))


def count_nodes(side: int, x: Tensor | None, size: Size, graph_size: Size) -> int | None:
    """Return the node count for row ``side`` of ``edge_index``; raise if the arguments disagree on it."""
    count = None if x is None else x.size(0)
    for name, pair in (("size", size), ("edge_index", graph_size)):
        if pair is None:
            continue
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise PygkgeError(f"'{name}' must be a pair of node counts, not {pair}")
        if count is None:
            count = pair[side]
        elif pair[side] is not None and pair[side] != count:
            raise PygkgeError(f"'{name}' gives {pair[side]} nodes where the other arguments have {count}")
    return count


def get_attr_index(attr: Tensor | None, edge_type: Tensor | None, source: Tensor, dim: int) -> Tensor | None:
    """Return each edge's row of ``attr``, ``[edges]``, after checking that ``attr`` has ``dim`` channels."""
    if attr is None:
        if edge_type is not None:
            raise PygkgeError("'edge_type' needs 'edge_attr', a table with a row for each type")
        return None
    if edge_type is None:
        check_shape("edge_attr", attr, source.size(0), dim)
        return torch.arange(source.size(0), device=source.device)
    check_shape("edge_attr", attr, "types", dim)
    check_shape("edge_type", edge_type, source.size(0))
    return validate_index("edge_type", edge_type, attr.size(0), "type")
