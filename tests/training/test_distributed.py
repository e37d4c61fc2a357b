"""Gradient averaging across processes."""

import torch
from torch.testing import assert_close

from pygkge.training.distributed import World


def check_gradient_average(rank, store):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(6, 3, sparse=True), torch.nn.Linear(3, 1))
    shards = [torch.tensor([5]), torch.tensor([0, 2, 2, 5])]  # Of unequal sizes, so one is padded.
    expected = torch.autograd.grad(model(torch.cat(shards)).square().sum() / 2, list(model.parameters()))
    model(shards[rank]).square().sum().backward()
    World(rank, 2).average_gradients(model)
    assert_close([p.grad.to_dense() for p in model.parameters()], [g.to_dense() for g in expected])
    torch.distributed.destroy_process_group()


def test_two_processes_average_to_the_gradient_of_the_whole_batch(tmp_path):
    torch.multiprocessing.spawn(check_gradient_average, (tmp_path / "store",), nprocs=2)
