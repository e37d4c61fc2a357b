"""One cell of a table: a resumable run whose result is a small JSON file."""

import json
import os
import platform
import subprocess
import time
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pygkge
from pygkge.evaluation.ranks import rank_triples

QUICK = {"epochs": 1, "dim": 16, "filters": 2, "head_size": 4, "fan_out": 2, "batch_size": 512}
QUICK |= {"scoring": "1-1", "corruptions": 2, "validations": 0}


def describe_hardware() -> str:
    """The processor, and how much of it is in use."""
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    name = names[0].partition(": ")[2] if names else platform.processor()
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} thread(s)"


def get_commit() -> str:
    if stated := os.environ.get("PYGKGE_COMMIT"):  # For a copy without its history.
        return stated
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True).stdout.strip()


@cache
def _quick_graph() -> pygkge.Graph:
    demo = pygkge.load_graph("demo")
    return replace(demo, train=demo.train[::4], valid=demo.valid[:30], test=demo.test[:10])


def rank_among_sample(run: pygkge.Run, negative_count: int) -> dict[str, Any]:
    """Return test metrics against ``negative_count`` random entities a query, in place of all entities.

    The number of sampled negatives that outrank an answer is drawn from its hypergeometric distribution.
    """
    graph = run.graph
    ranks = rank_triples(run.model_scorer, graph.test, graph.known)
    generator = np.random.default_rng(run.config.seed)
    better_count = ranks.better_count.numpy()
    sampled = generator.hypergeometric(better_count, graph.num_entities - 1 - better_count, negative_count)
    ranks = replace(
        ranks, better_count=torch.from_numpy(sampled), tied_count=torch.zeros_like(ranks.tied_count)
    )
    return {"both": ranks.compute_metrics(), "tail": ranks[: len(graph.test)].compute_metrics()}


def create_record(run: pygkge.Run, cpu_seconds: float | None) -> dict[str, Any]:
    """Return what a cell's result file holds. ``cpu_seconds`` is unknown for a resumed run."""
    on_gpu = run.model_scorer.device.type == "cuda"
    return {
        "dataset": run.graph.name,
        "commit": get_commit(),
        "hardware": describe_hardware(),
        "cpu_seconds": None if on_gpu or cpu_seconds is None else round(cpu_seconds),
        "on_gpu": on_gpu,
        "train_seconds": run.metrics["train_seconds"],
        "epochs_run": len(run.history),
        "valid_mrr": run.metrics.get("valid_mrr"),
        "test": {key: run.metrics["test"][key] for key in ("both", "tail", "head")},
        "settings": asdict(run.config),
    }


def write_record(record: dict[str, Any], file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
    file.write_text(f"{{\n{lines}\n}}\n")


@dataclass(frozen=True)
class Cell:
    dataset: str
    model: str
    variant: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    sampled_negative_counts: tuple[int, ...] = ()
    """For each, the test split is also ranked against that many random entities."""

    @property
    def name(self) -> str:
        return "_".join(filter(None, [self.dataset, self.model, self.variant, f"seed{self.seed}"]))

    def read_result(self, results_directory: Path) -> dict[str, Any] | None:
        file = results_directory / f"{self.name}.json"
        return json.loads(file.read_text()) if file.exists() else None

    def run(self, output_directory: Path, quick: bool = False) -> None:
        """Train or resume the cell under ``output_directory / "runs"``, and write its result beside that."""
        out, started = output_directory / "runs" / self.name, time.process_time()
        if (out / "run.json").exists():
            record = create_record(run := pygkge.resume(out), None)
        else:
            settings = self.settings | (QUICK if quick else {})
            if quick and self.model == "rmcnn":  # 1-1 scoring has no hard negatives.
                settings |= {"scoring": "sampled", "negatives": 2}
            graph = _quick_graph() if quick else self.dataset
            run = pygkge.train(graph, self.model, out=out, seed=self.seed, **settings)
            record = create_record(run, time.process_time() - started)
        for count in self.sampled_negative_counts:
            record[f"test_among_{count}"] = rank_among_sample(run, min(count, run.graph.num_entities - 1))
        write_record(record, output_directory / f"{self.name}.json")
