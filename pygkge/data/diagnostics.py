"""The summary and the warnings that are logged when a graph is loaded."""

import unicodedata
from collections import Counter
from collections.abc import Iterator

import torch

from pygkge.data.graph import SPLITS, Graph
from pygkge.data.index import compute_degrees
from pygkge.progress import log

_MAX_UNSEEN_FRACTION = 0.1


def log_graph_summary(graph: Graph, source: str) -> None:
    """Log one line that identifies the graph read from ``source``, and warn about likely data errors."""
    counts = [
        (sum(len(graph.drop_reverse_edges(graph.get_split(name))) for name in SPLITS), "triple", "triples"),
        (graph.num_entities, "entity", "entities"),
        (graph.num_relations, "relation", "relations"),
        (len(graph.undirected_relations), "undirected relation", "undirected relations"),
        (sum(map(bool, graph.entities.names or ())), "name", "names"),
        (sum(map(len, graph.negatives.values())), "known false triple", "known false triples"),
    ]
    summary = ", ".join(
        f"{count:,} {singular if count == 1 else plural}" for count, singular, plural in counts if count
    )
    first_triple = zip(graph.vocabularies.values(), graph.train[:1].T, strict=True)
    example = tuple(label for vocabulary, ids in first_triple for label in vocabulary.shown(ids))
    parts = [
        summary,
        *_describe_node_features(graph),
        *([f"for example {example!s:.200}"] if example else []),
    ]
    log.info("read %s: %s", source, "; ".join(parts))
    warn_about_similar_labels(graph)

    held_out = torch.cat([graph.valid, graph.test])
    degree = compute_degrees(graph.train, graph.num_entities)
    unseen_count = int((degree[held_out[:, ::2]] == 0).any(1).sum())
    if unseen_count > _MAX_UNSEEN_FRACTION * len(held_out):
        log.warning(
            "%s of the %s valid and test triples have an entity that train lacks, so the metrics say little; "
            "to rank among new entities, give their own facts to --model instant",
            f"{unseen_count:,}",
            f"{len(held_out):,}",
        )


def _describe_node_features(graph: Graph) -> Iterator[str]:
    if attributes := graph.attributes:
        names = attributes.number_names
        sizes = dict(zip(attributes.category_names, map(len, attributes.category_values), strict=True))
        parts = [
            f"{name} ({column_type}{f' of {sizes[name]:,}' if name in sizes else ''})"
            for name, column_type in attributes.kinds.items()
        ]
        x_widths = Counter(name.rpartition("[")[0] for name in names if name not in attributes.kinds)
        parts += [f"{name} ({count} numbers)" for name, count in x_widths.items()]
        parts += [
            f"{name} ({len(matrix) - 1:,} numbers as {matrix.shape[1]})"
            for name, matrix in attributes.projections.items()
        ]
        parts += [f"{names[lat]} with {names[lon]} (place)" for lat, lon in attributes.places]
        yield f"features {', '.join(parts)}"
    if text := graph.text:
        count = int(text.vectors.any(1).sum())
        yield f"text {', '.join(text.columns)} for {count:,} of the entities, by {text.model}"


def warn_about_similar_labels(graph: Graph, first_new_id: int = 0) -> None:
    """Warn about distinct labels that differ only by Unicode form, a no-break space or a ``.0`` suffix.

    An entity pair is reported only if it includes an id of at least ``first_new_id``.
    """
    for vocabulary, start in ((graph.entities, first_new_id), (graph.relations, 0)):
        irregular_labels = [label for label in vocabulary.labels if not label.isascii() or label[-2:] == ".0"]
        spellings: dict[str, list[str]] = {}
        for label in irregular_labels:
            spellings.setdefault(_normalize_label(label), []).append(label)
        all_labels, new_labels = (set(vocabulary.labels[i:] if irregular_labels else ()) for i in (0, start))
        for normalized, labels in spellings.items():
            similar = (
                [normalized, *labels] if normalized in all_labels and normalized not in labels else labels
            )
            if len(similar) > 1 and new_labels.intersection(similar):
                log.warning("%s: %a and %a look alike, but are kept as two labels", graph.name, *similar[:2])
                break
    first_spelling: dict[str, str] = {}
    for label in graph.relations.labels:  # Unlike entities, relations seldom differ by case alone.
        if (other := first_spelling.setdefault(label.casefold().rstrip("."), label)) != label:
            log.warning("%s: %r and %r look alike, but are kept as two relations", graph.name, other, label)
            break


def _normalize_label(label: str) -> str:
    if label.isascii() and label.removesuffix(".0").isdecimal():
        return label.removesuffix(".0")
    return " ".join(unicodedata.normalize("NFKC", label).replace("\u200b", "").split())
