"""Cheap approximate retrieval, to select the queries and candidates that are scored in full."""

import copy

import numpy as np
import torch
from torch import Tensor

from pygkge.data.index import AnswerIndex
from pygkge.reasoner.sources.graph_evidence import GraphEvidence

MAX_CANDIDATES, MAX_PATH_BUDGET = 16, 1000
MIN_IMPLYING_CONFIDENCE = 0.2


def limit_search(evidence: GraphEvidence) -> GraphEvidence:
    """Return a shallow copy limited to ``MAX_CANDIDATES`` and to ``MAX_PATH_BUDGET`` paths per length."""
    limited, paths = copy.copy(evidence), copy.copy(evidence.paths)
    limited.num_candidates = min(MAX_CANDIDATES, limited.num_candidates)
    paths.budget = min(MAX_PATH_BUDGET, paths.budget)
    limited.paths = paths
    limited.sources = [paths if source is evidence.paths else source for source in limited.sources]
    return limited


def find_implied_queries(evidence: GraphEvidence, edge_type: int, known: AnswerIndex) -> Tensor:
    """Return the entities with a direct edge that implies an ``edge_type`` edge absent from ``known``."""
    index = evidence.index
    implying_types = evidence.rules.implying(edge_type, MIN_IMPLYING_CONFIDENCE)
    is_implying = torch.from_numpy(np.isin(evidence.edges.group_relation, implying_types))
    entity, direct_type = index.decode_keys(index.keys[is_implying])
    row, answer = index.lookup(entity, direct_type)
    return entity[row][~known.contains(entity[row], torch.tensor(edge_type), answer)].unique()
