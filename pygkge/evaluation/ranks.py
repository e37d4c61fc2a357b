"""Filtered ranks of true answers among all entities."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from pygkge.data.index import AnswerIndex, add_inverse_triples
from pygkge.errors import PygkgeError
from pygkge.evaluation.scorers import MAX_SCORE_ELEMENTS, Scorer, get_chunk_size
from pygkge.progress import create_progress_bar


@dataclass(frozen=True)
class Ranks:
    """For each query, the numbers of candidates that score above and equal to the target; -1 if unranked."""

    better_count: Tensor
    tied_count: Tensor

    @property
    def mean(self) -> Tensor:
        """The expected rank under random tie-breaking (PyKEEN's realistic rank)."""
        return 1 + self.better_count.double() + self.tied_count.double() / 2

    @property
    def is_ranked(self) -> Tensor:
        return self.better_count >= 0

    def __getitem__(self, index: Tensor | slice) -> Ranks:
        return Ranks(self.better_count[index], self.tied_count[index])

    def compute_metrics(self) -> dict[str, float]:
        """Return MR, MRR, Hits@k and the fraction of queries with ties. All queries must be ranked."""
        rank = self.mean
        values = {
            "mr": rank,
            "mrr": 1 / rank,
            **{f"hits@{k}": rank <= k for k in (1, 3, 10)},
            "ties": self.tied_count > 0,
        }
        return {name: value.double().mean().item() for name, value in values.items()}


@dataclass(frozen=True)
class QueryChunk:
    """Distinct queries ``(entity, relation)``. Triple ``triple_index[i]`` belongs to query ``row[i]``."""

    entity: Tensor
    relation: Tensor
    triple_index: Tensor
    row: Tensor


def chunk_by_query(triples: Tensor, answer_index: AnswerIndex) -> Iterator[QueryChunk]:
    """Group ``[n, 3]`` triples by query, in chunks, so that each row of scores is computed once."""
    keys, order = answer_index.encode_queries(triples[:, 0], triples[:, 1]).sort(stable=True)
    unique_keys, row, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
    size, start = get_chunk_size(answer_index.num_entities, triples.device), 0
    for first in range(0, len(unique_keys), size):
        stop = start + int(counts[first : first + size].sum())
        yield QueryChunk(
            *answer_index.decode_keys(unique_keys[first : first + size]),
            order[start:stop],
            row[start:stop] - first,
        )
        start = stop


def rank_triples(
    scorer: Scorer, triples: Tensor, known: AnswerIndex, shard: bool = False, excluded: Tensor | None = None
) -> Ranks:
    """Return the ``2 * n`` filtered ranks of ``[n, 3]`` triples: all tails, then all heads.

    Args:
        known: The answers to filter. It must contain ``triples``.
        shard: Divide the work among the ``torch.distributed`` processes, which must all call this.
        excluded: A ``[num_entities]`` mask of the entities that are neither candidates nor ranked.
    """
    known = known.to(scorer.device)
    directed = add_inverse_triples(triples.to(scorer.device), known.num_relations)
    excluded = None if excluded is None else excluded.to(scorer.device)
    is_ranked = (
        torch.ones_like(directed[:, 2], dtype=torch.bool) if excluded is None else ~excluded[directed[:, 2]]
    )
    directed = directed[is_ranked]
    counts = directed.new_zeros(2, len(directed))
    process_rank, world_size = (dist.get_rank(), dist.get_world_size()) if shard else (0, 1)
    # Comparing a few rows at a time keeps them in cache.
    block_size = max(1, MAX_SCORE_ELEMENTS[scorer.device.type] // 16 // known.num_entities)
    with create_progress_bar("ranking", len(directed), "query") as bar:
        for chunk_index, chunk in enumerate(chunk_by_query(directed, known)):
            bar.update(len(chunk.triple_index))
            if chunk_index % world_size != process_rank:
                continue
            scores = scorer(chunk.entity, chunk.relation)
            if scores.amax().isnan():
                raise PygkgeError("the model gave a NaN score, so it cannot be ranked")
            target_score = scores[chunk.row, directed[chunk.triple_index, 2], None]
            scores[known.lookup(chunk.entity, chunk.relation)] = torch.nan  # Neither above nor equal.
            if excluded is not None:
                scores.masked_fill_(excluded, torch.nan)
            parts = [
                _count_better_and_tied(scores, *part)
                for part in zip(chunk.row.split(block_size), target_score.split(block_size), strict=True)
            ]
            counts[:, chunk.triple_index] = torch.cat(parts, 1).long()
    if shard:
        dist.all_reduce(counts)
    return Ranks(*counts.new_full((2, len(is_ranked)), -1).masked_scatter_(is_ranked, counts).cpu())


def _count_better_and_tied(scores: Tensor, row: Tensor, target_score: Tensor) -> Tensor:
    # Float results take torch's vectorised path, and float32 counts exactly up to 2**24.
    count_dtype = torch.float32 if scores.size(1) <= 2**24 else torch.float64
    candidate_scores = scores.index_select(0, row)
    better_count = torch.gt(candidate_scores, target_score, out=torch.empty_like(candidate_scores)).sum(
        1, dtype=count_dtype
    )
    return torch.stack([better_count, candidate_scores.eq_(target_score).sum(1, dtype=count_dtype)])
