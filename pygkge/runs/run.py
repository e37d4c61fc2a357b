"""``Run``, which ``train`` and ``load`` return: a graph, its reasoner and any trained model."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from pygkge.config.schema import Config
from pygkge.data.graph import Graph
from pygkge.data.merge import move_all_to_train
from pygkge.data.readers.triples import Table, read_queries, read_triples
from pygkge.errors import PygkgeError
from pygkge.evaluation.scorers import ModelScorer, TripleScorer
from pygkge.inference.audit import audit_facts
from pygkge.inference.discover import discover_facts
from pygkge.inference.entity_prediction import predict_for_entity
from pygkge.inference.evaluate import evaluate_scorer
from pygkge.inference.export import create_embedding_table
from pygkge.inference.held_out import PredictorRouter
from pygkge.inference.lookup import EntitySearchIndex, create_fact_table
from pygkge.inference.predict import Names, compute_excluded_mask, encode_relations, predict_top_k
from pygkge.inference.predictor import Predictor, compute_scores
from pygkge.inference.queries import EncodedQueries
from pygkge.inference.rules import create_rule_table
from pygkge.inference.similar import create_similarity_table
from pygkge.locking import locked_cached_property
from pygkge.progress import log
from pygkge.reasoner.all_facts import fit_all_facts_reasoner
from pygkge.reasoner.fit import fit_reasoner
from pygkge.reasoner.reasoner import Reasoner
from pygkge.reasoner.serialization import collect_tensors, load_all_facts_reasoner, load_reasoner
from pygkge.runs import run_directory
lazy from pygkge.evaluation.bare_models import create_model_scorer
lazy from pygkge.models import Model

# A dataclass evaluates its hints, which would import PyG. An alias stays lazy.
type ModelOrNone = Model | None


@dataclass(eq=False, repr=False)
class Run:
    """Answers queries by entity label or name. A higher score is more likely. Thread-safe."""

    job: run_directory.Job
    model: ModelOrNone
    history: list[dict[str, Any]] = field(default_factory=list)
    metrics: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None
    fitted: run_directory.TensorGroups | None = None
    """Saved reasoner tensors, which are loaded instead of fitting the reasoner."""

    @property
    def config(self) -> Config:
        return self.job.config

    @property
    def graph(self) -> Graph:
        return self.job.graph

    @locked_cached_property
    def model_scorer(self) -> ModelScorer:
        """The model's own scores, without the reasoner."""
        if self.model is None:
            raise PygkgeError(
                "instant has no model, and so no embeddings; train a run without --model instant"
            )
        return create_model_scorer(self.model)

    @locked_cached_property
    def reasoner(self) -> Reasoner:
        """The reasoner on the training triples. It ranks the splits if ``paths`` is set."""
        model = None if self.model is None else self.model_scorer
        if self.fitted:
            return load_reasoner(self.graph, self.config, model, self.fitted)
        if self.folder:
            log.warning(
                "%s is from an earlier release, so its reasoner is fitted again each time that it is opened; "
                "keep one with: pygkge add-paths %s",
                self.folder,
                self.folder,
            )
        return fit_reasoner(self.graph, self.config, model)

    @property
    def merges_splits(self) -> bool:
        """Whether predictions also use the held-out triples as evidence."""
        return self.config.all_facts and len(self.graph.valid) + len(self.graph.test) > 0

    @locked_cached_property
    def answering_reasoner(self) -> Reasoner:
        """The reasoner for predictions and probabilities: on all facts if :attr:`merges_splits`."""
        if not self.merges_splits:
            return self.reasoner
        model = None if self.model is None else self.model_scorer
        saved = load_all_facts_reasoner(self.graph, self.config, model, self.fitted or {})
        return saved or fit_all_facts_reasoner(
            self.graph, self.config, None if model is None else self.reasoner
        )

    @locked_cached_property
    def full_reasoner(self) -> Reasoner:
        """A reasoner with rules and similar entities, which that of a model-only run lacks."""
        if self.config.paths:
            return self.answering_reasoner
        graph = move_all_to_train(self.graph) if self.merges_splits else self.graph
        return fit_reasoner(graph, self.config.replace_settings({"paths": True}), None)

    @property
    def missing_fraction(self) -> float | None:
        """The estimated fraction of the true facts that the evidence lacks, or ``None`` if unknown."""
        return self.answering_reasoner.calibration.get_missing_fraction()

    @locked_cached_property
    def _router(self) -> PredictorRouter:
        def get_predictor(is_held_out: bool) -> Predictor:
            return Predictor(self.graph, self.scorer, self.reasoner) if is_held_out else self.predictor

        return PredictorRouter(self.graph, get_predictor, self.merges_splits)

    @locked_cached_property
    def search_index(self) -> EntitySearchIndex:
        return EntitySearchIndex(self.graph)

    @property
    def scorer(self) -> TripleScorer:
        """The scorer that ranks the splits. Its only evidence is the training triples."""
        return self.reasoner if self.config.paths else self.model_scorer

    @property
    def predictor(self) -> Predictor:
        """The predictor for a user's queries, on the evidence of :attr:`answering_reasoner`."""
        reasoner = self.answering_reasoner
        return Predictor(reasoner.graph, reasoner if self.config.paths else self.model_scorer, reasoner)

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        queries: Table | None = None,
        top: int = 10,
        include_known: bool = False,
        candidates: Names = None,
        node_type: str | None = None,
        explain: bool = False,
        probability: bool = True,
    ) -> pd.DataFrame:
        """Return the ``top`` completions of two of head, relation and tail, or of each row of ``queries``.

        ``head`` or ``tail`` alone gives that entity's likeliest missing facts over all relations.
        Facts of any split are left out unless ``include_known``. ``candidates`` and ``node_type`` limit
        the answers, and ``explain`` adds their reasons. ``probability=False`` omits that column, which
        costs one more query for each answer.
        """
        given = dict(zip(self.graph.vocabularies, (head, relation, tail), strict=True))
        roles = [role for role, label in given.items() if label is not None]
        if (len(roles) == 3 or roles in ([], ["relation"])) if queries is None else roles:
            raise PygkgeError(
                "give exactly two of head, relation and tail; or head or tail alone; or a table of queries"
            )
        encoded = EncodedQueries(
            self.graph, pd.DataFrame([given], dtype=object) if queries is None else read_queries(queries)
        )
        excluded = compute_excluded_mask(self.graph, candidates, node_type)
        if len(roles) == 1:
            entity = int(encoded.ids.max())
            predictor = self._router.get_predictor(
                include_known and bool(self._router.held_out.degree[entity])
            )
            return predict_for_entity(
                replace(predictor, has_probability=probability),
                entity,
                is_head=tail is None,
                top=top,
                include_known=include_known,
                excluded=excluded,
                explain=explain,
            )
        answers = self._router.build_table(
            encoded.ids,
            self._router.mask_queries(encoded.ids) & include_known,
            lambda predictor, ids: predict_top_k(
                replace(predictor, has_probability=probability), ids, top, include_known, excluded, explain
            ),
        )
        if queries is None:
            return answers.drop(columns="query")
        return encoded.insert_blank_rows(answers, answers["query"].to_numpy())

    def score(self, triples: Table) -> np.ndarray:
        """Return the score of each (head, relation, tail), of a list, DataFrame or file; NaN if unknown."""
        encoded = EncodedQueries(self.graph, read_triples(triples, options=self.graph.edge_options))
        scores = np.full(len(encoded.is_known), np.nan, np.float32)
        if self.config.paths:
            scores[encoded.is_known] = self._router.score_triples(encoded.ids).numpy()
        else:  # A model reads only the training triples, so held-out facts need no routing.
            scores[encoded.is_known] = compute_scores(self.model_scorer, encoded.ids).numpy()
        return scores

    def score_table(self, triples: Table, *, explain: bool = False) -> pd.DataFrame:
        """Return each triple with its score, its probability, and whether it is a known fact."""
        encoded = EncodedQueries(self.graph, read_triples(triples, options=self.graph.edge_options))
        table = self._router.build_table(
            encoded.ids,
            self._router.mask_triples(encoded.ids),
            lambda predictor, ids: predictor.create_table(
                ids, compute_scores(predictor.scorer, ids), explain, query=torch.arange(len(ids))
            ),
        )
        return encoded.insert_blank_rows(table.drop(columns="query"), np.arange(len(table)))

    def discover(
        self,
        relation: Names = None,
        *,
        top: int = 100,
        candidates: Names = None,
        node_type: str | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Return the ``top`` most probable triples that are in no split, of ``relation`` or of all."""
        excluded = compute_excluded_mask(self.graph, candidates, node_type)
        return discover_facts(self.predictor, encode_relations(self.graph, relation), top, excluded, explain)

    def audit(self, relation: Names = None, *, top: int = 100) -> pd.DataFrame:
        """Return the ``top`` most anomalous facts, each with a reason and any likelier replacement."""
        return audit_facts(self.full_reasoner, encode_relations(self.graph, relation), top)

    def rules(self, relation: Names = None, *, top: int = 50) -> pd.DataFrame:
        """Return the ``top`` strongest rules that were mined from the run's evidence."""
        return create_rule_table(self.full_reasoner, encode_relations(self.graph, relation), top)

    def similar(
        self, entity: str, *, top: int = 10, candidates: Names = None, node_type: str | None = None
    ) -> pd.DataFrame:
        """Return the ``top`` entities whose edges are most similar to ``entity``'s, with the common ones."""
        entity_id = int(self.graph.entities.encode([entity]))
        excluded = compute_excluded_mask(self.graph, candidates, node_type)
        return create_similarity_table(self.full_reasoner, entity_id, top, excluded)

    def search_entities(self, q: str, *, top: int = 10) -> pd.DataFrame:
        """Return the entities whose name or label contains each word of ``q``, ignoring case and accents."""
        return self.search_index.search(q, top)

    def get_facts(self, entity: str, relation: Names = None, *, top: int | None = None) -> pd.DataFrame:
        """Return at most ``top`` facts of any split that have ``entity`` as head or tail."""
        entity_id = int(self.graph.entities.encode([entity]))
        return create_fact_table(self.graph, entity_id, encode_relations(self.graph, relation), top)

    def embeddings(self, of: str = "entities") -> pd.DataFrame:
        """Return the ``label`` and the vector ``x0, x1, ...`` of all "entities" or all "relations"."""
        entity_vectors, relation_vectors = self.model_scorer.get_embeddings()
        if of == "entities":
            return create_embedding_table(self.graph.entities, entity_vectors)
        if of == "relations":
            return create_embedding_table(self.graph.relations, relation_vectors[: self.graph.num_relations])
        raise PygkgeError(f"the argument 'of' must be 'entities' or 'relations', not {of!r}")

    def evaluate(
        self,
        split: str = "test",
        *,
        paths: bool = True,
        triples: Table | None = None,
        relations: Names = None,
        candidates: Names = None,
        node_type: str | None = None,
        ranks: bool = False,
    ) -> dict[str, Any]:
        """Return filtered metrics. The split "valid" excludes the triples that the reasoner was fitted on.

        Args:
            split: The split to rank.
            paths: If false, rank with the model only.
            triples: A table to rank instead of the split. Its rows may be labelled false. It is ranked with
                the same evidence as predictions, unless it includes a held-out fact.
            relations: Rank only the triples of these relations.
            candidates: Rank among these entities, and only the queries that one of them answers.
            node_type: Likewise, among the entities of this type.
            ranks: Add a DataFrame of each triple's ranks, as "ranks".
        """
        return evaluate_scorer(
            self.scorer if paths else self.model_scorer,
            self.graph,
            split,
            triples=triples,
            relations=relations,
            candidates=candidates,
            node_type=node_type,
            ranks=ranks,
            all_facts_scorer=self.predictor.scorer if paths and triples is not None else None,
        )

    def save(self, out: str | os.PathLike[str]) -> None:
        """Write the run to the new directory ``out``, after fitting any stage that is still lazy."""
        directory = run_directory.RunDirectory(out)
        directory.check_unused()
        reasoner_tensors = fit_remaining_stages(self)
        with directory.lock_for_writing():
            directory.create(self.job, pretrained=True)
            self.finish(directory, reasoner_tensors)

    def finish(
        self, directory: run_directory.RunDirectory, reasoner_tensors: run_directory.TensorGroups
    ) -> None:
        """Write the history, tensors and metrics to a directory created for this run. It fits nothing."""
        weights = {} if self.model is None else {"model": self.model.state_dict()}
        directory.write_history(self.history)
        directory.write_tensors(run_directory.MODEL, weights | reasoner_tensors)
        directory.write_metrics(self.metrics)
        directory.remove(run_directory.CHECKPOINT)
        self.folder = directory.path

    @property
    def title(self) -> str:
        """The components that rank, such as ``conve + paths + text``."""
        has_paths = self.config.paths and self.model is not None
        node_data = self.metrics.get("paths", {}).get("node_data", [])
        return " + ".join([self.config.model, *["paths"] * has_paths, *node_data])

    def __repr__(self) -> str:
        return f"Run({self.title} on {self.graph!r})"


def fit_remaining_stages(run: Run) -> run_directory.TensorGroups:
    """Fit the reasoners and the calibration unless they are cached, and return their tensors for saving.

    The calibration's assumption and its estimate of the missing fraction are added to ``run.metrics``.
    """
    reasoner, answering_reasoner = run.reasoner, run.answering_reasoner
    calibration = answering_reasoner.calibration
    run.metrics["calibrated_against"] = calibration.describe_assumption()
    run.metrics["missing_fraction"] = calibration.get_missing_fraction()
    return collect_tensors(reasoner, answering_reasoner)
