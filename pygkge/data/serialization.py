"""Converts a graph to and from the tensors and the JSON that a run saves."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pygkge.data.edge_attributes import ATTRIBUTE_NAMES, EdgeAttributes, EdgeOptions
from pygkge.data.features.attributes import Attributes
from pygkge.data.features.text import TextEmbeddings
from pygkge.data.graph import Graph
from pygkge.data.triple_splits import SPLITS, create_empty_splits
from pygkge.data.vocabulary import Vocabulary

_ATTRIBUTE_KEYS = ("number_names", "category_names", "category_values", "kinds")


def serialize_graph(graph: Graph) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return tensors, with ids as int32, and JSON-serializable labels. Absent fields have no key."""
    tensors = {name: graph.get_split(name) for name in SPLITS}
    tensors |= {f"{name}_negatives": triples for name, triples in graph.negatives.items() if len(triples)}
    if len(graph.confirmed):
        tensors["confirmed"] = graph.confirmed
    if graph.node_type is not None:
        tensors["node_type"] = graph.node_type
    labels: dict[str, Any] = {
        "entities": graph.entities.labels,
        "relations": graph.relations.labels,
        "node_types": None if graph.node_types is None else graph.node_types.labels,
        "entity_names": graph.entities.names,
        "relation_names": graph.relations.names,
        "own_split": graph.own_split,
        "automatic_split": graph.automatic_split or None,
        "node_columns": graph.node_columns or None,
        "undirected_relations": list(graph.undirected_relations) or None,
        "edge_options": graph.edge_options.to_dict() or None,
    }
    triples = torch.cat([graph.get_split(name) for name in SPLITS])
    for name in ATTRIBUTE_NAMES:
        if (values := graph.get_edge_values(name, triples)) is not None:
            tensors[f"edge_{name}"] = values
    if attributes := graph.attributes:
        tensors |= {key: getattr(attributes, key) for key in ("numbers", "categories", "vectors")}
        tensors |= {f"projection.{name}": matrix for name, matrix in attributes.projections.items()}
        labels["attributes"] = {key: getattr(attributes, key) for key in _ATTRIBUTE_KEYS}
        labels["attributes"] |= {"places": attributes.places, "projections": list(attributes.projections)}
    if graph.text:
        tensors["text"] = graph.text.vectors
        labels["text"] = {"columns": graph.text.columns, "model": graph.text.model}
    return (
        {key: tensor if tensor.is_floating_point() else tensor.int() for key, tensor in tensors.items()},
        {key: value for key, value in labels.items() if value is not None},
    )


def deserialize_graph(
    tensors: Mapping[str, Tensor], labels: Mapping[str, Any], name: str, dataset: str | None
) -> Graph:
    """Invert :func:`serialize_graph`. Unknown keys are ignored."""
    return Graph(
        entities=Vocabulary(labels["entities"], "entity", labels.get("entity_names")),
        relations=Vocabulary(labels["relations"], "relation", labels.get("relation_names")),
        train=tensors["train"].long(),
        valid=tensors["valid"].long(),
        test=tensors["test"].long(),
        negatives={
            key: tensors.get(f"{key}_negatives", empty).long() for key, empty in create_empty_splits().items()
        },
        confirmed=tensors.get("confirmed", tensors["train"][:0]).long(),
        node_types=Vocabulary(labels["node_types"], "node type") if "node_types" in labels else None,
        node_type=tensors["node_type"].long() if "node_type" in tensors else None,
        attributes=_deserialize_attributes(tensors, labels["attributes"]) if "attributes" in labels else None,
        text=TextEmbeddings(vectors=tensors["text"], **labels["text"]) if "text" in labels else None,
        node_columns=labels.get("node_columns", {}),
        undirected_relations=tuple(labels.get("undirected_relations", ())),
        edge_attributes=_deserialize_edge_attributes(tensors),
        edge_options=EdgeOptions(**labels.get("edge_options", {})),
        automatic_split=labels.get("automatic_split", False),
        name=name,
        dataset=dataset,
        # Older runs did not record it.
        own_split=labels.get("own_split", dataset not in (None, "demo")),
    )


def _deserialize_edge_attributes(tensors: Mapping[str, Tensor]) -> EdgeAttributes | None:
    values = {name: tensors[f"edge_{name}"] for name in ATTRIBUTE_NAMES if f"edge_{name}" in tensors}
    return EdgeAttributes(torch.cat([tensors[name] for name in SPLITS]).long(), values) if values else None


def _deserialize_attributes(tensors: Mapping[str, Tensor], labels: Mapping[str, Any]) -> Attributes:
    return Attributes(
        numbers=tensors["numbers"],
        categories=tensors["categories"].long(),
        vectors=tensors["vectors"],
        places=[(latitude, longitude) for latitude, longitude in labels["places"]],
        projections={name: tensors[f"projection.{name}"] for name in labels["projections"]},
        **{key: labels[key] for key in _ATTRIBUTE_KEYS},
    )
