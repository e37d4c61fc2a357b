"""Numba compilation of CPU kernels, and a thread pool to run them in."""

import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from numbers import Number
from pathlib import Path
from typing import Any

import numba
import torch
from numba.core import event
from numba.extending import is_jitted

from pygkge.progress import log

_KERNELS: set[Any] = set()


class _CompilationListener(event.Listener):
    """Logs once that kernels are being compiled. It ignores the host program's own Numba functions."""

    has_logged = False

    def on_start(self, compile_event: event.Event) -> None:
        if not self.has_logged and compile_event.data["dispatcher"] in _KERNELS:
            self.has_logged = True
            log.info("compiling for this machine, which takes some seconds the first time")

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationListener())


def compile_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Decorate ``function`` with ``numba.njit(**options)``, without the GIL and with an on-disk cache."""
    # Numba invalidates a kernel only when its own file changes, but names the cache files by __qualname__.
    function.__qualname__ += f"_{_hash_dependencies(function, options):08x}"
    jit = partial(numba.njit, function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    try:
        kernel = jit(cache=True)
    except RuntimeError:  # No writable cache directory. A shared one is unsafe: the cache is a pickle.
        kernel = jit(cache=False)
    _KERNELS.add(kernel)
    return kernel


def _hash_dependencies(function: Callable[..., Any], options: dict[str, Any]) -> int:
    """Hash what Numba freezes into a kernel: its options, imported constants and other modules' helpers."""
    parts = {
        f"{name}={sorted(value) if isinstance(value, set) else value}" for name, value in options.items()
    }
    pending, visited = [function.__globals__], set()
    while pending:
        namespace = pending.pop()
        if (module := namespace["__name__"]) in visited:
            continue
        visited.add(module)
        for name, value in namespace.items():
            if is_jitted(value):
                pending.append(value.py_func.__globals__)
            elif isinstance(value, Number):
                parts.add(f"{module}.{name}={value}")
        if namespace is not function.__globals__:
            parts.add(Path(namespace["__file__"]).read_text(encoding="utf-8"))
    return zlib.crc32("\n".join(sorted(parts)).encode())


compile_vectorized = partial(compile_kernel, fastmath={"reassoc", "contract", "nsz"})
compile_inline = numba.njit(inline="always")


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return ``function(item)`` for each of ``items``, computed in ``torch.get_num_threads()`` threads."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(function, items))
