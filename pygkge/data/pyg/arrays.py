"""Reads id tensors, and splits given as dicts, such as OGB's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pygkge.data.build import build_graph_from_ids, set_negatives
from pygkge.data.edge_attributes import ATTRIBUTE_NAMES, EdgeOptions
from pygkge.data.graph import Graph
from pygkge.data.readers.columns import ROLES
from pygkge.data.readers.directories import SPLIT_ALIASES, SplitTable
from pygkge.data.readers.edges import extract_triples
from pygkge.data.readers.formats import convert_frame
from pygkge.data.readers.layout_validation import MAX_PAIR_CHECK_ROWS, validate_layout
from pygkge.data.split import Splitter
from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError

_MAX_UNUSED_TENSOR_IDS = 10_000_000
"""How far a tensor's largest id may exceed its number of entity occurrences. Larger values are labels."""
_MAX_UNUSED_ARRAY_IDS = 100_000
"""The same limit for a NumPy array, which often holds a table's labels."""


def list_split_tables(source: Any) -> list[SplitTable]:
    """Return the tables of a dict of splits or a (train, valid, test) tuple, or else ``source`` as train."""
    if isinstance(source, Mapping) and source.keys() & SPLIT_ALIASES.keys():
        for key in source.keys() - SPLIT_ALIASES.keys():
            raise PygkgeError(f"unknown split {key!r}; choose from train, valid, test")
        parts = {SPLIT_ALIASES[key]: part for key, part in source.items()}
    elif (
        isinstance(source, tuple | list)
        and len(source) == 3
        and all(getattr(p, "ndim", 0) == 2 for p in source)
    ):
        parts = dict(zip(("train", "valid", "test"), source, strict=True))
    else:
        parts = {"train": source}
    if "train" not in parts:
        raise PygkgeError("the splits must include 'train'")
    tables = [SplitTable(_convert_to_table(part), split) for split, part in parts.items()]
    for split, part in parts.items():
        if isinstance(part, Mapping) and "edge_neg" in part:
            tables.append(
                SplitTable(_convert_to_table(torch.as_tensor(part["edge_neg"])), split, is_false=True)
            )
    return tables


def convert_id_arrays(tables: list[SplitTable]) -> list[SplitTable]:
    """Return ``tables`` as tensors if all are NumPy arrays of ids that count from about 0, else unchanged."""
    arrays = [part.table for part in tables]
    if not all(
        isinstance(a, np.ndarray) and a.dtype.kind in "iu" and a.shape[1:] in ((2,), (3,)) for a in arrays
    ):
        return tables
    ids = np.concatenate([array.ravel() for array in arrays])
    if len(ids) == 0 or ids.min() < 0 or ids.max() > _MAX_UNUSED_ARRAY_IDS + len(ids):
        return tables
    return [
        part._replace(table=_convert_to_triples(torch.from_numpy(part.table.astype(np.int64))))
        for part in tables
    ]


def build_graph_from_tensors(tables: list[SplitTable], splitter: Splitter, options: EdgeOptions) -> Graph:
    """Build a graph from ``[n, 3]`` tensors, keeping their ids."""
    for name in ATTRIBUTE_NAMES:
        if getattr(options, name) is not None and name not in options.inherited:
            raise PygkgeError(f"a tensor of ids has no column for {name}=; pass a DataFrame or a Data")
    all_triples = torch.cat([source.table for source in tables])
    if len(all_triples) == 0:
        raise PygkgeError("the tensor holds no triples")
    if all_triples.min() < 0 or all_triples.max() > _MAX_UNUSED_TENSOR_IDS + 2 * len(all_triples):
        raise PygkgeError("ids must count from 0; to read the numbers as labels, pass tensor.tolist()")
    entities, relations = (
        Vocabulary(map(str, range(int(ids.max()) + 1)), label_type)
        for ids, label_type in ((all_triples[:, ::2], "entity"), (all_triples[:, 1], "relation"))
    )
    facts, negatives = (
        {t.split: t.table for t in tables if t.is_false == is_false} for is_false in (False, True)
    )
    return set_negatives(
        build_graph_from_ids(facts, entities, relations, "graph", splitter, options), negatives
    )


def _convert_to_table(part: Any) -> Any:
    """Return an ``[n, 3]`` tensor if ``part`` holds untyped ids, and otherwise a label table."""
    if isinstance(part, Tensor):
        return _convert_to_triples(part)
    if not isinstance(part, Mapping):
        return part
    for key in ("edge", "edge_index"):
        if key in part:
            triples = _convert_to_triples(
                torch.as_tensor(part[key]).T if key == "edge_index" else torch.as_tensor(part[key])
            )
            for relation in (part[name] for name in ("edge_type", "edge_reltype") if name in part):
                triples[:, 1] = torch.as_tensor(relation).flatten()
            return triples
    # OGB's head_neg and tail_neg, with a row for each triple, are samples and not known to be false.
    columns = {
        key: value.cpu().numpy() if isinstance(value, Tensor) else value for key, value in part.items()
    }
    try:
        frame = pd.DataFrame({key: value for key, value in columns.items() if np.ndim(value) == 1})
    except ValueError as error:
        raise PygkgeError(f"cannot read the dict as a table: {error}") from None
    if set(frame) == set(ROLES) and all(dtype.kind in "iu" for dtype in frame.dtypes):
        return torch.tensor(frame[list(ROLES)].to_numpy(np.int64))
    return frame


def _convert_to_triples(ids: Tensor) -> Tensor:
    if ids.dim() != 2 or not {2, 3} & set(ids.shape) or ids.is_floating_point():
        raise PygkgeError(f"a tensor of triples holds integers as [n, 3], not {ids.dtype} {list(ids.shape)}")
    ids = (ids if ids.shape[1] in (2, 3) else ids.T).long().cpu()
    if ids.shape[1] == 2:
        return torch.stack([ids[:, 0], torch.zeros_like(ids[:, 0]), ids[:, 1]], 1)
    sample = extract_triples(
        convert_frame(pd.DataFrame(ids[:: len(ids) // MAX_PAIR_CHECK_ROWS + 1].numpy()), "tensor"), []
    )
    try:
        validate_layout(sample, sample.table)
    except PygkgeError:
        raise PygkgeError(
            "the tensor's middle column does not look like the relation; put its columns in the order head, "
            "relation, tail, or name them in a dict with those keys"
        ) from None
    return ids.clone()
