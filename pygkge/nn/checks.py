"""Argument validation, with errors that name the argument."""

import torch
from torch import Tensor

from pygkge.errors import PygkgeError
from pygkge.ops.padding import is_static_shape


def check_shape(name: str, value: object, *shape: int | str) -> None:
    """Raise unless the argument ``name`` is a tensor of ``shape``, in which a string matches any size."""
    if not isinstance(value, Tensor):
        actual = type(value).__name__
    elif value.dim() != len(shape) or any(
        not isinstance(expected, str) and expected != length
        for expected, length in zip(shape, value.shape, strict=True)
    ):
        actual = str(list(value.shape))
    else:
        return
    raise PygkgeError(f"'{name}' must have shape [{', '.join(map(str, shape))}], not {actual}")


def validate_index(name: str, index: Tensor, limit: int, label: str) -> Tensor:
    """Return ``index`` as int64, or raise if a value is outside ``[0, limit)``.

    The error names the argument ``name``, and calls the value a ``label``.
    """
    if index.is_floating_point() or index.dtype == torch.bool:
        raise PygkgeError(f"'{name}' must have an integer dtype, not {index.dtype}")
    # Reading the values would break a compiled or captured graph, which relies on the kernels' checks.
    if not torch.compiler.is_compiling() and not is_static_shape() and index.numel():
        low, high = torch.stack(index.aminmax()).tolist()
        if low < 0 or high >= limit:
            raise PygkgeError(f"'{name}' has {label} {low if low < 0 else high}, outside [0, {limit})")
    return index.long()
