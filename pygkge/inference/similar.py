"""The table of an entity's similar entities."""

import pandas as pd
import torch
from torch import Tensor

from pygkge.data.index import invert_relation
from pygkge.inference.explanations import format_step
from pygkge.inference.predict import check_top
from pygkge.reasoner.reasoner import Reasoner

MAX_LISTED_COMMON_EDGES = 4


def create_similarity_table(
    reasoner: Reasoner, entity: int, top: int, excluded: Tensor | None
) -> pd.DataFrame:
    """Return the ``top`` entities most similar to ``entity``, outside the mask ``excluded``.

    The column ``shared`` counts the edges that both entities have, and ``shares`` lists the rarest of them.
    """
    check_top(top)
    graph, index = reasoner.graph, reasoner.graph.adjacency
    similar, cosine = reasoner.get_similar_entities(entity)
    is_allowed = slice(None) if excluded is None else ~excluded[similar]
    similar, cosine = similar[is_allowed][:top], cosine[is_allowed][:top]

    start, end = index.entity_ptr[entity : entity + 2].tolist()
    edge_type, target = index.edge_relation[start:end], index.answers[start:end]
    frequency = index.get_ranges(target, invert_relation(edge_type, graph.num_relations))[1]
    edges = torch.stack([edge_type, target], 1)[frequency.argsort(stable=True)]
    edges = edges[~graph.is_undirected_inverse(edges[:, 0])]
    is_common = index.contains(similar[:, None], *edges.T)
    names = {"entity_name": graph.entities.shown(similar)} if graph.entities.names else {}
    common_edges = [
        "; ".join(
            format_step(graph, *edge).strip() for edge in edges[mask][:MAX_LISTED_COMMON_EDGES].tolist()
        )
        for mask in is_common
    ]
    columns = {"similarity": cosine.numpy(), "shared": is_common.sum(1).numpy(), "shares": common_edges}
    return pd.DataFrame({"entity": graph.entities.decode(similar), **names, **columns})
