"""Collect reranker examples from folds of the training edges, and from validation triples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import AnswerIndex
from pygkge.progress import create_progress_bar
from pygkge.reasoner.candidates import CandidateGenerator
from pygkge.reasoner.node_features.source import NodeFeatureSource
from pygkge.reasoner.reranker.examples import MISSING_FRACTION, Examples, sample_queries
from pygkge.reasoner.reranker.folds import iterate_fold_masks
from pygkge.reasoner.sources.graph_evidence import GraphEvidence, RetrievalConfig

NEW_ENTITY_FRACTION = 0.02


def collect_examples(
    generator: CandidateGenerator,
    held_out: Tensor,
    known: AnswerIndex,
    max_queries: int,
    unlabeled_ratio: float,
) -> Examples:
    """Return examples whose answers are the ``held_out`` triples. No fact in ``known`` is a negative."""
    graph, evidence = generator.graph, generator.evidence
    answers = AnswerIndex.build(held_out, graph.num_entities, graph.num_relations)
    entity, relation, weight = sample_queries(evidence.index, answers, evidence.statistics, max_queries)
    examples = None
    with create_progress_bar("collecting examples", len(entity), "query") as bar:
        for rows in generator.split_queries(len(entity)):
            batch = generator.generate_candidates(entity[rows], relation[rows])[0]
            triples = (entity[rows, None], relation[rows, None], batch.candidate)
            is_candidate = batch.candidate >= 0
            is_answer = answers.contains(*triples) & is_candidate
            is_negative = ~known.contains(*triples) & is_candidate
            zeros = torch.zeros(len(is_candidate))
            half_precision = replace(batch, features=batch.features.half())
            part = Examples(
                half_precision, is_answer, is_negative, weight[rows], zeros, zeros + unlabeled_ratio
            )
            if examples is None:  # Preallocate, as concatenating the parts would double the peak memory.
                examples = part[torch.zeros_like(entity)]
            examples[rows] = part
            bar.update(len(is_candidate))
    assert examples is not None
    return examples


def iterate_fold_examples(
    graph: Graph, config: RetrievalConfig, max_queries: int, node_feature_names: Sequence[str] = ()
) -> Iterator[tuple[Examples, CandidateGenerator]]:
    """For each fold, rebuild the evidence without it, and yield its examples and their generator.

    With ``node_feature_names``, a few entities also lose all their edges, to simulate unseen entities.
    """
    known = graph.build_index("train", "valid")
    unlabeled_ratio = _estimate_unlabeled_count(graph) / (MISSING_FRACTION * len(graph.train))
    for mask in iterate_fold_masks(graph):
        if node_feature_names:
            # If entities have one edge each, the fold is otherwise empty.
            fraction = max(NEW_ENTITY_FRACTION, MISSING_FRACTION - float(mask.float().mean()))
            is_low_degree = graph.adjacency.degree <= max(len(mask) // 200, 2)
            is_new = is_low_degree & (torch.rand(graph.num_entities) < fraction)
            mask |= is_new[graph.train[:, ::2]].any(1)
        if mask.any() and not mask.all():
            reduced = replace(graph, train=graph.train[~mask])
            sources = tuple(NodeFeatureSource.fit(name, reduced) for name in node_feature_names)
            generator = CandidateGenerator(
                reduced, GraphEvidence(reduced, config), None, node_sources=sources
            )
            examples = collect_examples(generator, graph.train[mask], known, max_queries, unlabeled_ratio)
            yield examples, generator
            if len(examples) >= max_queries:
                return
            max_queries -= len(examples) * 2 // 3


def collect_validation_examples(generator: CandidateGenerator, triples: Tensor, max_queries: int) -> Examples:
    """Return examples whose answers are the validation ``triples``, with all of ``train`` as evidence."""
    graph = generator.graph
    examples = collect_examples(
        generator,
        triples,
        graph.build_index("train", "valid"),
        max_queries,
        _estimate_unlabeled_count(graph) / len(triples),
    )
    return replace(examples, logit_shift=_compute_logit_shifts(graph, triples)[examples.batch.relation])


def _estimate_unlabeled_count(graph: Graph) -> float:
    """Estimate how many true facts are labelled as negatives.

    They are the test triples, assumed to be as many as the validation triples, and the facts that the data
    itself lacks. The test triples of a predefined split are taken to include those.
    """
    missing_count = len(graph.train) * MISSING_FRACTION / (1 - MISSING_FRACTION)
    if len(graph.test) == 0:
        return missing_count
    return len(graph.valid) + (0 if graph.own_split else missing_count)


def _compute_logit_shifts(graph: Graph, held_out: Tensor) -> Tensor:
    """Return ``Examples.logit_shift`` for each edge type."""
    held_out_count, train_count = (
        t[:, 1].bincount(minlength=graph.num_relations) for t in (held_out, graph.train)
    )
    rate = (held_out_count + 5) / (train_count + 5 * len(graph.train) / len(held_out))
    return (rate * (1 - MISSING_FRACTION) / MISSING_FRACTION).log().repeat(2)
