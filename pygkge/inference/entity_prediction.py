"""The most probable missing facts of one entity, over all relations."""

import pandas as pd
import torch
from torch import Tensor

from pygkge.data.index import canonicalize_triples, invert_triples
from pygkge.evaluation.scorers import get_chunk_size
from pygkge.inference.predict import check_top, has_held_out_functional_answer, select_top_answers
from pygkge.inference.predictor import Predictor, compute_scores

CANDIDATES_PER_ROW, MIN_CANDIDATES = 3, 60


def predict_for_entity(
    predictor: Predictor,
    entity: int,
    *,
    is_head: bool,
    top: int,
    include_known: bool,
    excluded: Tensor | None,
    explain: bool,
) -> pd.DataFrame:
    """Complete ``(entity, ?, ?)`` if ``is_head``, or else ``(?, ?, entity)``.

    A model's scores of different relations are not comparable, so the reasoner selects the candidates, with
    one query for each relation.

    Args:
        excluded: A ``[num_entities]`` mask of the entities that may not be answers.

    Returns:
        At most ``top`` rows of ``Predictor.create_table``, by descending probability.
    """
    check_top(top)
    graph, reasoner = predictor.graph, predictor.reasoner
    candidate_count = max(MIN_CANDIDATES, CANDIDATES_PER_ROW * top)
    edge_types = torch.arange(graph.num_relations) + (0 if is_head else graph.num_relations)
    chunks = []
    for edge_type in edge_types.split(get_chunk_size(graph.num_entities, reasoner.device)):
        query = torch.full_like(edge_type, entity), edge_type
        _, triples, logits = select_top_answers(
            predictor, *query, reasoner(*query), candidate_count, include_known, excluded
        )
        chunks.append((triples, logits))
    triples, logits = map(torch.cat, zip(*chunks, strict=True))
    is_allowed = reasoner.type_constraints.is_allowed(canonicalize_triples(triples, graph.num_relations))
    if not include_known:
        is_allowed &= ~has_held_out_functional_answer(reasoner, triples)
        is_allowed &= ~has_held_out_functional_answer(reasoner, invert_triples(triples, graph.num_relations))
    triples = triples[is_allowed][logits[is_allowed].argsort(descending=True, stable=True)[:candidate_count]]
    log_odds = reasoner.compute_log_odds(canonicalize_triples(triples, graph.num_relations))
    log_odds, order = log_odds.sort(descending=True, stable=True)
    best = triples[order[:top]]
    return predictor.create_table(best, compute_scores(predictor.scorer, best), explain, log_odds[:top])
