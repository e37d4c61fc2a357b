"""Ranking metrics of a split: overall, and by direction, relation and degree."""

from typing import Any

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.leakage import count_leaked_triples
from pygkge.errors import PygkgeError
from pygkge.evaluation.ranks import Ranks, rank_triples
from pygkge.evaluation.scorers import Scorer

DEGREE_BOUNDS = (0, 1, 3, 10, 30, 100, 300)


def get_evaluation_triples(graph: Graph, split: str) -> Tensor:
    """Return the triples of ``split`` that are in no earlier split. An undirected edge has one row."""
    triples = graph.drop_reverse_edges(graph.get_held_out_triples(split))
    if len(triples) == 0:
        raise PygkgeError(f"the {split} split has no held-out triples to rank")
    return triples


def evaluate_split(scorer: Scorer, graph: Graph, split: str, shard: bool = False) -> dict[str, Any]:
    """Return the filtered metrics of ``split``. ``shard`` is that of :func:`rank_triples`."""
    triples = get_evaluation_triples(graph, split)
    metrics = summarize_ranks(graph, triples, rank_triples(scorer, triples, graph.known, shard))
    return {**metrics, **count_overlap(graph, split, triples)}


def count_overlap(graph: Graph, split: str, triples: Tensor) -> dict[str, int]:
    """Count the ``skipped`` triples of ``split``, and the ``leaked`` ones among its ranked ``triples``.

    ``leaked`` is present only if many of them have their reverse or duplicate in train.
    """
    counts = {"skipped": len(graph.drop_reverse_edges(graph.get_split(split))) - len(triples)}
    leaked_count = 0 if split == "train" else count_leaked_triples(graph, triples)
    return counts | ({"leaked": leaked_count} if leaked_count else {})


def summarize_ranks(graph: Graph, triples: Tensor, ranks: Ranks) -> dict[str, Any]:
    """Return the metrics of the ``2 * n`` ranks of ``[n, 3]`` triples, with their breakdowns."""
    head, relation, tail = triples.unbind(1)
    by_relation = {
        graph.relations.labels[relation_id]: _summarize_by_direction(
            ranks[(relation == relation_id).repeat(2)]
        )
        for relation_id in relation.unique().tolist()
    }
    return {
        **_summarize_by_direction(ranks),
        "by_relation": by_relation,
        "by_degree": _summarize_by_degree(ranks, graph.adjacency.degree[torch.cat([head, tail])]),
    }


def _summarize_by_direction(ranks: Ranks) -> dict[str, Any]:
    """Return the metrics of each direction that has a ranked query."""
    count = len(ranks.better_count) // 2
    parts = {"both": ranks, "tail": ranks[:count], "head": ranks[count:]}
    metrics = {
        name: part[part.is_ranked].compute_metrics() for name, part in parts.items() if part.is_ranked.any()
    }
    return {**metrics, "triples": count}


def _summarize_by_degree(ranks: Ranks, degree: Tensor) -> dict[str, Any]:
    """Return the metrics by bins of ``degree``, the training degree of each query's entity."""
    groups = {}
    for low, high in zip(DEGREE_BOUNDS, [*DEGREE_BOUNDS[1:], None], strict=True):
        mask = ranks.is_ranked & (degree >= low) & (degree < (high or torch.inf))
        name = f"{low}+" if high is None else str(low) if high == low + 1 else f"{low}-{high - 1}"
        if mask.any():
            groups[name] = {**ranks[mask].compute_metrics(), "queries": int(mask.sum())}
    return groups
