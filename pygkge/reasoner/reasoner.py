"""The reasoner's interface: scores for ranking, calibrated log-odds, and the evidence behind them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.data.index import add_inverse_triples
from pygkge.evaluation.ranks import chunk_by_query
from pygkge.evaluation.scorers import ModelScorer
from pygkge.locking import locked_cached_property
from pygkge.ops.csr import counts_to_ptr, expand_ranges
from pygkge.progress import log
from pygkge.reasoner.candidates import MAX_QUERIES_PER_CHUNK, CandidateGenerator
from pygkge.reasoner.explain import (
    ConflictingTriple,
    Path,
    SimilarityEvidence,
    find_best_paths,
    find_conflicting_triple,
    find_similarity_evidence,
)
from pygkge.reasoner.node_features.source import NodeFeatureSource
from pygkge.reasoner.node_types import TypeConstraints
from pygkge.reasoner.reranker.calibration import Calibration, fit_calibration
from pygkge.reasoner.reranker.calibration_samples import collect_calibration_samples, compute_max_gap_ratio
from pygkge.reasoner.reranker.examples import MISSING_FRACTION
from pygkge.reasoner.reranker.model import PADDING_LOGIT, CandidateBatch, Reranker
from pygkge.reasoner.reranker.stacking import StackedReranker
from pygkge.reasoner.rule_selection import Rule, select_rules
from pygkge.reasoner.screening import find_implied_queries, limit_search
from pygkge.reasoner.sources.csr_arrays import CsrArrays
from pygkge.reasoner.sources.graph_evidence import GraphEvidence, RetrievalConfig, TensorGroups
from pygkge.reasoner.sources.pairs import Pairs
from pygkge.reasoner.sources.similarity import build_similarity_index

KNOWN_LOGIT, IMPOSSIBLE_LOGIT = 30.0, -100.0
"""The log-odds of a training fact, and of a triple that violates its relation's type constraints."""
MAX_EXTRA_CANDIDATES = 128
"""Per row of a batch. A query with more triples to score is split over several rows."""
DEGREE_SMOOTHING = 20
"""Each direction of a triple has the weight ``1 / (degree of its query entity + DEGREE_SMOOTHING)``."""
MIN_DECISIVE_LOGIT_GAIN = 1.0
MAX_FACTS_TO_REMINE = 2000
"""Calibration mines the rules of each fold up to this size. Above it, one fact hardly changes a rule."""


@dataclass(frozen=True, eq=False)
class Reasoner(CandidateGenerator):
    """Retrieves each query's candidates from the evidence, and scores them with a reranker.

    Each reranker stage has the features of the previous stage and adds its own. An edge type is a relation
    id, plus ``graph.num_relations`` for the inverse relation. All tensors are on the CPU.
    """

    reranker: Reranker
    """The first stage, with the features of the graph's edges only."""
    node_reranker: Reranker | None = None
    """The stage that adds the features of ``node_sources``, if there are any."""
    stacking: StackedReranker | None = None
    """The stage that adds the features of ``model``, if there is one."""
    fixed_calibration: Calibration | None = None
    """With ``None``, :attr:`calibration` is fitted when the first probability is requested."""

    @locked_cached_property
    def calibration(self) -> Calibration:
        """Fitted on masked facts of ``graph.train``, without the model, which has memorised them."""
        if self.fixed_calibration:
            return self.fixed_calibration
        if self.stacking and self.stacking.calibration.any():
            return Calibration.create_uniform(self.stacking.calibration)
        graph, identity = self.graph, Calibration.create_uniform()
        keep_rules = len(graph.train) > MAX_FACTS_TO_REMINE
        samples = collect_calibration_samples(
            graph, lambda reduced: self.rebuild(reduced, identity, keep_rules), self.evidence.config.seed
        )
        calibration = fit_calibration(samples, compute_max_gap_ratio(graph))
        log.info("probabilities assume that %s", calibration.describe_assumption())
        return calibration

    def rebuild(self, graph: Graph, calibration: Calibration, keep_rules: bool) -> Reasoner:
        """Return a reasoner with the same ``reranker`` on a ``graph`` with the same entities.

        It has no model and no node features. ``keep_rules`` skips rule mining, which is most of the cost.
        """
        saved_tensors, index = None, graph.adjacency
        if keep_rules:
            similarity_index = build_similarity_index(
                CsrArrays.from_index(index), Pairs.from_index(index), self.evidence.config.num_similar
            )._asdict()
            saved_tensors = self.evidence.to_tensors() | {
                "likeness": {k: torch.from_numpy(v) for k, v in similarity_index.items()}
            }
        evidence = GraphEvidence(graph, self.evidence.config, saved_tensors)
        return Reasoner(graph, evidence, None, self.reranker, fixed_calibration=calibration)

    @property
    def base_reranker(self) -> Reranker:
        """The last stage that does not use the model."""
        return self.node_reranker or self.reranker

    def to_tensors(self) -> TensorGroups:
        """Return the evidence and the rerankers as named groups of tensors."""
        return self.evidence.to_tensors() | self.get_reranker_tensors()

    def get_reranker_tensors(self) -> TensorGroups:
        """Return the tensor groups of all components that were fitted by gradient descent."""
        groups = {
            "mixer": self.reranker.state_dict(),
            **(self.stacking.to_tensors() if self.stacking else {}),
        }
        for source in self.node_sources:
            groups |= source.to_tensors() | {"node_mixer": self.base_reranker.state_dict()}
        return groups

    @classmethod
    def from_tensors(
        cls, graph: Graph, config: RetrievalConfig, model: ModelScorer | None, groups: TensorGroups
    ) -> Reasoner:
        """Invert :meth:`to_tensors`. Evidence missing from ``groups`` is computed, so ``graph`` may grow."""
        rerankers = {
            name: Reranker.from_tensors(groups[name]).copy_padded(2 * graph.num_relations)
            for name in groups
            if "mixer" in name
        }
        stacking = (
            StackedReranker(graph, rerankers["tuned_mixer"], **groups["tuning"])
            if "tuning" in groups
            else None
        )
        parts = (
            GraphEvidence(graph, config, groups),
            model if stacking else None,
            rerankers["mixer"],
            rerankers.get("node_mixer"),
        )
        calibration = Calibration(**groups["calibration"]) if "calibration" in groups else None
        return cls(
            graph, *parts, stacking, calibration, node_sources=NodeFeatureSource.from_tensors(graph, groups)
        )

    def __call__(self, entity: Tensor, relation: Tensor) -> Tensor:
        """Return the ``[n, num_entities]`` uncalibrated logits of ``n`` queries.

        Non-candidates are ordered by the mean log-probability of the model and the node features, or
        without those by the edge type's prior.
        """
        scores = torch.empty(len(entity), self.graph.num_entities + 1)  # The last column receives padding.
        for rows in self.split_queries(len(entity)):
            queries = entity[rows], relation[rows]
            batch, source_features = self.generate_candidates(*queries)
            logits, out = self._rerank(batch), scores[rows]
            if not source_features:
                priors = [
                    self.evidence.statistics.get_prior(edge_type)[0] for edge_type in relation[rows].tolist()
                ]
                np.stack(priors, out=out[:, :-1].numpy())
            else:
                out[:, :-1] = sum(features.log_prob for features in source_features) / len(source_features)
            candidate_columns, known = batch.candidate % out.size(1), self.graph.adjacency.lookup(*queries)
            out.scatter_(1, candidate_columns, -torch.inf)[known] = -torch.inf
            # The best non-candidate ranks just below the candidates' first quartile.
            max_fallback_logit = (
                logits.where(batch.candidate >= 0, torch.nan).nanquantile(0.25, 1, True).nan_to_num() - 1e-3
            )
            out += max_fallback_logit - out[:, :-1].amax(1, keepdim=True).nan_to_num(neginf=0.0)
            out.scatter_(1, candidate_columns, logits)
            if (violation_mask := self.type_constraints.compute_violation_mask(*queries)) is not None:
                out[:, :-1].add_(violation_mask, alpha=IMPOSSIBLE_LOGIT)
            out[known] = KNOWN_LOGIT
        return scores[:, :-1]

    def score_triples(self, triples: Tensor) -> Tensor:
        """Return the ``[n]`` logits that :meth:`__call__` gives the ``[n, 3]`` triples."""
        scores = torch.empty(len(triples))
        for chunk in chunk_by_query(triples, self.graph.adjacency):
            rows = self(chunk.entity, chunk.relation)
            scores[chunk.triple_index] = rows[chunk.row, triples[chunk.triple_index, 2]]
        return scores

    def score_candidates(
        self, entity: Tensor, relation: Tensor, extra_candidates: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the ids and the uncalibrated logits of each query's candidates.

        Both have shape ``[n, num_candidates + k]``: the retrieved candidates, then the ``[n, k]``
        ``extra_candidates``. The id -1 is padding.
        """
        parts = []
        for rows in self.split_queries(len(entity)):
            batch = self.generate_candidates(
                entity[rows], relation[rows], None if extra_candidates is None else extra_candidates[rows]
            )[0]
            parts.append((batch.candidate, self._rerank(batch)))
        candidate, logits = map(torch.cat, zip(*parts, strict=True))
        return candidate, logits

    def screen_candidates(self, entity: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]:
        """Approximate :meth:`score_candidates` with fewer candidates and paths, about four times faster."""
        return replace(self, evidence=limit_search(self.evidence)).score_candidates(entity, relation)

    def find_implied_queries(self, edge_type: int) -> Tensor:
        """Return the entities with an edge that implies an edge of ``edge_type`` which no split has."""
        return find_implied_queries(self.evidence, edge_type, self.graph.known)

    def is_functional(self, edge_type: Tensor) -> Tensor:
        """Return whether the queries of each ``edge_type`` nearly always have at most one answer."""
        return torch.from_numpy(self.evidence.statistics.is_functional)[edge_type]

    def get_multi_answer_rate(self, edge_type: Tensor) -> Tensor:
        """Return, for each ``edge_type``, the fraction of its answered queries that have a second answer."""
        return torch.from_numpy(self.evidence.statistics.multi_answer_rate)[edge_type]

    def select_query_edge_type(self, relation: int) -> int:
        """Return ``relation`` or its inverse, whichever has fewer answers per query."""
        inverse = relation + self.graph.num_relations
        return min(relation, inverse, key=self.evidence.statistics.get_mean_cardinality)

    def estimate_missing_count(self, entity: Tensor, edge_type: Tensor) -> Tensor:
        """Return ``[n]`` positive values, roughly proportional to each query's number of missing answers."""
        counts = self.evidence.statistics.estimate_missing_count(entity.numpy(), edge_type.numpy())
        return torch.from_numpy(counts)

    def get_missing_fraction(self) -> float:
        """Return the fraction of true facts that the probabilities assume to be missing from the graph."""
        return self.calibration.get_missing_fraction() or MISSING_FRACTION

    def get_holdout_triples(self) -> Tensor | None:
        """Return the validation triples that ``stacking`` was not fitted on; ``None`` without that stage."""
        return self.stacking.checked if self.stacking else None

    def get_similar_entities(self, entity: int) -> tuple[Tensor, Tensor]:
        """Return the nearest neighbours of ``entity`` and their cosine similarities, in descending order."""
        index = self.evidence.similarity_index
        entries = slice(index.ptr[entity], index.ptr[entity + 1])
        cosine, order = torch.from_numpy(index.cosine[entries]).sort(descending=True, stable=True)
        similar = torch.from_numpy(index.other[entries]).long()[order]
        return similar[similar >= 0], cosine[similar >= 0]

    def select_rules(self, relations: Tensor) -> Iterator[Rule]:
        """Yield the non-redundant rules of ``relations``, strongest first."""
        return select_rules(self.evidence.rules, relations.numpy(), self.graph.undirected_relations)

    def find_best_paths(self, entity: int, edge_type: int, answers: list[int]) -> list[list[Path]]:
        """Return the paths that support each of the query's ``answers``, the shortest strong one first."""
        return find_best_paths(self.evidence, entity, edge_type, answers)

    def find_similarity_evidence(self, entity: int, edge_type: int, answer: int) -> list[SimilarityEvidence]:
        """Return the similar entities that support the triple, for either of its ends."""
        return find_similarity_evidence(self.evidence, entity, edge_type, answer)

    def find_conflicting_triple(self, entity: int, edge_type: int, answer: int) -> ConflictingTriple | None:
        """Return a training edge that rarely co-occurs with the triple, if there is one."""
        return find_conflicting_triple(self.evidence, entity, edge_type, answer)

    def explain_node_features(self, triples: Tensor) -> list[dict[str, str | None]]:
        """Find the node features whose ablation lowers a logit by more than ``MIN_DECISIVE_LOGIT_GAIN``.

        Returns:
            For each of the ``[n, 3]`` triples, a map from the name of each such source to a description of
            its strongest attribute comparison, if it has one.
        """
        explanations: list[dict[str, str | None]] = [{} for _ in triples]
        reranker, num_candidates = self.base_reranker, self.evidence.num_candidates
        for rows in self.split_queries(len(triples) if self.node_sources else 0):
            chunk = triples[rows]
            batch = self.generate_candidates(chunk[:, 0], chunk[:, 1], chunk[:, 2:])[0]
            logits = reranker.compute_logits(batch, num_candidates)
            for source in self.node_sources:
                ablated = reranker.mask_features(self.get_feature_slice(source, len(self.reranker.mean)))
                gain = (logits - ablated.compute_logits(batch, num_candidates))[:, -1]
                is_decisive = (gain > MIN_DECISIVE_LOGIT_GAIN) & source.describes(chunk[:, ::2]).all(1)
                for row in is_decisive.nonzero()[:, 0].tolist():
                    scorer = source.pair_scorer
                    comparison = scorer.describe_best_comparison(*chunk[row].tolist()) if scorer else None
                    explanations[rows.start + row][source.name] = comparison
        return explanations

    def compute_log_odds(self, triples: Tensor) -> Tensor:
        """Return the ``[n]`` calibrated log-odds that each of the ``[n, 3]`` triples is true.

        The logits of the tail query and the head query are averaged. The query of a high-degree entity is
        less reliable, so it has the lower weight.
        """
        graph, index, triples = self.graph, self.graph.adjacency, self.graph.orient_edges(triples)
        is_loop = (triples[:, 0] == triples[:, 2]) & ~graph.has_self_loop[triples[:, 1]]
        is_known = index.contains(*triples.T)
        needs_scoring = self.type_constraints.is_allowed(triples) & ~is_loop & ~is_known
        directed = add_inverse_triples(triples[needs_scoring], graph.num_relations)
        codes, position = index.encode_triples(*directed.T).unique(return_inverse=True)
        weight = 1 / (index.degree[directed[:, 0]] + DEGREE_SMOOTHING).view(2, -1)
        logits = torch.where(is_known, KNOWN_LOGIT, IMPOSSIBLE_LOGIT)
        directed_logits = self._score_encoded_triples(codes)[position].view(2, -1)
        mean_logits = (directed_logits * weight).sum(0) / weight.sum(0)
        calibrated = self.calibration(mean_logits, triples[needs_scoring, 1])
        logits[needs_scoring] = calibrated.clamp(max=KNOWN_LOGIT - 1)
        return logits

    def _score_encoded_triples(self, codes: Tensor) -> Tensor:
        """Return the logits of sorted triple ``codes``, each scored as an extra candidate of its query."""
        size, logits = self.graph.num_entities, torch.empty(len(codes))
        keys, count = (codes // size).unique_consecutive(return_counts=True)
        query, part = expand_ranges(torch.zeros_like(count), -(-count // MAX_EXTRA_CANDIDATES))
        start = counts_to_ptr(count)[query] + part * MAX_EXTRA_CANDIDATES
        count = (count[query] - part * MAX_EXTRA_CANDIDATES).clamp(max=MAX_EXTRA_CANDIDATES)
        for rows in count.argsort(stable=True).split(MAX_QUERIES_PER_CHUNK) if len(codes) else ():
            row, position = expand_ranges(start[rows], count[rows])
            column = position - start[rows][row]
            extra_candidates = torch.full((len(rows), int(count[rows].max())), -1)
            extra_candidates[row, column] = codes[position] % size
            queries = self.graph.adjacency.decode_keys(keys[query[rows]])
            _, candidate_logits = self.score_candidates(*queries, extra_candidates)
            logits[position] = candidate_logits[row, self.evidence.num_candidates + column]
        return logits

    @cached_property
    def type_constraints(self) -> TypeConstraints:
        """The pairs of node types that each relation connects."""
        return TypeConstraints(self.graph)

    def _rerank(self, batch: CandidateBatch) -> Tensor:
        """Apply the last stage, and :attr:`base_reranker` to the candidates in its fallback mask."""
        num_candidates = self.evidence.num_candidates
        reranker = self.stacking.reranker if self.stacking else self.base_reranker
        logits = reranker.compute_logits(batch, num_candidates)
        if self.stacking:
            fallback_mask = self.stacking.compute_fallback_mask(batch)
            if (rows := fallback_mask.any(1)).any():
                base_logits = self.base_reranker.compute_logits(batch[rows], num_candidates)
                logits[fallback_mask] = base_logits[fallback_mask[rows]]
        return logits.clamp_(PADDING_LOGIT, KNOWN_LOGIT - 1)
