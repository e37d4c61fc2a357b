import importlib.util
import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import pygkge
from pygkge.runs import run_directory

FAST_TRAINING_FLAGS = ("--dataset", "demo", "--model", "distmult", "--epochs", 2, "--dim", 8)


@pytest.mark.parametrize(
    ("lines", "unused_modules", "expected_output"),
    [
        (["--help", "train --help", "datasets"], {"torch", "pandas", "numpy", "numba"}, "YAGO3-10"),
        (["stats demo", "rules demo"], {"torch_geometric"}, "lives_in"),
    ],
)
def test_commands_import_nothing_heavy_that_they_do_not_use(lines, unused_modules, expected_output):
    code = (
        "import sys; from pygkge.cli import main\n"
        f"for line in {lines}: main(line.split(), standalone_mode=False)\n"
        f"assert not {unused_modules} & set(sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True)
    assert expected_output in process.stdout


def test_train_writes_the_documented_files_and_never_overwrites(cli):
    assert "MRR" in cli(
        "train", *FAST_TRAINING_FLAGS, "--tensorboard" if _has_tensorboard() else "--no-tensorboard"
    )
    cli("train", *FAST_TRAINING_FLAGS)
    first, second = sorted(Path("runs").iterdir())
    metrics = json.loads((first / "metrics.json").read_text())
    assert all(
        {"mr", "mrr", "hits@1", "hits@3", "hits@10"} <= metrics["test"][d].keys()
        for d in ("both", "tail", "head")
    )
    assert json.loads(cli("evaluate", second, "--json")) == {"test": metrics["test"]}
    history = [json.loads(line) for line in (first / "history.jsonl").read_text().splitlines()]
    assert [line["epoch"] for line in history if line["loss"] > 0 and line["train_seconds"] > 0] == [1, 2]
    assert bool(list(first.glob("tensorboard/*"))) == _has_tensorboard()
    cli("train", *FAST_TRAINING_FLAGS, "--out", first, fails="already holds a run")
    cli("train", *FAST_TRAINING_FLAGS, "--out", "runs", fails="not an empty directory")
    assert "MRR" in cli("train", "--resume", first)


def _has_tensorboard():
    return importlib.util.find_spec("tensorboard") is not None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--model", "convee"), "unknown model 'convee'"),
        (("--model", "conve", "--dim", 101), "use 100 or 102"),
        (("--model", "complex", "--dim", 7), "even dim"),
        (("--epochs", 0), "epochs must be at least 1"),
        (("--loss", "hinge"), "loss must be one of"),
        (("--lr", "nan"), "lr must be"),
        (("--lr", 1e30), "diverged"),
        (("--dim", 10**10), "needs about"),
        (("--device", "tpu"), "not available"),
        (("--config", "typo.toml"), "unknown setting 'epoch'; did you mean 'epochs'"),
        (("--config", "absent.toml"), "cannot read the config"),
        (("--resume", "x"), "--resume keeps"),
    ],
)
def test_bad_settings_get_one_line(cli, flags, message):
    Path("typo.toml").write_text("epoch = 3")
    cli("train", *FAST_TRAINING_FLAGS, *flags, fails=message)
    assert message == "diverged" or not Path("runs").exists()


def test_bad_queries_get_one_line(cli, model_only_run):
    directory = model_only_run.folder
    cli(
        "predict", directory, "--head", "Rosa Abott", "--relation", "lives_in", fails="nearest: 'Rosa Abbott'"
    )
    cli("predict", directory, "--relation", "lives_in", fails="exactly two")
    cli("predict", directory, "--head", "Rosa Abbott", "--relation", "speaks", "--explain", fails="add-paths")
    cli("predict", directory, "--head", "Rosa Abbott", "--relation", "speaks", "--top", 0, fails="top must")
    cli("export", directory, "--out", "e.xlsx", fails="cannot tell a format")
    cli("export", directory, "--out", "absent/e.csv", fails="cannot write")
    cli("evaluate", "nowhere", fails="not a run directory")


@pytest.mark.parametrize(
    "name",
    [
        run_directory.MANIFEST,
        run_directory.LABELS,
        run_directory.GRAPH,
        run_directory.MODEL,
        run_directory.METRICS,
    ],
)
@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:-2] + b"\x07" + data[-1:]]
)
def test_a_damaged_file_is_named(cli, model_only_run, name, damage):
    file = Path(shutil.copytree(model_only_run.folder, "run")) / name
    file.write_bytes(damage(file.read_bytes()))
    cli("evaluate", "run", fails=f"{name} is missing or damaged")


def test_a_newer_format_is_refused(cli, model_only_run):
    file = Path(shutil.copytree(model_only_run.folder, "run")) / run_directory.MANIFEST
    file.write_text(json.dumps({"format": run_directory.FORMAT + 1}))
    cli("evaluate", "run", fails="newer pygkge")


def test_tune_resumes_and_writes_a_config_that_train_takes(cli):
    optuna = pytest.importorskip("optuna")
    cli("tune", *FAST_TRAINING_FLAGS, "--out", "study", "--trials", 2)
    best = cli("tune", *FAST_TRAINING_FLAGS, "--out", "study", "--trials", 3).strip()
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("study/study.jsonl"))
    study = optuna.load_study(study_name="pygkge", storage=storage)
    assert len(study.trials) == 3
    cli("train", "--dataset", "demo", "--config", best, "--out", "best")
    assert pygkge.load("best").metrics["valid_mrr"] == study.best_value
    cli("tune", *FAST_TRAINING_FLAGS, "--out", "study", "--dim", 4, fails="other data or settings")


def test_stats(cli):
    assert json.loads(cli("stats", "demo", "--json"))["triples"] == 4226
    assert "sibling_of" in cli("stats", "DEMO")


def test_shown_settings_are_those_that_a_run_uses(cli):
    shown = tomllib.loads(cli("train", *FAST_TRAINING_FLAGS, "--show-settings"))
    assert not Path("runs").exists()
    cli("train", *FAST_TRAINING_FLAGS, "--out", "run")
    assert shown == json.loads(Path("run/run.json").read_text())["config"]


def test_help_lists_each_setting_under_its_owner(cli):
    sections = {part.partition(":\n")[0]: part for part in cli("train", "--help").split("\n\n")}
    for title, flag in (("Options", "--dataset"), ("conve-fusion", "--link-share"), ("rmcnn", "--gates")):
        assert flag in sections[title]


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    cli("tune", *FAST_TRAINING_FLAGS, "--out", "study", fails="pip install 'pygkge[tune]'")
