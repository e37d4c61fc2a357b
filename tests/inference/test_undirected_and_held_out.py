"""Explanations, evaluation and the report, on a graph with undirected edges and held-out facts."""

import random
from itertools import combinations

import pandas as pd
import pytest
import torch

import pygkge
from pygkge.inference.explanations import build_explanation_columns
from pygkge.report import _predict_sample_queries, drawing

NEGATIVES = [(f"p{group}_1", "knows", f"p{(group + 1) % 8}_{i}") for group in range(8) for i in (2, 3)]


@pytest.fixture(scope="module")
def run():
    """Eight towns of six people. Most people of one town know each other."""
    rng, facts = random.Random(0), []
    for group in range(8):
        people = [f"p{group}_{i}" for i in range(6)]
        facts += [(first, "knows", second) for first, second in combinations(people, 2) if rng.random() < 0.8]
        facts += [(person, "lives_in", f"t{group}") for person in people]
    graph = pygkge.load_graph(create_labeled_table(facts, NEGATIVES), undirected=["knows"])
    return pygkge.train(graph, "instant", path_hops=2)


def create_labeled_table(positives, negatives):
    rows = [(*triple, True) for triple in positives] + [(*triple, False) for triple in negatives]
    return pd.DataFrame(rows, columns=["head", "relation", "tail", "label"])


def collect_evidence(paths, similarities):
    return {triple for reason in paths + similarities for triple in reason["triples"]}


def test_an_undirected_fact_is_not_its_own_reason(run):
    facts = [fact for fact in run.graph.decode(run.graph.train) if fact[1] == "knows"][:10]
    table = run.score_table(facts, explain=True)
    for fact, paths, similarities in zip(facts, table["paths"], table["look_alikes"], strict=True):
        assert paths and collect_evidence(paths, similarities).isdisjoint({fact, fact[::-1]})


def test_an_audited_fact_is_not_evidence_in_either_direction(run):
    graph, reasoner = run.graph, run.answering_reasoner

    def encode_triple(head, relation, tail):
        head_id, tail_id = graph.entities.encode([head, tail]).tolist()
        return torch.tensor([[head_id, int(graph.relations.encode([relation])), tail_id]])

    (answer,) = run.discover("knows", top=1, explain=True).itertuples()
    fact = next(fact for path in answer.paths for fact in path["triples"] if fact[1] == "knows")
    for audited in (fact, fact[::-1]):
        columns = build_explanation_columns(
            reasoner, encode_triple(answer.head, "knows", answer.tail), encode_triple(*audited)
        )
        evidence = collect_evidence(columns["paths"][0], columns["look_alikes"][0])
        assert evidence and evidence.isdisjoint({fact, fact[::-1]})


def test_classification_counts_an_undirected_negative_once(run):
    assert run.evaluate()["classification"]["false"] == len(NEGATIVES) // 2


def test_a_held_out_fact_that_is_labelled_false_is_not_its_own_evidence(run):
    positives = run.discover("knows", top=5)[["head", "relation", "tail"]].to_numpy()
    table = create_labeled_table(positives, run.graph.decode(run.graph.test))
    train_only = pygkge.train(run.graph, "instant", path_hops=2, all_facts=False)
    expected = train_only.evaluate(triples=table)["classification"]
    assert expected["auroc"] > 0 and run.evaluate(triples=table)["classification"] == expected


def test_the_report_of_a_model_only_run_draws_only_training_facts(run):
    graph = run.graph
    model_run = pygkge.train(graph, "distmult", dim=8, epochs=1)
    assert model_run.merges_splits and not model_run.config.paths
    evidence = {
        triple
        for sample in _predict_sample_queries(model_run)
        for answer in sample["answers"]
        for triple in collect_evidence(answer["paths"], answer["look_alikes"])
    }
    assert evidence and evidence <= set(graph.decode(graph.train))


def test_the_report_counts_an_undirected_edge_once(run, tmp_path):
    pygkge.write_report(run, tmp_path / "page.html")
    count = len({(frozenset(fact[::2]), fact[1]) for fact in run.graph.decode(run.graph.train)})
    assert f"; {count} training" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_only_a_directed_edge_has_an_arrowhead(run):
    path = {"triples": [("p0_0", "knows", "p0_1"), ("p0_1", "lives_in", "t0")], "confidence": 1}
    answer = {"head": "p0_0", "relation": "lives_in", "tail": "t0", "paths": [path], "look_alikes": []}
    layout = drawing.compute_evidence_layout(run.graph, answer)
    assert layout["is_directed"] and [edge["is_directed"] for edge in layout["edges"]] == [False, True]
