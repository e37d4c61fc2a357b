"""The 2D shape to which an embedding is reshaped for a 3x3 convolution."""

from math import isqrt

from pygkge.errors import PygkgeError


def find_image_shape(size: int) -> tuple[int, int] | None:
    """Return the most nearly square ``(height, width)`` of ``size`` elements and at least 3x3, if any."""
    heights = (height for height in range(isqrt(size), 2, -1) if size % height == 0)
    return next(((height, size // height) for height in heights), None)


def get_image_shape(size: int, name: str = "dim") -> tuple[int, int]:
    """Return :func:`find_image_shape`, or raise an error with the nearest valid values of ``name``."""
    if shape := find_image_shape(size):
        return shape
    below = next((n for n in range(size, 8, -1) if find_image_shape(n)), None)
    above = next(n for n in range(max(size, 9), 2 * size + 10) if find_image_shape(n))
    nearest = f"{below} or {above}" if below else above
    raise PygkgeError(f"{name} {size} cannot be reshaped into an image of at least 3x3; use {nearest}")
