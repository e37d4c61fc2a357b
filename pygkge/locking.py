"""A thread-safe ``cached_property``."""

from functools import cached_property
from threading import RLock
from typing import Any

import torch

BUILD_LOCK = RLock()
"""Process-wide, since building a model or a reasoner uses torch's global random generator."""


class locked_cached_property[Value](cached_property[Value]):
    """Computed by the first thread while the others wait, and never as inference-mode tensors."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with BUILD_LOCK, torch.inference_mode(False):
            return super().__get__(instance, owner)
