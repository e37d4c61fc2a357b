"""Negatives that are shared by a batch, with the log-Q correction for their sampling bias."""

from typing import NamedTuple

import torch
from torch import Tensor

from pygkge.config.schema import Config
from pygkge.data.index import AnswerIndex
from pygkge.models.batch import Batch, SharedNegatives
from pygkge.ops.csr import expand_ranges, find_sorted
from pygkge.ops.logit_bias import SparseLogitBias
from pygkge.ops.losses import Labels
from pygkge.ops.padding import is_static_shape, masked_select, unique_padded


class CandidateSample(NamedTuple):
    """The candidates of a batch: its in-batch ids, and uniformly sampled ones.

    Adding ``offset``, the negative log inclusion probability, to the scores corrects the sampling bias.
    Without it, the model would learn to score frequent candidates too low.
    """

    ids: Tensor
    column: Tensor
    """The index in ``ids`` of each in-batch id."""
    offset: Tensor
    is_padding: Tensor | None

    @classmethod
    def sample_uniform(
        cls, batch_ids: Tensor, fraction: Tensor | float, frequency: Tensor, num_negatives: int
    ) -> CandidateSample:
        """Sample ``num_negatives`` ids uniformly and merge them with ``batch_ids``.

        ``batch_ids`` is about a ``fraction`` of a population that holds id ``i`` ``frequency[i]`` times.
        """
        width = len(frequency)
        ids, column = unique_padded(
            torch.cat([batch_ids, torch.randint(width, (num_negatives,), device=batch_ids.device)]), width
        )
        offset = -(-torch.expm1(-(frequency[ids] * fraction + num_negatives / width))).log()
        return cls(
            ids,
            column[: len(batch_ids)],
            offset,
            ids.diff(prepend=ids[:1] - 1) == 0 if is_static_shape() else None,
        )


def sample_negatives(batch: Batch, known: AnswerIndex, config: Config) -> SharedNegatives:
    """Return the candidates and labels of ``batch``: all entities in 1-N scoring, or else a sample."""
    width, device = known.num_entities, batch.tail.device
    if config.scoring == "1-n":
        labels = _create_labels(batch, batch.tail, *batch.get_known_answers(known), width)
        return SharedNegatives(None, labels, torch.zeros(1, device=device))
    batch_ids, count = batch.tail, batch.is_triple.sum()
    if config.head_as_rival:
        batch_ids, count = torch.cat([batch_ids, batch.head]), count + len(batch.head)
    sample = CandidateSample.sample_uniform(
        batch_ids, count / len(known.answers), known.degree, config.negatives
    )
    tails, heads = sample.column.tensor_split([len(batch.tail)])
    labels = _create_labels(
        batch, tails, *find_known_answers(batch, known, sample.ids), width, sample.is_padding
    )
    if not config.head_as_rival:
        return SharedNegatives(sample.ids, labels, sample.offset)
    self_negative_bias = SparseLogitBias(
        torch.arange(len(heads), device=device), heads, -sample.offset[heads]
    )
    return SharedNegatives(sample.ids, labels, sample.offset, self_negative_bias)


def find_known_answers(batch: Batch, known: AnswerIndex, candidates: Tensor) -> tuple[Tensor, Tensor]:
    """Return the row and column of each known answer in the matrix of rows by sorted ``candidates``.

    A row searches for its answers among the candidates or the reverse, whichever are fewer, so a hub
    costs at most one row of the matrix.
    """
    start, count = known.get_ranges(batch.head, batch.relation)
    is_hub, padded_size = (
        count > len(candidates),
        batch.max_known_answers and min(batch.max_known_answers, len(count) * len(candidates)),
    )
    row, position = expand_ranges(start, count * ~is_hub, padded_size=padded_size)
    column, found = find_sorted(candidates, known.answers.index_select(0, position))
    hub, hub_column = expand_ranges(
        torch.zeros_like(count), is_hub * len(candidates), padded_size=padded_size
    )
    is_known = known.contains(batch.head[hub], batch.relation[hub], candidates[hub_column])
    row, column = map(
        torch.cat,
        zip(masked_select(found, row, column), masked_select(is_known, hub, hub_column), strict=True),
    )
    return row, column


def _create_labels(
    batch: Batch, target: Tensor, row: Tensor, column: Tensor, width: int, is_padding: Tensor | None = None
) -> Labels:
    """Label each triple's ``target`` column as positive, and the other known answers as ignored."""
    is_target = find_sorted((batch.row * width + target).sort().values, row * width + column)[1]
    return Labels(
        torch.stack([batch.row, target]), torch.stack(masked_select(~is_target, row, column)), is_padding
    )
