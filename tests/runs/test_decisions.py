"""``update`` with a table of review decisions."""

import pandas as pd
import pytest

import pygkge

ROLES = ["head", "relation", "tail"]
CHAIN = [(f"n{index}", "next", f"n{index + 1}") for index in range(6)]


def get_triples(table):
    return list(table[ROLES].itertuples(index=False, name=None))


def create_decisions(true=(), false=()):
    rows = [(*triple, True) for triple in true] + [(*triple, False) for triple in false]
    return pd.DataFrame(rows, columns=[*ROLES, "label"])


def get_state(graph):
    return [sorted(graph.decode(part)) for part in (graph.train, graph.negatives["train"], graph.confirmed)]


def test_no_decided_row_comes_back(cli):
    run = pygkge.load("demo")
    accepted, rejected, undecided = get_triples(run.discover("enjoys", top=3))
    kept, removed, _ = get_triples(run.audit("enjoys", top=3))
    run.save("old")
    pygkge.write_table(create_decisions([accepted, kept], [rejected, removed]), "decisions.csv")
    cli("update", "old", "--decisions", "decisions.csv", "--out", "new")

    new = pygkge.load("new")
    assert new.score_table([accepted, kept, rejected, removed])["known"].tolist() == [
        True,
        True,
        False,
        False,
    ]
    suggestions = set(get_triples(new.discover("enjoys", top=1000)))
    assert undecided in suggestions
    for triple in (rejected, removed):
        suggestions |= set(get_triples(new.predict(*triple[:2], top=1000)))
        suggestions |= set(get_triples(new.predict(triple[0], top=1000)))
    assert not suggestions & {accepted, rejected, removed}
    audited = set(get_triples(new.audit("enjoys", top=1000)))
    assert len(audited) == len(get_triples(run.audit("enjoys", top=1000))) - 2
    assert not audited & {accepted, kept, removed}


def test_decisions_are_idempotent_and_can_be_reversed():
    extra = ("n0", "next", "n3")
    decisions = create_decisions([extra], [CHAIN[2]])
    once = pygkge.update(CHAIN, decisions=decisions)
    assert get_state(once.graph) == [sorted({*CHAIN, extra} - {CHAIN[2]}), [CHAIN[2]], [extra]]
    assert get_state(pygkge.update(once, decisions=decisions).graph) == get_state(once.graph)
    reversed_run = pygkge.update(once, decisions=create_decisions([CHAIN[2]], [extra]))
    assert get_state(reversed_run.graph) == [CHAIN, [extra], [CHAIN[2]]]


def test_confirmed_facts_survive_renumbering_and_later_updates():
    run = pygkge.update(CHAIN, decisions=create_decisions([CHAIN[4]], [CHAIN[0]]))
    assert "n0" not in run.graph.entities.labels
    run = pygkge.update(run, [("n6", "next", "n7")])
    assert run.graph.decode(run.graph.confirmed) == [CHAIN[4]]
    assert len(pygkge.update(run, remove=[CHAIN[4]]).graph.confirmed) == 0


def test_the_last_decision_on_an_undirected_edge_applies_to_both_directions():
    graph = pygkge.load_graph(CHAIN, undirected=True, split=(0, 0))
    run = pygkge.update(graph, decisions=create_decisions([("n0", "next", "n2")], [("n2", "next", "n0")]))
    assert get_state(run.graph)[1:] == [[("n0", "next", "n2"), ("n2", "next", "n0")], []]


def test_a_model_run_takes_decisions_and_an_unknown_name_is_skipped(path_run, caplog):
    rejected = get_triples(path_run.predict("Rosa Abbott", "enjoys", top=1))[0]
    decisions = create_decisions([("Nobody", "enjoys", "chess")], [rejected])
    new = pygkge.update(path_run, decisions=decisions, epochs=0)
    assert "unknown entity 'Nobody'" in caplog.text
    assert rejected not in get_triples(new.predict("Rosa Abbott", "enjoys"))


def test_auditing_only_confirmed_facts_is_an_error():
    with pytest.raises(pygkge.PygkgeError, match="confirmed"):
        pygkge.update(CHAIN, decisions=create_decisions(CHAIN)).audit()


def test_row_with_a_blank_label_is_undecided():
    triples = [("n0", "next", f"n{index}") for index in (2, 3, 4)]
    decisions = pd.DataFrame(triples, columns=ROLES).assign(label=["yes", "no", None])
    assert get_state(pygkge.update(CHAIN, decisions=decisions).graph) == [
        sorted([*CHAIN, triples[0]]),
        [triples[1]],
        [triples[0]],
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "need a column 'label'"),
        ({"decision": ["yes", "no"]}, "need a column 'label'"),
        ({"label": ["accept", "reject"]}, "has the value 'accept'"),
        ({"label": ["", ""]}, "every label is blank"),
    ],
)
def test_decisions_without_valid_labels_are_an_error(columns, message):
    decisions = pd.DataFrame([("n0", "next", "n2"), ("n0", "next", "n3")], columns=ROLES).assign(**columns)
    with pytest.raises(pygkge.PygkgeError, match=message):
        pygkge.update(CHAIN, decisions=decisions)


def test_encoding_option_applies_to_decisions(cli):
    triple = ("n0", "next", "café")
    pygkge.load([*CHAIN, ("n6", "next", "café")]).save("old")
    create_decisions([triple]).to_csv("decisions.csv", index=False, encoding="cp1252")
    cli("update", "old", "--decisions", "decisions.csv", "--encoding", "cp1252", "--out", "new")
    assert get_state(pygkge.load("new").graph)[2] == [triple]
