"""Top-k prediction and triple scoring."""

import pandas as pd
import pytest

import pygkge
from pygkge.evaluation.ranks import rank_triples


@pytest.fixture(params=["model_only_run", "path_run"])
def run(request):
    return request.getfixturevalue(request.param)


def test_predict_score_and_evaluate_agree(run):
    graph = run.graph
    ranks = rank_triples(run.scorer, graph.test[:8], graph.known).mean
    for i, (head, relation, tail) in enumerate(graph.decode(graph.test[:8])):
        tails = run.predict(head=head, relation=relation, top=999, include_known=True)
        heads = run.predict(tail=tail, relation=relation, top=999, include_known=True)
        assert tails["score"].is_monotonic_decreasing
        assert run.score(tails[["head", "relation", "tail"]]) == pytest.approx(
            tails["score"].to_numpy(), abs=1e-4
        )
        for table, role, expected, rank in (
            (tails, "tail", tail, ranks[i]),
            (heads, "head", head, ranks[i + 8]),
        ):
            assert 1 + list(table[role][~table["known"] | (table[role] == expected)]).index(expected) == rank


def test_probability_is_independent_of_the_query_direction(run):
    for query in ({"relation": "lives_in", "tail": "Ashford"}, {"head": "Rosa Abbott", "tail": "Ben Abbott"}):
        answers = run.predict(**query, include_known=True)
        assert answers["score"].is_monotonic_decreasing
        direct = run.score_table(answers[["head", "relation", "tail"]])
        assert direct["probability"].to_numpy() == pytest.approx(answers["probability"].to_numpy(), abs=1e-3)


def test_training_facts_are_likely_and_second_functional_answers_are_not(run):
    facts = [fact for fact in run.graph.decode(run.graph.train) if fact[1] == "lives_in"][:60]
    assert run.score_table(facts)["probability"].quantile(0.1) > 0.5
    second = run.predict(queries=[(head, relation, None) for head, relation, _ in facts], top=1)
    assert second["probability"].median() < 0.5


def test_known_facts_are_filtered_and_candidates_restrict_answers(run):
    query = {"head": "Rosa Abbott", "relation": "lives_in"}
    assert "Ashford" not in list(run.predict(**query, top=999)["tail"])
    assert list(run.predict(**query, candidates=["Ashford", "Birchwick"])["tail"]) == ["Birchwick"]
    assert run.predict(**query, candidates=[]).empty


def test_the_relation_is_predicted(run):
    assert run.predict(head="Rosa Abbott", tail="Ashford", include_known=True)["relation"][0] == "lives_in"
    assert "lives_in" not in list(run.predict(head="Rosa Abbott", tail="Ashford", top=99)["relation"])


def test_batched_queries_equal_single_queries(run):
    queries = [
        ("Rosa Abbott", None, "Ashford"),
        (None, "lives_in", "Ashford"),
        ("Noah Abbott", "speaks", None),
    ]
    batched = run.predict(queries=queries, top=3)
    unbatched = pd.concat([run.predict(*query, top=3) for query in queries], ignore_index=True)
    assert list(batched.pop("query")) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    pd.testing.assert_frame_equal(batched, unbatched, atol=1e-4)


def test_probabilities_separate_held_out_facts_from_plausible_false_ones(run):
    true = run.graph.test[run.graph.test[:, 1] == run.graph.relations.encode(["lives_in"])]
    false = true.clone()
    false[:, 2] = true[:, 2].roll(7)
    table = run.score_table(run.graph.decode(true) + run.graph.decode(false))
    assert table["probability"][table["known"]].mean() > 0.5
    assert table["probability"][~table["known"]].mean() < 0.1


def test_self_loops_are_predicted_only_for_relations_that_have_them():
    facts = [("a", "loops", "a"), ("b", "loops", "a"), ("b", "plain", "c")]
    run = pygkge.train(facts, "distmult", dim=4, epochs=1)
    assert set(run.predict(head="c", relation="loops")["tail"]) == {"a", "b", "c"}
    assert set(run.predict(head="c", relation="plain")["tail"]) == {"a", "b"}
    assert set(run.predict(tail="a", relation="plain")["head"]) == {"b", "c"}


def test_node_types_limit_answers_after_reloading_and_updating(tmp_path):
    facts = [(f"Drug::{i}", "treats", f"Disease::{i % 3}") for i in range(9)]
    pygkge.train(facts, "distmult", dim=4, epochs=1, out=tmp_path / "run")
    run = pygkge.update(
        tmp_path / "run", [("Drug::0", "treats", "Disease::new"), ("Drug::0", "treats", "flu")]
    )
    answers = run.predict(head="Drug::1", relation="treats", node_type="Disease")
    assert set(answers["tail"]) == {"Disease::0", "Disease::2", "Disease::new"}
