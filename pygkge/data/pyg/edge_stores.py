"""Weights, timestamps and relation names among the edge attributes of PyG objects."""

import copy
from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage

from pygkge.data.edge_attributes import ATTRIBUTE_NAMES, EdgeAttributes, EdgeOptions
from pygkge.data.edge_rows import warn_about_negative_weights
from pygkge.data.pyg.layout import get_data_triples, get_hetero_relations, get_hetero_triples
from pygkge.data.readers.attribute_columns import detect_attribute_name, parse_attribute_column
from pygkge.data.readers.columns import find_relation_columns
from pygkge.data.readers.formats import convert_frame
from pygkge.errors import PygkgeError
from pygkge.progress import log


def encode_relation_attribute(data: Data | HeteroData) -> Data | HeteroData:
    """Return ``data`` with ``edge_type`` ids for a list of relation names, as ``from_networkx`` gives."""
    if isinstance(data, HeteroData) or "edge_index" not in data or isinstance(data.get("edge_type"), Tensor):
        return data
    keys = [
        key
        for key, value in data.items()
        if isinstance(value, list) and len(value) == data.num_edges > 0 and isinstance(value[0], str)
        if key != "entity_names" and (data.num_edges != data.num_nodes or key not in ("label", "type"))
    ]
    for index in find_relation_columns(keys)[:1]:
        relation, names = pd.factorize(pd.Series(data[keys[index]]).astype(str))
        return copy.copy(data).update({"edge_type": torch.tensor(relation), "relation_names": list(names)})
    if keys:
        log.warning(
            "Data: the edge attribute %r is not used; if it holds relations, name it 'relation'", keys[0]
        )
    return data


def read_edge_attributes(parts: Sequence[Data | HeteroData], options: EdgeOptions) -> EdgeAttributes | None:
    """Return the attributes that ``options`` names, from every edge store of ``parts`` that has them."""
    stores = [store for part in parts for store in part.edge_stores if "edge_index" in store]
    _warn_about_unused_attributes(stores[: len(stores) // len(parts)], options)
    keys = {name: key for name in ATTRIBUTE_NAMES if (key := getattr(options, name))}
    for name, key in keys.items():
        if name not in options.inherited and not any(key in store for store in stores):
            raise PygkgeError(
                f"{type(parts[0]).__name__}: no edge store has the attribute {key!r} for {name}="
            )
    if not keys:
        return None
    rows = [
        EdgeAttributes(
            triples, {name: _read_values(store, name, key) for name, key in keys.items() if key in store}
        )
        for part in parts
        for store, triples in _list_edge_stores(part)
    ]
    return EdgeAttributes.concatenate(rows).sort_by_priority() if rows else None


def _list_edge_stores(data: Data | HeteroData) -> list[tuple[BaseStorage, Tensor]]:
    if isinstance(data, HeteroData):
        return [
            (data[key], triples)
            for key, triples in get_hetero_triples(data, get_hetero_relations(data)).items()
        ]
    return [(data.edge_stores[0], get_data_triples(data))] if "edge_index" in data else []


def _read_values(store: BaseStorage, name: str, key: str) -> Tensor:
    values, edge_count = store[key], store.edge_index.shape[1]
    if isinstance(values, Tensor) and values.numel() == edge_count:
        return values.detach().flatten().cpu().double().nan_to_num(torch.nan, torch.nan, torch.nan)
    if getattr(values, "ndim", 1) != 1 or not hasattr(values, "__len__") or len(values) != edge_count:
        raise PygkgeError(
            f"the attribute {key!r} for {name}= must hold one value for each of the {edge_count} edges"
        )
    return torch.tensor(
        parse_attribute_column(convert_frame(pd.DataFrame({key: values}), "Data"), 0, name, key)
    )


def _warn_about_unused_attributes(stores: Sequence[BaseStorage], options: EdgeOptions) -> None:
    unused: dict[str, tuple[str, Tensor]] = {}
    for store in stores:
        for key, value in store.items():
            name = detect_attribute_name(key.removeprefix("edge_"))
            is_per_edge = isinstance(value, Tensor) and value.numel() == store.edge_index.shape[1] > 0
            if (
                name
                and is_per_edge
                and getattr(options, name) is None
                and (value != value.flatten()[0]).any()
            ):
                unused.setdefault(name, (key, value))
    for name, (key, value) in unused.items():
        log.warning("the edge attribute %r is not used; to use it, give %s=%r", key, name, key)
        if name == "weight" and (negative_count := int((value < 0).sum())):
            warn_about_negative_weights(key, negative_count, f"weight={key!r}, min_weight=0")
