"""RMCNN's guide: its initial weights, its objective and its presets."""

import pytest
import torch
from helpers import iterate_batches
from torch.testing import assert_close

import pygkge
from pygkge.config.resolve import resolve_config
from pygkge.config.schema import Config
from pygkge.models import RMCNN, build_model
from pygkge.training.batches import Batches
from pygkge.training.guided import GuidedObjective

SMALL = {"dim": 16, "filters": 3, "head_size": 4, "init_scale": 1.0, "guided": True}
SMALL |= {"input_dropout": 0, "feature_dropout": 0, "hidden_dropout": 0}


@pytest.fixture
def batch(demo):
    return next(iterate_batches(Batches(demo.adjacency, 16, 4)))


def compute_loss(model, config, graph, batch, progress=0.0):
    torch.manual_seed(1)
    objective = GuidedObjective(model, config, graph.adjacency, torch.float32)
    objective.progress = progress
    return objective(batch)


@pytest.mark.parametrize("scoring", ["1-n", "sampled"])
def test_sampling_every_negative_gives_the_guide_loss_plus_the_full_loss(demo, batch, scoring, monkeypatch):
    settings = {"corruptions": 10**4, "matched_share": 0.99, "head_as_rival": True}
    config = Config(scoring=scoring, negatives=40, **settings, **SMALL)
    model = build_model(RMCNN, config, demo)
    torch.nn.init.normal_(model.decoder.output.weight)

    def match_by_guide(query, candidates):
        left, right = RMCNN.guide(model, query, candidates[0])
        return left @ right.T

    guided_loss = compute_loss(model, config, demo, batch)
    monkeypatch.setattr(model, "guide", lambda *_: None)
    full_loss = compute_loss(model, config, demo, batch)
    monkeypatch.setattr(model, "match", match_by_guide)
    assert_close(guided_loss, full_loss + compute_loss(model, config, demo, batch), rtol=1e-4, atol=0)


def test_the_whole_network_trains_the_embeddings_only_in_the_last_phase(demo, batch):
    config = Config(scoring="1-n", end_to_end_share=0.25, **SMALL)
    model = build_model(RMCNN, config, demo)

    def compute_gradient(progress):
        return torch.autograd.grad(compute_loss(model, config, demo, batch, progress), model.node_emb.weight)[
            0
        ]

    early, late = compute_gradient(0.7), compute_gradient(0.8)
    torch.nn.init.normal_(model.decoder.output.weight)
    assert_close(compute_gradient(0.7), early)
    assert not torch.allclose(compute_gradient(0.8), late, atol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"dimension_conversion": False}, {"memory_slots": 2}, {"dim": 32}])
def test_guided_rmcnn_initially_scores_like_its_guide(demo, batch, settings):
    sizes = {"dim": 64, "head_size": 16, "init_scale": 0.3}
    model = build_model(RMCNN, Config(**SMALL | sizes | settings), demo)
    query, candidates = model.query(batch.head, batch.relation), model.candidates()
    left, right = model.guide(query, candidates)
    whole, guide = (x - x.mean(1, True) for x in (model.match(query, candidates[None]), left @ right.T))
    assert (whole - guide).norm() < 0.1 * guide.norm()


@pytest.mark.parametrize(
    "settings",
    [{"memory": False}, {"gates": "slot"}, {"loss": "softplus"}, {"scoring": "1-1"}, {"guided": False}],
)
def test_rmcnn_without_a_guide_gets_small_batches(demo, settings):
    assert resolve_config(demo, {"model": "rmcnn"}).guided
    config = resolve_config(demo, {"model": "rmcnn", **settings})
    assert (config.guided, config.batch_size) == (False, 32)


def test_a_guide_that_cannot_be_used_is_refused(demo):
    with pytest.raises(pygkge.PygkgeError, match="guided needs"):
        resolve_config(demo, {"model": "rmcnn", "guided": True, "scoring": "1-1"})
