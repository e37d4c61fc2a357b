"""The reasoner after an update of its graph."""

from pathlib import Path

import pandas as pd
import pytest
import torch

import pygkge
from pygkge.reasoner.fit import split_validation

PEOPLE = Path(__file__).parents[2] / "examples" / "people.csv"
NEW_ENTITY_FACTS = [("Zoe", "works_at", "Birchwick School"), ("Zoe", "admires", "Rosa Abbott")]


@pytest.mark.parametrize("trained", [False, True])
def test_an_update_without_training_answers_for_a_new_entity(trained, request, tmp_path):
    old = request.getfixturevalue("path_run") if trained else pygkge.load(PEOPLE)
    pygkge.update(old, NEW_ENTITY_FACTS, epochs=0, out=tmp_path / "new")
    new = pygkge.load(tmp_path / "new")
    assert new.predict("Zoe", "lives_in")["tail"][0] == "Birchwick"
    assert len(new.predict("Rosa Abbott", "admires")) == 10
    if trained:
        assert new.model.node_emb.weight[:-1].equal(old.model.node_emb.weight)


def test_an_update_moves_held_out_inverses_of_new_facts_to_train():
    rng = torch.Generator().manual_seed(0)
    pairs = [(f"n{a}", f"n{b}") for a, b in torch.randint(100, (600, 2), generator=rng).tolist()]
    old = pygkge.train([(a, "teaches", b) for a, b in pairs], "instant")
    new = pygkge.update(old, [(b, "taught_by", a) for a, b in pairs[:550]])
    assert 0 < len(new.graph.test) < len(old.graph.test) / 3
    assert new.evaluate()["both"]["mrr"] < 0.4


def test_validation_ranks_the_same_unfitted_triples_after_an_update(model_only_run):
    run = pygkge.add_paths(model_only_run, path_hops=1, path_shortlist=4)
    fitted, holdout = split_validation(run.graph)
    new = pygkge.update(run, remove=run.graph.decode(fitted[:1]), epochs=0)
    ranked = new.evaluate("valid", ranks=True)["ranks"]
    assert list(ranked.iloc[:, :3].itertuples(index=False, name=None)) == run.graph.decode(holdout)


def test_an_update_renames_nodes_and_an_untyped_node_matches_any_type():
    facts = [(f"u{u}", "buys", f"i{(u + k) % 9}") for u in range(30) for k in (0, 1)]
    ids = sorted({end for fact in facts for end in fact[::2]})
    nodes = pd.DataFrame({"id": ids, "name": [i.upper() for i in ids], "type": [i[0] for i in ids]})
    run = pygkge.update(pygkge.load(pygkge.load_graph(facts, nodes=nodes)), nodes=pd.DataFrame({"id": ["x"]}))
    assert "x" in set(run.predict("u0", "buys", top=99)["tail"])
    assert run.predict("x", "buys")["probability"].min() > 1e-9
    rows = pd.DataFrame({"id": ["x", "u0"], "name": ["X", "Ada"], "type": ["u", "u"]})
    answers = pygkge.update(run, nodes=rows).predict("Ada", "buys", top=99)
    assert len(answers) == 7 and "x" not in set(answers["tail"])
