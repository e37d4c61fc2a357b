"""Time to a test MRR of .32 on FB15k-237, against plain PyTorch: python -m benchmarks.time_to_mrr

pygkge's time is that of a new process that calls ``pygkge.train``, so neither side tunes the allocator.
Plain ConvE, with its authors' hyperparameters, then gets a multiple of that time for training alone.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.nn import KGEModel

import pygkge
from benchmarks import baselines
from benchmarks.experiment import describe_hardware

DATASET, ORIGINAL_BATCH_SIZE = "FB15k-237", 128
SETTINGS = {"model": "complex", "dim": 256, "epochs": 4, "lr": 0.01, "entity_lr_scale": 4.0, "n3": 0.03}
SETTINGS |= {"relation_loss": 1.0, "validations": 0, "device": "cpu"}


class PlainConvEAdapter(pygkge.Model):
    """Adapts a plain ConvE to the evaluator's model interface."""

    def __init__(self, plain: baselines.PlainConvE) -> None:
        KGEModel.__init__(self, plain.entity.num_embeddings, plain.relation.num_embeddings, 1)
        self.plain = plain

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return torch.nn.functional.pad(self.plain.query(head, relation), (0, 1), value=1.0)

    def candidates(self, index: Tensor | None = None) -> Tensor:
        return torch.cat([self.plain.entity.weight, self.plain.bias[:, None]], 1)


def train_plain_conve(seconds: float) -> tuple[float, float]:
    """Train plain ConvE for ``seconds``, and return its test MRR and the number of epochs completed."""
    graph = pygkge.load_graph(DATASET)
    model = baselines.PlainConvE(graph, hidden_dropout=0.5)
    step, steps = baselines.create_plain_step(graph, ORIGINAL_BATCH_SIZE, "cpu", model), 0
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        step()
        steps += 1
    epochs = steps * ORIGINAL_BATCH_SIZE / len(baselines.group_answers_by_query(graph))
    return pygkge.evaluate(PlainConvEAdapter(model), graph)["both"]["mrr"], epochs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settings", type=json.loads, default={}, help="overrides for pygkge.train, as JSON")
    parser.add_argument("--multiple", type=float, default=10)
    arguments = parser.parse_args()
    print(describe_hardware())
    with tempfile.TemporaryDirectory() as out:
        settings, start_time = SETTINGS | arguments.settings, time.perf_counter()
        program = f"import pygkge; pygkge.train({DATASET!r}, out={out!r}, **{settings!r})"
        subprocess.run([sys.executable, "-c", program], check=True)
        pygkge_seconds = time.perf_counter() - start_time
        mrr = json.loads(Path(out, "metrics.json").read_text())["test"]["both"]["mrr"]
    print(f"pygkge.train with {settings}: MRR {mrr:.3f} in {pygkge_seconds:.0f} s", flush=True)
    torch.manual_seed(0)
    time_limit = arguments.multiple * pygkge_seconds
    mrr, epochs = train_plain_conve(time_limit)
    print(f"plain ConvE: MRR {mrr:.3f} after {time_limit:.0f} s, {epochs:.1f} epochs")
