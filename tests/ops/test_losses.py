"""The fused losses, compared with dense reference implementations."""

import pytest
import torch
from torch.nn import functional as F

from pygkge.ops import losses, tiling
from pygkge.ops.logit_bias import SparseLogitBias
from pygkge.ops.losses import Labels, Loss


def compute_dense_loss(scores, positive, ignored, softmax, smoothing):
    uniform = smoothing / scores.size(1)
    if softmax:
        log_p = scores - scores.masked_fill(ignored, -torch.inf).logsumexp(1, keepdim=True)
        return -(((1 - smoothing) * positive + uniform * positive.sum(1, keepdim=True)) * log_p).sum()
    target = (1 - smoothing) * positive + uniform
    elementwise = F.binary_cross_entropy_with_logits(scores, target, reduction="none")
    return elementwise.where(~ignored, -target * scores).sum()


@pytest.mark.parametrize("softmax", [True, False])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("chunk_rows", [4, 256])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_fused_losses_equal_the_dense_ones(softmax, smoothing, chunk_rows, dtype, monkeypatch):
    monkeypatch.setattr(losses, "MIN_CHUNK_ROWS", chunk_rows)
    monkeypatch.setitem(losses.CHUNK_ELEMENTS, "cpu", 1)
    monkeypatch.setitem(tiling.PRODUCT_COLUMNS, "cpu", 7)
    inputs = [torch.randn(n, 6, requires_grad=True) for n in (11, 20)]
    offset, noise = torch.randn(20), torch.rand(11, 20)
    labels, loss = Labels((noise < 0.2).nonzero().T, (noise > 0.9).nonzero().T), Loss(softmax, smoothing)

    rows, columns = (torch.randint(size, (20,)) for size in noise.shape)
    bias = SparseLogitBias(rows, columns, torch.randn(20, requires_grad=True))

    def append_gradients(value):
        return [value, *torch.autograd.grad(2 * value, [*inputs, bias.score])]

    def compute_scores():
        added = (F.one_hot(rows, 11).T * bias.score) @ F.one_hot(columns, 20).float()
        return inputs[0] @ inputs[1].T + offset + added

    expected = append_gradients(
        compute_dense_loss(compute_scores(), (noise < 0.2).float(), noise > 0.9, softmax, smoothing)
    )
    tolerance = {"rtol": 1e-4, "atol": 1e-4}
    torch.testing.assert_close(
        append_gradients(loss.compute_from_scores(compute_scores(), labels)), expected, **tolerance
    )
    if dtype == torch.bfloat16:
        tolerance = {"rtol": 0.03, "atol": 0.3}
    torch.testing.assert_close(
        append_gradients(loss.compute_from_products(*inputs, offset, labels, dtype, bias)),
        expected,
        **tolerance,
    )


def test_the_sigmoid_kernel_matches_torch(monkeypatch):
    monkeypatch.setattr(losses, "MIN_KERNEL_ELEMENTS", 0)
    for logits in (30 * torch.randn(150, 21), torch.randn(150, 21) - 20, torch.zeros(150, 21)):
        logits[0, 0], exact = -torch.inf, logits.double()
        exact[0, 0] = -torch.inf
        torch.testing.assert_close(
            losses._sum_softplus_and_apply_sigmoid_(logits).double(),
            F.softplus(exact).sum(),
            rtol=1e-5,
            atol=0,
        )
        torch.testing.assert_close(logits.double(), exact.sigmoid(), rtol=1e-5, atol=1e-17)
    assert losses._sum_softplus_and_apply_sigmoid_(torch.full((2, 2), torch.nan)).isnan()
