"""How well `audit` detects injected errors, and how well `evaluate` classifies CoDEx-S's triples.

python -m benchmarks.audit_accuracy [--split valid] [CASE ...]

Settings are chosen with --split valid, which injects different errors and reads no test triple.
"""

import argparse
import time
from dataclasses import replace

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

import pygkge
from benchmarks.experiment import describe_hardware
from pygkge.runs.load import create_instant_run

CORRUPTION_FRACTION = 0.03
FUNCTIONAL_RELATIONS = ["lives_in", "citizen_of", "speaks", "works_at", "profession", "enjoys", "married_to"]


def corrupt_tails(graph: pygkge.Graph, relations: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Give some training triples the tail of another of their relation. Return all, and the false ones."""
    rng, triples = torch.Generator().manual_seed(seed), graph.train.clone()
    is_selected = (torch.rand(len(triples), generator=rng) < CORRUPTION_FRACTION) & torch.isin(
        triples[:, 1], relations
    )
    for row in is_selected.nonzero()[:, 0]:
        tails = graph.train[graph.train[:, 1] == triples[row, 1], 2]
        triples[row, 2] = tails[torch.randint(len(tails), (), generator=rng)]
    is_corrupted = ~graph.known.contains(*triples.T)
    return triples.unique(dim=0), triples[is_corrupted]


def measure_audit(name: str, split: str) -> None:
    """Print the AUROC and CPU time of auditing the dataset ``name`` with injected errors."""
    graph = pygkge.load_graph(name)
    if len(corrupted := graph.negatives[split]):
        triples = torch.cat([graph.train, corrupted])
    else:
        relations = graph.relations.encode(FUNCTIONAL_RELATIONS if name == "demo" else graph.relations.labels)
        triples, corrupted = corrupt_tails(graph, relations, seed=int(split == "valid"))
    empty = triples[:0]
    graph = replace(graph, train=triples, negatives=dict.fromkeys(graph.negatives, empty))
    ranker, auditor = create_instant_run(graph), create_instant_run(replace(graph, valid=empty, test=empty))
    ranker.evaluate(split)  # Neither time includes mining rules or compiling.
    auditor.rules()

    start_time = time.process_time()
    ranked_count = ranker.evaluate(split)["triples"]
    ranking_seconds = (time.process_time() - start_time) * len(triples) / ranked_count
    start_time = time.process_time()
    table = auditor.audit(top=len(triples))
    seconds = time.process_time() - start_time
    is_corrupted = table.set_index(["head", "relation", "tail"]).index.isin(graph.decode(corrupted))
    print(
        f"{name}: {is_corrupted.sum():,} wrong among {len(table):,}; "
        f"AUROC {roc_auc_score(is_corrupted, table['doubt']):.3f}; {is_corrupted[:50].sum()} of the "
        f"first 50; {seconds:.1f} CPU s, versus {ranking_seconds:.1f} to rank as many triples"
    )


def measure_classification(split: str) -> None:
    print("CoDEx-S, instant:", pygkge.train("CoDEx-S", "instant").evaluate(split)["classification"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["demo", "CoDEx-S", "WN18RR", "classification"])
    parser.add_argument("--split", default="test", choices=["valid", "test"])
    arguments = parser.parse_args()
    print(describe_hardware())
    for case in arguments.cases:
        measure_classification(arguments.split) if case == "classification" else measure_audit(
            case, arguments.split
        )
