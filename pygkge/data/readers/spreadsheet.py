"""The first sheet of an xlsx workbook."""

import csv
import io
import re
import zipfile
from dataclasses import replace
from itertools import islice
from typing import Any

from pygkge.data.readers import source
from pygkge.data.readers.delimited import IsHeader, read_delimited
from pygkge.data.readers.source import File, StringTable
from pygkge.errors import require_extra
from pygkge.progress import log

MAX_ROW_COUNT = 2**20
"""Excel's own limit."""
_SAMPLE_ROW_COUNT = 50
_GROUPED_NUMBER = re.compile(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*")


def read_spreadsheet(path: File, is_header: IsHeader) -> StringTable:
    """Read only the filled cells, since a stray blank one can make the sheet's declared range huge."""
    with require_extra("xlsx", f"{path}: reading xlsx"):
        import openpyxl
    content, rows, cell_count = io.BytesIO(source.read_bytes(path)), dict[int, list[Any]](), 0
    with source.translate_read_errors(path, KeyError, IndexError, SyntaxError, TypeError):
        source.check_size(path, sum(part.file_size for part in zipfile.ZipFile(content).infolist()))
        workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
        sheet = workbook.worksheets[0]
        sheet.reset_dimensions()
        for index, cells in enumerate(islice(sheet.iter_rows(), MAX_ROW_COUNT)):
            source.check_cell_count(path, cell_count := cell_count + len(cells))
            row = list(map(_get_value, cells))
            while row and not str(row[-1]).strip():
                row.pop()
            if row:
                rows[index] = row
    if len(workbook.sheetnames) > 1:
        log.warning("%s: read only the first of the sheets %s", path, ", ".join(workbook.sheetnames))

    width = max(map(len, islice(rows.values(), _SAMPLE_ROW_COUNT)), default=0)
    source.check_cell_count(path, width * len(rows))
    text, next_index = io.StringIO(), 0
    writer = csv.writer(text, lineterminator="\n")
    for index, row in rows.items():
        text.write("\n" * (index - next_index))
        writer.writerow(row + [""] * (width - len(row)))
        next_index = index + 1
    # A number that is stored as text has a locale's format, and 1.200 may be 1200.
    localized = {
        index
        for row in rows.values()
        for index, value in enumerate(row)
        if isinstance(value, str) and _GROUPED_NUMBER.fullmatch(value)
    }
    return replace(
        read_delimited(path, text.getvalue().encode(), is_header, ","), localized_columns=localized
    )


def _get_value(cell: Any) -> Any:
    if cell.value is None or cell.data_type == "e":
        return ""
    return int(cell.value) if isinstance(cell.value, float) and cell.value.is_integer() else cell.value
