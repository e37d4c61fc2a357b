"""Pretrain the packaged reranker: python -m benchmarks.pretrain --hetionet EDGES.sif.gz

It masks folds of the training edges of the graphs in ``generate_corpus``, and learns to predict them.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.random import Generator

import pygkge
from benchmarks import synthetic_graphs
from pygkge.ops.csr import expand_ranges
from pygkge.reasoner.candidates import CandidateGenerator
from pygkge.reasoner.reranker.example_collection import collect_examples, iterate_fold_examples
from pygkge.reasoner.reranker.examples import MISSING_FRACTION, Examples
from pygkge.reasoner.reranker.model import PRETRAINED_PATH, Reranker
from pygkge.reasoner.sources.graph_evidence import GraphEvidence, RetrievalConfig

SYNTHETIC_GRAPH_COUNTS = {
    synthetic_graphs.generate_typed_graph: 70,
    synthetic_graphs.generate_genealogy: 14,
    synthetic_graphs.generate_block_model: 24,
    synthetic_graphs.generate_random_graph: 14,
    synthetic_graphs.generate_tree: 16,
}
SYNTHETIC_QUERY_COUNT, SUBGRAPH_QUERY_COUNT, FULL_GRAPH_QUERY_COUNT = 500, 1500, 9000
EPOCHS, BATCH_SIZE, LR, WEIGHT_DECAY = 5, 128, 4e-3, 0.05


def generate_corpus(hetionet: Path, rng: Generator) -> Iterator[tuple[pygkge.Graph, int, float]]:
    """Yield each graph, its number of training queries, and its ratio of missing to known triples.

    The valid and test triples of a published split are only counted.
    """
    for generate, count in SYNTHETIC_GRAPH_COUNTS.items():
        for number in range(count):
            complete = pygkge.load_graph(synthetic_graphs.to_triple_table(generate(rng)), split=(0, 0))
            # Triples that simulate incompleteness go in valid, so they are neither targets nor negatives.
            is_missing = torch.rand(len(complete.train)) < rng.choice([0, 0, 0.03, 0.15, 0.3])
            name = f"{generate.__name__.removeprefix('generate_')}-{number}"
            yield (
                replace(
                    complete, train=complete.train[~is_missing], valid=complete.train[is_missing], name=name
                ),
                SYNTHETIC_QUERY_COUNT,
                0.0,
            )
    real = {"FB15k": 16, "WN18RR": 10, "YAGO3-10": 5, "CoDEx-S": 4, hetionet: 3, "Nations": 0}
    for source, subgraph_count in real.items():
        graph = pygkge.load_graph(source)
        missing_ratio = (len(graph.valid) + len(graph.test)) / len(graph.train)
        graph = replace(graph, valid=graph.train[:0], test=graph.train[:0])
        if source == "YAGO3-10":  # A quarter of its training split bounds the time and the memory.
            graph = replace(graph, train=graph.train[torch.rand(len(graph.train)) < 0.25])
        for number in range(-1, subgraph_count):
            # Most FB15k triples have a redundant copy, which would dominate training.
            filtered = _drop_redundant_relations(graph) if source == "FB15k" and number % 8 else graph
            yield (
                (filtered, FULL_GRAPH_QUERY_COUNT, missing_ratio)
                if number < 0
                else (_sample_subgraph(filtered, rng), SUBGRAPH_QUERY_COUNT, missing_ratio)
            )


def _drop_redundant_relations(graph: pygkge.Graph) -> pygkge.Graph:
    family = graph.relation_family
    return replace(graph, train=graph.train[family[graph.train[:, 1]] == graph.train[:, 1]])


def _sample_subgraph(graph: pygkge.Graph, rng: Generator) -> pygkge.Graph:
    """Return the subgraph induced by the neighbourhoods of random entities, with its edges subsampled."""
    index, target_size = graph.adjacency, min(int(rng.integers(600, 6000)), graph.num_entities * 2 // 3)
    is_included, fan_out = torch.zeros(graph.num_entities, dtype=torch.bool), int(rng.choice([3, 6, 20]))
    while is_included.sum() < target_size:
        reached = torch.randint(graph.num_entities, (3,))
        for _ in range(3 if fan_out < 20 or len(index.answers) < 10 * graph.num_entities else 1):
            edge = expand_ranges(index.entity_ptr[reached], index.degree[reached], fan_out, random=True)[1]
            reached = torch.cat([reached, index.answers[edge]]).unique()
        is_included[reached] = True
    triples = graph.train[is_included[graph.train[:, ::2]].all(1)]
    triples = triples[torch.rand(len(triples)) < max(rng.choice([1, 0.5, 0.25]), 2000 / len(triples))]
    return replace(pygkge.load_graph(graph.decode(triples), split=(0, 0)), name=f"part of {graph.name}")


def collect_graph_examples(
    graph: pygkge.Graph, query_count: int, missing_ratio: float, rng: Generator
) -> Examples | None:
    """Collect reranker examples under a random retrieval config, so that it generalises to all."""
    degree = 2 * len(graph.train) / graph.num_entities
    config = RetrievalConfig(
        num_hops=5 if degree < 6 else 4 if degree < 12 else 3, budget=6000, num_candidates=128
    )
    if query_count < FULL_GRAPH_QUERY_COUNT:
        config = rng.choice(
            [
                config,
                replace(config, budget=1000),
                RetrievalConfig(num_hops=1, budget=1000, num_candidates=128, num_similar=0),
            ],
            p=[0.75, 0.15, 0.1],
        )
    if graph.name.startswith("tree") and rng.random() < 0.5:
        # The root of a complete tree has no parent, so one unanswered query implies no missing triple.
        candidate_generator = CandidateGenerator(graph, GraphEvidence(graph, config), None)
        examples = collect_examples(candidate_generator, graph.train[:0], graph.known, query_count, 0)
    elif parts := [examples for examples, _ in islice(iterate_fold_examples(graph, config, query_count), 5)]:
        examples = Examples.concatenate(parts)
    else:
        return None
    answers = float(examples.is_answer.sum(1).float() @ examples.weight)
    # Each graph is weighted by its number of queries, regardless of their number of answers.
    scale = len(examples) / max(answers, len(examples) / 4)
    padding = 128 - examples.is_answer.size(1)
    pad = torch.nn.functional.pad
    batch = replace(
        examples.batch,
        relation=examples.batch.relation * 0,
        candidate=pad(examples.batch.candidate, (0, padding), value=-1),
        features=pad(examples.batch.features, (0, 0, 0, padding)),
    )
    is_answer, is_negative = (pad(mask, (0, padding)) for mask in (examples.is_answer, examples.is_negative))
    examples = replace(
        examples, unlabeled_ratio=torch.full_like(examples.unlabeled_ratio, missing_ratio / MISSING_FRACTION)
    )
    print(f"{graph}: {len(examples)} queries", flush=True)
    return replace(
        examples, batch=batch, is_answer=is_answer, is_negative=is_negative, weight=examples.weight * scale
    )


def _truncate_candidates(examples: Examples, count: int) -> Examples:
    batch = examples.batch
    batch = replace(batch, candidate=batch.candidate[:, :count], features=batch.features[:, :count])
    return replace(
        examples,
        batch=batch,
        is_answer=examples.is_answer[:, :count],
        is_negative=examples.is_negative[:, :count],
    )


def pretrain_reranker(examples: Examples) -> Reranker:
    """Return a reranker whose relation-independent parameters are trained on ``examples``."""
    sample = examples.batch[torch.randperm(len(examples))[:5000]]
    reranker = Reranker(sample.features.size(2), sample.query_features.size(1), 2)
    reranker.fit_standardization(sample)
    reranker.about_mean = sample.query_features.mean(0)
    shared = [parameter for name, parameter in reranker.named_parameters() if "relation" not in name]
    optimizer = torch.optim.AdamW(shared, weight_decay=WEIGHT_DECAY, fused=True)
    steps = EPOCHS * -(-len(examples) // BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LR, steps, pct_start=0.05, anneal_strategy="linear"
    )
    for epoch in range(EPOCHS):
        total = 0.0
        for rows in torch.randperm(len(examples)).split(BATCH_SIZE):
            batch = examples[rows]
            if torch.rand(()) < 0.15:  # Simulates a smaller number of candidates.
                batch = _truncate_candidates(batch, 32)
            loss = batch.compute_losses(reranker).sum()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(shared, 1.0)
            optimizer.step()
            reranker.zero_grad()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / len(examples):.4f}", flush=True)
    return reranker


def collect_corpus_examples(hetionet: Path, seed: int) -> Examples:
    """Return the examples of the whole corpus."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    parts = (collect_graph_examples(*entry, rng) for entry in generate_corpus(hetionet, rng))
    return Examples.concatenate([part for part in parts if part])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hetionet", type=Path, required=True, help="a file of Hetionet's edges")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    weights = pretrain_reranker(collect_corpus_examples(arguments.hetionet, arguments.seed)).state_dict()
    safetensors.torch.save_file(weights, str(PRETRAINED_PATH))
