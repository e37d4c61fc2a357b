"""Validation of a user-supplied neighbour graph, including leakage of held-out triples."""

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import encode_unordered_pairs
from pygkge.errors import PygkgeError
from pygkge.progress import log

MAX_LINKED_FRACTION, MAX_LINKED_COUNT = 0.9, 5
"""A graph is rejected if the held-out pairs of a split that it links exceed both this fraction and count."""


def create_neighbor_triples(edge_index: Tensor, graph: Graph) -> Tensor:
    """Return ``edge_index`` ``[2, edges]`` as triples ``[edges, 3]`` of relation 0, checked for leakage."""
    if edge_index.dim() != 2 or len(edge_index) != 2 or edge_index.is_floating_point():
        raise PygkgeError(
            f"neighbor_graph must be integers of shape [2, edges], not {list(edge_index.shape)}"
        )
    pairs = edge_index.as_subclass(Tensor).long().cpu().T
    if ((pairs < 0) | (pairs >= graph.num_entities)).any():
        raise PygkgeError(f"neighbor_graph must hold entity ids from 0 to {graph.num_entities - 1}")

    source, target = _remove_leaked_pairs(pairs, graph).unbind(1)
    return torch.stack([source, torch.zeros_like(source), target], 1)


def _remove_leaked_pairs(pairs: Tensor, graph: Graph) -> Tensor:
    """Return ``pairs`` ``[edges, 2]``, without the held-out ones if every pair comes from a triple.

    Any other graph is kept whole or rejected: there, the missing edges would identify the held-out pairs.
    """
    pair_keys = encode_unordered_pairs(pairs[:, 0], pairs[:, 1], graph.num_entities)
    train, valid, test = (
        encode_unordered_pairs(triples[:, 0], triples[:, 2], graph.num_entities)
        for triples in (graph.train, graph.valid, graph.test)
    )
    is_in_train = torch.isin(pair_keys, train)
    is_held_out = torch.isin(pair_keys, torch.cat([valid, test])) & ~is_in_train
    if not is_held_out.any():
        return pairs
    if (is_in_train | is_held_out).all():
        log.warning("dropped %d neighbour edges that occur only in held-out triples", int(is_held_out.sum()))
        return pairs[is_in_train]
    for name, held_out in (("valid", valid), ("test", test)):
        is_linked = torch.isin(held_out[~torch.isin(held_out, train)], pair_keys)
        if is_linked.sum() > max(MAX_LINKED_FRACTION * len(is_linked), MAX_LINKED_COUNT):
            raise PygkgeError(
                f"neighbor_graph links the head and tail of nearly every {name} triple, which leaks "
                "them; build it without the held-out triples"
            )
    log.warning(
        "%d neighbour edges link held-out pairs; the metrics are invalid if they derive from those triples",
        int(is_held_out.sum()),
    )
    return pairs
