"""Sampling and masking of CSR ranges."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pygkge.ops.csr import ExcludedRanges, expand_ranges, mask_then_sample
from pygkge.ops.padding import PADDING, static_shapes

few_examples = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def test_sampled_range_positions_are_distinct_and_uniform():
    row, position = expand_ranges(torch.full((4000,), 5), torch.full((4000,), 10), 3, random=True)
    assert len((row * 100 + position).unique()) == 12000
    assert torch.allclose(position.bincount()[5:] / 4000, torch.full((10,), 0.3), atol=0.03)


@few_examples
@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 6), st.integers(0, 3)), max_size=8), st.booleans()
)
def test_excluded_ranges_may_overlap_or_be_empty(exclusions, is_static):
    start, count = torch.tensor([20, 0, 20]), torch.tensor([9, 9, 9])
    row, offset, length = torch.tensor(exclusions, dtype=torch.long).view(-1, 3).T
    with static_shapes(is_static):
        sampled = mask_then_sample(
            start, count, ExcludedRanges(row, start[row] + offset, length), 9, random=True
        )
    excluded = {(row, offset + i) for row, offset, length in exclusions for i in range(length)}
    remaining = [[row, int(start[row]) + i] for row in range(3) for i in range(9) if (row, i) not in excluded]
    assert torch.stack(sampled, 1)[sampled[0] != PADDING].tolist() == remaining
    assert len(sampled[0]) == (27 if is_static else len(remaining))
