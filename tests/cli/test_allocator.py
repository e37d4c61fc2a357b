import ctypes
import platform
from types import SimpleNamespace

import pytest

from pygkge.cli import allocator


@pytest.mark.parametrize("max_threshold", [2**25, 2**26])
def test_malloc_gets_the_highest_threshold_that_glibc_accepts(max_threshold, monkeypatch):
    accepted = {}

    def mallopt(option, value):
        is_valid = option != allocator.M_MMAP_THRESHOLD or value <= max_threshold
        return is_valid and accepted.setdefault(option, value)

    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", ""))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=mallopt))
    allocator.tune_allocator()
    assert accepted == {allocator.M_MMAP_THRESHOLD: max_threshold, allocator.M_TRIM_THRESHOLD: 2**29}
