import logging
import os
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import pygkge
from pygkge.cli import main
from pygkge.evaluation import scorers
from pygkge.ops import tiling
from pygkge.progress import log
from pygkge.reasoner.reranker import calibration_samples, finetune

# The tests are small and run in parallel, so more threads would only contend.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def demo():
    return pygkge.load_graph("demo")


@pytest.fixture(scope="session")
def model_only_run(demo, tmp_path_factory):
    return pygkge.train(demo, "complex", epochs=6, out=tmp_path_factory.mktemp("plain") / "run")


@pytest.fixture(scope="session")
def path_run(model_only_run, tmp_path_factory):
    return pygkge.add_paths(model_only_run, out=tmp_path_factory.mktemp("paths") / "run")


@pytest.fixture
def small_chunks(monkeypatch):
    """Lowers the size limits, so that a small graph is processed in many chunks and tiles."""
    for limit, size in (
        (scorers.MAX_SCORE_ELEMENTS, 2**15),
        (tiling.PRODUCT_COLUMNS, 5),
        (tiling.TILE_ELEMENTS, 32),
    ):
        monkeypatch.setitem(limit, "cpu", size)


@pytest.fixture
def fast_finetuning(monkeypatch):
    """Fewer fitting steps and calibration samples, for tests that do not check accuracy."""
    for name, value in (("EPOCHS", 1), ("MIN_STEPS", 10), ("LINEAR_STEPS", 20)):
        monkeypatch.setattr(finetune, name, value)
    for name, value in (("MAX_QUERIES", 900), ("MAX_CANDIDATES", 300)):
        monkeypatch.setattr(calibration_samples, name, value)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in ``tmp_path``. With ``fails``, expects a one-line error that contains that text."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert (result.exit_code != 0) == (fails is not None), result.output
        if fails is not None:
            assert result.stdout == ""
            assert result.stderr.splitlines()[-1].startswith("Error: ")
            assert fails in result.stderr.splitlines()[-1]
        return result.stdout

    yield run
    log.setLevel(logging.NOTSET)  # A command raises it for the whole process.


@pytest.fixture
def data_directory():
    if "PYGKGE_DATA" not in os.environ:
        pytest.skip("PYGKGE_DATA is not set")
    return Path(os.environ["PYGKGE_DATA"])
