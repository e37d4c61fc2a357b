"""The base class of all models: embeddings, scoring and losses."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import KGEModel
from torch_geometric.nn.inits import reset
from tqdm.auto import tqdm

from pygkge.config.schema import Config, is_setting_value
from pygkge.data.index import add_inverse_triples
from pygkge.data.vocabulary import Ids
from pygkge.models.batch import Batch, SharedNegatives
from pygkge.models.encoder import EncodedEmbedding
from pygkge.ops.logit_bias import SparseLogitBias
from pygkge.ops.losses import Labels
from pygkge.ops.padding import unique_padded
from pygkge.ops.tiling import TILE_ELEMENTS, compute_dot_products, compute_in_tiles
lazy from pygkge.models import build_model_from_data

MAX_CHUNK_ELEMENTS = 2**16
"""Scores of a custom ``match`` whose activations are stored at once; more use gradient checkpointing."""
MAX_TEST_ELEMENTS = 2**24
MAX_DENSE_RELATIONS = 4096
"""With more relations, inverses included, a training step reads and updates only those that it uses."""


class Model(KGEModel):
    """Base class of the knowledge graph embedding models.

    A triple's score is ``match(query(head, relation), candidates(tail))``, by default a dot product.
    A subclass must implement :meth:`query`. A constructor argument named like a setting receives that
    setting, and ``edge_index`` and ``edge_type`` receive the training edges with their inverses.

    Args:
        num_nodes: Number of entities.
        num_relations: Number of relations, inverses included. Head prediction is tail prediction with the
            inverse relation, ``relation + num_relations // 2``.
        hidden_channels: Size of an embedding.
        init_scale: Multiplier on the initial embeddings.
    """

    tile_scale = 1
    """Multiplier on the size of a tile of scores, for a :meth:`match` that needs little memory per score."""

    node_emb: Any
    """An ``nn.Embedding``, or with an encoder an :class:`~pygkge.models.encoder.EncodedEmbedding`."""
    constructor_arguments: tuple[list[Any], dict[str, Any]]
    """The positional and the keyword arguments, with ``None`` for those that cannot be settings."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        model = super().__new__(cls)
        model.constructor_arguments = (
            [value if is_setting_value(value) else None for value in arguments],
            {name: value if is_setting_value(value) else None for name, value in keywords.items()},
        )
        return model

    def __init__(
        self, num_nodes: int, num_relations: int, hidden_channels: int, init_scale: float = Config.init_scale
    ):
        super().__init__(num_nodes, num_relations, hidden_channels)
        self.init_scale = init_scale
        self._scale_embeddings()

    @classmethod
    def from_data(cls, data: Any, hidden_channels: int, **arguments: Any) -> Self:
        """Build the model for a PyG ``Data`` or ``HeteroData``, with the same node and relation ids.

        Args:
            data: The edges without inverses. If it has split masks, the model reads only the training edges.
            hidden_channels: Size of an embedding.
            **arguments: Other constructor arguments, which default to the model's presets.
        """
        return cast(Self, build_model_from_data(cls, data, {**arguments, "dim": hidden_channels}))

    @torch.no_grad()
    def _scale_embeddings(self) -> None:
        for table in (self._get_input_embedding(), self.rel_emb):
            if table is not None:
                table.weight.mul_(self.init_scale)

    def _get_input_embedding(self) -> nn.Embedding | None:
        return self.node_emb.embedding if isinstance(self.node_emb, EncodedEmbedding) else self.node_emb

    @property
    def has_encoder(self) -> bool:
        """Whether ``node_emb`` is the output of an encoder."""
        return isinstance(self.node_emb, EncodedEmbedding)

    def encode_batch(self, batch: Batch) -> AbstractContextManager[None]:
        """Return a context in which any encoder runs once, and in training without the edges of ``batch``."""
        return (
            self.node_emb.encode_batch(batch)
            if isinstance(self.node_emb, EncodedEmbedding)
            else nullcontext()
        )

    def detach_encoder(self) -> None:
        """Replace any encoder by an embedding of its output, which gives the same evaluation scores."""
        if isinstance(self.node_emb, EncodedEmbedding):
            self.node_emb = self.node_emb.to_embedding()

    def get_lookup_tables(self) -> list[nn.Embedding]:
        """Return :meth:`get_entity_tables`, with an encoder replaced by its input embedding, if any."""
        tables = (self._get_input_embedding() if t is self.node_emb else t for t in self.get_entity_tables())
        return [table for table in tables if table is not None]

    def reset_parameters(self) -> None:
        """Reinitialise all learnable parameters."""
        for child in self.children():
            reset(child)
        self._scale_embeddings()

    def get_entity_tables(self) -> list[nn.Embedding]:
        """Return the embeddings that have a row for each entity."""
        return [self.node_emb]

    @property
    def has_many_relations(self) -> bool:
        """Whether ``num_relations`` exceeds ``MAX_DENSE_RELATIONS``."""
        return self.num_relations > MAX_DENSE_RELATIONS

    def get_relation_weights(self) -> list[Tensor]:
        """Return the per-relation weights that get sparse gradients whenever ``rel_emb`` does."""
        return [self.rel_emb.weight]

    @property
    def allows_padding(self) -> bool:
        """Whether the model can train under :func:`~pygkge.ops.padding.static_shapes` (built-in only)."""
        return self.is_dot_product

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        """Return the query representations ``[rows, ...]`` of the ``head`` and ``relation`` ids."""
        raise NotImplementedError

    def candidates(self, index: Tensor | None = None) -> Tensor:
        """Return the tail representations ``[tails, d]`` of the entities ``index``, by default of all."""
        return self.node_emb.weight if index is None else self.node_emb(index)

    def match(self, query: Tensor, candidates: Tensor) -> Tensor:
        """Return the scores ``[rows, n]`` of ``candidates`` ``[rows, n, d]``, or ``[1, n, d]`` if shared."""
        return torch.einsum("rd,rnd->rn", query, candidates)

    def match_indexed(self, query: Tensor, candidates: Tensor, index: Tensor) -> Tensor:
        """Return the scores ``[rows, n]`` of ``candidates[index]``, where ``index`` is ``[rows, n]``."""
        return self.match(query, gather_rows(candidates, index))

    def compute_logit_bias(
        self, head: Tensor, relation: Tensor, batch: Batch | None
    ) -> SparseLogitBias | None:
        """Return the sparse (row, entity) score terms, if any. ``batch`` is ``None`` in evaluation."""
        return None

    @property
    def is_dot_product(self) -> bool:
        """Whether :meth:`match` is the default dot product."""
        return type(self).match is Model.match

    def training_inputs(self, batch: Batch, index: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the queries of ``batch`` and ``candidates(index)``.

        A model that reads the graph overrides this to mask the batch's target edges.
        """
        return self.query(batch.head, batch.relation), self.candidates(index)

    def _convert_ids(self, *ids: Ids) -> list[Tensor]:
        device = self.rel_emb.weight.device
        return [i if isinstance(i, Tensor) else torch.tensor(i, dtype=torch.long, device=device) for i in ids]

    def forward(self, head_index: Ids, rel_type: Ids, tail_index: Ids) -> Tensor:
        """Return each triple's score, ``[triples]``. In training mode, the triples' edges are masked."""
        head, relation, tail = self._convert_ids(head_index, rel_type, tail_index)
        return self.score_tails(Batch.from_triples(head, relation, tail), tail[:, None])[:, 0]

    def score_tails(self, batch: Batch, tails: Tensor) -> Tensor:
        """Return the scores ``[rows, n]`` of each row's ``tails``, which are entity ids ``[rows, n]``."""
        index, inverse_index = unique_padded(tails, self.num_nodes)
        with self.encode_batch(batch):
            if self.training:
                query, candidates = self.training_inputs(batch, index)
            else:
                query, candidates = self.query(batch.head, batch.relation), self.candidates(index)
        scores = self.match_indexed(query, candidates, inverse_index)
        bias = self.compute_logit_bias(batch.head, batch.relation, batch if self.training else None)
        return scores + bias.gather(tails, self.num_nodes) if bias else scores

    @torch.no_grad()
    def score_all(self, head: Tensor, relation: Tensor, table: Tensor) -> Tensor:
        """Return the float32 scores ``[rows, num_nodes]`` of all tails; ``table`` is ``candidates()``."""
        query = self.query(head, relation)
        if self.is_dot_product:
            scores = compute_dot_products(query, table).float()
        else:
            scores = compute_in_tiles(
                lambda rows, columns: self.match(query[rows], table[None, columns]),
                len(query),
                len(table),
                TILE_ELEMENTS[table.device.type] * self.tile_scale,
                table.device,
            )
        bias = self.compute_logit_bias(head, relation, None)
        return bias.add_to(scores) if bias else scores

    def loss(self, head_index: Ids, rel_type: Ids, tail_index: Ids, negatives: int = 1024) -> Tensor:
        """Return the mean softmax cross-entropy of tail and head prediction for the triples.

        The softmax over all entities is estimated from the batch's entities and ``negatives`` random ones.
        """
        batch = self.create_bidirectional_batch(head_index, rel_type, tail_index)
        sampled = torch.randperm(self.num_nodes, device=batch.tail.device)[:negatives]
        entities, column = torch.cat([batch.tail, sampled]).unique(return_inverse=True)
        positive = torch.stack([batch.row, column[: len(batch.row)]])
        offset = torch.full_like(entities, math.log(self.num_nodes / len(sampled)), dtype=torch.float32)
        shared_negatives = SharedNegatives(
            entities, Labels(positive, positive[:, :0]), offset.index_fill(0, positive[1], 0)
        )
        return self.compute_batch_loss(batch, shared_negatives) / len(batch.tail)

    def create_bidirectional_batch(self, head: Ids, relation: Ids, tail: Ids) -> Batch:
        """Return a batch with a row for each triple, followed by a row for each inverse triple."""
        triples = torch.stack(self._convert_ids(head, relation, tail), 1)
        return Batch.from_triples(*add_inverse_triples(triples, self.num_relations // 2).T)

    def add_logit_bias(self, batch: Batch, negatives: SharedNegatives) -> SharedNegatives:
        """Return ``negatives`` with the terms of :meth:`compute_logit_bias` for ``batch``."""
        bias = self.compute_logit_bias(batch.head, batch.relation, batch if self.training else None)
        return negatives.add_bias(bias, self.num_nodes) if bias else negatives

    def compute_batch_loss(self, batch: Batch, negatives: SharedNegatives) -> Tensor:
        """Return the loss of ``batch`` against the shared ``negatives``, summed over its triples."""
        negatives = self.add_logit_bias(batch, negatives)
        with self.encode_batch(batch):
            query, candidates = self.training_inputs(batch, negatives.entities)
        return self.compute_match_loss(query, candidates, negatives)

    def compute_match_loss(self, query: Tensor, candidates: Tensor, negatives: SharedNegatives) -> Tensor:
        """Return :meth:`compute_batch_loss` from the batch's :meth:`training_inputs`."""
        if self.is_dot_product:
            return negatives.compute_dot_product_loss(query, candidates)
        chunks = query.split(max(1, MAX_CHUNK_ELEMENTS * self.tile_scale // len(candidates)))
        if len(chunks) == 1:
            scores = self.match(query, candidates[None])
        else:  # Gradient checkpointing: the backward pass recomputes each chunk's activations.
            scores = torch.cat(
                [checkpoint(self.match, chunk, candidates[None], use_reentrant=False) for chunk in chunks]
            )
        return negatives.loss.compute_from_scores(
            scores + negatives.compute_logit_offsets(*scores.shape), negatives.labels
        )

    @torch.no_grad()
    def test(
        self,
        head_index: Ids,
        rel_type: Ids,
        tail_index: Ids,
        batch_size: int,
        k: int = 10,
        log: bool = True,
    ) -> tuple[float, float, float]:
        """Return the unfiltered zero-based mean rank, MRR and Hits@k of the tails, as PyG does.

        Tied scores get their mean rank.
        """
        was_training, table = self.training, self.eval().candidates()
        triples, ranks = torch.stack(self._convert_ids(head_index, rel_type, tail_index), 1), []
        for chunk in tqdm(
            triples.split(max(1, min(batch_size, MAX_TEST_ELEMENTS // self.num_nodes))), disable=not log
        ):
            scores = self.score_all(chunk[:, 0], chunk[:, 1], table)
            target_score = scores.gather(1, chunk[:, 2:])
            ranks.append(
                self.num_nodes - (scores < target_score).sum(1) - ((scores == target_score).sum(1) + 1) / 2
            )
        self.train(was_training)
        rank = torch.cat(ranks)
        return float(rank.mean()), float((1 / (rank + 1)).mean()), float((rank <= k - 1).float().mean())

    def score_relations(self, head: Tensor, tail: Tensor, index: Tensor | None = None) -> Tensor | None:
        """Return the scores ``[pairs, n]`` of the relations ``index`` (default all) for each entity pair.

        Returns ``None`` if the model has no closed form for them.
        """
        return None

    def compute_n3_penalty(self, embedding: Tensor) -> Tensor:
        """Return the N3 penalty (Lacroix et al. 2018) ``[rows]`` of ``embedding`` ``[rows, d]``."""
        return embedding.abs().pow(3).sum(1)


def gather_rows(candidates: Tensor, index: Tensor) -> Tensor:
    """Return ``candidates[index]``, with a faster backward pass than advanced indexing."""
    return candidates.index_select(0, index.flatten()).unflatten(0, index.shape)
