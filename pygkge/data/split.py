"""Generates the held-out splits of a graph: by date if it has timestamps, otherwise at random."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import encode_unordered_pairs
from pygkge.data.redundancy import find_redundant_relations, group_relations
from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError
from pygkge.progress import log

HELD_OUT_SPLITS = ("valid", "test")
DEFAULT_FRACTION = 0.1
MAX_DEFAULT_SPLIT_SIZE = 5_000
MAX_FACTS_TO_ALIGN = 500_000


class SourceSplit(NamedTuple):
    """The ``split`` of a source used as a run: nothing is held out, but the ids are the default split's.

    Ids break ties and choose the sampled paths, so equal ids give the source and its run equal answers.
    """

    valid: float = 0
    test: float = 0


@dataclass(frozen=True)
class Splitter:
    """The settings that generate the held-out splits."""

    fractions: Sequence[float] | None = None
    """The fractions for valid and test. By default a tenth each, up to 5,000 triples."""
    relations: Sequence[str] | None = None
    """If set, only triples of these relations are held out."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.fractions is None:
            return
        fractions = np.asarray(self.fractions)
        if (
            fractions.shape != (2,)
            or fractions.dtype.kind not in "if"
            or not (fractions.min() >= 0 and fractions.sum() < 1)
        ):
            raise PygkgeError(
                f"split takes two fractions, for valid and test, that sum below 1: {self.fractions!r}"
            )

    def add_missing_splits(self, graph: Graph, given_splits: Collection[str]) -> Graph:
        """Return ``graph`` with triples moved from train into each split that is not in ``given_splits``."""
        missing = [name for name in HELD_OUT_SPLITS if name not in given_splits]
        if not missing:
            if self.relations or any(self.fractions or ()):
                log.warning("%s has its own splits, so the split settings are not used", graph.name)
            return graph
        relation_mask = torch.ones(graph.num_relations, dtype=torch.bool)
        if self.relations:
            names = [self.relations] if isinstance(self.relations, str) else self.relations
            relation_mask = torch.isin(torch.arange(graph.num_relations), graph.relations.encode(names))
        triple_count = int(relation_mask[graph.train[:, 1]].sum())
        sizes = [
            self._compute_split_size(name, triple_count) if name in missing else 0 for name in HELD_OUT_SPLITS
        ]
        if not any(sizes):
            return graph
        if self.relations:
            _warn_about_unselected_relations(graph, relation_mask)
        time = graph.get_edge_values("time", graph.train)
        if time is None:
            assignment = _assign_randomly(graph, relation_mask, sizes, self.seed)
        else:
            assignment = assign_by_time(time.where(relation_mask[graph.train[:, 1]], torch.nan), sizes)
            _warn_about_time_split(graph.name, time, assignment)
        generated = {
            name: graph.train[assignment == i] for i, name in enumerate(HELD_OUT_SPLITS, 1) if name in missing
        }
        counts = " and ".join(
            f"{len(graph.drop_reverse_edges(triples)):,} {name}" for name, triples in generated.items()
        )
        method = f"seed {self.seed}" if time is None else "the latest by date"
        log.info("held out %s triples of %s (%s)", counts, graph.name, method)
        if time is None and 2 * sum(map(len, generated.values())) < sum(sizes):
            log.warning("%s is so sparse that only %s triples can be held out", graph.name, counts)
        valid, test = generated.get("valid", graph.valid), generated.get("test", graph.test)
        is_automatic = len(missing) == 2 and self.fractions is None and not self.relations
        graph = replace(graph, train=graph.train[assignment == 0], valid=valid, test=test)
        return replace(graph, automatic_split=is_automatic, generated_splits=tuple(missing))

    def compute_numbering_order(self, graph: Graph) -> Tensor | slice:
        """Return the order in which the concatenated splits of ``graph`` are assigned ids."""
        is_unsplit = len(graph.valid) + len(graph.test) == 0
        if not (
            isinstance(self.fractions, SourceSplit) and is_unsplit and len(graph.train) <= MAX_FACTS_TO_ALIGN
        ):
            return slice(None)
        sizes = [Splitter()._compute_split_size(name, len(graph.train)) for name in HELD_OUT_SPLITS]
        if (time := graph.get_edge_values("time", graph.train)) is not None:
            return assign_by_time(time, sizes).argsort(stable=True)
        relation_mask = torch.ones(graph.num_relations, dtype=torch.bool)
        return _assign_randomly(graph, relation_mask, sizes, self.seed).argsort(stable=True)

    def _compute_split_size(self, name: str, triple_count: int) -> int:
        if self.fractions is None:
            return min(round(DEFAULT_FRACTION * triple_count), MAX_DEFAULT_SPLIT_SIZE)
        return round(self.fractions[HELD_OUT_SPLITS.index(name)] * triple_count)


def compute_leakage_groups(triples: Tensor, num_entities: int, num_relations: int) -> Tensor:
    """Return ``[n]`` group codes for ``[n, 3]`` triples. A group must stay within one split.

    Its triples link the same two entities, by one relation or by relations of which one implies the other.
    """
    family = group_relations(find_redundant_relations(triples, num_entities, num_relations), num_relations)
    return (
        encode_unordered_pairs(triples[:, 0], triples[:, 2], num_entities) * num_relations
        + family[triples[:, 1]]
    )


def shuffle_with_fixed_seed(triples: Tensor) -> Tensor:
    """Return ``triples`` in a random order that is independent of the run's seed."""
    return triples[torch.randperm(len(triples), generator=torch.Generator().manual_seed(0))]


def assign_by_time(time: Tensor, sizes: Sequence[int]) -> Tensor:
    """Return 0, 1 or 2 (train, valid, test) for each of ``[n]`` times; the latest are held out.

    Equal times share a split, so valid and test only approximate ``sizes``. The earliest time
    and NaN stay in train.
    """
    assignment = torch.zeros(len(time), dtype=torch.int8)
    dates, counts = (values.flip(0) for values in time[~time.isnan()].unique(return_counts=True))
    start = 0
    for split_index, size, reserved_count in (
        (2, sizes[1], 1 + (sizes[0] > 0 and len(dates) > 2)),
        (1, sizes[0], 1),
    ):
        cumulative = counts[start : max(len(dates) - reserved_count, 0)].cumsum(0)
        if size and len(cumulative):
            last = start + int((cumulative - size).abs().argmin())
            assignment[(time <= dates[start]) & (time >= dates[last])] = split_index
            start = last + 1
    return assignment


def _warn_about_time_split(name: str, time: Tensor, assignment: Tensor) -> None:
    if undated_count := int(time.isnan().sum()):
        log.warning("%s: %s triples have no date, and stay in train", name, f"{undated_count:,}")
    if not assignment.any():
        log.warning("%s has fewer than two distinct dates, so nothing can be held out", name)
    elif later_count := int((time[assignment == 0] >= time[assignment > 0].min()).sum()):
        log.warning(
            "%s: --split-relation leaves %s triples of other relations in train that are no older "
            "than the held-out ones",
            name,
            f"{later_count:,}",
        )


def _assign_randomly(graph: Graph, relation_mask: Tensor, sizes: list[int], seed: int) -> Tensor:
    """Return 0, 1 or 2 (train, valid, test) for each training triple."""
    # Ids follow row order and the labels' alphabetical ranks do not, so the hash uses the ranks.
    entity_rank, relation_rank = _rank_labels(graph.entities), _rank_labels(graph.relations)
    triples = graph.train
    head, relation, tail = (
        entity_rank[triples[:, 0]],
        relation_rank[triples[:, 1]],
        entity_rank[triples[:, 2]],
    )
    ranked = torch.stack([head, relation, tail], 1)
    group = compute_leakage_groups(ranked, graph.num_entities, graph.num_relations).numpy().view(np.uint64)
    salt = np.random.default_rng(seed % 2**64).integers(2**64, dtype=np.uint64)
    random_key = torch.from_numpy((pd.util.hash_array(group ^ salt) >> 1).view(np.int64))
    random_key[~relation_mask[triples[:, 1]]] = -1

    # Each entity's and each relation's lowest key stays in train; the highest other keys are held out.
    def compute_min_key(ids: Tensor, count: int) -> Tensor:
        return torch.full((count,), 2**63 - 1).scatter_reduce_(0, ids, random_key, "amin")

    entity_key = compute_min_key(head, graph.num_entities).minimum(compute_min_key(tail, graph.num_entities))
    reserved_keys = torch.cat([entity_key, compute_min_key(relation, graph.num_relations)])
    is_reserved = torch.tensor(pd.Series(random_key.numpy()).isin(reserved_keys.numpy()).to_numpy())
    is_eligible = ~is_reserved & (random_key >= 0)
    count = min(sum(sizes), int(is_eligible.sum()))
    assignment = torch.zeros(len(triples), dtype=torch.int8)
    if count:
        top_keys = random_key[is_eligible].topk(count).values
        assignment[is_eligible & (random_key >= top_keys[-1])] = 1
        if test_count := count * sizes[1] // sum(sizes):
            assignment[is_eligible & (random_key >= top_keys[test_count - 1])] = 2
    return assignment


def _rank_labels(vocabulary: Vocabulary) -> Tensor:
    return torch.from_numpy(pc.rank(pa.array(vocabulary.labels)).to_numpy().astype(np.int64) - 1)


def _warn_about_unselected_relations(graph: Graph, relation_mask: Tensor) -> None:
    for redundancy in find_redundant_relations(graph.train, graph.num_entities, graph.num_relations):
        if relation_mask[redundancy.relation] != relation_mask[redundancy.other]:
            log.warning(
                "%r and %r %s, so holding out only one inflates the metrics; split on both",
                graph.relations.labels[redundancy.relation],
                graph.relations.labels[redundancy.other],
                "imply each other" if redundancy.is_two_way else "are partly redundant",
            )
