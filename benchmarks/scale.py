"""Time and memory on a large graph: python -m benchmarks.scale --dataset NAME | --triples N [--model M]

Trains one epoch through the API, ranks the test split, reloads the run and times top-10 queries.
"""

import argparse
import resource
import statistics
import tempfile
import time

import numpy as np
import pandas as pd

import pygkge
from benchmarks.experiment import describe_hardware


def generate_power_law_graph(triples: int) -> pygkge.Graph:
    """Generate one entity per ten triples; the entity of rank k is a tail in proportion to k ** -0.8."""
    random, entities = np.random.default_rng(0), triples // 10
    tail = (random.random(triples) ** 5 * entities).astype(int)
    columns = {
        "head": random.integers(entities, size=triples),
        "relation": random.integers(20, size=triples),
        "tail": tail,
    }
    return pygkge.load_graph(pd.DataFrame(columns), split=(min(1000 / triples, 0.01),) * 2)


def time_queries(run: pygkge.Run) -> None:
    """Print the median latency of test queries, with explanations if the run has a reasoner."""
    for target in ("tail", "head"):
        times = []
        for triple in run.graph.decode(run.graph.test[:100]):
            query = dict(zip(("head", "relation", "tail"), triple, strict=True)) | {target: None}
            start_time = time.perf_counter()
            run.predict(**query, explain=run.config.paths)
            times.append(time.perf_counter() - start_time)
        print(f"top-10 {target}s: {1000 * statistics.median(times):.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--dataset")
    source.add_argument("--triples", type=int)
    source.add_argument("--run", help="only time the queries of this saved run")
    parser.add_argument("--model", help="without it, the default pipeline with its reasoner")
    parser.add_argument("--whole", action="store_true", help="train for all the epochs")
    arguments = parser.parse_args()
    print(describe_hardware())
    pygkge.load("demo").predict("Rosa Abbott", "lives_in", explain=True)  # Loads the Numba kernels.
    with tempfile.TemporaryDirectory() as directory:
        if not arguments.run:
            start_time = time.perf_counter()
            graph = (
                pygkge.load_graph(arguments.dataset)
                if arguments.dataset
                else generate_power_law_graph(arguments.triples)
            )
            settings = {} if arguments.whole or arguments.model == "instant" else {"epochs": 1}
            metrics = pygkge.train(graph, arguments.model, out=directory, **settings).metrics
            total = time.perf_counter() - start_time
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            reasoner = metrics.get("paths", {}).get("fit_seconds", 0)
            print(f"{graph}: training {metrics['train_seconds']:.1f} s, reasoner {reasoner:.1f} s")
            print(f"total {total:.0f} s, peak {peak:.2f} GB", flush=True)
        time_queries(pygkge.load(arguments.run or directory))
