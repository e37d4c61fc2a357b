"""Held-out triples whose reverse or duplicate is a training triple."""

import logging

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import encode_unordered_pairs
from pygkge.data.split import compute_leakage_groups
from pygkge.ops.csr import find_sorted, sorted_unique
from pygkge.progress import log

MIN_LEAKED_FRACTION = 0.1


def count_leaked_triples(graph: Graph, held_out: Tensor) -> int:
    """Return how many of the ``[n, 3]`` ``held_out`` triples leak, or 0 if under ``MIN_LEAKED_FRACTION`` do.

    A triple leaks if train links the same two entities, in either direction, by the same relation or by
    a redundant one. In a split by date, an earlier reverse is legitimate evidence.
    """
    if graph.is_split_by_time:
        return 0
    min_count = max(MIN_LEAKED_FRACTION * len(held_out), 1)
    train_pairs, pairs = (
        encode_unordered_pairs(t[:, 0], t[:, 2], graph.num_entities) for t in (graph.train, held_out)
    )
    if find_sorted(sorted_unique(train_pairs), pairs)[1].sum() < min_count:
        return 0
    groups = compute_leakage_groups(
        torch.cat([graph.train, held_out]), graph.num_entities, graph.num_relations
    )
    train_groups, held_out_groups = groups.split([len(graph.train), len(held_out)])
    leaked_count = int(find_sorted(sorted_unique(train_groups), held_out_groups)[1].sum())
    return leaked_count if leaked_count >= min_count else 0


def warn_about_leakage(graph: Graph, is_link_split: bool, has_split_relations: bool) -> None:
    """Warn if the split leaks, with advice that depends on where the split came from.

    Args:
        is_link_split: Whether the source is the output of PyG's ``RandomLinkSplit``.
        has_split_relations: Whether a generated split was restricted to ``split_relations``.
    """
    split = "test" if len(graph.test) else "valid"
    held_out = graph.drop_reverse_edges(graph.get_split(split))
    if not (len(held_out) and (leaked_count := count_leaked_triples(graph, held_out))):
        return
    if is_link_split:
        advice = "give RandomLinkSplit rev_edge_types or is_undirected=True"
    elif split not in graph.generated_splits:
        advice = "load all triples as one table, so that pygkge keeps such triples in the same split"
    elif has_split_relations:
        advice = "add the redundant relations to --split-relation"
    else:
        # The splitter measured the overlaps on all triples. Without valid, others pass the threshold.
        advice = (
            "these relations are only borderline redundant, so the generated split did not group them; "
            "compare metrics only between runs on this split"
        )
    log.log(
        logging.INFO if graph.dataset else logging.WARNING,  # A built-in dataset's split is the standard one.
        "%s: %s of the %s %s triples have their reverse or duplicate in train, which inflates "
        "the metrics; %s",
        graph.name,
        f"{leaked_count:,}",
        f"{len(held_out):,}",
        split,
        advice,
    )
