"""Accuracy and calibration on an incomplete file: python -m benchmarks.probability SOURCE... [--model M]...

Each source's splits are merged, and a random fraction of the triples is removed. Each model is trained on the
rest as a single table, with default settings. Its predictions are checked against the removed triples.
"""

import argparse
import random

import numpy as np
import pandas as pd

import pygkge
from benchmarks.experiment import describe_hardware
from pygkge.data.merge import move_all_to_train

NUM_QUERIES, MAX_RELATIONS, ROWS_PER_RELATION, TOP_ROWS = 1500, 8, 50, 100
COLUMNS = ["head", "relation", "tail"]

type Triple = tuple[str, str, str]


def compute_calibration_error(table: pd.DataFrame) -> float:
    """Return the expected calibration error of ``probability`` against ``is_true``, in ten equal bins."""
    bins = np.minimum(table["probability"] * 10, 9).astype(int)
    return np.abs(np.bincount(bins, table["probability"] - table["is_true"])).sum() / len(table)


def remove_facts(source: str, fraction: float, seed: int) -> tuple[list[Triple], list[Triple]]:
    """Return the kept and the removed triples of all splits of ``source``."""
    graph = move_all_to_train(pygkge.load_graph(source, split=(0, 0)))
    triples = graph.decode(graph.train)
    removed = set(random.Random(seed).sample(triples, round(fraction * len(triples))))
    return [triple for triple in triples if triple not in removed], sorted(removed)


def measure_run(run: pygkge.Run, kept: list[Triple], removed: list[Triple]) -> dict[str, float | None]:
    """Return the MRR of the ``removed`` triples, and the calibration errors of a run on the ``kept`` ones."""
    entities, relations = set(run.graph.entities.labels), set(run.graph.relations.labels)
    # Queries are sampled from all that had an answer, so a query does not imply a missing triple.
    queries = sorted({(h, r) for h, r, _ in kept + removed if h in entities and r in relations})
    queries = random.Random(0).sample(queries, min(NUM_QUERIES, len(queries)))
    top_answers = run.predict(queries=[(*query, None) for query in queries], top=1)
    largest = pd.Series([relation for _, relation, _ in kept]).value_counts().index[:MAX_RELATIONS]
    discovered = pd.concat([run.discover(name, top=ROWS_PER_RELATION) for name in largest], ignore_index=True)
    for table in (top_answers, discovered):
        table["is_true"] = table.set_index(COLUMNS).index.isin(removed)
    return {
        "MRR": run.evaluate(triples=pd.DataFrame(removed, columns=COLUMNS))["both"]["mrr"],
        "first answers": compute_calibration_error(top_answers),
        "discover by relation": compute_calibration_error(discovered),
        f"discover, best {TOP_ROWS}": compute_calibration_error(discovered.nlargest(TOP_ROWS, "probability")),
        "missing fraction": run.missing_fraction,
    }


def format_metrics(metrics: dict[str, float | None]) -> str:
    """Return one line of ``name value`` pairs."""
    return "; ".join(f"{name} {'unknown' if x is None else f'{x:.3f}'}" for name, x in metrics.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", metavar="SOURCE")
    parser.add_argument("--model", action="append", help="repeatable  [default: instant and default]")
    parser.add_argument("--fraction", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0, help="the seed that selects the removed triples")
    arguments = parser.parse_args()
    print(describe_hardware())
    for source in arguments.sources:
        kept, removed = remove_facts(source, arguments.fraction, arguments.seed)
        for model in arguments.model or ["instant", "default"]:
            table = pd.DataFrame(kept, columns=COLUMNS)
            run = pygkge.train(table, None if model == "default" else model)
            print(f"{source}, {model}: {format_metrics(measure_run(run, kept, removed))}", flush=True)
