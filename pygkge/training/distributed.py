"""Data parallelism under ``torchrun``: every process holds the model and trains on a shard of each batch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn


@dataclass(frozen=True)
class World:
    """This process's rank and the world size. With one process, every method is a no-op."""

    rank: int = 0
    size: int = 1

    @property
    def is_distributed(self) -> bool:
        return self.size > 1

    def average_gradients(self, model: nn.Module) -> None:
        """Replace the dense and sparse gradients of ``model`` with their means over all processes."""
        if not self.is_distributed:
            return
        dense = []
        for parameter in model.parameters():
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = self._gather_rows(parameter.grad) / self.size
            elif parameter.grad is not None:
                dense.append(parameter.grad)
        merged = self.average(torch.cat([gradient.flatten() for gradient in dense]))
        for gradient, values in zip(dense, merged.split([g.numel() for g in dense]), strict=True):
            gradient.copy_(values.view_as(gradient))

    def _gather_rows(self, gradient: Tensor) -> Tensor:
        """Sum a sparse gradient over all processes. NCCL has no sparse reduction, so rows are padded."""
        gradient = gradient.coalesce()
        rows, values = gradient.indices(), gradient.values()
        sizes = rows.new_zeros(self.size)
        sizes[self.rank] = len(values)
        dist.all_reduce(sizes)
        padding = int(sizes.max()) - len(values)

        def gather(local: Tensor) -> Tensor:
            padded = nn.functional.pad(local, (0, 0, 0, padding)).contiguous()
            parts = [torch.empty_like(padded) for _ in range(self.size)]
            dist.all_gather(parts, padded)
            return torch.cat([part[:size] for part, size in zip(parts, sizes.tolist(), strict=True)])

        return torch.sparse_coo_tensor(
            gather(rows.T).T, gather(values), gradient.shape, check_invariants=False
        )

    def average(self, tensor: Tensor) -> Tensor:
        """Replace ``tensor`` in place with its mean over all processes, and return it."""
        if self.is_distributed:
            dist.all_reduce(tensor)
            tensor /= self.size
        return tensor

    def broadcast_tensors(self, tensors: Iterator[Tensor]) -> None:
        """Overwrite ``tensors`` with their values on rank 0."""
        if self.is_distributed:
            for tensor in tensors:
                dist.broadcast(tensor, 0)


@contextmanager
def join_process_group(device: torch.device) -> Iterator[World]:
    """Within this context, join the process group that ``torchrun`` started, if any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World()
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield World(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
