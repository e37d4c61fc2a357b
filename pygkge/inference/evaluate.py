"""Evaluation, optionally restricted to given triples, relations or candidates, and triple classification."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import AnswerIndex
from pygkge.data.readers.triples import Table, read_labeled_triples
from pygkge.data.split import shuffle_with_fixed_seed
from pygkge.errors import PygkgeError
from pygkge.evaluation.classification import LabeledScores, compute_classification_metrics
from pygkge.evaluation.metrics import count_overlap, get_evaluation_triples, summarize_ranks
from pygkge.evaluation.ranks import rank_triples
from pygkge.evaluation.scorers import TripleScorer
from pygkge.inference.predict import Names, compute_excluded_mask, encode_relations
from pygkge.inference.predictor import compute_scores, decode_triples
from pygkge.inference.queries import EncodedQueries
from pygkge.progress import log
from pygkge.reasoner.reasoner import Reasoner


def evaluate_scorer(
    scorer: TripleScorer,
    graph: Graph,
    split: str = "test",
    *,
    triples: Table | None = None,
    relations: Names = None,
    candidates: Names = None,
    node_type: str | None = None,
    ranks: bool = False,
    all_facts_scorer: TripleScorer | None = None,
) -> dict[str, Any]:
    """Compute filtered metrics. Arguments that are not listed are those of ``Run.evaluate``.

    Args:
        scorer: Has only the training triples as evidence.
        all_facts_scorer: Replaces ``scorer`` for ``triples``, unless they include a held-out fact.
    """
    ranking_scorer = scorer
    holdout = scorer.get_holdout_triples() if isinstance(scorer, Reasoner) else None
    restriction: dict[str, Any] = {}
    if triples is None:
        positives, negatives = get_evaluation_triples(graph, split), _get_negative_triples(graph, split)
        known = graph.known
        overlap = count_overlap(graph, split, positives)
        if split == "valid" and holdout is not None:
            positives = holdout[graph.build_index("valid").contains(*holdout.T)]
            positives = positives[graph.find_distinct_edges(positives)]
    else:
        positives, negatives, skipped, restriction = _read_evaluation_triples(graph, triples)
        overlap = {"skipped": skipped}
        facts = torch.cat([graph.train, graph.valid, graph.test, graph.add_reverse_edges(positives)])
        known = AnswerIndex.build(facts, graph.num_entities, graph.num_relations)
        has_held_out_fact = graph.known.contains(*torch.cat([positives, negatives]).T).any()
        if all_facts_scorer not in (None, scorer) and has_held_out_fact:
            log.warning("the triples include held-out facts, so only train is evidence for them")
        else:
            ranking_scorer = all_facts_scorer or scorer
    in_validation = graph.build_index("valid").contains(*positives.T).any() and split != "train"
    if triples is not None and in_validation and holdout is not None:
        log.warning("the triples include validation triples, which the reranker was fitted on")

    relation_ids = encode_relations(graph, relations)
    excluded = compute_excluded_mask(graph, candidates, node_type)
    if relations is not None:
        restriction["relations"] = graph.relations.decode(relation_ids)
    if excluded is not None:
        restriction |= {
            "candidates": int((~excluded).sum()),
            **({"node_type": node_type} if node_type else {}),
        }

    def apply_restriction(subset: Tensor) -> Tensor:
        subset = subset[torch.isin(subset[:, 1], relation_ids)]
        return subset if excluded is None else subset[~excluded[subset[:, ::2]].all(1)]

    positives, negatives = apply_restriction(positives), apply_restriction(negatives)
    if len(positives) == 0:
        raise PygkgeError("none of the triples to rank matches the given relations, candidates and node type")
    query_ranks = rank_triples(ranking_scorer, positives, known, excluded=excluded)
    metrics = summarize_ranks(graph, positives, query_ranks) | overlap
    if restriction:
        metrics["restriction"] = restriction | {"queries": int(query_ranks.is_ranked.sum())}
    if len(negatives):
        valid = [
            apply_restriction(graph.drop_reverse_edges(graph.get_held_out_triples("valid"))),
            apply_restriction(_get_negative_triples(graph, "valid")),
        ]
        can_fit_thresholds = all(map(len, valid)) and not in_validation
        metrics["classification"] = compute_classification_metrics(
            _score_labeled_triples(ranking_scorer, [positives, negatives]),
            _score_labeled_triples(scorer, valid) if can_fit_thresholds else None,
        )
    if ranks:
        tail_rank, head_rank = query_ranks.mean.where(query_ranks.is_ranked, torch.nan).view(2, -1).numpy()
        metrics["ranks"] = pd.DataFrame(
            decode_triples(graph, positives) | {"tail_rank": tail_rank, "head_rank": head_rank}
        )
    return metrics


def _get_negative_triples(graph: Graph, split: str) -> Tensor:
    """Return the known negatives of ``split``. An undirected edge has one row.

    The negatives of a single input file are all stored in train. Training never reads them, so valid and test
    each take half.
    """
    negatives = {name: rows[graph.find_distinct_edges(rows)] for name, rows in graph.negatives.items()}
    if split == "train" or len(negatives["valid"]) + len(negatives["test"]):
        return negatives[split]
    return shuffle_with_fixed_seed(negatives["train"])[int(split == "valid") :: 2]


def _read_evaluation_triples(graph: Graph, table: Table) -> tuple[Tensor, Tensor, int, dict[str, Any]]:
    """Return the positives and negatives not in train, the number of those in train, and the row counts."""
    frame = read_labeled_triples(table, options=graph.edge_options)
    encoded = EncodedQueries(graph, frame, "left out")
    is_true = torch.tensor(frame["label"].to_numpy()[encoded.is_known])
    subsets = [
        subset[graph.find_distinct_edges(subset)] for subset in (encoded.ids[is_true], encoded.ids[~is_true])
    ]
    positives, negatives = (subset[~graph.adjacency.contains(*subset.T)] for subset in subsets)
    if len(positives) == 0:
        raise PygkgeError("there is nothing to rank: every row is a training fact or is marked false")
    row_counts = {"rows": len(frame), "unknown_rows": int((~encoded.is_known).sum())}
    return positives, negatives, sum(map(len, subsets)) - len(positives) - len(negatives), row_counts


def _score_labeled_triples(scorer: TripleScorer, positives_and_negatives: Sequence[Tensor]) -> LabeledScores:
    triples = torch.cat(list(positives_and_negatives))
    scores = (
        scorer.compute_log_odds(triples) if isinstance(scorer, Reasoner) else compute_scores(scorer, triples)
    )
    return LabeledScores(triples[:, 1], scores, torch.arange(len(triples)) < len(positives_and_negatives[0]))
