"""Relation-tail pairs, such as (lives_in, Ashford), as binary entity features and as evidence.

A pair is the body of a rule with a constant: most entities with (lives_in, Ashford) also speak Norlandic.
"""

from typing import NamedTuple

import numpy as np
import torch

from pygkge.data.index import AnswerIndex, invert_relation
from pygkge.ops.cpu.jit import compile_kernel
from pygkge.reasoner.sources.base import CandidateProposal, create_padding, fill_at, index_candidates
from pygkge.reasoner.sources.csr_arrays import CsrArrays, get_answer_range, get_answers

MAX_PAIRS = 256
"""The maximum number of pairs per entity. A hub keeps a sample."""
MAX_QUERY_PAIRS, MAX_ENTITIES_PER_PAIR, MAX_ANSWERS = 48, 48, 96
PSEUDOCOUNT = 3
"""Added to the denominator of a confidence, to discount rare pairs."""
NUM_FEATURES = 11


class Pairs(NamedTuple):
    """Entity ``e`` has the pairs ``pair[ptr[e] : ptr[e + 1]]``. Pairs of only one entity are omitted."""

    ptr: np.ndarray
    pair: np.ndarray
    first: np.ndarray
    """The entities with pair ``p`` are ``CsrArrays.neighbor[first[p] : first[p] + size[p]]``."""
    size: np.ndarray
    edge_type: np.ndarray
    weight: np.ndarray
    """Each pair's contribution to the similarity of two entities. It is lower for a frequent pair."""
    unshared: np.ndarray
    """For each entity, the total weight of the pairs that no other entity has."""

    @classmethod
    def from_index(cls, index: AnswerIndex) -> Pairs:
        """Collect the pairs of the edges in ``index``."""
        # The entities with the pair (r, v) are the answers of v under the inverse of r.
        count, entity = index.ptr.diff().numpy(), index.answers.numpy()
        shared = np.flatnonzero(count > 1)
        pair = np.repeat(np.cumsum(count > 1) - 1, count)
        is_shared = np.repeat(count > 1, count)
        degree = np.bincount(entity[is_shared], minlength=index.num_entities)
        keep_rate = MAX_PAIRS / degree.clip(min=MAX_PAIRS)
        # The random key is per pair, so that two hubs keep the same pairs.
        kept = is_shared & (np.random.default_rng(0).random(len(shared) + 1)[pair] < keep_rate[entity])
        codes = np.sort(entity[kept] * len(shared) + pair[kept])
        ptr = np.searchsorted(codes, np.arange(index.num_entities + 1) * len(shared))
        unique_count = np.bincount(entity[~is_shared], minlength=index.num_entities).clip(max=MAX_PAIRS)
        edge_type = invert_relation(
            index.decode_keys(index.keys[torch.from_numpy(shared)])[1], index.num_relations
        )
        return cls(
            ptr,
            (codes % max(len(shared), 1)).astype(np.int32),
            index.ptr.numpy()[shared],
            count[shared].astype(np.int32),
            edge_type.int().numpy(),
            _compute_pair_weight(count[shared]),
            (unique_count * keep_rate).astype(np.float32) * _compute_pair_weight(np.ones(1)),
        )


def _compute_pair_weight(size: np.ndarray) -> np.ndarray:
    return (2.25 * (size + 5.0) ** -0.3).astype(np.float32)


class PairFeatures:
    """A source that proposes no candidates, as paths of three edges already reach those of its rules."""

    def __init__(self, edges: CsrArrays, pairs: Pairs) -> None:
        self.edges, self.pairs = edges, pairs

    def propose_candidates(
        self, entity: np.ndarray, relation: np.ndarray, num_candidates: int
    ) -> CandidateProposal:
        def compute_features(candidates: np.ndarray) -> np.ndarray:
            out = np.zeros((*candidates.shape, NUM_FEATURES), np.float32)
            _add_query_pair_features(self.edges, self.pairs, entity, relation, candidates, out)
            _add_candidate_pair_features(self.edges, self.pairs, entity, relation, candidates, out)
            return out

        return CandidateProposal(create_padding(len(entity), 0), compute_features)


@compile_kernel
def _add_query_pair_features(
    edges: CsrArrays,
    pairs: Pairs,
    entity: np.ndarray,
    relation: np.ndarray,
    candidates: np.ndarray,
    out: np.ndarray,
) -> None:
    """Features 0 to 4: for each pair of the query entity, the fraction of its entities with this answer."""
    group_ptr, group_relation, edge_ptr, neighbor, _ = edges
    column_of, votes = np.zeros(len(group_ptr), np.int32), np.zeros(candidates.shape[1] + 1, np.float32)
    for q in range(len(entity)):
        index_candidates(column_of, candidates[q])
        query_pairs = pairs.pair[pairs.ptr[entity[q]] : pairs.ptr[entity[q] + 1]]
        query_pairs = query_pairs[:: 1 + len(query_pairs) // MAX_QUERY_PAIRS]
        max_entities = MAX_ENTITIES_PER_PAIR * (4 if len(query_pairs) < 8 else 1)
        for pair in query_pairs:
            first, size, voters = pairs.first[pair], pairs.size[pair], 0
            stride = 1 + size // max_entities
            for i in range(first + entity[q] % stride, first + size, stride):
                low, high = get_answer_range(group_ptr, group_relation, edge_ptr, neighbor[i], relation[q])
                if neighbor[i] != entity[q] and high > low:
                    voters += 1
                    step = 1 + (high - low) // MAX_ANSWERS
                    for j in range(low + i % step, high, step):
                        votes[column_of[neighbor[j]]] += 1
            for column in range(candidates.shape[1] if voters else 0):
                if votes[column + 1]:
                    confidence = votes[column + 1] / (voters + PSEUDOCOUNT)
                    out[q, column, 0] = max(out[q, column, 0], 30 * confidence / (1.02 - confidence))
                    out[q, column, 1] += 100 * confidence * confidence
                    out[q, column, 2] += 100 * confidence / len(query_pairs)
                    out[q, column, 3] += 30 / len(query_pairs)
                    out[q, column, 4] = max(out[q, column, 4], 100 * (votes[column + 1] - 1) / (voters + 12))
                    votes[column + 1] = 0
        fill_at(column_of, candidates[q], 0)


@compile_kernel
def _add_candidate_pair_features(
    edges: CsrArrays,
    pairs: Pairs,
    entity: np.ndarray,
    relation: np.ndarray,
    candidates: np.ndarray,
    out: np.ndarray,
) -> None:
    """Features 5 to 10: for each pair of the candidate, the fraction of its entities that are answers."""
    ptr, pair_of, _, size, _, weight, _ = pairs
    votes, is_query_pair = np.zeros(len(size), np.int32), np.zeros(len(size), np.int32)
    for q in range(len(entity)):
        answers = get_answers(edges, entity[q], relation[q])
        query_pairs = pair_of[ptr[entity[q]] : ptr[entity[q] + 1]]
        stride = 1 + len(answers) // MAX_ANSWERS
        voters = answers[::stride]
        for answer in voters:
            for i in range(ptr[answer], ptr[answer + 1]):
                votes[pair_of[i]] += 1
        fill_at(is_query_pair, query_pairs, 1)
        for column, candidate in enumerate(candidates[q]):
            if candidate < 0:
                continue
            best, squares, total, matched, common, total_weight = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
            for i in range(ptr[candidate], ptr[candidate + 1]):
                pair = pair_of[i]
                common = common + is_query_pair[pair] * weight[pair]
                total_weight = total_weight + weight[pair]
                if votes[pair]:
                    confidence = min((votes[pair] * stride - stride + 1) / (size[pair] + PSEUDOCOUNT), 1.0)
                    best, squares = max(best, confidence), squares + confidence * confidence
                    total, matched = total + votes[pair] * weight[pair], matched + weight[pair]
            out[q, column, 5], out[q, column, 6] = 30 * best / (1.02 - best), 100 * squares
            out[q, column, 7] = 100 * total / (total_weight + 1) / max(len(voters), 1)
            out[q, column, 8] = 10 * matched / (total_weight + 1)
            out[q, column, 9], out[q, column, 10] = 3 * common, 30 * common / (total_weight + 1)
        fill_at(is_query_pair, query_pairs, 0)
        for answer in voters:
            fill_at(votes, pair_of[ptr[answer] : ptr[answer + 1]], 0)
