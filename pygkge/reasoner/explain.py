"""Explanations of an answer: supporting paths, votes of similar entities, and conflicting triples."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pygkge.reasoner.sources.graph_evidence import GraphEvidence
from pygkge.reasoner.sources.rules import ENDPOINTS, HITS, SUPPORTING_QUERIES
from pygkge.reasoner.sources.walk import sample_paths

MAX_SHOWN, MAX_TRACED_PATHS = 3, 40
MIN_CONFIDENCE, MIN_SUPPORTING_QUERIES = 0.05, 3
MIN_RELATIVE_WEIGHT = 1 / 3
"""An explanation is strong if it has this fraction of the weight of the answer's strongest one."""
HUB_BRANCHING = 50
"""The branching of an intermediate entity at which the weight of a path of three or more edges is halved."""
MIN_VOTE_FRACTION, MIN_COSINE = 0.1, 0.15
MIN_MISSES_PER_HIT = 50


class Path(NamedTuple):
    """A path of training edges, with the confidence and support of its rule.

    ``edge_types[i]`` leads from ``entities[i]`` to ``entities[i + 1]``.
    """

    entities: list[int]
    edge_types: list[int]
    confidence: float
    support: int


class SimilarityEvidence(NamedTuple):
    """Each of the ``similar_entities`` of ``entity`` has an edge of ``edge_type`` to ``target``."""

    entity: int
    similar_entities: list[int]
    edge_type: int
    target: int
    vote_fraction: float
    """The voters' fraction of the weight of all similar entities that have an edge of ``edge_type``."""


class ConflictingTriple(NamedTuple):
    """A training edge that rarely co-occurs with the answer, e.g. another answer of a functional query."""

    edge: tuple[int, int, int]
    is_competing_answer: bool


def find_best_paths(
    evidence: GraphEvidence, entity: int, relation: int, answers: list[int]
) -> list[list[Path]]:
    """Return, for each of ``answers``, distinct paths whose rules beat the relation's base rate.

    The shortest strong path comes first.
    """
    rules, source = evidence.rules, evidence.paths
    paths = sample_paths(evidence.edges, source.trie, relation, entity, source.num_hops, source.budget, False)
    base_rate = evidence.statistics.get_density(relation)
    confidence = source.table[paths.body, 0]
    is_confident = confidence >= max(MIN_CONFIDENCE, min(2 * base_rate, (1 + base_rate) / 2))
    is_confident &= rules.counts[paths.body, SUPPORTING_QUERIES] >= MIN_SUPPORTING_QUERIES

    priority = confidence * MIN_RELATIVE_WEIGHT ** source.table[paths.body, 2]

    def trace_path(path: int) -> Path:
        steps = [path]
        while steps[0] != 0:
            steps.insert(0, paths.previous[steps[0]])
        edge_types = rules.key[paths.body[steps[1:]]] % rules.num_edge_types
        support = int(rules.counts[paths.body[path], HITS])
        return Path(paths.end[steps].tolist(), edge_types.tolist(), float(confidence[path]), support)

    best_paths = []
    for answer in answers:
        matches = np.flatnonzero((paths.end == answer) & is_confident)
        matches = matches[np.argsort(-paths.probability[matches], kind="stable")]
        one_per_rule = matches[np.unique(paths.body[matches], return_index=True)[1]]
        best_first = one_per_rule[np.argsort(-priority[one_per_rule], kind="stable")[:MAX_TRACED_PATHS]]
        best_paths.append(
            list(_deduplicate_paths(evidence, _sort_paths(evidence, map(trace_path, best_first))))
        )
    return best_paths


def _sort_paths(evidence: GraphEvidence, paths: Iterable[Path]) -> list[Path]:
    """Return the strong paths by length and then weight, followed by the other non-negligible ones."""
    weighted = [(_compute_path_weight(evidence, path), path) for path in paths]
    threshold = MIN_RELATIVE_WEIGHT * max((weight for weight, _ in weighted), default=0)
    weighted.sort(key=lambda pair: (pair[0] < threshold, len(pair[1].edge_types), -pair[0]))
    return [path for weight, path in weighted if weight >= MIN_CONFIDENCE]


def _compute_path_weight(evidence: GraphEvidence, path: Path) -> float:
    """Return the rule's confidence, discounted if a long path crosses a hub.

    An intermediate entity is a hub if many edges of the path's types both enter and leave it. Such paths
    connect almost any two entities, and mining samples too few of them to measure their rule.
    """
    if len(path.edge_types) < 3:
        return path.confidence
    edges = evidence.edges
    branching = max(
        min(
            len(edges.get_answers(entity, edges.invert_edge_type(incoming))),
            len(edges.get_answers(entity, outgoing)),
        )
        for entity, (incoming, outgoing) in zip(path.entities[1:-1], pairwise(path.edge_types), strict=True)
    )
    return path.confidence / (1 + (branching - 1) / HUB_BRANCHING)


def _deduplicate_paths(evidence: GraphEvidence, paths: Iterable[Path]) -> Iterator[Path]:
    """Skip a path that is a detour of an earlier one, or whose edges the earlier one's rule also matches.

    The second case arises with parallel or inverse edges.
    """
    shown: list[tuple[set[int], list[set[int]]]] = []
    for path in paths:
        steps = [evidence.edges.get_edge_types_between(*pair) for pair in pairwise(path.entities)]
        if not any(
            (len(steps) == len(other) and all(map(set.intersection, steps, other, strict=True)))
            or (len(other) > 1 and entities < set(path.entities))
            for entities, other in shown
        ):
            shown.append((set(path.entities), steps))
            yield path
        if len(shown) == MAX_SHOWN:
            return


def find_similarity_evidence(
    evidence: GraphEvidence, entity: int, relation: int, answer: int
) -> list[SimilarityEvidence]:
    """Return the votes for the triple by entities similar to ``entity`` or to ``answer``, best first."""
    similarity_index, results = evidence.similarity_index, []
    for source, edge_type, target in (
        (entity, relation, answer),
        (answer, evidence.edges.invert_edge_type(relation), entity),
    ):
        positions = np.arange(similarity_index.ptr[source], similarity_index.ptr[source + 1])
        positions = positions[similarity_index.weight[positions] > 0]
        similar, weight = similarity_index.other[positions], similarity_index.weight[positions]
        has_edge_type = (
            evidence.statistics.compute_entity_features(similar, np.full_like(similar, edge_type))[:, 0] > 0
        )
        is_voter = np.isin(
            similar, evidence.edges.get_answers(target, evidence.edges.invert_edge_type(edge_type))
        )
        if is_voter.any() and similarity_index.cosine[positions[is_voter]].max() >= MIN_COSINE:
            fraction = float(weight[is_voter].sum() / weight[has_edge_type].sum())
            if fraction >= MIN_VOTE_FRACTION:
                results.append(
                    SimilarityEvidence(
                        source, similar[is_voter][:MAX_SHOWN].tolist(), int(edge_type), target, fraction
                    )
                )
    return sorted(results, key=lambda result: -result.vote_fraction)


def find_conflicting_triple(
    evidence: GraphEvidence, entity: int, relation: int, answer: int
) -> ConflictingTriple | None:
    """Return a training edge that is evidence against the triple, or ``None``.

    Tried in order: a direct edge between the pair that rarely co-occurs with ``relation``, another answer of
    a functional query, and an edge that indicates a domain or range violation.
    """
    edges, counts = evidence.edges, evidence.rules.counts
    for edge_type in sorted(edges.get_edge_types_between(entity, answer) - {relation}):
        rule = evidence.rules.direct.get(relation * edges.num_edge_types + edge_type, relation)
        if counts[rule, ENDPOINTS] >= MIN_MISSES_PER_HIT * (counts[rule, HITS] + 0.5):
            return ConflictingTriple((entity, edge_type, answer), False)
    directions = (entity, relation, answer), (answer, edges.invert_edge_type(relation), entity)
    for source, edge_type, target in directions:
        known = edges.get_answers(source, edge_type)
        if evidence.statistics.is_functional[edge_type] and (known != target).any():
            return ConflictingTriple((source, edge_type, int(known[known != target][0])), True)
    for source, edge_type, _ in directions:
        if violation := evidence.statistics.find_type_violation(source, edge_type):
            return ConflictingTriple((source, *violation), False)
    return None
