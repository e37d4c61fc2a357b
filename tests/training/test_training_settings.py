"""Resolution of settings, presets and the hyperparameter search space."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import pygkge
from pygkge.config.resolve import resolve_config
from pygkge.config.schema import merge_user_settings
from pygkge.data.datasets.catalog import list_datasets
from pygkge.models import MODELS, build_model
from pygkge.runs.tune import build_search_space


def test_settings_are_layered(demo, tmp_path):
    (tmp_path / "c.toml").write_text("epochs = 2\ndim = 10\n")
    config = pygkge.train(demo, "complex", config=tmp_path / "c.toml", dim=8).config
    assert (config.dim, config.epochs, config.validations, config.paths) == (8, 2, 5, False)
    assert resolve_config(demo, {}).paths


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("dataset", [row["name"] for row in list_datasets()])
def test_every_preset_builds_its_model(demo, dataset, model):
    config = resolve_config(replace(demo, dataset=dataset), {"model": model})
    _ = demo.adjacency, demo.relation_family  # Cached now, as they need real tensors.
    with torch.device("meta"):
        assert build_model(MODELS[model], config, demo).hidden_channels == config.dim


def test_numpy_settings_are_accepted_and_unused_ones_log_a_warning(demo, caplog):
    triples = demo.decode(demo.train[:400])
    run = pygkge.train(triples, "distmult", seed=np.int64(1), dim=4, epochs=1, filters=3, path_hops=2)
    assert run.config.seed == 1
    assert "ignores filters, path_hops" in caplog.text


def test_the_first_trial_keeps_a_default_outside_the_search_space(demo, tmp_path):
    best = pygkge.tune(demo, out=tmp_path, trials=1, model="transe", dim=4, epochs=1)
    tuned = resolve_config(demo, merge_user_settings(best, {}))
    assert tuned == resolve_config(demo, {"model": "transe", "dim": 4, "epochs": 1})


@pytest.mark.parametrize(
    ("model", "settings", "ignored"),
    [
        (
            "distmult",
            {"filters": 32, "negatives": 5, "mlp_layers": 3},
            "negatives, filters, mlp_layers",
        ),
        ("conve-fusion", {"neighbor_links": False, "link_share": 0.1, "tower_weight": 0.5}, "link_share"),
        ("rmcnn", {"memory": False, "mlp_layers": 3, "corruptions": 3}, "corruptions, mlp_layers"),
        ("rmcnn", {"corruptions": 3, "guided": False}, "corruptions"),
        ("rmcnn", {"corruptions": 3, "matched_share": 0.2}, None),
        ("rmcnn", {"corruptions": 3, "matched_share": 0.2, "hard_negatives": True}, "matched_share"),
        ("complex", {"loss": "softplus", "label_smoothing": 0.1, "corruptions": 3}, "label_smoothing"),
    ],
)
def test_an_unused_setting_logs_a_warning(demo, caplog, model, settings, ignored):
    pygkge.create_model(model, demo, **settings)
    assert [line.partition("ignores ")[2] for line in caplog.messages] == ([ignored] if ignored else [])


@pytest.mark.parametrize("model", MODELS)
def test_the_search_space_contains_every_default(demo, model):
    config = resolve_config(demo, {"model": model})
    for name, values in build_search_space(config).items():
        default = getattr(config, name)
        assert (
            default in values
            if isinstance(values, list)
            else not default or values[0] <= default <= values[1]
        )
