"""NetworkX graphs, GraphML, GEXF, GML and Matrix Market, as edge and node tables."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
lazy import networkx as nx
lazy from scipy import io as scipy_io
lazy from scipy import sparse

from pygkge.data.readers import source
from pygkge.data.readers.columns import find_relation_columns
from pygkge.data.readers.source import File, StringTable
from pygkge.errors import PygkgeError

NETWORKX_FORMATS = (".graphml", ".gexf", ".gml")
_MAX_CATEGORY_COUNT = 1000

type ConvertFrame = Callable[[pd.DataFrame, str], StringTable]


def is_networkx_graph(value: object) -> bool:
    """Return whether ``value`` is a NetworkX graph, without importing NetworkX."""
    return any(base.__module__ == "networkx.classes.graph" for base in type(value).__mro__)


def convert_networkx_graph(graph: Any, name: str, convert_frame: ConvertFrame) -> StringTable:
    """Return the edge table of ``graph``, with a column per edge attribute and its node table attached.

    The attribute ``weight`` is the default weight column. A multigraph's string keys are the relations
    if no attribute is.
    """
    labels = {node: str(node) for node in graph}
    if len(set(labels.values())) < len(labels):
        raise PygkgeError(
            f"{name}: two nodes convert to the same string, as 1 and '1' do. Relabel one of them"
        )
    edges = list(graph.edges(data=True))
    endpoints = {role: [labels[edge[end]] for edge in edges] for end, role in enumerate(("head", "tail"))}
    edge_frame = _build_frame(endpoints, [attributes for _, _, attributes in edges])
    if graph.is_multigraph() and not find_relation_columns(list(edge_frame)):
        keys = [key for _, _, key in graph.edges(keys=True)]
        if all(isinstance(key, str) for key in keys):
            edge_frame["relation"] = keys
    node_frame = _build_frame({"id": list(labels.values())}, [graph.nodes[node] for node in graph])
    nodes = replace(
        convert_frame(node_frame, name), unit="node", default_features=_select_features(node_frame)
    )
    has_weights = (
        "weight" in edge_frame and _is_numeric(edge_frame["weight"]) and edge_frame["weight"].nunique() > 1
    )
    return replace(
        convert_frame(edge_frame, name),
        unit="edge",
        is_undirected=not graph.is_directed(),
        weight_column=list(edge_frame).index("weight") if has_weights else None,
        node_table=nodes if labels else None,
    )


def read_networkx_file(path: File, encoding: str, convert_frame: ConvertFrame) -> StringTable:
    """Return the edge table of a GraphML, GEXF or GML file. XML files declare their own encoding."""
    extension = source.strip_compression_suffix(path).suffix.lower()
    with source.translate_read_errors(
        path, nx.NetworkXException, SyntaxError, LookupError, TypeError, AttributeError
    ):
        if extension == ".gml":
            graph = nx.parse_gml(source.read_utf8(path, encoding).decode(), label=None)
            labels = nx.get_node_attributes(graph, "label")
            if len(set(map(str, labels.values()))) == len(graph):
                graph = nx.relabel_nodes(graph, labels)
        else:
            read_graph = nx.read_graphml if extension == ".graphml" else nx.read_gexf
            graph = read_graph(io.BytesIO(source.read_bytes(path)))
    for attributes, defaults in (
        ((data for _, data in graph.nodes(data=True)), graph.graph.get("node_default", {})),
        ((data for _, _, data in graph.edges(data=True)), graph.graph.get("edge_default", {})),
    ):
        for data in attributes if defaults else ():
            data.update(defaults | data)
    if graph.is_multigraph():  # The parsers use edge ids as keys, which must not become relations.
        renumbered = type(graph)()
        renumbered.add_nodes_from(graph.nodes(data=True))
        renumbered.add_edges_from(graph.edges(data=True))
        graph = renumbered
    return convert_networkx_graph(graph, str(path), convert_frame)


def read_matrix_market(path: File, convert_frame: ConvertFrame) -> StringTable:
    """Return an edge per nonzero entry, labelled by its 1-based indices and weighted by its value."""
    content = source.read_bytes(path)
    with source.translate_read_errors(path, OverflowError):
        row_count, column_count, entry_count, _, field, symmetry = scipy_io.mminfo(io.BytesIO(content))
        if field == "complex":
            raise PygkgeError(f"{path}: complex entries cannot be edge weights")
        if entry_count > len(content):
            raise PygkgeError(f"{path}: its header declares {entry_count:,} entries, but the file is shorter")
        matrix = sparse.coo_array(scipy_io.mmread(io.BytesIO(content), spmatrix=False))
    frame = pd.DataFrame({"head": matrix.row + 1, "tail": matrix.col + 1, "weight": matrix.data})
    frame = frame[(matrix.data != 0) & ((matrix.row >= matrix.col) | (symmetry != "symmetric"))]
    if row_count != column_count:  # The rows and the columns of a rectangular matrix are different nodes.
        frame = frame.assign(head_type="row", tail_type="column")
    has_weights = len(np.unique(frame["weight"])) > 1 or bool((frame["weight"] < 0).any())
    return replace(
        convert_frame(frame if has_weights else frame.drop(columns="weight"), str(path)),
        unit="entry",
        is_undirected=symmetry == "symmetric",
        weight_column=2 if has_weights else None,
    )


def _build_frame(identifiers: dict[str, list[str]], attributes: Sequence[dict[Any, Any]]) -> pd.DataFrame:
    """Return the ``identifiers`` columns, then each attribute whose values are all scalars."""
    frame = pd.DataFrame(list(attributes), index=range(len(attributes)), dtype=object).rename(columns=str)
    scalars = [
        name for name in frame if name not in identifiers and frame[name].map(pd.api.types.is_scalar).all()
    ]
    return pd.concat([pd.DataFrame(identifiers, dtype=object), frame[scalars]], axis=1)


def _is_numeric(column: pd.Series) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in column.dropna())


def _select_features(nodes: pd.DataFrame) -> tuple[str, ...]:
    """Return ``name:format`` for each numeric attribute, and each categorical one whose values repeat."""
    features = []
    for name, column in nodes.iloc[:, 1:].items():
        distinct_count = column.nunique()
        if distinct_count > 1 and _is_numeric(column):
            features.append(f"{name}:number")
        elif 1 < distinct_count <= min(column.count() // 2, _MAX_CATEGORY_COUNT):
            features.append(f"{name}:category")
    return tuple(features)
