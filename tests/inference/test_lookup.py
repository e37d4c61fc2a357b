"""Entity search, an entity's known facts, and predictions from a head or a tail alone."""

import json

import pandas as pd
import pytest

import pygkge
from pygkge.inference.lookup import create_relation_table

ROLES = ["head", "relation", "tail"]
FACTS = [
    ("New_York", "near", "York"),
    ("New_York", "near", "New_York"),
    ("Yorkshire", "near", "New_York"),
    ("Zürich", "near", "New_York"),
    ("Zürich", "twin", "Corkyork"),
    ("http://example.org/york/Leeds", "twin", "Corkyork"),
    ("a.*b", "twin", "Corkyork"),
]


@pytest.fixture(scope="module")
def city_run():
    return pygkge.load(FACTS)


@pytest.fixture(scope="module")
def demo_run(demo):
    return pygkge.load(demo.decode(demo.train))


def get_triples(table):
    return list(table[ROLES].itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("york", ["York", "New_York", "Yorkshire", "Corkyork", "http://example.org/york/Leeds"]),
        ("york new", ["New_York"]),
        (" ZURI", ["Zürich"]),
        ("leeds", ["http://example.org/york/Leeds"]),
        (".*", ["a.*b"]),
        ("yorkshrie", ["Yorkshire"]),
        ("new yrok", ["New_York"]),
        ("qqq", []),
    ],
)
def test_search_orders_matches_by_quality_then_by_fact_count(city_run, query, expected):
    assert city_run.search_entities(query)["entity"].tolist() == expected


def test_an_empty_search_lists_the_entities_with_most_facts(city_run):
    assert city_run.search_entities("", top=2).to_numpy().tolist() == [["New_York", 4], ["Corkyork", 3]]


def test_search_matches_names_and_reports_node_types():
    nodes = pd.DataFrame({"id": ["Gene::1", "Drug::2"], "name": ["BRCA1", "Aspirin"]})
    run = pygkge.load(pygkge.load_graph([("Drug::2", "binds", "Gene::1")], nodes=nodes, split=(0, 0)))
    expected = {"entity": "Gene::1", "entity_name": "BRCA1", "node_type": "Gene", "fact_count": 1}
    assert run.search_entities("brc").to_dict("records") == [expected]
    assert run.get_facts("BRCA1")["head_name"].tolist() == ["Aspirin"]


def test_facts_match_a_scan_of_every_split(model_only_run):
    graph = model_only_run.graph
    triples = [triple for split in (graph.train, graph.valid, graph.test) for triple in graph.decode(split)]
    for entity in ("Rosa Abbott", "Ashford", "chess"):
        expected = sorted(triple for triple in triples if entity in triple[::2])
        assert sorted(get_triples(model_only_run.get_facts(entity))) == expected
        filtered = get_triples(model_only_run.get_facts(entity, "lives_in"))
        assert sorted(filtered) == [triple for triple in expected if triple[1] == "lives_in"]


def test_a_self_loop_is_one_fact(city_run):
    assert sorted(get_triples(city_run.get_facts("New_York"))) == sorted(FACTS[:4])
    (entity,) = city_run.graph.entities.find_matches("New_York")
    assert create_relation_table(city_run.graph, entity).to_numpy().tolist() == [["near", 4]]
    assert create_relation_table(city_run.graph).to_numpy().tolist() == [["near", 4], ["twin", 3]]


def test_an_undirected_edge_is_one_fact():
    run = pygkge.load(pygkge.load_graph([("a", "r", "b"), ("c", "r", "b")], undirected=True, split=(0, 0)))
    assert get_triples(run.get_facts("b")) == [("b", "r", "a"), ("b", "r", "c")]
    assert run.search_entities("b")["fact_count"].tolist() == [2]
    assert create_relation_table(run.graph)["fact_count"].tolist() == [2]


def test_top_truncates_the_largest_relation_first(model_only_run):
    counts = model_only_run.get_facts("Ashford", top=10)["relation"].value_counts().to_dict()
    assert counts == {"lives_in": 6, "based_in": 3, "located_in": 1}


@pytest.mark.parametrize(("role", "entity"), [("head", "Rosa Abbott"), ("tail", "Ashford")])
def test_an_entity_alone_matches_one_query_for_each_relation(demo_run, role, entity):
    tables = [
        demo_run.predict(**{role: entity}, relation=relation, top=30)
        for relation in demo_run.graph.relations.labels
    ]
    expected = pd.concat(tables).nlargest(4, "probability").reset_index(drop=True)
    pd.testing.assert_frame_equal(demo_run.predict(**{role: entity}, top=4), expected, atol=1e-4)


def test_an_entity_alone_takes_the_options_of_predict(demo_run, model_only_run):
    limited = demo_run.predict(head="Rosa Abbott", candidates=["Dunmere"], top=3, explain=True)
    assert limited["tail"].tolist() == ["Dunmere"] * 3
    assert {"paths", "reason"} <= set(limited)
    assert demo_run.predict(head="Rosa Abbott", include_known=True, top=3)["known"].all()
    by_model = model_only_run.predict(tail="Rosa Abbott")
    assert by_model["probability"].is_monotonic_decreasing
    assert by_model["known"].tolist() == [False] * 10


@pytest.mark.parametrize("query", [{"relation": "enjoys"}, {"tail": "chess"}, {}])
def test_omitting_the_probability_changes_no_other_column(demo_run, query):
    arguments = {"head": "Rosa Abbott", "explain": True, **query}
    expected = demo_run.predict(**arguments).drop(columns="probability")
    pd.testing.assert_frame_equal(demo_run.predict(**arguments, probability=False), expected)


@pytest.mark.parametrize("arguments", [{}, {"relation": "near"}, {"head": "York", "queries": FACTS}])
def test_other_argument_combinations_are_errors(city_run, arguments):
    with pytest.raises(pygkge.PygkgeError, match="head or tail alone"):
        city_run.predict(**arguments)


def test_search_facts_and_predict_commands(cli, model_only_run):
    path = model_only_run.folder
    assert "Rosa Abbott" in cli("search", path, "rosa abb")
    facts = json.loads(cli("facts", path, "Ashford", "--relation", "located_in", "--json"))
    assert facts == [{"head": "Ashford", "relation": "located_in", "tail": "Norland"}]
    assert len(json.loads(cli("predict", path, "--head", "Rosa Abbott", "--top", 3, "--json"))) == 3
    assert "probability" not in cli("predict", path, "--tail", "Ashford", "--no-probability")
    cli("facts", path, "Ashfrd", fails="nearest: 'Ashford'")
