"""Extraction of the triples and their true/false labels from a table of strings."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pygkge.data.readers.column_detection import select_columns
from pygkge.data.readers.columns import (
    ROLES,
    find_columns,
    find_endpoint_columns,
    get_header_stem,
    is_user_item_header,
    normalize_header,
)
from pygkge.data.readers.label_column import compute_false_mask
from pygkge.data.readers.source import StringTable, is_blank
from pygkge.errors import PygkgeError
from pygkge.progress import log

DEFAULT_RELATION = "linked_to"
"""The relation of a table without a relation column."""


@dataclass(frozen=True)
class TripleTable:
    """The triples of one input table, as strings, with the columns that they were read from."""

    cells: StringTable
    """The input table, with all of its columns."""
    column_indices: list[int | None]
    """The indices of the head, relation, tail and true/false label columns; ``None`` where absent."""
    table: pa.Table
    """The string columns ``head``, ``relation`` and ``tail``."""
    is_false: np.ndarray
    """The ``[rows]`` mask of the triples that are labelled false."""
    is_positional: bool
    """Whether the columns were assigned by their order alone."""
    typed_headers: dict[str, str] = field(default_factory=dict)
    """The header of "head" and of "tail" with its node type, as ``movieId(movie)``, where it has one."""
    has_user_item_ids: bool = False
    """Whether the head and tail columns hold the ids of users and of items."""
    attribute_columns: dict[str, int] = field(default_factory=dict)
    """The column index of "weight" and of "time", where they are read."""
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    """The result of ``read_attribute_columns``."""


def extract_triples(
    cells: StringTable, requested: list[str], is_query_table: bool = False, reserved: Collection[int] = ()
) -> TripleTable:
    """Return the triples of ``cells``, with ``Type::`` prefixed to the ids of typed columns.

    The arguments are those of :func:`select_columns`.
    """
    indices, is_positional = select_columns(cells, requested, is_query_table, reserved)
    for role, index in zip(ROLES, indices, strict=False):
        if index is not None and (row := cells.find_nested_row(index)) is not None:
            raise PygkgeError(
                f"{cells.format_location(row)}: the {role} is a list or an object; expected one value. "
                "Write one triple per row"
            )
    head, _, tail, label_column = indices
    row_count = len(cells.row_numbers)
    default = pa.repeat(pa.scalar(None if is_query_table else DEFAULT_RELATION, pa.string()), row_count)
    columns = [default if i is None else cells.column(i) for i in indices[:3]]
    typed_headers, has_user_item_ids = {}, False
    if head is not None and tail is not None:
        type_columns = [
            i for end in (head, tail) for i in _find_companion_columns(cells, end, "type nodetype")[:1]
        ]
        for role_index, index in ((0, head), (2, tail)):
            header = cells.header[index]
            id_space = parse_id_space(requested[role_index] if requested else "") or parse_id_space(header)
            if id_space and header and not parse_id_space(header):
                typed_headers[ROLES[role_index]] = f"{header}({id_space})"
            if id_space or len(type_columns) == 2:
                types = id_space or cells.column(type_columns[role_index // 2])
                columns[role_index] = add_type_prefixes(columns[role_index], types)
        is_ratings = is_user_item_header([cells.header[head], cells.header[tail]])
        has_user_item_ids = is_ratings and bool(reserved or not requested)
        if not is_query_table and not has_user_item_ids:
            _warn_about_shared_ids(cells, indices, columns)
    is_false = (
        np.zeros(row_count, bool)
        if label_column is None
        else compute_false_mask(cells, indices[:3], label_column)
    )
    table = pa.table(columns, names=ROLES)
    return TripleTable(cells, indices, table, is_false, is_positional, typed_headers, has_user_item_ids)


def parse_id_space(header: str) -> str:
    """Return the id space of a Neo4j-style header, as ``Baker`` for ``:START_ID(Baker)``, or ``""``."""
    return match[1] if (match := re.search(r"id\(([^)]+)\)", header, re.IGNORECASE)) else ""


def add_type_prefixes(ids: pa.ChunkedArray, types: pa.ChunkedArray | str) -> pa.ChunkedArray:
    """Return ``Type::id`` for each id. A blank type, and a blank, ``?`` or prefixed id, add no prefix."""
    ids, prefixes = ids.cast(pa.large_string()), pc.cast(types, pa.large_string())
    prefixed = pc.binary_join_element_wise(prefixes, ids, pa.scalar("::", pa.large_string()))
    is_unchanged = pc.or_kleene(is_blank(ids), pc.match_substring_regex(ids, r"^\s*\?\s*$|^[^:]+::"))
    return pc.if_else(pc.or_(is_unchanged, is_blank(prefixes)), ids, prefixed)


def read_display_names(edges: TripleTable, role: str) -> dict[str, str]:
    """Return the display name of each label of ``role``, from a column such as ``x_name`` beside ``x_id``."""
    for index in _find_companion_columns(edges.cells, edges.column_indices[ROLES.index(role)], "name"):
        if index not in edges.column_indices:
            table = pa.table({"label": edges.table[role], "name": edges.cells.column(index)})
            table = table.filter(pc.invert(is_blank(table["name"])))
            table = table.group_by(table.column_names, use_threads=False).aggregate([])
            return dict(zip(table["label"].to_pylist(), table["name"].to_pylist(), strict=True))
    return {}


def _find_companion_columns(cells: StringTable, index: int | None, suffixes: str) -> list[int]:
    """Return the columns whose header is the stem of column ``index`` plus one of the ``suffixes``."""
    stem = "" if index is None else get_header_stem(cells.header[index])
    return find_columns(cells.header, [stem + suffix for suffix in suffixes.split() if stem])


def _warn_about_shared_ids(
    cells: StringTable, indices: list[int | None], columns: list[pa.ChunkedArray]
) -> None:
    """``user_id`` 1 and ``film_id`` 1 are two entities, but ``follower_id`` 1 and ``leader_id`` 1 are one."""
    head, relation, tail = ("" if i is None else cells.header[i] for i in indices[:3])
    are_ids = all(normalize_header(header).endswith("id") for header in (head, tail))
    is_ambiguous = are_ids and not any(find_endpoint_columns([head, tail]))
    if is_ambiguous and pc.any(pc.is_in(columns[0], pc.unique(columns[2]))).as_py():
        log.warning(
            "%s: equal ids in the columns %r and %r are read as one entity. If they have different "
            "node types, pass `--columns '%s'`",
            *(cells.name, head, tail),
            f"{head}({get_header_stem(head)}),{relation},{tail}({get_header_stem(tail)})",
        )
