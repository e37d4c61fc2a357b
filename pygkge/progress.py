"""Progress bars and log messages, on standard error."""

import logging
import os
from collections.abc import Callable
from contextvars import ContextVar

lazy from tqdm.auto import tqdm

log = logging.getLogger("pygkge")

progress_factory: ContextVar[Callable[..., tqdm] | None] = ContextVar("progress_factory", default=None)
"""If set, replaces ``tqdm`` in :func:`create_progress_bar`, with the same keyword arguments."""


def is_first_process() -> bool:
    """Return whether this process has rank 0, the only one that prints under ``torchrun``."""
    return os.environ.get("RANK", "0") == "0"


def create_progress_bar(description: str, total: int, unit: str, initial: int = 0) -> tqdm:
    """Return a progress bar that appears after half a second, on a terminal or in a notebook."""
    return (progress_factory.get() or tqdm)(
        desc=description,
        total=total,
        unit=unit,
        initial=initial,
        leave=False,
        delay=0.5,
        disable=None if is_first_process() else True,
    )
