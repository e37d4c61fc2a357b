"""The ``compare`` command."""

import json
from pathlib import Path

import numpy as np
import pytest

import pygkge


def test_compare_uses_one_split_and_resumes(cli):
    common_arguments = (
        "compare",
        "--dataset",
        Path(__file__).parents[2] / "examples/people.csv",
        "--out",
        "c",
    )
    arguments = (*common_arguments, "--model", "distmult", "--epochs", 1, "--dim", 8)
    cli(*arguments, "--seeds", 1)
    before = Path("c/distmult-seed0/metrics.json").read_text()
    assert "+/-" in cli(*arguments, "--model", "transe", "--seeds", 2)
    assert Path("c/distmult-seed0/metrics.json").read_text() == before
    Path("c/distmult-seed1/metrics.json").unlink()  # As if it had been interrupted.
    (row,) = json.loads(cli(*arguments, "--seeds", 2, "--json"))
    runs = [pygkge.load(f"c/distmult-seed{seed}") for seed in (0, 1)]
    mrr = [run.metrics["test"]["both"]["mrr"] for run in runs]
    assert runs[0].graph.test.equal(runs[1].graph.test) and mrr[0] != mrr[1]
    assert (row["mrr"], row["mrr_std"]) == pytest.approx((np.mean(mrr), np.std(mrr, ddof=1)))
    cli("train", *arguments[1:3], *arguments[5:], "--seed", 1, "--split-seed", 0, "--out", "alone")
    assert pygkge.load("alone").metrics["test"] == runs[1].metrics["test"]
    cli(*arguments, "--split-seed", 1, fails="other data or settings")
    cli(*arguments, "--model", "convee", fails="unknown model")
    assert len(list(Path("c").iterdir())) == 4
