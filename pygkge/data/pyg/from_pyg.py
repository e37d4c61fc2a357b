"""Builds a graph from PyG's ``Data`` or ``HeteroData``."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset, HeteroData
from torch_geometric.data.storage import BaseStorage

from pygkge.data.build import build_graph_from_ids, infer_node_types, set_negatives
from pygkge.data.edge_attributes import EdgeOptions
from pygkge.data.graph import Graph
from pygkge.data.pyg.edge_stores import encode_relation_attribute, read_edge_attributes
from pygkge.data.pyg.layout import (
    MASKS,
    check_id_range,
    get_data_triples,
    get_hetero_node_ids,
    get_hetero_relations,
    get_hetero_triples,
)
from pygkge.data.pyg.link_split import LinkSplit, check_not_split_part, read_link_split
from pygkge.data.split import Splitter
from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError
from pygkge.progress import log

SPLIT_PREFIXES = {
    f"{prefix}{infix}": name
    for prefix, name in {"train_": "train", "val_": "valid", "valid_": "valid", "test_": "test"}.items()
    for infix in ("", "pos_")
}

type BuildGraph = Callable[[dict[str, Tensor], Vocabulary, Vocabulary], Graph]


def unwrap_datasets(source: Any) -> Any:
    """Replace a PyG dataset, or each one in a sequence, by its only ``Data``.

    A ``KnowledgeGraphDataset`` without a transform gives its ``Graph``, which selects the dataset's presets.
    """
    if isinstance(source, list | tuple):
        return list(map(_get_only_data, source))
    graph = vars(source).get("graph") if isinstance(source, Dataset) and source.transform is None else None
    return graph if isinstance(graph, Graph) else _get_only_data(source)


def _get_only_data(source: Any) -> Any:
    if not isinstance(source, Dataset):
        return source
    if len(source) != 1:
        raise PygkgeError(f"the dataset has {len(source)} graphs; pass one of them, such as dataset[0]")
    return source[0]


def from_pyg(
    source: Data | HeteroData | Sequence[Data | HeteroData], splitter: Splitter, options: EdgeOptions
) -> Graph:
    """Convert one object, or a (train, valid, test) sequence such as ``RandomLinkSplit`` returns."""
    parts = [source] if isinstance(source, Data | HeteroData) else list(source)
    if len(parts) not in (1, 3):
        raise PygkgeError(f"give one Data, or three as (train, valid, test), not {len(parts)}")
    if len(parts) == 1:
        check_not_split_part(parts[0])
        parts = [encode_relation_attribute(parts[0])]
    elif options.min_weight is not None:
        raise PygkgeError(
            "held-out edges of a split have no weights for min_weight; filter them before splitting"
        )
    data, attributes = parts[0], read_edge_attributes(parts, options)

    def build_graph(splits: dict[str, Tensor], entities: Vocabulary, relations: Vocabulary) -> Graph:
        values = {}
        if attributes is not None:
            candidates = attributes
            if options.min_weight is not None and "weight" in candidates.values:
                # A repeated triple takes the attributes of a row that passes the threshold, if it has one.
                candidates = candidates[
                    (candidates.values["weight"] < options.min_weight).argsort(stable=True)
                ]
            values = {
                key: {name: candidates.get_values(name, triples.long()) for name in candidates.values}
                for key, triples in splits.items()
            }
        return build_graph_from_ids(splits, entities, relations, "graph", splitter, options, values)

    link_split = read_link_split(parts) if len(parts) == 3 else None
    graph = (_convert_hetero_data if isinstance(data, HeteroData) else _convert_data)(
        data, link_split, build_graph
    )
    if link_split:
        graph = set_negatives(graph, link_split.negatives)
        if isinstance(data, HeteroData) or "x" not in data:
            return graph
        data = Data(x=data.x)  # Its edges are only those of train.
    object.__setattr__(graph, "origin", copy.copy(data))
    return graph


def _read_data_splits(data: Data) -> dict[str, Tensor]:
    # RelLinkPredDataset and its like keep each split under its own prefix.
    prefixed = {name: prefix for prefix, name in SPLIT_PREFIXES.items() if f"{prefix}edge_index" in data}
    if prefixed and "train" not in prefixed:
        raise PygkgeError(
            f"Data: it has {min(prefixed.values())}edge_index, so it needs train_edge_index too"
        )
    if not prefixed and "edge_index" not in data:
        raise PygkgeError("Data: it has no edge_index")
    if prefixed:
        return {name: get_data_triples(data, prefix) for name, prefix in prefixed.items()}
    return _split_by_masks(data, get_data_triples(data))


def _convert_data(data: Data, link_split: LinkSplit | None, build_graph: BuildGraph) -> Graph:
    splits = link_split.facts if link_split else _read_data_splits(data)
    triples = torch.cat(list(splits.values()))
    entity_names, relation_names = data.get("entity_names"), data.get("relation_names")
    count = len(entity_names) if entity_names is not None and "num_nodes" not in data else data.num_nodes
    if link_split and entity_names is None and "num_nodes" not in data and "x" not in data:
        count = None  # PyG would infer it from train's edges alone.
    entities = _build_vocabulary(entity_names, triples[:, ::2], "entity", count)
    relations = _build_vocabulary(relation_names, triples[:, 1], "relation")
    graph = build_graph(splits, entities, relations)
    if not isinstance(data.get("node_type"), Tensor):
        return infer_node_types(graph)
    node_type = data.node_type.long().cpu()
    node_types = _build_vocabulary(data.get("node_type_names"), node_type, "node type")
    return replace(graph, node_types=node_types, node_type=node_type)


def _convert_hetero_data(data: HeteroData, link_split: LinkSplit | None, build_graph: BuildGraph) -> Graph:
    if not data.node_types:
        raise PygkgeError("HeteroData: it has no nodes; give each node type its num_nodes")
    ids = get_hetero_node_ids(data)
    relations = get_hetero_relations(data)
    parts: dict[str, list[Tensor]] = {}
    for edge_type, triples in get_hetero_triples(data, relations).items():
        for name, part in _split_by_masks(data[edge_type], triples).items():
            parts.setdefault(name, []).append(part)
    splits = {"train": torch.empty(0, 3, dtype=torch.long)} | {
        name: torch.cat(part) for name, part in parts.items()
    }

    names = [
        (node_type, label)
        for node_type, store in data.node_items()
        for label in _get_node_labels(node_type, store)
    ]
    labels = [label for _, label in names]
    if len(set(labels)) < len(labels):  # a user and a film may both be called "1"
        labels = [
            label if label.startswith(f"{node_type}::") else f"{node_type}::{label}"
            for node_type, label in names
        ]
    order = torch.cat(list(ids.values())).argsort()
    entities = _build_vocabulary([labels[i] for i in order.tolist()], order, "entity")
    node_type_ids = torch.repeat_interleave(torch.tensor([len(part) for part in ids.values()]))
    graph = build_graph(link_split.facts if link_split else splits, entities, relations)
    return replace(graph, node_types=Vocabulary(ids, "node type"), node_type=node_type_ids[order])


def _get_node_labels(node_type: str, store: BaseStorage) -> list[str]:
    names = store.get("entity_names", (f"{node_type}::{i}" for i in range(store.num_nodes)))
    return _build_vocabulary(names, torch.empty(0), "entity", store.num_nodes).labels


def _split_by_masks(store: Data | BaseStorage, triples: Tensor) -> dict[str, Tensor]:
    masks = {}
    for name, keys in MASKS.items():
        for mask in (store.get(key) for key in reversed(keys)):
            if isinstance(mask, Tensor) and mask.shape == (len(triples),):
                masks[name] = mask.bool().cpu()
    unmasked = ~sum(masks.values(), torch.zeros(len(triples), dtype=torch.bool))
    if "train" in masks and unmasked.any():
        log.warning("left out %d edges that are in no split's mask", unmasked.sum())
    return {name: triples[mask] for name, mask in ({"train": unmasked} | masks).items()}


def _build_vocabulary(
    names: Iterable[object] | None, ids: Tensor, label_type: str, count: int | None = None
) -> Vocabulary:
    """Return ``names`` as a vocabulary, or the ids as labels if ``names`` is ``None``."""
    if names is None:
        names = range(count if count is not None else int(ids.max()) + 1 if ids.numel() else 0)
    labels = [str(name) for name in (names.tolist() if isinstance(names, Tensor) else names)]
    if count not in (None, len(labels)):
        raise PygkgeError(f"there are {len(labels)} {label_type} names for {count} nodes")
    if len(set(labels)) < len(labels):
        raise PygkgeError(f"the {label_type} names are not unique")
    check_id_range(ids, len(labels), label_type)
    return Vocabulary(labels, label_type)
