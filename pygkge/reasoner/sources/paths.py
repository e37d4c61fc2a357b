"""Path features: the rules that lead from the query entity to a candidate, and the pair's direct edges."""

from typing import NamedTuple

import numpy as np

from pygkge.ops.cpu.jit import compile_kernel
from pygkge.reasoner.sources.base import (
    CandidateProposal,
    create_padding,
    fill_at,
    index_candidates,
    select_top_k,
)
from pygkge.reasoner.sources.csr_arrays import (
    CsrArrays,
    get_answer_range,
    get_answers,
    get_degree,
    get_neighbors,
)
from pygkge.reasoner.sources.rules import ENDPOINTS, HITS, Rules
from pygkge.reasoner.sources.walk import Trie, find_node, merge_paths, sample_paths

NUM_LENGTHS = 4
"""Longer rules share the features of this length."""
BEST, SUM, SUM_OF_SQUARES, WEIGHTED_BEST, WEIGHTED_SUM, PROBABILITY, COUNT = range(FEATURES_PER_LENGTH := 7)
"""Feature offsets, over the rules of one length that reach a candidate. A weighted feature multiplies the
confidence by the probability that a random walk along the rule reaches the candidate."""
FIRST, SECOND, THIRD, SHORTEST, COMMON_NEIGHBORS = range(
    NUM_LENGTHS * FEATURES_PER_LENGTH, NUM_LENGTHS * FEATURES_PER_LENGTH + 5
)
"""Feature indices: the three highest confidences, the shortest rule's length, and the common neighbours."""
DIRECT_EDGES, IMPLIED, IMPLYING, EXCLUDED, WEAKEST = range(
    COMMON_NEIGHBORS + 1, NUM_FEATURES := COMMON_NEIGHBORS + 6
)
"""Feature indices, over the direct edges: their count, the confidence that one implies the fact, that the
fact implies one, the odds against one co-occurring with the fact, and the lowest confidence."""
MAX_SCANNED_NEIGHBORS, MIN_MULTI_ANSWER_RATE = 256, 0.2


class RuleGroundings(NamedTuple):
    """Entries ``ptr[q]`` to ``ptr[q + 1]`` list each rule of query ``q`` with each entity that it reaches."""

    ptr: np.ndarray
    body: np.ndarray
    end: np.ndarray
    probability: np.ndarray


class PathFeatures:
    """A source that applies the mined ``rules`` from the query entity.

    Args:
        multi_answer_rate: See :attr:`StatisticsFeatures.multi_answer_rate`.
        budget: The maximum number of paths per query and length.
        use_direct_edges: Whether the edges between the query entity and a candidate are evidence.
    """

    def __init__(
        self,
        edges: CsrArrays,
        rules: Rules,
        multi_answer_rate: np.ndarray,
        num_hops: int,
        budget: int,
        use_direct_edges: bool,
    ) -> None:
        self.multi_answer_rate = multi_answer_rate
        self.edges, self.rules, self.num_hops, self.budget = edges, rules, num_hops, budget
        self.trie, self.use_direct_edges = rules.trie, use_direct_edges
        # One row per rule, so that reading it costs one cache miss.
        self.table = np.column_stack([rules.confidences, rules.length]).astype(np.float32)
        if not use_direct_edges:
            self.table[rules.length == 1] = 0

    def propose_candidates(
        self, entity: np.ndarray, relation: np.ndarray, num_candidates: int
    ) -> CandidateProposal:
        edges, proposed = self.edges, create_padding(len(entity), num_candidates)
        groundings = _ground_rules(
            edges,
            self.trie,
            self.table,
            self.multi_answer_rate,
            self.num_hops,
            self.budget,
            entity,
            relation,
            proposed,
        )

        def compute_features(candidates: np.ndarray) -> np.ndarray:
            out = np.zeros((*candidates.shape, NUM_FEATURES), np.float32)
            _add_rule_features(edges.num_entities, self.table, groundings, candidates, out)
            _add_common_neighbors(edges, entity, candidates, out)
            if self.use_direct_edges:
                _add_direct_edge_features(
                    edges, self.trie.table, self.rules.counts, entity, relation, candidates, out
                )
            return out

        return CandidateProposal(proposed, compute_features)


@compile_kernel
def _ground_rules(
    edges: CsrArrays,
    trie: Trie,
    table: np.ndarray,
    multi_answer_rate: np.ndarray,
    num_hops: int,
    budget: int,
    entity: np.ndarray,
    relation: np.ndarray,
    proposed: np.ndarray,
) -> RuleGroundings:
    capacity, size = len(entity) * num_hops * (budget + 1), len(edges.group_ptr)
    ptr, bodies = np.zeros(len(entity) + 1, np.int64), np.empty(capacity, np.int32)
    ends, probabilities = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    body_scratch, entity_scratch = np.zeros(len(trie.key), np.int32), np.zeros(size, np.int32)
    score, count = np.zeros(size, np.float32), 0
    group_ptr, group_relation, edge_ptr, _, num_edge_types = edges
    for q in range(len(entity)):
        paths = sample_paths(edges, trie, relation[q], entity[q], num_hops, budget, np.bool_(False))
        body_of, body_ptr, end, probability = merge_paths(paths, body_scratch, entity_scratch)
        for i in range(len(body_of)):
            body = body_of[i]
            confidence, query_confidence = table[body, 0], table[body, 1]
            for j in range(body_ptr[i], body_ptr[i + 1] if confidence > 0 else 0):
                bodies[count], ends[count], probabilities[count] = body, end[j], min(probability[j], 1.0)
                score[end[j]] += confidence * confidence + 0.1 * query_confidence * probabilities[count]
                count += 1
        ptr[q + 1] = count
        fill_at(score, get_answers(edges, entity[q], relation[q]), 0)
        inverse_type = (relation[q] + num_edge_types // 2) % num_edge_types
        # The inverse is functional, so discount the candidates that already have an answer.
        if multi_answer_rate[inverse_type] < MIN_MULTI_ANSWER_RATE:
            for candidate in ends[ptr[q] : count]:
                if not entity_scratch[candidate]:
                    first, last = get_answer_range(
                        group_ptr, group_relation, edge_ptr, candidate, inverse_type
                    )
                    score[candidate] *= multi_answer_rate[inverse_type] if last > first else 1
                    entity_scratch[candidate] = 1
            fill_at(entity_scratch, ends[ptr[q] : count], 0)
        select_top_k(score, ends[ptr[q] : count], proposed[q])
    return RuleGroundings(ptr, bodies, ends, probabilities)


@compile_kernel
def _add_rule_features(
    num_entities: int, table: np.ndarray, groundings: RuleGroundings, candidates: np.ndarray, out: np.ndarray
) -> None:
    ptr, bodies, ends, probabilities = groundings
    column_of = np.zeros(num_entities + 1, np.int32)
    for q in range(len(candidates)):
        index_candidates(column_of, candidates[q])
        for i in range(ptr[q], ptr[q + 1]):
            column = column_of[ends[i]] - 1
            if column < 0:
                continue
            confidence, weighted = 100 * table[bodies[i], 0], 300 * table[bodies[i], 1] * probabilities[i]
            length = int(table[bodies[i], 2])
            offset = (min(length, NUM_LENGTHS) - 1) * FEATURES_PER_LENGTH
            out[q, column, offset + BEST] = max(out[q, column, offset + BEST], confidence)
            out[q, column, offset + SUM] += confidence
            out[q, column, offset + SUM_OF_SQUARES] += confidence * confidence / 100
            out[q, column, offset + WEIGHTED_BEST] = max(out[q, column, offset + WEIGHTED_BEST], weighted)
            out[q, column, offset + WEIGHTED_SUM] += weighted
            out[q, column, offset + PROBABILITY] += 100 * probabilities[i]
            out[q, column, offset + COUNT] += 1
            out[q, column, SHORTEST] = max(out[q, column, SHORTEST], 10 / length)
            for rank in range(FIRST, THIRD + 1):
                if confidence > out[q, column, rank]:
                    confidence, out[q, column, rank] = out[q, column, rank], confidence
        fill_at(column_of, candidates[q], 0)
        # Convert to odds, since .9 and .99 differ as .01 and .1 do.
        for column in range(candidates.shape[1]):
            for rank in range(FIRST, THIRD + 1):
                out[q, column, rank] /= 1.01 - out[q, column, rank] / 100


@compile_kernel
def _add_common_neighbors(
    edges: CsrArrays, entity: np.ndarray, candidates: np.ndarray, out: np.ndarray
) -> None:
    neighbor_weight = np.zeros(len(edges.group_ptr), np.float32)
    group_ptr, _, edge_ptr, neighbor, _ = edges
    for q in range(len(entity)):
        for other in get_neighbors(edges, entity[q]):
            neighbor_weight[other] = 10 / np.sqrt(get_degree(edges, other))
        for column, candidate in enumerate(candidates[q]):
            if candidate >= 0:
                first, last = edge_ptr[group_ptr[candidate]], edge_ptr[group_ptr[candidate + 1]]
                stride, total = 1 + (last - first) // MAX_SCANNED_NEIGHBORS, 0.0
                for i in range(first, last, stride):
                    total += neighbor_weight[neighbor[i]]
                out[q, column, COMMON_NEIGHBORS] = total * stride
        fill_at(neighbor_weight, get_neighbors(edges, entity[q]), 0)


@compile_kernel
def _add_direct_edge_features(
    edges: CsrArrays,
    nodes: np.ndarray,
    counts: np.ndarray,
    entity: np.ndarray,
    relation: np.ndarray,
    candidates: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the features of all direct edges, with no budget, so that an inverse edge is never missed."""
    group_ptr, group_relation, edge_ptr, neighbor, num_edge_types = edges
    column_of = np.zeros(len(group_ptr), np.int32)
    for q in range(len(entity)):
        index_candidates(column_of, candidates[q])
        for group in range(group_ptr[entity[q]], group_ptr[entity[q] + 1]):
            edge_type = group_relation[group]
            rule = find_node(nodes, relation[q] * num_edge_types + edge_type)
            converse = find_node(nodes, edge_type * num_edge_types + relation[q])
            hits, ends = counts[rule, HITS], counts[rule, ENDPOINTS]
            implied = 100 * hits / (ends + 1)
            implying = 100 * counts[converse, HITS] / (counts[converse, ENDPOINTS] + 1)
            for i in range(edge_ptr[group], edge_ptr[group + 1] if edge_type != relation[q] else 0):
                column = column_of[neighbor[i]] - 1
                if column >= 0:
                    weakest = out[q, column, WEAKEST] if out[q, column, DIRECT_EDGES] else implied
                    out[q, column, DIRECT_EDGES] += 3
                    out[q, column, IMPLIED] = max(out[q, column, IMPLIED], implied)
                    out[q, column, IMPLYING] = max(out[q, column, IMPLYING], implying)
                    out[q, column, EXCLUDED] = max(out[q, column, EXCLUDED], (ends - hits) / (hits + 0.5))
                    out[q, column, WEAKEST] = min(weakest, implied)
        fill_at(column_of, candidates[q], 0)
