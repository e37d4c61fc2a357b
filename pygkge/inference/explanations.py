"""The reasoner's evidence for answers, as text and table columns."""

from typing import Any

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import canonicalize_triples
from pygkge.reasoner.explain import MIN_RELATIVE_WEIGHT, ConflictingTriple, Path, SimilarityEvidence
from pygkge.reasoner.reasoner import Reasoner

NO_REASON = "no path or similar entity gives a good reason"
NODE_EVIDENCE_WEIGHT = 0.5
"""The confidence that a path must exceed to be preferred to decisive node features."""


def build_explanation_columns(
    reasoner: Reasoner, triples: Tensor, audited_facts: Tensor | None = None
) -> dict[str, list[Any]]:
    """Return the columns ``paths``, ``look_alikes``, ``reason`` and ``objection``.

    A reasoner with text or attribute features adds the column ``node_evidence``.

    Args:
        triples: ``[n, 3]`` rows of (entity, edge type, answer). None is evidence for itself.
        audited_facts: ``[n, 3]`` triples. Evidence for row ``i`` that uses ``audited_facts[i]`` is dropped.
    """
    graph, rows = reasoner.graph, triples.tolist()
    answers: dict[tuple[int, int], list[int]] = {}
    for entity, edge_type, answer in rows:
        answers.setdefault((entity, edge_type), []).append(answer)
    paths_by_query = {query: iter(reasoner.find_best_paths(*query, ids)) for query, ids in answers.items()}
    paths = [
        [_describe_path(graph, path) for path in next(paths_by_query[entity, edge_type])]
        for entity, edge_type, _ in rows
    ]
    similarities = [
        [_describe_similarity(graph, evidence) for evidence in reasoner.find_similarity_evidence(*row)]
        for row in rows
    ]
    for facts in (canonicalize_triples(triples, graph.num_relations), audited_facts):
        for index, forms in enumerate(() if facts is None else _decode_equivalent_triples(graph, facts)):
            for column in (paths, similarities):
                column[index] = [reason for reason in column[index] if forms.isdisjoint(reason["triples"])]
    node_evidence = list(map(_format_node_evidence, reasoner.explain_node_features(triples)))
    return {
        "paths": paths,
        "look_alikes": similarities,
        **({"node_evidence": node_evidence} if reasoner.node_sources else {}),
        "reason": list(map(_select_reason, paths, similarities, node_evidence, strict=True)),
        "objection": [format_objection(graph, reasoner.find_conflicting_triple(*row)) for row in rows],
    }


def _decode_equivalent_triples(graph: Graph, facts: Tensor) -> list[set[tuple[str, str, str]]]:
    """Return the labels of each of the ``[n, 3]`` facts, in both directions if it is undirected."""
    return [
        {labels, labels[::-1]} if relation in graph.undirected_relations else {labels}
        for labels, relation in zip(graph.decode(facts), facts[:, 1].tolist(), strict=True)
    ]


def _select_reason(
    paths: list[dict[str, Any]], similarities: list[dict[str, Any]], node_evidence: str
) -> str:
    """Return the strongest evidence's text. Paths are favoured, because each edge can be verified."""
    weighted = [(NODE_EVIDENCE_WEIGHT, node_evidence) if node_evidence else (0, NO_REASON)]
    weighted += [(path["confidence"], paths[0]["path"]) for path in paths]  # The shortest strong path.
    weighted += [(reason["share"] * MIN_RELATIVE_WEIGHT, reason["text"]) for reason in similarities]
    return max(weighted, key=lambda pair: pair[0])[1]


def _format_node_evidence(comparisons: dict[str, str | None]) -> str:
    return "; ".join(
        f"their {name} {'fits' if name == 'text' else 'fit'}" + (f": {comparison}" if comparison else "")
        for name, comparison in comparisons.items()
    )


def format_arrow(graph: Graph, edge_type: int) -> str:
    """Return ``-[r]->``, or ``<-[r]-`` for an inverse relation, or ``-[r]-`` for an undirected one."""
    (relation,) = graph.relations.shown(torch.tensor([edge_type % graph.num_relations]))
    if edge_type % graph.num_relations in graph.undirected_relations:
        return f"-[{relation}]-"
    return f"-[{relation}]->" if edge_type < graph.num_relations else f"<-[{relation}]-"


def format_step(graph: Graph, edge_type: int, target: int) -> str:
    """Return one step of a path, with a leading space: the arrow, then the display name of ``target``."""
    return f" {format_arrow(graph, edge_type)} {_format_entities(graph, [target])}"


def format_objection(graph: Graph, conflict: ConflictingTriple | None) -> str:
    """Return the text of the column ``objection``, which is empty without a ``conflict``."""
    if conflict is None:
        return ""
    entity, edge_type, target = conflict.edge
    cause = "there is seldom a second" if conflict.is_competing_answer else "the two seldom go together"
    return f"{_format_entities(graph, [entity])}{format_step(graph, edge_type, target)}, and {cause}"


def _format_entities(graph: Graph, entities: list[int]) -> str:
    return ", ".join(graph.entities.shown(torch.tensor(entities)))


def _decode_edges(graph: Graph, edges: list[tuple[int, int, int]]) -> list[tuple[str, str, str]]:
    return graph.decode(canonicalize_triples(torch.tensor(edges), graph.num_relations))


def _describe_path(graph: Graph, path: Path) -> dict[str, Any]:
    edges = list(zip(path.entities[:-1], path.edge_types, path.entities[1:], strict=True))
    steps = "".join(format_step(graph, *edge[1:]) for edge in edges)
    return {
        "path": _format_entities(graph, path.entities[:1]) + steps,
        "triples": _decode_edges(graph, edges),
        "confidence": round(path.confidence, 4),
        "support": path.support,
    }


def _describe_similarity(graph: Graph, evidence: SimilarityEvidence) -> dict[str, Any]:
    similar, edge = evidence.similar_entities, (evidence.edge_type, evidence.target)
    name, similar_names = _format_entities(graph, [evidence.entity]), _format_entities(graph, similar)
    subject = "each" if len(similar) > 1 else similar_names
    return {
        "text": f"{name} is like {similar_names}, and {subject}{format_step(graph, *edge)}",
        "entity": graph.entities.labels[evidence.entity],
        "triples": _decode_edges(graph, [(entity, *edge) for entity in similar]),
        "share": round(evidence.vote_fraction, 4),
    }
