"""A dual encoder over fixed entity features. It has no per-entity parameters, so it is inductive."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, normalize

from pygkge.data.graph import Graph
from pygkge.data.index import add_inverse_triples
from pygkge.ops.precision import create_cpu_autocast
from pygkge.progress import create_progress_bar

LOGIT_SCALE, MIN_CHANNELS = 25, 64
EPOCHS, MIN_STEPS, MAX_STEPS, MAX_BATCH_SIZE = 18, 400, 3000, 1024
LR, WEIGHT_DECAY, TRIPLES_PER_RANDOM_NEGATIVE = 4e-3, 0.05, 4


class DualEncoder(nn.Module):
    """Scores a triple by the scaled cosine of a query embedding and a candidate embedding.

    Args:
        channels: The size of the input features and of both embeddings.
    """

    def __init__(self, channels: int, num_edge_types: int) -> None:
        super().__init__()
        hidden = min(max(2 * channels, 256), 768)
        # The attribute names are stored tensor keys. ``ask`` is the query MLP, ``offer`` the candidate MLP,
        # and ``relation`` each edge type's shift and gate.
        self.ask, self.offer = (
            nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))
            for _ in range(2)
        )
        self.relation = nn.Parameter(0.3 * torch.randn(2, num_edge_types // 2, 2 * channels))

    def encode_query(self, x: Tensor, relation: Tensor) -> Tensor:
        """Map the query entities' ``[n, channels]`` features and ``[n]`` edge types to ``[n, channels]``."""
        shift, gate = self.relation.flatten(0, 1).index_select(0, relation).chunk(2, 1)
        return LOGIT_SCALE * normalize(x * (1 + gate) / 2 + self.ask(x + 2 * shift))

    def encode_candidate(self, x: Tensor) -> Tensor:
        """Map ``[n, channels]`` features to unit vectors of the same shape."""
        return normalize(x / 2 + self.offer(x))

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], num_edge_types: int) -> DualEncoder:
        """Restore an encoder from its state dict, with zero parameters for relations added since."""
        relation = tensors["relation"]
        relation = nn.functional.pad(relation, (0, 0, 0, num_edge_types // 2 - relation.size(1)))
        with torch.device("meta"):
            encoder = cls(relation.size(2) // 2, num_edge_types)
        encoder.load_state_dict(tensors | {"relation": relation}, assign=True)
        return encoder

    def fit(self, x: Tensor, graph: Graph, step_fraction: float = 1) -> None:
        """Train on ``graph.train`` with in-batch and random negatives, for ``step_fraction`` of the steps."""
        edges = add_inverse_triples(graph.train, graph.num_relations)
        batch_size = min(max(len(edges) // 50, 128), MAX_BATCH_SIZE)
        steps = round(step_fraction * min(max(EPOCHS * len(edges) // MAX_BATCH_SIZE, MIN_STEPS), MAX_STEPS))
        optimizer = torch.optim.AdamW(self.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, LR * step_fraction**0.5, steps, pct_start=0.05
        )
        batches: list[Tensor] = []
        with create_progress_bar("training the dual encoder", steps, "step") as bar:
            for _ in range(steps):
                batches = batches or list(edges[torch.randperm(len(edges))].split(batch_size))
                head, relation, tail = batches.pop(0).T
                negatives = torch.randint(len(x), (batch_size // TRIPLES_PER_RANDOM_NEGATIVE,))
                candidates, target = torch.cat([tail, negatives]).unique(return_inverse=True)
                with create_cpu_autocast():
                    logits = (
                        self.encode_query(dropout(x[head], 0.15), relation)
                        @ self.encode_candidate(x[candidates]).T
                    )
                cross_entropy(logits.float(), target[: len(tail)]).backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
                bar.update()


class DualEncoderScorer:
    """Scores all entities with a :class:`DualEncoder`, from their features ``x``."""

    device = torch.device("cpu")

    @torch.no_grad()
    def __init__(self, encoder: DualEncoder, x: Tensor) -> None:
        self.encoder, self.x = encoder, x
        self.candidate_embeddings = torch.cat([encoder.encode_candidate(part) for part in x.split(4096)])

    @torch.no_grad()
    def __call__(self, entity: Tensor, relation: Tensor) -> Tensor:
        scores = self.encoder.encode_query(self.x[entity], relation) @ self.candidate_embeddings.T
        # Otherwise the query entity would be its own best match.
        return scores.scatter_(1, entity[:, None], 0.0)
