"""Keeps a held-out fact from being scored with itself as evidence, when a run answers from all facts.

A result that includes a held-out fact comes from the training triples alone, and so do the results that a
user would rank it against.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import pandas as pd
import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import AnswerIndex, invert_relation, invert_triples
from pygkge.inference.predictor import Predictor, compute_scores
from pygkge.progress import log


class PredictorRouter:
    """Sends each row of a request to the predictor on all facts, or to the one on the training triples.

    Args:
        graph: The graph with its splits.
        get_predictor: Returns the predictor on the training triples if given ``True``, and else the other.
        is_active: Whether the two differ. If not, no row counts as held out.
    """

    def __init__(self, graph: Graph, get_predictor: Callable[[bool], Predictor], is_active: bool) -> None:
        self.graph, self.get_predictor, self.is_active = graph, get_predictor, is_active

    @cached_property
    def held_out(self) -> AnswerIndex:
        """The facts that only the predictor on all facts has as evidence."""
        graph = self.graph
        triples = torch.cat([graph.get_held_out_triples("valid"), graph.get_held_out_triples("test")])
        return AnswerIndex.build(
            triples if self.is_active else triples[:0], graph.num_entities, graph.num_relations
        )

    def mask_triples(self, triples: Tensor) -> Tensor:
        """Return the mask of the ``[n, 3]`` triples that are held out, or share a query with one that is."""
        is_held_out = self.held_out.contains(*triples.T)
        mask = is_held_out.clone()
        for oriented in (triples, invert_triples(triples, self.graph.num_relations)):
            key = self.held_out.encode_queries(oriented[:, 0], oriented[:, 1])
            mask |= torch.isin(key, key[is_held_out])
        return mask

    def mask_queries(self, queries: Tensor) -> Tensor:
        """Return the mask of the ``[n, 3]`` queries (-1 in one column) that have a held-out answer."""
        (head, relation, tail), relation_count = queries.unbind(1), self.graph.num_relations
        edge_type = invert_relation(relation, relation_count).where(head < 0, relation)
        mask = self.held_out.get_ranges(head.maximum(tail), edge_type)[1] > 0
        rows = relation < 0
        mask[rows] = self.held_out.contains(
            head[rows, None], torch.arange(relation_count), tail[rows, None]
        ).any(1)
        return mask

    def score_triples(self, triples: Tensor) -> Tensor:
        """Return the ``[n]`` scores of ``[n, 3]`` triples."""
        scores = torch.empty(len(triples))
        for predictor, rows in self._partition(self.mask_triples(triples)):
            scores[rows] = compute_scores(predictor.scorer, triples[rows])
        return scores

    def build_table(
        self, ids: Tensor, mask: Tensor, build_part: Callable[[Predictor, Tensor], pd.DataFrame]
    ) -> pd.DataFrame:
        """Join the tables of the rows of ``ids`` inside and outside ``mask``, in the order of ``ids``.

        ``build_part`` returns a table whose ``query`` column indexes the rows that it was given.
        """
        if not mask.any():
            return build_part(self.get_predictor(False), ids)
        parts = []
        for predictor, rows in self._partition(mask):
            part = build_part(predictor, ids[rows])
            parts.append(part.assign(query=rows.numpy()[part["query"].to_numpy()]))
        return pd.concat(parts).sort_values("query", kind="stable", ignore_index=True)

    def _partition(self, mask: Tensor) -> Iterator[tuple[Predictor, Tensor]]:
        """Each predictor that ``mask`` needs, with the indices of its rows."""
        if count := int(mask.sum()):
            log.info("rows that involve held-out facts, and so have only train as evidence: %s", f"{count:,}")
        for is_held_out in mask.unique().tolist():
            yield self.get_predictor(is_held_out), (mask == is_held_out).nonzero()[:, 0]
