"""On a GPU: python -m benchmarks.gpu [check | epochs] ...

check: every model learns as on the CPU, is captured as a CUDA graph, and loads on the other device.
epochs: the time and memory of an epoch. For the baselines, run benchmarks.speed --device cuda.
"""

import logging
import multiprocessing
import os
import sys
import tempfile
import traceback

import numpy as np
import torch

import pygkge
from benchmarks import speed
from benchmarks.experiment import describe_hardware
from pygkge.models import MODELS

QUERY = ("Rosa Abbott", "lives_in")


def reject_eager_fallback(record: logging.LogRecord) -> bool:
    """Fail on the warning that a CUDA graph capture failed. This is a logging filter."""
    assert "CUDA graph" not in record.getMessage(), record.getMessage()
    return True


def train_and_transfer(model: str | None, scoring: str, source: str, target: str) -> float:
    """Train on ``source``, check that the run loads and updates on ``target``, and return its test MRR."""
    with tempfile.TemporaryDirectory() as out:
        run = pygkge.train("demo", model, scoring=scoring, epochs=5, device=source, out=out)
        moved, triples = pygkge.load(out, device=target), run.predict(*QUERY)[["head", "relation", "tail"]]
        ids = run.graph.test[:, :2].T
        np.testing.assert_allclose(
            *(r.model_scorer(*ids.to(r.model_scorer.device)).cpu() for r in (moved, run)), atol=0.02
        )
        assert np.isfinite(moved.score(triples)).all()
        updated = pygkge.update(out, [("Someone", "knows", QUERY[0])], epochs=1, device=target)
        assert len(updated.predict("Someone", "lives_in", explain=model is None))
        return run.metrics["test"]["both"]["mrr"]


def check_model(model: str | None, scoring: str) -> bool:
    """Return whether ``model`` reaches about the same MRR on the GPU and the CPU."""
    torch.set_num_threads(1)
    logging.getLogger("pygkge").addFilter(reject_eager_fallback)
    title = f"{model or 'default pipeline'}, {scoring}"
    try:
        gpu, cpu = (
            train_and_transfer(model, scoring, *devices) for devices in (("cuda", "cpu"), ("cpu", "cuda"))
        )
    except Exception:
        print(title, traceback.format_exc(), flush=True)
        return False
    print(f"{title}: MRR {gpu:.3f} on the GPU, {cpu:.3f} on the CPU", flush=True)
    return abs(gpu - cpu) < 0.08


def check_models() -> None:
    cases = [
        (name, scoring)
        for name in (None, *MODELS)
        for scoring in ("1-1" if name == "rmcnn" else "1-n", "sampled")
    ]
    with multiprocessing.get_context("spawn").Pool(min(len(cases), os.cpu_count())) as pool:
        if not all(pool.starmap(check_model, cases, 1)):
            sys.exit("some models failed")


def time_epochs() -> None:
    for dataset in ("FB15k-237", "YAGO3-10"):
        graph = pygkge.load_graph(dataset)
        for model in ("conve", "conve-neighbor", "conve-fusion", "complex"):
            for settings in ({}, {"batch_size": 4096}):
                torch.cuda.reset_peak_memory_stats()
                seconds = speed.time_epoch(graph, model, "cuda", None, **settings)
                memory = torch.cuda.max_memory_allocated() / 2**30
                print(f"{dataset}, {model} {settings or ''}: {seconds:.3f} s, {memory:.2f} GB", flush=True)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("there is no CUDA device")
    print(describe_hardware(), "torch", torch.__version__)
    for part in sys.argv[1:] or ("check", "epochs"):
        {"check": check_models, "epochs": time_epochs}[part]()
