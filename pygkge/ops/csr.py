"""Range expansion, sampling and search on CSR arrays."""

from typing import NamedTuple

import torch
from torch import Tensor

from pygkge.ops.padding import PADDING, is_static_shape, masked_select
from pygkge.ops.transforms import is_transformed


def counts_to_ptr(counts: Tensor) -> Tensor:
    """Convert row sizes ``[n]`` to CSR row pointers ``[n + 1]``."""
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def expand_ranges(
    start: Tensor,
    count: Tensor,
    limit: int | None = None,
    random: bool = False,
    padded_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Enumerate the positions in the ranges ``start[i] : start[i] + count[i]``.

    Args:
        start: The first position of each range, ``[n]``.
        count: The length of each range, ``[n]``.
        limit: A longer range yields only ``limit`` distinct, evenly spaced positions.
        random: Whether those are sampled, each with equal probability, instead of being deterministic.
        padded_size: The output length with static shapes. It must be at least the number of positions.

    Returns:
        The range index ``i`` and the position of each entry.
    """
    sample_count = count if limit is None else count.clamp(max=limit)
    size, ptr = (
        padded_size if padded_size is not None and is_static_shape() else None,
        counts_to_ptr(sample_count),
    )
    entry = torch.arange(int(ptr[-1]) if size is None else size, device=ptr.device)
    if size is None:
        row = torch.repeat_interleave(sample_count, output_size=len(entry))
    else:
        row = torch.searchsorted(ptr[1:-1], entry, right=True)
    step = entry - ptr.index_select(0, row)
    if limit is not None:
        shift = torch.randint_like(count, 2**62) % count.clamp(min=1) if random else count // 2
        # A short range gets stride ``limit`` and no shift, so the scalar ``limit`` divides all ranges.
        stride, shift = count.clamp(min=limit), shift * (count > limit)
        step.mul_(stride.index_select(0, row)).add_(shift.index_select(0, row)).div_(
            limit, rounding_mode="trunc"
        )
    step.add_(start.index_select(0, row))
    return (row, step) if size is None else (row.where(entry < ptr[-1], PADDING), step * (entry < ptr[-1]))


def find_sorted(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the position of each of ``values`` in the sorted ``keys``, and a mask of those found."""
    if len(keys) == 0:
        return torch.zeros_like(values), torch.zeros_like(values, dtype=torch.bool)
    position = torch.searchsorted(keys, values.contiguous()).clamp_(max=len(keys) - 1)
    return position, keys.take(position) == values


def sorted_unique(keys: Tensor) -> Tensor:
    """Return the unique ``keys`` in order. NumPy's vectorised sort is several times faster on a CPU."""
    if keys.device.type != "cpu" or is_transformed():
        return keys.unique()
    sorted_keys = keys.clone()
    sorted_keys.numpy().sort()
    return sorted_keys.unique_consecutive()


class ExcludedRanges(NamedTuple):
    """Excludes ``start[i] : start[i] + length[i]`` from range ``row[i]``. Entries may overlap or be empty."""

    row: Tensor
    start: Tensor
    length: Tensor


def _concatenate_ranges(
    start: Tensor, count: Tensor, excluded: ExcludedRanges
) -> tuple[Tensor, ExcludedRanges]:
    """Return the offset of each range in their concatenation, and ``excluded`` there, sorted and disjoint."""
    offset, length = counts_to_ptr(count)[:-1] - start, excluded.length * (excluded.row != PADDING)
    first, order = ((offset[excluded.row] + excluded.start) * (length > 0)).sort()
    end = torch.cat([first.new_zeros(1), (first + length[order]).cummax(0).values])
    first = first.maximum(end[:-1])
    return offset, ExcludedRanges(excluded.row[order].clamp(min=0), first, end[1:] - first)


def mask_then_sample(
    start: Tensor, count: Tensor, excluded: ExcludedRanges, limit: int, random: bool
) -> tuple[Tensor, Tensor]:
    """Remove the ``excluded`` positions from each range, then apply :func:`expand_ranges`.

    The cost depends on the numbers of exclusions and sampled positions, not on the length of a range.
    """
    offset, excluded = _concatenate_ranges(start, count, excluded)
    remaining, skipped = (
        count.index_add(0, excluded.row, excluded.length, alpha=-1),
        counts_to_ptr(excluded.length),
    )
    # A position's rank is the number of remaining positions before it.
    row, rank = expand_ranges(counts_to_ptr(remaining)[:-1], remaining, limit, random, len(remaining) * limit)
    exclusion_count = torch.searchsorted(excluded.start - skipped[:-1], rank, right=True)
    rank.add_(skipped.index_select(0, exclusion_count)).sub_(offset.index_select(0, row.clamp(min=0)))
    return row, rank * (row != PADDING) if is_static_shape() else rank


def sample_then_mask(
    start: Tensor, count: Tensor, excluded: ExcludedRanges, limit: int, random: bool
) -> tuple[Tensor, ...]:
    """Apply :func:`expand_ranges`, then remove the ``excluded`` positions."""
    offset, excluded = _concatenate_ranges(start, count, excluded)
    row, position = expand_ranges(start, count, limit, random, len(count) * limit)
    bounds = torch.stack([excluded.start, excluded.start + excluded.length], 1).flatten()
    return masked_select(
        torch.searchsorted(bounds, offset[row] + position, right=True) % 2 == 0, row, position
    )
