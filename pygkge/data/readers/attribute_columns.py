"""The weight, time and direction columns of an edge table."""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pygkge.data.edge_attributes import ATTRIBUTE_NAMES, EdgeOptions
from pygkge.data.readers.columns import find_column, find_columns, normalize_header
from pygkge.data.readers.source import StringTable, is_blank
from pygkge.data.readers.values import CATEGORY, COLUMN_TYPES, read_numbers
from pygkge.errors import PygkgeError

_WEIGHT_HEADER = re.compile(
    r".*(weight|rating|score|confidence|strength|probability)|(play|edge)?count|stars"
)
_TIME_HEADER = re.compile(r"(start|event|created?)?(date|time|year)|.*(timestamp|datetime)|ts|createdat")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d.*)?")
_SAMPLE_SIZE = 200


def split_column_format(column: str) -> tuple[str, str | None]:
    """Split ``date:day-first`` into the column name and its format, which is ``None`` if not given."""
    name, _, column_format = column.rpartition(":")
    return (name, column_format) if name and column_format in {*COLUMN_TYPES} - {CATEGORY} else (column, None)


def has_attribute_header(options: EdgeOptions, row: list[str]) -> bool:
    """Return whether ``row`` contains the name of the weight or time column, and so is the header."""
    names = [split_column_format(column)[0] for column in (options.weight, options.time) if column]
    return len(row) > 2 and any(
        (index := find_column(row, name)) is not None
        and (not name.isdecimal() or detect_attribute_name(row[index]))
        for name in names
    )


def locate_attribute_columns(cells: StringTable, options: EdgeOptions) -> dict[str, int]:
    """Return the column index of each of ``weight`` and ``time`` that is requested and present."""
    indices = {} if cells.weight_column is None else {"weight": cells.weight_column}
    for attribute in ATTRIBUTE_NAMES:
        if (column := getattr(options, attribute)) is None:
            continue
        if (index := find_column(cells.header, name := split_column_format(column)[0])) is not None:
            indices[attribute] = index
        elif attribute not in options.inherited:
            available = ", ".join(filter(None, cells.header)) or f"1 to {len(cells.header)}"
            raise PygkgeError(
                f"{cells.name}: there is no column {name!r} for --{attribute}; it has {available:.300}"
            )
    return indices


def read_attribute_columns(
    cells: StringTable, indices: dict[str, int], options: EdgeOptions
) -> dict[str, np.ndarray]:
    """Return ``[rows]`` arrays: float64 ``weight`` and ``time``, and boolean ``is_undirected``, if present.

    Blank cells are NaN. Dates become seconds since 1970 in UTC; numeric times are kept as they are.
    """
    arrays = {
        attribute: parse_attribute_column(cells, index, attribute, getattr(options, attribute) or "")
        for attribute, index in indices.items()
    }
    if cells.is_undirected:
        arrays["is_undirected"] = np.ones(len(cells.row_numbers), bool)
    for index in find_columns(cells.header, "type edgetype direction"):
        values = pc.unique(cells.column(index))[:_SAMPLE_SIZE].to_pylist()
        spellings = {value: (value or "").strip().lower() for value in values}
        if "undirected" in spellings.values() and {*spellings.values()} <= {"undirected", "directed", ""}:
            undirected = [value for value, spelling in spellings.items() if spelling == "undirected"]
            arrays["is_undirected"] = pc.is_in(cells.column(index), pa.array(undirected)).to_numpy()
    return arrays


def detect_attribute_columns(cells: StringTable, used: Collection[int | None]) -> dict[str, int]:
    """Return the index of the first evident ``weight`` and ``time`` column outside ``used``."""
    indices: dict[str, int] = {}
    for index, header in enumerate(cells.header):
        if index in used or not (detect_attribute_name(header) or cells.delimiter):
            continue
        values = [value.strip() for value in cells.column(index)[:_SAMPLE_SIZE].to_pylist() if value]
        if not values:
            continue
        has_digits = 2 * sum(bool(re.search(r"\d", value)) for value in values) > len(values)
        attribute = "time" if all(map(_ISO_DATE.fullmatch, values)) else detect_attribute_name(header)
        if attribute and has_digits:
            indices.setdefault(attribute, index)
    return indices


def detect_attribute_name(header: str) -> str | None:
    """Return ``weight`` or ``time`` if ``header`` is a usual name for that attribute."""
    patterns = {"time": _TIME_HEADER, "weight": _WEIGHT_HEADER}
    return next(
        (name for name, pattern in patterns.items() if pattern.fullmatch(normalize_header(header))), None
    )


def count_negative_values(cells: StringTable, index: int) -> int:
    """Return the number of negative numbers in the column at ``index``."""
    is_negative = pc.match_substring_regex(cells.column(index), "^\\s*[-\u2212][0.,]*[1-9]")
    return pc.sum(is_negative, min_count=0).as_py()


def parse_attribute_column(cells: StringTable, index: int, attribute: str, option: str) -> np.ndarray:
    """Return the column at ``index`` as float64 values of ``attribute``. ``option`` may end in a format."""
    column, column_format = cells.column(index), split_column_format(option)[1]
    column = pc.utf8_trim_whitespace(pc.if_else(is_blank(column), None, column))
    if column_format is None:
        with suppress(pa.ArrowInvalid):
            numbers = column.cast(pa.float64()).to_numpy()
            return np.where(np.isfinite(numbers), numbers, np.nan)
    texts = column.to_pandas()
    if attribute == "time":
        with suppress(ValueError):
            dates = pd.to_datetime(texts, format="ISO8601", utc=True).dt.tz_localize(None)
            return (dates.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    # The slow parser reads decimal commas and other date formats, and reports the first invalid cell.
    name = cells.header[index] or str(index + 1)
    column_format = column_format or ("date" if attribute == "time" else None)
    parsed = read_numbers(name, texts.dropna(), column_format, cells.format_location, True, f"--{attribute}")[
        0
    ]
    if attribute == "time" and column_format not in ("number", "decimal-comma"):
        parsed[:] = _convert_years_to_seconds(parsed.to_numpy())
    return parsed.reindex(texts.index).to_numpy(float)


def _convert_years_to_seconds(years: np.ndarray) -> np.ndarray:
    whole_years = np.floor(years).astype(np.int64)
    start, end = (
        (whole_years - 1970 + offset).astype("datetime64[Y]").astype("datetime64[s]").astype(np.int64)
        for offset in (0, 1)
    )
    return np.round(start + (years - whole_years) * (end - start))
