"""Node properties from node tables and RDF literals, by column name or predicate."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from pygkge.data.readers.columns import find_column
from pygkge.data.readers.nodes import NodeTable
from pygkge.data.readers.rdf import RDFS, get_local_name
from pygkge.data.readers.source import StringTable
from pygkge.errors import PygkgeError


@dataclass(frozen=True)
class NodeProperty:
    """One property, with at most one cell per node. ``where`` maps the series' index to a source location."""

    labels: pd.Series
    cells: pd.Series
    where: Callable[[int], str]
    column_type: str | None = None
    """The column type that the RDF datatype declares."""
    is_localized: bool = False
    """Whether ``1.234`` may mean 1234, as in a file with semicolons or a sheet's text cells."""


class NodeProperties:
    """The properties in the columns of node ``tables`` and in the literals of RDF ``files``."""

    def __init__(self, tables: Sequence[NodeTable], files: Sequence[StringTable]) -> None:
        self.tables = tables
        literals = [cells.literals for cells in files if cells.literals is not None]
        self.literals = dict(iter(pd.concat(literals).groupby("predicate"))) if literals else {}

    def get_predicates(self) -> dict[str, str]:
        """Return the predicate IRIs, most frequent first, keyed by local name if that is unique."""
        iris = pd.Series(sorted(self.literals, key=lambda iri: -len(self.literals[iri])), dtype=object)
        local_names = iris.map(get_local_name)
        return dict(zip(local_names.where(~local_names.duplicated(keep=False), iris), iris, strict=True))

    def list_names(self) -> list[str]:
        """Return the names of all columns and predicates."""
        columns = (name for nodes in self.tables for name in nodes.cells.header if name)
        return list(dict.fromkeys([*columns, *self.get_predicates()]))

    def find_property(self, name: str) -> NodeProperty | None:
        """Return the column, or else the predicate, called ``name``."""
        return self._find_column(name) or self.find_predicate(name)

    def _find_column(self, name: str) -> NodeProperty | None:
        matches = [
            (nodes, i) for nodes in self.tables if (i := find_column(nodes.cells.header, name)) is not None
        ]
        if not matches:
            return None
        parts = [
            n.frame[["label"]].assign(cell=_normalize_texts(n.cells.column(i).to_pylist()))
            for n, i in matches
        ]
        rows = pd.concat(parts, keys=range(len(parts))).reset_index(names=["table", "row"])

        def format_location(i: int) -> str:
            return matches[rows["table"][i]][0].cells.format_location(rows["row"][i])

        unique_rows = rows[rows["cell"] != ""].drop_duplicates(["label", "cell"])
        for i in unique_rows.index[unique_rows["label"].duplicated()][:1]:
            raise PygkgeError(
                f"{format_location(i)}: {rows['label'][i]!r} has another {name} value in an earlier row; "
                "expected one per node"
            )
        is_localized = any(index in nodes.cells.localized_columns for nodes, index in matches)
        return NodeProperty(
            unique_rows["label"], unique_rows["cell"], format_location, is_localized=is_localized
        )

    def resolve_predicate(self, name: str) -> str | None:
        """Return the IRI of the predicate ``name``: an IRI, a local name or a prefixed name."""
        iri = name.strip("<>").replace("rdfs:", RDFS)
        if iri in self.literals:
            return iri
        iris = [known for known in self.literals if get_local_name(known) == name.rpartition(":")[2]]
        if len(iris) > 1:
            raise PygkgeError(f"predicate {name!r} is ambiguous: {', '.join(iris)}. Pass the full IRI")
        return next(iter(iris), None)

    def find_predicate(self, name: str) -> NodeProperty | None:
        """Return the literals of the predicate ``name``, one per node."""
        if (iri := self.resolve_predicate(name)) is None:
            return None
        # Statement order is arbitrary, so of several values take the smallest, preferring English.
        rows = self.literals[iri].sort_values(["is_non_english", "value"]).drop_duplicates("label")
        rows = rows.reset_index(drop=True)
        column_type = rows["type"].mode()[0] or None
        return NodeProperty(
            rows["label"], _normalize_texts(rows["value"]), lambda i: rows["label"][i], column_type
        )


def _normalize_texts(cells: Sequence[str | None]) -> pd.Series:
    return pd.Series([" ".join(unicodedata.normalize("NFC", c or "").split()) for c in cells], dtype=object)
