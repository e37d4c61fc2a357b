"""Any scorer of all entities, such as a trained model, as an evidence source."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pygkge.data.index import AnswerIndex
from pygkge.evaluation.scorers import Scorer
from pygkge.ops.cpu.jit import compile_kernel, compile_vectorized
from pygkge.reasoner.sources.base import CandidateProposal, fill_at, select_top_k
from pygkge.reasoner.sources.csr_arrays import CsrArrays, get_answers, get_neighbors

MAX_SAMPLE_SIZE = 20_000
MAX_COMPARED_ENTITIES, MAX_SCANNED_NEIGHBORS = 32, 128
MIN_LOG_PROB = -25.0
NUM_FEATURES = 11


@dataclass(frozen=True, eq=False)
class ScorerSource:
    """A scorer, with entity embeddings for similarity features."""

    scorer: Scorer
    embeddings: np.ndarray
    """``[num_entities, channels]`` unit vectors."""


def compute_normalized_embeddings(embeddings: Tensor, channels: int = 64) -> np.ndarray:
    """Project ``embeddings`` onto their top ``channels`` principal components, and normalise each row."""
    table = embeddings.detach().float().cpu()
    sample = table[:: 1 + len(table) // MAX_SAMPLE_SIZE]
    centered = sample - sample.mean(0)
    axes = torch.linalg.eigh(centered.T @ centered).eigenvectors[:, -channels:]
    return torch.nn.functional.normalize(table @ axes - sample.mean(0) @ axes).numpy()


class ScorerFeatures:
    """A scorer's candidates and features for one chunk of queries, which it scores on its own device."""

    @torch.no_grad()
    def __init__(
        self, source: ScorerSource, index: AnswerIndex, edges: CsrArrays, entity: Tensor, relation: Tensor
    ) -> None:
        self.edges, self.embeddings, scorer = edges, source.embeddings, source.scorer
        self.row_of = {
            query: row for row, query in enumerate(zip(entity.tolist(), relation.tolist(), strict=True))
        }
        scores = scorer(entity.to(scorer.device), relation.to(scorer.device)).cpu()
        known = index.lookup(entity, relation)
        known_scores, scores[known] = scores[known], -torch.inf
        peak = scores.amax(1, keepdim=True).nan_to_num(neginf=0.0)
        total = (scores - peak).clamp_(min=-80).exp_().sum(1, keepdim=True).log()
        scores[known] = known_scores
        self.log_normalizer = peak + total
        self.log_prob = scores.sub_(self.log_normalizer)
        """``[num_queries, num_entities]``, normalised over the entities that are not training answers."""

    def propose_candidates(
        self, entity: np.ndarray, relation: np.ndarray, num_candidates: int
    ) -> CandidateProposal:
        rows = np.array(
            [self.row_of[query] for query in zip(entity.tolist(), relation.tolist(), strict=True)]
        )
        log_prob, proposed = self.log_prob.numpy(), np.full((len(rows), num_candidates), -1, np.int32)
        _propose_top_k(self.edges, log_prob, rows, entity, relation, proposed)

        def compute_features(candidates: np.ndarray) -> np.ndarray:
            out = np.zeros((*candidates.shape, NUM_FEATURES), np.float32)
            candidate_log_prob = log_prob[rows[:, None], candidates]
            out[:, :, 0] = candidate_log_prob.clip(MIN_LOG_PROB, 0) / 3
            out[:, :, 1] = 3 * np.exp(candidate_log_prob.clip(max=0) / 2)
            out[:, :, 2] = ((candidate_log_prob + self.log_normalizer.numpy()[rows]) / 4).clip(-8, 8)
            inverse_type = self.edges.invert_edge_type(relation)
            _add_neighbor_features(
                self.edges, self.embeddings, log_prob, rows, entity, relation, inverse_type, candidates, out
            )
            # Cancel the signed logarithm that is applied later.
            return np.copysign(np.expm1(np.abs(out)), out)

        return CandidateProposal(proposed, compute_features)


@compile_kernel
def _propose_top_k(
    edges: CsrArrays,
    log_prob: np.ndarray,
    rows: np.ndarray,
    entity: np.ndarray,
    relation: np.ndarray,
    proposed: np.ndarray,
) -> None:
    score = np.empty(log_prob.shape[1], np.float32)
    all_entities = np.arange(len(score)).astype(np.int32)
    for q in range(len(rows)):
        for i in range(len(score)):
            score[i] = log_prob[rows[q], i] + 100
        fill_at(score, get_answers(edges, entity[q], relation[q]), 0)
        select_top_k(score, all_entities, proposed[q])


@compile_kernel
def _add_neighbor_features(
    edges: CsrArrays,
    embeddings: np.ndarray,
    log_prob: np.ndarray,
    rows: np.ndarray,
    entity: np.ndarray,
    relation: np.ndarray,
    inverse_type: np.ndarray,
    candidates: np.ndarray,
    out: np.ndarray,
) -> None:
    """Features 3 to 10: the scores of a candidate's neighbours, and its similarity to the known facts."""
    for q in range(len(rows)):
        answers = get_answers(edges, entity[q], relation[q])
        mean_answer_log_prob = 0.0
        for answer in answers:
            mean_answer_log_prob += log_prob[rows[q], answer] / len(answers)
        for column, candidate in enumerate(candidates[q]):
            if candidate < 0:
                continue
            neighbors, best, total, count = get_neighbors(edges, candidate), MIN_LOG_PROB, 0.0, 0
            for i in range(0, len(neighbors), 1 + len(neighbors) // MAX_SCANNED_NEIGHBORS):
                if neighbors[i] != entity[q]:
                    neighbor_log_prob = min(max(log_prob[rows[q], neighbors[i]], MIN_LOG_PROB), 10.0)
                    best, total, count = max(best, neighbor_log_prob), total + neighbor_log_prob, count + 1
            inverse_answers = get_answers(edges, candidate, inverse_type[q])
            out[q, column, 3], out[q, column, 4] = best / 4, (total / count if count else best) / 4
            out[q, column, 5], out[q, column, 6] = _compute_cosine_features(embeddings, candidate, answers)
            out[q, column, 7], out[q, column, 8] = _compute_cosine_features(
                embeddings, entity[q], inverse_answers
            )
            out[q, column, 9] = _compute_cosine_features(
                embeddings, entity[q], candidates[q, column : column + 1]
            )[1]
            out[q, column, 10] = min(max(mean_answer_log_prob, MIN_LOG_PROB), 10.0) / 4


@compile_vectorized
def _compute_cosine_features(embeddings: np.ndarray, entity: int, others: np.ndarray) -> tuple[float, float]:
    """Return three times the maximum and the mean cosine between ``entity`` and a sample of ``others``."""
    best, total, count = 0.0, 0.0, 0
    for i in range(0, len(others), 1 + len(others) // MAX_COMPARED_ENTITIES):
        cosine = np.float32(0)
        for channel in range(embeddings.shape[1]):
            cosine += embeddings[entity, channel] * embeddings[others[i], channel]
        best, total, count = max(best, float(cosine)), total + float(cosine), count + 1
    return 3 * best, 3 * total / max(count, 1)
