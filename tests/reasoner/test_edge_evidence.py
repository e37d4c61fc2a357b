"""Edge weights and recency in the reasoner and in neighbour pooling."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import pygkge
from pygkge.reasoner.reranker.folds import iterate_fold_masks
from pygkge.reasoner.sources.edge_attributes import compute_edge_channels
from pygkge.reasoner.sources.graph_evidence import GraphEvidence, RetrievalConfig
from pygkge.reasoner.sources.weighted_ease import EaseModel
from pygkge.training.weighted_pooling import validate_weighted_pooling


def create_purchases():
    """Five items are on sale each day, and every item is bought equally often overall."""
    rng = np.random.default_rng(0)
    day = np.arange(1500) // 10
    item = (day // 2 + rng.integers(0, 5, len(day))) % 30
    names = {"source": [f"u{i}" for i in rng.integers(0, 150, len(day))], "target": [f"i{i}" for i in item]}
    return pd.DataFrame(names).assign(day=day, stars=rng.integers(1, 6, len(day)))


def create_ratings():
    """Each user rates random items of one group highly, and as many of another group poorly."""
    rng, rows = np.random.default_rng(0), []
    for user in range(120):
        for group, count in zip(rng.permutation(6)[:2], (7, 4), strict=True):
            rows += [
                (f"u{user}", f"i{group}-{i}", 5 if count == 7 else 1) for i in rng.permutation(9)[:count]
            ]
    return pd.DataFrame(rows, columns=["source", "target", "stars"])


def test_recency_raises_the_mrr_and_survives_saving(tmp_path):
    graph = pygkge.load_graph(create_purchases(), time="day")
    run = pygkge.train(graph, "instant", out=tmp_path / "run")
    baseline = pygkge.train(replace(graph, edge_attributes=None), "instant")
    assert run.metrics["paths"]["edge_features"]
    assert run.evaluate("valid")["tail"]["mrr"] > baseline.evaluate("valid")["tail"]["mrr"] + 0.05
    assert pygkge.load(tmp_path / "run").evaluate()["both"] == pytest.approx(run.metrics["test"]["both"])


def test_features_ignore_held_out_attributes_and_match_a_dense_reference():
    graph = pygkge.load_graph(create_purchases()[:300], time="day", weight="stars")
    channels, index = compute_edge_channels(graph), graph.adjacency
    in_train = index.contains(*graph.edge_attributes.triples.T)
    assert np.array_equal(
        channels, compute_edge_channels(replace(graph, edge_attributes=graph.edge_attributes[in_train]))
    )

    evidence = GraphEvidence(graph, RetrievalConfig(num_hops=2, budget=100, num_candidates=8))
    size = graph.num_entities
    dense = np.zeros((channels.shape[1], size, size), np.float32)
    dense[:, torch.repeat_interleave(index.degree), index.answers] = channels.T
    degree, all_entities = index.degree.numpy(), np.arange(size)
    users = graph.train[:5, 0].numpy().copy()
    proposal = evidence.sources[4].propose_candidates(users, np.zeros_like(users), 8)
    features = proposal.compute_features(np.tile(all_entities, (5, 1)).astype(np.int32)).reshape(
        5, size, -1, len(dense)
    )
    similarity = np.zeros((size, size + 1), np.float32)
    similarity[
        all_entities.repeat(np.diff(evidence.similarity_index.ptr)), evidence.similarity_index.other
    ] = evidence.similarity_index.weight
    similarity = similarity[:, :-1]
    for channel, matrix in enumerate(dense):
        expected = {
            0: 3 * np.tile(matrix.sum(1), (5, 1)),
            5: 20 * matrix[users],
            6: 100 * (matrix[users] / np.sqrt(degree.clip(min=1))) @ matrix,
            7: 100 * similarity[users] @ matrix,
            9: 100 * matrix[users] @ similarity.T,
        }
        for feature, values in expected.items():
            np.testing.assert_allclose(features[:, :, feature, channel], values, rtol=1e-3, atol=1e-3)


def test_dual_ease_matches_the_closed_form():
    matrix = sparse.random_array((12, 30), density=0.3, format="csr", dtype=np.float32, rng=0)
    dense, model = matrix.toarray(), EaseModel(matrix)
    inverse = np.linalg.inv(dense.T @ dense + model.ridge * np.eye(30))
    expected = dense @ (np.eye(30) - inverse / inverse.diagonal())
    for scores in (model.score_rows(np.arange(12)), model.score_columns(np.arange(30)).T):
        np.testing.assert_allclose(scores[dense == 0], expected[dense == 0], atol=1e-5)


def test_folds_mask_the_latest_edges_or_both_directions():
    graph = pygkge.load_graph(create_purchases(), time="day")
    (mask,), time = iterate_fold_masks(graph), graph.get_edge_values("time", graph.train)
    assert time[mask].min() > time[~mask].max()
    graph = pygkge.load_graph(create_purchases(), undirected=True)
    for mask in iterate_fold_masks(graph):
        triples = set(graph.decode(graph.train[mask]))
        assert triples and triples == {triple[::-1] for triple in triples}


@pytest.mark.parametrize("name", ["conve-neighbor", "conve-fusion"])
def test_pooling_learns_from_weights_and_validation_can_reject_them(name):
    graph = pygkge.load_graph(create_ratings(), weight="stars")
    model = pygkge.create_model(name, graph, dim=32, hide="target").eval()
    head, relation = graph.train[:8, 0], graph.train[:8, 1]
    edges = model.sample_edges(head, relation, None)
    assert (model.get_layer_arguments(edges, 8)["edge_weight"] == 1).all()
    model.query(head, relation).sum().backward()
    assert model.edge_weight_gain.grad.abs() > 0

    model.edge_weight_gain.data.fill_(0.2)
    stars = graph.get_edge_values("weight", torch.stack([head[edges.row], edges.relation, edges.neighbor], 1))
    assert ((model.get_layer_arguments(edges, 8)["edge_weight"] > 1) == (stars == 5)).all()
    outcomes = set()
    for gain in (0.2, -0.2, 0.0):
        model.edge_weight_gain.data.fill_(gain)
        outcomes.add(is_kept := validate_weighted_pooling(model, graph, 100))
        assert model.edge_weight_gain.item() == pytest.approx(gain * is_kept)
    assert False in outcomes


def test_default_pipeline_with_attributes_saves_and_updates(tmp_path, fast_finetuning):
    edges = create_purchases()[:600]
    nodes = pd.DataFrame({"id": sorted({*edges["source"], *edges["target"]})}).assign(
        size=lambda t: t.index % 7
    )
    graph = pygkge.load_graph(edges, time="day", weight="stars", nodes=nodes, features="size")
    run = pygkge.train(graph, epochs=2, dim=32, out=tmp_path / "run")
    assert run.metrics["weighted_pooling"] in (True, False)
    assert pygkge.load(tmp_path / "run").evaluate()["both"] == pytest.approx(run.metrics["test"]["both"])
    new = pd.DataFrame({"source": ["new"], "target": ["i1"], "day": [999], "stars": [5]})
    answers = pygkge.update(run, new, epochs=0).predict(head="new", relation="linked_to", explain=True)
    assert len(answers) and "i1" not in set(answers["tail"])
