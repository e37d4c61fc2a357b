"""The tables of mined rules and of similar entities."""

from pathlib import Path

import pandas as pd

PEOPLE = Path(__file__).parents[2] / "examples/people.csv"


def test_rule_support_counts_the_facts_that_the_rule_derives(people_run):
    facts = pd.read_csv(PEOPLE).groupby("relation")
    lives_in, works_at, based_in = (facts.get_group(name) for name in ("lives_in", "works_at", "based_in"))
    joined = works_at.merge(based_in, left_on="target", right_on="source")
    supporting_facts = joined.merge(lives_in, left_on=["source_x", "target_y"], right_on=["source", "target"])
    rules = people_run.rules("lives_in")
    assert rules["rule"][0] == "X -[lives_in]-> Y if X -[works_at]-> A -[based_in]-> Y"
    assert rules["support"][0] == len(supporting_facts) and rules["confidence"].is_monotonic_decreasing
    assert not rules["rule"].str.contains(r"works_at.*based_in\]-> [A-F]").any()


def test_similar_entities_report_their_common_edge_count(people_run, model_only_run):
    def get_edges(name):
        facts = pd.read_csv(PEOPLE).itertuples(index=False)
        return {(r, h == name, t if h == name else h) for h, r, t in facts if name in (h, t)}

    table = people_run.similar("Rosa Abbott", top=3)
    assert table["entity"].str.endswith("Abbott").all() and table["similarity"].is_monotonic_decreasing
    assert list(table["shared"]) == [
        len(get_edges("Rosa Abbott") & get_edges(other)) for other in table["entity"]
    ]
    assert list(people_run.similar("Rosa Abbott", candidates=["Noah Abbott", "chess"])["entity"]) == [
        "Noah Abbott"
    ]
    assert model_only_run.similar("Rosa Abbott")["entity"][0].endswith("Abbott")
