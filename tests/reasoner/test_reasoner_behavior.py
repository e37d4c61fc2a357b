"""Queries with known answers on synthetic graphs, with the default settings."""

import random
import string
from dataclasses import replace

import pandas as pd
import pytest

import pygkge

NUM_FAMILIES, NUM_REMOVED = 60, 6
pytestmark = pytest.mark.parametrize("model", ["instant", None], scope="module")


def get_triples(frame):
    return list(frame[["head", "relation", "tail"]].itertuples(index=False, name=None))


def create_family_facts():
    """Couples who live in a town with their two children. Friends are random, and mutual."""
    rng, facts, people = random.Random(0), [], []
    for i in range(NUM_FAMILIES):
        man, woman, son, daughter = family = [f"{role}{i}" for role in ("man", "woman", "son", "daughter")]
        town, people = f"town{rng.randrange(8)}", people + family
        facts += [(person, "lives_in", town) for person in family]
        facts += [(person, "sex", sex) for person, sex in zip(family, ["male", "female"] * 2, strict=True)]
        facts += [(man, "married_to", woman), (woman, "married_to", man)]
        for child in (son, daughter):
            facts += [(man, "father_of", child), (child, "child_of", man)]
            facts += [(woman, "mother_of", child), (child, "child_of", woman)]
    for a, b in (rng.sample(people, 2) for _ in range(150)):
        facts += [(a, "friend_of", b), (b, "friend_of", a)]
    return list(dict.fromkeys(facts))


@pytest.fixture(scope="module")
def family_run(model):
    """A run with some training facts removed but not their inverses, and the removed facts by relation."""
    graph = pygkge.load_graph(create_family_facts())
    removed, used_families = {}, set()
    has_family = {
        head for head, relation, _ in graph.decode(graph.train) if relation in ("child_of", "married_to")
    }
    for fact in random.Random(0).sample(graph.decode(graph.train), len(graph.train)):
        ends = {end.lstrip(string.ascii_letters) for end in fact[::2] if not end.startswith("town")}
        is_implied = fact[1] != "sex" and (fact[1] != "lives_in" or fact[0] in has_family)
        if is_implied and len(removed.setdefault(fact[1], [])) < NUM_REMOVED and not ends & used_families:
            removed[fact[1]].append(fact)
            used_families |= ends
    kept = [fact not in removed.get(fact[1], ()) for fact in graph.decode(graph.train)]
    return pygkge.train(replace(graph, train=graph.train[kept]), model), removed


@pytest.mark.parametrize("relation", ["friend_of", "married_to", "child_of", "mother_of", "lives_in"])
def test_an_implied_fact_ranks_first_in_predict_and_discover(family_run, relation):
    run, removed = family_run
    queries = [(head, relation, None) for head, _, _ in removed[relation]]
    assert get_triples(run.predict(queries=queries, top=1)) == removed[relation]
    discovered = run.discover(relation, top=20)
    assert set(get_triples(discovered[:NUM_REMOVED])) == set(removed[relation])
    assert discovered["probability"].is_monotonic_decreasing
    assert discovered["probability"][:NUM_REMOVED].median() > 0.5


def test_men_and_fathers_are_not_predicted_as_mothers(family_run):
    run, _ = family_run
    likely = run.discover("mother_of", top=50).query("probability > 0.05")
    men = {head for head, _, tail in run.graph.decode(run.graph.train) if tail == "male"}
    assert len(likely) and not men & set(likely["head"])
    fathers = [(h, "mother_of", t) for h, r, t in run.graph.decode(run.graph.train) if r == "father_of"]
    table = run.score_table(fathers, explain=True)
    assert table["probability"].max() < 0.05 and table["objection"].str.len().min() > 0


def test_a_second_answer_to_a_functional_query_is_unlikely(family_run):
    run, _ = family_run
    stated = run.graph.decode(run.graph.train) + run.graph.decode(run.graph.test)
    answered_queries = [(h, r, None) for h, r, _ in stated if r in ("lives_in", "sex")]
    second = run.predict(queries=answered_queries, top=1, explain=True)
    assert second["probability"].max() < 0.1
    assert second["objection"].str.contains("seldom").all()


def test_explanations_are_distinct_or_reported_as_absent(family_run):
    run, removed = family_run
    for head, relation, tail in removed["friend_of"] + removed["married_to"]:
        paths = run.predict(head, relation, top=1, explain=True)["paths"][0]
        assert paths[0]["triples"] == [(tail, relation, head)]
        visited = [frozenset(end for triple in path["triples"] for end in triple[::2]) for path in paths]
        assert len(set(visited)) == len(visited)
    assert (
        "no path or similar entity"
        in run.score_table([("town0", "friend_of", "male")], explain=True)["reason"][0]
    )


def test_answers_satisfy_the_node_type_constraints(model):
    rng = random.Random(0)
    facts = [(f"user::{u}", "buys", f"item::{u % 4 * 5 + rng.randrange(5)}") for u in list(range(60)) * 3]
    nodes = pd.DataFrame({"id": ["user::0", "user::new"]})
    run = pygkge.train(pygkge.load_graph(facts, nodes=nodes), model)
    answers = run.predict("user::new", "buys", top=99)
    assert len(answers) == 20 and answers["tail"].str.startswith("item::").all()
    assert run.score_table([("user::new", "buys", "user::1")])["probability"][0] < 1e-9


@pytest.mark.parametrize("shape", ["tree", "chain", "noise"])
def test_an_unpredictable_graph_gives_low_probabilities(model, shape):
    rng = random.Random(0)
    pairs = {
        "tree": [(i, (i - 1) // 3) for i in range(1, 200)],
        "chain": [(i, i + 1) for i in range(200)],
        "noise": [rng.sample(range(100), 2) for _ in range(700)],
    }[shape]
    run = pygkge.train([(f"n{a}", "to", f"n{b}") for a, b in pairs], model)
    assert run.discover("to", top=1)["probability"][0] < 0.2
    if shape == "noise":
        assert run.metrics["test"]["both"]["mr"] > 40
