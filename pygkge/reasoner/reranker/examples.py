"""The reranker's training examples: queries on a graph with some facts held out, labelled by those facts."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from pygkge.data.index import AnswerIndex
from pygkge.ops.csr import find_sorted
from pygkge.reasoner.reranker.model import PADDING_LOGIT, CandidateBatch, Reranker
from pygkge.reasoner.sources.statistics import StatisticsFeatures

MISSING_FRACTION = 0.1
"""The reranker's logits assume that a graph lacks this fraction of its true facts, chosen at random."""
POOL_FACTOR = 20
"""Queries without a held-out answer are sampled from a pool this many times the size of the sample."""


@dataclass(frozen=True)
class Examples:
    """A batch of candidates with labels.

    The masks are ``[num_queries, num_candidates]``, and the other tensors ``[num_queries]``.
    """

    batch: CandidateBatch
    is_answer: Tensor
    is_negative: Tensor
    """Not known to be true. A candidate that is neither an answer nor a negative adds no loss."""
    weight: Tensor
    """The inverse of each query's sampling probability."""
    logit_shift: Tensor
    """The log-ratio of the held-out rate to the rate that ``MISSING_FRACTION`` implies."""
    unlabeled_ratio: Tensor
    """The number of true facts among the negatives, per held-out fact."""

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, rows: Tensor | slice) -> Examples:
        return Examples(*(value[rows] for value in vars(self).values()))

    def __setitem__(self, rows: slice, part: Examples) -> None:
        for name, value in vars(self).items():
            value[rows] = getattr(part, name)

    @classmethod
    def concatenate(cls, parts: list[Examples]) -> Examples:
        """Concatenate examples along the query dimension."""
        batch, *columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(CandidateBatch.concatenate(list(batch)), *map(torch.cat, columns))

    def mask_candidates(self, mask: Tensor) -> Examples:
        """Return the examples with the candidates in ``mask`` excluded from the loss."""
        return replace(self, is_answer=self.is_answer & ~mask, is_negative=self.is_negative & ~mask)

    def compute_losses(self, reranker: Reranker, probability_weight: float = 0.5) -> Tensor:
        """Return each query's weighted loss: softmax ranking loss plus ``probability_weight`` * log loss."""
        logits = reranker(self.batch)
        negative_logsumexp = logits.masked_fill(~self.is_negative, PADDING_LOGIT).logsumexp(1, keepdim=True)
        ranking = softplus(negative_logsumexp - logits) * self.is_answer
        return (ranking + probability_weight * self.compute_log_losses(logits)).sum(1) * self.weight

    def compute_log_losses(self, logits: Tensor) -> Tensor:
        """Return the positive-unlabelled log loss of each candidate.

        With odds ``x``, the outcomes answer, unlabelled fact and false are as ``x : unlabeled_ratio * x :
        1``.
        """
        odds, log_unlabeled = logits + self.logit_shift[:, None], (self.unlabeled_ratio + 1e-6).log()[:, None]
        outcome = odds.where(self.is_answer, softplus(odds + log_unlabeled))
        losses = softplus(odds + self.unlabeled_ratio.log1p()[:, None]) - outcome
        return losses * (self.is_answer | self.is_negative)


def sample_queries(
    graph: AnswerIndex, held_out: AnswerIndex, statistics: StatisticsFeatures, max_queries: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Sample about ``max_queries`` queries with a held-out answer, and half as many without.

    Nearly all of a user's possible queries have no missing answer, so the probabilities must not assume that
    there is one.

    Returns:
        The entities, edge types and importance weights, each ``[num_queries]``.
    """
    answered, answered_weight = _sample_by_importance(
        held_out.keys, torch.ones(len(held_out.keys)), held_out.ptr.diff(), max_queries
    )
    empty_count = max(len(answered) // 2, 100)
    key_count = 2 * graph.num_relations * graph.num_entities
    existing, existing_weight = _sample_by_importance(
        graph.keys, torch.ones(len(graph.keys)), torch.ones(len(graph.keys)), POOL_FACTOR * empty_count
    )
    random_keys = torch.from_numpy(
        np.random.default_rng(int(torch.randint(2**31, ()))).choice(
            key_count, min(key_count, 5 * POOL_FACTOR * empty_count), False
        )
    )
    weight = torch.cat([existing_weight, torch.full((len(random_keys),), key_count / len(random_keys))])
    keys = torch.cat([existing, random_keys])
    weight[len(existing) :] *= ~find_sorted(graph.keys, random_keys)[1]
    weight *= ~find_sorted(held_out.keys, keys)[1]
    missing_count = torch.from_numpy(
        statistics.estimate_missing_count(*(part.numpy() for part in graph.decode_keys(keys)))
    )
    empty, empty_weight = _sample_by_importance(keys, weight, (missing_count + 0.003).sqrt(), empty_count)
    keys, order = torch.cat([answered, empty]).sort()
    return *graph.decode_keys(keys), torch.cat([answered_weight, empty_weight])[order]


def _sample_by_importance(
    keys: Tensor, weight: Tensor, importance: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Sample about ``count`` keys by ``importance``. Return them with inverse-probability weights."""
    mass = weight * importance
    if (mass > 0).sum() <= count:
        return keys[mass > 0], weight[mass > 0]
    probability = (mass * (count / mass.sum())).clamp(max=1)
    is_sampled = torch.rand(len(keys)) < probability
    return keys[is_sampled], weight[is_sampled] / probability[is_sampled]
