"""Transfer of trained weights to a graph with more entities or relations."""

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import AnswerIndex, invert_relation
from pygkge.errors import PygkgeError
from pygkge.nn import NeighborMean
from pygkge.ops.csr import expand_ranges

FAN_OUT = 16


def expand_state_dict(
    trained: dict[str, Tensor], initial: dict[str, Tensor], old_graph: Graph, new_graph: Graph
) -> dict[str, Tensor]:
    """Return the state dict ``initial`` of ``new_graph``, overwritten with the ``trained`` one.

    A tensor whose shape differs must have a row per entity, or a row per relation and then per inverse.
    """
    entity_rows = old_graph.num_entities, new_graph.num_entities
    relation_rows = 2 * old_graph.num_relations, 2 * new_graph.num_relations
    weights = {}
    for name, tensor in initial.items():
        source, expanded = trained[name].cpu(), tensor.cpu().clone()
        rows = (*source.shape[:1], *expanded.shape[:1]) if source.shape[1:] == expanded.shape[1:] else None
        if source.shape == expanded.shape:
            expanded = source
        elif rows == entity_rows and (rows != relation_rows or name.startswith("node_")):
            expanded[: len(source)] = source
            _initialize_from_neighbors(expanded.view(len(expanded), -1), len(source), new_graph.adjacency)
        elif rows == relation_rows:
            expanded.unflatten(0, (2, -1))[:, : len(source) // 2] = source.unflatten(0, (2, -1))
        else:
            raise PygkgeError(f"cannot grow the model's {name}: its rows are neither entities nor relations")
        weights[name] = expanded
    return weights


def _initialize_from_neighbors(table: Tensor, num_old: int, graph: AnswerIndex) -> None:
    """Initialise each new entity's row to the mean of the old entities that share a (relation, neighbour).

    Those have the same node type, which its neighbours may not. Without any, the neighbours' mean is used.
    """
    new = torch.arange(num_old, len(table))
    row, edge = expand_ranges(graph.entity_ptr[new], graph.degree[new], FAN_OUT)
    neighbor, inverse_relation = (
        graph.answers[edge],
        invert_relation(graph.edge_relation[edge], graph.num_relations),
    )
    first_hop, position = expand_ranges(*graph.get_ranges(neighbor, inverse_relation), FAN_OUT)
    for edge_index in (torch.stack([neighbor, row]), torch.stack([graph.answers[position], row[first_hop]])):
        usable = edge_index[:, edge_index[0] < num_old]
        mean, reached = NeighborMean()((table, None), usable, size=(len(table), len(new))), usable[1].unique()
        table[new[reached]] = mean[reached]
