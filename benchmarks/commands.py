"""Time every command, in a new process and through the API: python -m benchmarks.commands RUN ..."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

import pygkge
from benchmarks.experiment import describe_hardware
from benchmarks.speed import measure_seconds


def time_command(*arguments: object) -> float:
    """Return the wall-clock seconds of ``pygkge ARGUMENTS`` in a new process."""
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-m", "pygkge", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start_time


def time_commands(run_directory: Path, temporary_directory: Path) -> None:
    """Print the time of each command on the run in ``run_directory``."""
    run = pygkge.load(run_directory)
    graph, test_file, train_file = (
        run.graph,
        temporary_directory / "triples.tsv",
        temporary_directory / "facts.tsv",
    )
    for file, rows in ((test_file, graph.test[:1000]), (train_file, graph.train)):
        pygkge.write_table(pd.DataFrame(graph.decode(rows), columns=["head", "relation", "tail"]), file)
    head, relation, tail = graph.decode(graph.test[:1])[0]
    run.predict(head, relation)  # Loads the Numba kernels.
    cases: dict[str, tuple[list[object], Callable[[], object]]] = {
        "stats": ([train_file], lambda: pygkge.graph_stats(pygkge.load_graph(train_file))),
        "predict tails": (
            [run_directory, "--head", head, "--relation", relation, "--explain"],
            lambda: run.predict(head, relation, explain=True),
        ),
        "predict the relation": (
            [run_directory, "--head", head, "--tail", tail],
            lambda: run.predict(head, tail=tail),
        ),
        "score": ([run_directory, test_file], lambda: run.score_table(test_file)),
        "discover": ([run_directory, "--relation", relation], lambda: run.discover(relation)),
        "export": (
            [run_directory, "--out", temporary_directory / "a.parquet"],
            lambda: pygkge.write_table(run.embeddings(), temporary_directory / "b.parquet"),
        ),
        "report": (
            [run_directory, "--out", temporary_directory / "a.html"],
            lambda: pygkge.write_report(run, temporary_directory / "b.html"),
        ),
        "evaluate": ([run_directory], run.evaluate),
    }
    print(graph)
    for name, (arguments, call) in cases.items():
        command_time = time_command(name.split()[0], *arguments)
        print(f"{name}: command {command_time:.1f} s, API {measure_seconds(call, 'cpu'):.3f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help="finished runs with a reasoner")
    arguments = parser.parse_args()
    print(describe_hardware(), f"\n--help: {min(time_command('--help') for _ in range(5)):.2f} s")
    for run_directory in arguments.runs:
        with tempfile.TemporaryDirectory() as temporary_directory:
            time_commands(run_directory, Path(temporary_directory))
