"""Dataset directories: the file of each split, and the files that map ids to names."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pygkge.data.readers.edges import TripleTable
from pygkge.data.readers.rdf import RDF_FORMATS
from pygkge.data.readers.source import (
    File,
    get_parent_directory,
    list_data_files,
    read_utf8,
    strip_compression_suffix,
)
from pygkge.errors import PygkgeError
from pygkge.progress import log

SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NEGATIVE_TOKENS = {"neg", "negs", "negative", "negatives", "false"}
_TABLE_EXTENSIONS = {"", ".txt", ".tsv", ".csv", ".parquet", ".pq", ".jsonl", ".xlsx", *RDF_FORMATS}
_IGNORED_EXTENSIONS = {
    ".py",
    ".pyc",
    ".sh",
    ".md",
    ".log",
    ".ipynb",
    ".toml",
    ".yaml",
    ".yml",
    ".png",
    ".pdf",
    ".html",
}
_ID_MAPS = {
    "entity": {"entities.dict": 0, "entity_ids.del": 0, "entity2id.txt": 1},
    "relation": {"relations.dict": 0, "relation_ids.del": 0, "relation2id.txt": 1},
}
"""The files in which R-GCN, LibKGE and OpenKE map ids to names, with the index of the id column."""
_SHARD_SUFFIX = r"-\d+-of-\d+.*"


class SplitTable(NamedTuple):
    """An input table and the split that its rows belong to."""

    table: Any
    """A file, or anything else that ``read_table`` takes."""
    split: str = "train"
    is_false: bool = False
    """Whether all its rows are known negatives."""


def find_split_files(directory: File) -> list[SplitTable]:
    """Return the files whose name contains a split, train first. ``test.txt`` precludes ``test_ids.txt``."""
    split_tables = [file for path in list_data_files(directory) if (file := _parse_split_name(path))]
    selected = []
    for split in dict.fromkeys(SPLIT_ALIASES.values()):
        matches = [file for file in split_tables if file.split == split and not file.is_false]
        matches = [file for file in matches if _is_table(file.table)] or matches
        for suffix in ("", "2id"):  # OpenKE has test2id_all.txt beside test2id.txt.
            bare_names = {token + suffix for token in SPLIT_ALIASES}
            matches = [
                file for file in matches if strip_compression_suffix(file.table).stem.lower() in bare_names
            ] or matches
        if len({re.sub(_SHARD_SUFFIX, "", file.table.name) for file in matches}) > 1:
            names = " and ".join(file.table.name for file in matches[:2])
            raise PygkgeError(f"{directory} has two {split} files, {names}; expected one")
        selected += matches
    if not selected and (directory / "raw").is_dir():  # The root of a PyG dataset.
        return find_split_files(directory / "raw")
    if not selected and _contains_parquet(directory):
        return [SplitTable(directory, "train")]
    if not selected or selected[0].split != "train":
        raise PygkgeError(f"{directory} has no training file, such as train.txt or train.csv")
    return selected + [file for file in split_tables if file.is_false and _is_table(file.table)]


def warn_about_other_splits(path: File) -> None:
    """Warn if ``path`` is a training file with validation or test files in the same directory."""
    if (file := _parse_split_name(path)) and file.split == "train":
        others = (
            other
            for entry in list_data_files(get_parent_directory(path))
            if (other := _parse_split_name(entry))
        )
        if names := [
            other.table.name for other in others if other.split != "train" and other.table.is_file()
        ]:
            log.warning(
                "%s: to use the split in %s, pass their directory instead", path, " and ".join(names[:2])
            )


def _is_table(path: File) -> bool:
    return strip_compression_suffix(path).suffix.lower() in _TABLE_EXTENSIONS and path.is_file()


def _contains_parquet(directory: File) -> bool:
    """Return whether ``directory`` contains Parquet files or ``column=value`` partitions."""
    return any(re.search(r"\.(parquet|pq)$|=", path.name) for path in list_data_files(directory))


def _parse_split_name(path: File) -> SplitTable | None:
    name = strip_compression_suffix(path)
    tokens = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name.name).lower()))
    splits = {SPLIT_ALIASES[token] for token in tokens & SPLIT_ALIASES.keys()}
    if (
        len(splits) != 1
        or name.suffix.lower() in _IGNORED_EXTENSIONS
        or (path.is_dir() and not _contains_parquet(path))
    ):
        return None
    return SplitTable(path, splits.pop(), bool(tokens & _NEGATIVE_TOKENS))


def is_openke(path: File) -> bool:
    """Return whether ``path`` is an OpenKE split: a row count, then head, tail and relation ids."""
    return path.name.endswith("2id.txt") and (get_parent_directory(path) / "entity2id.txt").is_file()


def decode_openke_ids(edges: TripleTable, path: File, encoding: str) -> TripleTable:
    """Return ``edges`` with its ids replaced by the labels in ``entity2id.txt`` and ``relation2id.txt``."""
    table, directory, labels = edges.table, get_parent_directory(path), {}
    for vocabulary_name in ("entity", "relation"):
        labels[vocabulary_name] = _read_id_map(directory / f"{vocabulary_name}2id.txt", encoding, id_column=1)
    for i, vocabulary_name in enumerate(("entity", "relation", "entity")):
        index = pc.index_in(table[i], pa.array(list(labels[vocabulary_name]), pa.string()))
        if (row := pc.index(index.is_null(), True).as_py()) >= 0:
            raise PygkgeError(
                f"{edges.cells.format_location(row)}: {vocabulary_name}2id.txt has no id {table[i][row]}"
            )
        table = table.set_column(
            i, table.field(i), pa.array(list(labels[vocabulary_name].values())).take(index)
        )
    return replace(edges, table=table)


def read_id_names(path: File, vocabulary_name: str, labels: list[str], encoding: str) -> dict[str, str]:
    """Return the names of ``labels`` from an id map beside the split file ``path``.

    ``vocabulary_name`` is ``entity`` or ``relation``.
    The result is empty unless every label is an id of the map, and some label is not one of its names.
    """
    if not _parse_split_name(path) or is_openke(path) or not all(map(str.isdecimal, labels)):
        return {}
    for name, id_column in _ID_MAPS[vocabulary_name].items():
        if (file := get_parent_directory(path) / name).is_file():
            names = _read_id_map(file, encoding, id_column)
            if names.keys() >= set(labels) and not set(names.values()) >= set(labels):
                return names
    return {}


def _read_id_map(path: File, encoding: str, id_column: int) -> dict[str, str]:
    lines = read_utf8(path, encoding).splitlines()
    rows = (line.strip().rsplit(None, 1) if id_column else line.strip().split(None, 1) for line in lines)
    return {row[id_column].decode(): row[1 - id_column].decode() for row in rows if len(row) == 2}
