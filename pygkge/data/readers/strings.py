"""Typed values as label strings, so that equal ids give equal labels whatever their column's type."""

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def convert_to_strings(column: pd.Series) -> pa.ChunkedArray:
    """Return a column as ``large_string``. A whole number has no fraction, and a missing value is null."""
    if any(isinstance(cell, list | np.ndarray) and len(cell) > 16 for cell in column.iloc[:1]):
        return pa.chunked_array([pa.nulls(len(column), pa.large_string())])  # A vector is not a label.
    if column.dtype.kind == "f":  # The same as _convert_value, but fast.
        numbers = pa.array(column if column.dtype.itemsize == 4 else column.astype("float64"))
        whole = numbers.cast(pa.int64(), safe=False)
        is_whole = pc.equal(whole.cast(numbers.type, safe=False), numbers)
        return pa.chunked_array(
            [pc.if_else(is_whole, *(n.cast(pa.large_string()) for n in (whole, numbers)))]
        )
    if pd.api.types.infer_dtype(column) not in ("string", "integer", "boolean", "datetime64"):
        column = pd.Series([_convert_value(value) for value in column], dtype=object)
    return pa.chunked_array([pa.array(column.astype("string").array)]).cast(pa.large_string())


def _convert_value(value: Any) -> Any:
    """pandas makes floats of the integers in a column with a missing value, so 2.0 is 2."""
    match value:
        case float() | np.floating() if value.is_integer():
            return str(int(value))
        case Decimal() if value.is_finite() and -100 < value.adjusted() < 100:
            text = f"{value:f}"
            return text.rstrip("0").rstrip(".") if "." in text else text
        case bytes():  # Parquet's strings without an annotation, or binary ids such as UUIDs.
            try:
                return value.decode()
            except UnicodeDecodeError:
                return value.hex()
    return value


def find_nested_cell(column: pd.Series) -> int | None:
    """Return the position of the first list, set, dict or array in ``column``, if it has one."""
    if column.dtype.kind != "O" or pd.api.types.infer_dtype(column) == "string":
        return None
    return next(
        (i for i, cell in enumerate(column) if isinstance(cell, list | set | dict | np.ndarray)), None
    )
