"""R-GCN with a DistMult decoder."""

import torch
from torch import Tensor
from torch_geometric.nn import FastRGCNConv

from pygkge.config.schema import Config
from pygkge.data.index import AnswerIndex, add_inverse_triples
from pygkge.models.base import Model
from pygkge.models.batch import Batch
from pygkge.models.neighborhood import EdgeSampler, Neighborhood, get_fan_out
from pygkge.ops.csr import find_sorted
from pygkge.ops.dropout import dropout
from pygkge.ops.padding import PADDING, unique_padded

ENCODING_CHUNK_SIZE = 1024


class RGCN(Model):
    r"""R-GCN, from "Modeling Relational Data with Graph Convolutional Networks" (Schlichtkrull et al. 2018).

    .. math:: s(h, r, t) = (z_h \odot r)^\top z_t, \quad z = e + \mathrm{RGCNConv}(e)

    The encoder is one residual layer with block-diagonal weights, over sampled neighbours. The sizes and
    ``init_scale`` are those of :class:`Model`.

    Args:
        adjacency: The training edges, with their inverses. :meth:`~Model.from_data` supplies them.
        input_dropout: Dropout on the entity embeddings :math:`e`.
        fan_out: Maximum number of neighbours per entity in training.
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        adjacency: AnswerIndex,
        init_scale: float = Config.init_scale,
        input_dropout: float = Config.input_dropout,
        fan_out: int = Config.fan_out,
    ):
        super().__init__(num_nodes, num_relations, hidden_channels, init_scale)
        self.sampler, self.input_dropout, self.fan_out = EdgeSampler(adjacency), input_dropout, fan_out
        block_size = next(size for size in (4, 5, 3, 2, 1) if hidden_channels % size == 0)
        self.conv = FastRGCNConv(
            hidden_channels, hidden_channels, num_relations, num_blocks=hidden_channels // block_size
        )

    def encode(self, entity: Tensor, masked: Neighborhood | None = None) -> Tensor:
        """Return ``z`` ``[rows, hidden_channels]`` of the ids ``entity``, without the ``masked`` edges."""
        self.sampler = self.sampler.to(entity.device)
        edges = self.sampler.sample_edges(
            entity, get_fan_out(self.fan_out, self.training), self.training, masked
        )
        nodes, edge_index = edges.to_bipartite(self.num_nodes, padding_row=len(entity))
        neighbors, x = (dropout(self.node_emb(i), self.input_dropout, self.training) for i in (nodes, entity))
        targets = torch.nn.functional.pad(x, (0, 0, 0, 1))
        return x + self.conv((neighbors, targets), edge_index, edges.relation)[:-1]

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return self.candidates(head) * self.rel_emb(relation)

    def candidates(self, index: Tensor | None = None) -> Tensor:
        return torch.cat(
            [self.encode(chunk) for chunk in self._resolve_index(index).split(ENCODING_CHUNK_SIZE)]
        )

    def training_inputs(self, batch: Batch, index: Tensor | None) -> tuple[Tensor, Tensor]:
        targets = torch.stack([batch.head[batch.row], batch.relation[batch.row], batch.tail], 1)
        head, relation, tail = add_inverse_triples(targets, self.num_relations // 2).T.contiguous()
        entity_ids = torch.cat([batch.head, self._resolve_index(index)])
        nodes, inverse_index = unique_padded(entity_ids, self.num_nodes)
        row, is_encoded = find_sorted(nodes, head)
        self.sampler = self.sampler.to(nodes.device)
        masked = self.sampler.find_edges(head, torch.arange(len(head), device=head.device), tail)
        is_target = (masked.row != PADDING) & (is_encoded & batch.is_triple.repeat(2))[masked.row]
        is_target &= masked.relation == relation[masked.row]
        masked = masked._replace(row=row[masked.row]).select_edges(is_target)
        encoded = self.encode(nodes, masked).index_select(0, inverse_index)
        return encoded[: len(batch.head)] * self.rel_emb(batch.relation), encoded[len(batch.head) :]

    def _resolve_index(self, index: Tensor | None) -> Tensor:
        return torch.arange(self.num_nodes, device=self.rel_emb.weight.device) if index is None else index
