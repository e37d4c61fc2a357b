"""Interruptions, damaged files and invalid arguments lose no work, and give a one-line error at worst."""

import shutil
from pathlib import Path

import pytest
import torch

import pygkge
from pygkge import files
from pygkge.runs import run_directory

TRIPLES = [(f"e{i}", f"r{i % 2}", f"e{i * 3 % 11}") for i in range(11)]
TINY_SETTINGS = {"dim": 4, "epochs": 2}


def read_files(directory):
    return {file.name: file.read_bytes() for file in Path(directory).iterdir()}


def test_resume_keeps_the_weights_of_a_run_that_lacks_only_its_metrics(model_only_run, tmp_path):
    updated = pygkge.update(model_only_run, [("Zed", "lives_in", "Ashford")], epochs=1, out=tmp_path / "new")
    run_copy = shutil.copytree(model_only_run.folder, tmp_path / "plain")
    for run, directory in ((updated, updated.folder), (model_only_run, run_copy)):
        (directory / run_directory.METRICS).unlink()
        resumed = pygkge.resume(directory)
        assert resumed.model.node_emb.weight.equal(run.model.node_emb.weight)
        assert (resumed.metrics, resumed.history) == (run.metrics, run.history)


def test_a_save_interrupted_before_the_weights_is_not_retrained(tmp_path):
    pygkge.train(TRIPLES, "distmult", **TINY_SETTINGS).save(tmp_path)
    for name in (run_directory.METRICS, run_directory.MODEL):
        (tmp_path / name).unlink()
    with pytest.raises(pygkge.PygkgeError, match="lacks the trained weights"):
        pygkge.resume(tmp_path)


def test_no_result_overwrites_a_part_of_a_run(cli, model_only_run):
    before = read_files(shutil.copytree(model_only_run.folder, "run"))
    Path("alias").symlink_to("run")
    cli("export", "run", "--out", "run/labels.json", fails="is a part of the run")
    cli("discover", "run", "--relation", "speaks", "--out", "alias/run.json", fails="is a part of the run")
    cli("report", model_only_run.folder, "--out", "run/model.safetensors", fails="is a part of the run")
    assert read_files("run") == before
    assert before.keys() <= set(files.RUN_FILES)
    for allowed in ("run/entities.json", "labels.json", "labels.json"):
        cli("export", "run", "--out", allowed)


@pytest.mark.parametrize("name", [run_directory.MODEL, run_directory.GRAPH, run_directory.METRICS])
def test_another_runs_file_is_refused(name, tmp_path):
    run, other_run = (
        pygkge.train(TRIPLES, "distmult", seed=i, out=tmp_path / f"{i}", **TINY_SETTINGS) for i in (0, 1)
    )
    shutil.copy(other_run.folder / name, run.folder)
    with pytest.raises(pygkge.PygkgeError, match=f"{name} belongs to another run"):
        pygkge.load(run.folder)


@pytest.mark.parametrize("text", ["{}", "[]", "3"])
def test_empty_metrics_are_reported_as_damaged(cli, model_only_run, text):
    Path(shutil.copytree(model_only_run.folder, "run"), run_directory.METRICS).write_text(text)
    cli("report", "run", fails="metrics.json is missing or damaged")


def test_a_diverged_run_never_offers_to_resume(tmp_path):
    def train():
        pygkge.train(TRIPLES, "distmult", lr=1e30, out=tmp_path, **TINY_SETTINGS)

    attempts = [train, lambda: pygkge.load(tmp_path), lambda: pygkge.resume(tmp_path), train]
    for attempt, message in zip(attempts, ["diverged"] * 3 + ["already holds"], strict=True):
        with pytest.raises(pygkge.PygkgeError, match=message) as caught:
            attempt()
        assert "--resume" not in str(caught.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: pygkge.train(TRIPLES, "distmult", lr=torch.ones(9, 9)), "lr must be of type float"),
        (lambda run: pygkge.train(TRIPLES, config=torch.ones(2)), "config must be"),
        (lambda run: pygkge.add_paths(run.model), "not a bare ComplEx"),
        (lambda run: pygkge.update(run.model, TRIPLES), "not a bare ComplEx"),
        (lambda run: pygkge.resume(run), "path of a run directory"),
        (lambda run: pygkge.evaluate(torch.nn.ReLU(), run.graph), "not a ReLU"),
    ],
)
def test_arguments_of_the_wrong_type_get_one_line(model_only_run, call, message):
    with pytest.raises(pygkge.PygkgeError, match=message) as caught:
        call(model_only_run)
    assert "\n" not in str(caught.value)


def test_a_default_dtype_of_float64_is_refused_before_any_work(model_only_run, tmp_path):
    torch.set_default_dtype(torch.float64)
    try:
        for call in (
            lambda: pygkge.train(TRIPLES, out=tmp_path / "run"),
            lambda: pygkge.load(model_only_run.folder),
        ):
            with pytest.raises(pygkge.PygkgeError, match="set_default_dtype"):
                call()
    finally:
        torch.set_default_dtype(torch.float32)
    assert not (tmp_path / "run").exists()


def test_fitting_ends_before_the_directory_is_created(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    run = pygkge.load(TRIPLES)
    monkeypatch.setattr("pygkge.runs.run.fit_reasoner", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run.save(tmp_path / "run")
    assert not (tmp_path / "run").exists()
