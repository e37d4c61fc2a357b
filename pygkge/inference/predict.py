"""Top-k prediction of heads, relations and tails."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import invert_relation, invert_triples
from pygkge.errors import PygkgeError
from pygkge.evaluation.scorers import get_chunk_size
from pygkge.inference.explanations import format_objection
from pygkge.inference.predictor import Predictor
from pygkge.reasoner.explain import ConflictingTriple
from pygkge.reasoner.reasoner import Reasoner

Names = str | Sequence[str] | None


def _to_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def encode_relations(graph: Graph, names: Names) -> Tensor:
    """Return the sorted distinct ids of one or more relations, or of all relations for ``None``."""
    if names is None:
        return torch.arange(graph.num_relations)
    if not _to_list(names):
        raise PygkgeError("the list of relations is empty; pass None for all relations")
    return graph.relations.encode(_to_list(names)).unique()


def compute_excluded_mask(graph: Graph, candidates: Names, node_type: str | None) -> Tensor | None:
    """Return the ``[num_entities]`` mask of the entities that may not be answers, or ``None``."""
    if candidates is None and node_type is None:
        return None
    excluded = torch.full((graph.num_entities,), candidates is not None)
    if candidates is not None:
        excluded[graph.entities.encode(_to_list(candidates))] = False
    if node_type is not None:
        if graph.node_types is None:
            raise PygkgeError("this graph has no node types; pass candidates instead of node_type")
        excluded |= graph.node_type != graph.node_types.encode([node_type])
    return excluded


def check_top(top: int) -> None:
    """Raise unless ``top`` is a positive integer."""
    if not isinstance(top, Integral) or top < 1:
        raise PygkgeError(f"top must be an integer of at least 1, not {top!r}")


def select_top_answers(
    predictor: Predictor,
    entity: Tensor,
    relation: Tensor,
    scores: Tensor,
    top: int,
    include_known: bool,
    excluded: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Select the ``top`` allowed answers of each query ``(entity, relation)``.

    Args:
        scores: The ``[n, num_entities]`` scores, which are overwritten.
        include_known: If false, known facts, known negatives and implausible self-loops are filtered.
        excluded: A ``[num_entities]`` mask of the entities that may not be answers.

    Returns:
        For the ``m`` answers: their query indices ``[m]``, triples ``[m, 3]`` and scores ``[m]``.
    """
    graph = predictor.graph
    if not include_known:
        scores[graph.known.lookup(entity, relation)] = -torch.inf
        scores[graph.negative_index.lookup(entity, relation)] = -torch.inf
        # Under a symmetric relation, embedding models give (entity, relation, entity) a high score.
        rows_without_loops = (~graph.has_self_loop[relation]).nonzero()[:, 0]
        scores[rows_without_loops, entity[rows_without_loops]] = -torch.inf
    for mask in (excluded, predictor.reasoner.type_constraints.compute_violation_mask(entity, relation)):
        if mask is not None:
            scores.masked_fill_(mask, -torch.inf)
    top_scores, answer = scores.topk(min(int(top), graph.num_entities))
    row, column = (top_scores > -torch.inf).nonzero().unbind(1)
    return row, torch.stack([entity[row], relation[row], answer[row, column]], 1), top_scores[row, column]


def predict_top_k(
    predictor: Predictor,
    queries: Tensor,
    top: int,
    include_known: bool,
    excluded: Tensor | None,
    explain: bool,
) -> pd.DataFrame:
    """Return the ``top`` completions of each of the ``[n, 3]`` queries, in which -1 marks the missing part.

    The column ``query`` has the index of each row's query.
    """
    check_top(top)
    graph, (head, relation, tail) = predictor.graph, queries.unbind(1)
    entity = head.maximum(tail)
    edge_type = invert_relation(relation, graph.num_relations).where(head < 0, relation)
    parts = [(head[:0], queries[:0], torch.empty(0))]
    for query_index in (
        (relation >= 0).nonzero()[:, 0].split(get_chunk_size(graph.num_entities, predictor.scorer.device))
    ):
        if len(query_index):
            chunk = entity[query_index], edge_type[query_index]
            row, triples, scores = select_top_answers(
                predictor, *chunk, predictor.score_queries(*chunk), top, include_known, excluded
            )
            parts.append((query_index[row], triples, scores))
    for index in (relation < 0).nonzero():
        if excluded is not None:
            raise PygkgeError(
                "candidates and node_type restrict entities, but this query predicts a relation"
            )
        triples, scores = _predict_relations(predictor, head[index], tail[index], top, include_known)
        parts.append((index.expand(len(triples)), triples, scores))
    query_index, triples, scores = (torch.cat(column) for column in zip(*parts, strict=True))
    order = query_index.argsort(stable=True)
    sorted_triples = triples[order]
    table = predictor.create_table(sorted_triples, scores[order], explain, query=query_index[order])
    return table if include_known else _discount_second_answers(predictor.reasoner, sorted_triples, table)


def has_held_out_functional_answer(reasoner: Reasoner, queries: Tensor) -> Tensor:
    """Return whether each query is functional and has an answer in valid or test but none in train.

    The first two columns of ``queries`` are the entity and the edge type.
    """
    graph, (entity, edge_type) = reasoner.graph, queries.T[:2]
    is_functional = reasoner.is_functional(edge_type)
    return (
        is_functional
        & (graph.adjacency.get_ranges(entity, edge_type)[1] == 0)
        & (graph.known.get_ranges(entity, edge_type)[1] > 0)
    )


def _discount_second_answers(reasoner: Reasoner, oriented: Tensor, table: pd.DataFrame) -> pd.DataFrame:
    """Scale the probability by the multi-answer rate where a functional query has a held-out answer.

    The reasoner cannot see that answer, and any other would be the query's second.
    """
    graph, discount = reasoner.graph, np.ones(len(table), np.float32)
    for directed in (invert_triples(oriented, graph.num_relations), oriented):
        rows = has_held_out_functional_answer(reasoner, directed).nonzero()[:, 0]
        entity, edge_type = directed[rows].T[:2]
        discount[rows.numpy()] = reasoner.get_multi_answer_rate(edge_type).numpy()
        if "objection" in table and len(rows):
            edges = torch.stack(
                [entity, edge_type, graph.known.answers[graph.known.get_ranges(entity, edge_type)[0]]], 1
            )
            texts = [format_objection(graph, ConflictingTriple(edge, True)) for edge in edges.tolist()]
            table.loc[rows.tolist(), "objection"] = texts
    return table.assign(probability=table["probability"] * discount) if "probability" in table else table


def _predict_relations(
    predictor: Predictor, head: Tensor, tail: Tensor, top: int, include_known: bool
) -> tuple[Tensor, Tensor]:
    """Return the ``top`` triples and their log-odds. Model scores are not comparable across queries."""
    graph = predictor.graph
    triples = torch.stack(torch.broadcast_tensors(head, torch.arange(graph.num_relations), tail), 1)
    is_known = graph.known.contains(*triples.T) | graph.negative_index.contains(*triples.T)
    triples = triples[predictor.reasoner.type_constraints.is_allowed(triples) & (~is_known | include_known)]
    scores, order = predictor.reasoner.compute_log_odds(triples).sort(descending=True, stable=True)
    return triples[order[:top]], scores[:top]
