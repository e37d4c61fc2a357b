"""Runs that earlier releases saved."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import pygkge

SAVED_RUNS = Path(__file__).parents[1] / "saved_runs"
MODELS = SAVED_RUNS / "format-1-models"


@pytest.mark.parametrize(
    "directory", sorted(file.parent for file in SAVED_RUNS.glob("**/metrics.json")), ids=lambda p: p.name
)
def test_a_saved_run_still_gives_its_metrics(directory):
    run = pygkge.load(directory)
    recorded = run.metrics.get("model_alone", run.metrics)["test"]["both"]
    assert run.evaluate(paths=run.model is None)["both"] == pytest.approx(recorded, abs=1e-3)
    assert run.evaluate()["both"]["mrr"] > run.metrics["test"]["both"]["mrr"] - 0.01


@pytest.mark.parametrize("name", sorted(directory.name for directory in MODELS.glob("*/")))
def test_every_model_of_format_1_keeps_its_scores_and_gets_its_current_name(name, tmp_path):
    expected, old = load_file(MODELS / "scores.safetensors"), pygkge.load(MODELS / name)
    old.save(tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["format"] == 3
    for run in (old, pygkge.load(tmp_path)):
        scores = run.model_scorer(expected["head"], expected["relation"])
        torch.testing.assert_close(scores, expected[name], rtol=1e-4, atol=1e-6)
        assert run.config.model.endswith(name.partition("-")[0])


def test_an_interrupted_run_of_format_1_resumes(tmp_path):
    pygkge.resume(shutil.copytree(SAVED_RUNS / "format-1-interrupted", tmp_path / "run"))
    run = pygkge.load(tmp_path / "run")
    assert (run.config.model, len(run.history)) == ("conve-fusion", 3)
