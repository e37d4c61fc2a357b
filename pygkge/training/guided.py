"""Training an expensive ``match`` on a few hard negatives, sampled by the model's own guide."""

from torch import Tensor

from pygkge.models.batch import Batch, SharedNegatives
from pygkge.training.hard_negatives import (
    PROPOSAL_INVERSE_TEMPERATURE,
    compute_sampled_loss,
    sample_hard_negatives,
)
from pygkge.training.objective import Objective


class GuidedObjective(Objective):
    """For a model whose ``guide(query, candidates)`` returns two factors that approximate its scores.

    The guide trains against all shared negatives, and ``match`` against a sample from the guide's softmax.
    """

    def compute_shared_loss(self, batch: Batch, negatives: SharedNegatives) -> Tensor:
        model, config = self.model, self.config
        query, candidates = model.training_inputs(batch, negatives.entities)
        negatives = model.add_logit_bias(batch, negatives)
        if (factors := model.guide(query, candidates)) is None:
            return model.compute_match_loss(query, candidates, negatives)
        left, right = (factor.float() for factor in factors)
        row_count = max(1, round(len(query) * config.matched_share))
        offsets = negatives.compute_logit_offsets(len(query), len(candidates))[:row_count]
        logits = (left[:row_count].detach() @ right.detach().T).float()
        labels = negatives.labels.slice_rows(0, row_count)
        count = config.corruptions + int(labels.positive[0].bincount().max())
        sample = sample_hard_negatives(PROPOSAL_INVERSE_TEMPERATURE * logits + offsets, labels, count)
        if self.progress <= 1 - config.end_to_end_share:  # Few negatives give the embeddings noisy gradients.
            query, candidates = query.detach(), candidates.detach()
        match_loss = compute_sampled_loss(
            model, query[:row_count], candidates, sample, offsets, negatives.loss
        )
        return negatives.compute_dot_product_loss(left, right) + match_loss
