"""All evidence sources that need no model, and candidate retrieval from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pygkge.config.schema import Config
from pygkge.data.graph import Graph
from pygkge.ops.cpu.jit import map_in_threads
from pygkge.reasoner.reranker.model import CandidateBatch
from pygkge.reasoner.sources.base import Source, create_padding, interleave_candidates
from pygkge.reasoner.sources.csr_arrays import CsrArrays
from pygkge.reasoner.sources.edge_attributes import create_edge_sources
from pygkge.reasoner.sources.knn import KnnFeatures
from pygkge.reasoner.sources.pairs import PairFeatures, Pairs
from pygkge.reasoner.sources.paths import PathFeatures
from pygkge.reasoner.sources.rules import Rules, mine_rules
from pygkge.reasoner.sources.similarity import MAX_SIMILAR, SimilarityIndex, build_similarity_index
from pygkge.reasoner.sources.statistics import StatisticsFeatures

QUERIES_PER_TASK = 16
TensorGroups = dict[str, dict[str, Tensor]]


@dataclass(frozen=True, kw_only=True)
class RetrievalConfig:
    """The limits of candidate retrieval."""

    num_hops: int
    budget: int
    """The maximum number of paths per query and length."""
    num_candidates: int
    use_direct_edges: bool = True
    num_similar: int = MAX_SIMILAR
    """The maximum number of similar entities per entity."""
    seed: int = 0

    @classmethod
    def from_config(cls, config: Config) -> RetrievalConfig:
        """Read the limits from ``config``. A model that ranks alone needs only enough for probabilities."""
        if not config.paths:
            return cls(num_hops=1, budget=1000, num_candidates=32, num_similar=0, seed=config.seed)
        return cls(
            num_hops=config.path_hops,
            budget=config.path_budget,
            num_candidates=2 * config.path_shortlist,
            use_direct_edges=config.path_one_hop,
            seed=config.seed,
        )


class GraphEvidence:
    """The mined rules, the similarity index and the sources of ``graph.train``.

    Args:
        saved: The :meth:`to_tensors` of the same graph, to skip rule mining and the similarity regressions.
    """

    def __init__(self, graph: Graph, config: RetrievalConfig, saved: TensorGroups | None = None) -> None:
        index, node_type = graph.adjacency, graph.node_type
        self.index, self.config = index, config
        self.edges, self.pairs = edges, pairs = CsrArrays.from_index(index), Pairs.from_index(index)
        if saved is None or "rules" not in saved:
            self.rules = mine_rules(edges, config.num_hops, config.budget, config.seed)
            self.similarity_index = build_similarity_index(edges, pairs, config.num_similar)
        else:
            self.rules = Rules(
                saved["rules"]["key"].numpy(), saved["rules"]["counts"].numpy(), edges.num_edge_types
            )
            self.similarity_index = SimilarityIndex(
                *(saved["likeness"][name].numpy() for name in SimilarityIndex._fields)
            )
        self.statistics = StatisticsFeatures(edges, pairs, None if node_type is None else node_type.numpy())
        self.paths = PathFeatures(
            edges,
            self.rules,
            self.statistics.multi_answer_rate,
            config.num_hops,
            config.budget,
            config.use_direct_edges,
        )
        self.sources: list[Source] = [
            self.paths,
            KnnFeatures(edges, self.similarity_index),
            PairFeatures(edges, pairs),
            self.statistics,
        ]
        edge_sources, self.initial_edge_weights = create_edge_sources(graph, edges, self.similarity_index)
        self.sources += edge_sources
        self.edge_feature_count = len(self.initial_edge_weights)
        self.num_candidates = min(config.num_candidates, index.num_entities)

    def to_tensors(self) -> TensorGroups:
        """Return the rules and the similarity index. The group names are stored in runs."""
        arrays = {
            "rules": {"key": self.rules.key, "counts": self.rules.counts},
            "likeness": self.similarity_index._asdict(),
        }
        return {
            group: {name: torch.from_numpy(array) for name, array in named.items()}
            for group, named in arrays.items()
        }

    def generate_candidates(
        self,
        entity: Tensor,
        relation: Tensor,
        extra_sources: Sequence[Source] = (),
        extra_candidates: Tensor | None = None,
    ) -> CandidateBatch:
        """Interleave the sources' proposals for each query, and compute the candidates' features.

        Args:
            extra_sources: Sources to use after the graph's own.
            extra_candidates: ``[num_queries, n]`` entities to append to the retrieved ones, padded with -1.
        """
        sources = [*self.sources, *extra_sources]

        def process_chunk(rows: slice) -> CandidateBatch:
            queries = entity[rows].contiguous().numpy(), relation[rows].contiguous().numpy()
            proposals = [source.propose_candidates(*queries, self.num_candidates) for source in sources]
            proposed = np.stack([p.proposed for p in proposals if p.proposed.shape[1]], 2)
            groups = [create_padding(len(proposed), self.num_candidates)]
            interleave_candidates(self.edges, *queries, proposed.reshape(len(proposed), -1), groups[0])
            if extra_candidates is not None:
                groups.append(extra_candidates[rows].int().contiguous().numpy())
            features = np.hstack(
                [np.dstack([p.compute_features(group) for p in proposals]) for group in groups]
            )
            query_features = np.hstack(
                [self.statistics.compute_query_features(*queries), self.rules.max_confidences[queries[1]]]
            )
            arrays = (
                np.hstack(groups).astype(np.int64),
                _apply_signed_log(features),
                _apply_signed_log(query_features),
            )
            return CandidateBatch(entity[rows], relation[rows], *map(torch.from_numpy, arrays))

        size = min(QUERIES_PER_TASK, -(-len(entity) // torch.get_num_threads()))
        return CandidateBatch.concatenate(
            map_in_threads(process_chunk, [slice(i, i + size) for i in range(0, len(entity), size)])
        )


def _apply_signed_log(values: np.ndarray) -> np.ndarray:
    """Compute ``sign(x) * log(1 + |x|)`` in place."""
    magnitude = np.abs(values)
    magnitude += 1
    return np.copysign(np.log(magnitude, out=magnitude), values, out=values)
