"""Domain and range constraints from the node types of the training edges."""

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import AnswerIndex


class TypeConstraints:
    """Allows a triple if a training edge of its relation connects the same two node types.

    If no such edge has the query entity's type, every type in the relation's range is allowed. An entity with
    a blank type matches any type.
    """

    def __init__(self, graph: Graph) -> None:
        self.node_type = graph.node_type
        if self.node_type is None or graph.node_types is None:
            return
        self.any_type = len(graph.node_types)
        is_blank = torch.tensor([not label for label in graph.node_types.labels])
        self.node_type = self.node_type.masked_fill(is_blank[self.node_type], self.any_type)
        typed = graph.train.clone()
        typed[:, ::2] = self.node_type[typed[:, ::2]]
        wildcards = [
            typed.index_fill(1, torch.tensor(columns), self.any_type) for columns in ([0], [2], [0, 2])
        ]
        self.type_index = AnswerIndex.build(
            torch.cat([typed, *wildcards]), self.any_type + 1, graph.num_relations
        )

    def compute_violation_mask(self, entity: Tensor, relation: Tensor) -> Tensor | None:
        """Return the ``[num_queries, num_entities]`` mask of disallowed answers, or ``None`` if untyped."""
        if self.node_type is None:
            return None
        query_type = self.node_type[entity]
        query_type = query_type.where(self.type_index.get_ranges(query_type, relation)[1] > 0, self.any_type)
        is_violation = torch.ones(len(entity), self.any_type + 1, dtype=torch.bool)
        is_violation[self.type_index.lookup(query_type, relation)] = False
        is_violation[is_violation.all(1)] = False  # A relation with no training edge has no constraint.
        return is_violation[:, self.node_type]

    def is_allowed(self, triples: Tensor) -> Tensor:
        """Return the ``[n]`` mask of the ``[n, 3]`` triples that satisfy the constraints."""
        if self.node_type is None:
            return torch.ones(len(triples), dtype=torch.bool)
        head, relation, tail = triples.T
        is_untrained = self.type_index.get_ranges(torch.full_like(head, self.any_type), relation)[1] == 0
        return self.type_index.contains(self.node_type[head], relation, self.node_type[tail]) | is_untrained
