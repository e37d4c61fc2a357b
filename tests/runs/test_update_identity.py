"""An update attaches each fact to the right entity, and forgets an entity with its last fact."""

import pandas as pd
import pytest

import pygkge

TRIPLES = [("10", "cites", "11"), ("11", "cites", "12"), ("12", "cites", "10")]
NODES = pd.DataFrame({"id": ["10", "11", "12"], "name": ["Dune", "1984", "Emma"]})


@pytest.fixture
def named_run():
    return pygkge.load(pygkge.load_graph(TRIPLES, nodes=NODES, split=(0, 0)))


def list_facts(run):
    return set(run.graph.decode(run.graph.train))


def test_a_new_id_that_equals_a_name_is_a_new_entity(named_run, caplog):
    updated = pygkge.update(named_run, [("1984", "cites", "10")])
    assert list_facts(updated) == {*TRIPLES, ("1984", "cites", "10")}
    assert "'1984', the name of '11'" in caplog.text


def test_an_unknown_id_that_equals_a_name_removes_nothing(named_run):
    with pytest.raises(pygkge.PygkgeError, match="nothing to remove"):
        pygkge.update(named_run, remove=[("1984", "cites", "12")])


def test_matches_by_name_are_reported(named_run, caplog):
    updated = pygkge.update(named_run, [("Emma", "cites", "11")], remove=[("Dune", "cites", "11")])
    assert list_facts(updated) == {*TRIPLES[1:], ("12", "cites", "11")}
    assert "'Emma' as '12'" in caplog.text and "'Dune' as '10'" in caplog.text


def test_an_untyped_id_never_matches_an_entity_of_the_wrong_type():
    run = pygkge.load([("User::1", "rated", "Film::7"), ("User::2", "rated", "Film::8")])
    assert ("User::1", "rated", "Film::8") in list_facts(pygkge.update(run, [("1", "rated", "8")]))
    with pytest.raises(pygkge.PygkgeError, match="'Film::7' by name, but no head of 'rated'"):
        pygkge.update(run, [("7", "rated", "8")])


def test_instant_keeps_no_trace_of_an_entity_without_facts(tmp_path):
    secret = [("secret-id", "secret-relation", "10"), ("11", "cites", "secret-id")]
    nodes = pd.DataFrame(
        [("secret-id", "secret-name", "secret-type", "secret-genre", 1), ("isolated", "", "book", "", 2)]
        + [(label, name, "book", f"genre of {name}", int(label)) for label, name in NODES.to_numpy()],
        columns=["id", "name", "type", "genre", "year"],
    )
    graph = pygkge.load_graph(secret + TRIPLES, nodes=nodes, features=["genre", "year"], split=(0, 0))
    pygkge.update(pygkge.load(graph), remove=secret, out=tmp_path)
    assert not [path.name for path in tmp_path.iterdir() if b"secret" in path.read_bytes()]
    run = pygkge.load(tmp_path)
    assert list_facts(run) == set(TRIPLES) and run.graph.entities.labels == ["10", "11", "12", "isolated"]
    attributes = run.graph.attributes
    genres = [attributes.category_values[0][code] for code in attributes.categories[:3, 0]]
    assert genres == [f"genre of {name}" for name in run.graph.entities.names[:3]]
    assert attributes.numbers[:, 0].tolist() == [10, 11, 12, 2]


@pytest.mark.parametrize("suffix", [".nt", ".ttl"])
def test_results_in_rdf_come_back_as_the_same_entities(suffix, tmp_path):
    pytest.importorskip("pyoxigraph")
    labels = ["Rosa Abbott", "AC/DC", "Gene::1", "50%25", "_:b1", "_:0123abcd-4", "urn:pygkge:label/x", "a:b"]
    run = pygkge.load([(label, "is near", "hub") for label in labels])
    results = [("hub", "is near", label) for label in labels]
    pygkge.write_table(pd.DataFrame(results, columns=["head", "relation", "tail"]), tmp_path / f"new{suffix}")
    updated = pygkge.update(run, tmp_path / f"new{suffix}")
    assert updated.graph.entities == run.graph.entities and updated.graph.relations == run.graph.relations
    assert list_facts(updated) == list_facts(run) | set(results)
    assert updated.graph.entities.shown(run.graph.train[:3, 0]) == labels[:3]
