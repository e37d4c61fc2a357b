"""The reasoner's test MRR: python -m benchmarks.accuracy CASE... [--seed N] [--runs DIRECTORY]

A case is a dataset for the default pipeline, optionally with one of these suffixes:
  :instant   no training; GraIL:instant ranks the eight inductive graphs
  :no-links  without direct-edge features, in the reasoner and in the model
  :nodes     with the node table DATASET-nodes/nodes.csv: its text, and any other columns as features
  :new       the same, with every edge of one entity in twenty held out, and those entities' queries ranked
Each prints one line of JSON. Graphs that are not built in must be under PYGKGE_DATA.
"""

import argparse
import json
import logging
import statistics
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import pygkge
from benchmarks.experiment import describe_hardware, get_commit
from pygkge.data.datasets.catalog import get_data_home
from pygkge.data.index import add_inverse_triples
from pygkge.evaluation.ranks import rank_triples

NEW_ENTITY_FRACTION, MAX_NEW_TRIPLES = 0.05, 3000


def measure_inductive() -> dict[str, Any]:
    """Rank GraIL's graphs by the published protocol: valid and test together, with pessimistic ties."""
    mrr, fit_seconds, query_seconds = {}, [], []
    pygkge.train("demo", "instant")  # Loads the Numba kernels.
    for directory in sorted((get_data_home() / "GraIL").glob("*_ind")):
        graph = pygkge.load_graph(directory)
        run = pygkge.train(replace(graph, valid=graph.valid[:0], test=graph.test[:0]), "instant")
        start_time, triples = time.perf_counter(), torch.cat([graph.valid, graph.test])
        ranks = rank_triples(run.scorer, triples, graph.known)
        query_seconds.append((time.perf_counter() - start_time) / (2 * len(triples)))
        fit_seconds.append(run.metrics["train_seconds"])
        mrr[directory.name] = round(float((1 / (1 + ranks.better_count + ranks.tied_count)).mean()), 4)
    mean = round(statistics.mean(mrr.values()), 4)
    return mrr | {
        "mean": mean,
        "longest_ready_s": max(fit_seconds),
        "most_ms_a_query": round(1000 * max(query_seconds), 2),
    }


def load_graph_with_nodes(dataset: str) -> pygkge.Graph:
    """Load ``dataset`` with the text and attributes of its node table."""
    table = get_data_home() / f"{dataset}-nodes" / "nodes.csv"
    features = list(pd.read_csv(table, nrows=0).columns.drop(["id", "name", "description"]))
    return pygkge.load_graph(dataset, nodes=table, name="name", text="description", features=features)


def measure_new_entities(dataset: str, seed: int) -> dict[str, Any]:
    """Return the MRR of entities without training edges, as query entities and as answers."""
    graph, generator = load_graph_with_nodes(dataset), torch.Generator().manual_seed(seed)
    is_new = torch.rand(graph.num_entities, generator=generator) < NEW_ENTITY_FRACTION
    train, valid = (triples[~is_new[triples[:, ::2]].any(1)] for triples in (graph.train, graph.valid))
    run = pygkge.train(replace(graph, train=train, valid=valid, test=graph.test[:0]), seed=seed, epochs=1)
    held_out = graph.train[is_new[graph.train[:, ::2]].any(1)]
    held_out = held_out[torch.randperm(len(held_out), generator=generator)[:MAX_NEW_TRIPLES]]
    ranks = rank_triples(run.scorer, held_out, graph.known)
    is_query_new = is_new[add_inverse_triples(held_out, graph.num_relations)[:, 0]]
    return {
        "asking": round(ranks[is_query_new].compute_metrics()["mrr"], 4),
        "as_answer": round(ranks[~is_query_new].compute_metrics()["mrr"], 4),
    }


def measure_case(case: str, seed: int, runs: Path | None) -> dict[str, Any]:
    """Return the metrics of ``case``, saving its run under ``runs`` if that is given."""
    dataset, _, variant = case.partition(":")
    out = runs and runs / f"{case.replace(':', '-')}-{seed}"
    if dataset == "GraIL":
        return measure_inductive()
    if variant == "new":
        return measure_new_entities(dataset, seed)
    graph = load_graph_with_nodes(dataset) if variant == "nodes" else dataset
    model = "instant" if variant == "instant" else None
    run = pygkge.train(graph, model, seed=seed, out=out, path_one_hop=variant != "no-links")
    groups = {
        "mrr": run.metrics,
        **{name: run.metrics.get(name) for name in ("model_alone", "without_node_data")},
    }
    results = {name: round(group["test"]["both"]["mrr"], 4) for name, group in groups.items() if group}
    results |= {name: round(run.metrics["test"]["both"][name], 4) for name in ("hits@1", "hits@10", "ties")}
    return results | {"train_seconds": run.metrics["train_seconds"], **run.metrics["paths"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", metavar="CASE")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=Path, help="the directory to save the runs in")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pygkge").setLevel(logging.INFO)
    for case in arguments.cases:
        start_time = time.process_time()
        results = measure_case(case, arguments.seed, arguments.runs)
        method = {"seed": arguments.seed, "commit": get_commit(), "hardware": describe_hardware()}
        print(
            json.dumps(
                {"case": case, **results, "cpu_seconds": round(time.process_time() - start_time), **method}
            ),
            flush=True,
        )
