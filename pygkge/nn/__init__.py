"""Layers that work in any PyG model."""

from pygkge.nn.conv_decoder import ConvDecoder
from pygkge.nn.conve import ConvEDecoder
from pygkge.nn.memory import RelationalMemory
from pygkge.nn.neighbor_conv import NeighborConv
from pygkge.nn.neighbor_mean import NeighborMean
from pygkge.nn.pyg_hints import patch_pyg_type_hints

__all__ = ["ConvDecoder", "ConvEDecoder", "NeighborConv", "NeighborMean", "RelationalMemory"]

patch_pyg_type_hints()
