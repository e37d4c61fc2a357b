"""JSON Lines files and lists of dicts."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pygkge.data.readers.source import File, StringTable, check_cell_count, read_utf8, translate_read_errors
from pygkge.data.readers.strings import convert_to_strings, find_nested_cell
from pygkge.errors import PygkgeError

MAX_FIELD_COUNT = 1000
"""With more fields, the rare ones are dropped, since a nested field's keys may differ in every row."""


def read_json_lines(path: File, encoding: str) -> StringTable:
    """Read an object or an array from each line. Numbers keep the spelling that they have in the file."""
    records, decode = {}, json.JSONDecoder(parse_int=str, parse_float=str).decode
    text = read_utf8(path, encoding)
    check_cell_count(path, text.count(b","))
    if not text.strip():
        raise PygkgeError(f"{path} is empty")
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if line.strip():
                records[number] = decode(line.decode())
        except (ValueError, RecursionError) as error:
            raise PygkgeError(
                f"{path}, line {number}: invalid JSON: {getattr(error, 'msg', error)}"
            ) from None
    with translate_read_errors(path):
        return convert_records(records, str(path), "line")


def convert_records(records: Mapping[int, Any], name: str, unit: str) -> StringTable:
    """Convert dicts or lists, by their line or row number, to cells. Nested keys are joined by dots."""
    fields = defaultdict[str, dict[int, Any]](dict)
    for row, (number, record) in enumerate(records.items()):
        if not isinstance(record, Mapping | list):
            raise PygkgeError(f"{name}, {unit} {number}: expected an object or an array, not {record!r:.60}")
        for key, value in _flatten(dict(enumerate(record)) if isinstance(record, list) else record):
            fields[key][row] = value
    counts = sorted(map(len, fields.values()), reverse=True)
    cutoff = min(counts[MAX_FIELD_COUNT], len(records) // 2) if len(counts) > MAX_FIELD_COUNT else 0
    header = [key for key, values in fields.items() if len(values) > cutoff]
    columns = [pd.Series(fields[key], dtype=object) for key in header]
    strings: dict[int, pa.ChunkedArray] = {}

    def get_column(index: int) -> pa.ChunkedArray:
        if index not in strings:
            strings[index] = convert_to_strings(columns[index])
        positions = np.full(len(records), -1)
        positions[columns[index].index] = np.arange(len(columns[index]))
        return strings[index].take(pa.array(positions, mask=positions < 0))

    def find_nested_row(index: int) -> int | None:
        position = find_nested_cell(columns[index])
        return None if position is None else int(columns[index].index[position])

    return StringTable(
        name, header, get_column, np.array(list(records), int), unit, find_nested_row=find_nested_row
    )


def _flatten(record: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix[:200]}{key}.")
        else:
            yield f"{prefix[:200]}{key}", value
