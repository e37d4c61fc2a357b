import pytest
import torch

from pygkge import PygkgeError
from pygkge.nn import ConvDecoder
from pygkge.ops.cpu import fused_conv_relu


@pytest.fixture(params=["loop", "threads", "tensor operations"])
def implementation(request, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: request.param == "tensor operations")
    if request.param == "threads":
        monkeypatch.setattr(fused_conv_relu, "WORK_PER_THREAD", 1)
        monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


@pytest.mark.parametrize("candidate_count", [1, 32, 45])
@pytest.mark.parametrize("conversion", [True, False])
def test_scores_and_gradients_equal_a_whole_convolution(implementation, conversion, candidate_count):
    torch.manual_seed(candidate_count)
    decoder = ConvDecoder(20, 3, conversion)
    inputs = [torch.randn(4, *shape, 20, requires_grad=True) for shape in ((), (), (candidate_count,))]
    first, second, third = inputs
    stacked = torch.stack(torch.broadcast_tensors(first[:, None], second[:, None], third), 3)
    maps = decoder.conv(stacked.view(4 * candidate_count, 1, decoder.height, -1)).relu()
    expected, actual = decoder.output(maps.flatten(1)).view(4, candidate_count), decoder(*inputs)
    torch.testing.assert_close(actual, expected)

    grad_output, leaves = torch.randn(4, candidate_count), [*inputs, *decoder.parameters()]
    actual_gradients, expected_gradients = (
        torch.autograd.grad(scores, leaves, grad_output) for scores in (actual, expected)
    )
    torch.testing.assert_close(actual_gradients, expected_gradients, rtol=1e-4, atol=1e-4)


def test_nan_propagates_through_relu(implementation):
    third = torch.zeros(1, 2, 20)
    third[0, 1, 7] = torch.nan
    scores = ConvDecoder(20, 3)(torch.zeros(1, 20), torch.zeros(1, 20), third)
    assert scores.isnan().tolist() == [[False, True]]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_shared_candidates_broadcast_and_other_shapes_raise(dtype):
    decoder, x, third = (
        ConvDecoder(20, 3).to(dtype),
        torch.randn(4, 20).to(dtype),
        torch.randn(1, 5, 20).to(dtype),
    )
    torch.testing.assert_close(decoder(x, x, third), decoder(x, x, third.repeat(4, 1, 1)))
    for invalid in (third.repeat(3, 1, 1), third[:, :, :16]):
        with pytest.raises(PygkgeError, match="third"):
            decoder(x, x, invalid)
