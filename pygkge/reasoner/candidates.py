"""Candidate generation from the graph's evidence and, optionally, node features and a model."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.evaluation.scorers import ModelScorer, get_chunk_size
from pygkge.reasoner.node_features.source import NodeFeatureSource
from pygkge.reasoner.reranker.model import CandidateBatch
from pygkge.reasoner.sources.graph_evidence import GraphEvidence
from pygkge.reasoner.sources.model import (
    NUM_FEATURES,
    ScorerFeatures,
    ScorerSource,
    compute_normalized_embeddings,
)

MAX_QUERIES_PER_CHUNK = 256


@dataclass(frozen=True, eq=False)
class CandidateGenerator:
    """Retrieves candidates and computes their features, from ``graph.train`` only.

    It runs on the CPU, whichever device the model is on.
    """

    graph: Graph
    evidence: GraphEvidence
    model: ModelScorer | None
    node_sources: tuple[NodeFeatureSource, ...] = field(default=(), kw_only=True)
    device = torch.device("cpu")

    @cached_property
    def scorer_sources(self) -> list[ScorerSource]:
        """The sources that score all entities, in feature order: the node sources, then the model."""
        sources = [scorer for node_source in self.node_sources for scorer in node_source.scorers]
        if self.model:
            sources.append(
                ScorerSource(self.model, compute_normalized_embeddings(self.model.model.node_emb.weight))
            )
        return sources

    def get_feature_slice(self, source: NodeFeatureSource, offset: int) -> slice:
        """Return the feature columns of ``source``, given that the first node source starts at ``offset``."""
        start = offset + NUM_FEATURES * self.scorer_sources.index(source.scorers[0])
        return slice(start, start + NUM_FEATURES * len(source.scorers))

    def split_queries(self, query_count: int) -> list[slice]:
        """Split the queries into chunks, which are smaller if a source scores all entities for each query."""
        size = (
            min(MAX_QUERIES_PER_CHUNK, get_chunk_size(self.graph.num_entities, self.device))
            if self.scorer_sources
            else MAX_QUERIES_PER_CHUNK
        )
        return [slice(start, start + size) for start in range(0, query_count, size)]

    def generate_candidates(
        self, entity: Tensor, relation: Tensor, extra_candidates: Tensor | None = None
    ) -> tuple[CandidateBatch, list[ScorerFeatures]]:
        """Retrieve candidates for the ``[num_queries]`` queries ``(entity, relation, ?)``.

        Args:
            extra_candidates: ``[num_queries, n]`` entities to append to the retrieved ones, padded with -1.

        Returns:
            The candidates with their features, and the all-entity scores of each of ``scorer_sources``.
        """
        evidence = self.evidence
        scorer_features = [
            ScorerFeatures(source, evidence.index, evidence.edges, entity, relation)
            for source in self.scorer_sources
        ]
        return evidence.generate_candidates(
            entity, relation, scorer_features, extra_candidates
        ), scorer_features
