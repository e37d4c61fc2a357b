"""Undirected, weighted and timestamped edges in runs, commands and updates."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import pygkge
from pygkge.data.graph import SPLITS
from pygkge.reasoner.fit import split_validation


def create_edges(node_count=36):
    """Four dense communities, each edge once, with a weight and a day."""
    rng = np.random.default_rng(0)
    pairs = [(a, b) for a in range(node_count) for b in range(a) if a % 4 == b % 4 and rng.random() < 0.7]
    frame = pd.DataFrame([(f"n{a}", f"n{b}") for a, b in pairs], columns=["source", "target"])
    return frame.assign(stars=rng.integers(1, 6, len(frame)), day=rng.permutation(len(frame)))


def get_pairs(table):
    return [frozenset(pair) for pair in zip(table["head"], table["tail"], strict=True)]


def get_facts(graph):
    return {fact for name in SPLITS for fact in graph.decode(graph.get_split(name))}


@pytest.fixture(scope="module")
def undirected_run(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("undirected") / "run"
    pygkge.train(pygkge.load_graph(create_edges(), undirected=True), "instant", out=output_directory)
    return pygkge.load(output_directory)


def test_undirected_edge_is_known_both_ways(undirected_run):
    edges = create_edges()
    reverse = [(tail, "linked_to", head) for head, tail in zip(edges["source"], edges["target"], strict=True)]
    assert undirected_run.score_table(reverse)["known"].all()
    known = {frozenset(triple[::2]) for triple in reverse}
    for query in ({"head": "n5"}, {"tail": "n5"}):
        assert known.isdisjoint(get_pairs(undirected_run.predict(relation="linked_to", **query)))


def test_undirected_edge_is_listed_and_counted_once(undirected_run):
    for table in (
        undirected_run.discover(top=30),
        undirected_run.audit(top=500),
        undirected_run.get_facts("n5"),
    ):
        assert len(set(get_pairs(table))) == len(table) > 0
    assert (
        len(undirected_run.audit(top=500))
        == len(create_edges())
        == pygkge.graph_stats(undirected_run.graph)["triples"]
    )
    metrics = undirected_run.evaluate()
    assert 2 * metrics["triples"] == len(undirected_run.graph.test) and metrics["skipped"] == 0
    assert "leaked" not in metrics and (undirected_run.rules()["length"] > 1).all()


def test_update_adds_and_removes_both_directions(undirected_run):
    head, tail = create_edges().iloc[0, :2]
    run = pygkge.update(
        undirected_run, [("n0", "linked_to", "new"), ("n0", "met", "n1")], remove=[(tail, "linked_to", head)]
    )
    added = {("n0", "linked_to", "new"), ("new", "linked_to", "n0"), ("n0", "met", "n1"), ("n1", "met", "n0")}
    removed = {(head, "linked_to", tail), (tail, "linked_to", head)}
    assert get_facts(run.graph) == get_facts(undirected_run.graph) - removed | added


def test_update_makes_an_old_relation_undirected():
    old = [("a", "knows", "b"), ("a", "pays", "c")]
    run = pygkge.update(pygkge.load(old), [("b", "pays", "c")], undirected=["knows"])
    assert get_facts(run.graph) == {*old, ("b", "knows", "a"), ("b", "pays", "c")}
    with pytest.raises(pygkge.PygkgeError, match="unknown relation 'nows'"):
        pygkge.update(pygkge.load(old), [("b", "pays", "c")], undirected=["nows"])


def test_commands_save_the_options_and_update_inherits_them(cli):
    create_edges().to_csv("edges.csv", index=False)
    options = ("--undirected", "--weight", "stars", "--min-weight", 2, "--time", "day")
    cli("train", "--dataset", "edges.csv", *options, "--model", "instant", "--out", "run")
    new = pd.DataFrame({"source": ["n0", "n0"], "target": ["n1", "n2"], "stars": [5, 1], "day": [900, 901]})
    new.to_csv("new.csv", index=False)
    cli("update", "run", "--dataset", "new.csv", "--out", "updated")
    old, graph = (pygkge.load(name).graph for name in ("run", "updated"))
    assert get_facts(graph) - get_facts(old) == {("n0", "linked_to", "n1"), ("n1", "linked_to", "n0")}
    train, valid, test = (graph.get_edge_values("time", graph.get_split(name)) for name in SPLITS)
    assert train.max() < valid.min() and valid.max() < test.min() and test.max() == 900
    assert graph.get_edge_values("weight", graph.test).min() >= 2
    assert json.loads(cli("evaluate", "run", "--triples", "new.csv", "--json"))["triples"]["triples"] == 1
    assert (
        json.loads(cli("stats", "edges.csv", *options, "--json"))["triples"]
        == (create_edges()["stars"] >= 2).sum()
    )
    cli("predict", "run", "--head", "n0", "--min-weight", 3, fails="a run keeps its own edges")


def test_ratings_are_queried_and_updated_by_untyped_ids(cli):
    rows = [
        (user, movie, 4 + movie % 2) for user in range(1, 9) for movie in range(1, 9) if (user + movie) % 3
    ]
    pd.DataFrame(rows, columns=["userId", "movieId", "rating"]).to_csv("ratings.csv", index=False)
    pd.DataFrame({"movieId": range(1, 9), "title": list("ABCDEFGH")}).to_csv("movies.csv", index=False)
    source = ("ratings.csv", "--nodes", "movies.csv", "--weight", "rating")
    answers = json.loads(cli("predict", *source, "--head", 1, "--json"))
    assert {answer["tail_name"] for answer in answers} == {"B", "E", "H"}
    pd.DataFrame({"userId": [20], "movieId": [3], "rating": [5]}).to_csv("new.csv", index=False)
    cli("update", *source[:1], *source[3:], "--dataset", "new.csv", "--out", "updated")
    assert ("user::20", "linked_to", "movie::3") in get_facts(pygkge.load("updated").graph)
    cli("update", "updated", "--remove", "new.csv", "--out", "restored")
    assert "user::20" not in pygkge.load("restored").graph.entities.labels


def test_removal_that_renumbers_entities_keeps_the_weights():
    frame = pd.DataFrame({"head": list("acd"), "relation": list("xyy"), "tail": list("bde"), "w": [1, 2, 3]})
    graph = pygkge.update(
        pygkge.load_graph(frame, weight="w", undirected=["y"]), remove=[("a", "x", "b")]
    ).graph
    assert graph.undirected_relations == (0,) and graph.relations.labels == ["y"]
    weights = dict(
        zip(graph.decode(graph.train), graph.get_edge_values("weight", graph.train).tolist(), strict=True)
    )
    assert weights == {("c", "y", "d"): 2, ("d", "y", "c"): 2, ("d", "y", "e"): 3, ("e", "y", "d"): 3}


def test_leaked_triples_are_recorded_with_the_metrics():
    edges = create_edges()
    train = edges[["source", "target"]]
    held_out = train.set_axis(["target", "source"], axis=1)
    run = pygkge.train({"train": train, "valid": held_out[:5], "test": held_out[5:25]}, "instant")
    assert run.metrics["test"]["leaked"] == 20


def test_both_directions_have_one_probability(undirected_run):
    pairs = [("n0", "linked_to", f"n{i}") for i in range(1, 20)]
    tables = (undirected_run.score_table(rows) for rows in (pairs, [pair[::-1] for pair in pairs]))
    torch.testing.assert_close(*(torch.tensor(table["probability"].to_numpy()) for table in tables))


def test_fact_that_is_removed_and_added_takes_its_new_attributes():
    edges = create_edges()
    graph = pygkge.load_graph(edges, undirected=True, weight="stars", time="day")
    row = edges[edges["day"] == 0].assign(stars=0.5, day=7)
    graph = pygkge.update(graph, row, remove=row).graph
    is_corrected = graph.get_edge_values("weight", graph.train) == 0.5
    assert graph.get_edge_values("time", graph.train[is_corrected]).tolist() == [7, 7]


def test_default_split_of_an_added_graph_is_ignored(undirected_run):
    additions = pygkge.load_graph(create_edges().replace("n", "m", regex=True), like=undirected_run.graph)
    assert len(additions.test)
    run = pygkge.update(undirected_run, additions)
    assert run.config.all_facts and run.graph.test.equal(undirected_run.graph.test)
    assert get_facts(additions) <= set(run.graph.decode(run.graph.train))


def test_compare_and_tune_do_not_reuse_results_without_weights(tmp_path):
    plain, weighted = pygkge.load_graph(create_edges()), pygkge.load_graph(create_edges(), weight="stars")
    settings = {"epochs": 1, "dim": 8}
    for execute in (
        lambda graph: pygkge.compare(graph, "distmult", seeds=1, out=tmp_path, **settings),
        lambda graph: pygkge.tune(graph, model="distmult", trials=1, out=tmp_path / "study", **settings),
    ):
        for _ in range(2):
            execute(weighted)
        with pytest.raises(pygkge.PygkgeError, match="other data or settings"):
            execute(plain)


def test_both_directions_of_a_validation_edge_are_fitted_or_held_out_together():
    graph = pygkge.load_graph(create_edges(node_count=120), undirected=True)
    fitted, holdout = ({tuple(row) for row in part.tolist()} for part in split_validation(graph))
    assert fitted and holdout
    assert fitted | holdout == {tuple(row) for row in graph.valid.tolist()}
    assert all(row[::-1] in holdout for row in holdout)


def test_a_weighted_run_scores_a_table_in_its_own_layout():
    edges = create_edges()[["source", "target", "stars"]]
    run = pygkge.train(pygkge.load_graph(edges, weight="stars"), "distmult", dim=8, epochs=1)
    expected = run.score([(head, "linked_to", tail) for head, tail, _ in edges.to_numpy()])
    np.testing.assert_array_equal(run.score(edges), expected)


def test_update_refuses_edge_options_without_new_facts(undirected_run):
    with pytest.raises(pygkge.PygkgeError, match="apply to new facts"):
        pygkge.update(undirected_run, remove=create_edges()[["source", "target"]][:1], weight="stars")
