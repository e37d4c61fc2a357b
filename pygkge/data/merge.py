"""Merges graphs, moves triples between splits, and removes triples."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice, zip_longest
from operator import ne

import torch
from torch import Tensor

from pygkge.data.build import drop_duplicate_triples, get_node_type_labels, set_negatives
from pygkge.data.diagnostics import warn_about_similar_labels
from pygkge.data.features.attach import merge_display_names
from pygkge.data.features.attributes import merge_attributes
from pygkge.data.features.text import merge_text_embeddings
from pygkge.data.graph import SPLITS, Graph
from pygkge.data.index import AnswerIndex
from pygkge.data.merge_edges import merge_edge_attributes, merge_undirected_relations
from pygkge.data.readers.columns import mask_digits
from pygkge.data.split import compute_leakage_groups
from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError
from pygkge.progress import log


def remap_triples(triples: Tensor, source: Graph, target: Graph) -> Tensor:
    """Convert ``[n, 3]`` triples from the ids of ``source`` to those of ``target``, by label."""
    entity, relation = (
        target.entities.encode(source.entities.labels),
        target.relations.encode(source.relations.labels),
    )
    return torch.stack([entity[triples[:, 0]], relation[triples[:, 1]], entity[triples[:, 2]]], 1)


def merge_graphs(old: Graph, new: Graph) -> Graph:
    """Return ``old`` extended by ``new``. Ids are only appended, and no triple changes its split.

    ``new`` may refer to ``old``'s entities and relations by display name. Its attributes and text replace the
    old ones, except where they are missing.
    """
    given_labels = new.entities.labels
    new = replace(
        new,
        entities=_resolve_vocabulary(new.entities, old.entities),
        relations=_resolve_vocabulary(new.relations, old.relations),
    )
    graph = replace(
        old,
        entities=_merge_vocabularies(old.entities, new.entities),
        relations=_merge_vocabularies(old.relations, new.relations),
        files=new.files,
        dataset=None,
    )
    warn_about_similar_labels(graph, old.num_entities)
    rows = graph.entities.encode(new.entities.labels), graph.num_entities
    graph = replace(
        graph,
        attributes=merge_attributes(old.attributes, new.attributes, *rows),
        text=merge_text_embeddings(old.text, new.text, *rows),
        node_columns=new.node_columns | old.node_columns,
    )
    is_matched = torch.tensor(list(map(ne, given_labels, new.entities.labels, strict=True)), dtype=torch.bool)
    if is_matched.any():
        _check_node_types(old, remap_triples(new.train, new, graph), is_matched[new.train[:, ::2]])
    graph = merge_undirected_relations(graph, new, old.num_relations)
    graph = merge_edge_attributes(
        graph, new, remap_triples(torch.cat([new.get_split(name) for name in SPLITS]), new, graph)
    )
    splits, negatives = {}, {}
    for name in SPLITS:
        added = graph.add_reverse_edges(remap_triples(new.get_split(name), new, graph))
        added = drop_duplicate_triples(added, graph.entities, graph.relations)
        splits[name] = torch.cat([graph.get_split(name), added[~graph.known.contains(*added.T)]])
        negatives[name] = torch.cat([old.negatives[name], remap_triples(new.negatives[name], new, graph)])
    graph = replace(graph, train=splits["train"], valid=splits["valid"], test=splits["test"])
    graph = set_negatives(graph, negatives)
    if old.node_types is None or old.node_type is None:
        return graph
    new_type_by_label = dict(zip(new.entities.labels, get_node_type_labels(new), strict=True))
    old_types = zip_longest(graph.entities.labels, get_node_type_labels(old))
    types = [old_type or new_type_by_label.get(label, "") for label, old_type in old_types]
    node_types = old.node_types.append_labels(types)
    return replace(graph, node_types=node_types, node_type=node_types.encode(types))


def move_leaked_triples_to_train(graph: Graph, added_count: int) -> Graph:
    """Move to train the held-out triples that the last ``added_count`` training triples leak."""
    if added_count == 0:
        return graph
    parts = [graph.train, graph.valid, graph.test]
    groups = compute_leakage_groups(torch.cat(parts), graph.num_entities, graph.num_relations)
    train_groups, *held_out_groups = groups.split(list(map(len, parts)))
    is_valid_leaked, is_test_leaked = (
        torch.isin(group, train_groups[-added_count:]) for group in held_out_groups
    )
    train = torch.cat([graph.train, graph.valid[is_valid_leaked], graph.test[is_test_leaked]])
    return replace(graph, train=train, valid=graph.valid[~is_valid_leaked], test=graph.test[~is_test_leaked])


def remove_triples(graph: Graph, triples: Tensor) -> Graph:
    """Return ``graph`` without the ``[n, 3]`` triples. Every entity and relation keeps its id."""
    removed = AnswerIndex.build(graph.add_reverse_edges(triples), graph.num_entities, graph.num_relations)
    train, valid, test = (part[~removed.contains(*part.T)] for part in map(graph.get_split, SPLITS))
    confirmed = graph.confirmed[~removed.contains(*graph.confirmed.T)]
    return replace(graph, train=train, valid=valid, test=test, confirmed=confirmed, dataset=None, files=())


def move_all_to_train(graph: Graph) -> Graph:
    """Return ``graph`` with the triples of all splits in train."""
    if len(graph.valid) + len(graph.test) == 0:
        return graph
    empty = graph.train[:0]
    return replace(
        graph, train=torch.cat([graph.get_held_out_triples(name) for name in SPLITS]), valid=empty, test=empty
    )


def resolve_names(labels: Iterable[str], old: Vocabulary) -> dict[str, str]:
    """Map each of ``labels`` that is not an id of ``old``, but a name, to its id, and log the matches.

    A label with the pattern of ``old``'s ids, such as ``4`` beside ``1`` or ``Q4`` beside ``Q1``, is an id
    even if it is also a name. An ambiguous name raises.
    """
    known = set(old.labels)
    names = [label for label in dict.fromkeys(labels) if label not in known and old.find_matches(label)]
    id_patterns = set(map(mask_digits, old.labels)) if names else set()
    if new_ids := [name for name in names if mask_digits(name) in id_patterns]:
        log.warning(
            "labels that are read as ids, although each is also the name of a known %s: %d, such as %r, "
            "the name of %r; to refer to that one, use its id",
            *(old.label_type, len(new_ids), new_ids[0], old.labels[old.find_matches(new_ids[0])[0]]),
        )
    names = [name for name in names if mask_digits(name) not in id_patterns]
    matches = dict(zip(names, old.decode(old.encode(names)), strict=True))
    if matches:
        examples = ", ".join(f"{name!r} as {label!r}" for name, label in islice(matches.items(), 5))
        log.warning("%s labels matched by name: %d, such as %s", old.label_type, len(matches), examples)
    return matches


def _resolve_vocabulary(new: Vocabulary, old: Vocabulary) -> Vocabulary:
    """Replace each label of ``new`` that is a display name in ``old``, unless it has its own name."""
    labels = old.unescape_labels(new.labels)
    matches = resolve_names(
        (label for i, label in enumerate(labels) if not (new.names and new.names[i])), old
    )
    return Vocabulary([matches.get(label, label) for label in labels], new.label_type, new.names)


def _check_node_types(old: Graph, triples: Tensor, is_matched: Tensor) -> None:
    """Raise if a match by name gives a relation a head or tail of a node type that it never had.

    ``triples`` are the new ones in the merged graph's ids, and ``is_matched`` is their ``[n, 2]`` mask of
    heads and tails that were matched by name.
    """
    if old.node_type is None or old.node_types is None:
        return
    facts, type_count = torch.cat([old.get_split(name) for name in SPLITS]), len(old.node_types)
    for side, role in enumerate(("head", "tail")):
        matched = triples[is_matched[:, side] & torch.isin(triples[:, 1], facts[:, 1])]
        codes, known_codes = (
            part[:, 1] * type_count + old.node_type[part[:, 2 * side]] for part in (matched, facts)
        )
        for triple in matched[~torch.isin(codes, known_codes)][:1].tolist():
            raise PygkgeError(
                f"a new fact matches {old.entities.labels[triple[2 * side]]!r} by name, but no {role} of "
                f"{old.relations.labels[triple[1]]!r} has that node type; write its full id, as Type::id"
            )


def _merge_vocabularies(old: Vocabulary, new: Vocabulary) -> Vocabulary:
    return Vocabulary(old.append_labels(new.labels).labels, old.label_type).fill_names(
        merge_display_names(old, new)
    )
