"""Anomaly scores of training facts, each computed by cross-validation with that fact masked."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import add_inverse_triples, canonicalize_triples, invert_relation
from pygkge.data.split import compute_leakage_groups
from pygkge.ops.csr import counts_to_ptr, expand_ranges
from pygkge.progress import create_progress_bar
from pygkge.reasoner.reasoner import DEGREE_SMOOTHING, Reasoner
from pygkge.reasoner.reranker.folds import NUM_FOLDS

MAX_TRIPLES_PER_BATCH = 4096
ALTERNATIVE_WEIGHT, REDUNDANCY_WEIGHT, SECOND_ANSWER_WEIGHT = 0.75, -3.0, 1.0
"""Weights in the anomaly score, chosen on errors planted in three graphs."""
MAX_FUNCTIONAL_CARDINALITY = 1.2
"""The mean cardinality below which an edge type counts as functional."""
MAX_CARDINALITY_RATIO = 2
"""No alternative is proposed from a direction whose mean cardinality is this many times its inverse's."""
ATYPICAL_FRACTION = 0.03
"""The fraction of true facts that resemble corruptions, so that being unusual alone does not score
highest."""


class AuditScores(NamedTuple):
    """The audit's result, with one row per fact."""

    facts: Tensor
    anomaly_score: Tensor
    log_odds: Tensor
    """The fact's log-odds when it is masked."""
    alternative: Tensor
    """The most probable triple with another head or tail, as (entity, edge type, answer)."""
    alternative_log_odds: Tensor


def rebuild_on_graph(reasoner: Reasoner, graph: Graph) -> Reasoner:
    """Rebuild ``reasoner`` on other edges of the same entities, without its model, which memorised them.

    The calibration and the rules are kept: one fact hardly changes a rule's counts.
    """
    return reasoner.rebuild(graph, reasoner.calibration, keep_rules=True)


def score_cross_validated(
    reasoner: Reasoner, is_selected: Tensor, max_count: int | None = None
) -> AuditScores:
    """Score the training facts in the mask ``is_selected``, removing one fold of them at a time.

    With ``max_count``, only a sample of that size is scored.
    """
    graph, facts = reasoner.graph, reasoner.graph.train
    leakage_groups = compute_leakage_groups(facts, graph.num_entities, graph.num_relations)
    _, group, size = leakage_groups.unique(return_inverse=True, return_counts=True)
    # A leakage group is masked whole. Otherwise an error entered in both directions supports itself.
    random_key = torch.randperm(
        len(size), generator=torch.Generator().manual_seed(reasoner.evidence.config.seed)
    )
    cardinality = torch.tensor(
        [reasoner.evidence.statistics.get_mean_cardinality(i) for i in range(2 * graph.num_relations)]
    )
    entity, edge_type = _get_low_cardinality_queries(graph, cardinality)
    is_second = graph.adjacency.get_ranges(entity, edge_type)[1] > 1
    # An error is more likely where the cardinality is low, above all as a second answer.
    prior = (
        SECOND_ANSWER_WEIGHT * is_second
        - cardinality[edge_type].log()
        + REDUNDANCY_WEIGHT * (size[group] > 1)
    )
    fold, query = (random_key % NUM_FOLDS)[group], graph.adjacency.encode_queries(entity, edge_type)
    rows = is_selected.nonzero()[:, 0]
    rows = rows[(fold * len(random_key) + random_key[group])[rows].argsort(stable=True)][:max_count]
    parts = []
    with create_progress_bar("auditing", len(rows), "fact") as bar:
        for fold_index in fold[rows].unique():
            fold_rows = rows[fold[rows] == fold_index]
            # For functional edge types, also mask the query's other answers. Otherwise an incorrect triple
            # lowers the correct triple's score.
            is_competing = (cardinality[edge_type] < MAX_FUNCTIONAL_CARDINALITY) & torch.isin(
                query, query[fold_rows]
            )
            is_kept = ~torch.isin(group, torch.cat([group[fold_rows], group[is_competing]]))
            reduced = (
                rebuild_on_graph(reasoner, replace(graph, train=facts[is_kept])) if is_kept.any() else None
            )
            parts.append(_score_fold(reduced, graph, cardinality, facts[fold_rows], prior[fold_rows]))
            bar.update(len(fold_rows))
    return AuditScores(*map(torch.cat, zip(*parts, strict=True)))


def _get_low_cardinality_queries(graph: Graph, cardinality: Tensor) -> tuple[Tensor, Tensor]:
    """Return each fact's query, as entity and edge type, in the direction of lower mean cardinality."""
    head, relation, tail = graph.train.T
    is_backwards = cardinality.view(2, -1).argmin(0)[relation]
    return tail.where(is_backwards > 0, head), relation + graph.num_relations * is_backwards


def _score_fold(
    reduced: Reasoner | None, graph: Graph, cardinality: Tensor, facts: Tensor, prior: Tensor
) -> AuditScores:
    """Score ``facts`` with the reasoner ``reduced``, whose evidence lacks them.

    The anomaly score is ``prior`` plus the weighted log-ratio of P(another answer is true and was corrupted
    into this one) to P(the fact is true). So a fact that is merely hard to predict, with no better
    alternative, does not score high.
    """
    if reduced is None:
        return AuditScores(facts, prior, prior * torch.nan, facts, prior * torch.nan)
    index, triples = reduced.graph.adjacency, add_inverse_triples(facts, graph.num_relations)
    own_log_odds, alternative_probability, best_log_odds = torch.empty(3, len(triples))
    alternative = triples.clone()
    for indices, row, logit, candidates, logits in _iterate_scored_batches(
        reduced, graph, triples, cardinality < MAX_FUNCTIONAL_CARDINALITY
    ):
        logits = logits[row].where(candidates[row] != triples[indices, 2:], -torch.inf)
        own_log_odds[indices], alternative_probability[indices] = logit, logits.sigmoid().sum(1)
        best_log_odds[indices], column = logits.max(1)
        alternative[indices, 2] = candidates[row, column]

    # A corruption is assumed to sample its answer by its frequency among the relation's other facts.
    entity, edge_type, answer = triples.T
    inverse_type, num_edge_types = invert_relation(edge_type, graph.num_relations), 2 * graph.num_relations
    type_counts = torch.cat([index.edge_relation, index.decode_keys(index.keys)[1]]).bincount(
        minlength=num_edge_types
    )
    corruption_log_prob = (
        (index.get_ranges(answer, inverse_type)[1] + 1) / (type_counts[inverse_type] + 1)
    ).log()
    anomaly_score = (
        ALTERNATIVE_WEIGHT * (corruption_log_prob + (alternative_probability + 1e-3).log())
        - (own_log_odds.sigmoid() + ATYPICAL_FRACTION * corruption_log_prob.exp()).log()
    )
    # No path reaches an answer with no remaining edge, so only the query from that entity counts.
    weight = ((index.degree[answer] > 0) / (index.degree[entity] + DEGREE_SMOOTHING)).view(2, -1)
    anomaly_score, log_odds = (
        (value.view(2, -1) * weight).sum(0) / weight.sum(0) for value in (anomaly_score, own_log_odds)
    )
    # A query with many answers, such as a town's residents, always has a likely but unrelated one.
    best_log_odds[cardinality[edge_type] > MAX_CARDINALITY_RATIO * cardinality[inverse_type]] = -torch.inf
    chosen = (best_log_odds + corruption_log_prob).view(2, -1).argmax(0) * len(facts) + torch.arange(
        len(facts)
    )
    return AuditScores(
        facts, anomaly_score.nan_to_num() + prior, log_odds, alternative[chosen], best_log_odds[chosen]
    )


def _iterate_scored_batches(
    reduced: Reasoner, graph: Graph, triples: Tensor, is_functional: Tensor
) -> Iterator[tuple[Tensor, ...]]:
    """Score the ``triples`` and their queries' candidates in batches.

    Yields:
        The batch's indices into ``triples``, each one's query row and log-odds, and the queries' candidates
            and their log-odds. These are -inf for a candidate that ``graph`` rules out, or already has as an
            answer of a non-functional query.
    """
    index, num_candidates = graph.adjacency, reduced.evidence.num_candidates
    keys, order = index.encode_queries(triples[:, 0], triples[:, 1]).sort(stable=True)
    keys, count = keys.unique_consecutive(return_counts=True)
    start, bucket = counts_to_ptr(count), count.log2().ceil()
    for width in (2 ** bucket.unique()).int().tolist():  # Batch queries with similar fact counts.
        for queries in (
            (2**bucket == width).nonzero()[:, 0].split(max(1, MAX_TRIPLES_PER_BATCH // (width + 16)))
        ):
            row, position = expand_ranges(start[queries], count[queries])
            extra_candidates, column = torch.full((len(queries), width), -1), position - start[queries][row]
            extra_candidates[row, column] = triples[order[position], 2]
            entity, edge_type = index.decode_keys(keys[queries])
            candidates, logits = reduced.score_candidates(entity, edge_type, extra_candidates)
            logits = reduced.calibration(logits, edge_type[:, None])
            alternatives = torch.broadcast_tensors(
                entity[:, None], edge_type[:, None], candidates[:, :num_candidates].clamp(min=0)
            )
            is_eligible = (candidates[:, :num_candidates] >= 0) & ~graph.negative_index.contains(
                *alternatives
            )
            is_eligible &= ~index.contains(*alternatives) | is_functional[alternatives[1]]
            is_eligible &= (alternatives[0] != alternatives[2]) | graph.has_self_loop[alternatives[1]]
            canonical = canonicalize_triples(torch.stack(alternatives, 2).flatten(0, 1), graph.num_relations)
            is_eligible &= reduced.type_constraints.is_allowed(canonical).view_as(is_eligible)
            own_log_odds = logits[row, num_candidates + column]
            yield (
                order[position],
                row,
                own_log_odds,
                alternatives[2],
                logits[:, :num_candidates].where(is_eligible, -torch.inf),
            )
