"""Pooling and grouping of edges, compared with dense reference implementations."""

import pytest
import torch
from torch.nn import functional as F

from pygkge.ops import pooling


def test_pooling_is_a_product_with_the_adjacency_matrix(monkeypatch):
    monkeypatch.setattr(pooling, "EDGES_PER_CHUNK", 25)
    source, target = torch.randint(9, (60,)), torch.randint(6, (60,))
    inputs = x, weight = torch.randn(9, 5, requires_grad=True), torch.randn(60, requires_grad=True)
    expected = (F.one_hot(target, 7).T * weight) @ x[source]
    actual, scale = pooling.pool(x, source, target, weight, 7), torch.randn(7, 5)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(pooling.pool_in_chunks(x, source, target, weight, 7), expected)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, scale) for out in (actual, expected)))
    with pytest.raises((IndexError, RuntimeError)):
        pooling.pool(x, source + 9, target, weight, 7)
    with pytest.raises(IndexError):
        pooling.pool(x, source, target + 7, weight, 7)


@pytest.mark.parametrize("count", [300, 70_000])  # 32- and 64-bit sort keys
def test_grouping_is_a_stable_sort(count):
    index = torch.randint(count, (count,))
    ptr, order = pooling.group_by(index, count, torch.arange(count))
    assert order.equal(index.argsort(stable=True))
    assert ptr.diff().equal(index.bincount(minlength=count))
