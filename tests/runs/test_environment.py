"""Read-only caches, old GPUs and cached GPU memory do not stop a run."""

import warnings

import pytest
import torch
from numba.core import caching

import pygkge
from pygkge.config.schema import Config
from pygkge.ops.cpu.jit import compile_kernel, compile_vectorized
from pygkge.training import hardware


def double_value(x):
    return 2 * x


@pytest.mark.parametrize("decorator", [compile_kernel, compile_vectorized])
def test_kernels_compile_when_no_cache_directory_is_writable(decorator, monkeypatch):
    def raise_permission_error(_):
        raise PermissionError

    assert decorator(double_value).stats.cache_path is not None
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", raise_permission_error)
    assert decorator(double_value)(3) == 6


def test_the_commands_show_torchs_advice_about_a_gpu(cli):
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        cli("datasets")
        for category in (UserWarning, FutureWarning):
            warnings.warn_explicit("Found an old GPU", category, "__init__.py", 1, "torch.cuda")
    assert [warning.category for warning in shown] == [UserWarning]


def test_memory_that_torch_only_caches_counts_as_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (10**6, 10**9))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 10**8)
    sizes = Config(dim=100), 10_000, 1, torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 0)
    hardware.check_memory(*sizes)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 10**8)
    with pytest.raises(pygkge.PygkgeError, match="needs about"):
        hardware.check_memory(*sizes)
