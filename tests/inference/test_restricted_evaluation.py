"""Evaluation restricted to given candidates, relations and triples."""

import json

import pandas as pd
import pytest

ROLES = ["head", "relation", "tail"]
TOWNS = ["Ashford", "Birchwick", "Coldharbour", "Dunmere"]


def test_ranks_among_candidates_match_the_order_of_predict(model_only_run):
    metrics = model_only_run.evaluate(relations="lives_in", candidates=TOWNS, ranks=True)
    ranks = metrics["ranks"]
    assert len(ranks) > 5 and ranks["head_rank"].isna().all() and "head" not in metrics
    assert metrics["restriction"] == {"relations": ["lives_in"], "candidates": 4, "queries": len(ranks)}
    for row in ranks.itertuples():
        answers = model_only_run.predict(row.head, row.relation, candidates=TOWNS, include_known=True)
        assert row.tail_rank == 1 + list(answers["tail"]).index(row.tail)
    assert metrics["both"]["mrr"] == pytest.approx((1 / ranks["tail_rank"]).mean())


def test_a_table_is_ranked_like_the_split_that_it_lists(cli, model_only_run):
    graph, standard = model_only_run.graph, model_only_run.evaluate()
    rows = [*graph.decode(graph.test), *graph.decode(graph.train[:2]), ("Nobody", "speaks", "Estish")]
    pd.DataFrame(rows, columns=ROLES).to_csv("own.csv", index=False)
    actual = json.loads(
        cli("evaluate", model_only_run.folder, "--triples", "own.csv", "--json", "--ranks", "r.csv")
    )
    assert actual["triples"]["both"] == standard["both"] and actual["triples"]["skipped"] == 2
    assert actual["triples"]["restriction"]["unknown_rows"] == 1 and "restriction" not in standard
    ranks = pd.read_csv("r.csv")[["tail_rank", "head_rank"]].to_numpy()
    assert (1 / ranks).mean() == pytest.approx(standard["both"]["mrr"])
    assert "not the standard result: only speaks" in cli(
        "evaluate", model_only_run.folder, "--relation", "speaks"
    )
    cli(
        "evaluate", model_only_run.folder, "--relation", "speaks", "--candidate", "chess", fails="none of the"
    )
    cli("evaluate", model_only_run.folder, "--ranks", "r.doc", fails="cannot tell a format")


def test_a_tables_triples_are_filtered_from_each_others_ranks(model_only_run):
    best = model_only_run.predict("Rosa Abbott", "enjoys", top=3)
    assert list(model_only_run.evaluate(triples=best, ranks=True)["ranks"]["tail_rank"]) == [1, 1, 1]
