"""Reads a split given as three PyG objects, each with message-passing edges and supervision edges."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage

from pygkge.data.pyg.layout import (
    get_data_triples,
    get_hetero_node_ids,
    get_hetero_relations,
    get_hetero_triples,
)
from pygkge.data.triple_splits import SPLITS
from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError

_SUPERVISION_KEYS = ("edge_label_index", "pos_edge_label_index", "target_edge_index")


class LinkSplit(NamedTuple):
    """The ``[n, 3]`` positive and negative triples of each split."""

    facts: dict[str, Tensor]
    negatives: dict[str, Tensor]


def check_not_split_part(data: Data | HeteroData) -> None:
    """Raise if ``data`` has supervision edges, and so is only one part of a split."""
    for key in (key for store in data.edge_stores for key in _SUPERVISION_KEYS if key in store):
        raise PygkgeError(
            f"its {key} makes this one part of a split; pass all three, as (train, valid, test)"
        )


def read_link_split(parts: Sequence[Data | HeteroData]) -> LinkSplit:
    """Return the triples and the negatives of ``parts``, which are (train, valid, test)."""
    if len({part.num_nodes for part in parts if "num_nodes" in part or "x" in part}) > 1:
        raise PygkgeError("train, valid and test have different nodes; load each graph by itself")
    if not any(key in store for part in parts for store in part.edge_stores for key in _SUPERVISION_KEYS):
        # Each object holds only its own split's edges, as in PyG's FB15k_237.
        relations = get_hetero_relations(parts[0]) if isinstance(parts[0], HeteroData) else None
        return LinkSplit(
            {name: _get_triples(part, relations) for name, part in zip(SPLITS, parts, strict=True)}, {}
        )
    if all("target_edge_index" in part for part in parts):
        facts = {name: get_data_triples(part, "target_") for name, part in zip(SPLITS, parts, strict=True)}
        # The message-passing edges may include inverses, numbered after the relations.
        edges, max_relation = get_data_triples(parts[0]), torch.cat(list(facts.values()))[:, 1].max()
        return LinkSplit(
            facts | {"train": _concatenate_unique([facts["train"], edges[edges[:, 1] <= max_relation]])}, {}
        )

    fact_parts: dict[str, list[Tensor]] = {"train": [_get_triples(parts[0])], "valid": [], "test": []}
    negative_parts: dict[str, list[Tensor]] = {name: [] for name in SPLITS}
    for key in parts[0].edge_types if isinstance(parts[0], HeteroData) else [None]:
        for name, triples, is_true in _iterate_labeled_edges(parts, key):
            fact_parts[name].append(triples[is_true])
            negative_parts[name].append(triples[~is_true & (triples[:, 1] >= 0)])
    if not fact_parts["valid"] and not fact_parts["test"]:
        raise PygkgeError(
            f"valid and test need the edges to predict, in one of {', '.join(_SUPERVISION_KEYS)}"
        )
    facts, negatives = (
        {
            name: _concatenate_unique(parts_of_split)
            for name, parts_of_split in parts_by_split.items()
            if parts_of_split
        }
        for parts_by_split in (fact_parts, negative_parts)
    )
    return LinkSplit(facts, negatives)


def _iterate_labeled_edges(
    parts: Sequence[Data | HeteroData], key: tuple[str, str, str] | None
) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Yield each split's name, supervision triples and positive mask, for the edge store ``key``."""
    stores = [part if key is None else part[key] for part in parts]
    if not any(name in store for store in stores for name in _SUPERVISION_KEYS):
        return
    is_typed, shift = key is None and bool(_get_triples(parts[2])[:, 1].any()), None
    for i, (name, store) in enumerate(zip(SPLITS, stores, strict=True)):
        pairs, label = _read_edge_labels(store)
        triples = torch.stack([pairs[0], torch.zeros_like(label), pairs[1]], 1)
        if key is not None:
            ids = get_hetero_node_ids(parts[0])
            relation = get_hetero_relations(parts[0]).encode([key[1]]).expand_as(label)
            triples = torch.stack([ids[key[0]][pairs[0]], relation, ids[key[2]][pairs[1]]], 1)
        # RandomLinkSplit adds 1 to the labels if it adds negatives, as label 0. The next part holds
        # this one's positive edges, and so shows whether it did.
        if i < 2 and len(label):
            next_triples = _get_triples(parts[i + 1])
            valid_shifts = (
                offset
                for offset in (0, 1)
                if _contains_all(
                    next_triples, _set_relations(triples, label - offset, is_typed)[label >= offset]
                )
            )
            shift = next(valid_shifts, None)
            shift = shift if is_typed or (shift == 0 and label.max() > 1) else 1
        elif i == 2 and shift == 0 and not len(_read_edge_labels(stores[1])[1]):
            # With num_val=0, only train shows the shift, and it may lack the negatives that test has.
            shift = int(_ends_with_negatives(label))
        if shift is None:
            raise PygkgeError(
                "RandomLinkSplit drops the relations of the edges that it holds out; before splitting, set "
                "data.edge_label = data.edge_type.clone()"
            )
        yield name, _set_relations(triples, label - shift, is_typed), label >= shift


def _read_edge_labels(store: Data | BaseStorage) -> tuple[Tensor, Tensor]:
    pairs, labels = [torch.empty(2, 0, dtype=torch.long)], [torch.empty(0)]
    for prefix in ("", "pos_", "neg_"):
        if (index := store.get(f"{prefix}edge_label_index")) is not None:
            label = store.get(f"{prefix}edge_label", torch.full((index.shape[1],), int(prefix != "neg_")))
            if label.numel() != index.shape[1]:
                raise PygkgeError(f"{prefix}edge_label must hold one number for each labelled edge")
            pairs.append(index.long().cpu())
            labels.append(label.flatten().float().cpu())
    return torch.cat(pairs, 1), torch.cat(labels).ceil().long()


def _set_relations(triples: Tensor, relation: Tensor, is_typed: bool) -> Tensor:
    return torch.stack([triples[:, 0], relation, triples[:, 2]], 1) if is_typed else triples


def _ends_with_negatives(label: Tensor) -> bool:
    """Return whether ``label`` is positive values followed by zeros, as after negative sampling."""
    positive_count = int(label.count_nonzero())
    return 0 < positive_count < len(label) and bool(label[:positive_count].all())


def _get_triples(data: Data | HeteroData, relations: Vocabulary | None = None) -> Tensor:
    if isinstance(data, HeteroData):
        return torch.cat(list(get_hetero_triples(data, relations or get_hetero_relations(data)).values()))
    return get_data_triples(data)


def _contains_all(edges: Tensor, triples: Tensor) -> bool:
    return len(_concatenate_unique([edges, triples])) == len(_concatenate_unique([edges]))


def _concatenate_unique(parts: list[Tensor]) -> Tensor:
    return torch.from_numpy(pd.DataFrame(torch.cat(parts).numpy()).drop_duplicates().to_numpy(copy=True))
