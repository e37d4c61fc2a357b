"""Merges undirected relations, edge attributes and splits by date in an update."""

from dataclasses import replace

import torch
from torch import Tensor

from pygkge.data.build import drop_duplicate_triples
from pygkge.data.edge_attributes import EdgeAttributes
from pygkge.data.edge_rows import add_reverse_rows, drop_repeated_undirected_edges
from pygkge.data.graph import SPLITS, Graph
from pygkge.data.split import assign_by_time
from pygkge.progress import log


def merge_undirected_relations(graph: Graph, new: Graph, old_relation_count: int) -> Graph:
    """Return ``graph`` with the undirected relations and the options of ``new`` added.

    ``graph`` has the merged vocabularies and the old triples. A declaration in the new source applies only
    to new relations; the ``undirected`` option applies to old ones too, whose reverse edges are then added.
    """
    options, old_option = new.edge_options.inherit_from(graph.edge_options), graph.edge_options.undirected
    declared = graph.relations.encode([new.relations.labels[i] for i in new.undirected_relations])
    ids = {*graph.undirected_relations, *declared[declared >= old_relation_count].tolist()}
    if options.undirected is True or old_option is True:
        ids, options = set(range(graph.num_relations)), replace(options, undirected=True)
    else:
        old_names = [] if isinstance(old_option, bool | None) else list(old_option)
        new_names = [] if isinstance(options.undirected, bool | None) else options.undirected
        # A relation in the old option may have been dropped with its last fact.
        names = [
            name
            for name in (*old_names, *new_names)
            if name not in old_names or graph.relations.find_matches(name)
        ]
        ids |= set(graph.relations.encode(names).tolist())
        options = replace(options, undirected=list({*old_names, *new_names}) or old_option)
    is_unchanged = not any(i < old_relation_count for i in ids.difference(graph.undirected_relations))
    graph = replace(graph, undirected_relations=tuple(sorted(ids)), edge_options=options)
    if is_unchanged:
        return graph
    splits = [
        drop_duplicate_triples(
            graph.add_reverse_edges(graph.get_split(name)), graph.entities, graph.relations
        )
        for name in SPLITS
    ]
    sizes = graph.num_entities, graph.num_relations
    train, valid, test = drop_repeated_undirected_edges(splits, graph.undirected_relations, sizes, graph.name)
    return replace(graph, train=train, valid=valid, test=test)


def merge_edge_attributes(graph: Graph, new: Graph, new_triples: Tensor) -> Graph:
    """Return ``graph`` with the attributes of ``new``, whose triples have the ``[n, 3]`` ids ``new_triples``.

    A triple in both graphs is merged like a repeated row. Attributes that ``graph`` lacks are dropped.
    """
    old_values = {} if graph.edge_attributes is None else graph.edge_attributes.values
    triples, values = torch.cat([new.get_split(name) for name in SPLITS]), dict[str, Tensor]()
    for name in ("weight", "time"):
        new_values = new.get_edge_values(name, triples)
        if new_values is not None and name in old_values:
            values[name] = new_values
        elif new_values is not None:
            log.warning(
                "the run has no %ss, so the new ones are not evidence; train again with --%s", name, name
            )
        elif name in old_values and len(triples):
            log.warning("the new facts have no %s, which the run uses; name its column with --%s", name, name)
    if graph.edge_attributes is None:
        return graph
    rows = EdgeAttributes.concatenate([graph.edge_attributes, EdgeAttributes(new_triples, values)])
    rows = add_reverse_rows(rows, graph.undirected_relations, graph.edge_options)
    return replace(graph, edge_attributes=rows.sort_by_priority().drop_duplicates())


def drop_stale_edge_attributes(graph: Graph) -> Graph:
    """Return ``graph`` without the attributes of removed triples, which would override those of new rows."""
    if (attributes := graph.edge_attributes) is None:
        return graph
    return replace(graph, edge_attributes=attributes[graph.known.contains(*attributes.triples.T)])


def advance_time_split(graph: Graph, old: Graph) -> Graph:
    """Return ``graph`` with the latest facts held out again, after a merge appended new ones to train.

    The training triples of ``old`` stay in train, and valid and test keep their sizes. Only an automatic
    split moves, because its held-out facts are still evidence for answers.
    """
    old_held_out = old.get_edge_values("time", torch.cat([old.valid, old.test]))
    candidates = torch.cat([graph.train[len(old.train) :], graph.valid, graph.test])
    time = graph.get_edge_values("time", candidates)
    if time is None or old_held_out is None or not len(old_held_out):
        return graph
    time = time.where(time >= old_held_out.nan_to_num(torch.inf).min(), torch.nan)
    if not old.automatic_split:
        if later_count := int((~time[: len(graph.train) - len(old.train)].isnan()).sum()):
            message = "%d new training facts are no older than the held-out ones, which inflates the metrics"
            log.warning(message, later_count)
        return graph
    train_time = time.new_full((1,), -torch.inf)  # A sentinel for train: any candidate may be held out.
    split_index = assign_by_time(torch.cat([train_time, time]), [len(old.valid), len(old.test)])[1:]
    train = torch.cat([graph.train[: len(old.train)], candidates[split_index == 0]])
    log.info("the split by date moves forward, to hold out the latest facts")
    return replace(graph, train=train, valid=candidates[split_index == 1], test=candidates[split_index == 2])
