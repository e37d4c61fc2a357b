"""What all formats share: the ``StringTable`` result, decompression, decoding and size limits."""

import bz2
import codecs
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pygkge.errors import PygkgeError
from pygkge.files import record_input

MAX_LABEL_LENGTH = 65_536
MAX_BYTES = 8 * 2**30
MAX_EXPANSION = 500
"""A compressed file may expand to this many times its size, or to ``_MIN_BYTE_LIMIT`` if that is more."""
_MIN_BYTE_LIMIT = 2**27
_BYTES_PER_CELL = 16
_COMPRESSIONS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_READ_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

File = Path | zipfile.Path


@dataclass(frozen=True)
class StringTable:
    """A table of strings whose columns are converted lazily."""

    name: str
    header: list[str]
    """Empty strings if there is no header."""
    column: Callable[[int], pa.ChunkedArray]
    """Returns the column at an index."""
    row_numbers: np.ndarray
    """Each row's 1-based location in the source, counted in ``unit`` (such as line or row)."""
    unit: str = "row"
    entity_names: dict[str, str] | None = None
    """Display names by label, if the format has them."""
    literals: pd.DataFrame | None = None
    """RDF literals, with the columns ``label``, ``predicate``, ``value``, ``type`` and ``is_non_english``."""
    delimiter: str = ""
    is_undirected: bool = False
    """Whether the format declares every edge undirected."""
    weight_column: int | None = None
    """The index of the column that the format defines as the edge weight."""
    node_table: StringTable | None = None
    """The nodes, if the format stores them with the edges."""
    default_features: tuple[str, ...] = ()
    """For a node table, the columns to use as attributes if ``features`` is not given."""
    is_positional: bool = False
    """Whether ``header`` is only a default, so that the order of the columns needs checking."""
    localized_columns: Collection[int] = ()
    """The indices of the columns in which ``1.234`` may mean 1234."""
    find_nested_row: Callable[[int], int | None] = lambda _: None
    """Returns the index of a column's first row that holds a list or an object, if there is one."""

    def select_rows(self, mask: np.ndarray) -> StringTable:
        """Return the rows where the boolean ``mask`` is true."""

        def find_nested_row(index: int) -> int | None:
            row = self.find_nested_row(index)
            return None if row is None or not mask[row] else int(mask[:row].sum())

        return replace(
            self,
            column=lambda index: self.column(index).filter(mask),
            row_numbers=self.row_numbers[mask],
            find_nested_row=find_nested_row,
        )

    def format_location(self, row: int) -> str:
        """Return the source location of the row at index ``row``, such as ``facts.csv, line 7``."""
        return f"{self.name}, {self.unit} {self.row_numbers[row]}"

    def format_column(self, index: int) -> str:
        """Return the column's quoted header, or its 1-based number if it has none."""
        return repr(self.header[index] or index + 1)


def sample_unique_values(cells: StringTable, index: int) -> set[str]:
    """Return the first 200 unique values of column ``index``, stripped and in lower case."""
    return {(value or "").strip().lower() for value in pc.unique(cells.column(index))[:200].to_pylist()}


def is_blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the mask of the cells that are null, empty or only whitespace."""
    return pc.fill_null(pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)), True)


def strip_compression_suffix(path: File) -> Path:
    """Return the file name without ``.gz``, ``.bz2`` or ``.xz``."""
    return Path(path.stem if path.suffix.lower() in _COMPRESSIONS else path.name)


def check_size(path: File, byte_count: int) -> None:
    """Raise if ``byte_count`` decompressed bytes exceed ``MAX_BYTES`` or the file's expansion limit."""
    if byte_count > MAX_BYTES or _exceeds_byte_limit(path, byte_count):
        limit = min(MAX_BYTES, _compute_byte_limit(path))
        raise PygkgeError(
            f"{path}: the decompressed content is over the limit of {limit:,} bytes for its file size"
        )


def check_cell_count(path: File, cell_count: int) -> None:
    """Raise if ``cell_count`` cells, even if empty, would take far more memory than the file's size."""
    if _exceeds_byte_limit(path, _BYTES_PER_CELL * cell_count):
        limit = _compute_byte_limit(path) // _BYTES_PER_CELL
        raise PygkgeError(
            f"{path}: {cell_count:,} cells, including empty ones, are over the limit of {limit:,} "
            "for its file size"
        )


def _exceeds_byte_limit(path: File, byte_count: int) -> bool:
    return byte_count > _MIN_BYTE_LIMIT and byte_count > _compute_byte_limit(path)


def _compute_byte_limit(path: File) -> int:
    disk_path = path if isinstance(path, Path) else Path(str(path.root.filename))
    size = sum(part.stat().st_size for part in (disk_path, *disk_path.rglob("*")))
    return max(_MIN_BYTE_LIMIT, MAX_EXPANSION * size)


@contextmanager
def translate_read_errors(path: File, *extra_errors: type[Exception]) -> Iterator[None]:
    """Convert I/O and decompression errors, and those of ``extra_errors``, to a one-line ``PygkgeError``."""
    try:
        yield
    except PygkgeError:
        raise
    except _READ_ERRORS + extra_errors as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise PygkgeError(f"{path}: cannot read the file: {cause}") from None


def get_parent_directory(path: File) -> File:
    """Return the parent of a path on disk or in a zip archive."""
    return cast(File, path.parent)  # zipfile's stubs declare only PathLike.


def list_data_files(directory: File) -> list[File]:
    """Return the sorted entries of ``directory``, without hidden, README and licence files."""
    ignored = (".", "__", "readme", "license", "licence")
    return sorted(
        (path for path in directory.iterdir() if not path.name.lower().startswith(ignored)), key=str
    )


def resolve_zip_path(path: File) -> File:
    """Return a zip archive's only file, or else its directory of files. Other paths are unchanged."""
    if isinstance(path, Path) and path.suffix.lower() == ".zip":
        with translate_read_errors(path):
            archive = zipfile.ZipFile(path)
        record_input(path)
        check_size(path, sum(member.file_size for member in archive.infolist()))
        path = zipfile.Path(archive)
        while path.is_dir() and len(children := list_data_files(path)) == 1:
            path = children[0]
    return path


def read_bytes(path: File) -> bytes:
    """Return the file's decompressed content."""
    blocks, size, compression = list[bytes](), 0, _COMPRESSIONS.get(path.suffix.lower())
    with (
        translate_read_errors(path),
        path.open("rb") as raw,
        compression.open(raw) if compression else raw as file,
    ):
        check_size(path, path.stat().st_size if isinstance(path, Path) else 0)
        while block := file.read(2**24):
            blocks.append(block)
            check_size(path, size := size + len(block))
    if isinstance(path, Path):
        record_input(path)
    return b"".join(blocks)


def read_utf8(path: File, encoding: str) -> bytes:
    """Return the file's text, transcoded from ``encoding`` to UTF-8, without byte-order marks."""
    hint = (
        "Save the file as UTF-8, or pass its --encoding, such as utf-16, cp1252 (Western), "
        "cp1251 (Cyrillic), gbk (Chinese) or shift_jis; an incorrect encoding corrupts the labels"
    )
    try:
        content = read_bytes(path)
        text = content.decode(encoding)
    except LookupError:
        raise PygkgeError(f"unknown encoding {encoding!r} for --encoding") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PygkgeError(f"{path}, line {line}: not {encoding} text. {hint}") from None
    if "\ufeff" in text or codecs.lookup(encoding).name != "utf-8":
        # Concatenated files have one byte-order mark each.
        content = text.removeprefix("\ufeff").replace("\n\ufeff", "\n").encode()
    check_text_size(path, content)
    return content


def check_text_size(path: File, text: bytes, column_count: int = 3, delimiter: str = "\n") -> None:
    """Apply :func:`check_cell_count` to a text table. It counts only if ``text`` is long enough to fail."""
    if _exceeds_byte_limit(path, _BYTES_PER_CELL * column_count * len(text)):
        line_count = max(text.count(b"\n"), text.count(b"\r"))
        check_cell_count(path, max(column_count * line_count, text.count(delimiter.encode())))
