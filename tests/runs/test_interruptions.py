"""An interruption at any point leaves a directory in which the command can be started again."""

from pathlib import Path

import pytest

import pygkge
from pygkge.config.resolve import resolve_config
from pygkge.config.schema import merge_user_settings
from pygkge.runs import run_directory, tune

TRIPLES = [(f"e{i}", f"r{step}", f"e{(i + step) % 40}") for i in range(40) for step in (1, 2, 5)]
SETTINGS = {"model": "transe", "dim": 4, "epochs": 1}


def interrupt(*_):
    raise KeyboardInterrupt


def test_tune_runs_the_defaults_after_an_interrupted_first_trial(tmp_path, monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.chdir(tmp_path)
    graph = pygkge.load_graph(TRIPLES)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tune.Trainer, "epochs", interrupt)
        pygkge.tune(graph, out="study", trials=1, **SETTINGS)
    # Optuna's lock is a symlink, which dangles if the path is relative; it would then wait forever.
    Path("study/study.jsonl.lock").symlink_to("study/study.jsonl")
    best_file = pygkge.tune(graph, out="study", trials=1, **SETTINGS)
    assert resolve_config(graph, merge_user_settings(best_file, {})) == resolve_config(graph, SETTINGS)


@pytest.mark.parametrize("rename_count", range(4))
def test_a_kill_before_the_manifest_is_written_does_not_block_the_directory(
    rename_count, tmp_path, monkeypatch
):
    replace, remaining_renames = Path.replace, iter(range(rename_count))

    def replace_until_killed(path, target):
        if next(remaining_renames, None) is None:
            patch.setattr(Path, "unlink", lambda *_, **__: None)  # SIGKILL runs no clean-up.
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_until_killed)
        pygkge.train(TRIPLES, out=tmp_path, **SETTINGS)
    assert list(tmp_path.glob(".draft.*")) and not (tmp_path / run_directory.MANIFEST).exists()
    pygkge.train(TRIPLES, out=tmp_path, **SETTINGS)
    assert pygkge.load(tmp_path).config.model == "transe" and not list(tmp_path.glob(".draft.*"))
