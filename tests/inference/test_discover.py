"""Discovery of missing facts, and removal of facts from a run."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

import pygkge

ROLES = ["head", "relation", "tail"]


def test_discover_finds_facts_that_were_removed(demo):
    run = pygkge.train(replace(demo, test=demo.test[:0]), "complex", epochs=8)
    answers = run.discover("lives_in", top=20)
    removed = set(demo.decode(demo.test))
    assert (
        sum(
            row in removed for row in answers[["head", "relation", "tail"]].itertuples(index=False, name=None)
        )
        >= 10
    )
    assert answers["probability"].is_monotonic_decreasing and not answers["known"].any()


def test_discover_is_independent_of_the_chunk_size(model_only_run, request):
    unchunked = model_only_run.discover("works_at", top=15)
    request.getfixturevalue("small_chunks")
    pd.testing.assert_frame_equal(model_only_run.discover("works_at", top=15), unchunked, atol=1e-4)


def test_discover_over_all_relations_finds_removed_facts_which_are_no_longer_evidence(people_run):
    removed = [("Noah Abbott", "speaks", "Norlandic"), ("Noah Abbott", "citizen_of", "Norland")]
    run = pygkge.update(
        people_run, remove=[*removed, ("Nobody", "speaks", "Estish"), ("chess", "speaks", "Estish")]
    )
    assert (
        len(run.graph.train) == len(people_run.graph.train) - 2
        and run.graph.entities == people_run.graph.entities
    )
    actual = run.discover(top=3, explain=True)
    assert set(actual[ROLES].itertuples(index=False, name=None)) == {
        *removed,
        ("Rosa Abbott", "lives_in", "Ashford"),
    }
    assert not actual["known"].any() and (actual["probability"] < 1).all()
    assert not {fact for paths in actual["paths"] for path in paths for fact in path["triples"]} & set(
        removed
    )


@pytest.mark.parametrize("epochs", [0, 1])
def test_update_removes_facts_from_any_split_of_a_trained_run(cli, model_only_run, epochs):
    graph = model_only_run.graph
    removed = pd.DataFrame(graph.decode(torch.cat([graph.train[:1], graph.test[:1]])), columns=ROLES)
    removed.to_csv("gone.csv", index=False)
    cli("update", model_only_run.folder, "--remove", "gone.csv", "--epochs", epochs, "--out", "less")
    table = pygkge.load("less").score_table(removed)
    assert not table["known"].any() and (table["probability"] < 1).all()
    cli("update", "less", "--remove", "gone.csv", fails="nothing to remove")
    cli("update", "less", fails="--remove")
