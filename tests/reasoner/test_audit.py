from dataclasses import replace

import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import pygkge
from benchmarks.audit_accuracy import FUNCTIONAL_RELATIONS, corrupt_tails
from pygkge.reasoner import audit

COLUMNS = ["head", "relation", "tail"]


def test_corrupted_tails_rank_first_with_the_true_tails_as_replacements(demo):
    facts, corrupted = corrupt_tails(demo, demo.relations.encode(FUNCTIONAL_RELATIONS), seed=0)
    table = pygkge.load(replace(demo, train=facts)).audit(top=10**6)
    assert (
        len(table) == len(facts) + len(demo.valid) + len(demo.test) and table["doubt"].is_monotonic_decreasing
    )
    is_corrupted = table.set_index(COLUMNS).index.isin(demo.decode(corrupted))
    assert roc_auc_score(is_corrupted, table["doubt"]) > 0.985 and is_corrupted[:50].sum() >= 27
    homes = table[is_corrupted & (table["relation"] == "lives_in")]
    assert "head" not in set(homes["replace"]) and "for the replacement" in homes["reason"].iloc[0]
    repaired = set(homes[["head", "relation", "replacement"]].itertuples(index=False, name=None))
    assert len(repaired & set(demo.decode(demo.train))) >= 0.8 * len(homes) > 0


def test_an_error_that_a_model_has_memorized_is_still_found(demo):
    facts = demo.decode(demo.train)
    head, _, language = next(fact for fact in facts if fact[1:] == ("speaks", "Norlandic"))
    graph = pygkge.load_graph([*facts, (head, "speaks", "Estish")], split=(0, 0))
    first = pygkge.train(graph, "complex", epochs=2, dim=16).audit("speaks", top=1).iloc[0]
    assert list(first[[*COLUMNS, "replacement"]]) == [head, "speaks", "Estish", language]
    assert "seldom a second" in first["reason"] and first["probability"] < 0.05


def test_no_fact_is_scored_with_itself_or_its_inverse_as_evidence(path_run, monkeypatch):
    score_fold, scored = audit._score_fold, []

    def assert_masked_and_score(reduced, graph, cardinality, facts, prior):
        index = reduced.graph.adjacency
        assert (
            reduced.model is None
            and not index.contains(*facts.T).any() | index.contains(*facts.flip(1).T).any()
        )
        scored.append(facts)
        return score_fold(reduced, graph, cardinality, facts, prior)

    monkeypatch.setattr(audit, "_score_fold", assert_masked_and_score)
    table = path_run.audit("married_to", top=999)
    assert len(torch.cat(scored).unique(dim=0)) == len(table) == 144


@pytest.mark.parametrize("facts", [[("a", "r", "b")], [("a", "r", "a"), ("b", "r", "c"), ("c", "s", "d")]])
def test_every_analysis_runs_on_a_tiny_graph(facts, cli):
    pd.DataFrame(facts, columns=COLUMNS).to_csv("tiny.csv", index=False)
    run = pygkge.load("tiny.csv")
    table = run.audit()
    assert sorted(table[COLUMNS].itertuples(index=False, name=None)) == facts and table["doubt"].notna().all()
    assert run.rules().empty and run.similar("a").empty and not run.discover()["known"].any()
    for command in (["audit"], ["rules"], ["similar", "a"], ["report"]):
        assert cli(command[0], "tiny.csv", *command[1:])
