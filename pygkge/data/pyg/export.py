"""Exports a graph as ``Data`` or ``HeteroData``. A graph loaded from PyG keeps its original attributes."""

import copy

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage

from pygkge.data.index import AnswerIndex
from pygkge.data.pyg.layout import MASKS, get_data_triples, get_hetero_node_ids, get_hetero_triples
from pygkge.data.triple_splits import SPLITS, TripleSplits

DEFAULT_NODE_TYPE = "entity"
_MASK_NAMES = {key for keys in MASKS.values() for key in keys}


def to_data(graph: TripleSplits, x: Tensor | None = None) -> Data:
    """Return the graph as a ``Data``, with the node features ``x`` unless its origin has its own."""
    if isinstance(graph.origin, HeteroData):
        data = _convert_to_homogeneous(graph, graph.origin)
    elif graph.origin is not None and ("train_pos_edge_index" in graph.origin or not graph.origin.num_edges):
        data = copy.copy(graph.origin).update(_build_data_from_splits(graph))
    elif graph.origin is not None and "train_edge_index" not in graph.origin:
        data = copy.copy(graph.origin)
        if "edge_type" not in data:
            data.edge_type = get_data_triples(data)[:, 1].to(data.edge_index.device)
        _add_split_masks(data, _build_split_indexes(graph), get_data_triples(data))
    elif graph.origin is not None:
        data = copy.copy(graph.origin)
        for name in SPLITS:
            data.update(
                {
                    f"{name}_{key}": value
                    for key, value in _convert_to_edge_tensors(graph.get_split(name)).items()
                }
            )
    else:
        data = _build_data_from_splits(graph)
    if x is not None and "x" not in data:
        data.x = x
    return _attach_labels(data, graph)


def to_hetero_data(graph: TripleSplits, x: Tensor | None = None) -> HeteroData:
    """Like :func:`to_data`, with the rows of ``x`` partitioned by node type."""
    if isinstance(graph.origin, HeteroData):
        return _annotate_hetero_origin(graph, graph.origin)
    data = to_data(graph, x)
    if "train_edge_index" in data:  # its edge_index is not the graph's edges
        data.update(_build_data_from_splits(graph))
    return _convert_to_heterogeneous(data, graph)


def _build_data_from_splits(graph: TripleSplits) -> Data:
    parts = [graph.get_split(name) for name in SPLITS]
    triples, split_index = (
        torch.cat(parts),
        torch.repeat_interleave(torch.tensor([len(part) for part in parts])),
    )
    masks = {MASKS[name][1]: split_index == i for i, name in enumerate(SPLITS)}
    weight, time = (graph.get_edge_values(name, triples) for name in ("weight", "time"))
    return Data(
        **_convert_to_edge_tensors(triples),
        **masks,
        edge_weight=None if weight is None else weight.float(),
        edge_time=time,
    )


def _convert_to_edge_tensors(triples: Tensor) -> dict[str, Tensor]:
    return {"edge_index": triples[:, ::2].T.contiguous(), "edge_type": triples[:, 1].contiguous()}


def _attach_labels(data: Data, graph: TripleSplits) -> Data:
    data.num_nodes = graph.num_entities
    data.entity_names, data.relation_names = list(graph.entities.labels), list(graph.relations.labels)
    if graph.node_types is not None:
        data.node_type, data.node_type_names = graph.node_type, list(graph.node_types.labels)
    return data


def _add_split_masks(store: Data | BaseStorage, indexes: dict[str, AnswerIndex], triples: Tensor) -> None:
    """Add each split's mask over the store's edges, whose ids are the rows of ``triples``."""
    for name, index in indexes.items():
        mask = index.contains(*triples.unbind(1)).to(store.edge_index.device)
        fallback_key, default_key = MASKS[name][:2]
        is_key_used = fallback_key in store or (
            default_key in store and store[default_key].shape != mask.shape
        )
        store[fallback_key if is_key_used else default_key] = mask


def _build_split_indexes(graph: TripleSplits) -> dict[str, AnswerIndex]:
    return {name: graph.build_index(name) for name in SPLITS}


def _annotate_hetero_origin(graph: TripleSplits, origin: HeteroData) -> HeteroData:
    data, indexes = copy.copy(origin), _build_split_indexes(graph)
    for node_type, ids in get_hetero_node_ids(origin).items():
        data[node_type].entity_id = ids
        if "entity_names" not in data[node_type]:
            data[node_type].entity_names = graph.entities.decode(ids)
    for edge_type, triples in get_hetero_triples(origin, graph.relations).items():
        _add_split_masks(data[edge_type], indexes, triples)
    data.relation_names = list(graph.relations.labels)
    return data


def _convert_to_homogeneous(graph: TripleSplits, origin: HeteroData) -> Data:
    """Let PyG merge the attributes, but not the edges: its ``edge_type`` numbers stores, not relations."""
    hetero = copy.copy(origin)
    for store in hetero.edge_stores:
        for key in _MASK_NAMES:
            store.pop(key, None)
    for store in hetero.node_stores:
        store.num_nodes = store.num_nodes
        del store.entity_names, store.entity_id
    data = hetero.to_homogeneous(add_node_type=False, add_edge_type=False)
    order = torch.cat(list(get_hetero_node_ids(origin).values())).argsort()
    for key in {key for store in hetero.node_stores for key in store if key in data} - {"num_nodes"}:
        data[key] = _select_rows(data[key], order)
    triples = torch.cat(list(get_hetero_triples(origin, graph.relations).values()))
    _add_split_masks(data.update(_convert_to_edge_tensors(triples)), _build_split_indexes(graph), triples)
    return data


def _convert_to_heterogeneous(data: Data, graph: TripleSplits) -> HeteroData:
    """Partition ``data`` into a store for each node type and each (head type, relation, tail type)."""
    names = graph.node_types.labels if graph.node_types else [DEFAULT_NODE_TYPE]
    node_type = torch.zeros(graph.num_entities).long() if graph.node_type is None else graph.node_type
    edge_index, edge_type = data.pop("edge_index").long().cpu(), data.pop("edge_type").flatten().cpu()
    for key in ("num_nodes", "node_type", "node_type_names"):
        data.pop(key, None)

    hetero, node_attributes, edge_attributes = HeteroData(), {}, {}
    for key, value in data.items():
        size = len(value) if isinstance(value, list) else next(iter(getattr(value, "shape", ())), None)
        is_edge, is_node = size == len(edge_type), size == graph.num_entities
        if key.endswith(("edge_index", "_edge_type")) or key == "relation_names" or not (is_edge or is_node):
            hetero[key] = value
        elif is_edge and (not is_node or "edge" in key or key in _MASK_NAMES):
            edge_attributes[key] = value
        else:
            node_attributes[key] = value

    local_index = torch.empty_like(node_type)
    for i, name in enumerate(names):
        ids = (node_type == i).nonzero().flatten()
        local_index[ids] = torch.arange(len(ids))
        hetero[name].update({key: _select_rows(value, ids) for key, value in node_attributes.items()})
        hetero[name].update({"num_nodes": len(ids), "entity_id": ids})
    source, target = node_type[edge_index]
    store_code = (edge_type * len(names) + source) * len(names) + target
    for ids in store_code.argsort(stable=True).split(store_code.unique(return_counts=True)[1].tolist()):
        first = ids[0]
        store = hetero[names[source[first]], graph.relations.labels[edge_type[first]], names[target[first]]]
        store.update({key: _select_rows(value, ids) for key, value in edge_attributes.items()})
        store.edge_index = local_index[edge_index[:, ids]]
    return hetero


def _select_rows(values: Tensor | list[object], ids: Tensor) -> Tensor | list[object]:
    return [values[i] for i in ids.tolist()] if isinstance(values, list) else values[ids.numpy()]
