"""Summary statistics of a graph."""

from typing import Any

import torch

from pygkge.data.graph import SPLITS
from pygkge.data.index import compute_degrees
from pygkge.data.load import load_graph
from pygkge.data.redundancy import find_redundant_relations
from pygkge.data.split import HELD_OUT_SPLITS


def graph_stats(graph: Any) -> dict[str, Any]:
    """Return a JSON-serializable summary of ``graph``, which may be any source that ``load_graph`` accepts.

    Degrees and redundant relations (the key ``mirrors``) are computed on train.
    """
    graph = load_graph(graph)
    sizes = {name: len(graph.drop_reverse_edges(graph.get_split(name))) for name in SPLITS}
    degree = compute_degrees(graph.train, graph.num_entities)
    is_unseen = degree == 0
    held_out = {name: graph.get_split(name) for name in HELD_OUT_SPLITS}
    labels = graph.relations.labels
    stats = {
        "name": graph.name,
        "entities": graph.num_entities,
        "relations": graph.num_relations,
        "triples": sum(sizes.values()),
        **sizes,
        "negatives": {name: len(triples) for name, triples in graph.negatives.items()},
        "duplicates": graph.duplicates,
        "self_loops": int((graph.train[:, 0] == graph.train[:, 2]).sum()),
        "degree": {
            "min": int(degree.min()),
            "median": int(degree.median()),
            "mean": round(float(degree.double().mean()), 2),
            "max": int(degree.max()),
        },
        "unseen_entities": int(is_unseen.sum()),
        "with_unseen_entity": {
            name: int(is_unseen[triples[:, ::2]].any(1).sum()) for name, triples in held_out.items()
        },
        "also_in_train": {
            name: int(graph.adjacency.contains(*triples.T).sum()) for name, triples in held_out.items()
        },
        "mirrors": [
            {
                "relation": labels[redundancy.relation],
                "other": labels[redundancy.other],
                "kind": redundancy.redundancy_type,
                "overlap": round(redundancy.overlap, 3),
            }
            for redundancy in find_redundant_relations(graph.train, graph.num_entities, graph.num_relations)
        ],
    }
    if graph.undirected_relations:
        stats["undirected_relations"] = len(graph.undirected_relations)
    if graph.node_types is not None and graph.node_type is not None:
        counts = torch.bincount(graph.node_type, minlength=len(graph.node_types))
        stats["node_types"] = dict(zip(graph.node_types.labels, counts.tolist(), strict=True))
    return stats
