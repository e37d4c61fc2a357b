"""kNN features: the answers of entities similar to the query entity, and entities similar to its answers."""

import numpy as np

from pygkge.ops.cpu.jit import compile_kernel
from pygkge.reasoner.sources.base import (
    CandidateProposal,
    create_padding,
    fill_at,
    index_candidates,
    select_top_k,
)
from pygkge.reasoner.sources.csr_arrays import CsrArrays, get_answer_range, get_answers
from pygkge.reasoner.sources.similarity import SimilarityIndex

MAX_ANSWERS = 256
NUM_FEATURES = 13


class KnnFeatures:
    """A source that proposes and describes candidates by the weighted votes of similar entities."""

    def __init__(self, edges: CsrArrays, similarity_index: SimilarityIndex) -> None:
        self.edges, self.similarity_index = edges, similarity_index

    def propose_candidates(
        self, entity: np.ndarray, relation: np.ndarray, num_candidates: int
    ) -> CandidateProposal:
        proposed = create_padding(len(entity), num_candidates)
        _propose_top_k(self.edges, self.similarity_index, entity, relation, proposed)

        def compute_features(candidates: np.ndarray) -> np.ndarray:
            out = np.zeros((*candidates.shape, NUM_FEATURES), np.float32)
            _fill_features(self.edges, self.similarity_index, entity, relation, candidates, out)
            return out

        return CandidateProposal(proposed, compute_features)


@compile_kernel
def _propose_top_k(
    edges: CsrArrays,
    similarity_index: SimilarityIndex,
    entity: np.ndarray,
    relation: np.ndarray,
    proposed: np.ndarray,
) -> None:
    group_ptr, group_relation, edge_ptr, neighbor, _ = edges
    ptr, other, weight, _ = similarity_index
    score, visited = np.zeros(len(group_ptr), np.float32), np.empty(len(group_ptr), np.int32)
    for q in range(len(entity)):
        count, answers = 0, get_answers(edges, entity[q], relation[q])
        for i in range(ptr[entity[q]], ptr[entity[q] + 1]):
            if weight[i] > 0:
                low, high = get_answer_range(group_ptr, group_relation, edge_ptr, other[i], relation[q])
                for j in range(low, high, 1 + (high - low) // MAX_ANSWERS):
                    visited[count] = neighbor[j]
                    count += score[neighbor[j]] == 0
                    score[neighbor[j]] += weight[i]
        stride = 1 + len(answers) // MAX_ANSWERS
        for answer in answers[::stride]:
            for i in range(ptr[answer], ptr[answer + 1]):
                if weight[i] > 0:
                    visited[count] = other[i]
                    count += score[other[i]] == 0
                    score[other[i]] += stride * weight[i]
        fill_at(score, answers, 0)
        select_top_k(score, visited[:count], proposed[q])


@compile_kernel
def _fill_features(
    edges: CsrArrays,
    similarity_index: SimilarityIndex,
    entity: np.ndarray,
    relation: np.ndarray,
    candidates: np.ndarray,
    out: np.ndarray,
) -> None:
    group_ptr, group_relation, edge_ptr, neighbor, _ = edges
    ptr, other, weight, cosine = similarity_index
    column_of, is_answer = np.zeros(len(group_ptr), np.int32), np.zeros(len(group_ptr), np.int32)
    for q in range(len(entity)):
        index_candidates(column_of, candidates[q])
        answers, voter_weight, voter_kernel = get_answers(edges, entity[q], relation[q]), 0.01, 0.001
        fill_at(is_answer, answers, 1)

        # Entities similar to the query entity vote for their own answers.
        for i in range(ptr[entity[q]], ptr[entity[q] + 1]):
            if other[i] < 0:
                break
            if column_of[other[i]]:
                out[q, column_of[other[i]] - 1, 0] = 300 * weight[i]
            low, high = get_answer_range(group_ptr, group_relation, edge_ptr, other[i], relation[q])
            kernel = cosine[i] ** 3
            voter_weight = voter_weight + abs(weight[i]) * (high > low)
            voter_kernel = voter_kernel + kernel * (high > low)
            stride = 1 + (high - low) // (4 * MAX_ANSWERS)
            for j in range(low, high, stride):
                column = column_of[neighbor[j]] - 1
                if column >= 0:
                    out[q, column, 1] += 100 * weight[i]
                    out[q, column, 2] = max(out[q, column, 2], 20 * cosine[i])
                    out[q, column, 3] += 100 * kernel
                    out[q, column, 4] += 1

        # The known answers vote for their similar entities.
        stride = 1 + len(answers) // MAX_ANSWERS
        for answer in answers[::stride]:
            for i in range(ptr[answer], ptr[answer + 1]):
                if other[i] >= 0 and column_of[other[i]]:
                    out[q, column_of[other[i]] - 1, 5] += 100 * stride * weight[i]

        # Entities similar to a candidate vote for it if they are known answers.
        for column, candidate in enumerate(candidates[q]):
            out[q, column, 3] /= voter_kernel
            out[q, column, 6] = out[q, column, 1] / voter_weight
            if candidate < 0 or len(answers) == 0:
                continue
            total, kernel_total = 0.01, 0.001
            for i in range(ptr[candidate], ptr[candidate + 1]):
                total, kernel_total = total + abs(weight[i]), kernel_total + cosine[i] ** 3
                if is_answer[other[i]]:
                    out[q, column, 7] += 100 * weight[i]
                    out[q, column, 8] = max(out[q, column, 8], 20 * cosine[i])
                    out[q, column, 9] += 100 * cosine[i] ** 3
                    out[q, column, 10] += 1
            out[q, column, 9] /= kernel_total
            out[q, column, 11] = out[q, column, 7] / total
        for column in range(candidates.shape[1]):  # Squared, as the logarithm would flatten high votes.
            both = max(out[q, column, 1] + out[q, column, 7], 0) / 25
            out[q, column, 12] = both * both
        fill_at(is_answer, answers, 0)
        fill_at(column_of, candidates[q], 0)
