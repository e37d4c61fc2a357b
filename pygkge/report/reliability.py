"""The reliability diagram: predicted probability against the observed rate of test triples."""

from typing import Any

import torch
from torch import Tensor

from pygkge.data.index import canonicalize_triples
from pygkge.data.split import shuffle_with_fixed_seed
from pygkge.reasoner.reasoner import Reasoner

BIN_EDGES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.95, 1.01)
MAX_CONSIDERED_QUERIES, MAX_SAMPLED_QUERIES = 2_000_000, 3000
MAX_TRIPLES_PER_CLASS, MIN_BIN_SIZE = 2000, 10


def compute_reliability_curve(reasoner: Reasoner) -> list[dict[str, Any]]:
    """Return each probability bin's ``predicted`` mean, ``observed`` positive rate and sample ``count``.

    The test triples are the positives, weighted to match the missing fraction that the calibration assumes.
    """
    graph, test = reasoner.graph, reasoner.graph.get_held_out_triples("test")
    if len(test) == 0:
        return []
    positives = shuffle_with_fixed_seed(test)[:MAX_TRIPLES_PER_CLASS]
    negatives, negative_weight = _sample_negatives(reasoner, test[:, 1].unique())
    fraction = reasoner.get_missing_fraction()
    missing_count = int(torch.isin(graph.train[:, 1], test[:, 1]).sum()) * fraction / (1 - fraction)
    weight = torch.cat([torch.full((len(positives),), missing_count / len(positives)), negative_weight])
    probability = reasoner.compute_log_odds(torch.cat([positives, negatives])).sigmoid()
    label = (torch.arange(len(weight)) < len(positives)).float()
    bins, points = torch.bucketize(probability, torch.tensor(BIN_EDGES)), []
    for mask in (bins == index for index in range(1, len(BIN_EDGES))):
        if (count := int(mask.sum())) >= MIN_BIN_SIZE:
            normalized_weight = weight[mask] / weight[mask].sum()
            predicted, observed = (float(normalized_weight @ values[mask]) for values in (probability, label))
            points.append({"predicted": predicted, "observed": observed, "count": count})
    return points


def _sample_negatives(reasoner: Reasoner, relations: Tensor) -> tuple[Tensor, Tensor]:
    """Return high-scoring triples of ``relations`` that are in no split, and their importance weights."""
    graph, generator = reasoner.graph, torch.Generator().manual_seed(0)

    def sample_mask(importance: Tensor, count: int) -> tuple[Tensor, Tensor]:
        probability = (importance * count / importance.sum()).clamp(max=1)
        mask = torch.rand(len(probability), generator=generator) < probability
        return mask, 1 / probability[mask]

    edge_types = torch.tensor([reasoner.select_query_edge_type(relation) for relation in relations.tolist()])
    stride = 1 + len(edge_types) * graph.num_entities // MAX_CONSIDERED_QUERIES
    queries = torch.cartesian_prod(torch.arange(0, graph.num_entities, stride), edge_types)
    query_mask, query_weight = sample_mask(reasoner.estimate_missing_count(*queries.T), MAX_SAMPLED_QUERIES)
    entity, edge_type = queries[query_mask].T
    candidates, logits = reasoner.score_candidates(entity, edge_type)
    row, column = (logits.sigmoid() > BIN_EDGES[0] / 4).nonzero().unbind(1)
    oriented = torch.stack([entity[row], edge_type[row], candidates[row, column]], 1)
    triples = canonicalize_triples(oriented, graph.num_relations)
    importance = logits[row, column].sigmoid() * ~graph.known.contains(*triples.T)
    triple_mask, triple_weight = sample_mask(importance, MAX_TRIPLES_PER_CLASS)
    return triples[triple_mask], stride * query_weight[row[triple_mask]] * triple_weight
