"""The gain from edge weights and dates: python -m benchmarks.edge_attributes {movielens,icews}

Reads MovieLens-small/{ratings,movies}.csv or ICEWS14/events.tsv under $PYGKGE_DATA. All variants of a case
rank the same held-out triples with the same filter.
"""

import argparse
import os
import time
from dataclasses import replace
from pathlib import Path

import torch

import pygkge
from benchmarks.experiment import describe_hardware
from pygkge.config.resolve import resolve_config
from pygkge.data.edge_attributes import EdgeAttributes
from pygkge.inference.evaluate import evaluate_scorer
from pygkge.reasoner.fit import fit_edge_attribute_stage, fit_reasoner
from pygkge.reasoner.sources.graph_evidence import GraphEvidence

EASE_RIDGES = (50, 100, 150, 200, 300, 500)


def fit_ease(graph: pygkge.Graph, ridge: float, is_weighted: bool):
    """Return the scoring function of EASE (Steck 2019) for users' queries, solved in its dual form."""
    users, row = graph.train[:, 0].unique(return_inverse=True)
    weight = graph.get_edge_values("weight", graph.train).float()
    matrix = torch.zeros(len(users), graph.num_entities)
    matrix[row, graph.train[:, 2]] = weight / weight.mean() if is_weighted else 1.0
    gram = matrix @ matrix.T
    solved = torch.linalg.solve(gram + ridge * torch.eye(len(users)), matrix)
    diagonal = (matrix * solved).sum(0)
    scores = (gram @ solved - matrix * diagonal) / (1 - diagonal)
    return lambda entity, _relation: scores[torch.searchsorted(users, entity)]


def compare_on_movielens(directory: Path, split: str, min_weight: float | None, seed: int) -> None:
    """Print the MRR of films for users. EASE's ridge, and whether it reads ratings, are chosen on valid."""
    graph = pygkge.load_graph(
        directory / "ratings.csv",
        nodes=directory / "movies.csv",
        weight="rating",
        min_weight=min_weight,
        seed=seed,
    )

    def compute_ease_ranks(settings: tuple[float, bool], name: str):
        return pygkge.evaluate(fit_ease(graph, *settings), graph, name, node_type="movie", ranks=True)[
            "ranks"
        ]["tail_rank"]

    grid = [(ridge, is_weighted) for ridge in EASE_RIDGES for is_weighted in (False, True)]
    best = max(grid, key=lambda settings: (1 / compute_ease_ranks(settings, "valid")).mean())
    baseline = 1 / compute_ease_ranks(best, split)
    print(f"min_weight {min_weight}, EASE (ridge, weighted) = {best}: MRR {baseline.mean():.4f}")
    for label, variant in (
        ("without weights", replace(graph, edge_attributes=None)),
        ("with weights", graph),
    ):
        started = time.process_time()
        reasoner = fit_reasoner(variant, resolve_config(variant, {"model": "instant", "seed": seed}), None)
        seconds = time.process_time() - started
        reciprocal = (
            1 / evaluate_scorer(reasoner, variant, split, node_type="movie", ranks=True)["ranks"]["tail_rank"]
        )
        gain = reciprocal - baseline
        print(
            f"instant {label}: MRR {reciprocal.mean():.4f}, over EASE {gain.mean():+.4f} "
            f"(paired standard error {gain.sem():.4f}), fitted in {seconds:.0f} CPU seconds",
            flush=True,
        )


def compare_on_icews(directory: Path, split: str, seed: int) -> None:
    """Print the MRR without dates, with them, and with the same fitting on shuffled training dates."""
    graph = pygkge.load_graph(directory / "events.tsv", time="date")
    order = torch.randperm(len(graph.train), generator=torch.Generator().manual_seed(seed))
    shuffled = EdgeAttributes(graph.train, {"time": graph.get_edge_values("time", graph.train)[order]})
    config = resolve_config(graph, {"model": "instant", "seed": seed})
    undated, previous = fit_reasoner(replace(graph, edge_attributes=None), config, None), None
    for label, attributes in (
        ("no dates", None),
        ("shuffled dates", shuffled),
        ("dates", graph.edge_attributes),
    ):
        variant = replace(graph, edge_attributes=attributes)
        evidence = GraphEvidence(
            variant, undated.evidence.config, undated.evidence.to_tensors()
        )  # Reuses the rules.
        reasoner = fit_edge_attribute_stage(replace(undated, graph=variant, evidence=evidence))
        ranks = evaluate_scorer(reasoner, variant, split, ranks=True)["ranks"]
        reciprocal = (1 / ranks["tail_rank"] + 1 / ranks["head_rank"]) / 2
        error = (
            ""
            if previous is None
            else f" (paired standard error of the gain {(reciprocal - previous).sem():.4f})"
        )
        print(f"instant, {label}: MRR {reciprocal.mean():.4f}{error}", flush=True)
        previous = reciprocal


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=("movielens", "icews"))
    parser.add_argument("--split", default="test")
    parser.add_argument("--min-weight", type=float)
    parser.add_argument("--seed", type=int, default=0)
    arguments, data_directory = parser.parse_args(), Path(os.environ["PYGKGE_DATA"])
    print(describe_hardware())
    if arguments.case == "movielens":
        compare_on_movielens(
            data_directory / "MovieLens-small", arguments.split, arguments.min_weight, arguments.seed
        )
    else:
        compare_on_icews(data_directory / "ICEWS14", arguments.split, arguments.seed)
