"""Training an expensive ``match`` on a few hard negatives, sampled from a small frozen proposal model."""

import math

import torch
from torch import Tensor

from pygkge.config.schema import Config
from pygkge.data.graph import Graph
from pygkge.data.index import AnswerIndex
from pygkge.models import Batch, Model
from pygkge.models.batch import SharedNegatives
from pygkge.ops.logit_bias import SparseLogitBias
from pygkge.ops.losses import Labels, Loss
from pygkge.ops.padding import masked_select
from pygkge.training.objective import Objective

PROPOSAL_INVERSE_TEMPERATURE = 0.7
UNIFORM_FRACTION = 0.3
"""Weight of the uniform distribution in the proposal, which bounds the importance weights."""
CERTAIN_LOGIT = 30.0
"""Added to a log-probability, it makes the inclusion probability 1."""


def get_proposal_config(graph: Graph, config: Config) -> Config:
    """Return the settings of the ComplEx proposal model for a run with ``config``."""
    return Config(
        model="complex",
        dim=min(config.dim + config.dim % 2, 128),
        seed=config.seed,
        precision=config.precision,
        epochs=min(config.epochs, 15 if graph.is_sparse else 5),
        batch_size=config.batch_size,
        scoring=config.scoring,
        negatives=min(config.negatives, 1024),
        lr=0.02,
        entity_lr_scale=3.0,
        n3=0.05,
        init_scale=0.02,
        validations=0,
    )


class HardNegativeObjective(Objective):
    """Scores each row's answers and ``config.corruptions`` negatives, sampled from the shared candidates.

    Subtracting each negative's log inclusion probability makes the softmax denominator an unbiased
    estimate of the one over all entities. The proposal only selects negatives; it is not a teacher.
    """

    def __init__(
        self, model: Model, config: Config, known: AnswerIndex, dtype: torch.dtype, proposal: Model
    ) -> None:
        super().__init__(model, config, known, dtype)
        self.proposal = proposal.requires_grad_(False)
        self.max_answer_count = min(config.answers_per_row or math.inf, int(known.ptr.diff().max()))

    def compute_shared_loss(self, batch: Batch, negatives: SharedNegatives) -> Tensor:
        """Return the summed loss of ``batch`` against hard negatives sampled from ``negatives``."""
        query, candidates = self.model.training_inputs(batch, negatives.entities)
        shape = len(query), len(candidates)
        count = self.config.corruptions + int(self.max_answer_count)
        logits = self._compute_log_probabilities(batch, negatives, negatives.compute_logit_offsets(*shape))
        sample = sample_hard_negatives(logits, negatives.labels, count)
        offsets = self.model.add_logit_bias(batch, negatives).compute_logit_offsets(*shape)
        return compute_sampled_loss(self.model, query, candidates, sample, offsets, negatives.loss)

    @torch.no_grad()
    def _compute_log_probabilities(self, batch: Batch, negatives: SharedNegatives, offsets: Tensor) -> Tensor:
        """Return the proposal distribution ``[rows, candidates]`` over each row's negatives."""
        query = PROPOSAL_INVERSE_TEMPERATURE * self.proposal.query(batch.head, batch.relation)
        logits = offsets + query @ self.proposal.candidates(negatives.entities).T
        for row, column in (negatives.labels.positive, negatives.labels.ignored):
            SparseLogitBias(row, column, logits.new_full((), -1e4)).add_to(logits)
        if negatives.labels.is_padding is not None:
            logits.masked_fill_(negatives.labels.is_padding, -1e4)
        uniform = (negatives.offset - self.prior).exp() / self.known.num_entities
        logits = logits.softmax(1).lerp_(uniform.expand_as(logits), UNIFORM_FRACTION).log_()
        if self.config.head_as_rival:
            row = torch.arange(len(logits), device=logits.device)
            head = SparseLogitBias(row, batch.head, logits.new_full(row.shape, CERTAIN_LOGIT))
            if negatives.entities is not None:
                head = head.select_columns(negatives.entities, self.known.num_entities)
            head.add_to(logits)
        return logits


def compute_sampled_loss(
    model: Model,
    query: Tensor,
    candidates: Tensor,
    sample: tuple[Tensor, Labels, Tensor],
    offsets: Tensor,
    loss: Loss,
) -> Tensor:
    """Return the summed, importance-corrected loss on a ``sample`` from :func:`sample_hard_negatives`.

    ``offsets``, ``[rows, candidates]``, are added to the scores.
    """
    columns, labels, log_inclusion = sample
    scores = model.match_indexed(query, candidates, columns) + offsets.gather(1, columns) - log_inclusion
    unsmoothed = Loss(loss.softmax)  # Label smoothing would raise only the hardest negatives.
    return unsmoothed.compute_from_scores(scores, labels)


@torch.no_grad()
def sample_hard_negatives(logits: Tensor, labels: Labels, count: int) -> tuple[Tensor, Labels, Tensor]:
    """Select ``count`` columns a row: its positives, then negatives sampled without replacement.

    Weighted by its inverse inclusion probability, a sum over the sampled negatives is an unbiased
    estimate of the sum over all of them (Gumbel top-k; Kool et al. 2019).

    Args:
        logits: Unnormalised log-probabilities, ``[rows, candidates]``.
        labels: The positive and the ignored elements of ``logits``.
        count: More than the number of positives of any row.

    Returns:
        The columns ``[rows, count]``, their labels, and their log inclusion probabilities.
    """
    keys = logits - torch.rand_like(logits).clamp_(min=1e-20).log_().neg_().log_()
    if labels.is_padding is not None:
        keys.masked_fill_(labels.is_padding, -torch.inf)
    for (row, column), key in ((labels.ignored, -torch.inf), (labels.positive, torch.inf)):
        SparseLogitBias(row, column, keys.new_full((), key)).add_to(keys)
    if count >= logits.size(1):
        keys, count = torch.nn.functional.pad(keys, (0, 1), value=-torch.inf), logits.size(1)
    top, columns = keys.topk(count + 1)
    top, threshold, columns = top[:, :-1], top[:, -1:], columns[:, :-1].clamp(max=logits.size(1) - 1)
    inclusion = -torch.expm1(-(logits.gather(1, columns) - threshold).exp())
    flat_index = torch.arange(top.numel(), device=top.device)
    positive, ignored = (
        torch.stack(masked_select(mask.flatten(), flat_index // count, flat_index % count))
        for mask in (top.isposinf(), top.isneginf())
    )
    return columns, Labels(positive, ignored), inclusion.log().masked_fill(top.isinf(), 0)
