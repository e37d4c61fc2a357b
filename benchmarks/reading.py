"""Time reading, splitting and indexing one TSV file of random triples.

python -m benchmarks.reading [TRIPLES ...]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import pygkge

NUM_RELATIONS = 100
TRIPLES_PER_ENTITY = 10


def write_triples(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    entities = max(count // TRIPLES_PER_ENTITY, 1)
    with path.open("w") as file:
        for start in range(0, count, 100_000):
            rows = rng.integers([entities, NUM_RELATIONS, entities], size=(min(100_000, count - start), 3))
            file.writelines(f"entity_{h}\trelation_{r}\tentity_{t}\n" for h, r, t in rows.tolist())


def time_loading(path: Path, split: tuple[float, float] | None) -> float:
    start = time.perf_counter()
    _ = pygkge.load_graph(path, split=split).adjacency
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("triples", type=int, nargs="*", default=[1_000_000, 10_000_000])
    sizes = parser.parse_args().triples
    pygkge.load_graph("demo")  # Excludes the imports from the timings.
    print(f"{'triples':>12} {'MB':>6} {'read + index':>14} {'with the split':>16}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "triples.tsv"
        for count in sizes:
            write_triples(path, count)
            unsplit, split = time_loading(path, (0, 0)), time_loading(path, None)
            print(f"{count:>12,} {path.stat().st_size / 1e6:>6.0f} {unsplit:>12.2f} s {split:>14.2f} s")


if __name__ == "__main__":
    main()
