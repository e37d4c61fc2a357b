"""Triple classification metrics: AUROC, AUPRC and accuracy."""

from typing import NamedTuple

import torch
from torch import Tensor

MIN_TRIPLES_PER_CLASS = 5
"""A relation gets its own threshold if validation has this many positives and negatives for it."""


class LabeledScores(NamedTuple):
    """The relation ids, scores and boolean labels of ``n`` triples, each of shape ``[n]``."""

    relation: Tensor
    score: Tensor
    is_true: Tensor


def _count_by_threshold(score: Tensor, is_true: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the distinct scores in descending order, and the true and false positives at each."""
    score, order = score.double().sort(descending=True)
    distinct_scores, counts = score.unique_consecutive(return_counts=True)
    predicted_positives = counts.cumsum(0)
    true_positives = is_true[order].cumsum(0)[predicted_positives - 1].double()
    return distinct_scores, true_positives, predicted_positives - true_positives


def compute_auc(score: Tensor, is_true: Tensor) -> dict[str, float]:
    """Return ``auroc`` and ``auprc`` (as average precision) for ``[n]`` scores and boolean labels."""
    _, true_positives, false_positives = _count_by_threshold(score, is_true)
    recall, false_positive_rate = (
        torch.cat([count.new_zeros(1), count / count[-1]]) for count in (true_positives, false_positives)
    )
    return {
        "auroc": float(torch.trapezoid(recall, false_positive_rate)),
        "auprc": float(recall.diff() @ (true_positives / (true_positives + false_positives))),
    }


def find_best_threshold(score: Tensor, is_true: Tensor) -> float:
    """Return the threshold that maximises accuracy, midway between two scores. Higher scores are positive."""
    distinct_scores, true_positives, false_positives = _count_by_threshold(score, is_true)
    infinity = distinct_scores.new_full((1,), torch.inf)
    thresholds = torch.cat([infinity, (distinct_scores[1:] + distinct_scores[:-1]) / 2, -infinity])
    return float(
        thresholds[torch.cat([true_positives.new_zeros(1), true_positives - false_positives]).argmax()]
    )


def compute_classification_metrics(
    labeled: LabeledScores, validation: LabeledScores | None
) -> dict[str, float]:
    """Return the AUCs and the class counts of ``labeled``, which must contain both classes.

    With ``validation``, on which the per-relation thresholds are chosen, ``accuracy`` is added.
    """
    relation, score, is_true = labeled
    metrics = compute_auc(score, is_true)
    if validation is not None:
        threshold = torch.full_like(score, find_best_threshold(*validation[1:]), dtype=torch.float64)
        for relation_id in relation.unique():
            valid_score, valid_is_true = (
                column[validation.relation == relation_id] for column in validation[1:]
            )
            if min(valid_is_true.sum(), (~valid_is_true).sum()) >= MIN_TRIPLES_PER_CLASS:
                threshold[relation == relation_id] = find_best_threshold(valid_score, valid_is_true)
        metrics["accuracy"] = float(((score > threshold) == is_true).double().mean())
    return metrics | {"true": int(is_true.sum()), "false": int((~is_true).sum())}
