"""Sparse gradients and optimisers, compared with dense ones."""

import pytest
import torch
from helpers import iterate_batches
from torch.testing import assert_close

from pygkge.config.schema import Config
from pygkge.models import MODELS, base, build_model
from pygkge.training import objective
from pygkge.training.batches import Batches
from pygkge.training.optimizer import Optimizer
from pygkge.training.sparse_gradients import SparseGradientCollector
from pygkge.training.sparse_optimizers import LazyOptimizer, RowwiseOptimizer


@pytest.mark.parametrize("decay", [0.9, 1.0])
def test_the_rowwise_optimizer_scales_by_each_rows_second_moment(decay):
    table = torch.nn.Embedding(6, 3, sparse=True)
    optimizer = RowwiseOptimizer([table.weight], 0.1, decay)
    expected, squares = table.weight.detach().clone(), [[] for _ in range(6)]
    for _ in range(5):
        (table(torch.randint(6, (4,))) * torch.randn(4, 3)).sum().backward()
        for row, gradient in enumerate(table.weight.grad.to_dense()):
            if gradient.any():
                squares[row].insert(0, gradient.square().mean())
                weights = decay ** torch.arange(len(squares[row]))
                moment = weights @ torch.stack(squares[row]) / (weights.sum() if decay < 1 else 1)
                expected[row] -= 0.1 * gradient / moment.sqrt()
        optimizer.step()
        optimizer.zero_grad()
    assert_close(table.weight.detach(), expected)


@pytest.mark.parametrize(("decay", "dense"), [(0.999, torch.optim.Adam), (1.0, torch.optim.Adagrad)])
def test_the_lazy_optimizer_approximates_the_dense_one(decay, dense):
    """Exactly for row 0, which every step uses, and closely for row 1, which few do."""
    lazy, reference = (torch.zeros(2, 3, requires_grad=True) for _ in range(2))
    optimizers = LazyOptimizer([lazy], 0.01, decay), dense([reference], 0.01)
    for step_number in range(1, 200):
        reference.grad = (1 + torch.rand(2, 3)) * torch.tensor([[1], [step_number % 50 == 0]])
        lazy.grad = reference.grad.to_sparse(1)
        for optimizer in optimizers:
            optimizer.step()
    assert_close(lazy[0], reference[0], rtol=1e-4, atol=0)
    assert_close(lazy[1], reference[1], rtol=0.08, atol=0)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("reads_whole_table", [False, True])
def test_recorded_lookups_sum_to_the_table_gradient(dense, reads_whole_table):
    table, first, second = torch.nn.Embedding(6, 3), torch.randint(6, (4, 2)), torch.randint(6, (5,))

    def compute_table_loss():
        return (
            table(first).mul_(2).square().sum()
            + table(second).sum()
            + (table.weight.sum() if reads_whole_table else 0)
        )

    collector, expected = (
        SparseGradientCollector([table], dense),
        torch.autograd.grad(compute_table_loss(), table.weight)[0],
    )
    with collector.record_gradients():
        compute_table_loss().backward()
    collector.add_gradients()
    assert table.weight.grad.is_sparse == (not dense and not reads_whole_table)
    assert_close(table.weight.grad.to_dense(), expected)


@pytest.mark.parametrize("name", ["complex", "conve-fusion"])
def test_with_many_relations_a_step_has_the_same_gradients_but_sparse(demo, name, monkeypatch):
    settings = {
        "aggregation": "fusion",
        "neighbor_attention": True,
        "neighbor_copy": True,
        "neighbor_links": True,
    }
    config, gradients = Config(dim=16, filters=2, scoring="sampled", n3=0.1, **settings), []
    for max_dense_relations in (10**4, 0):
        monkeypatch.setattr(base, "MAX_DENSE_RELATIONS", max_dense_relations)
        torch.manual_seed(0)
        model, batch = (
            build_model(MODELS[name], config, demo),
            next(iterate_batches(Batches(demo.adjacency, 16, 4))),
        )
        optimizer = Optimizer(model, config)
        with optimizer.sparse_gradients():
            optimizer.backward(objective.Objective(model, config, demo.adjacency, torch.float32)(batch))
        relation_parameters = [p for p in model.parameters() if p.shape[0] == model.num_relations]
        assert {p.grad.is_sparse for p in relation_parameters} == {not max_dense_relations}
        gradients.append([p.grad.to_dense() for p in model.parameters()])
        optimizer.step()
        assert not any(p in optimizer.dense.state for p in relation_parameters) or max_dense_relations
    assert_close(*gradients)
