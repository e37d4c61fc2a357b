"""Training, saving and settings of the built-in models."""

from dataclasses import replace

import pytest
import torch
from helpers import iterate_batches
from model_helpers import (
    DIRECT_EDGE_SETTINGS,
    SMALL_SETTINGS,
    create_perturbed_model,
)

import pygkge
from pygkge.config.resolve import resolve_config
from pygkge.config.schema import MODEL_NAMES
from pygkge.models import MODELS
from pygkge.training.batches import Batches


@pytest.mark.parametrize("size", [3, 64])
def test_link_share_separates_bias_rows_from_query_rows(demo, size):
    model, batch = (
        create_perturbed_model(demo, "conve-fusion", **DIRECT_EDGE_SETTINGS),
        next(iterate_batches(Batches(demo.adjacency, size, 4))),
    )
    rows = max(1, len(batch.head) // 4)
    assert model.compute_direct_edge_bias(batch.head, batch.relation, batch).row.max() == rows - 1
    query = model.training_inputs(batch, None)[0]
    for part, trains_query in ((query[:rows], False), (query[rows:], True)):
        assert torch.autograd.grad(part.sum(), model.copy.weight, retain_graph=True)[0].any() == trains_query


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in MODEL_NAMES),
        ("rmcnn", {"scoring": "1-1", "corruptions": 4}),
        ("rmcnn", {"loss": "softplus", "corruptions": 4, "lr": 0.005, "epochs": 6}),
        ("conve", {"loss": "bce", "answers_per_row": 0}),
        ("conve", {"loss": "bce", "scoring": "1-1"}),
        ("complex", {"scoring": "sampled", "negatives": 32}),
        ("complex", {"scoring": "sampled", "optimizer": "adagrad", "lr": 0.3}),
        ("distmult", {"precision": "bfloat16"}),
        ("conve-neighbor", {"aggregation": "convolution", "neighbor_relations": True, "fan_out": 4}),
        ("conve-neighbor", {"relation_loss": 0.2, "neighbor_only": True, "hide": "pair"}),
        (
            "conve-fusion",
            {"link_share": 0.2, "relation_loss": 0.2, "scoring": "sampled", "head_as_rival": True},
        ),
    ],
)
def test_every_model_learns(demo, name, settings):
    settings = {"dim": 36, "filters": 4, "epochs": 4, "validations": 0, "batch_size": 128, **settings}
    test = pygkge.train(demo, name, **settings).metrics["test"]["both"]
    assert test["mrr"] > 0.12  # Random scores give 0.014.
    assert test["ties"] < 0.02


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_batches_of_one_train_and_reload(name, precision, tmp_path):
    triples = [("a", "r", "b"), ("b", "r", "c")]
    run = pygkge.train(
        triples, name, batch_size=1, epochs=1, precision=precision, out=tmp_path / "run", **SMALL_SETTINGS
    )
    assert (pygkge.load(tmp_path / "run").score(triples) == run.score(triples)).all()


def test_conve_neighbor_learns_kinship(data_directory):
    if not (data_directory / "Kinship").exists():
        pytest.skip("PYGKGE_DATA has no Kinship")
    assert pygkge.train("Kinship", "conve-neighbor").metrics["test"]["both"]["mrr"] >= 0.83


@pytest.mark.parametrize("scoring", ["1-n", "sampled", "1-1"])
def test_direct_edge_bias_learns_an_inverse_relation(scoring):
    pairs = torch.randint(300, (900, 2), generator=torch.Generator().manual_seed(0)).tolist()
    triples = [(f"{a}", "above", f"{b}") for a, b in pairs] + [(f"{b}", "below", f"{a}") for a, b in pairs]
    full_graph = pygkge.load_graph(triples, split=(0, 0))
    is_test = (full_graph.train[:, 1] == 0) & (torch.arange(len(full_graph.train)) % 10 == 0)
    graph = replace(full_graph, train=full_graph.train[~is_test], test=full_graph.train[is_test])
    settings = {
        "scoring": scoring,
        "negatives": 32,
        "epochs": 2,
        "lr": 0.01,
        "validations": 0,
        **SMALL_SETTINGS,
    }
    with_links, without_links = (
        pygkge.train(graph, "conve-fusion", neighbor_links=links, **settings).metrics["test"]["both"]["mrr"]
        for links in (True, False)
    )
    assert with_links > 0.7 > without_links


@pytest.mark.parametrize("dataset", [None, "FB15k-237", "FB15k", "WN18", "WN18RR", "Kinship", "YAGO3-10"])
def test_conve_neighbor_is_the_papers_model_on_every_dataset(demo, dataset):
    config = resolve_config(replace(demo, dataset=dataset), {"model": "conve-neighbor"})
    assert (config.model, config.aggregation, config.hide) == ("conve-neighbor", "pooling", "answers")


def test_conve_neighbor_does_not_accept_fusion_settings(demo, caplog):
    model = pygkge.create_model("conve-neighbor", demo, neighbor_attention=True)
    assert type(model) is MODELS["conve-neighbor"]
    assert "ignores neighbor_attention" in caplog.text
    with pytest.raises(pygkge.PygkgeError, match="conve-fusion"):
        pygkge.create_model("conve-neighbor", demo, aggregation="fusion")


@pytest.mark.parametrize("aggregation", ["pooling", "convolution"])
def test_the_two_terms_share_filters_and_projection_but_not_batch_norms(demo, aggregation, tmp_path):
    pygkge.train(
        demo, "conve-neighbor", aggregation=aggregation, fan_out=2, epochs=1, out=tmp_path, **SMALL_SETTINGS
    )
    model = pygkge.load(tmp_path).model
    head_decoder, neighbor_decoder = model.decoder, model.neighbor_decoder
    assert (
        head_decoder.conv.weight is neighbor_decoder.conv.weight
        and head_decoder.projections is neighbor_decoder.projections
    )
    for name in ("feature_norm", "hidden_norm"):
        assert not getattr(head_decoder, name).running_mean.equal(
            getattr(neighbor_decoder, name).running_mean
        )
