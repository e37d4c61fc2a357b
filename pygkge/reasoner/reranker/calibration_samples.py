"""Labelled candidates for calibration: mask facts, rebuild the evidence, and score likely candidates."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import canonicalize_triples, compute_degrees, encode_unordered_pairs, invert_triples
from pygkge.progress import create_progress_bar
from pygkge.reasoner.reranker.calibration import MASKED_FRACTION, CalibrationSamples
from pygkge.reasoner.screening import find_implied_queries
from pygkge.reasoner.sources.graph_evidence import GraphEvidence

MAX_QUERIES, QUERIES_PER_MASKED_FACT, MAX_CANDIDATES = 8000, 5, 1500
MAX_QUERY_POOL = 300_000
MIN_FOLDS, MAX_FACTS_FOR_MIN_FOLDS = 3, 50_000
"""One fold masks few facts of a small relation, so there are several wherever rebuilding is cheap."""
MIN_LOGIT, MIN_EMPTY_COUNT = -12.0, 0.1
ARTIFACT_WEIGHT = 0.25
"""The weight of the negatives of a query or pair that lost all its edges to masking. The real graph has no
such candidates, so 1 would lower the probabilities. With 0, a complete graph would have no negatives."""
MAX_QUERY_WEIGHT, UNANSWERED_QUERY_BOOST = 3.0, 5.0


class CandidateScorer(Protocol):
    """The part of ``Reasoner`` that sampling uses."""

    @property
    def evidence(self) -> GraphEvidence: ...

    def screen_candidates(self, entity: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]: ...

    def compute_log_odds(self, triples: Tensor) -> Tensor: ...


def collect_calibration_samples(
    graph: Graph, build_scorer: Callable[[Graph], CandidateScorer], seed: int
) -> CalibrationSamples:
    """Mask disjoint folds of ``graph.train``, one at a time, and label about ``MAX_QUERIES`` queries.

    Args:
        build_scorer: Builds an uncalibrated scorer whose only evidence is the given graph's ``train``.
        seed: Seeds the folds and the sampling.
    """
    generator, facts = torch.Generator().manual_seed(seed), graph.train
    fold_count = round(1 / MASKED_FRACTION)
    # Both directions of an undirected edge share a fold.
    edge_index = graph.adjacency.encode_triples(*graph.orient_edges(facts).T).unique(return_inverse=True)[1]
    fold = torch.randperm(int(edge_index.max()) + 1, generator=generator)[edge_index] % fold_count
    max_per_fold = MAX_QUERIES // (MIN_FOLDS if len(facts) <= MAX_FACTS_FOR_MIN_FOLDS else 1)
    query_count = min(max_per_fold, QUERIES_PER_MASKED_FACT * -(-len(facts) // fold_count))
    parts = [
        CalibrationSamples(facts[:0, 1], torch.empty(0), torch.empty(0, dtype=torch.bool), torch.empty(0))
    ]
    fold_count = min(fold_count, round(MAX_QUERIES / query_count))
    with create_progress_bar("calibrating", fold_count, "fold") as bar:
        for index in range(fold_count):
            # An entity without edges would be absent from the user's file, so none loses its last edge.
            has_edge = compute_degrees(facts[fold != index], graph.num_entities) > 0
            is_masked = (fold == index) & has_edge[facts[:, ::2]].all(1)
            if is_masked.any():
                reduced = replace(graph, train=facts[~is_masked])
                scorer = build_scorer(reduced)
                queries = _sample_queries(reduced, scorer.evidence, query_count, generator)
                triples = _sample_candidates(scorer, *queries, MAX_CANDIDATES // fold_count, generator)
                parts.append(_label_candidates(graph, reduced, scorer, triples))
            bar.update()
    return CalibrationSamples(*map(torch.cat, zip(*parts, strict=True)))


def compute_max_gap_ratio(graph: Graph) -> Tensor:
    """Return a ``[num_relations]`` bound on the ratio of missing to masked facts, from the empty queries.

    A missing fact empties a query with one answer as often as a masked one does. So if nearly every tree node
    has a parent, hardly any parent is missing. One empty query is not counted, as a hierarchy has a root.
    """
    index, edge_type_count = graph.adjacency, 2 * graph.num_relations
    entity, edge_type = index.decode_keys(index.keys)
    can_be_emptied = (index.ptr.diff() == 1) & (index.degree[entity] > 1)
    emptied_count = MASKED_FRACTION * edge_type[can_be_emptied].bincount(minlength=edge_type_count)
    empty_count = graph.num_entities - edge_type.bincount(minlength=edge_type_count)
    return ((empty_count - 1).clamp(min=MIN_EMPTY_COUNT) / emptied_count).view(2, -1).amin(0)


def _sample_candidates(
    scorer: CandidateScorer, entity: Tensor, edge_type: Tensor, count: int, generator: torch.Generator
) -> Tensor:
    """Sample up to ``count`` candidate triples of the queries by their odds, never by their labels."""
    candidate, logit = scorer.screen_candidates(entity, edge_type)
    row, column = (logit > MIN_LOGIT).nonzero().unbind(1)
    chosen = _sample_indices(_balance_groups(logit[row, column].exp(), edge_type[row]), count, generator)
    row, column = row[chosen], column[chosen]
    return torch.stack([entity[row], edge_type[row], candidate[row, column]], 1)


def _label_candidates(
    graph: Graph, reduced: Graph, scorer: CandidateScorer, triples: Tensor
) -> CalibrationSamples:
    """Score ``triples`` on ``reduced``, and label the masked ones. Validation triples are excluded."""
    is_masked = graph.adjacency.contains(*triples.T)

    is_artifact = _find_emptied(graph, reduced, triples) & ~is_masked
    triples = canonicalize_triples(triples, graph.num_relations)
    logit = scorer.compute_log_odds(triples)
    is_kept = (logit > MIN_LOGIT) & (is_masked | ~graph.build_index("valid").contains(*triples.T))
    columns = triples[:, 1], logit, is_masked, torch.where(is_artifact, ARTIFACT_WEIGHT, 1.0)
    return CalibrationSamples(*(column[is_kept] for column in columns))


def _find_emptied(graph: Graph, reduced: Graph, triples: Tensor) -> Tensor:
    """Return a mask of the triples whose entity pair or either query has edges only in ``graph``."""
    pairs, pairs_before, pairs_after = (
        encode_unordered_pairs(part[:, 0], part[:, 2], graph.num_entities)
        for part in (triples, graph.train, reduced.train)
    )
    mask = torch.isin(pairs, pairs_before) & ~torch.isin(pairs, pairs_after)
    for oriented in (triples, invert_triples(triples, graph.num_relations)):
        before, after = (g.adjacency.get_ranges(oriented[:, 0], oriented[:, 1])[1] for g in (graph, reduced))
        mask |= (before > 0) & (after == 0)
    return mask


def _sample_queries(
    graph: Graph, evidence: GraphEvidence, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Sample queries in each relation's low-cardinality direction, by their expected missing answers."""
    statistics, relation_count = evidence.statistics, graph.num_relations
    edge_types = torch.tensor(
        [min(r, r + relation_count, key=statistics.get_mean_cardinality) for r in range(relation_count)]
    )
    total = graph.num_entities * relation_count
    if total > MAX_QUERY_POOL:
        keys = torch.randint(total, (MAX_QUERY_POOL,), generator=generator).unique()
    else:
        keys = torch.arange(total)
    entity, relation = keys // relation_count, keys % relation_count
    edge_type = edge_types[relation]
    # Confident answers are rare. Most belong to a query with no answer yet, or follow from a direct edge.
    weight = torch.from_numpy(statistics.estimate_missing_count(entity.numpy(), edge_type.numpy()))
    weight[graph.adjacency.get_ranges(entity, edge_type)[1] == 0] *= UNANSWERED_QUERY_BOOST
    weight = _balance_groups(weight.clamp(max=MAX_QUERY_WEIGHT), relation)
    sampled = graph.adjacency.encode_queries(entity, edge_type)[
        _sample_indices(weight, count * 4 // 5, generator)
    ]
    implied = torch.cat(
        [
            graph.adjacency.encode_queries(
                find_implied_queries(evidence, query_type, graph.adjacency), torch.tensor(query_type)
            )
            for query_type in edge_types.tolist()
        ]
    )
    implied = implied[torch.randperm(len(implied), generator=generator)[: count // 5]]
    return graph.adjacency.decode_keys(torch.cat([sampled, implied]).unique())


def _balance_groups(weight: Tensor, group: Tensor) -> Tensor:
    """Scale each group's total ``weight`` to its square root, as small relations need samples too."""
    return weight / group.bincount(weight)[group].sqrt()


def _sample_indices(weight: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Sample up to ``count`` distinct indices in proportion to the positive ``weight``."""
    if count >= len(weight):
        return torch.arange(len(weight))
    return (weight / torch.empty_like(weight).exponential_(generator=generator)).topk(count).indices
