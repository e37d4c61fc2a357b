"""Export of triples as N-Triples or Turtle."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from pygkge.data.readers.columns import ROLES
from pygkge.data.readers.rdf import BLANK_NODE_LABEL, IRI_SCHEME, LABEL_IRI_PREFIX
from pygkge.errors import PygkgeError, require_extra


def write_rdf(frame: pd.DataFrame, path: Path) -> None:
    """Write one statement per distinct triple. A non-IRI label is percent-encoded after ``OWN_PREFIX``."""
    if not set(ROLES) <= set(frame):
        raise PygkgeError("RDF holds triples, and this table has none; write CSV, TSV, JSON or Parquet")
    with require_extra("rdf", "writing RDF"):
        import pyoxigraph as rdf

    def create_iri(label: str) -> rdf.NamedNode:
        if IRI_SCHEME.match(label) and not label.startswith(LABEL_IRI_PREFIX):
            with suppress(ValueError):
                return rdf.NamedNode(label)
        return rdf.NamedNode(LABEL_IRI_PREFIX + quote(label, safe=""))

    def create_node(label: str) -> rdf.NamedNode | rdf.BlankNode:
        return rdf.BlankNode(label[2:]) if BLANK_NODE_LABEL.fullmatch(label) else create_iri(label)

    answered = frame.dropna(subset=[name for name in (*ROLES, "score") if name in frame])
    rows = answered[list(ROLES)].astype(str).drop_duplicates().itertuples(index=False)
    triples = (
        rdf.Triple(create_node(head), create_iri(relation), create_node(tail))
        for head, relation, tail in rows
    )
    rdf.serialize(triples, path, rdf.RdfFormat.from_extension(path.suffix[1:].lower()))
