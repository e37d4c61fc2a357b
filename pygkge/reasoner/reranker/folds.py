"""Cross-validation folds of the training edges, which the reranker learns to recover."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import compute_degrees
from pygkge.data.split import assign_by_time, compute_leakage_groups

NUM_FOLDS = 10


def iterate_fold_masks(graph: Graph) -> Iterator[Tensor]:
    """Yield masks of ``graph.train``, each covering a random tenth of it.

    A fact that is missing at random leaves its redundant triples, such as its inverse, in the graph. A split
    removes them together, so each mask also covers a twentieth of the leakage groups, whole. Both directions
    of an undirected edge share a fold. A graph split by time has one mask, of its latest triples.
    """
    triples = graph.train
    time = graph.get_edge_values("time", triples) if graph.is_split_by_time else None
    if time is not None and (is_latest := assign_by_time(time, [0, len(triples) // NUM_FOLDS]) > 0).any():
        yield is_latest
        return
    _, group, size = compute_leakage_groups(triples, graph.num_entities, graph.num_relations).unique(
        True, True, True
    )
    triple_fold = torch.randint(NUM_FOLDS, (len(triples),))
    if graph.undirected_relations:
        triple_fold = triple_fold[graph.orient_edges(triples).unique(dim=0, return_inverse=True)[1]]
    group_fold = torch.randint(2 * NUM_FOLDS, size.shape).where(size > 1, -1)[group]
    for fold in range(NUM_FOLDS):
        mask = (triple_fold == fold) | (group_fold == fold)
        # No entity loses all its edges, since a degree of zero would reveal it as an answer.
        has_edge = compute_degrees(triples[~mask], graph.num_entities) > 0
        yield mask & has_edge[triples[:, ::2]].all(1)
