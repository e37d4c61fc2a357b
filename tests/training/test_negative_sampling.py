"""Sampled and hard negatives against the full softmax."""

import pytest
import torch
from helpers import iterate_batches
from torch.testing import assert_close

import pygkge
from pygkge.config.resolve import resolve_config
from pygkge.config.schema import Config
from pygkge.models import MODELS, build_model
from pygkge.ops.losses import Labels
from pygkge.training.batches import Batches
from pygkge.training.hard_negatives import HardNegativeObjective, sample_hard_negatives
from pygkge.training.negative_sampling import sample_negatives
from pygkge.training.objective import Objective

SMALL = {"dim": 16, "filters": 3, "head_size": 4, "input_dropout": 0, "hidden_dropout": 0, "init_scale": 1.0}


def get_first_batch(demo):
    torch.manual_seed(0)
    return next(iterate_batches(Batches(demo.adjacency, 16, 4)))


def test_a_self_negative_has_no_sampling_correction(demo):
    batch, config = get_first_batch(demo), Config(scoring="sampled", negatives=4, head_as_rival=True)
    negatives = sample_negatives(batch, demo.adjacency, config)
    offsets = negatives.compute_logit_offsets(len(batch.head), len(negatives.entities))
    is_head = negatives.entities == batch.head[:, None]
    assert is_head.any(1).all()
    assert (offsets == 0).equal(is_head)


def test_self_negatives_make_the_head_rank_first_less_often(demo):
    def compute_head_top1_rate(head_as_rival):
        settings = {"scoring": "sampled", "negatives": 2, "batch_size": 16, "epochs": 2, "validations": 0}
        run = pygkge.train(demo, "complex", dim=32, head_as_rival=head_as_rival, **settings)
        head, relation, _ = demo.train.T
        return (run.model_scorer(head, relation).argmax(1) == head).float().mean()

    assert compute_head_top1_rate(True) < 0.9 * compute_head_top1_rate(False)


def test_hard_negatives_estimate_the_sum_over_all():
    torch.manual_seed(0)
    logits, values, rows = 2 * torch.randn(30), torch.rand(30), torch.arange(50_000)
    positive, ignored = (torch.stack([rows, torch.full_like(rows, column)]) for column in (3, 7))
    columns, labels, log_inclusion = sample_hard_negatives(
        logits.expand(len(rows), -1), Labels(positive, ignored), 7
    )
    assert columns[tuple(labels.positive)].equal(positive[1])
    terms = logits.exp() * values
    assert_close(
        (terms[columns] / log_inclusion.exp()).sum(1).mean(), terms.sum() - terms[7], rtol=0.005, atol=0
    )


def compute_losses(graph, config, model, repeat_count=1):
    """Return the hard-negative loss and the loss over all shared candidates, as means over seeds."""
    batch, arguments = get_first_batch(graph), (model, config, graph.adjacency, torch.float32)
    proposal = build_model(MODELS["complex"], Config(dim=8, init_scale=0.7), graph)
    losses = []
    for objective in (HardNegativeObjective(*arguments, proposal), Objective(*arguments)):
        for seed in range(repeat_count):
            torch.manual_seed(seed)
            losses.append(objective(batch))
    return sum(losses[:repeat_count]) / repeat_count, sum(losses[repeat_count:]) / repeat_count


@pytest.mark.parametrize("scoring", ["1-n", "sampled"])
@pytest.mark.parametrize("name", ["rmcnn", "conve"])
def test_sampling_every_negative_gives_the_full_loss_and_gradient(demo, scoring, name):
    settings = {"corruptions": 10**4, "head_as_rival": True, "feature_dropout": 0, "self_loop_bias": True}
    config = Config(scoring=scoring, negatives=40, **settings, **SMALL)
    model = build_model(MODELS[name], config, demo)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    losses = compute_losses(demo, config, model)
    assert_close(*losses, rtol=1e-4, atol=0)
    gradients = [torch.autograd.grad(loss, model.node_emb.weight) for loss in losses]
    assert_close(*gradients, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("scoring", ["1-n", "sampled"])
def test_few_hard_negatives_estimate_the_full_loss(demo, scoring):
    config = Config(scoring=scoring, negatives=200, corruptions=32, answers_per_row=4, dim=16, init_scale=0.6)
    losses = compute_losses(demo, config, build_model(MODELS["distmult"], config, demo), repeat_count=20)
    assert_close(*losses, rtol=0.01, atol=0)


@pytest.mark.parametrize("overrides", [{"loss": "softplus"}, {"scoring": "1-1"}])
def test_one_to_one_scoring_has_no_hard_negatives(demo, overrides):
    with pytest.raises(pygkge.PygkgeError, match="hard_negatives needs"):
        resolve_config(demo, {"model": "rmcnn", "hard_negatives": True, **overrides})
