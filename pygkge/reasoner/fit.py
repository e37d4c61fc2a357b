"""Fit the reasoner to one graph in three stages: on its edges, its node features, and a model's scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from pygkge.config.schema import Config
from pygkge.data.graph import Graph
from pygkge.data.redundancy import find_redundant_relations, group_relations
from pygkge.data.split import shuffle_with_fixed_seed
from pygkge.evaluation.scorers import ModelScorer
from pygkge.ops.precision import PRECISION
from pygkge.progress import log
from pygkge.reasoner.node_features.source import NODE_FEATURE_NAMES
from pygkge.reasoner.reasoner import Reasoner
from pygkge.reasoner.reranker.calibration import fit_uniform_calibration
from pygkge.reasoner.reranker.edge_stage import FitFunction, fit_edge_features
from pygkge.reasoner.reranker.example_collection import collect_validation_examples, iterate_fold_examples
from pygkge.reasoner.reranker.examples import Examples
from pygkge.reasoner.reranker.finetune import (
    MIN_ANSWERS,
    finetune_all_parameters,
    finetune_few_steps,
    finetune_linear_terms,
    is_significantly_better,
)
from pygkge.reasoner.reranker.model import Reranker
from pygkge.reasoner.reranker.stacking import StackedReranker
from pygkge.reasoner.sources.graph_evidence import GraphEvidence, RetrievalConfig

MAX_QUERIES, MAX_MODEL_ONLY_QUERIES, QUERIES_PER_FACT = 30_000, 1500, 2
MAX_NODE_QUERIES, MAX_NODE_FOLDS = 20_000, 3
MAX_HOLDOUT_TRIPLES, HOLDOUT_FRACTION = 2000, 0.15
MIN_EDGE_TRIPLES, MAX_EDGE_QUERIES, MAX_EDGE_FOLDS = 300, 4000, 3


def fit_reasoner(graph: Graph, config: Config, model: ModelScorer | None) -> Reasoner:
    """Build the evidence on ``graph.train`` and fit the reranker stages.

    With ``model=None``, no held-out triple is read, and the reranker is fine-tuned only if the graph has edge
    attributes.
    """
    reasoner = Reasoner(
        graph,
        GraphEvidence(graph, RetrievalConfig.from_config(config)),
        None,
        Reranker.load_pretrained(2 * graph.num_relations),
    )
    with PRECISION.set(config.precision):
        if model is None:
            return fit_edge_attribute_stage(reasoner)
        if not config.paths:
            return fit_stacking_stage(reasoner, model, MAX_MODEL_ONLY_QUERIES, calibrate=True)
        return fit_stacking_stage(fit_node_feature_stage(fit_graph_stage(reasoner)), model)


def refit_without_node_features(reasoner: Reasoner, model: ModelScorer) -> Reasoner:
    """Return the reasoner that the same graph would give without its text and attributes."""
    return fit_stacking_stage(Reasoner(reasoner.graph, reasoner.evidence, None, reasoner.reranker), model)


def split_validation(graph: Graph) -> tuple[Tensor, Tensor]:
    """Split the validation triples into those that fit the stacking stage and its holdout.

    Both directions of an undirected edge are in the same part.
    """
    valid = shuffle_with_fixed_seed(graph.drop_reverse_edges(graph.get_held_out_triples("valid")))
    holdout_size = min(MAX_HOLDOUT_TRIPLES, max(MIN_ANSWERS, int(HOLDOUT_FRACTION * len(valid))))
    return graph.add_reverse_edges(valid[holdout_size:]), graph.add_reverse_edges(valid[:holdout_size])


@contextmanager
def _fork_seeded_rng(reasoner: Reasoner) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(reasoner.evidence.config.seed)
        yield


def _split_examples(graph: Graph, examples: Examples) -> tuple[Tensor, Examples]:
    """Return the training row indices and the holdout examples.

    The split is by entity, so that a query which occurs in two folds is on one side only.
    """
    fraction = min(max(0.1, 6 * MIN_ANSWERS / (int(examples.is_answer.sum()) + 1)), 0.4)
    is_holdout = (torch.rand(graph.num_entities) < fraction)[examples.batch.entity]
    return (~is_holdout).nonzero()[:, 0], examples[is_holdout]


def fit_graph_stage(
    reasoner: Reasoner,
    fit: FitFunction = finetune_all_parameters,
    max_queries: int = MAX_QUERIES,
    max_folds: int | None = None,
) -> Reasoner:
    """Fine-tune the pretrained reranker with ``fit``, on up to ``max_folds`` folds of the training edges."""
    graph, feature_count = reasoner.graph, reasoner.evidence.edge_feature_count
    reranker = reasoner.reranker.copy_padded(extra_feature_count=feature_count)
    query_count = min(max_queries, QUERIES_PER_FACT * len(graph.train))
    with _fork_seeded_rng(reasoner):
        folds = islice(iterate_fold_examples(graph, reasoner.evidence.config, query_count), max_folds)
        if parts := [part for part, _ in folds]:
            examples = Examples.concatenate(parts)
            del parts, folds
            arguments = examples, *_split_examples(graph, examples)
            initial_weights = reasoner.evidence.initial_edge_weights
            if feature_count and (fitted := fit_edge_features(reranker, initial_weights, fit, *arguments)):
                return replace(reasoner, reranker=fitted)
            fit(reranker, *arguments)
    return replace(reasoner, reranker=reranker)


def fit_edge_attribute_stage(reasoner: Reasoner) -> Reasoner:
    """Run a short :func:`fit_graph_stage` if the graph has weights or times, and enough triples."""
    if not reasoner.evidence.edge_feature_count:
        return reasoner
    fold_count = MAX_EDGE_FOLDS if len(reasoner.graph.train) >= MIN_EDGE_TRIPLES else 0
    return fit_graph_stage(reasoner, finetune_few_steps, MAX_EDGE_QUERIES, fold_count)


def fit_node_feature_stage(reasoner: Reasoner) -> Reasoner:
    """Fit a copy of the reranker with text and attribute features, and keep the sources that help."""
    graph = reasoner.graph
    names = [name for name in NODE_FEATURE_NAMES if getattr(graph, name) is not None]
    with _fork_seeded_rng(reasoner):
        folds = iterate_fold_examples(graph, reasoner.evidence.config, MAX_NODE_QUERIES, names)
        if not (parts := list(islice(folds, MAX_NODE_FOLDS if names else 0))):
            return reasoner
        examples, sources = Examples.concatenate([part for part, _ in parts]), parts[-1][1].node_sources
        del parts
        extended = replace(reasoner, node_sources=tuple(source.finetune(graph) for source in sources))
        reranker = reasoner.reranker.add_features(examples.batch)
        rows, holdout = _split_examples(graph, examples)
        finetune_linear_terms(reranker, examples, rows, holdout)
        finetune_all_parameters(reranker, examples, rows, holdout)
        if len(valid := graph.get_held_out_triples("valid")):
            holdout = Examples.concatenate(
                [holdout, collect_validation_examples(extended, valid, MAX_QUERIES // 6)]
            )

    is_improved, kept = is_significantly_better(reranker, reasoner.reranker, holdout), extended.node_sources
    # In reverse, so that dropping a source does not shift the remaining feature slices.
    for source in extended.node_sources[::-1]:
        features = extended.get_feature_slice(source, len(reasoner.reranker.mean))
        if not (
            is_improved
            and (
                len(kept) == 1 or is_significantly_better(reranker, reranker.mask_features(features), holdout)
            )
        ):
            log.warning("held-out facts show no gain from the %s, so that source is dropped", source.name)
            reranker = reranker.drop_features(features)
            kept = tuple(other for other in kept if other is not source)
            holdout = replace(holdout, batch=holdout.batch.drop_features(features))
    return replace(reasoner, node_sources=kept, node_reranker=reranker) if kept else reasoner


def fit_stacking_stage(
    reasoner: Reasoner, model: ModelScorer, max_queries: int = MAX_QUERIES, calibrate: bool = False
) -> Reasoner:
    """Fit a copy of the reranker with the ``model``'s scores as features, on validation triples.

    With ``calibrate``, the holdout triples also calibrate the probabilities, instead of masked training
    facts. If no step lowers the holdout loss, ``reasoner`` is returned unchanged.
    """
    graph, extended = reasoner.graph, replace(reasoner, model=model)
    fit_triples, holdout_triples = split_validation(graph)
    if len(fit_triples) < MIN_ANSWERS:
        return reasoner
    with _fork_seeded_rng(reasoner):
        examples = collect_validation_examples(extended, fit_triples, max_queries)
        holdout = collect_validation_examples(extended, holdout_triples, max_queries // 6)
        redundancies = find_redundant_relations(graph.train, graph.num_entities, graph.num_relations)
        reranker = reasoner.base_reranker.add_features(examples.batch)
        stacking = StackedReranker.build(
            graph, reranker, group_relations(redundancies, graph.num_relations), examples, holdout_triples
        )
        examples, holdout = (
            part.mask_candidates(stacking.compute_fallback_mask(part.batch)) for part in (examples, holdout)
        )
        improved = [
            fit(reranker, examples, torch.arange(len(examples)), holdout)
            for fit in (finetune_linear_terms, finetune_all_parameters)
        ]
        if not any(improved):
            return reasoner
        if calibrate:
            stacking = replace(
                stacking, calibration=fit_uniform_calibration(reranker.compute_logits(holdout.batch), holdout)
            )
        return replace(extended, stacking=stacking)
