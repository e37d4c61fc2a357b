"""Redundant relations, leakage groups and the leakage warning."""

import random
from collections import Counter
from itertools import product

import pytest
import torch

from pygkge.data import redundancy
from pygkge.data.load import load_graph
from pygkge.data.split import compute_leakage_groups
from pygkge.data.stats import graph_stats


def generate_redundant_triples(first, second, is_reversed=True, unpaired_count=0):
    """Link random pairs by one each of ``first`` and ``second``; ``unpaired_count`` by ``second`` only."""
    rng, triples = random.Random(0), []
    for index in range(600 + unpaired_count):
        a, b = f"a{rng.randrange(150)}", f"b{rng.randrange(150)}"
        triples += [(a, rng.choice(first), b)] * (index < 600)
        triples.append((b, rng.choice(second), a) if is_reversed else (a, rng.choice(second), b))
    return triples


REDUNDANT_GRAPHS = {
    "divided inverse": (generate_redundant_triples(["father", "mother"], ["child"]), "implies inverse"),
    "divided on both sides": (
        generate_redundant_triples(["father", "mother"], ["son", "daughter"]),
        "divided inverse",
    ),
    "many parts": (generate_redundant_triples([f"kind{i}" for i in range(20)], ["of"]), "implies inverse"),
    "sub-relation": (
        generate_redundant_triples(["capital_of"], ["city_in"], is_reversed=False, unpaired_count=900),
        "implies",
    ),
    "one-way inverse": (
        generate_redundant_triples(["directs"], ["has_crew"], unpaired_count=900),
        "implies inverse",
    ),
}


@pytest.mark.parametrize(("triples", "redundancy_type"), REDUNDANT_GRAPHS.values(), ids=REDUNDANT_GRAPHS)
def test_no_held_out_triple_has_a_redundant_triple_in_train(triples, redundancy_type):
    graph = load_graph(triples)
    train, held_out = ({frozenset(t[::2]) for t in part.tolist()} for part in (graph.train, graph.test))
    assert len(held_out) > 40 and not train & held_out
    assert {row["kind"] for row in graph_stats(graph)["mirrors"]} == {redundancy_type}
    assert graph.relation_family.equal(torch.arange(graph.num_relations))


def test_relations_that_overlap_by_chance_are_not_grouped():
    sparse = torch.randint(60, (1500, 3)) % torch.tensor([60, 5, 60])
    complete = torch.tensor([(h, 5, t) for h, t in product(range(60), repeat=2)])
    triples = torch.cat([sparse, complete])
    expected = {(min(h, t), r, max(h, t)) for h, r, t in triples.tolist()}
    assert len(compute_leakage_groups(triples, 60, 6).unique()) == len(expected)


def test_holding_out_one_side_of_an_implication_gets_a_warning(caplog):
    load_graph(REDUNDANT_GRAPHS["sub-relation"][0], split_relations=["capital_of"])
    assert "'capital_of' and 'city_in' are partly redundant" in caplog.text


def test_two_way_redundancies_match_a_reference_count(monkeypatch):
    monkeypatch.setattr(redundancy, "_PARALLEL_EDGES_PER_CHUNK", 300)
    base = torch.randint(40, (400, 3)) % torch.tensor([40, 4, 40])
    shifted = base + torch.tensor([0, 4, 0])
    copies = shifted.where(base[:, 1:2] < 2, shifted.flip(1))[torch.rand(400) < 0.75 + base[:, 1] % 2 * 0.2]
    facts = {(h, r, t) for h, r, t in torch.cat([base, copies]).tolist() if h != t}
    size, expected = Counter(r for _, r, _ in facts), {}
    for a, b, redundancy_type in product(range(8), range(8), ("inverse", "duplicate")):
        hit_count = sum(
            ((t, b, h) if redundancy_type == "inverse" else (h, b, t)) in facts for h, r, t in facts if r == a
        )
        if a < b and hit_count >= 0.8 * max(size[a], size[b]):
            expected[a, b, redundancy_type] = hit_count / max(size[a], size[b])
    redundancies = redundancy.find_redundant_relations(torch.tensor(sorted(facts)), 40, 8)
    assert {row[:3]: row.overlap for row in redundancies if row.is_two_way} == expected and len(expected) >= 2


def test_parallel_edge_count_per_relation_is_bounded(monkeypatch):
    expansions, expand = [], redundancy.expand_ranges
    monkeypatch.setattr(redundancy, "_MAX_PARALLEL_EDGES_PER_RELATION", 2_000)
    monkeypatch.setattr(
        redundancy, "expand_ranges", lambda *a: expansions.append(expand(*a)) or expansions[-1]
    )
    triples = torch.tensor([(pair, r, pair + 1) for pair in range(300) for r in range(60)])
    assert len(compute_leakage_groups(triples, 301, 60).unique()) == 300
    assert sum(len(rows) for rows, _ in expansions[1:]) <= 60 * 2_100


def test_own_split_requires_predefined_validation_triples(tmp_path):
    (tmp_path / "train.txt").write_text("a\tr\tb\n")
    (tmp_path / "test.txt").write_text("b\tr\ta\n")
    assert not load_graph(tmp_path).own_split and not load_graph("demo").own_split
    (tmp_path / "valid.txt").write_text("b\tr\tb\n")
    assert load_graph(tmp_path).own_split


def test_leakage_advice_for_a_predefined_split(caplog):
    triples = generate_redundant_triples(["parent"], ["child"])
    load_graph({"train": triples[:-100] + triples[-100::2], "test": triples[-99::2]})
    assert "duplicate in train" in caplog.text and "as one table" in caplog.text


def test_leakage_advice_for_split_relations(caplog):
    load_graph(generate_redundant_triples(["parent"], ["child"]), split_relations=["child"])
    assert "relations to --split-relation" in caplog.text and "as one table" not in caplog.text


def test_leakage_advice_for_a_generated_split(caplog):
    # 79% of "a" is repeated by "b": below MIN_OVERLAP in all triples, but above it without this seed's valid.
    rng = random.Random(0)
    pairs = rng.sample(list(product(map(str, range(20)), map(str, range(20, 40)))), 121)
    triples = [(h, "a", t) for h, t in pairs[:100]] + [(h, "b", t) for h, t in pairs[21:]]
    load_graph(triples, seed=78, split=(0.05, 0.2))
    assert "borderline redundant" in caplog.text and "as one table" not in caplog.text
