"""Blocked computation of score matrices, for cache locality and bounded memory."""

from collections.abc import Callable

import torch
from torch import Tensor

TILE_ELEMENTS = {"cpu": 2**12, "cuda": 2**19}
PRODUCT_COLUMNS = {"cpu": 2**11, "cuda": 2**30}


def compute_dot_products(queries: Tensor, table: Tensor) -> Tensor:
    """Return ``queries @ table.T``, computed in column blocks that fit a CPU's cache."""
    if len(queries) == 1:  # MKL multiplies a matrix by two vectors twice as fast as by one.
        return (table @ queries.repeat(2, 1).T).T[:1].contiguous()
    scores = queries.new_empty(len(queries), len(table))
    width = PRODUCT_COLUMNS[table.device.type] * max(1, 64 // len(queries))
    for block, out in zip(table.split(width), scores.split(width, 1), strict=True):
        torch.mm(queries, block.T, out=out)
    return scores


def multiply_in_blocks(left: Tensor, right: Tensor, out: Tensor) -> Tensor:
    """Write ``left @ right`` to ``out``, in row blocks that fit a CPU's cache."""
    block_count = -(-len(left) // PRODUCT_COLUMNS[left.device.type])
    if block_count == 1:
        return torch.mm(left, right, out=out)
    for block, out_block in zip(left.chunk(block_count), out.chunk(block_count), strict=True):
        torch.mm(block, right, out=out_block)
    return out


def compute_in_tiles(
    score: Callable[[slice, slice], Tensor], rows: int, columns: int, tile_elements: int, device: torch.device
) -> Tensor:
    """Return a ``[rows, columns]`` matrix, calling ``score`` on slices of about ``tile_elements`` each."""
    scores = torch.empty(rows, columns, device=device)
    width = min(columns, max(tile_elements // rows, tile_elements // 8))
    height = max(1, tile_elements // width)
    for top in range(0, rows, height):
        for left in range(0, columns, width):
            tile = slice(top, top + height), slice(left, left + width)
            scores[tile] = score(*tile)
    return scores
