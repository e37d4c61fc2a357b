"""The most probable missing facts of a set of relations."""

import pandas as pd
import torch
from torch import Tensor
lazy from tqdm.auto import tqdm

from pygkge.data.index import canonicalize_triples, invert_triples
from pygkge.evaluation.scorers import get_chunk_size
from pygkge.inference.predict import check_top, has_held_out_functional_answer, select_top_answers
from pygkge.inference.predictor import Predictor, compute_scores
from pygkge.progress import create_progress_bar, log
from pygkge.reasoner.reasoner import Reasoner

MAX_QUERIES = 20_000
MISSING_ANSWER_COVERAGE = 0.995
"""Queries are selected until they cover this fraction of the estimated number of missing answers."""
CANDIDATES_PER_ROW, MIN_POOL_SIZE = 3, 300


def discover_facts(
    predictor: Predictor,
    relations: Tensor,
    top: int,
    excluded: Tensor | None,
    explain: bool,
    max_queries: int = MAX_QUERIES,
) -> pd.DataFrame:
    """Return the ``top`` missing facts of ``relations``, by descending probability.

    Each relation is queried in the direction with fewer answers. The best answers form a candidate pool,
    which is then scored in both directions.

    Args:
        excluded: A ``[num_entities]`` mask of the entities that may not be tails.
        max_queries: The query budget, divided among ``relations`` in proportion to their fact counts.
    """
    check_top(top)
    graph, reasoner = predictor.graph, predictor.reasoner
    fact_counts = graph.train[:, 1].bincount(minlength=graph.num_relations)[relations] + 1
    relation_budgets = (max_queries * fact_counts / fact_counts.sum()).ceil().long()
    budgets = {}
    for relation, budget in zip(relations.tolist(), relation_budgets.tolist(), strict=True):
        budgets[reasoner.select_query_edge_type(relation)] = budget
        if excluded is not None:  # The allowed tails may be among no head's candidates.
            budgets[relation + graph.num_relations] = budget
    query_entities, skipped_count = {}, 0
    for edge_type, budget in sorted(budgets.items()):
        mask = None if edge_type < graph.num_relations else excluded
        query_entities[edge_type], overflow = _select_query_entities(reasoner, edge_type, mask, budget)
        skipped_count += overflow
    if skipped_count > max_queries / 10:
        log.info("skipping %s queries that are less likely to have a missing answer", f"{skipped_count:,}")
    pool_size = max(MIN_POOL_SIZE, CANDIDATES_PER_ROW * top)
    with create_progress_bar("discovering", sum(map(len, query_entities.values())), "query") as bar:
        pools = [
            _collect_candidates(predictor, edge_type, entities, pool_size, excluded, bar)
            for edge_type, entities in query_entities.items()
        ]
    pool, logits = map(torch.cat, zip(*pools, strict=True))
    pool = pool[logits.topk(min(2 * pool_size, len(pool))).indices].unique(dim=0)
    pool = pool[graph.find_distinct_edges(pool)]
    log_odds, order = reasoner.compute_log_odds(pool).sort(descending=True, stable=True)
    best = pool[order[:top]]
    return predictor.create_table(best, compute_scores(predictor.scorer, best), explain, log_odds[:top])


def _collect_candidates(
    predictor: Predictor, edge_type: int, entities: Tensor, pool_size: int, excluded: Tensor | None, bar: tqdm
) -> tuple[Tensor, Tensor]:
    """Return the ``pool_size`` best new triples of the queries ``(entities, edge_type)``, with logits."""
    graph, reasoner = predictor.graph, predictor.reasoner
    excluded_answers = excluded if edge_type < graph.num_relations else None
    pool, logits = graph.train[:0], torch.empty(0)
    chunk_size = get_chunk_size(graph.num_entities, reasoner.device)
    for entity in entities.split(chunk_size) if len(entities) else ():
        queries = entity, torch.full_like(entity, edge_type)
        scores = reasoner(*queries)
        threshold = logits[-1] if len(logits) == pool_size else -torch.inf
        top = min(pool_size, int((scores > threshold).sum(1).max()))
        _, triples, new_logits = select_top_answers(predictor, *queries, scores, top, False, excluded_answers)
        logits, indices = torch.cat([logits, new_logits]).topk(min(pool_size, len(logits) + len(new_logits)))
        pool = torch.cat([pool, triples])[indices]
        bar.update(len(entity))
    is_eligible = ~has_held_out_functional_answer(reasoner, invert_triples(pool, graph.num_relations))
    return canonicalize_triples(pool[is_eligible], graph.num_relations), logits[is_eligible]


def _select_query_entities(
    reasoner: Reasoner, edge_type: int, excluded: Tensor | None, budget: int
) -> tuple[Tensor, int]:
    """Return the entities to query, and the number of useful queries that exceed ``budget``.

    They are up to ``budget`` entities with the most estimated missing answers, and up to ``budget`` for which
    a rule of length one implies a missing answer.
    """
    entities = torch.arange(reasoner.graph.num_entities)
    queries = torch.stack([entities, torch.full_like(entities, edge_type)], 1)
    is_eligible = ~has_held_out_functional_answer(reasoner, queries)
    if excluded is not None:
        is_eligible &= ~excluded
    missing_count = reasoner.estimate_missing_count(*queries.T) * is_eligible
    missing_count, order = missing_count.sort(descending=True, stable=True)
    query_count = int((missing_count.cumsum(0) < MISSING_ANSWER_COVERAGE * missing_count.sum()).sum()) + 1

    implied = reasoner.find_implied_queries(edge_type)
    selected = torch.cat([implied[:budget], order[: min(max(query_count, MIN_POOL_SIZE), budget)]]).unique()
    return selected[is_eligible[selected]], max(query_count - budget, 0)
