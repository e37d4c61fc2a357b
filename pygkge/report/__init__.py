"""A self-contained HTML report of a run."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2
import torch

from pygkge.data.graph import SPLITS
from pygkge.data.split import shuffle_with_fixed_seed
from pygkge.files import write_output_file
from pygkge.inference.audit import audit_facts
from pygkge.inference.discover import discover_facts
from pygkge.inference.explanations import build_explanation_columns
from pygkge.inference.export import to_records
from pygkge.inference.predictor import decode_triples
from pygkge.reasoner.fit import fit_reasoner
from pygkge.report import drawing
from pygkge.report.reliability import compute_reliability_curve
from pygkge.runs.load import resolve_run
from pygkge.runs.run import Run

NUM_SAMPLE_QUERIES, NUM_SAMPLE_ANSWERS, NUM_LIST_ROWS = 4, 3, 10
MAX_DISCOVERY_QUERIES, MAX_AUDITED_FACTS = 2000, 5000
"""Limits that keep the report faster than a full ``discover`` or ``audit`` of a large graph."""


def write_report(run: Run | str | os.PathLike[str], path: str | os.PathLike[str]) -> None:
    """Write an HTML file with metrics, learning curves, explained answers, rules, and facts to review.

    Args:
        run: A run, its directory, or a graph's file.
        path: The output file, which is replaced atomically.
    """
    run = resolve_run(run, keep_split=True)
    graph, metrics, all_relations = run.graph, dict(run.metrics), torch.arange(run.graph.num_relations)
    if len(graph.get_held_out_triples("test")) and (
        "test" not in metrics or any(map(len, graph.negatives.values()))
    ):
        metrics["test"] = run.evaluate()
    environment = jinja2.Environment(loader=jinja2.PackageLoader("pygkge", "report"), autoescape=True)
    environment.filters["shorten_iris"] = drawing.shorten_iris
    curves = [
        drawing.compute_curve_layout(run.history, key, title)
        for key, title in (("loss", "Loss"), ("valid_mrr", "Validation MRR"))
    ]
    missing = discover_facts(
        run.predictor, all_relations, NUM_LIST_ROWS, None, run.config.paths, MAX_DISCOVERY_QUERIES
    )
    suspects = audit_facts(run.full_reasoner, all_relations, NUM_LIST_ROWS, MAX_AUDITED_FACTS)
    page = environment.get_template("report.html").render(
        graph=graph,
        split_sizes=[len(graph.drop_reverse_edges(graph.get_split(name))) for name in SPLITS],
        relation_names=dict(zip(graph.relations.labels, graph.relations.shown(all_relations), strict=True)),
        config=asdict(run.config),
        title=run.title,
        metrics=metrics,
        assumption=run.answering_reasoner.calibration.describe_assumption(),
        curves=[curve for curve in curves if curve],
        samples=_predict_sample_queries(run),
        reliability=compute_reliability_curve(run.reasoner),
        rules=to_records(run.rules(top=NUM_LIST_ROWS)),
        missing=to_records(missing),
        suspects=to_records(suspects),
        stands_out=suspects.attrs["stands_out"],
        max_audited_facts=MAX_AUDITED_FACTS,
    )
    write_output_file(
        Path(path).expanduser(), lambda temporary_path: temporary_path.write_text(page, encoding="utf-8")
    )


def _predict_sample_queries(run: Run) -> list[dict[str, Any]]:
    """Return random test queries, each with its top answers that are not training facts."""
    graph, samples = run.graph, []
    test = graph.get_held_out_triples("test")
    if run.config.paths:
        reasoner = run.reasoner
    elif run.merges_splits:  # The evidence of full_reasoner includes the held-out facts.
        reasoner = fit_reasoner(graph, run.config.replace_settings({"paths": True}), None)
    else:
        reasoner = run.full_reasoner
    for triple in shuffle_with_fixed_seed(test if len(test) else graph.train)[:NUM_SAMPLE_QUERIES, None]:
        query = {name: column[0] for name, column in decode_triples(graph, triple).items()}
        training_answers = graph.entities.decode(graph.adjacency.lookup(*triple.T[:2])[1])
        answers = run.predict(
            query["head"],
            query["relation"],
            top=NUM_SAMPLE_ANSWERS + len(training_answers),
            include_known=True,
        )
        answers = answers[~answers["tail"].isin(training_answers)].head(NUM_SAMPLE_ANSWERS)
        answer_triples = triple.repeat(len(answers), 1)
        answer_triples[:, 2] = graph.entities.encode(list(answers["tail"]))
        records = to_records(answers.assign(**build_explanation_columns(reasoner, answer_triples)))
        for record in records:
            record["layout"] = drawing.compute_evidence_layout(graph, record)
        samples.append(query | {"answers": records})
    return samples
