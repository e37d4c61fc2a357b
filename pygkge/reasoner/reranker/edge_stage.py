"""Fit the reranker to edge weights and recency, which the pretrained reranker does not read."""

from collections.abc import Callable

import torch
from torch import Tensor

from pygkge.progress import log
from pygkge.reasoner.reasoner import Reasoner
from pygkge.reasoner.reranker.examples import Examples
from pygkge.reasoner.reranker.finetune import has_lower_loss
from pygkge.reasoner.reranker.model import Reranker

type FitFunction = Callable[[Reranker, Examples, Tensor, Examples], bool]


def fit_edge_features(
    reranker: Reranker,
    initial_weights: list[float],
    fit: FitFunction,
    examples: Examples,
    rows: Tensor,
    holdout: Examples,
) -> Reranker | None:
    """Return a copy of ``reranker`` fitted on ``examples[rows]``, with its last features enabled.

    Their linear weights start at ``initial_weights``. The result is ``None`` unless those features improve
    the ranking of ``holdout``.
    """
    fitted, features = reranker.copy_padded(), slice(len(reranker.mean) - len(initial_weights), None)
    fitted.fit_standardization(examples.batch[:: 1 + len(examples) // 2000], features.start)
    fitted.direct.data[features] = torch.tensor(initial_weights) / fitted.scale[features]
    if fit(fitted, examples, rows, holdout) and has_lower_loss(
        fitted, fitted.mask_features(features), holdout
    ):
        return fitted
    log.info("held-out facts show no gain from edge weights or recency, so the reasoner does not use them")
    return None


def uses_edge_features(reasoner: Reasoner) -> bool:
    """Return whether the reasoner's reranker reads the features of edge weights and recency."""
    scale = reasoner.reranker.scale
    return bool(scale[len(scale) - reasoner.evidence.edge_feature_count :].any())
