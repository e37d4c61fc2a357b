"""The scorer of a PyG ``KGEModel``."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import KGEModel, kge

from pygkge.data.index import canonicalize_triples, is_inverse
from pygkge.evaluation.scorers import ModelScorer
from pygkge.ops.tiling import TILE_ELEMENTS, compute_dot_products, compute_in_tiles


class PygScorer(ModelScorer):
    """Scores by a ``torch_geometric.nn.KGEModel``.

    TransE, DistMult, ComplEx and RotatE use matrix operations; any other model is called on every triple.
    A relation id of at least ``model.num_relations`` predicts heads. A model that has inverse relations of
    its own never receives one.
    """

    @torch.no_grad()
    def __init__(self, model: KGEModel) -> None:
        self.model: Any = model.eval()
        self.table = model.node_emb.weight.detach()
        self.device = self.table.device
        if type(model) in (kge.ComplEx, kge.RotatE):
            self.table = torch.cat([self.table, model.node_emb_im.weight], 1)
        elif type(model) is kge.TransE:
            self.table = torch.nn.functional.normalize(self.table, p=model.p_norm)

    @torch.no_grad()
    def __call__(self, entity: Tensor, relation: Tensor) -> Tensor:
        model, model_class, source = self.model, type(self.model), self.table[entity]
        predicts_head = is_inverse(relation, model.num_relations)[:, None]
        relation = relation % model.num_relations
        vector, sign = model.rel_emb(relation), 1 - 2 * predicts_head.long()
        if model_class is kge.DistMult:
            return compute_dot_products(source * vector, self.table).float()
        if model_class is kge.TransE:
            return -torch.cdist(source + sign * vector, self.table, p=model.p_norm).float()
        if model_class is kge.ComplEx:
            return compute_dot_products(
                self._rotate(source, vector, sign * model.rel_emb_im(relation)), self.table
            ).float()
        if model_class is kge.RotatE:
            rotated = self._rotate(source, vector.cos(), sign * vector.sin())
            return model.margin - torch.cdist(rotated, self.table).float()

        all_entities = torch.arange(len(self.table), device=self.device)

        def score_tile(rows: slice, columns: slice) -> Tensor:
            query_entity, relations, candidate = torch.broadcast_tensors(
                entity[rows, None], relation[rows, None], all_entities[columns]
            )
            head, tail = (
                candidate.where(predicts_head[rows], query_entity),
                query_entity.where(predicts_head[rows], candidate),
            )
            return model(head.flatten(), relations.flatten(), tail.flatten()).view(head.shape)

        return compute_in_tiles(
            score_tile, len(entity), len(all_entities), TILE_ELEMENTS[self.device.type], self.device
        )

    @torch.no_grad()
    def score_triples(self, triples: Tensor) -> Tensor:
        canonical = canonicalize_triples(triples, self.model.num_relations)
        return torch.cat([self.model(*part.T) for part in canonical.split(1024)])

    def get_embeddings(self) -> tuple[Tensor, Tensor]:
        """Return the entity and the relation vectors, with any imaginary part after the real one."""
        entities, relations = (
            torch.cat(
                [getattr(self.model, key).weight for key in (name, f"{name}_im") if hasattr(self.model, key)],
                1,
            )
            for name in ("node_emb", "rel_emb")
        )
        return entities, relations

    @staticmethod
    def _rotate(source: Tensor, real: Tensor, imaginary: Tensor) -> Tensor:
        product = torch.complex(*source.chunk(2, 1)) * torch.complex(real, imaginary)
        return torch.cat([product.real, product.imag], 1)
