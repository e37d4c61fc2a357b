"""``load_graph``, the generated split and ``graph_stats``."""

import json
import os
import random
from dataclasses import replace

import pytest
import torch

from pygkge.data.datasets.catalog import DATASETS
from pygkge.data.graph import SPLITS
from pygkge.data.load import load_graph
from pygkge.data.stats import graph_stats
from pygkge.errors import PygkgeError


def decode_split(graph, name):
    entity, relation = graph.entities.labels, graph.relations.labels
    return {(entity[h], relation[r], entity[t]) for h, r, t in graph.get_split(name).tolist()}


def generate_triples(entity_count, count):
    rng = random.Random(0)
    return [
        (f"e{rng.randrange(entity_count)}", rng.choice("abc"), f"e{rng.randrange(entity_count)}")
        for _ in range(count)
    ]


def write_split_files(path, **splits):
    path.mkdir(exist_ok=True)
    for name, triples in splits.items():
        (path / f"{name}.txt").write_text("".join("\t".join(triple) + "\n" for triple in triples))
    return path


def test_directory_ids_and_stats(tmp_path, monkeypatch):
    monkeypatch.setenv("PYGKGE_DATA", str(tmp_path))
    path = write_split_files(tmp_path / "Mine", train=["brc", "asb", "brc"], dev=["zra"], test=["brc", "yqa"])
    graph = load_graph("mINE")
    assert (graph.name, graph.dataset) == ("Mine", None)
    assert graph.files == (path / "train.txt", path / "dev.txt", path / "test.txt")
    assert graph.entities.labels == list("bcazy") and graph.relations.labels == list("rsq")
    assert load_graph(graph) is graph
    expected = {
        "entities": 5,
        "relations": 3,
        "triples": 5,
        "duplicates": 1,
        "degree": {"min": 0, "median": 1, "mean": 0.8, "max": 2},
        "unseen_entities": 2,
        "with_unseen_entity": {"valid": 1, "test": 1},
        "also_in_train": {"valid": 0, "test": 1},
    }
    assert expected.items() <= json.loads(json.dumps(graph_stats(graph))).items()


def test_only_the_missing_split_is_generated(tmp_path):
    graph = load_graph(write_split_files(tmp_path, train=generate_triples(50, 500), test=["xay"]))
    assert decode_split(graph, "test") == {("x", "a", "y")} and len(graph.valid) > 40


@pytest.mark.parametrize("entity_count", [40, 1500], ids=["dense", "sparse"])
def test_split_loses_nothing_and_keeps_every_label_in_train(entity_count):
    triples = [*generate_triples(entity_count, 1500), ("e1", "rare", "e2")]
    graph = load_graph(triples)
    train, valid, test = (decode_split(graph, name) for name in SPLITS)
    assert train | valid | test == set(triples) and len(train) + len(valid) + len(test) == len(set(triples))
    assert len(valid) == pytest.approx(len(set(triples)) / 10, abs=2) == len(test)
    assert list(dict.fromkeys(graph.train[:, ::2].flatten().tolist())) == list(range(graph.num_entities))
    assert len(graph.train[:, 1].unique()) == graph.num_relations


def test_split_depends_on_the_seed_and_not_on_row_order():
    triples = generate_triples(50, 500)
    test = decode_split(load_graph(triples), "test")
    assert (
        test
        == decode_split(load_graph(triples[::-1]), "test")
        != decode_split(load_graph(triples, seed=1), "test")
    )


def test_split_settings():
    triples = generate_triples(50, 1000)
    graph = load_graph(triples, split=(0, 0.5), split_relations=["b"])
    assert len(graph.valid) == 0 and len(graph.test) > 140
    assert {relation for _, relation, _ in decode_split(graph, "test")} == {"b"}
    assert decode_split(load_graph(triples, split=(0, 0)), "train") == set(triples)
    assert len(load_graph([(f"leaf{i}", "r", "hub") for i in range(50)]).train) == 50


def test_inverse_triples_are_held_out_together(caplog):
    inverse_by_relation = {"a": "a", "b": "b inverse", "b inverse": "b"}
    triples = generate_triples(100, 1000)
    triples += [(t, inverse_by_relation[r], h) for h, r, t in triples if r in inverse_by_relation]
    graph = load_graph(triples)
    test = decode_split(graph, "test")
    assert {r for _, r, _ in test} == {*inverse_by_relation, "c"}
    assert all((t, inverse_by_relation[r], h) in test for h, r, t in test if r in inverse_by_relation)
    redundancies = {(row["relation"], row["other"], row["kind"]) for row in graph_stats(graph)["mirrors"]}
    assert redundancies == {("a", "a", "symmetric"), ("b", "b inverse", "inverse")}
    load_graph(triples, split_relations=["b"])
    assert "imply each other" in caplog.text


def test_node_types_come_from_prefixes_when_all_labels_have_one():
    triples = [("Gene::1", "r", "Side Effect::a::b"), ("Gene::2", "r", "Gene::1")]
    assert graph_stats(load_graph(triples))["node_types"] == {"Gene": 2, "Side Effect": 1}
    assert load_graph([*triples, ("x", "r", "Gene::1")]).node_types is None


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("wn18r", {}, "did you mean WN18RR"),
        ([], {}, "no triples"),
        ("demo", {"split": (0.5, 0.5)}, "sum below 1"),
        ("demo", {"split": 0.2}, "two fractions"),
        ("demo", {"split_relations": ["lives in"]}, "nearest: 'lives_in'"),
    ],
)
def test_invalid_arguments_raise(source, options, message):
    with pytest.raises(PygkgeError, match=message):
        load_graph(source, **options)


def test_invalid_directories_raise(tmp_path):
    with pytest.raises(PygkgeError, match="no training file"):
        load_graph(write_split_files(tmp_path, test=["arb"]))
    with pytest.raises(PygkgeError, match="holds no triples"):
        load_graph(write_split_files(tmp_path, train=[]))
    with pytest.raises(PygkgeError, match="two train files"):
        load_graph(write_split_files(tmp_path, training=["arb"]))


@pytest.mark.parametrize("dataset", DATASETS, ids=lambda dataset: dataset.name)
def test_catalog_sizes_match_the_data(dataset):
    if dataset.downloads and not (os.environ.get("PYGKGE_DATA") and dataset.is_cached):
        pytest.skip(f"needs {dataset.name} under PYGKGE_DATA")
    graph = load_graph(dataset.name.upper())
    assert graph.dataset == dataset.name
    assert (
        graph.num_entities,
        graph.num_relations,
        *(len(graph.get_split(s)) for s in SPLITS),
    ) == dataset.sizes


def test_demo_is_the_same_under_any_seed():
    assert load_graph("demo", seed=3).test.equal(load_graph("demo").test)


def test_stats_do_not_count_a_test_triple_of_valid_as_in_train(demo):
    graph = replace(demo, test=torch.cat([demo.valid[:9], demo.train[:2]]))
    assert graph_stats(graph)["also_in_train"] == {"valid": 0, "test": 2}
