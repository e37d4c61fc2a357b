"""Errors that the user can fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class PygkgeError(ValueError):
    """Invalid input or settings. The message is one line that names the cause."""


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn an ``ImportError`` in the block into advice to install ``pygkge[extra]`` for ``purpose``."""
    try:
        yield
    except ImportError as error:
        raise PygkgeError(f"{purpose} needs an extra: pip install 'pygkge[{extra}]'") from error
