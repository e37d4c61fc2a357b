"""Delimited text files (CSV, TSV, SIF). Two rules, applied to the first lines, determine the layout.

The delimiter is the tab if half of the lines have one; else the comma, semicolon or bar that gives the
most lines the same number of cells; else spaces. The header is a line that the caller recognises, with
only titles and comments above it.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pygkge.data.readers.columns import ROLES
from pygkge.data.readers.source import MAX_LABEL_LENGTH, File, StringTable, check_text_size, is_blank
from pygkge.errors import PygkgeError
from pygkge.progress import log

_SAMPLE_LINE_COUNT = 50
_COMMENT = re.compile(r"[#%]+(\s|$)")

IsHeader = Callable[[list[str], list[list[str]]], bool]
"""Returns whether a row is the header, given the rows that follow it."""


def read_sif(path: File, text: bytes, is_header: IsHeader) -> StringTable | None:
    """Read Cytoscape's SIF: a head, a relation and any number of tails. ``None`` if it has a header."""
    delimiter = "\t" if b"\t" in text else None
    labels, line_numbers = list[str](), list[int]()
    for number, line in enumerate(_iterate_lines(text), 1):
        cells = line.rstrip().split(delimiter)
        if not line_numbers and len(cells) > 2 and is_header(cells, []):
            return None
        if len(cells) > 1 and not _COMMENT.match(line):  # One cell is a node without edges.
            for tail in cells[2:] or [""]:
                labels += *cells[:2], tail
                line_numbers.append(number)
    table = pa.table([pa.array(labels[i::3], pa.string()) for i in range(3)], names=ROLES)
    return StringTable(str(path), list(ROLES), table.column, np.array(line_numbers), "line")


def read_delimited(
    path: File,
    text: bytes,
    is_header: IsHeader,
    delimiter: str | None = None,
    drops_extra_cells: bool = False,
) -> StringTable:
    """Read a delimited table from the UTF-8 ``text`` of ``path``, skipping titles, comments and blank rows.

    Args:
        is_header: The predicate that recognises the header row.
        delimiter: The cell delimiter. By default it is detected.
        drops_extra_cells: Whether, without a header, rows longer than the first are truncated.
    """
    name = str(path)
    lines = (
        (number, line) for number, line in enumerate(_iterate_lines(text), 1) if line.strip('\t\r\n ,;"')
    )
    first_lines = dict(islice(lines, 20 * _SAMPLE_LINE_COUNT))
    data_lines = [line for line in first_lines.values() if not _COMMENT.match(line)][:_SAMPLE_LINE_COUNT]
    if not data_lines:
        return StringTable(name, ["", "", ""], lambda _: pa.chunked_array([], pa.string()), np.empty(0))
    if "\0" in data_lines[0]:
        raise PygkgeError(
            f"{name}, line {min(first_lines)}: not text (found a NUL byte). For UTF-16, pass --encoding"
        )
    delimiter = delimiter or _detect_delimiter(f"{name}, line {min(first_lines)}", data_lines, is_header)
    rows = {number: _split_line(line, delimiter) for number, line in first_lines.items()}
    start, has_header = _find_table_start(first_lines, rows, is_header)
    first_row = rows[start]
    skipped = [
        row for number, row in rows.items() if number < start and len(row) == len(first_row) and all(row)
    ]
    if skipped and (has_header or (delimiter != " " and len(first_row) > 2)):
        log.warning("%s, line %d: skipped the lines above it as titles or comments", name, start)
    if delimiter != "\t" and _has_space_after_delimiter(first_row):
        delimiter += " "
    if delimiter == "\t" and all(cell[:1] == cell[-1:] == '"' for cell in first_row):
        log.warning(
            "%s: quotes are literal characters in a tab-separated file, so they stay in the labels", name
        )
    layout = (text, delimiter, start, len(first_row))
    check_text_size(path, text, len(first_row), delimiter[0])
    table, line_numbers = _parse_regular(*layout) or _parse_irregular(
        name, *layout, drops_extra_cells and not has_header
    )

    row_mask = ~np.logical_and.reduce([is_blank(column).to_numpy() for column in table.columns])
    if has_header:  # Concatenated files repeat their header.
        is_header_copy = np.logical_and.reduce([pc.equal(c, c[0]).to_numpy() for c in table.columns])
        for number in line_numbers[is_header_copy][1:2]:
            log.warning("%s, line %d: skipped a repeated header", name, number)
        row_mask &= ~is_header_copy
    header = [cell.strip() if has_header else "" for cell in first_row]
    table = table if row_mask.all() else table.filter(row_mask)
    localized = range(len(header) if delimiter[0] == ";" else 0)
    return StringTable(
        name,
        header,
        table.column,
        line_numbers[row_mask],
        "line",
        delimiter=delimiter[0],
        localized_columns=localized,
    )


def _detect_delimiter(location: str, lines: list[str], is_header: IsHeader) -> str:
    def score_delimiter(delimiter: str) -> tuple[bool, int]:
        widths = Counter(width for line in lines if (width := len(_split_line(line, delimiter))) > 1)
        if 2 * widths.total() < len(lines):
            return False, 0
        return max((width > 2 and 2 * count >= len(lines), count) for width, count in widths.items())

    if score_delimiter("\t")[1]:
        return "\t"
    best, second, _ = sorted(",;|", key=score_delimiter, reverse=True)
    if score_delimiter(best)[1] and score_delimiter(best) == score_delimiter(second) and second == ";":
        raise PygkgeError(f"{location}: the delimiter is ambiguous (',' or ';'). Add a header line")
    # Where cells span lines, or there is one column, only the header shows the delimiter.
    by_header = (delimiter for delimiter in ",;\t" if is_header(_split_line(lines[0], delimiter), []))
    return best if score_delimiter(best)[1] else next(by_header, " ")


def _find_table_start(
    first_lines: dict[int, str], rows: dict[int, list[str]], is_header: IsHeader
) -> tuple[int, bool]:
    """Return the table's first line number, and whether that line is a header."""
    cells, first_data_line = list(rows.values()), None
    width = Counter(map(len, cells[-_SAMPLE_LINE_COUNT:][::-1])).most_common(1)[0][0]
    for index, (number, row) in enumerate(rows.items()):
        is_comment, below = _COMMENT.match(first_lines[number]), cells[index + 1 : index + _SAMPLE_LINE_COUNT]
        if (len(row) == width or not is_comment) and is_header(row, below):
            return number, True
        if is_comment and len(row) == width and row[0].strip("#% ") and _has_common_cell(row, below):
            return first_data_line or number, False  # Its first label only starts like a comment.
        filled_count = sum(bool(cell.strip()) for cell in row)
        if is_comment or (filled_count == 1 and re.match(r"[#%]|\d+\s*$", first_lines[number])):
            continue  # A comment, or a row count.
        first_data_line = first_data_line or number
        is_sentence = row[0].startswith("#") or (
            _has_space_after_delimiter(row) and not _has_space_after_delimiter(cells[-1])
        )
        if filled_count >= min(width, 3) and len(row) >= width and not is_sentence:
            break
    return first_data_line or min(first_lines), False


def _has_common_cell(row: list[str], rows_below: list[list[str]]) -> bool:
    cells = {cell for other in rows_below if not _COMMENT.match(other[0]) for cell in other}
    return any(cell.strip() and cell in cells for cell in row[1:])


def _has_space_after_delimiter(cells: list[str]) -> bool:
    """Return whether a space follows each delimiter, as in ``a, b, c``, and so is part of it."""
    return any(cells[1:]) and all(cell.startswith(" ") for cell in cells[1:] if cell)


def _iterate_lines(text: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="")


def _create_reader(lines: Iterable[str], delimiter: str, strict: bool) -> Any:
    """Return a ``csv.reader``. TSV has no quoting. A delimiter that ends in a space skips all spaces."""
    if delimiter == "\t":
        return csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    lines = map(str.strip, lines) if delimiter == " " else lines
    return csv.reader(lines, delimiter=delimiter[0], skipinitialspace=delimiter[-1] == " ", strict=strict)


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(_create_reader([line[: csv.field_size_limit()]], delimiter, strict=False))


def _parse_regular(text: bytes, delimiter: str, start: int, width: int) -> tuple[pa.Table, np.ndarray] | None:
    """Parse with Arrow (fast). Return ``None`` unless each line is one row of ``width`` cells."""
    quoted = delimiter != "\t" and b'"' in text
    if len(delimiter) > 1 or (delimiter == " " and any(s in text for s in (b'"', b"  ", b"\n ", b"\r "))):
        return None
    if quoted:  # Arrow accepts an unbalanced quote, and would merge the following rows into its cell.
        cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{delimiter}\r\n][^{delimiter}\r\n]*)?'
        grammar = rf"\A{cell}(?:[{delimiter}\r\n]{cell})*\z"
        if not pc.match_substring_regex(pa.scalar(text, pa.large_binary()), grammar).as_py():
            return None
    names = [str(i) for i in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(text),
            arrow_csv.ReadOptions(column_names=names, skip_rows=start - 1),
            arrow_csv.ParseOptions(delimiter=delimiter, quote_char=quoted and '"', ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return table, np.arange(len(table)) + start


def _parse_irregular(
    name: str, text: bytes, delimiter: str, start: int, width: int, drops_extra_cells: bool = False
) -> tuple[pa.Table, np.ndarray]:
    """Parse with Python's ``csv``, which reports each row's line. Short rows are padded with blanks."""
    reader = _create_reader(islice(_iterate_lines(text), start - 1, None), delimiter, strict=True)
    flat_cells: list[str] = []
    lines, line, long_lines = [], start, []
    try:
        for cells in reader:
            if len(cells) > width and any(map(str.strip, cells[width:])):
                long_lines.append(line)
                if not drops_extra_cells:
                    raise PygkgeError(
                        f"{name}, line {line}: expected {width} cells as on line {start}, found "
                        f"{len(cells)}. Check for a {delimiter[0]!r} inside a label, or a title line without "
                        "a header. Rewrite an adjacency list with one edge per line. To drop the extra "
                        "cells of a file without a header, pass --columns with column numbers"
                    )
            flat_cells += cells if len(cells) == width else (cells + [""] * width)[:width]
            lines.append(line)
            line = start + reader.line_num
    except csv.Error as error:
        cause = 'a quoted cell is not closed before its delimiter. Escape a quote inside it as ""'
        if "field limit" in str(error):
            cause = f"a cell is over the limit of {MAX_LABEL_LENGTH:,} characters, or a quote is never closed"
        raise PygkgeError(f"{name}, line {line}: {cause}") from None
    if long_lines:
        log.warning(
            "%s, line %d: dropped the cells after column %d, in %d rows",
            name,
            long_lines[0],
            width,
            len(long_lines),
        )
    table = pa.table({str(i): pa.array(flat_cells[i::width], pa.string()) for i in range(width)})
    return table, np.array(lines)
