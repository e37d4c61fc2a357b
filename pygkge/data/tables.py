"""Builds a graph from edge tables and node tables."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pygkge.data.build import add_nodes, build_graph_from_tables, get_type_prefix, infer_node_types
from pygkge.data.edge_attributes import EdgeOptions
from pygkge.data.edge_rows import warn_about_negative_weights
from pygkge.data.graph import SPLITS, Graph
from pygkge.data.readers.attribute_columns import count_negative_values, detect_attribute_columns
from pygkge.data.readers.columns import ROLES, Columns, find_column_by_name, find_columns, normalize_header
from pygkge.data.readers.directories import (
    SPLIT_ALIASES,
    SplitTable,
    decode_openke_ids,
    is_openke,
    read_id_names,
)
from pygkge.data.readers.edges import TripleTable, parse_id_space, read_display_names
from pygkge.data.readers.formats import read_table
from pygkge.data.readers.layout_validation import validate_layout
from pygkge.data.readers.nodes import ID_HEADERS, NodeTable, extract_nodes, is_node_header
from pygkge.data.readers.rdf import get_local_name
from pygkge.data.readers.source import File, StringTable, sample_unique_values
from pygkge.data.readers.triples import Table, read_edges
from pygkge.data.readers.user_item_ids import apply_id_spaces
from pygkge.data.split import Splitter
from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError
from pygkge.progress import log


def read_graph(
    sources: Sequence[SplitTable],
    name: str,
    columns: Columns | None,
    encoding: str,
    splitter: Splitter,
    options: EdgeOptions,
    reference_graph: Graph | None,
) -> tuple[Graph, str, list[StringTable]]:
    """Read the edge tables ``sources``. ``reference_graph`` is the graph to be merged into, if any.

    Returns:
        The graph, a description of the columns read, and the node rows or RDF literals in ``sources``.
    """
    inherited_headers, known_relations = {}, set[str]()
    if reference_graph:
        inherited_headers, relations = reference_graph.node_columns, reference_graph.relations
        known_relations = {*relations.labels, *(relations.names or ())}
    results = [_read_edge_table(source.table, columns, encoding, options) for source in sources]
    tables = apply_id_spaces([edges for edges, _ in results], inherited_headers)
    all_triples = _concatenate_tables([edges.table for edges in tables])
    facts, negatives = dict[str, list[pa.Table]](), dict[str, list[pa.Table]]()
    for source, edges in zip(sources, tables, strict=True):
        validate_layout(edges, all_triples, known_relations)
        is_false, table = edges.is_false | source.is_false, edges.table
        for attribute, values in edges.attributes.items():
            table = table.append_column(attribute, pa.array(values, from_pandas=False).cast(pa.float64()))
        for split, rows in _iterate_split_masks(edges, source.split):
            if not source.is_false:
                is_fact = rows & ~is_false
                facts.setdefault(split, []).append(table if is_fact.all() else table.filter(is_fact))
            if (rows & is_false).any():
                negatives.setdefault(split, []).append(edges.table.filter(rows & is_false))
    if not sum(map(len, facts.get("train", ()))):
        hint = "; a file of literals alone goes to --nodes" * (tables[0].cells.literals is not None)
        raise PygkgeError(f"{tables[0].cells.name} holds no triples to train on{hint}")
    fact_tables, negative_tables = (
        {key: _concatenate_tables(part[key]) for key in SPLITS if key in part} for part in (facts, negatives)
    )
    graph = infer_node_types(build_graph_from_tables(fact_tables, negative_tables, name, splitter, options))
    graph = replace(graph, node_columns=tables[0].typed_headers)
    graph = _attach_names(graph, tables, sources[0].table, encoding)
    _warn_about_unused_columns(tables, graph.duplicates)
    rdf_tables = [edges.cells for edges in tables if edges.cells.literals is not None]
    return graph, _describe_columns(tables[0]), [nodes for _, nodes in results if nodes] + rdf_tables


def read_node_tables(nodes: Table | Sequence[Table], columns: list[str], encoding: str) -> list[StringTable]:
    """Read one or several node tables. A line that contains one of ``columns`` is the header."""
    tables = nodes if isinstance(nodes, list | tuple) else [nodes]
    return [read_table(table, encoding, partial(is_node_header, columns)) for table in tables]


def attach_node_tables(
    graph: Graph, tables: list[StringTable], name: str | None, reference_graph: Graph | None
) -> tuple[Graph, list[NodeTable]]:
    """Return ``graph`` with the nodes, names and types of ``tables``, and the parsed tables.

    ``name`` is the display name column. ``reference_graph`` is the graph to be merged into, if any.
    """
    reference_columns, reference_labels = (
        (reference_graph.node_columns, reference_graph.entities.labels) if reference_graph else ({}, [])
    )
    id_headers = [reference_columns["id"]] if "id" in reference_columns else []
    id_headers += [] if graph.num_entities else ID_HEADERS.split()
    typed_headers = {
        role: header for role, header in (reference_columns | graph.node_columns).items() if role in ROLES
    }
    header_by_key = {normalize_header(header): header for header in typed_headers.values()}
    node_tables = []
    for string_table in tables:
        # A column that has the name of a typed edge column holds ids of that type.
        header = [
            text if parse_id_space(text) else header_by_key.get(normalize_header(text), text)
            for text in string_table.header
        ]
        string_table = replace(string_table, header=header)
        default_name = (
            reference_columns.get("name")
            if find_column_by_name(string_table.header, reference_columns.get("name", "")) is not None
            else None
        )
        node_tables.append(
            extract_nodes(
                string_table, name or default_name, graph.entities.labels or reference_labels, id_headers
            )
        )
    frame = pd.concat([nodes.frame for nodes in node_tables]).drop_duplicates()
    for label in frame["label"][frame["label"].duplicated()][:1]:
        raise PygkgeError(
            f"two nodes have the id {label!r}; if ids are unique only within a type, the edges need "
            "head_type and tail_type columns"
        )
    missing_labels = set(graph.entities.labels).difference(frame["label"])
    if all(listed_types := set(map(get_type_prefix, frame["label"]))):  # Other types need no node table.
        missing_labels = {label for label in missing_labels if get_type_prefix(label) in {*listed_types, ""}}
    if missing_labels := {
        label
        for label in missing_labels
        if not (reference_graph and reference_graph.entities.find_matches(label))
    }:
        log.warning(
            "%d of the edges' entities are not in the node table, such as %r",
            len(missing_labels),
            min(missing_labels),
        )
    return replace(add_nodes(graph, frame), node_columns=typed_headers | node_tables[0].columns), node_tables


def attach_rdf_nodes(graph: Graph, files: Sequence[StringTable], subjects: list[str]) -> Graph:
    """Return ``graph`` with the names in the RDF ``files``, and with the ``subjects`` that have no edge."""
    if added := sorted(set(subjects).difference(graph.entities.labels, graph.relations.labels)):
        graph = add_nodes(graph, pd.DataFrame({"label": added, "name": "", "type": ""}))
    names = {iri: name for string_table in files for iri, name in (string_table.entity_names or {}).items()}
    return _attach_rdf_names(graph, names)


def _attach_names(graph: Graph, tables: Sequence[TripleTable], train_source: Table, encoding: str) -> Graph:
    """Name the entities and relations from the edge tables' name columns, or from id maps beside them."""

    def name_vocabulary(vocabulary: Vocabulary, *roles: str) -> Vocabulary:
        names = {}
        if isinstance(train_source, File):
            names = read_id_names(train_source, vocabulary.label_type, vocabulary.labels, encoding)
        for edges, role in product(tables, roles):
            names |= read_display_names(edges, role)
        return vocabulary.fill_names(names) if names else vocabulary

    return replace(
        graph,
        entities=name_vocabulary(graph.entities, "head", "tail"),
        relations=name_vocabulary(graph.relations, "relation"),
    )


def _warn_about_unused_columns(tables: Sequence[TripleTable], duplicate_count: int) -> None:
    """Name the option for each evident weight or time column that was not read."""
    unused: dict[str, list[tuple[StringTable, int]]] = {}
    for edges in tables:
        used = [*edges.column_indices, *edges.attribute_columns.values()]
        for attribute, index in detect_attribute_columns(edges.cells, used).items():
            if attribute not in edges.attribute_columns:
                unused.setdefault(attribute, []).append((edges.cells, index))
    for attribute, columns in unused.items():
        string_table, index = columns[0]
        column = string_table.header[index] or str(index + 1)
        option = f"--{attribute} {shlex.quote(column)}"
        if attribute == "time":
            merged = f", and repeated rows were merged: {duplicate_count:,}" * (duplicate_count > 0)
            log.warning(
                "%s: the column %r is not used%s; to split by date, give %s",
                string_table.name,
                column,
                merged,
                option,
            )
        elif negative_count := sum(count_negative_values(*column) for column in columns):
            warn_about_negative_weights(string_table.name, negative_count, f"{option} --min-weight 0")
        elif len(sample_unique_values(string_table, index)) > 1:
            log.warning(
                "%s: the column %r is not used; to use it as evidence, give %s",
                string_table.name,
                column,
                option,
            )


def _read_edge_table(
    table: Table, columns: Columns | None, encoding: str, options: EdgeOptions
) -> tuple[TripleTable, StringTable | None]:
    if isinstance(table, File) and is_openke(table):
        return decode_openke_ids(
            read_edges(table, columns or "1,3,2", encoding, options=options, is_graph=True)[0],
            table,
            encoding,
        ), None
    return read_edges(table, columns, encoding, options=options, is_graph=True)


def _iterate_split_masks(edges: TripleTable, default: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each split and its row mask. Without a split column, all rows are in ``default``."""
    string_table = edges.cells
    for column in find_columns(string_table.header, ["split", "set", "subset", "partition", "fold"]):
        values = sample_unique_values(string_table, column)
        if column not in edges.column_indices and values & SPLIT_ALIASES.keys():
            for value in sorted(values - SPLIT_ALIASES.keys()):
                raise PygkgeError(f"{string_table.name}: the split {value!r} is not train, valid or test")
            split_names = pc.utf8_lower(pc.utf8_trim_whitespace(string_table.column(column)))
            yield from (
                (SPLIT_ALIASES[value], pc.equal(split_names, value).to_numpy()) for value in sorted(values)
            )
            return
    yield default, np.ones(len(edges.table), bool)


def _concatenate_tables(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive")


def _attach_rdf_names(graph: Graph, labels: dict[str, str]) -> Graph:
    """Name each IRI by its ``rdfs:label``, else its existing name, else its local name."""
    entities, relations = (
        Vocabulary(vocabulary.labels, vocabulary.label_type, map(labels.get, vocabulary.labels))
        .fill_names(dict(zip(vocabulary.labels, vocabulary.names or (), strict=False)))
        .fill_names({iri: get_local_name(iri) for iri in vocabulary.labels if not iri.startswith("_:")})
        for vocabulary in (graph.entities, graph.relations)
    )
    return replace(graph, entities=entities, relations=relations)


def _describe_columns(edges: TripleTable) -> str:
    header, roles = edges.cells.header, (*ROLES, "true or false")
    descriptions = (
        f"{role} = {header[i] or f'column {i + 1}'}"
        for role, i in (*zip(roles, edges.column_indices, strict=True), *edges.attribute_columns.items())
        if i is not None
    )
    return re.sub(r"[^\S ]|[\x00-\x1f]", " ", ", ".join(descriptions))
