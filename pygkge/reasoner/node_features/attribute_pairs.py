"""Scores from comparing the attributes of head and tail: a difference, a distance, or an equal category."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pygkge.data.graph import Graph

MAX_BINS, MAX_EDGES, NUM_SHUFFLES, MIN_EDGES = 16, 4000, 4, 20
MAX_COMPARISONS, MAX_TABLES, MIN_GAIN = 48, 4, 0.02
EARTH_RADIUS_KM = 6371


class Comparison(NamedTuple):
    """A comparison of one column of the query entity with one column of the candidate."""

    column_type: str
    """One of "number", "place" (a latitude and longitude) and "category"."""
    query_column: int
    candidate_column: int


class LikelihoodRatioTable(NamedTuple):
    """A histogram of one comparison's values, with the bin edges ``bounds``."""

    comparison: Comparison
    bounds: Tensor
    log_ratio: Tensor
    """The log-ratio of each bin's frequency in facts to that in shuffled pairs. The last is for a missing
    value."""


class AttributePairScorer:
    """Scores a candidate by the summed log-likelihood ratios of the edge type's best comparisons."""

    device = torch.device("cpu")

    def __init__(self, graph: Graph) -> None:
        assert graph.attributes is not None
        self.graph, self.attributes = graph, graph.attributes
        numbers, categories = self.attributes.numbers, self.attributes.categories
        latitude, longitude = (
            numbers[:, torch.tensor(self.attributes.places).long().view(-1, 2).T].deg2rad().unbind(1)
        )
        points = torch.stack(
            [latitude.cos() * longitude.cos(), latitude.cos() * longitude.sin(), latitude.sin()], 2
        )
        self.columns = {
            "number": numbers.T.contiguous()[:, :, None],
            "place": points.transpose(0, 1).contiguous(),
            "category": categories.T.double().where(categories.T >= 0, torch.nan).contiguous()[:, :, None],
        }
        self.get_tables = lru_cache(None)(self._fit_tables)

    def __call__(self, entity: Tensor, relation: Tensor) -> Tensor:
        """Return the ``[num_queries, num_entities]`` scores."""
        scores = torch.zeros(len(entity), self.graph.num_entities)
        for edge_type in relation.unique().tolist():
            for table in self.get_tables(edge_type):
                query_values, candidate_values = self._get_columns(table.comparison)
                rows = ((relation == edge_type) & ~query_values[entity, 0].isnan()).nonzero()[:, 0]
                values = _compare_values(
                    table.comparison.column_type, query_values[entity[rows]], candidate_values
                )
                scores[rows] += table.log_ratio[_assign_bins(values, table.bounds)]
        return scores

    def describe_best_comparison(self, entity: int, edge_type: int, answer: int) -> str | None:
        """Describe the comparison that supports ``answer`` most, or return ``None`` if none does."""
        descriptions = [(0.0, "")]
        for comparison, bounds, log_ratio in self.get_tables(edge_type):
            value = self._compare_pairs(comparison, torch.tensor([entity]), torch.tensor([answer]))
            descriptions.append(
                (
                    float(log_ratio[_assign_bins(value, bounds)]),
                    self._format_comparison(comparison, float(value)),
                )
            )
        return max(descriptions)[1] if max(descriptions)[0] > 0 else None

    def _format_comparison(self, comparison: Comparison, value: float) -> str:
        column_type, query_column, candidate_column = comparison
        if column_type == "place":
            return f"they are {value:,.0f} km apart"
        if column_type == "category":
            name = self.attributes.category_names[query_column]
            return f"they {'differ in' if value else 'have the same'} {name}"
        names = dict.fromkeys(
            self.attributes.number_names[column] for column in (query_column, candidate_column)
        )
        return f"they differ by {abs(value):.4g} in {' and '.join(names)}"

    def _get_columns(self, comparison: Comparison) -> tuple[Tensor, Tensor]:
        columns = self.columns[comparison.column_type]
        return columns[comparison.query_column], columns[comparison.candidate_column]

    def _compare_pairs(self, comparison: Comparison, head: Tensor, tail: Tensor) -> Tensor:
        query_values, candidate_values = self._get_columns(comparison)
        return _compare_values(
            comparison.column_type, query_values[head, None], candidate_values[tail, None]
        ).flatten()

    def _fit_tables(self, edge_type: int) -> list[LikelihoodRatioTable]:
        num_relations, triples = self.graph.num_relations, self.graph.train
        rng = np.random.default_rng(edge_type)
        endpoints = triples[triples[:, 1] == edge_type % num_relations][:, ::2]
        endpoints = endpoints[rng.permutation(len(endpoints))[:MAX_EDGES]]
        head, tail = (endpoints if edge_type < num_relations else endpoints.flip(1)).T
        shuffled = (
            head.repeat(NUM_SHUFFLES),
            torch.cat([tail.roll(shift + 1) for shift in range(NUM_SHUFFLES)]),
        )
        tables = []
        for _, comparison in sorted(self._iterate_comparisons(head, tail), reverse=True)[:MAX_COMPARISONS]:
            positive = self._compare_pairs(comparison, head, tail)
            negative = self._compare_pairs(comparison, *shuffled)
            positive, negative = positive[~positive.isnan()], negative[~negative.isnan()]
            pooled = torch.cat([positive, negative[: len(positive)]]).sort().values
            bins = min(MAX_BINS, len(positive) // 8)
            bounds = pooled[torch.arange(bins) * len(pooled) // bins].unique()
            positive_frequency, negative_frequency = (
                (
                    _assign_bins(values, bounds).bincount(minlength=len(bounds) + 1) / max(len(values), 1)
                    + 1 / len(positive)
                )
                for values in (positive, negative)
            )
            log_ratio = torch.cat([(positive_frequency / negative_frequency).log(), torch.zeros(1)])
            # Penalise overfitting: pure noise also gains about one nat per bin.
            gain = float(log_ratio[_assign_bins(positive, bounds)].sum() - 2 * len(bounds)) / len(head)
            tables += [(gain, LikelihoodRatioTable(comparison, bounds, log_ratio))] * (gain > MIN_GAIN)
        return [table for _, table in sorted(tables, key=lambda pair: -pair[0])[:MAX_TABLES]]

    def _iterate_comparisons(self, head: Tensor, tail: Tensor) -> Iterator[tuple[int, Comparison]]:
        """Yield each comparison, after the number of edges that have both of its values.

        Two different columns are compared only if head and tail have neither in common.
        """
        coordinate_columns = {column for pair in self.attributes.places for column in pair}
        for column_type, columns in self.columns.items():
            pair_counts = (~columns[:, head, 0].isnan()).float() @ (~columns[:, tail, 0].isnan()).float().T
            for i, j in (pair_counts >= MIN_EDGES).nonzero().tolist():
                is_shared = min(pair_counts[i, i], pair_counts[j, j]) >= MIN_EDGES
                if (i == j or not (is_shared or column_type == "category")) and not (
                    column_type == "number" and coordinate_columns & {i, j}
                ):
                    yield int(pair_counts[i, j]), Comparison(column_type, i, j)


def _compare_values(column_type: str, query_values: Tensor, candidate_values: Tensor) -> Tensor:
    """Compare ``[..., n, channels]`` with ``[..., m, channels]``, giving ``[..., n, m]``."""
    if column_type == "place":
        return EARTH_RADIUS_KM * (query_values @ candidate_values.mT).clamp_(-1, 1).acos_()
    difference = candidate_values.mT - query_values
    return difference.abs_().clamp_(max=1) if column_type == "category" else difference


def _assign_bins(values: Tensor, bounds: Tensor) -> Tensor:
    return torch.bucketize(values, bounds).masked_fill_(values.isnan(), len(bounds) + 1)
