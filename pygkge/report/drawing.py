"""Layout of the report's figures. The macros in ``pictures.html`` render it as SVG."""

import re
import textwrap
from typing import Any, NamedTuple

from pygkge.data.graph import Graph
from pygkge.data.vocabulary import Vocabulary

MAX_CHAINS = 2
LEFT, WIDTH, BOX_HEIGHT, GAP = 34, 322, 32, 44
CHARACTER_WIDTH = 6.8
_NAMESPACE = re.compile(r"\b[a-z]+://\S*[/#](?=[^\s/#\]])")


class Step(NamedTuple):
    """One edge of a chain. ``direction`` is 1 for a forward edge, -1 for an inverse, and 0 for similarity."""

    relation: str
    direction: int
    entity: str


def shorten_iris(text: str) -> str:
    """Remove the namespace of each IRI in ``text``."""
    return _NAMESPACE.sub("", text)


def compute_curve_layout(history: list[dict[str, Any]], key: str, title: str) -> dict[str, Any] | None:
    """Return the series ``key`` of ``history``, scaled to the unit square, or ``None`` if it is absent."""
    values = {line["epoch"]: line[key] for line in history if key in line}
    if not values:
        return None
    low, high, last = min(values.values()), max(values.values()), history[-1]["epoch"]
    points = [
        ((epoch - 1) / max(last - 1, 1), (value - low) / (high - low or 1), epoch, value)
        for epoch, value in values.items()
    ]
    return {"title": title, "low": low, "high": high, "last": last, "points": points}


def compute_evidence_layout(graph: Graph, answer: dict[str, Any]) -> dict[str, Any]:
    """Lay out one explained answer: the head on top, the tail at the bottom, and a column per reason."""
    head, tail = answer["head"], answer["tail"]
    undirected = set(graph.relations.decode(graph.undirected_relations))
    chains = [
        (_get_path_steps(head, path["triples"]), f"confidence {path['confidence']:.2f}")
        for path in answer["paths"]
    ]
    similarity_chains = [
        (_get_similarity_steps(answer, evidence), f"{evidence['share']:.0%} of the vote")
        for evidence in answer["look_alikes"]
    ]
    chains = (chains[:1] + similarity_chains[:1] + chains[1:] + similarity_chains[1:])[:MAX_CHAINS]
    bottom = max((len(steps) for steps, _ in chains), default=1) * (BOX_HEIGHT + GAP)

    def create_box(label: str, left: float, top: float, width: float) -> dict[str, Any]:
        return {
            "x": left,
            "y": top,
            "width": width,
            **_wrap_text(_get_display_name(graph.entities, label), width - 8),
        }

    boxes, edges, captions = (
        [create_box(head, 2, 0, LEFT + WIDTH - 2), create_box(tail, 2, bottom, LEFT + WIDTH - 2)],
        [],
        [],
    )
    for column, (steps, caption) in enumerate(chains):
        width, row_height = WIDTH / len(chains), bottom / len(steps)
        left = LEFT + column * width
        captions.append({"x": left + 8, "text": caption})
        for row, step in enumerate(steps):
            ends = [row * row_height + BOX_HEIGHT, (row + 1) * row_height][:: step.direction or 1]
            label = _wrap_text(
                _get_display_name(graph.relations, step.relation) if step.direction else "is like", width - 28
            )
            is_fact = bool(step.direction)
            is_directed = is_fact and step.relation not in undirected
            edges.append(
                {"x": left + 14, "ends": ends, "is_fact": is_fact, "is_directed": is_directed, **label}
            )
            if row + 1 < len(steps):
                boxes.append(create_box(step.entity, left + 3, (row + 1) * row_height, width - 6))
    relation_label = _wrap_text(_get_display_name(graph.relations, answer["relation"]), bottom - BOX_HEIGHT)
    return {
        "boxes": boxes,
        "edges": edges,
        "captions": captions,
        "bottom": bottom,
        "is_directed": answer["relation"] not in undirected,
        "relation_label": relation_label,
    }


def _get_path_steps(start: str, triples: list[tuple[str, str, str]]) -> list[Step]:
    steps = []
    for head, relation, tail in triples:
        steps.append(Step(relation, 1, tail) if head == start else Step(relation, -1, head))
        start = steps[-1].entity
    return steps


def _get_similarity_steps(answer: dict[str, Any], evidence: dict[str, Any]) -> list[Step]:
    head, relation, tail = evidence["triples"][0]
    if tail == answer["tail"]:
        return [Step("", 0, head), Step(relation, 1, tail)]
    return [Step(relation, 1, tail), Step("", 0, answer["tail"])]


def _get_display_name(vocabulary: Vocabulary, label: str) -> str:
    return vocabulary.shown(vocabulary.encode([label]))[0]


def _wrap_text(name: str, width: float) -> dict[str, Any]:
    """Wrap ``name`` to two lines at most, since SVG does not wrap.

    A name such as ``/a/b/c`` is truncated on the left, because its end is the most specific part.
    """
    max_characters, text = int(width / CHARACTER_WIDTH), shorten_iris(name)
    if text.startswith("/") and len(text) > 2 * max_characters:
        text = "…" + text[1 - 2 * max_characters :]
    lines = textwrap.wrap(text, max_characters)
    if len(lines) > 2:
        lines = [lines[0], " ".join(lines[1:])[: max_characters - 1] + "…"]
    return {"name": name, "lines": lines}
