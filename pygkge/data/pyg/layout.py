"""Reads node ids, triples and split mask names from ``Data`` and ``HeteroData``."""

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage

from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError

MASKS = {
    "train": ("train_edge_mask", "train_mask"),
    "valid": ("val_edge_mask", "val_mask", "valid_mask"),
    "test": ("test_edge_mask", "test_mask"),
}
"""The keys of each split's edge mask. The first is for a ``Data`` whose ``train_mask`` selects nodes."""


def get_hetero_node_ids(data: HeteroData) -> dict[str, Tensor]:
    """Return each node type's entity ids: its ``entity_id``, or else consecutive ids across the types."""
    counts = [store.num_nodes for store in data.node_stores]
    if None in counts:
        raise PygkgeError(f"HeteroData: node type {data.node_types[counts.index(None)]!r} needs num_nodes")
    ids = torch.arange(sum(counts))
    if all(isinstance(store.get("entity_id"), Tensor) for store in data.node_stores):
        stored = torch.cat([store.entity_id for store in data.node_stores]).long().cpu()
        ids = stored if stored.sort().values.equal(ids) else ids  # a subgraph's ids are not contiguous
    return dict(zip(data.node_types, ids.split(counts), strict=True))


def get_hetero_relations(data: HeteroData) -> Vocabulary:
    """Return the vocabulary of ``data.relation_names``, extended by the relations of its edge types."""
    relations = Vocabulary(getattr(data, "relation_names", ()), "relation")
    return relations.append_labels(relation for _, relation, _ in data.edge_types)


def get_hetero_triples(data: HeteroData, relations: Vocabulary) -> dict[tuple[str, str, str], Tensor]:
    """Return the ``[n, 3]`` entity and relation ids of each edge store."""
    ids, triples = get_hetero_node_ids(data), {}
    for (source, relation, target), store in data.edge_items():
        if "edge_index" not in store:
            raise PygkgeError(f"HeteroData: {(source, relation, target)} has no edge_index")
        endpoint_ids = []
        for local_index, node_type in zip(_get_edge_index(store, ""), (source, target), strict=True):
            nodes = ids.get(node_type, local_index[:0])
            check_id_range(local_index, len(nodes), f"{node_type!r} node")
            endpoint_ids.append(nodes[local_index])
        edge_type = relations.encode([relation]).expand_as(endpoint_ids[0])
        triples[source, relation, target] = torch.stack([endpoint_ids[0], edge_type, endpoint_ids[1]], 1)
    return triples


def _get_edge_index(store: Data | BaseStorage, prefix: str) -> Tensor:
    edge_index = torch.as_tensor(store[f"{prefix}edge_index"])
    if edge_index.dim() != 2 or len(edge_index) != 2 or edge_index.is_floating_point():
        raise PygkgeError(f"{prefix}edge_index must hold integers in two rows, not {list(edge_index.shape)}")
    return torch.stack(list(edge_index)).long().cpu()  # also unwraps an EdgeIndex


def get_data_triples(data: Data, prefix: str = "") -> Tensor:
    """Return the ``[n, 3]`` triples in ``{prefix}edge_index`` and ``{prefix}edge_type`` (default 0)."""
    head, tail = _get_edge_index(data, prefix)
    keys = [f"{prefix}edge_type", f"{prefix}edge_reltype"]  # the second is OGB's
    relation = next((data[key] for key in keys if key in data), torch.zeros_like(head))
    if not isinstance(relation, Tensor) or relation.numel() != len(head) or relation.is_floating_point():
        raise PygkgeError(f"Data: {prefix}edge_type must hold one integer for each of the {len(head)} edges")
    return torch.stack([head, relation.flatten().long().cpu(), tail], 1)


def check_id_range(ids: Tensor, count: int, label_type: str) -> None:
    """Raise if any of ``ids`` is outside ``[0, count)``. ``label_type`` names them in the message."""
    for invalid_id in ids[(ids < 0) | (ids >= count)][:1].tolist():
        raise PygkgeError(f"{label_type} id {invalid_id} is out of range: there are {count}")
