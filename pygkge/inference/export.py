"""Export of result tables to files."""

import json
import os
from collections.abc import Callable
from csv import QUOTE_NONE
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from torch import Tensor

from pygkge.data.vocabulary import FORMULA_START, Vocabulary
from pygkge.errors import PygkgeError
from pygkge.files import write_output_file
from pygkge.inference.rdf import write_rdf


def create_embedding_table(vocabulary: Vocabulary, vectors: Tensor) -> pd.DataFrame:
    """Return the ``[n, dim]`` vectors as the columns ``label``, ``name`` (if any), ``x0``, ``x1``, ..."""
    frame = pd.DataFrame(
        vectors.detach().cpu().numpy(), columns=[f"x{i}" for i in range(vectors.size(1))], copy=True
    )
    frame.insert(0, "label", vocabulary.labels)
    if vocabulary.names:
        frame.insert(1, "name", vocabulary.names)
    return frame


def to_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Return one dict per row, with ``None`` for missing values, because JSON has no NaN."""
    cells, names = frame.to_numpy(object, copy=True), frame.columns.tolist()
    cells[pd.isna(cells)] = None  # DataFrame.where and to_dict take milliseconds even for a few rows.
    return [dict(zip(names, row, strict=True)) for row in cells.tolist()]


def _format_text_columns(frame: pd.DataFrame) -> dict[str, pd.Series]:
    columns = {name: frame[name].astype(object) for name in frame.select_dtypes(exclude=["number", "bool"])}
    return {name: cells.map(_format_cell, na_action="ignore") for name, cells in columns.items()}


def _format_cell(cell: object) -> str:
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def write_csv(frame: pd.DataFrame, path: Path | BinaryIO) -> None:
    """Write CSV. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    text = {
        name: cells.str.replace(FORMULA_START, "'", regex=True)
        for name, cells in _format_text_columns(frame).items()
    }
    pyarrow.csv.write_csv(pa.Table.from_pandas(frame.assign(**text), preserve_index=False), path)


def _write_tsv(frame: pd.DataFrame, path: Path) -> None:
    text = _format_text_columns(frame)
    for cells in text.values():
        for label in cells[cells.str.contains(r"[\t\r\n]", na=False)][:1]:
            raise PygkgeError(f"TSV cannot hold the tab or line break in {label!r}; write JSON or Parquet")
    frame.assign(**text).to_csv(
        path, sep="\t", index=False, quoting=QUOTE_NONE, quotechar=None, lineterminator="\n"
    )


WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    ".csv": write_csv,
    ".tsv": _write_tsv,
    ".json": lambda frame, path: path.write_text(json.dumps(to_records(frame))),
    ".parquet": lambda frame, path: frame.to_parquet(path, index=False),
    ".nt": write_rdf,
    ".ttl": write_rdf,
}


def get_writer(path: Path) -> Callable[[pd.DataFrame, Path], object]:
    """Return the writer for the extension of ``path``, or raise if it is unsupported."""
    if (writer := WRITERS.get(path.suffix.lower())) is None:
        raise PygkgeError(f"cannot tell a format from the name {path.name!r}; end it in {', '.join(WRITERS)}")
    return writer


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write results as CSV, TSV, JSON, Parquet, N-Triples or Turtle, as the file's extension says."""
    path = Path(path).expanduser()
    write_output_file(path, partial(get_writer(path), frame))
