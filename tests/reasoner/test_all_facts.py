"""A run answers from all facts of a single file, and never scores a held-out fact with itself as evidence."""

import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import pygkge
from pygkge.config.resolve import resolve_config
from pygkge.data.merge import move_all_to_train
from pygkge.reasoner import all_facts

COLUMNS = ["head", "relation", "tail"]


def create_noise_facts():
    """Each of 120 people has one random town and some random contacts, so nothing can be predicted."""
    rng = random.Random(0)
    towns = [(f"p{i}", "lives_in", f"t{rng.randrange(30)}") for i in range(120)]
    return towns + [(f"p{i}", "knows", f"p{rng.randrange(120)}") for i in list(range(120)) * 3]


@pytest.fixture(scope="module")
def noise_run(tmp_path_factory):
    return pygkge.train(create_noise_facts(), "instant", path_hops=2, out=tmp_path_factory.mktemp("noise"))


def test_only_an_automatic_split_is_merged_by_default():
    facts = create_noise_facts()
    predefined = pygkge.load_graph({"train": facts[:400], "test": facts[400:]})
    assert resolve_config(pygkge.load_graph(facts), {}).all_facts
    for graph in (predefined, pygkge.load_graph(facts, split=(0.1, 0.1))):
        assert not resolve_config(graph, {}).all_facts
        assert resolve_config(graph, {"all_facts": True}).all_facts


@pytest.mark.parametrize("merges", [False, True])
def test_held_out_facts_of_a_given_split_are_evidence_only_on_request(merges):
    pairs = [(f"a{i}", f"b{i}") for i in range(60)]
    train = [fact for a, b in pairs[1:] for fact in ((a, "teaches", b), (b, "taught_by", a))]
    train += [("a0", "likes", "a1"), ("b0", "likes", "b2")]
    splits = {"train": train, "valid": [("a3", "likes", "a4")], "test": [("a0", "teaches", "b0")]}
    run = pygkge.train(splits, "instant", **({"all_facts": True} if merges else {}))
    paths = run.score_table([("b0", "taught_by", "a0")], explain=True)["paths"][0]
    assert ([("a0", "teaches", "b0")] in [path["triples"] for path in paths]) == merges


def test_answers_equal_those_of_the_unsplit_graph_and_metrics_use_only_train(noise_run):
    graph = noise_run.graph
    new_facts = [(f"p{i}", "knows", "t0") for i in range(20)]
    unsplit = pygkge.train(move_all_to_train(graph), "instant", path_hops=2)
    for run in (noise_run, pygkge.load(noise_run.folder)):
        pd.testing.assert_frame_equal(run.score_table(new_facts), unsplit.score_table(new_facts))
        assert run.evaluate(triples=new_facts)["both"] == unsplit.evaluate(triples=new_facts)["both"]
    train_only = pygkge.train(graph, "instant", path_hops=2, all_facts=False)
    assert noise_run.metrics["test"] == train_only.metrics["test"]
    assert noise_run.evaluate(triples=graph.decode(graph.test))["both"] == noise_run.metrics["test"]["both"]


def test_a_held_out_fact_and_its_competitors_are_scored_from_train_alone(noise_run):
    graph = noise_run.graph
    head, relation, _ = graph.decode(graph.test[:1])[0]
    expected = noise_run.scorer(*graph.test[:1, :2].T)[0].numpy()
    candidates = [(head, relation, tail) for tail in graph.entities.labels]
    np.testing.assert_allclose(noise_run.score(candidates), expected, atol=1e-4)
    answers = noise_run.predict(head, relation, include_known=True, top=graph.num_entities)
    np.testing.assert_allclose(
        answers["score"], expected[graph.entities.encode(list(answers["tail"]))], atol=1e-4
    )
    table = noise_run.score_table(graph.decode(graph.test))
    assert table["known"].all() and table["probability"].max() < 0.5
    entity_answers = noise_run.predict(head=head, include_known=True, top=50)
    certain = set(entity_answers.query("probability > 0.99")[COLUMNS].itertuples(index=False, name=None))
    assert certain <= set(graph.decode(graph.train))


def test_a_mixed_request_keeps_its_row_order(noise_run):
    graph = noise_run.graph
    triples = graph.decode(torch.stack([graph.train[:5], graph.test[:5]], 1).flatten(0, 1))
    assert list(noise_run.score_table(triples)[COLUMNS].itertuples(index=False, name=None)) == triples
    answers = noise_run.predict(queries=[(h, r, None) for h, r, _ in triples], include_known=True, top=1)
    assert list(answers["query"]) == list(range(10)) and list(answers["head"]) == [h for h, _, _ in triples]


def test_a_fine_tuned_reranker_answers_only_if_it_is_significantly_better(demo, monkeypatch):
    run = pygkge.train(demo, "instant")
    good, bad = run.reasoner.reranker, run.reasoner.reranker.mask_features(slice(None))
    selected = all_facts.fit_all_facts_reasoner(demo, run.config, replace(run.reasoner, reranker=bad))
    torch.testing.assert_close(selected.reranker.state_dict(), good.state_dict())
    # With the two rerankers swapped, the fine-tuned one is selected.
    monkeypatch.setattr(type(good), "load_pretrained", lambda _: bad)
    selected = all_facts.fit_all_facts_reasoner(demo, run.config, run.reasoner)
    torch.testing.assert_close(selected.reranker.state_dict(), good.state_dict())


def test_an_update_with_its_own_split_keeps_that_split_out_of_the_evidence(noise_run):
    fact, held_out_fact = ("p0", "likes", "p1"), ("p1", "likes", "p2")
    assert pygkge.update(noise_run, [fact]).merges_splits
    assert not pygkge.update(noise_run, {"train": [fact], "test": [held_out_fact]}).merges_splits


@pytest.mark.parametrize("fact_count", [1, 5, None])
def test_a_source_has_the_ids_of_its_run_and_keeps_its_row_order(fact_count):
    facts = list(dict.fromkeys(create_noise_facts()))[:fact_count]
    source, split = pygkge.load(facts).graph, pygkge.load_graph(facts)
    assert source.entities == split.entities and source.relations == split.relations
    assert source.decode(source.train) == facts
