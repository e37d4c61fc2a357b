"""Runs of format 2, saved by commit 31513ee, keep their scores and can be resumed.

``scores.safetensors`` holds, for each run, the queries (``entity``, ``relation``), the ``model`` and
``reasoner`` scores of every entity, and the ``probability`` of each test triple, all from that commit.
"""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import pygkge

FINISHED = Path(__file__).parents[1] / "saved_runs" / "format-2"
INTERRUPTED = FINISHED.with_name("format-2-interrupted")


def list_runs(directory):
    return sorted(path.name for path in directory.glob("*/"))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("name", list_runs(FINISHED))
def test_scores_are_unchanged_after_loading_and_after_saving_again(name, tmp_path, caplog):
    expected = load_file(FINISHED / "scores.safetensors")
    queries = expected[f"{name}/entity"], expected[f"{name}/relation"]
    files_before, original = read_files(FINISHED / name), pygkge.load(FINISHED / name, device="cpu")
    original.save(tmp_path)
    for run in (original, pygkge.load(tmp_path, device="cpu")):
        if name != "instant":
            torch.testing.assert_close(
                run.model_scorer(*queries), expected[f"{name}/model"], rtol=1e-4, atol=1e-5
            )
        torch.testing.assert_close(run.reasoner(*queries), expected[f"{name}/reasoner"], rtol=1e-3, atol=1e-3)
        probability = run.score_table(run.graph.decode(run.graph.test))["probability"]
        assert probability.tolist() == pytest.approx(expected[f"{name}/probability"].tolist(), abs=1e-3)
    assert "fitted again" not in caplog.text
    assert read_files(FINISHED / name) == files_before


def test_the_fixtures_have_the_stages_that_they_guard():
    default, with_attributes = (pygkge.load(FINISHED / name) for name in ("default", "default-attributes"))
    assert default.metrics["paths"]["mixer_fitted_on"] == "valid"
    assert with_attributes.metrics["paths"]["node_data"] == ["attributes"]


@pytest.mark.parametrize("name", list_runs(INTERRUPTED))
def test_an_interrupted_run_resumes_from_its_checkpoint(name, tmp_path):
    directory = shutil.copytree(INTERRUPTED / name, tmp_path / "run")
    assert any(key.startswith("optimizer/") for key in load_file(directory / "checkpoint.safetensors"))
    history_before = (directory / "history.jsonl").read_text().splitlines()
    pygkge.resume(directory, device="cpu")
    run = pygkge.load(directory, device="cpu")
    assert (len(history_before), len(run.history)) == (2, 4)
    assert (directory / "history.jsonl").read_text().splitlines()[:2] == history_before
    assert run.history[-1]["loss"] < run.history[0]["loss"]
    assert run.evaluate()["both"] == pytest.approx(run.metrics["test"]["both"], abs=1e-3)
