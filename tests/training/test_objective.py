"""The terms of the training loss, compared with reference implementations."""

import torch
from helpers import iterate_batches
from torch.testing import assert_close

from pygkge.config.schema import Config
from pygkge.models import MODELS, base, build_model
from pygkge.training import objective
from pygkge.training.batches import Batches


def compute_batch_loss(demo, name, **settings):
    """Return a seeded model, a batch and its loss."""
    torch.manual_seed(0)
    config = Config(
        dim=8, filters=2, head_size=4, input_dropout=0, hidden_dropout=0, scoring="1-n", **settings
    )
    model, batch = (
        build_model(MODELS[name], config, demo),
        next(iterate_batches(Batches(demo.adjacency, 16, 4))),
    )
    return model, batch, objective.Objective(model, config, demo.adjacency, torch.float32)(batch)


def test_n3_penalizes_the_three_embeddings_of_each_triple(demo):
    model, batch, loss = compute_batch_loss(demo, "distmult", n3=0.5, init_scale=1.0)
    used = (
        model.node_emb(batch.head[batch.row]),
        model.rel_emb(batch.relation[batch.row]),
        model.node_emb(batch.tail),
    )
    penalty = torch.cat(used, 1).abs().pow(3).sum(1).mean()
    assert_close(loss, compute_batch_loss(demo, "distmult", init_scale=1.0)[2] + 0.5 * penalty)


def test_sampling_every_relation_gives_the_full_relation_loss(demo, monkeypatch):
    expected = compute_batch_loss(demo, "complex", relation_loss=1.0, init_scale=1.0)[2]
    monkeypatch.setattr(base, "MAX_DENSE_RELATIONS", 0)
    assert_close(compute_batch_loss(demo, "complex", relation_loss=1.0, init_scale=1.0)[2], expected)


def test_chunked_scoring_preserves_the_loss_and_gradients(demo, monkeypatch):
    results = []
    for max_elements in (10**9, 2000):
        monkeypatch.setattr(base, "MAX_CHUNK_ELEMENTS", max_elements)
        model, _, loss = compute_batch_loss(demo, "rmcnn", init_scale=1.0)
        results.append([loss, *(g.to_dense() for g in torch.autograd.grad(loss, list(model.parameters())))])
    assert_close(*results, rtol=1e-4, atol=1e-5)
