"""Node tables: detection of the id, type and name columns."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pygkge.data.readers.columns import (
    find_column,
    find_column_by_name,
    find_columns,
    find_endpoint_columns,
    normalize_header,
)
from pygkge.data.readers.edges import add_type_prefixes, parse_id_space
from pygkge.data.readers.source import StringTable, is_blank
from pygkge.errors import PygkgeError
from pygkge.progress import log

ID_HEADERS = ":id ~id id nodeid entityid identifier iri uri curie node entity"
_TYPE_HEADERS = ":label ~label labels nodetype entitytype category type kind"
_SUMMARY_LABEL = r"(?i)^\s*((\S+ )?(sub)?totals?|sum|average|mean|gesamt|summe):?\s*$"
_NAME_HEADERS = "name nodename entityname displayname title label"


@dataclass(frozen=True)
class NodeTable:
    """The nodes of one input table, with the columns that they were read from."""

    cells: StringTable
    """The whole table, whose other columns are the nodes' attributes."""
    frame: pd.DataFrame
    """Each row's ``label``, ``name`` and ``type``; empty where there is none."""
    description: str
    """The selected columns, for the log."""
    columns: dict[str, str]
    """The headers of its ``id`` and ``name`` columns, where it has them."""
    type_header: str = ""
    """The header of its node type column, if it has one."""


def is_node_header(names: list[str], cells: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether the row ``cells`` contains one of ``names``, or a usual id or name header."""
    is_title = bool(rows_below) and sum(map(bool, cells)) == 1 < sum(map(bool, rows_below[-1]))
    has_name = any(not name.isdecimal() and find_column_by_name(cells, name) is not None for name in names)
    return not is_title and (has_name or bool(find_columns(cells, f"{ID_HEADERS} {_NAME_HEADERS}")))


def separate_nodes(cells: StringTable) -> tuple[StringTable, StringTable | None]:
    """Return the edge rows and the node rows of a table that may have both, as Neo4j's APOC export does."""
    if cells.node_table is not None:
        return cells, cells.node_table
    if not find_columns(cells.header, ":label labels") or not all(
        endpoints := find_endpoint_columns(cells.header)
    ):
        return cells, None
    is_node = np.logical_and.reduce([is_blank(cells.column(end[0])).to_numpy() for end in endpoints])
    return cells.select_rows(~is_node), cells.select_rows(is_node) if is_node.any() else None


def extract_nodes(
    cells: StringTable, name: str | None, entities: list[str], id_headers: list[str]
) -> NodeTable:
    """Return the label, name and type of each node in ``cells``, without summary rows such as ``Total``.

    Args:
        name: The display name column. By default it is detected.
        entities: The labels that the edges use. The id column is the one that contains them.
        id_headers: Headers that identify the id column directly, for new nodes that are in no edge.
    """
    type_index = next(iter(find_columns(cells.header, _TYPE_HEADERS)), None)
    types = _read_texts(cells, type_index).map(_parse_first_type)
    prefixes = pa.chunked_array([types.tolist()], pa.string())
    column, labels = _find_ids_by_header(cells, prefixes, entities, id_headers) or _find_ids_by_content(
        cells, prefixes, entities
    )
    is_summary = (
        pc.match_substring_regex(cells.column(column), _SUMMARY_LABEL).fill_null(False).to_numpy().copy()
    )
    if is_summary.any():
        is_summary &= ~pc.is_in(labels, pa.array(entities, labels.type)).to_numpy()
    for row in np.flatnonzero(is_summary)[:1]:
        log.warning(
            "%s: skipped %d summary rows, such as %r",
            cells.format_location(row),
            is_summary.sum(),
            labels[row].as_py(),
        )
        return extract_nodes(cells.select_rows(~is_summary), name, entities, id_headers)
    for row in np.flatnonzero(is_blank(labels).to_numpy())[:1]:
        raise PygkgeError(f"{cells.format_location(row)}: the node's id is empty")
    if not any(cells.header) and name is None and labels[0].as_py() not in entities:
        raise PygkgeError(
            f"{cells.format_location(0)}: cannot tell whether this row is a header or a node. "
            "Pass --name with a column name or number"
        )

    name_index = _find_name_column(cells, name, column)
    types = types.where(types != "", parse_id_space(cells.header[column]))
    frame = pd.DataFrame({"label": labels.to_pylist(), "name": _read_texts(cells, name_index), "type": types})
    indices = {"id": column, "name": name_index, "type": type_index}
    parts = (
        f"{role} = {cells.header[i] or f'column {i + 1}'}" for role, i in indices.items() if i is not None
    )
    headers = {role: cells.header[i] for role in ("id", "name") if (i := indices[role]) is not None}
    return NodeTable(
        cells,
        frame,
        ", ".join(parts),
        {role: text for role, text in headers.items() if text},
        "" if type_index is None else cells.header[type_index],
    )


def _find_ids_by_header(
    cells: StringTable, types: pa.ChunkedArray, entities: list[str], id_headers: list[str]
) -> tuple[int, pa.ChunkedArray] | None:
    for column in find_columns(cells.header, map(normalize_header, id_headers)):
        labels, id_space = cells.column(column), parse_id_space(cells.header[column])
        is_typed = "::" in entities[0] if entities else bool(id_space)
        return column, add_type_prefixes(labels, id_space or types) if is_typed else labels
    if not entities:
        raise PygkgeError(f"{cells.name}: found no id column; without edges, it needs a header such as 'id'")
    return None


def _find_ids_by_content(
    cells: StringTable, types: pa.ChunkedArray, entities: list[str]
) -> tuple[int, pa.ChunkedArray]:
    """Return the id column's index, and its labels as in ``entities``: with or without ``Type::``."""
    entity_labels = pa.array(entities, pa.large_string())

    def find_best_match(columns: Iterable[int]) -> tuple[int, int, pa.ChunkedArray | None]:
        candidates = [
            (pc.sum(pc.is_in(entity_labels, labels.cast(pa.large_string()))).as_py(), i, labels)
            for i in columns
            for labels in (
                add_type_prefixes(cells.column(i), parse_id_space(cells.header[i]) or types),
                cells.column(i),
            )
        ]
        return max(candidates, key=lambda candidate: candidate[0], default=(0, 0, None))

    typed_columns = [i for i, header in enumerate(cells.header) if parse_id_space(header)]
    count, column, labels = find_best_match(find_columns(cells.header, ID_HEADERS) + typed_columns)
    if 2 * count < len(entities) and not (column in typed_columns and "::" in entities[0]):
        if (other := find_best_match(range(len(cells.header))))[0] > 2 * count:
            count, column, labels = other
        if count == 0:
            raise PygkgeError(
                f"{cells.name}: no column holds the ids that the edges use, such as {entities[0]!r}"
            )
    return column, labels


def _find_name_column(cells: StringTable, name: str | None, id_column: int) -> int | None:
    if name is None:
        if cells.header == ["", ""]:
            return 1 - id_column
        return next(iter(find_columns(cells.header, _NAME_HEADERS)), None)
    if (column := find_column(cells.header, name)) is not None:
        return column
    available = ", ".join(cells.header) if any(cells.header) else f"1 to {len(cells.header)}"
    raise PygkgeError(f"{cells.name}: there is no column {name!r} for --name; its columns are {available}")


def _read_texts(cells: StringTable, column: int | None) -> pd.Series:
    if column is None:
        return pd.Series([""] * len(cells.row_numbers), dtype=object)
    texts = cells.column(column).to_pylist()  # NFC is the form that keyboards type.
    return pd.Series([unicodedata.normalize("NFC", text or "").strip() for text in texts], dtype=object)


def _parse_first_type(text: str) -> str:
    """Return the first type of ``:A:B``, ``A;B``, ``biolink:A|biolink:B`` or a list."""
    return re.split("[;|:]" if text[:1] == ":" else "[;|']", text.lstrip(":['"))[0].rstrip("]")
