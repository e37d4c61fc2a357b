"""The library has no side effects on its host process, runs no stale kernel, and respects resource limits."""

import importlib
import sys

import numba
import pytest
import torch

import pygkge
from pygkge.config.schema import Config
from pygkge.ops import devices
from pygkge.ops.cpu import jit  # noqa: F401 (the import registers the listener)
from pygkge.reasoner.reranker.examples import Examples
from pygkge.training.hardware import check_memory


def test_the_compile_listener_accepts_a_function_without_a_module(monkeypatch):
    for listener in numba.core.event._registered["numba:compile"]:
        monkeypatch.setattr(listener, "has_logged", False, raising=False)
    namespace = {}
    exec("def increment(x): return x + 1", namespace)
    namespace["increment"].__module__ = None
    assert numba.njit(namespace["increment"])(1) == 2


def test_a_cached_kernel_is_recompiled_when_an_imported_helper_or_constant_changes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "sample_kernel.py").write_text(
        "from pygkge.ops.cpu.jit import compile_kernel\n"
        "from sample_constants import OFFSET\n"
        "from sample_helper import scale\n"
        "@compile_kernel\n"
        "def kernel(x): return scale(x) + OFFSET\n"
    )

    def run_kernel(factor, offset):
        (tmp_path / "sample_constants.py").write_text(f"OFFSET = {offset}\n")
        (tmp_path / "sample_helper.py").write_text(
            "from pygkge.ops.cpu.jit import compile_inline\n"
            f"@compile_inline\ndef scale(x): return {factor} * x\n"
        )
        importlib.invalidate_caches()
        kernel = importlib.import_module("sample_kernel").kernel
        result = kernel(1)
        for name in ("sample_kernel", "sample_helper", "sample_constants"):
            del sys.modules[name]
        return result, sum(kernel.stats.cache_hits.values())

    results = [run_kernel(*arguments) for arguments in ((2, 0), (2, 0), (30, 0), (30, 100))]
    assert results == [(2, 0), (2, 1), (30, 0), (130, 0)]


def test_auto_falls_back_from_a_gpu_that_torch_cannot_run(monkeypatch, caplog):
    create_ones = torch.ones

    def create_ones_on_cpu_only(*size, device):
        if device != "cpu":
            raise RuntimeError("CUDA error: no kernel image is available\nCompile with TORCH_USE_CUDA_DSA")
        return create_ones(*size)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", create_ones_on_cpu_only)
    assert devices.choose_device("auto") == torch.device("cpu")
    assert "no kernel image is available); using the CPU" in caplog.text
    with pytest.raises(pygkge.PygkgeError, match=r"cannot run on cuda:0 \(.*available\)$"):
        devices.choose_device("cuda")


@pytest.mark.parametrize(
    ("membership", "controller", "file_names", "reclaimable_key"),
    [
        ("0::/pod/job", "", ("memory.max", "memory.current"), "inactive_file"),
        (
            "3:cpu:/\n2:memory:/pod/job",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes"),
            "total_inactive_file",
        ),
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_the_memory_check_sees_a_container_limit(
    membership, controller, file_names, reclaimable_key, tmp_path, monkeypatch
):
    (tmp_path / "membership").write_text(membership)
    for group, limit in (("pod", 5_000_000), ("pod/job", "max")):
        (directory := tmp_path / controller / group).mkdir(parents=True)
        for name, value in zip(file_names, (limit, 3_000_000), strict=True):
            (directory / name).write_text(f"{value}\n")
        (directory / "memory.stat").write_text(f"anon 1\n{reclaimable_key} 1000000\n")
    monkeypatch.setattr(devices, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(devices, "CGROUP_ROOT", tmp_path)
    assert devices.get_available_memory(torch.device("cpu")) == 3_000_000
    with pytest.raises(pygkge.PygkgeError, match="needs about"):
        check_memory(Config(dim=100), 10_000, 1, torch.device("cpu"))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_precision_reaches_the_reasoner(precision, fast_finetuning, monkeypatch):
    autocast_states, compute_losses = set(), Examples.compute_losses

    def record_autocast(*arguments):
        if torch.is_grad_enabled():
            autocast_states.add(torch.is_autocast_enabled("cpu"))
        return compute_losses(*arguments)

    monkeypatch.setattr(Examples, "compute_losses", record_autocast)
    triples = [(f"e{i}", f"r{step}", f"e{(i + step) % 60}") for i in range(60) for step in (1, 2, 3)]
    pygkge.train(triples, "distmult", dim=4, epochs=1, paths=True, path_shortlist=4, precision=precision)
    assert autocast_states == {precision == "bfloat16"}
