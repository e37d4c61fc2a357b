"""Incremental update of a run: added or removed facts, and a short fine-tune."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from pygkge.config.schema import UPDATE_SETTINGS
from pygkge.data.decisions import apply_decisions
from pygkge.data.graph import Graph
from pygkge.data.load import load_additions
from pygkge.data.merge import (
    merge_graphs,
    move_all_to_train,
    move_leaked_triples_to_train,
    remove_triples,
    resolve_names,
)
from pygkge.data.merge_edges import advance_time_split, drop_stale_edge_attributes
from pygkge.data.prune import drop_orphans
from pygkge.data.readers.triples import Table, read_decisions, read_triples
from pygkge.errors import PygkgeError
from pygkge.inference.queries import EncodedQueries
from pygkge.models import INSTANCE_SUFFIX, Model
from pygkge.models.neighbor_graph import create_neighbor_triples
from pygkge.progress import log
from pygkge.reasoner.serialization import collect_reranker_tensors
from pygkge.runs import run_directory
from pygkge.runs.load import resolve_run
from pygkge.runs.pipeline import execute_job, fit_reasoner_and_record, initialize_model
from pygkge.runs.run import Run
from pygkge.training.warm_start import expand_state_dict

UPDATE_EPOCH_FRACTION = 0.2


def update(
    run: Any,
    facts: Any = None,
    *,
    nodes: Table | None = None,
    remove: Table | None = None,
    decisions: Table | None = None,
    undirected: bool | Sequence[str] | None = None,
    weight: str | None = None,
    min_weight: float | None = None,
    time: str | None = None,
    out: str | os.PathLike[str] | None = None,
    device: str | None = None,
    **settings: Any,
) -> Run:
    """Return a new run without the triples of the table ``remove``, and with ``facts`` and ``nodes``.

    In the table ``decisions``, a column ``label`` marks each triple true or false. A true one becomes a
    fact that ``audit`` skips; a false one is removed and is never suggested.
    The table ``nodes`` is read as the run's own was. Ids are kept, except that ``instant`` drops the
    entities and relations that lose their last fact.
    A model gets a short fine-tune or, with ``epochs=0``, none.
    ``undirected``, ``weight``, ``min_weight`` and ``time`` are those of ``load_graph``, and default to the
    run's.
    """
    if facts is None and any(option is not None for option in (undirected, weight, min_weight, time)):
        raise PygkgeError("undirected, weight, min_weight and time apply to new facts; pass facts too")
    if facts is None and nodes is None and remove is None and decisions is None:
        raise PygkgeError(
            "give facts to add (--dataset), nodes to add (--nodes), facts to --remove, or --decisions"
        )
    if invalid_names := settings.keys() - UPDATE_SETTINGS:
        raise PygkgeError(f"an update can change {', '.join(UPDATE_SETTINGS)}, but not {invalid_names.pop()}")
    if directory := None if out is None else run_directory.RunDirectory(out):
        directory.check_unused()
    old = resolve_run(run, "cpu")
    if old.model is not None and (
        not isinstance(old.model, Model) or old.config.model.endswith(INSTANCE_SUFFIX)
    ):
        raise PygkgeError(f"update cannot train {old.config.model}; train it yourself, then call create_run")
    config = old.config
    graph = old.graph if remove is None else _remove_facts(old.graph, remove)
    if decisions is not None:
        decided = EncodedQueries(graph, read_decisions(decisions), "skipped")
        is_true = torch.tensor(decided.frame["label"][decided.is_known].tolist(), dtype=torch.bool)
        graph = apply_decisions(graph, decided.ids, is_true)
    may_shrink = remove is not None or decisions is not None
    if may_shrink:
        graph = drop_stale_edge_attributes(graph)
    has_removed_train = may_shrink and not graph.adjacency.contains(*old.graph.train.T).all()
    if facts is not None or nodes is not None:
        options = {"undirected": undirected, "weight": weight, "min_weight": min_weight, "time": time}
        additions = load_additions(graph, facts, nodes=nodes, device=device or "auto", **options)
        if additions.automatic_split:  # ``load_graph`` split them by default; the source has no split.
            additions = move_all_to_train(additions)
        graph = _add_facts(graph, additions, must_grow=not may_shrink)
        if graph.automatic_split and len(additions.valid) + len(additions.test):
            log.warning("the new facts have their own split, so held-out facts are no longer evidence")
            graph = replace(graph, automatic_split=False)
            config = config.replace_settings({"all_facts": False})
    if len(graph.train) == 0:
        raise PygkgeError("that would remove every training fact")
    if may_shrink and old.model is None:  # A model's weights are indexed by the old ids.
        graph = drop_orphans(graph, old.graph)
    if has_removed_train and old.model is not None:
        log.warning("the model was trained on removed facts, and may still favour them")
    edges = old.job.neighbor_edges
    edges = None if edges is None else create_neighbor_triples(edges[:, ::2].T, graph)
    job = run_directory.Job(config.replace_settings({"device": device or "auto"}), graph, edges)
    if old.model is None or settings.get("epochs") == 0:
        if ignored := [name for name, value in settings.items() if value]:
            log.warning("nothing is trained, so this update ignores %s", ", ".join(ignored))
        new = _update_without_training(old, job)
        if out is not None:
            new.save(out)
        return new
    # The old validation triples say nothing of the new entities, so the last weights are kept.
    finetune_settings = {"epochs": max(3, round(job.config.epochs * UPDATE_EPOCH_FRACTION)), "validations": 1}
    job = replace(job, config=job.config.replace_settings(finetune_settings).replace_settings(settings))
    return execute_job(
        job, type(old.model), directory, initial_state={"model": _expand_model(old, job).state_dict()}
    )


def _remove_facts(old: Graph, table: Table) -> Graph:
    encoded = EncodedQueries(old, read_triples(table, options=old.edge_options), "skipped")
    is_fact = old.known.contains(*encoded.ids.T)
    for column, (role, vocabulary) in enumerate(old.vocabularies.items()):
        labels = vocabulary.unescape_labels(map(str, encoded.frame[role][encoded.is_known]))
        matches = resolve_names(labels, vocabulary)
        found = vocabulary.decode(encoded.ids[:, column])
        is_fact &= torch.tensor([matches.get(a, a) == b for a, b in zip(labels, found, strict=True)]).bool()
    if not is_fact.any():
        raise PygkgeError("there is nothing to remove: the run holds none of those facts")
    log.info("removed facts: %d of %d", is_fact.sum(), len(encoded.frame))
    return remove_triples(old, encoded.ids[is_fact])


def _add_facts(old: Graph, new: Graph, must_grow: bool) -> Graph:
    graph = merge_graphs(old, new)
    added_count = len(graph.train) - len(old.train)
    has_node_data = new.attributes or new.text or new.entities.names
    if must_grow and added_count == 0 and graph.num_entities == old.num_entities and not has_node_data:
        raise PygkgeError("there is nothing to update: none of those training facts is new to the run")
    if len(new.train):
        counts = (
            len(graph.drop_reverse_edges(graph.train[len(old.train) :])),
            len(new.drop_reverse_edges(new.train)),
        )
        log.info("new facts: %d of %d", *counts)
    for name, before, after in (
        ("entities", old.entities, graph.entities),
        ("relations", old.relations, graph.relations),
    ):
        if labels := after.labels[len(before) :]:  # A misspelt name shows up here.
            log.info("new %s: %d, such as %s", name, len(labels), ", ".join(map(repr, labels[:5])))
    graph = advance_time_split(graph, old)
    if graph.is_split_by_time:
        return graph
    moved = move_leaked_triples_to_train(graph, added_count)
    if count := len(moved.train) - len(graph.train):
        log.info("held-out triples that the new facts leak, moved to train: %d", count)
    return moved


def _expand_model(old: Run, job: run_directory.Job) -> Model:
    trained = old.model_scorer.model
    with torch.random.fork_rng(devices=[]):
        model = initialize_model(job, type(trained))
    model.load_state_dict(expand_state_dict(trained.state_dict(), model.state_dict(), old.graph, job.graph))
    return model.eval()


def _get_node_columns(graph: Graph) -> set[str]:
    return {
        *(graph.attributes.kinds if graph.attributes else ()),
        *(graph.text.columns if graph.text else ()),
    }


def _update_without_training(old: Run, job: run_directory.Job) -> Run:
    """Reuse the old rerankers on the new graph. Skip the test split, which would take most of the time."""
    if old.model is None:
        new = Run(job, None, metrics={"train_seconds": 0.0})
    else:
        fitted = collect_reranker_tensors(old.reasoner, old.answering_reasoner)
        new = Run(job, _expand_model(old, job), old.history, {"train_seconds": 0.0}, fitted=fitted)
    if unused_columns := _get_node_columns(job.graph) - _get_node_columns(old.graph):
        remedy = "a model is trained" if old.model is None else "add-paths, or an update with training"
        log.warning(
            "the run keeps %s, but has no use for them until %s", ", ".join(sorted(unused_columns)), remedy
        )
    if job.config.paths:
        fit_reasoner_and_record(new)
    else:
        log.warning("a model without the reasoner ignores new facts until it is trained; see add-paths")
    return new
