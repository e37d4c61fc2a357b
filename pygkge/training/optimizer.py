"""Weight updates: fused for dense tensors, row by row for sparsely used tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from pygkge.config.schema import Config
from pygkge.models import Model
from pygkge.training.sparse_gradients import SparseGradientCollector
from pygkge.training.sparse_optimizers import SQUARE_DECAY, LazyOptimizer, RowwiseOptimizer

WARMUP_FRACTION = 0.03


class Optimizer:
    """The dense and sparse optimisers of a model, with one learning-rate schedule."""

    def __init__(self, model: Model, config: Config) -> None:
        self.schedule_name, self.model = config.schedule, model
        entity_tables, is_one_to_n = model.get_lookup_tables(), config.scoring == "1-n"
        self.collector = SparseGradientCollector(entity_tables, dense=is_one_to_n)
        tables = [
            module.weight
            for module in model.modules()
            if module in entity_tables or getattr(module, "sparse", False) is True
        ]
        dense_parameters = [
            p for p in model.parameters() if p.requires_grad and all(p is not table for table in tables)
        ]
        entity_lr, relations = config.lr * config.entity_lr_scale, model.rel_emb.weight

        def create_groups(parameters: list[Any]) -> list[dict[str, Any]]:
            return [
                {"params": [p for p in parameters if p is not relations], "lr": config.lr},
                {"params": [relations], "lr": config.lr * config.relation_lr_scale},
            ]

        groups, decay = create_groups(dense_parameters), SQUARE_DECAY if config.optimizer == "adam" else 1.0
        self.optimizers: list[torch.optim.Optimizer] = []
        if is_one_to_n:
            groups.append({"params": tables, "lr": entity_lr})
        elif tables:
            self.optimizers.append(RowwiseOptimizer(tables, entity_lr, decay))
        if config.optimizer == "adam":
            self.dense: torch.optim.Optimizer = torch.optim.Adam(groups, fused=True)
        else:
            self.dense = torch.optim.Adagrad(groups, fused=relations.is_cpu, foreach=not relations.is_cpu)
        self.optimizers.append(self.dense)
        if model.has_many_relations:
            relation_groups = create_groups(model.get_relation_weights())
            self.optimizers.append(LazyOptimizer(relation_groups, config.lr, decay))
        # The learning rates are device tensors, so that a CUDA graph follows the schedule.
        self.peak_rates = torch.tensor([group["lr"] for group in self._get_groups()], device=relations.device)
        self.rates = self.peak_rates.clone()
        self._bind_rates()

    def _get_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def _bind_rates(self) -> None:
        for group, rate in zip(self._get_groups(), self.rates, strict=True):
            group["lr"] = rate

    @contextmanager
    def sparse_gradients(self) -> Iterator[None]:
        """Make embedding gradients sparse within this context only: most torch optimisers reject them."""
        relations, was_sparse = self.model.rel_emb, self.model.rel_emb.sparse
        relations.sparse |= self.model.has_many_relations
        try:
            with self.collector.record_gradients():
                yield
        finally:
            relations.sparse = was_sparse

    def backward(self, loss: Tensor) -> None:
        """Backpropagate ``loss``, including into the embedding tables."""
        loss.backward()
        self.collector.add_gradients()

    @contextmanager
    def capturable(self) -> Iterator[None]:
        """Set ``capturable`` in this context only: fused Adam warns if it is set outside a capture."""
        for group in self.dense.param_groups:
            group["capturable"] = True
        try:
            yield
        finally:
            for group in self.dense.param_groups:
                group["capturable"] = False

    def update_learning_rates(self, progress: float) -> None:
        """Set the learning rates for the fraction ``progress`` of the run: linear warm-up, then decay."""
        if self.schedule_name != "constant":
            torch.mul(
                self.peak_rates,
                min(progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION)),
                out=self.rates,
            )

    def step(self) -> None:
        """Apply and clear the gradients. The dense optimiser gets those that no sparse one consumed."""
        for optimizer in self.optimizers:
            if optimizer is not self.dense:
                optimizer.step()
                optimizer.zero_grad()
        for group in self.dense.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None and parameter.grad.is_sparse:
                    parameter.grad = parameter.grad.to_dense()
        self.dense.step()
        self.dense.zero_grad()

    def zero_grad(self) -> None:
        """Discard all gradients."""
        self.collector.clear()
        for optimizer in self.optimizers:
            optimizer.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state, keyed by ``"{optimizer index}.{parameter index}.{name}"``."""
        return {
            f"{index}.{parameter}.{name}": value
            for index, optimizer in enumerate(self.optimizers)
            for parameter, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        """Load the result of :meth:`state_dict`."""
        saved = [{**optimizer.state_dict(), "state": {}} for optimizer in self.optimizers]
        for key, value in tensors.items():
            index, parameter, name = key.split(".")
            saved[int(index)]["state"].setdefault(int(parameter), {})[name] = value
        for optimizer, state in zip(self.optimizers, saved, strict=True):
            optimizer.load_state_dict(state)
        self._bind_rates()
