"""Builds a graph from label tables or id tensors, and adds negatives, nodes and node types."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from pygkge.data.edge_attributes import EdgeAttributes, EdgeOptions
from pygkge.data.edge_rows import (
    add_reverse_rows,
    drop_repeated_undirected_edges,
    filter_by_weight,
    find_undirected_relations,
)
from pygkge.data.graph import Graph
from pygkge.data.split import Splitter
from pygkge.data.triple_splits import SPLITS, create_empty_splits
from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError
from pygkge.ops.csr import sorted_unique
from pygkge.progress import log


def build_graph_from_tables(
    tables: dict[str, pa.Table],
    negatives: dict[str, pa.Table],
    name: str,
    splitter: Splitter,
    options: EdgeOptions,
) -> Graph:
    """Encode label tables as a graph, and generate the missing splits.

    ``tables`` maps each given split to its triples, and ``negatives`` to its false triples. Any columns after
    head, relation and tail hold edge attributes.
    """
    entities, endpoint_ids = _encode_labels(
        [table[role] for role in ("head", "tail") for table in tables.values()], "entity"
    )
    relations, relation = _encode_labels([table["relation"] for table in tables.values()], "relation")
    head, tail = endpoint_ids.view(2, len(relation))
    parts = torch.stack([head, relation, tail], 1).split([len(table) for table in tables.values()])
    values = {
        split: {column: torch.tensor(table[column].to_numpy()) for column in table.column_names[3:]}
        for split, table in tables.items()
    }
    splits = dict(zip(tables, parts, strict=True))
    graph = build_graph_from_ids(splits, entities, relations, name, splitter, options, values)
    graph = _renumber_graph(graph, splitter.compute_numbering_order(graph))
    negative_triples = {}
    for split, table in negatives.items():
        heads, relation_labels, tails = (column.to_pylist() for column in table.columns)
        graph = replace(
            graph,
            entities=graph.entities.append_labels(heads + tails),
            relations=graph.relations.append_labels(relation_labels),
        )
        ids = (
            graph.entities.encode(heads),
            graph.relations.encode(relation_labels),
            graph.entities.encode(tails),
        )
        negative_triples[split] = torch.stack(ids, 1)
    return set_negatives(graph, negative_triples)


def build_graph_from_ids(
    splits: dict[str, Tensor],
    entities: Vocabulary,
    relations: Vocabulary,
    name: str,
    splitter: Splitter,
    options: EdgeOptions | None = None,
    values: dict[str, dict[str, Tensor]] | None = None,
) -> Graph:
    """Apply ``options`` to the ``[n, 3]`` ``splits``, drop duplicates, and generate the missing splits.

    ``values[split][name]`` holds an edge attribute for each row of ``splits[split]``. A repeated triple keeps
    the attributes of its earliest row or, without timestamps, of the row with the greatest weight.
    """
    options, values = options or EdgeOptions(), values or {}
    rows = {key: EdgeAttributes(splits.get(key, splits["train"][:0]), values.get(key, {})) for key in SPLITS}
    rows = filter_by_weight(rows, options, name)
    if len(rows["train"].triples) == 0:
        raise PygkgeError(f"{name} has no triples to train on")
    undirected_ids = find_undirected_relations(rows, relations, options)
    parts = [add_reverse_rows(part, undirected_ids, options) for part in rows.values()]
    unique = [drop_duplicate_triples(part.triples, entities, relations) for part in parts]
    train, valid, test = drop_repeated_undirected_edges(
        unique, undirected_ids, (len(entities), len(relations)), name
    )
    attributes = None
    if any(part.values for part in parts):
        attributes = EdgeAttributes.concatenate([part.sort_by_priority() for part in parts]).drop_duplicates()
    graph = Graph(
        entities=entities,
        relations=relations,
        train=train,
        valid=valid,
        test=test,
        name=name,
        own_split="valid" in splits,
        undirected_relations=undirected_ids,
        edge_attributes=attributes,
        edge_options=options,
    )
    duplicate_count = sum(
        len(graph.drop_reverse_edges(part.triples)) - len(graph.drop_reverse_edges(triples))
        for part, triples in zip(parts, unique, strict=True)
    )
    if duplicate_count and attributes is not None:
        rule = "first date" if "time" in attributes.values else "greatest weight"
        log.info(
            "%s: repeated rows were merged, keeping each triple's %s: %s", name, rule, f"{duplicate_count:,}"
        )
    return splitter.add_missing_splits(replace(graph, duplicates=duplicate_count), given_splits=splits)


def set_negatives(graph: Graph, negatives: dict[str, Tensor]) -> Graph:
    """Return ``graph`` with each split's ``[n, 3]`` ``negatives``, except those that are also facts."""
    filtered = create_empty_splits()
    for split, triples in negatives.items():
        if len(triples):
            triples = drop_duplicate_triples(
                graph.add_reverse_edges(triples), graph.entities, graph.relations
            )
            is_fact = graph.known.contains(*triples.T)
            for example in graph.decode(triples[is_fact][:1]):
                conflict = f"{int(is_fact.sum()):,} triples are given as both true and false"
                log.warning("%s: %s, and stay facts; one is %s", graph.name, conflict, example)
            filtered[split] = triples[~is_fact]
    return replace(graph, negatives=filtered)


def get_type_prefix(label: str) -> str:
    """Return ``Gene`` for ``Gene::2625``, or an empty string if ``label`` has no prefix."""
    return label.partition("::")[0] if "::" in label else ""


def set_node_types(graph: Graph, types: Sequence[str]) -> Graph:
    """Return ``graph`` with the node type ``types[i]`` for entity ``i``."""
    node_types, node_type = _encode_labels([pa.chunked_array([types], pa.string())], "node type")
    return replace(graph, node_types=node_types, node_type=node_type)


def get_node_type_labels(graph: Graph) -> list[str]:
    """Return each entity's node type, or its label's prefix if the graph has no node types."""
    if graph.node_types is None or graph.node_type is None:
        return list(map(get_type_prefix, graph.entities.labels))
    return graph.node_types.decode(graph.node_type)


def infer_node_types(graph: Graph) -> Graph:
    """Return ``graph`` with node types from the label prefixes, if every entity has one."""
    if not all(map(get_type_prefix, graph.entities.labels)):
        return graph
    return set_node_types(graph, get_node_type_labels(graph))


def add_nodes(graph: Graph, nodes: pd.DataFrame) -> Graph:
    """Add the ``label``, ``name`` and ``type`` columns of ``nodes``. Isolated nodes get the last ids."""
    entities = graph.entities.append_labels(nodes["label"])
    names = dict(zip(entities.labels, entities.names or (), strict=False))
    names |= {label: name for label, name in zip(nodes["label"], nodes["name"], strict=True) if name}
    given_types = dict(zip(nodes["label"], nodes["type"], strict=True))
    default_types = get_node_type_labels(graph) + list(
        map(get_type_prefix, entities.labels[graph.num_entities :])
    )
    types = [
        given_types.get(label) or default_type
        for label, default_type in zip(entities.labels, default_types, strict=True)
    ]
    graph = replace(graph, entities=Vocabulary(entities.labels, "entity").fill_names(names))
    return set_node_types(graph, types) if graph.node_types or any(given_types.values()) else graph


def drop_duplicate_triples(triples: Tensor, entities: Vocabulary, relations: Vocabulary) -> Tensor:
    """Return the first occurrence of each of the ``[n, 3]`` triples, in their original order."""
    head, relation, tail = triples.unbind(1)
    codes = (head * len(relations) + relation) * len(entities) + tail
    if len(sorted_unique(codes)) == len(codes):  # the usual case, and sorting is faster than hashing
        return triples
    return triples[torch.from_numpy(~pd.Index(codes.numpy()).duplicated())]


def _encode_labels(columns: list[pa.ChunkedArray], label_type: str) -> tuple[Vocabulary, Tensor]:
    """Return the vocabulary of ``columns``, and the ids of their concatenated values."""
    chunks = [chunk.cast(pa.large_string()) for column in columns for chunk in column.chunks]
    encoded = pa.chunked_array(chunks, pa.large_string()).combine_chunks().dictionary_encode()
    ids = torch.from_numpy(encoded.indices.to_numpy().astype(np.int64))
    return Vocabulary(encoded.dictionary.to_pylist(), label_type), ids


def _renumber_graph(graph: Graph, order: Tensor | slice) -> Graph:
    """Assign ids by first appearance in train, valid, test, so held-out triples never change train's.

    ``order`` permutes the concatenated splits for the numbering only.
    """
    splits = [graph.get_split(name) for name in SPLITS]
    triples, attributes = torch.cat(splits), graph.edge_attributes
    if attributes is not None:  # It shares ``triples``, which is renumbered in place below.
        attributes = EdgeAttributes(
            triples, {name: attributes.get_values(name, triples) for name in attributes.values}
        )
    undirected_labels = {graph.relations.labels[i] for i in graph.undirected_relations}

    def renumber(vocabulary: Vocabulary, ids: Tensor) -> Vocabulary:
        new_ids, old_ids = pd.factorize(ids[order].flatten().numpy())
        ids[order] = torch.from_numpy(new_ids).view(ids.shape)
        return Vocabulary(vocabulary.decode(torch.from_numpy(old_ids)), vocabulary.label_type)

    entities, relations = renumber(graph.entities, triples[:, ::2]), renumber(graph.relations, triples[:, 1])
    train, valid, test = (part.clone() for part in triples.split([len(split) for split in splits]))
    graph = replace(graph, entities=entities, relations=relations, train=train, valid=valid, test=test)
    undirected = tuple(i for i, label in enumerate(relations.labels) if label in undirected_labels)
    return replace(graph, undirected_relations=undirected, edge_attributes=attributes)
