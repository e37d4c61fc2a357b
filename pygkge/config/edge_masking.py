"""Selection of the edge masking mode that makes training triples resemble held-out ones."""

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import encode_unordered_pairs


def _compute_linked_fractions(graph: Graph, group: Tensor) -> tuple[float, float]:
    """Return the fractions of valid and of train triples whose entities another training triple links.

    Only a triple whose relation has the same ``group`` (``[num_relations]``) counts as a link.
    """

    def encode_keys(triples: Tensor) -> Tensor:
        head, relation, tail = triples.T
        return encode_unordered_pairs(head, tail, graph.num_entities) * graph.num_relations + group[relation]

    unique_keys, count = encode_keys(graph.train).unique(return_counts=True)
    held_out = torch.isin(encode_keys(graph.valid), unique_keys)
    return float(held_out.float().mean()), int(count[count > 1].sum()) / len(graph.train)


def _is_rarer_in_valid(graph: Graph, group: Tensor, max_ratio: float) -> bool:
    if len(graph.valid) == 0:
        return False
    in_valid, in_train = _compute_linked_fractions(graph, group)
    return in_valid < max_ratio * in_train


def holds_out_unlinked_pairs(graph: Graph) -> bool:
    """Return whether a predefined split removed the edges between held-out pairs, as FB15k-237's does."""
    return graph.own_split and _links_no_held_out_pair(graph)


def _links_no_held_out_pair(graph: Graph) -> bool:
    return _is_rarer_in_valid(graph, torch.zeros(graph.num_relations, dtype=torch.long), 0.02)


def choose_edge_masking(graph: Graph) -> str:
    """Return the ``hide`` setting that masks in training the edges that the split has removed.

    A model that learns to rely on such edges fails on held-out triples, which lack them.
    """
    if _links_no_held_out_pair(graph):
        return "pair"
    return "mirror" if _is_rarer_in_valid(graph, graph.relation_family, 0.5) else "target"
