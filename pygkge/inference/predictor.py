"""Scoring by id, and conversion of scored triples to tables."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import canonicalize_triples
from pygkge.errors import PygkgeError
from pygkge.evaluation.scorers import TripleScorer
from pygkge.inference.explanations import build_explanation_columns
from pygkge.reasoner.reasoner import Reasoner


def compute_scores(scorer: TripleScorer, triples: Tensor) -> Tensor:
    """Return the ``[n]`` scores of ``[n, 3]`` triples, on the CPU."""
    return scorer.score_triples(triples.to(scorer.device)).cpu() if len(triples) else torch.empty(0)


def decode_triples(graph: Graph, triples: Tensor) -> dict[str, Any]:
    """Return the label columns of ``[n, 3]`` triples, then ``head_name`` etc. if the graph has names."""
    roles = list(zip(graph.vocabularies.items(), triples.T, strict=True))
    names = {f"{role}_name": vocabulary.shown(ids) for (role, vocabulary), ids in roles if vocabulary.names}
    return {role: vocabulary.decode(ids) for (role, vocabulary), ids in roles} | names


@dataclass(frozen=True)
class Predictor:
    """Ranks by ``scorer``, which may be ``reasoner``; probabilities and evidence come from ``reasoner``.

    Inputs and results are on the CPU.
    """

    graph: Graph
    scorer: TripleScorer
    reasoner: Reasoner
    has_probability: bool = True
    """Whether tables have the column ``probability``, which costs one reverse query for each row."""

    def score_queries(self, entity: Tensor, relation: Tensor) -> Tensor:
        """Return the ``[n, num_entities]`` scores of ``n`` queries."""
        return self.scorer(entity.to(self.scorer.device), relation.to(self.scorer.device)).cpu()

    def create_table(
        self,
        oriented: Tensor,
        scores: Tensor,
        explain: bool,
        log_odds: Tensor | None = None,
        **columns: Tensor,
    ) -> pd.DataFrame:
        """Return the result table of ``n`` scored triples.

        Args:
            oriented: ``[n, 3]`` rows of (entity, edge type, answer).
            log_odds: Their calibrated log-odds, if they are already computed.
            columns: Additional ``[n]`` columns.
        """
        if explain and self.scorer is not self.reasoner:
            raise PygkgeError(
                "this run has no path evidence to explain with; add it with: pygkge add-paths RUN"
            )
        graph, triples = self.graph, canonicalize_triples(oriented, self.graph.num_relations)
        numeric_columns = {"score": scores}
        if self.has_probability:
            log_odds = self.reasoner.compute_log_odds(triples) if log_odds is None else log_odds
            numeric_columns["probability"] = log_odds.sigmoid()
        numeric_columns["known"] = graph.known.contains(*triples.T)
        data = decode_triples(graph, triples) | {
            name: values.numpy() for name, values in (numeric_columns | columns).items()
        }
        return pd.DataFrame(data | (build_explanation_columns(self.reasoner, oriented) if explain else {}))
