"""Attaches node attributes and text embeddings to a graph."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch

from pygkge.data.features.attributes import merge_attributes
from pygkge.data.features.extraction import (
    convert_to_attributes,
    encode_descriptions,
    read_descriptions,
    read_features,
)
from pygkge.data.features.text import merge_text_embeddings
from pygkge.data.features.text_encoder import DEFAULT_MODEL, resolve_model_name
from pygkge.data.graph import Graph
from pygkge.data.readers.nodes import NodeTable
from pygkge.data.readers.properties import NodeProperties
from pygkge.data.readers.rdf import get_local_name
from pygkge.data.readers.source import StringTable
from pygkge.data.tables import attach_rdf_nodes
from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError


def attach_node_features(
    graph: Graph,
    tables: Sequence[NodeTable],
    rdf_tables: Sequence[StringTable],
    feature_columns: list[str] | None,
    text_columns: list[str] | None,
    text_model: str | os.PathLike[str] | None,
    reference_graph: Graph | None,
    device: str,
) -> Graph:
    """Return ``graph`` with the attributes and text embeddings read from ``tables`` and ``rdf_tables``.

    ``reference_graph`` is the graph to be merged into, whose columns and text model are the defaults.
    """
    properties = NodeProperties(tables, rdf_tables)
    old_attributes, old_text = (
        (reference_graph.attributes, reference_graph.text) if reference_graph else (None, None)
    )
    columns = text_columns if text_columns is not None else old_text.columns if old_text else []
    if text_model is not None and not columns:
        raise PygkgeError("--text-model encodes the columns that --text names, so give --text too")
    model = (
        resolve_model_name(os.fspath(text_model))
        if text_model
        else old_text.model
        if old_text
        else DEFAULT_MODEL
    )

    features = read_features(properties, feature_columns, old_attributes, skip=columns)
    descriptions = read_descriptions(properties, columns, required=bool(text_columns))
    if rdf_tables:
        labels = [*descriptions, *(label for feature in features.values() for label in feature.values.index)]
        graph = attach_rdf_nodes(graph, rdf_tables, labels)
    num_entities, ids = graph.num_entities, torch.arange(graph.num_entities)
    attributes = merge_attributes(
        graph.attributes, convert_to_attributes(features, graph.entities), ids, num_entities
    )
    # New text replaces all of a Graph's embeddings; without it, added nodes get zero rows.
    embeddings = (
        encode_descriptions(
            descriptions, _get_entity_names(graph, reference_graph, descriptions), columns, model, device
        )
        if columns
        else None
    )
    return replace(
        graph,
        attributes=attributes,
        text=embeddings or merge_text_embeddings(graph.text, None, ids, num_entities),
    )


def merge_display_names(old: Vocabulary, new: Vocabulary) -> dict[str, str]:
    """Return each label's display name. A new name replaces an old one, unless it is its IRI's local name."""
    names = {label: name for label, name in zip(old.labels, old.names or (), strict=False) if name}
    for label, name in zip(new.labels, new.names or (), strict=False):
        if name and not (label in names and name == get_local_name(label)):
            names[label] = name
    return names


def _get_entity_names(
    graph: Graph, reference_graph: Graph | None, described_labels: Iterable[str]
) -> dict[str, str]:
    """Return each entity's name. One of ``described_labels`` without a new name keeps its reference name."""
    names = dict(zip(graph.entities.labels, graph.entities.names or [""] * graph.num_entities, strict=True))
    merged_names = merge_display_names(reference_graph.entities, graph.entities) if reference_graph else {}
    return names | {
        label: merged_names[label] for label in described_labels if label in merged_names and label in names
    }
