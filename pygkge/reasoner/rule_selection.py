"""Selection of the strongest mined rules, without redundant ones."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pygkge.reasoner.explain import MIN_CONFIDENCE, MIN_SUPPORTING_QUERIES
from pygkge.reasoner.sources.rules import HITS, SUPPORTING_QUERIES, Rules

MIN_EQUIVALENCE_CONFIDENCE = 0.8
"""Two edge types are equivalent if each implies the other with this confidence."""
LENGTH_DISCOUNT = 0.85
"""Per body edge. A longer rule is harder to read, so it comes first only if it is clearly more confident."""


class Rule(NamedTuple):
    """``relation(X, Y)`` holds if a path with the edge types ``body`` leads from ``X`` to ``Y``."""

    relation: int
    body: list[int]
    confidence: float
    support: int


def select_rules(rules: Rules, relations: np.ndarray, undirected: tuple[int, ...]) -> Iterator[Rule]:
    """Yield the rules of ``relations`` by descending length-discounted confidence.

    A rule is skipped if an earlier rule's body is a subsequence of its own, up to equivalent edge types.
    """
    num_edge_types, confidence = rules.num_edge_types, rules.confidences[:, 0]
    num_relations = num_edge_types // 2
    root = np.arange(len(rules.key))
    for _ in range(rules.length.max()):
        root = np.where(root < num_edge_types, root, rules.key[root] // num_edge_types)
    has_support = rules.counts[:, SUPPORTING_QUERIES] >= MIN_SUPPORTING_QUERIES
    nodes = np.flatnonzero((confidence >= MIN_CONFIDENCE) & has_support & np.isin(root, relations))
    priority = confidence[nodes] * LENGTH_DISCOUNT ** rules.length[nodes]
    implying = [
        rules.implying(edge_type, MIN_EQUIVALENCE_CONFIDENCE).tolist() for edge_type in range(num_edge_types)
    ]
    representative = [
        min([edge_type, *(other for other in others if edge_type in implying[other])])
        for edge_type, others in enumerate(implying)
    ]
    for relation in undirected:
        representative[relation + num_relations] = representative[relation]
    selected = set[tuple[int, ...]]()
    for node in nodes[np.argsort(-priority, kind="stable")].tolist():
        body, ancestor = list[int](), node
        while ancestor >= num_edge_types:
            ancestor, edge_type = divmod(int(rules.key[ancestor]), num_edge_types)
            body.insert(0, edge_type)
        relation = ancestor  # The roots of the trie are the edge types.
        if relation in undirected and body == [relation + num_relations]:
            continue  # An undirected edge implies its reverse by definition.
        canonical = [representative[edge_type] for edge_type in body]
        subsequences = (part for size in range(len(body)) for part in combinations(canonical, size + 1))
        if not any((relation, *part) in selected for part in subsequences):
            selected.add((relation, *canonical))
            yield Rule(relation, body, float(confidence[node]), int(rules.counts[node, HITS]))
