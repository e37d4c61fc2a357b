"""Validation of a table whose head, relation and tail columns were assigned by their order alone."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pygkge.data.readers.attribute_columns import detect_attribute_name
from pygkge.data.readers.columns import (
    ROLES,
    find_endpoint_columns,
    find_relation_columns,
    format_columns_option,
    is_number,
    mask_digits,
)
from pygkge.data.readers.edges import TripleTable
from pygkge.data.readers.label_column import BOOLEAN_VALUES
from pygkge.errors import PygkgeError
from pygkge.progress import log

MAX_SAMPLE_ROWS, MAX_PAIR_CHECK_ROWS = 5_000, 50_000
_HEADER_HINT = "If it is a header, pass --columns with its names, in the order head,relation,tail"

type ColumnOrder = tuple[int | None, ...]
"""The position, among the three columns, of the head, the relation, the tail and optionally the label."""
type Layout = tuple[str, ColumnOrder]
"""The evidence against the order head, relation, tail, and the order that it suggests."""
_PAIRS, _RELATION_LAST, _RELATION_FIRST = (0, None, 1), (0, 2, 1), (1, 0, 2)


def validate_layout(edges: TripleTable, all_triples: pa.Table, known_relations: Collection[str] = ()) -> None:
    """Raise if the columns are evidently not head, relation and tail, or if a row may be a header.

    Args:
        edges: The table to check. Nothing is checked unless its columns are positional.
        all_triples: The triples of every split.
        known_relations: The relations of the graph that the table will be merged into.
    """
    cells, table = edges.cells, edges.table
    if not edges.is_positional or len(table) == 0:
        return
    sample = table.take(np.arange(len(table) > 1, len(table), len(table) // MAX_SAMPLE_ROWS + 1))
    head, middle, tail = columns = [set(column.to_pylist()) for column in sample.columns]
    first_row = [
        table[role][0].as_py() for role, i in zip(ROLES, edges.column_indices, strict=False) if i is not None
    ]
    header_score = 0 if any(cells.header) else _score_header(first_row, len(table), all_triples, columns)
    if edges.column_indices[1] is not None and 2 * len(middle.intersection(known_relations)) < len(middle):
        layout = _find_misplaced_column(head, middle, tail, len(sample))
        # A first column with few labels is the relation only if the other two share theirs.
        is_undecided = not layout or (layout[1] == _RELATION_FIRST and _compute_jaccard(middle, tail) < 0.5)
        if (
            is_undecided
            and 2 * len(table) > len(all_triples)
            and _has_value_column(edges, head, middle, tail)
        ):
            layout = "the third column looks like weights or times", _PAIRS
        if layout:
            raise _create_layout_error(edges, layout, first_row if header_score else ())
    if header_score > 1:
        raise _create_header_error(edges, 0, first_row)
    if header_score:
        log.warning(
            "%s: read %r as a triple. %s", cells.format_location(0), ",".join(first_row)[:60], _HEADER_HINT
        )
    if not any(cells.header):
        _check_undetected_header(edges)


def _create_layout_error(edges: TripleTable, layout: Layout, likely_header: Sequence[str]) -> PygkgeError:
    header, indices, (evidence, order) = edges.cells.header, edges.column_indices, layout
    if likely_header or edges.cells.is_positional:
        names = dict(zip(indices, likely_header, strict=False))
        header = [names.get(i, "") for i in range(len(header))]

    def format_option(order: ColumnOrder) -> str:
        return format_columns_option(header, *(None if i is None else indices[i] for i in order))

    alternatives: dict[ColumnOrder, str] = {
        _PAIRS: f"; if the third column is the relation, {format_option(_RELATION_LAST)}",
        _RELATION_LAST: f"; to ignore that column, {format_option(_PAIRS)}",
    }
    return PygkgeError(
        f"{edges.cells.name}: {evidence}. If so, pass {format_option(order)}{alternatives.get(order, '')}; "
        f"if the order is head, relation, tail, {format_option((0, 1, 2))}"
    )


def _create_header_error(edges: TripleTable, row: int, labels: Sequence[str]) -> PygkgeError:
    return PygkgeError(
        f"{edges.cells.format_location(row)}: cannot tell whether {','.join(labels)[:60]!r} is a header or "
        f"a triple. {_HEADER_HINT}; otherwise, with column numbers"
    )


def _score_header(
    first_row: list[str], row_count: int, all_triples: pa.Table, columns: list[set[str]]
) -> int:
    """Count the signs that ``first_row`` is a header: 0 unless its cells are words that no other row has."""
    patterns, are_words = (
        set(map(mask_digits, first_row)),
        all(re.match(r"[^\W\d]", cell) for cell in first_row),
    )
    if not are_words or any(mask_digits(label) in patterns for column in columns for label in column):
        return 0
    other_rows = all_triples.filter((pc.field("head") != first_row[0]) | (pc.field("tail") != first_row[-1]))
    if any(pc.any(pc.is_in(column, pa.array(first_row))).as_py() for column in other_rows.columns):
        return 0
    names = [cell for cell in first_row if len(cell) > 1]
    role_count = sum(map(bool, (*find_endpoint_columns(names), find_relation_columns(names))))
    min_unique_count = min(map(len, columns if len(first_row) == 3 else columns[::2]))
    has_repeated_labels = 2 * min_unique_count < min(row_count, MAX_SAMPLE_ROWS)
    return role_count + has_repeated_labels + all(map(is_number, columns[0] | columns[2]))


def _check_undetected_header(edges: TripleTable) -> None:
    """Raise for a header that follows another line, or whose relation cell is also a relation."""
    rows = list(zip(*edges.table[:50].to_pydict().values(), strict=True))
    for row, labels in enumerate(rows):
        is_candidate = row == 0 or sum(other[1] == labels[1] for other in rows) == 1
        if is_candidate and find_relation_columns(labels) and all(find_endpoint_columns(labels)):
            raise _create_header_error(edges, row, labels)


def _compute_jaccard(a: set[str], b: set[str]) -> float:
    return len(a & b) / len(a | b)


def _find_misplaced_column(head: set[str], middle: set[str], tail: set[str], row_count: int) -> Layout | None:
    def is_relation(column: set[str], endpoint: set[str]) -> bool:
        """``middle`` has more labels than ``column``: far more, or with more overlap with ``endpoint``."""
        has_far_fewer = len(middle) >= 4 * max(len(column), 2) and not column & endpoint
        overlaps = (
            _compute_jaccard(middle, endpoint) > _compute_jaccard(column, endpoint) and len(middle) >= 4
        )
        return len(column) < len(middle) and 2 * len(column) <= row_count and (overlaps or has_far_fewer)

    if is_relation(tail, head):
        if {label.lower() for label in tail} <= BOOLEAN_VALUES and len(tail) == 2:
            return "the third column looks like true/false labels", (*_PAIRS, 2)
        if all(map(is_number, tail)):
            return "the third column looks like weights", _PAIRS
        return "the third column looks like the relation", _RELATION_LAST
    if len(head) > 1 and is_relation(head, tail):
        return "the first column looks like the relation", _RELATION_FIRST
    if len(middle) >= 4 and _compute_jaccard(head, middle) >= max(0.5, 2 * _compute_jaccard(head, tail)):
        return "the first two columns look like head and tail", _PAIRS
    return None


def _has_value_column(edges: TripleTable, head: set[str], middle: set[str], tail: set[str]) -> bool:
    """Return whether the rows are two ids and a number, and not triples whose entities are numbers."""
    if not all(map(is_number, tail)):
        return False
    if detect_attribute_name(edges.cells.header[edges.column_indices[2] or 0]):
        return True
    if len(middle) < 2 or _compute_jaccard(head, tail) >= 0.8:
        return False
    has_numeric_heads = all(map(is_number, head))
    if any("." in label for label in tail):
        return not (has_numeric_heads and any("." in label for label in head))
    if has_numeric_heads and min(map(float, tail)) > max(1e7, 10 * max(map(float, head))):  # Timestamps.
        return True
    if len(middle) >= 10 and 2 * len(middle) > len(head):  # Too many relations.
        return True
    # Triples repeat some (head, relation); a table of pairs gives each pair one value.
    rows = edges.table[:MAX_PAIR_CHECK_ROWS].to_pandas().drop_duplicates()
    row_counts = rows["head"].value_counts()
    expected_repeats = (row_counts * (row_counts - 1) / 2).sum() / rows["relation"].nunique()
    return len(middle) >= 10 and expected_repeats >= 5 and not rows.duplicated(["head", "relation"]).any()
