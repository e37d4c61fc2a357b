"""The reranker network. No input identifies an entity, so it transfers between graphs."""

from dataclasses import dataclass, replace
from importlib import resources

import safetensors.torch
import torch
from torch import Tensor, nn

CHANNELS = 64
"""The size of the hidden layers."""
QUERIES_PER_FORWARD = 64
PADDING_LOGIT = -1e4
"""The logit of a padding entry. It is finite, so that a query without candidates gives no NaN."""
PER_FEATURE_TENSORS = ("mean", "scale", "own", "direct", "relation_direct")
PRETRAINED_PATH = resources.files(__package__) / "pretrained.safetensors"


@dataclass(frozen=True)
class CandidateBatch:
    """The reranker's input: queries ``(entity, relation, ?)``, their candidates, and features."""

    entity: Tensor
    relation: Tensor
    candidate: Tensor
    """``[num_queries, num_candidates]``, padded with -1."""
    features: Tensor
    """``[num_queries, num_candidates, num_features]``. Node sources' features, then a model's, come last."""
    query_features: Tensor
    """``[num_queries, num_query_features]``."""

    def __getitem__(self, rows: Tensor | slice) -> CandidateBatch:
        return CandidateBatch(*(value[rows] for value in vars(self).values()))

    def __setitem__(self, rows: slice, part: CandidateBatch) -> None:
        for name, value in vars(self).items():
            value[rows] = getattr(part, name)

    def drop_features(self, features: slice) -> CandidateBatch:
        """Return the batch without the feature columns ``features``."""
        return replace(self, features=_drop_columns(self.features, features))

    @classmethod
    def concatenate(cls, parts: list[CandidateBatch]) -> CandidateBatch:
        """Concatenate batches along the query dimension."""
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))


def _drop_columns(tensor: Tensor, features: slice) -> Tensor:
    return torch.cat([tensor[..., : features.start], tensor[..., features.stop :]], -1)


class Reranker(nn.Module):
    """Computes the log-odds that each candidate is a missing fact.

    A pointwise pass scores each candidate alone. A listwise pass rescores it, given an attention-weighted
    summary of its competitors. A per-query offset then estimates how many answers are missing.

    The names of the buffers, parameters and submodules are stored tensor keys.
    """

    mean: Tensor
    scale: Tensor
    about_mean: Tensor

    def __init__(self, num_features: int, num_query_features: int, num_edge_types: int) -> None:
        super().__init__()
        # Standardisation of the candidate features (``mean``, ``scale``) and query features (``about_mean``).
        self.register_buffer("mean", torch.zeros(num_features))
        self.register_buffer("scale", torch.ones(num_features))
        self.register_buffer("about_mean", torch.zeros(num_query_features))
        # Pointwise pass: the input projection (``own``), a linear term from features to logit (``direct``),
        # offsets per edge type, the query MLP (``query``) and the output layer (``first``).
        self.own = nn.Parameter(torch.randn(CHANNELS, num_features) / num_features**0.5)
        self.direct = nn.Parameter(torch.zeros(num_features))
        self.relation_bias = nn.Parameter(torch.zeros(num_edge_types, CHANNELS))
        self.relation_direct = nn.Parameter(torch.zeros(num_edge_types, num_features))
        self.query = nn.Sequential(
            nn.Linear(num_query_features, CHANNELS), nn.ReLU(), nn.Linear(CHANNELS, CHANNELS)
        )
        self.first = nn.Linear(CHANNELS, 1, bias=False)
        # Listwise pass: the context MLP (``rivals``), a hidden layer, and the output weights (``second``).
        self.rivals = nn.Sequential(
            nn.Linear(3 * CHANNELS, CHANNELS), nn.ReLU(), nn.Linear(CHANNELS, 2 * CHANNELS)
        )
        self.hidden = nn.Linear(CHANNELS, CHANNELS, bias=False)
        self.second = nn.Parameter(torch.zeros(CHANNELS))
        # The MLP for the per-query offset: the log of the expected number of missing answers.
        self.lacking = nn.Sequential(nn.Linear(3 * CHANNELS + 2, CHANNELS), nn.ReLU(), nn.Linear(CHANNELS, 1))

    def forward(self, batch: CandidateBatch, num_retrieved: int | None = None) -> Tensor:
        """Return the ``[num_queries, num_candidates]`` logits.

        Only the first ``num_retrieved`` candidates form the context, so that appending extra candidates
        changes no other logit.
        """
        x = (batch.features[:, :, : len(self.mean)] - self.mean).mul_(self.scale)
        padding = PADDING_LOGIT * (batch.candidate < 0)
        query = self.query(batch.query_features - self.about_mean) + self.relation_bias[batch.relation]
        embedding = (x @ self.own.T).add_(query[:, None]).relu_()
        direct = self.direct + 0.1 * self.relation_direct[batch.relation]
        pointwise = self.first(embedding)[:, :, 0] + torch.bmm(x, direct[:, :, None])[:, :, 0] + padding

        attention = torch.stack([pointwise, padding], 1)[:, :, :num_retrieved].softmax(2)
        context = torch.cat([torch.bmm(attention, embedding[:, :num_retrieved]).flatten(1), query], 1)
        bias, gain = self.rivals(context).chunk(2, 1)
        hidden = self.hidden(embedding).add_(bias[:, None]).relu_()
        scores = pointwise + torch.bmm(hidden, (self.second + 0.1 * gain)[:, :, None])[:, :, 0]

        log_total = scores[:, :num_retrieved].logsumexp(1, keepdim=True).clamp(min=PADDING_LOGIT / 100)
        peak = (scores[:, :num_retrieved].amax(1, keepdim=True) - log_total).clamp(min=-10)
        return scores - log_total + self.lacking(torch.cat([context, peak, log_total.clamp(-20, 40) / 5], 1))

    @torch.no_grad()
    def compute_logits(self, batch: CandidateBatch, num_retrieved: int | None = None) -> Tensor:
        """Run :meth:`forward` without gradients, in chunks that fit the CPU cache."""
        starts = range(0, len(batch.relation), QUERIES_PER_FORWARD)
        return torch.cat([self(batch[i : i + QUERIES_PER_FORWARD], num_retrieved) for i in starts])

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Reranker:
        """Restore a reranker from its state dict, as a copy."""
        sizes = len(tensors["mean"]), len(tensors["about_mean"]), len(tensors["relation_bias"])
        with torch.device("meta"):
            reranker = cls(*sizes)
        reranker.load_state_dict(
            {name: tensor.float().clone() for name, tensor in tensors.items()}, assign=True
        )
        return reranker

    @classmethod
    def load_pretrained(cls, num_edge_types: int) -> Reranker:
        """Load the pretrained reranker, whose per-edge-type offsets are zero."""
        return cls.from_tensors(safetensors.torch.load(PRETRAINED_PATH.read_bytes())).copy_padded(
            num_edge_types
        )

    def copy_padded(self, num_edge_types: int | None = None, extra_feature_count: int = 0) -> Reranker:
        """Return a copy with the same logits, zero-padded for more edge types or more features."""
        tensors = dict(self.state_dict())
        for name in PER_FEATURE_TENSORS:
            tensors[name] = nn.functional.pad(tensors[name], (0, extra_feature_count))
        for name in ("relation_bias", "relation_direct"):
            halves = tensors[name].unflatten(0, (2, -1))  # The relations, then their inverses.
            padding = 0 if num_edge_types is None else num_edge_types // 2 - halves.size(1)
            tensors[name] = nn.functional.pad(halves, (0, 0, 0, padding)).flatten(0, 1)
        return self.from_tensors(tensors)

    def interpolate(self, other: Reranker, weight: float) -> Reranker:
        """Return ``(1 - weight) * self + weight * other``, where ``other`` was fine-tuned from ``self``."""
        result = other.copy_padded()
        start = self.copy_padded(extra_feature_count=len(other.mean) - len(self.mean))
        for parameter, origin in zip(result.parameters(), start.parameters(), strict=True):
            parameter.data.lerp_(origin.data, 1 - weight)
        return result

    def add_features(self, batch: CandidateBatch) -> Reranker:
        """Return a copy with the same logits that also takes the new features of ``batch``, standardised."""
        reranker = self.copy_padded(extra_feature_count=batch.features.size(2) - len(self.mean))
        reranker.fit_standardization(batch[:: 1 + len(batch.entity) // 2000], len(self.mean))
        return reranker

    def mask_features(self, features: slice) -> Reranker:
        """Return a copy that treats the columns ``features`` as always equal to their mean."""
        reranker = self.copy_padded()
        reranker.scale[features] = 0
        return reranker

    def drop_features(self, features: slice) -> Reranker:
        """Like :meth:`mask_features`, but the copy takes batches from which those columns were dropped."""
        tensors = self.state_dict()
        return self.from_tensors(
            tensors | {name: _drop_columns(tensors[name], features) for name in PER_FEATURE_TENSORS}
        )

    def fit_standardization(self, batch: CandidateBatch, start: int = 0) -> None:
        """Set ``mean`` and ``scale`` from ``batch``, for the features from index ``start`` on."""
        values = batch.features[batch.candidate >= 0][:, start:].float()
        self.mean[start:], self.scale[start:] = values.mean(0), 1 / (values.std(0, correction=0) + 0.3)
