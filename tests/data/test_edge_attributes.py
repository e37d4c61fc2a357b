"""Loading undirected, weighted and timestamped edges."""

import logging

import pandas as pd
import pytest
import torch
import torch_geometric.transforms as transforms
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData

from pygkge import PygkgeError, load_graph
from pygkge.data.graph import SPLITS
from pygkge.data.serialization import deserialize_graph, serialize_graph
from pygkge.data.split import assign_by_time

NO_SPLIT = {"split": (0, 0)}


def write_table(tmp_path, text, name="edges.csv"):
    path = tmp_path / name
    path.write_text(text)
    return path


def get_facts(graph, split=None):
    return {fact for name in ([split] if split else SPLITS) for fact in graph.decode(graph.get_split(name))}


def get_values(graph, name):
    triples = torch.cat([graph.get_split(split) for split in SPLITS])
    return dict(zip(graph.decode(triples), graph.get_edge_values(name, triples).tolist(), strict=True))


def create_ring(node_count=40):
    return [(f"n{i}", f"n{(i + step) % node_count}") for i in range(node_count) for step in (1, 2, 5)]


def test_undirected_edge_is_stored_both_ways_in_one_split():
    graph = load_graph(pd.DataFrame(create_ring(), columns=["source", "target"]), undirected=True)
    assert len(get_facts(graph)) == 240 == sum(len(graph.get_split(name)) for name in SPLITS)
    for name in SPLITS:
        facts = get_facts(graph, name)
        assert facts and facts == {fact[::-1] for fact in facts}


def test_only_listed_relations_are_undirected_and_reverse_rows_are_duplicates():
    rows = [("a", "knows", "b"), ("b", "knows", "a"), ("a", "pays", "c"), ("c", "knows", "c")]
    graph = load_graph(rows, undirected=["knows"], **NO_SPLIT)
    assert get_facts(graph) == set(rows) and graph.duplicates == 1
    with pytest.raises(PygkgeError, match="unknown relation 'know'"):
        load_graph(rows, undirected=["know"])


def test_gephi_type_column_declares_direction_by_row(tmp_path):
    path = write_table(tmp_path, "Source,Target,Type\na,b,Undirected\nb,c,Undirected\n")
    assert load_graph(path).undirected_relations == (0,) and len(load_graph(path).train) == 4
    assert len(load_graph(path, undirected=False).train) == 2
    mixed = load_graph(write_table(tmp_path, "Source,Target,Type\na,b,Undirected\nb,c,Directed\n"))
    assert mixed.undirected_relations == ()
    assert {(head, tail) for head, _, tail in get_facts(mixed)} == {("a", "b"), ("b", "a"), ("b", "c")}


def test_predefined_split_keeps_an_undirected_edge_in_its_first_split(caplog):
    splits = {"train": [("a", "r", "b"), ("b", "r", "c")], "test": [("b", "r", "a"), ("a", "r", "c")]}
    graph = load_graph(splits, undirected=True)
    assert get_facts(graph, "test") == {("a", "r", "c"), ("c", "r", "a")}
    assert "1 held-out undirected edges" in caplog.text


def test_min_weight_drops_rows_and_repeats_keep_the_greatest_weight(tmp_path):
    path = write_table(tmp_path, "who,score,what\na,5,x\na,1,y\nb,4,x\nb,4.5,x\n")
    graph = load_graph(path, weight="score", min_weight=4)
    assert get_values(graph, "weight") == {("a", "linked_to", "x"): 5, ("b", "linked_to", "x"): 4.5}
    assert "y" not in graph.entities.labels


@pytest.mark.parametrize("options", [{}, {"weight": "rating"}])
def test_negative_weights_are_counted_in_a_warning(tmp_path, caplog, options):
    load_graph(write_table(tmp_path, "source,target,rating\na,b,-1\nb,c,1\nc,d,-0.5\nd,a,0\n"), **options)
    assert "2 rows have a negative weight" in caplog.text and "--min-weight 0" in caplog.text


def test_weights_of_one_and_minus_one_are_not_true_false_labels(tmp_path):
    path = write_table(tmp_path, "a b 1\nb c -1\nc d 1\n", "signed.txt")
    graph = load_graph(path, weight=3)
    assert sorted(get_values(graph, "weight").values()) == [-1, 1, 1] and not len(graph.negatives["train"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "stars"}, "no column 'stars' for --weight; it has source, target, w, day"),
        ({"min_weight": 1}, "--min-weight needs weights"),
        ({"weight": "w", "min_weight": 9}, "drops every row; the maximum is 2.5"),
        ({"weight": "w", "min_weight": float("nan")}, "finite number"),
        ({"weight": "day"}, "line 2: day has '01/02/2020', which is not a number"),
        ({"time": "day"}, "write day:day-first or day:month-first in --time"),
        ({"weight": "source", "columns": "source,target"}, "source has 'a'|both select column 1"),
    ],
)
def test_invalid_options_raise_one_line(tmp_path, options, message):
    path = write_table(tmp_path, 'source,target,w,day\na,b,"2,5",01/02/2020\nb,c,1,03/02/2020\n')
    with pytest.raises(PygkgeError, match=message):
        load_graph(path, **options)


@pytest.mark.parametrize(
    ("cells", "option"),
    [
        (["2020-01-02", "2020-02-01T00:00:00Z"], "day"),
        (["02/01/2020", "01/02/2020"], "day:day-first"),
        (["2 Jan 2020", "1 Feb 2020"], "day"),
        (["1577923200", "1580515200"], "day"),
        (pd.to_datetime(["2020-01-02", "2020-02-01"]), "day"),
    ],
)
def test_date_formats_give_the_same_timestamps(cells, option):
    graph = load_graph(pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "day": cells}), time=option)
    assert list(get_values(graph, "time").values()) == [1577923200, 1580515200]


def test_time_split_holds_out_the_latest_and_repeats_take_the_first_date(caplog):
    caplog.set_level(logging.INFO, "pygkge")
    rows = [(head, tail, i // 3, 1) for i, (head, tail) in enumerate(create_ring())]
    rows = [("n1", "n0", 500, 9), *rows]
    frame = pd.DataFrame(rows, columns=["source", "target", "t", "w"])
    graph = load_graph(frame, time="t", weight="w", undirected=True)
    train, valid, test = (graph.get_edge_values("time", graph.get_split(name)) for name in SPLITS)
    assert train.max() < valid.min() and valid.max() < test.min() and len(valid) == len(test) == 24
    assert get_values(graph, "time")["n1", "linked_to", "n0"] == 0
    assert get_values(graph, "weight")["n1", "linked_to", "n0"] == 1
    assert "first date: 1" in caplog.text


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.none() | st.integers(0, 6), min_size=1, max_size=30), st.integers(0, 9), st.integers(0, 9))
def test_time_split_never_trains_on_the_future(times, valid_size, test_size):
    time = torch.tensor([torch.nan if value is None else value for value in times], dtype=torch.float64)
    assignment = assign_by_time(time, [valid_size, test_size])
    assert (assignment == 0).any() and not assignment[time.isnan()].any()
    assert not ((assignment[:, None] < assignment) & (time[:, None] >= time)).any()
    assert (assignment == 2).any() == (test_size > 0 and len(set(times) - {None}) > 1)


def test_unused_columns_are_reported_with_their_option(tmp_path, caplog):
    text = "subject,predicate,object,when,confidence\na,r,b,2020-01-01,0.5\na,r,b,2021-01-01,0.7\n"
    load_graph(write_table(tmp_path, text))
    assert "merged: 1; to split by date, give --time when" in caplog.text
    assert "give --weight confidence" in caplog.text
    caplog.clear()
    load_graph(write_table(tmp_path, text), time="when", weight="confidence")
    assert "is not used" not in caplog.text


def test_ratings_and_titles_load_without_columns(tmp_path, caplog):
    ratings = write_table(tmp_path, "userId,movieId,rating,timestamp,,\n1,1,5,10,,\n1,2,4,11,,\n2,1,4,12,,\n")
    movies = write_table(tmp_path, "movieId,title\n1,Up\n2,Heat\n3,Ran\n", "movies.csv")
    graph = load_graph(ratings, nodes=movies, weight="rating")
    names = dict(zip(graph.entities.labels, graph.entities.names, strict=True))
    assert names == {"user::1": "", "user::2": "", "movie::1": "Up", "movie::2": "Heat", "movie::3": "Ran"}
    assert "not in the node table" not in caplog.text
    typed = load_graph(ratings, nodes=movies, columns="userId(person),,movieId(film)")
    assert typed.entities.decode(typed.entities.encode(["Heat"])) == ["film::2"]


def test_user_and_item_ids_that_do_not_overlap_keep_their_labels():
    frame = pd.DataFrame({"user_id": ["ann", "bob"], "item_id": ["pen", "ink"], "rating": [1, 2]})
    assert set(load_graph(frame, weight="rating").entities.labels) == {"ann", "bob", "pen", "ink"}


def test_pyg_attributes_are_read_by_name(caplog):
    edge_index = torch.tensor([[0, 1, 2], [1, 2, 0]])
    data = Data(
        edge_index=edge_index,
        edge_weight=torch.tensor([1.0, 5, 3]),
        time=torch.tensor([7, 8, 9]),
        num_nodes=3,
    )
    load_graph(data)
    assert "weight='edge_weight'" in caplog.text and "time='time'" in caplog.text
    graph = load_graph(data, weight="edge_weight", min_weight=2, time="time", undirected=True)
    assert get_values(graph, "time") == {
        ("1", "0", "2"): 8,
        ("2", "0", "1"): 8,
        ("2", "0", "0"): 9,
        ("0", "0", "2"): 9,
    }
    hetero = HeteroData({"u": {"num_nodes": 3}, "i": {"num_nodes": 3}})
    hetero["u", "rates", "i"].update({"edge_index": edge_index, "stars": torch.tensor([1, 5, 3])})
    hetero["u", "follows", "u"].edge_index = edge_index
    graph = load_graph(hetero, weight="stars", min_weight=4, **NO_SPLIT)
    assert len(graph.train) == 4 and get_values(graph, "weight")["u::1", "rates", "i::2"] == 5
    with pytest.raises(PygkgeError, match="no edge store has the attribute 'mass'"):
        load_graph(data, weight="mass")


def test_serialization_keeps_direction_attributes_and_options():
    rows = [(head, tail, i, i % 7) for i, (head, tail) in enumerate(create_ring())]
    frame = pd.DataFrame(rows, columns=["source", "target", "t", "w"])
    graph = load_graph(frame, time="t", weight="w", min_weight=1, undirected=True)
    restored = deserialize_graph(*serialize_graph(graph), "graph", None)
    assert restored.edge_options == graph.edge_options and restored.undirected_relations == (0,)
    assert all(get_values(restored, name) == get_values(graph, name) for name in ("weight", "time"))
    for data in (graph.to_data(), graph.to_hetero_data()):
        restored = load_graph(data, weight="edge_weight", time="edge_time")
        assert all(get_values(restored, name) == get_values(graph, name) for name in ("weight", "time"))


@pytest.mark.parametrize("has_reverse_types", [False, True])
def test_link_split_without_reverse_edge_types_is_reported(caplog, has_reverse_types):
    torch.manual_seed(1)
    data = HeteroData({"u": {"num_nodes": 20}, "i": {"num_nodes": 20}})
    data["u", "buys", "i"].edge_index = (torch.rand(20, 20) < 0.3).nonzero().T
    reverse = ("i", "rev_buys", "u") if has_reverse_types else None
    split = transforms.RandomLinkSplit(edge_types=("u", "buys", "i"), rev_edge_types=reverse)
    graph = load_graph(split(transforms.ToUndirected()(data)))
    expected = f"{len(graph.test)} of the {len(graph.test)} test triples have their reverse"
    assert (expected in caplog.text) == ("rev_edge_types" in caplog.text) == (not has_reverse_types)
