"""RMCNN's fast ranking path, compared with its step-by-step scores."""

import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import pygkge
from pygkge.nn import memory_grid


def create_perturbed_model(demo, **settings):
    model = pygkge.create_model("rmcnn", demo, dim=16, head_size=2, **settings).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("settings", "scaled_module", "is_fast"),
    [
        ({}, None, True),
        ({"mlp_layers": 3, "dimension_conversion": False}, None, True),
        ({}, "input_gates", True),
        ({}, "mlp_norm", True),
        ({}, "memory_gates", False),
        ({"mlp_layers": 1}, None, False),
    ],
)
def test_memory_grid_scores_equal_stepwise_scores(
    demo, settings, scaled_module, is_fast, threads, monkeypatch
):
    model, (head, relation, _) = create_perturbed_model(demo, **settings), demo.train[:11].T
    if scaled_module:
        getattr(model.memory, scaled_module).weight.data *= 100
    table, memory = model.candidates(), model.query(head, relation)
    assert memory_grid.MemoryGrid.is_supported(model.memory, memory[:, 1]) == is_fast
    monkeypatch.setattr(memory_grid, "TILE_INPUT_COUNT", 100)
    set_num_threads = torch.set_num_threads
    set_num_threads(threads)
    monkeypatch.delattr(torch, "set_num_threads")  # It would change the host's other threads.
    try:
        scores = model.score_all(head, relation, table)
        assert torch.get_num_threads() == threads
    finally:
        set_num_threads(1)
    assert_close(scores, model.match(memory, table[None]), rtol=1e-5, atol=3e-4 if scaled_module else 3e-5)


def test_nan_propagates_to_the_score(demo):
    model, (head, relation, _) = create_perturbed_model(demo), demo.train[:4].T
    model.node_emb.weight.data[7] = torch.nan
    assert model.score_all(head, relation, model.candidates())[:, 7].isnan().all()


def test_a_large_common_term_does_not_round_the_scores(demo):
    model, (head, relation, _) = pygkge.create_model("rmcnn", demo, dim=128).eval(), demo.train[:4].T
    conv, output = model.decoder.conv, model.decoder.output
    conv.weight.data[0], conv.bias.data[0] = 0, 2
    conv.weight.data[0, 0, 0, 2] = 1  # The first filter copies the candidate's vector, and adds 2.
    output.weight.data.zero_().view(conv.out_channels, model.decoder.height - 2, -1)[0, :, ::3] = 2
    output.bias.data[0] = -2 * output.weight.sum()
    scores = model.score_all(head, relation, model.candidates())
    expected = model.double().match(model.query(head, relation), model.candidates()[None])
    assert_close(scores.double(), expected, rtol=0, atol=3e-5)  # Half a float32 ULP at 512.


COMPARE_TRITON_WITH_NUMBA = """
import torch
from pygkge.ops.cpu.fused_conv_relu import conv_relu_sum
from pygkge.ops.cuda.fused_conv_relu import triton_conv_relu_sum

torch.manual_seed(0)
inputs = [torch.randn(shape, requires_grad=True) for shape in ((2, 130, 9, 4), (130, 9), (2, 136, 19))]
scales = torch.randn(2, 19, dtype=torch.float64)
results = [function(*inputs) for function in (triton_conv_relu_sum, conv_relu_sum)]
results = [(scores, *torch.autograd.grad(scores, inputs, scales)) for scores in results]
torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
"""


def test_triton_kernels_match_the_cpu_kernels():
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "1"}  # Read when Triton is imported.
    subprocess.run([sys.executable, "-c", COMPARE_TRITON_WITH_NUMBA], env=environment, check=True)
