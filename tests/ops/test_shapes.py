"""The image shape of an embedding."""

import pytest

from pygkge import PygkgeError
from pygkge.ops.shapes import get_image_shape


def test_an_invalid_image_size_reports_the_nearest_valid_ones():
    assert get_image_shape(200) == (10, 20)
    with pytest.raises(PygkgeError, match="use 100 or 102"):
        get_image_shape(101)
    with pytest.raises(PygkgeError, match="use 9"):
        get_image_shape(4)
