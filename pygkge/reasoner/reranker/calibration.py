"""A monotone map from the reranker's logits to calibrated log-odds, with parameters for each relation.

The map is fitted on facts that were masked in the graph. The really missing facts are among the candidates
labelled negative, so this is positive-unlabelled learning (Elkan and Noto, 2008): even a certain candidate is
a masked fact only at the rate ``1 / (1 + u)``, where ``u`` is the ratio of missing to masked facts.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from pygkge.reasoner.reranker.examples import MISSING_FRACTION, Examples

KNOT = -2.0
"""The logit at which the map's slope changes."""
MIN_SLOPE = 0.3
MASKED_FRACTION = 0.1
PRIOR_MISSING_RATIO = MISSING_FRACTION / (1 - MISSING_FRACTION) / MASKED_FRACTION
SHARED_PRIOR_STD, RELATION_PRIOR_STD = (1.0, 0.2, 0.5, 0.8), (1.2, 0.15, 0.4, 0.4)
"""The prior standard deviations of the shift, the slopes below and above ``KNOT``, and ``log u``."""
NUM_ITERATIONS, MAX_STEP_SIZE, MAX_STEP = 60, 0.6, 1.0
"""The likelihood is not concave, so each step is clipped to ``MAX_STEP`` and the step size decays to zero."""
MIN_CERTAIN_HITS = 15
"""With fewer masked facts predicted with confidence, the missing fraction is reported as unknown."""
UNIFORM_PRIOR_STD, MIN_UNIFORM_ANSWERS = 0.4, 100


class CalibrationSamples(NamedTuple):
    """Candidate triples of a graph with ``MASKED_FRACTION`` of its facts masked. Each field is ``[n]``."""

    relation: Tensor
    logit: Tensor
    is_masked: Tensor
    weight: Tensor


@dataclass(frozen=True, eq=False)
class Calibration:
    """``logit + shift + lower * min(logit - KNOT, 0) + upper * max(logit - KNOT, 0)``, with a smooth knot."""

    weight: Tensor
    """``[num_relations, 3]``, or ``[1, 3]`` for all relations: shift, lower and upper."""
    missing_fraction: Tensor
    """A scalar: the estimated fraction of the true facts that the graph lacks, or NaN if unknown."""

    @classmethod
    def create_uniform(cls, parameters: Tensor | None = None) -> Calibration:
        """Create one map for all relations. The default is the identity.

        Args:
            parameters: ``[2]``: the log of the upper slope, and the shift.
        """
        log_slope, shift = torch.zeros(2) if parameters is None else parameters
        return cls(torch.stack([shift, 0 * shift, log_slope.expm1()])[None], torch.tensor(torch.nan))

    def get_missing_fraction(self) -> float | None:
        """Return ``missing_fraction`` as a number, or ``None`` if unknown."""
        return None if self.missing_fraction.isnan() else round(float(self.missing_fraction), 3)

    def describe_assumption(self) -> str:
        """Return a clause that states the incompleteness which the probabilities assume."""
        if (fraction := self.get_missing_fraction()) is None:
            return f"{MISSING_FRACTION:.0%} of the true facts are missing, at random (assumed)"
        return f"about {fraction:.0%} of the true facts are missing, at random (estimated)"

    def __call__(self, logit: Tensor, edge_type: Tensor) -> Tensor:
        """Return the calibrated log-odds. ``edge_type`` broadcasts against ``logit``, and may be inverse."""
        return logit + (compute_basis(logit) * self.weight[edge_type % len(self.weight)]).sum(-1)


def compute_basis(logit: Tensor) -> Tensor:
    """Return the ``[..., 3]`` terms that ``Calibration.weight`` multiplies."""
    return torch.stack([torch.ones_like(logit), -softplus(KNOT - logit), softplus(logit - KNOT)], -1)


def fit_calibration(samples: CalibrationSamples, max_missing_ratio: Tensor) -> Calibration:
    """Fit the maximum a posteriori map by Fisher scoring. With no samples and no bound it is the identity.

    A relation's parameters are the shared ones plus its own offsets. The shared ``u`` never falls below its
    prior: that some relations are complete says nothing about the others.

    Args:
        max_missing_ratio: ``[num_relations]``: a bound on each relation's ``u``, to cap its prior mean.
    """
    num_relations = len(max_missing_ratio)
    prior_mean = torch.zeros(len(max_missing_ratio), 4, 1, dtype=torch.double)
    prior_mean[:, 3, 0] = (max_missing_ratio / PRIOR_MISSING_RATIO).clamp(max=1).log()
    relation, logit, is_masked = samples.relation, samples.logit.double(), samples.is_masked.double()
    basis = compute_basis(logit)
    shared_precision, precision = (
        torch.tensor(std, dtype=torch.double).pow(-2).diag() for std in (SHARED_PRIOR_STD, RELATION_PRIOR_STD)
    )
    shared, offset = basis.new_zeros(4, 1), basis.new_zeros(num_relations, 4, 1)
    for iteration in range(NUM_ITERATIONS):
        parameters = (prior_mean + shared + offset)[relation, :, 0]
        missing_ratio = PRIOR_MISSING_RATIO * parameters[:, 3].exp()
        corrected = logit + (basis * parameters[:, :3]).sum(1)
        true_probability = (corrected + ((1 + missing_ratio) / PRIOR_MISSING_RATIO).log()).sigmoid()
        hit_rate = true_probability / (1 + missing_ratio)
        # The derivatives of log(hit_rate).
        jacobian = torch.column_stack([basis * (1 - true_probability[:, None]), -hit_rate * missing_ratio])[
            :, :, None
        ]
        residual, odds = (
            (samples.weight * value / (1 - hit_rate))[:, None, None]
            for value in (is_masked - hit_rate, hit_rate)
        )
        gradient = torch.zeros_like(offset).index_add_(0, relation, residual * jacobian)
        fisher = basis.new_zeros(num_relations, 4, 4).index_add_(0, relation, odds * jacobian * jacobian.mT)
        # The offsets are eliminated by their Schur complement, as the system is block diagonal in them.
        covariance, offset_gradient = (fisher + precision).inverse(), gradient - precision @ offset
        shared_step = torch.linalg.solve(
            shared_precision + (fisher - fisher @ covariance @ fisher).sum(0),
            (gradient - fisher @ covariance @ offset_gradient).sum(0) - shared_precision @ shared,
        )
        shared_step.clamp_(-MAX_STEP, MAX_STEP)[3].clamp_(min=-shared[3])
        step_size = MAX_STEP_SIZE * (1 - iteration / NUM_ITERATIONS)
        shared += step_size * shared_step
        offset += step_size * (covariance @ (offset_gradient - fisher @ shared_step)).clamp(
            -MAX_STEP, MAX_STEP
        )

    weight, log_ratio_scale = (prior_mean + shared + offset)[:, :, 0].float().split([3, 1], 1)
    weight[:, :1] += log_ratio_scale
    weight[:, 1:].clamp_(min=MIN_SLOPE - 1)
    # Only masked facts that were predicted with confidence carry information about u.
    certainty = is_masked * true_probability.square()
    missing_odds = MASKED_FRACTION * (certainty @ missing_ratio) / certainty.sum()
    missing_fraction = (missing_odds / (1 + missing_odds)).where(
        certainty.sum() >= MIN_CERTAIN_HITS, torch.nan
    )
    return Calibration(weight.contiguous(), missing_fraction.float())


def fit_uniform_calibration(logits: Tensor, examples: Examples) -> Tensor:
    """Fit the parameters of ``Calibration.create_uniform`` for ``logits`` of held-out ``examples``.

    This serves a model that ranks alone, whose logits cannot be reproduced with training facts masked.
    """
    answer_count = examples.is_answer.sum(1).float()
    if answer_count.sum() < MIN_UNIFORM_ANSWERS:
        return torch.zeros(2)
    parameters = torch.zeros(2, requires_grad=True)
    optimizer = torch.optim.LBFGS([parameters], line_search_fn="strong_wolfe")
    weight = examples.weight * answer_count.sum() / (answer_count @ examples.weight)

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        calibrated = Calibration.create_uniform(parameters)(logits, torch.tensor(0))
        loss = examples.compute_log_losses(calibrated).sum(1) @ weight
        loss = loss + (parameters / UNIFORM_PRIOR_STD).square().sum() / 2
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return parameters.detach()
