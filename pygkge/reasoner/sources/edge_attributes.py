"""Edge weights and recency as reranker features."""

import numpy as np
import pandas as pd

from pygkge.data.graph import Graph
from pygkge.ops.cpu.jit import compile_kernel
from pygkge.reasoner.sources.base import CandidateProposal, Source, create_padding, fill_at, index_candidates
from pygkge.reasoner.sources.csr_arrays import CsrArrays, get_answer_range, get_degree
from pygkge.reasoner.sources.similarity import SimilarityIndex
from pygkge.reasoner.sources.weighted_ease import INITIAL_LOGIT_WEIGHTS, EaseFeatures

RECENCY_SCALES = (0.02, 0.15)
"""The fractions of newer training edges at which an edge's recency has decayed to 1/e."""
MAX_SCANNED_EDGES = 1024
FEATURES_PER_CHANNEL = 11


def compute_edge_channels(graph: Graph) -> np.ndarray:
    """Return ``[edges, channels]`` values in [0, 1], in the order of ``graph.adjacency.answers``.

    Weights give one channel: the percentile within the relation, or 0.5 if missing. Times give one
    channel for each of ``RECENCY_SCALES``, which is 0 if missing. Only training edges are read.
    """
    channels = [] if graph.weight_percentiles is None else [graph.weight_percentiles.numpy()]
    if (time := graph.get_adjacency_values("time")) is not None:
        age = pd.Series(time.numpy()).rank(method="min", ascending=False, pct=True).fillna(np.inf)
        channels += [np.exp(-age / scale) for scale in RECENCY_SCALES]
    return np.stack(channels, 1).astype(np.float32)


def create_edge_sources(
    graph: Graph, edges: CsrArrays, similarity_index: SimilarityIndex
) -> tuple[list[Source], list[float]]:
    """Return the sources for the graph's weights and times, and each feature's initial logit weight.

    Both are empty for a graph without edge attributes.
    """
    if graph.edge_attributes is None:
        return [], []
    channels = compute_edge_channels(graph)
    sources: list[Source] = [EdgeFeatures(edges, similarity_index, channels)]
    initial_weights = [0.0] * FEATURES_PER_CHANNEL * channels.shape[1]
    if graph.weight_percentiles is not None:
        # Whether the weighted or the unweighted matrix predicts better depends on the data.
        sources += [
            EaseFeatures(edges, 0.5 + channels[:, 0]),
            EaseFeatures(edges, np.ones_like(channels[:, 0])),
        ]
        initial_weights += [weight / 2 for weight in INITIAL_LOGIT_WEIGHTS] * 2
    return sources, initial_weights


class EdgeFeatures:
    """A source that proposes no candidates, and describes each by the channels of the edges around it."""

    def __init__(self, edges: CsrArrays, similarity_index: SimilarityIndex, channels: np.ndarray) -> None:
        self.edges, self.similarity_index, self.channels = edges, similarity_index, channels
        self.group_sums = np.add.reduceat(self.channels, edges.edge_ptr[:-1])
        self.entity_sums = np.zeros((edges.num_entities, self.channels.shape[1]), np.float32)
        np.add.at(self.entity_sums, edges.group_entity, self.group_sums)

    def propose_candidates(
        self, entity: np.ndarray, relation: np.ndarray, num_candidates: int
    ) -> CandidateProposal:
        def compute_features(candidates: np.ndarray) -> np.ndarray:
            out = np.zeros((*candidates.shape, FEATURES_PER_CHANNEL, self.channels.shape[1]), np.float32)
            inverse_type = self.edges.invert_edge_type(relation)
            _add_activity(
                self.edges, self.group_sums, self.entity_sums, entity, relation, inverse_type, candidates, out
            )
            _add_paths(self.edges, self.channels, entity, candidates, out)
            _add_votes(self.edges, self.similarity_index, self.channels, entity, relation, candidates, out)
            return out.reshape(*candidates.shape, -1)

        return CandidateProposal(create_padding(len(entity), 0), compute_features)


@compile_kernel
def _add_activity(
    edges: CsrArrays,
    group_sums: np.ndarray,
    entity_sums: np.ndarray,
    entity: np.ndarray,
    relation: np.ndarray,
    inverse_type: np.ndarray,
    candidates: np.ndarray,
    out: np.ndarray,
) -> None:
    """Features 0 to 4: the sum and mean over a candidate's edges, and over those of the query's relation;
    and that mean for the query entity."""
    group_ptr, group_relation, edge_ptr, _, _ = edges
    for row in range(len(entity)):
        first, last = get_answer_range(group_ptr, group_relation, edge_ptr, entity[row], relation[row])
        query_group, query_count = np.searchsorted(edge_ptr, first), last - first
        for column, candidate in enumerate(candidates[row]):
            if candidate < 0:
                continue
            first, last = get_answer_range(group_ptr, group_relation, edge_ptr, candidate, inverse_type[row])
            group, degree = np.searchsorted(edge_ptr, first), get_degree(edges, candidate)
            for channel in range(group_sums.shape[1]):
                total = group_sums[group, channel] if last > first else 0.0
                out[row, column, 0, channel] = 3 * entity_sums[candidate, channel]
                out[row, column, 1, channel] = 10 * entity_sums[candidate, channel] / (degree + 1)
                out[row, column, 2, channel] = 3 * total
                out[row, column, 3, channel] = 10 * total / (last - first + 1)
                if query_count:
                    out[row, column, 4, channel] = 10 * group_sums[query_group, channel] / (query_count + 1)


@compile_kernel
def _add_paths(
    edges: CsrArrays, channels: np.ndarray, entity: np.ndarray, candidates: np.ndarray, out: np.ndarray
) -> None:
    """Features 5 and 6: the sum over direct edges of any type, and over paths of two edges."""
    group_ptr, _, edge_ptr, neighbor, _ = edges
    direct = np.zeros((len(group_ptr), channels.shape[1]), np.float32)
    normalizer = np.zeros(len(group_ptr), np.float32)
    for row in range(len(entity)):
        first, last = edge_ptr[group_ptr[entity[row]]], edge_ptr[group_ptr[entity[row] + 1]]
        for edge in range(first, last):
            normalizer[neighbor[edge]] = 1 / np.sqrt(get_degree(edges, neighbor[edge]))
            for channel in range(channels.shape[1]):
                direct[neighbor[edge], channel] += channels[edge, channel]
        for column, candidate in enumerate(candidates[row]):
            if candidate < 0:
                continue
            for channel in range(channels.shape[1]):
                out[row, column, 5, channel] = 20 * direct[candidate, channel]
            start, stop = edge_ptr[group_ptr[candidate]], edge_ptr[group_ptr[candidate + 1]]
            stride = 1 + (stop - start) // MAX_SCANNED_EDGES
            for edge in range(start, stop, stride):
                middle = neighbor[edge]
                if normalizer[middle]:
                    for channel in range(channels.shape[1]):
                        path = direct[middle, channel] * channels[edge, channel] * normalizer[middle]
                        out[row, column, 6, channel] += 100 * stride * path
        for edge in range(first, last):
            normalizer[neighbor[edge]] = 0
            for channel in range(channels.shape[1]):
                direct[neighbor[edge], channel] = 0


@compile_kernel
def _add_votes(
    edges: CsrArrays,
    similarity_index: SimilarityIndex,
    channels: np.ndarray,
    entity: np.ndarray,
    relation: np.ndarray,
    candidates: np.ndarray,
    out: np.ndarray,
) -> None:
    """Features 7 to 10: the votes of entities similar to the query entity, then to the candidate.

    Each vote is its edge's channel times the regression weight, or times the cubed cosine.
    """
    group_ptr, group_relation, edge_ptr, neighbor, _ = edges
    ptr, other, weight, cosine = similarity_index
    column_of, answer_edge = np.zeros(len(group_ptr), np.int32), np.zeros(len(group_ptr), np.int64)
    for row in range(len(entity)):
        index_candidates(column_of, candidates[row])
        for i in range(ptr[entity[row]], ptr[entity[row] + 1]):
            if other[i] < 0:
                break
            first, last = get_answer_range(group_ptr, group_relation, edge_ptr, other[i], relation[row])
            for edge in range(first, last, 1 + (last - first) // MAX_SCANNED_EDGES):
                column = column_of[neighbor[edge]] - 1
                if column >= 0:
                    for channel in range(channels.shape[1]):
                        out[row, column, 7, channel] += 100 * weight[i] * channels[edge, channel]
                        out[row, column, 8, channel] += 100 * cosine[i] ** 3 * channels[edge, channel]
        fill_at(column_of, candidates[row], 0)

        first, last = get_answer_range(group_ptr, group_relation, edge_ptr, entity[row], relation[row])
        for edge in range(first, last):
            answer_edge[neighbor[edge]] = edge + 1
        for column, candidate in enumerate(candidates[row]):
            if candidate < 0 or first == last:
                continue
            for i in range(ptr[candidate], ptr[candidate + 1]):
                edge = answer_edge[other[i]] - 1
                if edge >= 0:
                    for channel in range(channels.shape[1]):
                        out[row, column, 9, channel] += 100 * weight[i] * channels[edge, channel]
                        out[row, column, 10, channel] += 100 * cosine[i] ** 3 * channels[edge, channel]
        for edge in range(first, last):
            answer_edge[neighbor[edge]] = 0
