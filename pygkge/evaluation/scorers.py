"""The scorer protocols, and the scorer of a pygkge model."""

from typing import Protocol

import torch
from torch import Tensor

lazy from pygkge.models import Model

MAX_SCORE_ELEMENTS = {"cpu": 2**22, "cuda": 2**27}


class Scorer(Protocol):
    """Maps ``n`` queries to a new float32 ``[n, num_entities]`` tensor. Inverse relations predict heads."""

    device: torch.device

    def __call__(self, entity: Tensor, relation: Tensor) -> Tensor: ...


class TripleScorer(Scorer, Protocol):
    """A :class:`Scorer` that also scores individual triples."""

    def score_triples(self, triples: Tensor) -> Tensor:
        """Return the ``[n]`` scores of ``[n, 3]`` triples, equal to their entries in the full rows."""


def get_chunk_size(num_entities: int, device: torch.device) -> int:
    """Return the number of queries to score at once: enough for fast matrix products, in bounded memory."""
    return min(max(MAX_SCORE_ELEMENTS[device.type] // num_entities, 64), 4096)


class ModelScorer:
    """Scores by a pygkge model in evaluation mode, whose weights must not change meanwhile."""

    @torch.no_grad()
    def __init__(self, model: Model) -> None:
        self.model = model.eval()
        self.table = model.candidates().detach()
        self.device = self.table.device

    @torch.no_grad()
    def __call__(self, entity: Tensor, relation: Tensor) -> Tensor:
        return self.model.score_all(entity, relation, self.table)

    @torch.no_grad()
    def score_triples(self, triples: Tensor) -> Tensor:
        return torch.cat([self.model(*part.T) for part in triples.split(1024)])

    def get_embeddings(self) -> tuple[Tensor, Tensor]:
        """Return the vectors of the entities and of the model's relations."""
        return self.model.node_emb.weight, self.model.rel_emb.weight
