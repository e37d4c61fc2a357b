"""Triples and queries as string labels, from any supported table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pygkge.data.edge_attributes import EdgeOptions
from pygkge.data.readers.attribute_columns import (
    detect_attribute_columns,
    has_attribute_header,
    locate_attribute_columns,
    read_attribute_columns,
)
from pygkge.data.readers.columns import ROLES, Columns, find_column_by_name, is_edge_header, parse_columns
from pygkge.data.readers.edges import TripleTable, extract_triples
from pygkge.data.readers.formats import SOURCE_ATTRIBUTE, read_table
from pygkge.data.readers.formats import Table as Table
from pygkge.data.readers.label_column import compute_false_mask
from pygkge.data.readers.nodes import separate_nodes
from pygkge.data.readers.source import MAX_LABEL_LENGTH, StringTable, is_blank
from pygkge.errors import PygkgeError
from pygkge.progress import log


def read_triples(
    source: Table,
    *,
    columns: Columns | None = None,
    encoding: str = "utf-8",
    options: EdgeOptions | None = None,
) -> pd.DataFrame:
    """Return the columns ``head``, ``relation`` and ``tail`` of every row, including those labelled false.

    ``options`` are a run's, whose weight and time columns the table may have.
    :func:`format_source_location` gives a row's location in ``source``.
    """
    edges, _ = read_edges(source, columns, encoding, options=_select_named_columns(options))
    return _build_frame(edges.table, edges.cells)


def read_labeled_triples(
    source: Table,
    *,
    columns: Columns | None = None,
    encoding: str = "utf-8",
    options: EdgeOptions | None = None,
) -> pd.DataFrame:
    """Like :func:`read_triples`, with the boolean column ``label``: whether the triple is true.

    Rows whose weight is below ``options.min_weight`` are dropped.
    """
    edges, _ = read_edges(source, columns, encoding, options=_select_named_columns(options))
    frame = _build_frame(edges.table, edges.cells).assign(label=~edges.is_false)
    if options and options.min_weight is not None and "weight" in edges.attributes:
        return frame[~(edges.attributes["weight"] < options.min_weight)]
    return frame


def read_decisions(source: Table, *, encoding: str = "utf-8") -> pd.DataFrame:
    """Like :func:`read_labeled_triples`, but require a label column, and skip the rows where it is blank."""
    edges, _ = read_edges(source, None, encoding)
    cells, (*triple_indices, index) = edges.cells, edges.column_indices
    if index is None:  # Detection ignores a column that has no recognised false value.
        index = find_column_by_name(cells.header, "label")
    if index is None:
        raise PygkgeError(f"{cells.name}: decisions need a column 'label', with the values true or false")
    is_true = ~compute_false_mask(cells, triple_indices, index)
    is_undecided = is_blank(cells.column(index)).to_numpy()
    if is_undecided.all():
        raise PygkgeError(f"{cells.name}: every label is blank; expected true or false")
    if is_undecided.any():
        log.warning("%s: rows skipped because their label is blank: %d", cells.name, is_undecided.sum())
    return _build_frame(edges.table, cells).assign(label=is_true)[~is_undecided]


def _select_named_columns(options: EdgeOptions | None) -> EdgeOptions:
    """Return the weight and time columns as optional ones. A column number applies only to its own file."""
    columns = (options.weight, options.time) if options else (None, None)
    weight, time = (None if column is None or column.isdecimal() else column for column in columns)
    return EdgeOptions(weight=weight, time=time, inherited=("weight", "time"))


def read_queries(source: Table, *, columns: Columns | None = None, encoding: str = "utf-8") -> pd.DataFrame:
    """Like :func:`read_triples`, but one cell of each row is blank or ``?``, and is returned as missing."""
    edges, _ = read_edges(source, columns, encoding, is_query_table=True)
    labels = edges.table.columns
    blank_masks = [pc.or_kleene(is_blank(c), pc.equal(pc.utf8_trim_whitespace(c), "?")) for c in labels]
    count = np.sum([mask.to_numpy() for mask in blank_masks], axis=0)
    for row in np.flatnonzero(count != 1)[:1]:
        rule = "a query leaves one of head, relation and tail blank or '?'"
        raise PygkgeError(f"{edges.cells.format_location(row)}: {rule}; this row has {count[row]} blank")
    labels = [pc.if_else(mask, None, column) for mask, column in zip(blank_masks, labels, strict=True)]
    return _build_frame(pa.table(labels, names=ROLES), edges.cells)


def format_source_location(frame: pd.DataFrame, row: int) -> str:
    """Return a location such as ``facts.csv, line 7`` for position ``row`` of a frame read here."""
    return "{}, {} {}".format(*frame.attrs[SOURCE_ATTRIBUTE], frame.index[row])


def read_edges(
    source: Table,
    columns: Columns | None,
    encoding: str,
    is_query_table: bool = False,
    options: EdgeOptions | None = None,
    is_graph: bool = False,
) -> tuple[TripleTable, StringTable | None]:
    """Return a table's triples with their attributes, and its node rows if it has any.

    Args:
        is_query_table: Whether the rows are queries, which have blank cells.
        options: Names the weight and time columns, and says whether to skip incomplete rows.
        is_graph: Whether the table is loaded as a graph, so that errors can suggest ``--skip-incomplete``.
    """
    requested, options = parse_columns(columns), options or EdgeOptions()
    if requested and not is_query_table and not (requested[0] and requested[2]):
        raise PygkgeError(f"--columns is {columns!r}; expected both a head and a tail column")

    def is_header(row: list[str], rows_below: list[list[str]]) -> bool:
        return has_attribute_header(options, row) or is_edge_header(
            requested, is_query_table, row, rows_below
        )

    cells, nodes = separate_nodes(read_table(source, encoding, is_header, bool(requested)))
    indices = locate_attribute_columns(cells, options)
    reserved = {*indices.values()}
    if reserved:  # Also reserve the other attribute's column, if a head and a tail column remain.
        detected = reserved | {*detect_attribute_columns(cells, reserved).values()}
        reserved = detected if len(detected) + 2 <= len(cells.header) else reserved
    edges = extract_triples(cells, requested, is_query_table, reserved)
    if not is_query_table:
        edges = _drop_incomplete_rows(edges, options.skip_incomplete, is_graph)
        cells = edges.cells
    for attribute, index in indices.items():
        if index in edges.column_indices:
            raise PygkgeError(f"{cells.name}: --{attribute} and --columns both select column {index + 1}")
    edges = replace(
        edges, attribute_columns=indices, attributes=read_attribute_columns(cells, indices, options)
    )
    table = edges.table
    for row, role in _find_first_row(
        {r: pc.greater(pc.utf8_length(table[r]), MAX_LABEL_LENGTH) for r in ROLES}
    ):
        raise PygkgeError(
            f"{cells.format_location(row)}: the {role} is over the limit of {MAX_LABEL_LENGTH:,} characters"
        )
    padding_masks = {r: pc.or_(pc.starts_with(table[r], " "), pc.ends_with(table[r], " ")) for r in ROLES}
    for row, role in _find_first_row(padding_masks):
        label = table[role][row].as_py()
        log.warning(
            "%s: the spaces around %r are kept as part of the label", cells.format_location(row), label[:60]
        )
    return edges, nodes


def _drop_incomplete_rows(edges: TripleTable, should_skip: bool | None, is_graph: bool) -> TripleTable:
    """Raise if any head, relation or tail is empty, or drop those rows if ``should_skip``."""
    cells, masks = edges.cells, {role: is_blank(edges.table[role]) for role in ROLES}
    for row, role in _find_first_row(masks):
        is_complete = ~np.logical_or.reduce([mask.to_numpy() for mask in masks.values()])
        count = f"{(~is_complete).sum():,} of {len(is_complete):,} rows"
        if not should_skip:
            hint = ". To drop them, pass --skip-incomplete" * is_graph
            hint += ". If this line is a title, add a header line below it" * (
                row == 0 and not any(cells.header)
            )
            raise PygkgeError(
                f"{cells.format_location(row)}: the {role} is empty; {count} are incomplete{hint}"
            )
        log.warning(
            "%s: the %s is empty; skipped the %s that are incomplete", cells.format_location(row), role, count
        )
        table, is_false = edges.table.filter(is_complete), edges.is_false[is_complete]
        return replace(edges, cells=cells.select_rows(is_complete), table=table, is_false=is_false)
    return edges


def _build_frame(table: pa.Table, cells: StringTable) -> pd.DataFrame:
    frame = table.to_pandas()
    frame.index, frame.attrs[SOURCE_ATTRIBUTE] = cells.row_numbers, (cells.name, cells.unit)
    return frame


def _find_first_row(masks: dict[str, pa.ChunkedArray]) -> list[tuple[int, str]]:
    """Return the first row at which any mask is true, with that mask's name, as a list of at most one."""
    return sorted((pc.index(m, True).as_py(), name) for name, m in masks.items() if pc.any(m).as_py())[:1]
