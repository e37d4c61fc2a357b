"""Selection of a table's head, relation and tail columns: from ``--columns``, the header, or their order."""

import re
from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pygkge.data.readers.columns import (
    HEADER_SUFFIXES,
    METADATA_HEADERS,
    find_column_by_name,
    find_columns,
    find_endpoint_columns,
    find_relation_columns,
    format_columns_option,
    get_header_stem,
    normalize_header,
)
from pygkge.data.readers.label_column import BOOLEAN_VALUES, detect_label_column, is_relation_sign
from pygkge.data.readers.source import StringTable, is_blank, sample_unique_values
from pygkge.errors import PygkgeError

_NON_RELATION_TYPES = {"", "directed", "undirected", "mixed", "node", "relationship"}
"""The values that Gephi and APOC store in a column named ``type``."""
_TEXT = re.compile(r"[^\W\d]{2}|^[^\W\d]")
_DATE = re.compile(r"^\s*((1[5-9]|2\d)\d\d(\.0|[-/.]\d\d?\b.*)?|\d\d?[-/.]\d\d?[-/.]\d{2,4}\b.*)?$")


def select_columns(
    cells: StringTable, requested: list[str], is_query_table: bool, reserved: Collection[int]
) -> tuple[list[int | None], bool]:
    """Return the head, relation, tail and label column indices, and whether only their order assigned them.

    Args:
        cells: The input table.
        requested: The result of ``parse_columns``. If it is empty, the columns are detected.
        is_query_table: Whether the rows are queries, so that the head or tail column may be absent.
        reserved: The indices of the weight and time columns, which detection skips.
    """
    masked = _mask_columns(cells, reserved)
    named = _resolve_requested(cells, requested) if requested else _detect_by_header(masked, is_query_table)
    indices = named or _detect_by_position(masked, is_query_table, reserved)
    if len(indices) == 3:
        indices = [*indices, detect_label_column(masked, indices)]
    for name in {cells.header[i] for i in indices if i is not None} - {""}:
        if cells.header.count(name) > 1 and (name in requested or not requested):
            raise PygkgeError(
                f"{cells.name}: two columns are named {name!r}. Pass --columns with column numbers"
            )
    return indices, not named or (cells.is_positional and not requested)


def _mask_columns(cells: StringTable, indices: Collection[int]) -> StringTable:
    """Return ``cells`` with the columns at ``indices`` unnamed and empty, so that no other index changes."""
    if not indices:
        return cells
    empty = pa.chunked_array([pa.nulls(len(cells.row_numbers), pa.string())])
    header = ["" if i in indices else name for i, name in enumerate(cells.header)]
    return replace(cells, header=header, column=lambda i: empty if i in indices else cells.column(i))


def _resolve_requested(cells: StringTable, requested: list[str]) -> list[int | None]:
    indices = [find_column_by_name(cells.header, name) for name in requested]
    missing = [name for name, i in zip(requested, indices, strict=True) if name and i is None]
    if not missing:
        return indices
    if not all(name.isdecimal() for name in requested if name):
        raise PygkgeError(
            f"{cells.name}: found no header with the --columns names {', '.join(map(repr, missing))}"
        )
    if not all(1 <= int(name) <= len(cells.header) for name in requested if name):
        raise PygkgeError(
            f"{cells.name}: --columns {','.join(requested)} is out of range; expected column numbers "
            f"from 1 to {len(cells.header)}"
        )
    return [int(name) - 1 if name else None for name in requested]


def _detect_by_position(
    cells: StringTable, is_query_table: bool, reserved: Collection[int]
) -> list[int | None]:
    has_header = any(cells.header)
    indices = [i for i, name in enumerate(cells.header) if (name or not has_header) and i not in reserved]
    for index in indices[::-1]:  # Drop a spreadsheet's empty margins.
        if len(indices) > 3 and sample_unique_values(cells, index) == {""}:
            indices.remove(index)
    match indices:
        case [head, tail] if not is_query_table:
            return [head, None, tail]
        case [head, relation, tail]:
            return [head, relation, tail]
        case [head, relation, tail, label] if sample_unique_values(cells, label) <= BOOLEAN_VALUES:
            return [head, relation, tail] if is_relation_sign(cells, relation, label) else [*indices]
    is_ragged = len(indices) > 3 and not has_header and "" in sample_unique_values(cells, indices[-1])
    hint = " (rewrite an adjacency list with one edge per line)" * is_ragged
    raise _create_detection_error(cells, f"found {len(indices)} columns and no recognised header{hint}")


def _detect_by_header(cells: StringTable, is_query_table: bool) -> list[int | None]:
    """Return the indices that the header names, or ``[]`` if it names none. Raise if it is ambiguous."""
    header, (heads, tails) = cells.header, find_endpoint_columns(cells.header)
    relations = [i for i in find_relation_columns(header) if is_query_table or _has_relations(cells, i)]
    head, relation, tail = indices = [next(iter(columns), None) for columns in (heads, relations, tails)]
    if head is None or tail is None:
        if is_query_table and indices.count(None) == 1:
            return indices
        if any(i not in (None, role) for role, i in enumerate(indices)) and len(header) > 2:
            raise _create_detection_error(cells, "the header does not name both the head and the tail")
        return []

    # Collect the other candidates for each role. Any alternative makes the header ambiguous.
    head_name, unrecognized = (
        normalize_header(header[head]),
        _find_unrecognized_columns(header, heads + tails),
    )
    if head_name == "source":  # It may hold the triple's provenance instead of its head.
        for i in (i for i in unrecognized if i < tail < head and i not in relations):
            has_more_values = len(sample_unique_values(cells, i)) > len(sample_unique_values(cells, head))
            if has_more_values and not _has_dates(cells, i):
                heads = [i, *heads]
                break
        pair = find_columns(header, "from to")
        if len(pair) == 2 and all(value[:1].isalpha() for value in sample_unique_values(cells, pair[0])):
            heads, tails = sorted([*heads, pair[0]]), sorted([*tails, pair[1]])
    if relation is not None:
        is_gephi = [normalize_header(header[i]) for i in relations[:2]] == ["type", "label"]
        relations = relations[: 1 + is_gephi]
    elif head_name[0] not in ":~":
        candidates = (i for i in unrecognized if head < i < tail or _has_text(cells, i))
        relations = [i for i in candidates if _has_relations(cells, i) and _has_categories(cells, i)]
    if len(heads) > 1 or len(tails) > 1 or relations not in ([], [relation]):
        first = format_columns_option(header, heads[0], next(iter(relations), None), tails[0])
        second = format_columns_option(
            header, heads[-1], None if relation is None else relations[-1], tails[-1]
        )
        raise PygkgeError(f"{cells.name}: the header is ambiguous. Pass {first} or {second}")
    if normalize_header(header[tail]) in ("to", "end") and _has_dates(cells, tail):
        cause = f"the columns {header[head]!r} and {header[tail]!r} contain dates, not entities"
        raise _create_detection_error(cells, cause)
    return indices


def _create_detection_error(cells: StringTable, cause: str) -> PygkgeError:
    names = [name or str(number) for number, name in enumerate(cells.header, 1)]
    hint = "" if any(cells.header) else ", by header name or, if the first row is data, by column number"
    return PygkgeError(
        f"{cells.name}: {cause}; use --columns to select head,relation,tail or head,tail from {names}{hint}"
    )


def _find_unrecognized_columns(header: list[str], endpoints: list[int]) -> list[int]:
    """Return the columns that are neither ``endpoints``, their properties (as ``head_type``) nor metadata."""
    suffixes = (*HEADER_SUFFIXES, "type", "category", "index", "labels")
    recognized = {get_header_stem(header[i]) + suffix for i in endpoints for suffix in suffixes}
    recognized |= {"", *METADATA_HEADERS}
    return [
        i for i, name in enumerate(header) if i not in endpoints and normalize_header(name) not in recognized
    ]


def _has_relations(cells: StringTable, index: int) -> bool:
    """Return false for a blank column, a ``type`` of edge directions, and a ``label`` of booleans."""
    name = normalize_header(cells.header[index])
    if name not in ("type", "label") or not len(cells.row_numbers):
        return not pc.all(is_blank(cells.column(index)), min_count=1).as_py()
    return not sample_unique_values(cells, index) <= (
        _NON_RELATION_TYPES if name == "type" else BOOLEAN_VALUES | {""}
    )


def _has_categories(cells: StringTable, index: int) -> bool:
    """Return false for booleans, and for descriptions or ids that differ in nearly every row."""
    values = cells.column(index).filter(pc.invert(is_blank(cells.column(index))))
    is_unique = len(values) >= 10 and len(pc.unique(values)) > 0.9 * len(values)
    return not is_unique and not sample_unique_values(cells, index) <= BOOLEAN_VALUES


def _has_text(cells: StringTable, index: int) -> bool:
    return all(map(_TEXT.search, sample_unique_values(cells, index) - {""}))


def _has_dates(cells: StringTable, index: int) -> bool:
    return bool(values := sample_unique_values(cells, index)) and all(map(_DATE.match, values))
