"""Drops the entities and relations whose last triple was removed."""

from dataclasses import replace

import torch
from torch import Tensor

from pygkge.data.features.attributes import Attributes
from pygkge.data.graph import SPLITS, Graph
from pygkge.data.vocabulary import Vocabulary
from pygkge.progress import log


def drop_orphans(graph: Graph, previous: Graph) -> Graph:
    """Return ``graph`` without the entities and relations that have facts in ``previous`` but none now.

    Their names, node types, attributes, text and negatives are dropped too. The rest keep their order.
    ``graph`` must extend the ids of ``previous``.
    """
    old_triples, new_triples = (
        torch.cat([source.get_split(name) for name in SPLITS]) for source in (previous, graph)
    )
    entity_mask = _compute_keep_mask(graph.num_entities, old_triples[:, ::2], new_triples[:, ::2])
    relation_mask = _compute_keep_mask(graph.num_relations, old_triples[:, 1], new_triples[:, 1])
    if entity_mask.all() and relation_mask.all():
        return graph
    log.info(
        "dropped with their last fact: %d entities, %d relations",
        (~entity_mask).sum(),
        (~relation_mask).sum(),
    )
    entity_ids, relation_ids = (
        torch.where(mask, mask.cumsum(0) - 1, -1) for mask in (entity_mask, relation_mask)
    )

    def renumber(triples: Tensor) -> Tensor:
        head, relation, tail = triples.T
        triples = torch.stack([entity_ids[head], relation_ids[relation], entity_ids[tail]], 1)
        return triples[(triples >= 0).all(1)]

    if (edge_attributes := graph.edge_attributes) is not None:
        values = {name: edge_attributes.get_values(name, new_triples) for name in edge_attributes.values}
        edge_attributes = replace(edge_attributes, triples=renumber(new_triples), values=values)
    graph = replace(
        graph,
        edge_attributes=edge_attributes,
        undirected_relations=tuple(
            int(relation_ids[i]) for i in graph.undirected_relations if relation_mask[i]
        ),
        entities=_select_labels(graph.entities, entity_mask),
        relations=_select_labels(graph.relations, relation_mask),
        train=renumber(graph.train),
        valid=renumber(graph.valid),
        test=renumber(graph.test),
        confirmed=renumber(graph.confirmed),
        negatives={name: renumber(triples) for name, triples in graph.negatives.items()},
        attributes=graph.attributes and _select_attributes(graph.attributes, entity_mask),
        text=graph.text and replace(graph.text, vectors=graph.text.vectors[entity_mask], name_only=None),
    )
    if graph.node_types is None or graph.node_type is None:
        return graph
    used, node_type = graph.node_type[entity_mask].unique(return_inverse=True)
    node_types = Vocabulary(graph.node_types.decode(used), graph.node_types.label_type)
    return replace(graph, node_types=node_types, node_type=node_type)


def _compute_keep_mask(count: int, old_ids: Tensor, new_ids: Tensor) -> Tensor:
    mask = torch.ones(count, dtype=torch.bool)
    mask[old_ids], mask[new_ids] = False, True
    return mask


def _select_labels(vocabulary: Vocabulary, mask: Tensor) -> Vocabulary:
    ids = mask.nonzero()[:, 0]
    names = vocabulary.names and [vocabulary.names[i] for i in ids.tolist()]
    return Vocabulary(vocabulary.decode(ids), vocabulary.label_type, names)


def _select_attributes(attributes: Attributes, mask: Tensor) -> Attributes:
    """Keep the rows of ``mask``, and the category values that they use."""
    categories, category_values = attributes.categories[mask], []
    for codes, values in zip(categories.T, attributes.category_values, strict=True):
        used, codes[codes >= 0] = codes[codes >= 0].unique(return_inverse=True)
        category_values.append([values[code] for code in used.tolist()])
    return replace(
        attributes,
        numbers=attributes.numbers[mask],
        vectors=attributes.vectors[mask],
        categories=categories,
        category_values=category_values,
    )
