"""The training loop."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from pygkge.config.schema import Config
from pygkge.data.graph import Graph
from pygkge.data.index import AnswerIndex
from pygkge.data.split import shuffle_with_fixed_seed
from pygkge.errors import PygkgeError
from pygkge.evaluation.ranks import rank_triples
from pygkge.evaluation.scorers import ModelScorer
from pygkge.models import MODELS, Model, build_model
from pygkge.ops.padding import static_shapes
from pygkge.progress import create_progress_bar
from pygkge.training.batches import Batches
from pygkge.training.cuda.graph_capture import CapturedStep
from pygkge.training.distributed import World
from pygkge.training.guided import GuidedObjective
from pygkge.training.hard_negatives import HardNegativeObjective, get_proposal_config
from pygkge.training.hardware import choose_dtype
from pygkge.training.objective import Objective
from pygkge.training.optimizer import Optimizer

MIN_SELECTION_TRIPLES = 30
"""With fewer validation triples their MRR is too noisy for model selection, so the last weights are kept."""


class DivergenceError(PygkgeError):
    """The loss or a parameter is NaN or infinite."""


def seed_torch(*entropy: int) -> None:
    """Seed torch's generators from a hash of the integers ``entropy``."""
    torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


def _train_proposal(graph: Graph, config: Config, device: torch.device) -> Model:
    """Train the proposal model of hard negatives. It is seeded, so a resumed run trains it again."""
    config = get_proposal_config(graph, config)
    seed_torch(config.seed)
    trainer = Trainer(build_model(MODELS[config.model], config, graph).to(device), graph, config)
    for _ in trainer.epochs():
        pass
    return trainer.model


def _create_objective(model: Model, graph: Graph, config: Config, edges: AnswerIndex) -> Objective:
    device = edges.answers.device
    arguments = model, config, edges, choose_dtype(config.precision, device)
    if config.hard_negatives:
        return HardNegativeObjective(*arguments, _train_proposal(graph, config, device))
    return GuidedObjective(*arguments) if hasattr(model, "guide") else Objective(*arguments)


class Trainer:
    """Trains a model on its device, and keeps the weights with the best validation MRR.

    Each epoch is seeded by its number, so a run restored from :meth:`state_dict` and ``history`` gives the
    result of an uninterrupted one, bit for bit on a CPU. Test triples are not used, not even as a filter.
    """

    def __init__(self, model: Model, graph: Graph, config: Config, world: World | None = None) -> None:
        self.model, self.config, self.world = model, config, world or World()
        self.device = model.rel_emb.weight.device
        edges = graph.adjacency.to(self.device)
        answers_per_row = 1 if config.scoring == "1-1" else config.answers_per_row
        self.batches = Batches(edges, config.batch_size, answers_per_row)
        self.objective = _create_objective(model, graph, config, edges)
        self.optimizer = Optimizer(model, config)
        valid_size = config.valid_triples if config.validations else 0
        self.valid = shuffle_with_fixed_seed(graph.get_held_out_triples("valid"))[:valid_size]
        self.valid_filter = graph.build_index("train", "valid").to(self.device) if len(self.valid) else None
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, Tensor] = {}
        self.total_loss = torch.zeros((), device=self.device)
        # A CUDA graph replay would skip a user-defined model's Python code and the distributed reductions.
        is_replayable = (
            type(model) in MODELS.values() and model.allows_padding and not self.world.is_distributed
        )
        is_replayable &= not model.has_encoder and not isinstance(self.objective, GuidedObjective)
        self.captured_step = (
            CapturedStep(self.optimizer, self.device, use_streams=model.is_dot_product)
            if is_replayable and self.device.type == "cuda"
            else None
        )

    def epochs(self) -> Iterator[dict[str, Any]]:
        """Train the remaining epochs, yielding each one's record; then restore the best weights."""
        steps = len(self.batches)
        with create_progress_bar(
            "training", self.config.epochs * steps, "step", len(self.history) * steps
        ) as bar:
            while len(self.history) < self.config.epochs and not self._should_stop_early():
                epoch, start_time = len(self.history) + 1, time.perf_counter()
                record = {"epoch": epoch, "loss": self._train_epoch(epoch, bar)}
                record["train_seconds"] = round(time.perf_counter() - start_time, 3)
                if self._should_validate(epoch):
                    record["valid_mrr"] = self._validate()
                self.history.append(record)
                yield record
        if self.best:
            self.model.load_state_dict(self.best)
        self.model.eval()

    def _train_epoch(self, epoch: int, bar: tqdm) -> float:
        self.model.train()
        self.total_loss.zero_()
        steps = len(self.batches)
        with static_shapes(self.captured_step is not None), self.optimizer.sparse_gradients():
            seed_torch(self.config.seed, epoch)
            batches = self.batches.shuffle_and_shard(self.world.rank, self.world.size)
            seed_torch(self.config.seed, epoch, 1 + self.world.rank)
            for step, rows in enumerate(batches, (epoch - 1) * steps):
                self.objective.progress = (step + 0.5) / (steps * self.config.epochs)
                self.optimizer.update_learning_rates(self.objective.progress)
                if self.captured_step:
                    self.captured_step(self._step, rows, self.batches.bounds)
                else:
                    self._step(rows)
                bar.update()
        self.world.broadcast_tensors(self.model.buffers())
        mean_loss = self.world.average(self.total_loss).item() / steps
        if not math.isfinite(mean_loss + sum(float(p.detach().norm()) for p in self.model.parameters())):
            raise DivergenceError(
                f"the loss diverged in epoch {epoch}; "
                f"train again in a new directory, with an lr below {self.config.lr}"
            )
        return mean_loss

    def _step(self, rows: Tensor) -> None:
        loss = self.objective(self.batches.get_batch(rows))
        self.optimizer.backward(loss)
        self.world.average_gradients(self.model)
        self.optimizer.step()
        self.total_loss += loss.detach()

    def _should_validate(self, epoch: int) -> bool:
        validation_count, epochs = self.config.validations, self.config.epochs
        return (
            len(self.valid) > 0
            and epoch * validation_count // epochs > (epoch - 1) * validation_count // epochs
        )

    def _get_valid_mrrs(self) -> list[float]:
        return [record["valid_mrr"] for record in self.history if "valid_mrr" in record]

    def _validate(self) -> float:
        assert self.valid_filter is not None
        ranks = rank_triples(
            ModelScorer(self.model), self.valid, self.valid_filter, self.world.is_distributed
        )
        mrr = ranks.compute_metrics()["mrr"]
        if len(self.valid) >= MIN_SELECTION_TRIPLES and mrr >= max(self._get_valid_mrrs(), default=0):
            self.best.clear()  # Frees the old copy before the new one is made.
            self.best = {name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()}
        return mrr

    def _should_stop_early(self) -> bool:
        scores, patience = self._get_valid_mrrs(), self.config.patience
        return (
            bool(self.best)
            and 0 < patience < len(scores)
            and max(scores[-patience:]) <= max(scores[:-patience])
        )

    def get_summary(self) -> dict[str, Any]:
        """Return the training time and, if validated, the selected epoch and its MRR."""
        summary = {"train_seconds": round(sum(record["train_seconds"] for record in self.history), 3)}
        if validated := [record for record in self.history if "valid_mrr" in record]:
            eligible = validated[::-1] if len(self.valid) >= MIN_SELECTION_TRIPLES else validated[-1:]
            selected = max(eligible, key=lambda record: record["valid_mrr"])
            summary |= {"best_epoch": selected["epoch"], "valid_mrr": selected["valid_mrr"]}
        return summary

    def state_dict(self) -> dict[str, dict[str, Tensor]]:
        """Return the tensors of a checkpoint: the current weights, the best ones and the optimiser state."""
        return {"model": self.model.state_dict(), "best": self.best, "optimizer": self.optimizer.state_dict()}

    def restore(self, tensors: dict[str, dict[str, Tensor]], history: list[dict[str, Any]]) -> None:
        """Load a checkpoint: the result of :meth:`state_dict`, and the ``history`` of its epochs."""
        self.model.load_state_dict(tensors["model"])
        self.optimizer.load_state_dict(tensors.get("optimizer", {}))
        self.best, self.history = tensors.get("best", {}), history
