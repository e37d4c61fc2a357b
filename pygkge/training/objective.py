"""The training loss of a batch."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pygkge.config.schema import Config
from pygkge.data.index import AnswerIndex
from pygkge.models import Batch, Model
from pygkge.models.batch import SharedNegatives
from pygkge.ops.losses import Labels, Loss
from pygkge.ops.padding import is_static_shape, masked_select, unique_padded
from pygkge.training.negative_sampling import CandidateSample, sample_negatives

NUM_NEGATIVE_RELATIONS = 3
"""Negative relations per triple, for a model without a fast ``score_relations``."""
NUM_SHARED_RELATIONS = 1024
"""Sampled relations per batch, for a model that has one but too many relations to score them all."""


class Objective:
    """The entity prediction loss, plus the N3 and relation prediction terms.

    Answers that are ``known`` from training are never negatives. ``dtype`` is that of autocast.
    """

    progress = 0.0
    """The fraction of training that is done, which the trainer updates."""

    def __init__(self, model: Model, config: Config, known: AnswerIndex, dtype: torch.dtype) -> None:
        self.model, self.config, self.known, self.dtype = model, config, known, dtype
        self.loss = Loss(config.loss == "ce", 0.0 if config.loss == "softplus" else config.label_smoothing)
        # BCE starts from the prior log-odds, which would take epochs to learn. It changes no rank.
        self.prior = -math.log(known.num_entities) if config.loss == "bce" else 0.0
        self.relation_frequency = (
            known.edge_relation.bincount(minlength=2 * known.num_relations)
            if config.relation_loss and model.has_many_relations
            else None
        )

    def __call__(self, batch: Batch) -> Tensor:
        """Return the scalar loss of ``batch``, averaged over its triples."""
        config = self.config
        autocast = torch.autocast(
            batch.head.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16
        )
        with self.model.encode_batch(batch), autocast:
            if config.scoring == "1-1":
                loss = self._compute_corruption_loss(batch)
            else:
                loss = self.compute_shared_loss(batch, self._sample_shared_negatives(batch))
            if config.n3:
                loss = loss + config.n3 * self._compute_n3_penalty(batch)
            loss = loss / batch.is_triple.sum()
            if config.relation_loss:
                loss = loss + config.relation_loss * self._compute_relation_loss(batch)
        return loss

    def _sample_shared_negatives(self, batch: Batch) -> SharedNegatives:
        shared = sample_negatives(batch, self.known, self.config)
        return replace(shared, offset=shared.offset + self.prior, loss=self.loss, dtype=self.dtype)

    def compute_shared_loss(self, batch: Batch, negatives: SharedNegatives) -> Tensor:
        """Return the summed loss of ``batch`` against the shared ``negatives``."""
        return self.model.compute_batch_loss(batch, negatives)

    def _compute_corruption_loss(self, batch: Batch) -> Tensor:
        """1-1 scoring: each row holds one triple, in column 0, and its own corrupted tails."""
        shape = (len(batch.head), self.config.corruptions)
        corrupted = torch.randint(self.known.num_entities, shape, device=batch.tail.device)
        is_known = self.known.contains(batch.head[:, None], batch.relation[:, None], corrupted).flatten()
        flat_index = torch.arange(len(is_known), device=corrupted.device)
        ignored = masked_select(is_known, flat_index // shape[1], flat_index % shape[1] + 1)
        labels = Labels(torch.stack([batch.row, torch.zeros_like(batch.row)]), torch.stack(ignored))
        return self.loss.compute_from_scores(
            self.model.score_tails(batch, torch.cat([batch.tail[: shape[0], None], corrupted], 1)), labels
        )

    def _compute_n3_penalty(self, batch: Batch) -> Tensor:
        """Return the N3 penalty of all triples: that of each unique embedding times its number of uses."""
        model, weight = self.model, batch.is_triple.float()

        def compute_penalty(table: torch.nn.Embedding, used: Tensor, weight: Tensor) -> Tensor:
            ids, inverse = unique_padded(used, table.num_embeddings, spread=True)
            return (
                model.compute_n3_penalty(table(ids))
                * weight.new_zeros(len(ids)).index_add_(0, inverse, weight)
            ).sum()

        entities = compute_penalty(
            model.node_emb, torch.cat([batch.head[batch.row], batch.tail]), torch.cat([weight, weight])
        )
        return entities + compute_penalty(model.rel_emb, batch.relation[batch.row], weight)

    def _compute_relation_loss(self, batch: Batch) -> Tensor:
        """Predict the relation of as many of the batch's triples as it has rows."""
        order = torch.randperm(len(batch.tail), device=batch.tail.device)
        if is_static_shape():
            order = order[batch.is_triple[order].byte().argsort(descending=True, stable=True)]
        selected = order[: len(batch.head)]
        head, relation, tail = (
            batch.head[batch.row[selected]],
            batch.relation[batch.row[selected]],
            batch.tail[selected],
        )
        if self.relation_frequency is None:
            if (scores := self.model.score_relations(head, tail)) is not None:
                return cross_entropy(scores, relation)
        else:
            sample = CandidateSample.sample_uniform(
                relation, len(head) / len(self.known.answers), self.relation_frequency, NUM_SHARED_RELATIONS
            )
            if (scores := self.model.score_relations(head, tail, sample.ids)) is not None:
                offset = (
                    sample.offset
                    if sample.is_padding is None
                    else sample.offset.masked_fill(sample.is_padding, -torch.inf)
                )
                return cross_entropy(scores + offset, sample.column)
        shift = torch.randint(
            1, self.model.num_relations, (len(head), 1 + NUM_NEGATIVE_RELATIONS), device=head.device
        )
        shift[:, 0] = 0
        relations = ((relation[:, None] + shift) % self.model.num_relations).flatten()
        # The negatives' rows must mask the true edge too, or its presence would leak their label.
        heads, tails = (x.repeat_interleave(1 + NUM_NEGATIVE_RELATIONS) for x in (head, tail))
        rows = Batch.from_triples(heads, relations, tails, mask_pairs=True)
        return cross_entropy(self.model.score_tails(rows, tails[:, None]).view(shift.shape), shift[:, 0])
