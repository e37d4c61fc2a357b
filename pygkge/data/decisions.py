"""Applies review decisions to a graph."""

from dataclasses import replace

import torch
from torch import Tensor

from pygkge.data.build import drop_duplicate_triples, set_negatives
from pygkge.data.graph import Graph
from pygkge.data.index import AnswerIndex
from pygkge.data.merge import move_leaked_triples_to_train, remove_triples
from pygkge.progress import log


def apply_decisions(graph: Graph, triples: Tensor, is_true: Tensor) -> Graph:
    """Return ``graph`` with each true triple as a confirmed fact, and each false one as a negative.

    Applying the same decisions again changes nothing. If a triple has several rows, the last one applies.

    Args:
        triples: ``[n, 3]`` ids of ``graph``.
        is_true: An ``[n]`` mask.
    """
    rows = len(triples) - 1 - graph.find_distinct_edges(triples.flip(0)).flip(0)
    triples, is_true = triples[rows], is_true[rows]
    is_fact = graph.known.contains(*triples.T)
    masks = is_true & ~is_fact, ~is_true & ~is_fact, is_true & is_fact, ~is_true & is_fact
    log.info("decisions: %d accepted, %d rejected, %d kept, %d removed", *(mask.sum() for mask in masks))

    true_triples, added = (graph.add_reverse_edges(triples[mask]) for mask in (is_true, masks[0]))
    true_index = AnswerIndex.build(true_triples, graph.num_entities, graph.num_relations)
    negatives = {name: part[~true_index.contains(*part.T)] for name, part in graph.negatives.items()}
    negatives["train"] = torch.cat([negatives["train"], triples[~is_true]])
    graph = remove_triples(graph, triples[~is_true])
    confirmed = drop_duplicate_triples(
        torch.cat([graph.confirmed, true_triples]), graph.entities, graph.relations
    )
    graph = set_negatives(
        replace(graph, train=torch.cat([graph.train, added]), confirmed=confirmed), negatives
    )
    return graph if graph.is_split_by_time else move_leaked_triples_to_train(graph, len(added))
