"""Domain, range and cardinality statistics: whether an entity is likely to have (another) edge of a type.

An entity's *indicators* are its edge types, its frequent relation-tail pairs such as (gender, male), and its
node type. Their co-occurrence counts with each edge type show, for example, that no man is a mother.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from pygkge.ops.cpu.jit import compile_kernel
from pygkge.reasoner.sources.base import CandidateProposal
from pygkge.reasoner.sources.csr_arrays import CsrArrays, get_answer_range, get_degree
from pygkge.reasoner.sources.pairs import Pairs

MAX_TABLE_ELEMENTS, MAX_INDICATORS, MAX_INDICATORS_PER_ENTITY, MIN_PAIR_FREQUENCY = 2**23, 4096, 32, 5
MAX_CARDINALITY = 32
"""Cardinalities above this share one bin."""
MAX_PROPOSED, MAX_FUNCTIONAL_MULTI_ANSWER_RATE, MIN_VIOLATION = 512, 0.05, 20
KNOWN, DEGREE, MISSING_COUNT, NEXT_ANSWER_ODDS, MAX_RATE, MEAN_RATE, MIN_RATE, VIOLATION, INDICATOR_COUNT = (
    range(NUM_ENTITY_FEATURES := 9)
)
"""Feature indices of a fact's head or tail. A rate is the fraction of the entities with an indicator that
have the edge type."""
MEAN_CARDINALITY, DENSITY = 0, 5
"""Feature indices of an edge type."""


class IndicatorTable(NamedTuple):
    """Entity ``e`` has the indicators ``indicator[ptr[e] : ptr[e + 1]]``, most frequent first."""

    ptr: np.ndarray
    indicator: np.ndarray
    edge_type: np.ndarray
    """The edge type of each indicator, or -1 for a node type."""
    target: np.ndarray
    """The target of that edge, or -1 for any target."""
    frequency: np.ndarray
    """The number of entities with each indicator."""
    cooccurrence: np.ndarray
    """``[num_edge_types, num_indicators]``: how many entities have both the edge type and the indicator."""
    count_at_least: np.ndarray
    """Entry ``[t, n]`` is the number of entities with at least ``n`` edges of type ``t``."""


class StatisticsFeatures:
    """A source that proposes and describes candidates by these statistics, whatever the query entity."""

    def __init__(self, edges: CsrArrays, pairs: Pairs, node_type: np.ndarray | None) -> None:
        self.edges, self.indicator_table = edges, _build_indicator_table(edges, pairs, node_type)
        self.edge_type_features = _compute_edge_type_features(edges, self.indicator_table.count_at_least)
        self.get_prior = lru_cache(max(4, 2**25 // edges.num_entities))(self._compute_prior)

    def compute_entity_features(self, entity: np.ndarray, edge_type: np.ndarray) -> np.ndarray:
        """Return the ``[n, NUM_ENTITY_FEATURES]`` features of the queries ``(entity, edge_type, ?)``."""
        out = np.zeros((len(entity), NUM_ENTITY_FEATURES), np.float32)
        _fill_entity_features(
            self.edges, self.indicator_table, entity.astype(np.int64), edge_type.astype(np.int64), out
        )
        return out

    def estimate_missing_count(self, entity: np.ndarray, edge_type: np.ndarray) -> np.ndarray:
        """Return a positive number roughly proportional to each query's count of missing answers."""
        return self.compute_entity_features(entity, edge_type)[:, MISSING_COUNT] / 100

    def find_type_violation(self, entity: int, edge_type: int) -> tuple[int, int] | None:
        """Return the type and target of an edge of ``entity`` that rarely co-occurs with ``edge_type``.

        The result is ``None`` if there is no such edge.
        """
        table = self.indicator_table
        indicators = table.indicator[table.ptr[entity] : table.ptr[entity + 1]]
        indicators = indicators[
            (table.edge_type[indicators] >= 0) & (table.edge_type[indicators] != edge_type)
        ]
        expected = (
            table.frequency[indicators]
            * table.count_at_least[edge_type, 1]
            / table.count_at_least[edge_type, 0]
        )
        violation = expected / (table.cooccurrence[edge_type, indicators] + 0.5)
        if not (violation >= MIN_VIOLATION).any():
            return None
        indicator = indicators[violation.argmax()]
        targets = self.edges.get_answers(entity, table.edge_type[indicator])
        target = targets[0] if table.target[indicator] < 0 else table.target[indicator]
        return int(table.edge_type[indicator]), int(target)

    def get_mean_cardinality(self, edge_type: int) -> float:
        """Return the mean number of answers of the non-empty queries of ``edge_type``."""
        return float(self.edge_type_features[edge_type, MEAN_CARDINALITY])

    @cached_property
    def multi_answer_rate(self) -> np.ndarray:
        """``[num_edge_types]``: the fraction of the non-empty queries that have a second answer."""
        domain_size, with_second = self.indicator_table.count_at_least[:, 1:3].T
        return (with_second + 0.5) / (domain_size + 0.5)

    @property
    def is_functional(self) -> np.ndarray:
        """``[num_edge_types]``: whether a query nearly always has at most one answer."""
        return self.multi_answer_rate < MAX_FUNCTIONAL_MULTI_ANSWER_RATE

    def get_density(self, edge_type: int) -> float:
        """Return the fraction of facts among all pairs from the domain and the range of ``edge_type``."""
        return float(self.edge_type_features[edge_type, DENSITY]) / 1000

    def _compute_prior(self, edge_type: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each entity's log prior of being a new answer of ``edge_type``, and the top entities."""
        all_entities = np.arange(self.edges.num_entities)
        missing_count = self.estimate_missing_count(
            all_entities, self.edges.invert_edge_type(np.full_like(all_entities, edge_type))
        )
        best = np.argpartition(-missing_count, min(MAX_PROPOSED, len(missing_count)) - 1)[:MAX_PROPOSED]
        best = best[np.argsort(-missing_count[best], kind="stable")].astype(np.int32)
        return np.log(missing_count / missing_count.sum()), best

    def compute_query_features(self, entity: np.ndarray, relation: np.ndarray) -> np.ndarray:
        """Return the ``[num_queries, num_features]`` features that do not depend on a candidate."""
        inverse_type = self.edges.invert_edge_type(relation)
        return np.hstack(
            [
                self.compute_entity_features(entity, relation),
                self.edge_type_features[relation],
                self.edge_type_features[inverse_type, :4],
            ]
        )

    def propose_candidates(
        self, entity: np.ndarray, relation: np.ndarray, num_candidates: int
    ) -> CandidateProposal:
        def compute_features(candidates: np.ndarray) -> np.ndarray:
            inverse_type = self.edges.invert_edge_type(relation)
            features = self.compute_entity_features(
                candidates.clip(min=0).ravel(), inverse_type.repeat(candidates.shape[1])
            )
            is_self_loop = np.float32(3) * (candidates == entity[:, None])[:, :, None]
            return np.concatenate([features.reshape(*candidates.shape, -1), is_self_loop], 2)

        return CandidateProposal(
            np.stack([self.get_prior(edge_type)[1][:num_candidates] for edge_type in relation.tolist()]),
            compute_features,
        )


def _build_indicator_table(edges: CsrArrays, pairs: Pairs, node_type: np.ndarray | None) -> IndicatorTable:
    all_entities = np.arange(edges.num_entities)
    num_edge_types = edges.num_edge_types
    count = np.diff(edges.edge_ptr)
    entity_parts = [edges.group_entity, all_entities.repeat(np.diff(pairs.ptr))]
    indicator_parts = [edges.group_relation, num_edge_types + pairs.pair]
    edge_type_parts = [np.arange(num_edge_types), pairs.edge_type]
    if node_type is not None:
        entity_parts.append(all_entities)
        indicator_parts.append(num_edge_types + len(pairs.edge_type) + node_type)
        edge_type_parts.append(np.full(node_type.max() + 1, -1))
    entity, indicator, edge_type_of = map(np.concatenate, (entity_parts, indicator_parts, edge_type_parts))
    target = np.full(len(edge_type_of), -1)
    pair_indicators = slice(num_edge_types, num_edge_types + len(pairs.edge_type))
    target[pair_indicators] = edges.group_entity[np.searchsorted(edges.edge_ptr, pairs.first)]
    size = np.bincount(indicator, minlength=len(edge_type_of))
    size[pair_indicators] *= pairs.size >= MIN_PAIR_FREQUENCY
    indicator_count = min(MAX_INDICATORS, MAX_TABLE_ELEMENTS // num_edge_types, (size > 0).sum())
    most_frequent = np.argsort(-size, kind="stable")[:indicator_count]
    rank = np.full(len(size), -1)
    rank[most_frequent] = np.arange(len(most_frequent))
    entity, indicator = np.divmod(
        np.sort((entity * MAX_INDICATORS + rank[indicator])[rank[indicator] >= 0]), MAX_INDICATORS
    )
    kept = np.arange(len(entity)) - np.searchsorted(entity, all_entities)[entity] < MAX_INDICATORS_PER_ENTITY
    entity, indicator = entity[kept], indicator[kept].astype(np.int32)

    histogram = np.zeros((num_edge_types, MAX_CARDINALITY + 2), np.float32)
    np.add.at(histogram, (edges.group_relation, count.clip(max=MAX_CARDINALITY + 1)), np.float32(1))
    histogram[:, 0] = edges.num_entities - histogram.sum(1)
    table = IndicatorTable(
        np.searchsorted(entity, np.arange(edges.num_entities + 1)),
        indicator,
        edge_type_of[most_frequent],
        target[most_frequent],
        np.bincount(indicator, minlength=len(most_frequent)).astype(np.float32),
        np.zeros((num_edge_types, len(most_frequent)), np.float32),
        histogram[:, ::-1].cumsum(1)[:, ::-1].copy(),
    )
    _count_cooccurrences(edges, table)
    return table


def _compute_edge_type_features(edges: CsrArrays, count_at_least: np.ndarray) -> np.ndarray:
    """Return the features that replace an edge type's identity: cardinality, size and degree skew."""
    count, num_edge_types = np.diff(edges.edge_ptr), edges.num_edge_types
    size, squares = (
        np.bincount(edges.group_relation, weight, num_edge_types) for weight in (count, count**2.0)
    )
    domain_size, entity = count_at_least[:, 1] + 1e-3, edges.group_entity.repeat(count)
    loops = np.bincount(
        edges.group_relation.repeat(count)[entity == edges.neighbor], minlength=num_edge_types
    )
    columns = [
        size / domain_size,
        100 * count_at_least[:, 2] / domain_size,
        squares / (size + 1e-3),
        domain_size,
        100 * loops / (size + 1),
        1000 * size / domain_size / np.roll(domain_size, num_edge_types // 2),
        np.full(num_edge_types, len(entity) / edges.num_entities),
    ]
    return np.stack(columns, 1).astype(np.float32)


@compile_kernel
def _count_cooccurrences(edges: CsrArrays, table: IndicatorTable) -> None:
    for entity in range(len(edges.group_ptr) - 1):
        for group in range(edges.group_ptr[entity], edges.group_ptr[entity + 1]):
            for i in range(table.ptr[entity], table.ptr[entity + 1]):
                table.cooccurrence[edges.group_relation[group], table.indicator[i]] += 1


@compile_kernel
def _fill_entity_features(
    edges: CsrArrays, table: IndicatorTable, entity: np.ndarray, edge_type: np.ndarray, out: np.ndarray
) -> None:
    group_ptr, group_relation, edge_ptr, _, _ = edges
    ptr, indicator_of, edge_type_of, _, frequency, cooccurrence, count_at_least = table
    for row in range(len(entity)):
        source, query_type = entity[row], edge_type[row]
        first, last = get_answer_range(group_ptr, group_relation, edge_ptr, source, query_type)
        known, base_rate = last - first, count_at_least[query_type, 1] / count_at_least[query_type, 0]
        best, worst, total, violation, count = 0.0, 1.0, 0.0, 0.0, 0
        for i in range(ptr[source], ptr[source + 1]):
            indicator = indicator_of[i]
            if edge_type_of[indicator] != query_type:
                other_count = frequency[indicator] - 1
                cooccurring = cooccurrence[query_type, indicator] - (known > 0)
                rate = (cooccurring + base_rate) / (other_count + 1)
                best, worst, total, count = max(best, rate), min(worst, rate), total + rate, count + 1
                violation = max(violation, other_count * base_rate / (cooccurring + 0.5))
        if count == 0:
            best = worst = total = base_rate
        mean, n = total / max(count, 1), min(known, MAX_CARDINALITY)
        next_rate = (count_at_least[query_type, n + 1] + 0.1 + 0.1 * (n - 1)) / (
            count_at_least[query_type, n] + 0.1 * n + 0.1
        )
        exact_count = count_at_least[query_type, n] - count_at_least[query_type, n + 1]
        out[row, KNOWN], out[row, DEGREE], out[row, INDICATOR_COUNT] = known, get_degree(edges, source), count
        # Good-Turing estimate: an entity with n edges lacks one as often as other entities have n + 1.
        out[row, MISSING_COUNT] = (
            100 * ((known + 1) * next_rate if known else np.sqrt(mean * (worst + best) / 2)) + 1e-3
        )
        out[row, NEXT_ANSWER_ODDS] = 10 * (count_at_least[query_type, n + 1] + 0.5) / (exact_count + 0.5)
        out[row, MAX_RATE] = 100 * best / (1.02 - best)
        out[row, MEAN_RATE], out[row, MIN_RATE], out[row, VIOLATION] = 300 * mean, 1000 * worst, violation
