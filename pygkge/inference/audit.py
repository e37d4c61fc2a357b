"""The facts with the highest anomaly scores, with suggested replacements and explanations."""

import math

import pandas as pd
import torch
from torch import Tensor

from pygkge.data.index import AnswerIndex
from pygkge.data.merge import move_all_to_train
from pygkge.errors import PygkgeError
from pygkge.inference.explanations import NO_REASON, build_explanation_columns, format_objection
from pygkge.inference.predict import check_top
from pygkge.inference.predictor import decode_triples
from pygkge.progress import log
from pygkge.reasoner.audit import AuditScores, rebuild_on_graph, score_cross_validated
from pygkge.reasoner.reasoner import Reasoner

MIN_REPLACEMENT_PROBABILITY = 0.02
MAX_EXPLAINED_ROWS = 1000
"""Explaining a row takes several times longer than scoring it."""
MAX_CONTRADICTED_PROBABILITY, MIN_ALTERNATIVE_PROBABILITY, NUM_INSPECTED = 0.05, 0.9, 20
NO_CONTRADICTION_WARNING = (
    "nothing stands out: no fact or likely alternative contradicts the most suspect facts, "
    "so they may be merely unusual"
)


def audit_facts(
    reasoner: Reasoner, relations: Tensor, top: int, max_facts: int | None = None
) -> pd.DataFrame:
    """Return the ``top`` facts of ``relations``, from any split, by descending anomaly score (``doubt``).

    With ``max_facts``, only a sample of that size is scored. The table's ``attrs["stands_out"]`` says whether
    one of the ``NUM_INSPECTED`` most anomalous facts is contradicted.
    """
    check_top(top)
    audit_reasoner = rebuild_on_graph(reasoner, graph := move_all_to_train(reasoner.graph))
    is_selected = torch.isin(graph.train[:, 1], relations)
    is_selected &= (graph.orient_edges(graph.train) == graph.train).all(1)  # An undirected edge is one fact.
    if not is_selected.any():
        raise PygkgeError("the graph has no fact of that relation")
    confirmed = AnswerIndex.build(graph.confirmed, graph.num_entities, graph.num_relations)
    is_selected &= ~confirmed.contains(*graph.train.T)
    if not is_selected.any():
        raise PygkgeError("there is nothing to audit: a review has confirmed every fact of that relation")
    scores = score_cross_validated(audit_reasoner, is_selected, max_facts)
    order = scores.anomaly_score.argsort(descending=True, stable=True)
    most_suspect = AuditScores(*(column[order[:NUM_INSPECTED]] for column in scores))
    if not (stands_out := _is_any_contradicted(audit_reasoner, most_suspect)):
        log.warning(NO_CONTRADICTION_WARNING)
    facts, anomaly_score, log_odds, alternative, alternative_log_odds = (
        column[order[:top]] for column in scores
    )

    is_likelier = alternative_log_odds > log_odds
    is_likelier &= alternative_log_odds.sigmoid() >= MIN_REPLACEMENT_PROBABILITY
    replacement_columns = {
        "replace": [
            "tail" if edge_type < graph.num_relations else "head" for edge_type in alternative[:, 1].tolist()
        ],
        "replacement": graph.entities.decode(alternative[:, 2]),
        **({"replacement_name": graph.entities.shown(alternative[:, 2])} if graph.entities.names else {}),
        "replacement_probability": alternative_log_odds.sigmoid().numpy(),
    }
    replacements = pd.DataFrame(replacement_columns)[is_likelier.numpy()]
    table = pd.DataFrame(
        decode_triples(graph, facts)
        | {"doubt": anomaly_score.numpy(), "probability": log_odds.sigmoid().numpy()}
    )

    reasons = [_get_default_reason(value) for value in log_odds.tolist()]
    rows = is_likelier[:MAX_EXPLAINED_ROWS].nonzero()[:, 0]
    explanations = build_explanation_columns(audit_reasoner, alternative[rows], facts[rows])
    replacement_reasons = dict(zip(rows.tolist(), explanations["reason"], strict=True))
    for row in (log_odds[:MAX_EXPLAINED_ROWS] < 0).nonzero()[:, 0].tolist():
        parts = [format_objection(graph, audit_reasoner.find_conflicting_triple(*facts[row].tolist()))]
        if replacement_reasons.get(row, NO_REASON) != NO_REASON:
            parts.append(f"for the replacement: {replacement_reasons[row]}")
        reasons[row] = "; ".join(filter(None, parts)) or reasons[row]
    table = table.join(replacements).assign(reason=reasons)
    table.attrs["stands_out"] = stands_out
    return table


def _is_any_contradicted(reasoner: Reasoner, scores: AuditScores) -> bool:
    """Whether an unlikely fact conflicts with another fact, or with a likely answer to a functional query."""
    is_unlikely = scores.log_odds.sigmoid() < MAX_CONTRADICTED_PROBABILITY
    is_functional = reasoner.is_functional(scores.alternative[:, 1])
    has_likely_alternative = is_functional & (
        scores.alternative_log_odds.sigmoid() >= MIN_ALTERNATIVE_PROBABILITY
    )
    return bool((is_unlikely & has_likely_alternative).any()) or any(
        reasoner.find_conflicting_triple(*fact) for fact in scores.facts[is_unlikely].tolist()
    )


def _get_default_reason(log_odds: float) -> str:
    if math.isnan(log_odds):
        return "no other fact bears on it"
    return "the other facts support it" if log_odds > 0 else "the other facts do not suggest it"
