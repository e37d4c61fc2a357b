"""Dispatch from an input's type or file extension to its reader."""

import os
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import dataset

from pygkge.data.readers import source
from pygkge.data.readers.columns import ROLES
from pygkge.data.readers.delimited import IsHeader, read_delimited, read_sif
from pygkge.data.readers.graph_formats import (
    NETWORKX_FORMATS,
    convert_networkx_graph,
    is_networkx_graph,
    read_matrix_market,
    read_networkx_file,
)
from pygkge.data.readers.rdf import RDF_FORMATS, read_rdf
from pygkge.data.readers.records import convert_records, read_json_lines
from pygkge.data.readers.source import File, StringTable
from pygkge.data.readers.spreadsheet import read_spreadsheet
from pygkge.data.readers.strings import convert_to_strings, find_nested_cell
from pygkge.errors import PygkgeError
from pygkge.files import record_input

type Table = (
    str | os.PathLike[str] | zipfile.Path | pd.DataFrame | Iterable[Sequence[object] | Mapping[str, object]]
)

SOURCE_ATTRIBUTE = "pygkge_source"
"""The ``DataFrame.attrs`` key of the source's name and the unit (such as line) of the frame's index."""
_UNSUPPORTED_EXTENSIONS = (
    ".xls .ods .json .xml .tar .tgz .zip .zst .pt .pth .pkl .pickle .npy .npz .feather .arrow .h5 .sqlite .db"
)
_SUPPORTED_FORMATS = "TSV, CSV, Parquet, JSON Lines, xlsx, RDF or GraphML"
_SIGNATURES = {
    r"(<\S*>|_:\S+)\s+<\S*>\s+.*\s\.\s*$": "N-Triples; use the extension .nt, or .nq for N-Quads",
    r"(@prefix|PREFIX)\s+\S*:\s*<|(@base|BASE)\s+<": "Turtle; use the extension .ttl",
    r'\{\s*"[^"]*"\s*:': "JSON; for one object per line, use the extension .jsonl",
    r"<\?xml|<!DOCTYPE|<html": "XML or HTML; for RDF/XML, use the extension .rdf",
    r"format-version:|\[Term]\s*$": "OBO; use the ontology's OWL edition",
    r"(?i:\*(vertices|network)\b)": f"Pajek; convert it to {_SUPPORTED_FORMATS}",
    r"(strict\s+)?(di)?graph\b[^,;\t]*\{": f"Graphviz DOT; convert it to {_SUPPORTED_FORMATS}",
    r"version https://git-lfs": "a Git LFS pointer; fetch the data with git lfs pull",
}
"""Patterns for the first line of formats that ``read_delimited`` would misread."""


def read_table(table: Table, encoding: str, is_header: IsHeader, has_columns: bool = False) -> StringTable:
    """Read a file, DataFrame, array, NetworkX graph or iterable of rows as a table of strings.

    Args:
        is_header: The predicate that recognises the header row of a text file or a sheet.
        has_columns: Whether the caller selects the columns, so that a text file's extra cells are dropped.
    """
    if isinstance(table, str | os.PathLike | zipfile.Path):
        path = table if isinstance(table, zipfile.Path) else Path(table).expanduser()
        return _read_file(source.resolve_zip_path(path), encoding, is_header, has_columns)
    if isinstance(table, pd.DataFrame):
        return convert_frame(table)
    if is_networkx_graph(table):
        return convert_networkx_graph(table, "NetworkX graph", convert_frame)
    if not isinstance(table, Iterable) or isinstance(table, Mapping):
        raise PygkgeError(f"cannot read a table from an object of type {type(table).__name__}")
    if getattr(table, "ndim", 0) == 2:
        return convert_frame(pd.DataFrame(np.asarray(table)), "array")
    rows = list(table)
    if rows and isinstance(rows[0], Mapping):
        return convert_records(dict(enumerate(rows, 1)), "records", "row")
    for number, row in enumerate(rows, 1):
        if isinstance(row, str | dict) or not hasattr(row, "__len__") or len(row) != 3:
            raise PygkgeError(f"triples, row {number}: expected (head, relation, tail), not {row!r:.60}")
    return replace(
        convert_frame(pd.DataFrame(rows, columns=ROLES, dtype=object), "triples"), is_positional=True
    )


def _read_file(path: File, encoding: str, is_header: IsHeader, has_columns: bool) -> StringTable:
    extension = source.strip_compression_suffix(path).suffix.lower()
    if extension in (".parquet", ".pq") or path.is_dir():
        return _read_parquet(path)
    if extension in RDF_FORMATS:
        return read_rdf(path, encoding)
    if extension in (".jsonl", ".ndjson"):
        return read_json_lines(path, encoding)
    if extension in NETWORKX_FORMATS:
        return read_networkx_file(path, encoding, convert_frame)
    if extension == ".mtx":
        return read_matrix_market(path, convert_frame)
    if extension == ".xlsx":
        return read_spreadsheet(path, is_header)
    if extension in _UNSUPPORTED_EXTENSIONS.split():
        raise PygkgeError(f"{path}: cannot read {extension} files; expected {_SUPPORTED_FORMATS}")
    text = source.read_utf8(path, encoding)
    if not has_columns:
        first_line = next(
            iter(re.findall(r"(?m)^[^#%\s].{0,999}", text[:20_000].decode(errors="ignore"))), ""
        )
        for signature, description in _SIGNATURES.items():
            if re.match(signature, first_line):
                raise PygkgeError(f"{path} is not a table, but {description}")
        if extension == ".sif" and (cells := read_sif(path, text, is_header)):
            return cells
    return read_delimited(path, text, is_header, drops_extra_cells=has_columns)


def convert_frame(frame: pd.DataFrame, name: str = "DataFrame") -> StringTable:
    """Return ``frame`` as a table of strings. A frame from ``read_triples`` keeps its source locations."""
    name, unit = frame.attrs.get(SOURCE_ATTRIBUTE, (name, "row"))
    row_numbers = frame.index.to_numpy() if SOURCE_ATTRIBUTE in frame.attrs else np.arange(len(frame)) + 1
    return StringTable(
        name,
        list(map(str, frame)),
        cache(lambda i: convert_to_strings(frame.iloc[:, i])),
        row_numbers,
        unit,
        find_nested_row=lambda i: find_nested_cell(frame.iloc[:, i]),
    )


def _read_parquet(path: File) -> StringTable:
    def read_column(i: int) -> pa.ChunkedArray:
        chunks, size = [], 0
        with source.translate_read_errors(path, pa.ArrowException):
            # The sizes in the footer are those after dictionary encoding, so count the decoded bytes.
            for batch in data.to_batches(columns=[header[i]], batch_size=8192, batch_readahead=0):
                source.check_size(path, size := size + batch.nbytes)
                chunks += convert_to_strings(batch[0].to_pandas(integer_object_nulls=True)).chunks
        return pa.chunked_array(chunks, pa.large_string())

    with source.translate_read_errors(path, pa.ArrowException):
        if isinstance(path, Path) and path.is_dir():
            data = dataset.dataset(path, partitioning="hive")
            for file in data.files:
                record_input(file)
        else:
            data = dataset.ParquetFileFormat().make_fragment(pa.py_buffer(source.read_bytes(path)))
        fields = [field for field in data.head(0).schema if not field.name.startswith("__index_level_")]
        header, row_count = [field.name for field in fields], data.count_rows()
        source.check_cell_count(path, row_count)
        return StringTable(
            str(path),
            header,
            cache(read_column),
            np.arange(row_count) + 1,
            find_nested_row=lambda i: 0 if row_count and pa.types.is_nested(fields[i].type) else None,
        )
