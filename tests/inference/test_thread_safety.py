"""Concurrent queries on one run."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import torch

import pygkge

PEOPLE = Path(__file__).parents[2] / "examples/people.csv"


@pytest.mark.parametrize("source", ["path_run", "model_only_run", "file"])
def test_threads_share_a_new_run_and_preserve_the_rng_state(source, request):
    path = PEOPLE if source == "file" else request.getfixturevalue(source).folder
    run, reference_run, state = pygkge.load(path), pygkge.load(path), torch.get_rng_state()
    names = [name for name in run.graph.entities.labels if name.endswith("Abbott")]

    def run_queries(run, index):
        with torch.inference_mode(index % 2 == 0):
            answers = run.predict(names[index % len(names)], "enjoys", explain=run.config.paths)
            return answers, run.similar(names[0]), run.full_reasoner

    with ThreadPoolExecutor(6) as pool:
        concurrent_results = list(pool.map(run_queries, [run] * 12, range(12)))
    assert len({id(parts[2]) for parts in concurrent_results}) == 1 and torch.get_rng_state().equal(state)
    for index, parts in enumerate(concurrent_results):
        for actual, expected in zip(parts[:2], run_queries(reference_run, index), strict=False):
            pd.testing.assert_frame_equal(actual, expected)
