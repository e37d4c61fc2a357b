"""Static-shape versions of operations whose output length depends on the data.

A data-dependent length forces a host-device synchronisation. Within :func:`static_shapes`, outputs have a
length that the host knows in advance, and are padded with entries whose ``row`` is ``PADDING`` and whose
other columns are valid indices. Consumers accept padding, so the same code runs in both modes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

PADDING = -1
CPU_SCAN_RATIO, GPU_SCAN_RATIO = 16, 256
"""Scanning this many entries of a presence table costs about as much as sorting one id."""
_IS_STATIC = ContextVar("static_shapes", default=False)


@contextmanager
def static_shapes(enabled: bool = True) -> Iterator[None]:
    """Within this context, pad data-dependent outputs to a static length, if ``enabled``."""
    token = _IS_STATIC.set(enabled)
    try:
        yield
    finally:
        _IS_STATIC.reset(token)


def is_static_shape() -> bool:
    """Return whether the caller runs within :func:`static_shapes`."""
    return _IS_STATIC.get()


def masked_select(mask: Tensor, row: Tensor, *columns: Tensor) -> tuple[Tensor, ...]:
    """Select the entries of ``row`` and ``columns`` in ``mask``. With static shapes, the rest are padding."""
    if is_static_shape():
        return row.where(mask, PADDING), *columns
    index = mask.nonzero()[:, 0]
    return tuple(column.index_select(0, index) for column in (row, *columns))


def spread_padding(index: Tensor, is_valid: Tensor, count: int) -> Tensor:
    """Spread the padding in ``index`` over ``range(count)``: a GPU serialises additions to one address."""
    return index.where(is_valid, torch.arange(len(index), device=index.device) % count)


def unique_padded(ids: Tensor, count: int, spread: bool = False) -> tuple[Tensor, Tensor]:
    """Return the sorted unique ``ids`` and the inverse indices, as ``torch.unique`` does.

    All ``ids`` must be below ``count``. With static shapes, the result has ``min(ids.numel(), count)``
    values. Its padding repeats the largest id or, with ``spread``, consists of different ids.
    """
    if count <= (CPU_SCAN_RATIO if ids.is_cpu else GPU_SCAN_RATIO) * ids.numel():
        is_used = ids.new_zeros(count).index_fill_(0, ids.flatten().long(), 1)
        inverse = is_used.cumsum(0).sub_(1).take(ids.long())
        if not is_static_shape():
            return is_used.nonzero()[:, 0], inverse
    elif not is_static_shape():
        return ids.unique(return_inverse=True)
    else:
        sorted_ids, order = ids.flatten().sort()
        rank = (sorted_ids.diff(prepend=sorted_ids[:1]) > 0).cumsum(0)
        inverse = torch.empty_like(rank).scatter_(0, order, rank).view(ids.shape)
    size = min(ids.numel(), count)
    padding = torch.arange(size, device=ids.device) if spread or not size else ids.max().repeat(size)
    return padding.scatter_(0, inverse.flatten(), ids.flatten()), inverse
