"""The table of the reasoner's mined rules."""

from itertools import islice

import pandas as pd
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.inference.explanations import format_arrow
from pygkge.inference.predict import check_top
from pygkge.reasoner.reasoner import Reasoner


def create_rule_table(reasoner: Reasoner, relations: Tensor, top: int) -> pd.DataFrame:
    """Return the ``top`` strongest rules for the relation ids ``relations``, by descending confidence."""
    check_top(top)
    graph = reasoner.graph
    rows = [
        (
            graph.relations.labels[relation],
            _format_rule(graph, relation, body),
            confidence,
            support,
            len(body),
        )
        for relation, body, confidence, support in islice(reasoner.select_rules(relations), top)
    ]
    table = pd.DataFrame(rows, columns=["relation", "rule", "confidence", "support", "length"])
    return table.sort_values("confidence", ascending=False, kind="stable", ignore_index=True)


def _format_rule(graph: Graph, relation: int, body: list[int]) -> str:
    steps = zip(body, "ABCDEFG"[: len(body) - 1] + "Y", strict=True)
    path = "".join(f" {format_arrow(graph, edge_type)} {variable}" for edge_type, variable in steps)
    return f"X {format_arrow(graph, relation)} Y if X{path}"
