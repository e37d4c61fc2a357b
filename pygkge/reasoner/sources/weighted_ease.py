"""EASE (Steck 2019) on the head-by-tail matrix of each large many-to-many relation.

``SimilarityIndex`` fits a local approximation. On ratings the global solution is more accurate.
"""

import numpy as np
lazy from scipy import sparse

from pygkge.reasoner.sources.base import CandidateProposal, create_padding
from pygkge.reasoner.sources.csr_arrays import CsrArrays

MAX_RELATIONS = 4
MIN_EDGES, MIN_MEAN_DEGREE = 1000, 3
MAX_BASIS_ROWS = 1500
"""The regression is solved in its dual form, over at most this many of the rows with the most edges."""
RIDGE_PER_ROW_NORM = 20
FEATURE_COUNT = 3
INITIAL_LOGIT_WEIGHTS = (0.0, 0.0, 1.0)
"""Each feature's logit weight before fitting. A short fit from zero gives EASE too little weight."""


class EaseModel:
    """Scores ``X B`` of a sparse ``[entities, entities]`` matrix ``X``, where ``B`` is never built.

    With basis rows ``S``, ``B = S' (S S' + ridge)^-1 S``, and each column is divided by one minus its
    diagonal entry, which is EASE's zero-diagonal constraint.
    """

    def __init__(self, matrix: sparse.csr_array) -> None:
        degree = np.diff(matrix.indptr)
        rows = np.argsort(-degree, kind="stable")[: min(MAX_BASIS_ROWS, np.count_nonzero(degree))]
        self.matrix, self.basis = matrix, matrix[rows]
        self.basis_columns = self.basis.T.tocsr()
        gram = (self.basis @ self.basis_columns).toarray()
        self.ridge = RIDGE_PER_ROW_NORM * np.sqrt(degree[rows].mean())
        self.gram_inverse = np.linalg.inv(gram + np.float32(self.ridge) * np.eye(len(rows), dtype=np.float32))
        blocks = (self.basis_columns[start : start + 4096] for start in range(0, matrix.shape[1], 4096))
        diagonal = np.concatenate([block.multiply(block @ self.gram_inverse).sum(1) for block in blocks])
        self.column_scale = 1 / (1 - diagonal).clip(min=0.01)

    def score_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the ``[len(rows), entities]`` scores of the given rows."""
        coefficients = self.gram_inverse @ (self.matrix[rows] @ self.basis_columns).toarray().T
        return (self.basis_columns @ coefficients).T * self.column_scale

    def score_columns(self, columns: np.ndarray) -> np.ndarray:
        """Return the ``[len(columns), entities]`` scores of the given columns."""
        coefficients = (self.basis_columns[columns] @ self.gram_inverse).T
        return (self.matrix @ (self.basis_columns @ coefficients)).T * self.column_scale[columns, None]


class EaseFeatures:
    """A source that proposes and describes candidates by their EASE score. Other relations get zeros.

    ``values`` has the matrix entry of each edge, in the order of ``edges.neighbor``.
    """

    def __init__(self, edges: CsrArrays, values: np.ndarray) -> None:
        self.edges, group_size = edges, np.diff(edges.edge_ptr)
        source, edge_type = (np.repeat(ids, group_size) for ids in (edges.group_entity, edges.group_relation))
        edge_counts = np.bincount(edge_type, minlength=edges.num_edge_types)
        row_counts = np.bincount(edges.group_relation, minlength=edges.num_edge_types)
        self.models: dict[int, EaseModel] = {}
        """By the edge type, of a relation and its inverse, that has fewer rows."""
        for relation in np.argsort(-edge_counts[: edges.num_edge_types // 2], kind="stable").tolist():
            forward, backward = sorted(
                (relation, edges.invert_edge_type(relation)), key=row_counts.__getitem__
            )
            is_dense = edge_counts[relation] >= max(MIN_EDGES, MIN_MEAN_DEGREE * row_counts[backward])
            if is_dense and len(self.models) < MAX_RELATIONS:
                mask = edge_type == forward
                entries = values[mask], (source[mask], edges.neighbor[mask])
                self.models[forward] = EaseModel(sparse.csr_array(entries, (edges.num_entities,) * 2))

    def propose_candidates(
        self, entity: np.ndarray, relation: np.ndarray, num_candidates: int
    ) -> CandidateProposal:
        proposed = create_padding(len(entity), num_candidates if self.models else 0)
        scores: dict[int, np.ndarray] = {}
        for edge_type, model in self.models.items():
            inverse_type = self.edges.invert_edge_type(edge_type)
            for query_type, score in ((edge_type, model.score_rows), (inverse_type, model.score_columns)):
                if len(rows := np.flatnonzero(relation == query_type)):
                    scores.update(zip(rows.tolist(), score(entity[rows]), strict=True))
        for row, row_scores in scores.items():
            row_scores[self.edges.get_answers(entity[row], relation[row])] = 0
            row_scores[entity[row]] = 0
            best = np.argpartition(-row_scores, num_candidates - 1)[:num_candidates]
            best = best[np.argsort(-row_scores[best], kind="stable")]
            proposed[row] = np.where(row_scores[best] > 0, best, -1)

        def compute_features(candidates: np.ndarray) -> np.ndarray:
            out = np.zeros((*candidates.shape, FEATURE_COUNT), np.float32)
            for row, row_scores in scores.items():
                score = row_scores[candidates[row]]
                # The reranker reads log1p of each feature, so the exponentials reach it as linear terms.
                relative = (score / max(row_scores.max(), 1e-6)).clip(min=-1)
                out[row] = np.stack([100 * score, np.expm1(5 * score.clip(0, 2)), np.expm1(3 * relative)], 1)
            return out

        return CandidateProposal(proposed, compute_features)
