"""Node attributes from tables, RDF literals and PyG's ``x``."""

import json
from math import nan

import pandas as pd
import pytest
import torch
from torch_geometric.data import Data, HeteroData

import pygkge
from pygkge import load_graph
from pygkge.data.load import load_additions
from pygkge.data.merge import merge_graphs
from pygkge.data.serialization import deserialize_graph, serialize_graph
from pygkge.errors import PygkgeError

EDGES = [("a", "r", "b"), ("b", "r", "c")]
NODES = """code,title,home_lat,home_lng,born,zip
a,Ada,51.5,-0.1,2000-07-02,02134
b,Ben,,,1990,10001
c,Cleo,40.7,-74,NA,
d,Dev,-33.9,151.2,1 January 1980,02134
"""
TURTLE = """@prefix : <http://x.org/> . @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
:a :knows :b ; :age 30 ; :born "2000-07-02Z"^^xsd:date ; :alive true ; :team "red" ; :motto "one" .
:b :knows :c ; :age "old" ; :born "-0044"^^xsd:gYear ; :alive "0"^^xsd:boolean ; :team "red" ; :motto "two" .
:c :age 4.5e1 . :lone :age 7 . :knows :age 1 .
"""


def is_close(tensor, expected):
    return torch.allclose(tensor, torch.as_tensor(expected, dtype=tensor.dtype), atol=1e-3, equal_nan=True)


@pytest.fixture
def load_column(write):
    """Return a function that loads the attributes of a node table with one feature column."""

    def load_column(cells, feature="v", delimiter=","):
        text = pd.DataFrame({"id": list("abcde")[: len(cells)], "v": cells}).to_csv(
            index=False, sep=delimiter
        )
        return load_graph(EDGES, nodes=write(text, "nodes.csv"), features=feature).attributes

    return load_column


@pytest.fixture
def people(write):
    return load_graph(
        EDGES, nodes=write(NODES, "nodes.csv"), name="title", features="home_lat,home_lng,born,zip"
    )


def create_ring_data(count, **attributes):
    return Data(edge_index=torch.stack([torch.arange(count), torch.arange(count).roll(1)]), **attributes)


def test_table_gives_numbers_dates_categories_and_coordinates(caplog, request):
    caplog.set_level("INFO")
    parsed = request.getfixturevalue("people").attributes
    assert is_close(
        parsed.numbers, [[51.5, -0.1, 2000.5], [nan, nan, 1990], [40.7, -74, nan], [-33.9, 151.2, 1980]]
    )
    assert parsed.number_names == ["home_lat", "home_lng", "born"] and parsed.places == [(0, 1)]
    assert parsed.categories.T.tolist() == [[0, 1, -1, 0]] and parsed.category_values == [["02134", "10001"]]
    assert parsed.vectors.shape == (4, 0)
    assert "born (date), zip (category of 2), home_lat with home_lng (place)" in caplog.text


@pytest.mark.parametrize(
    ("cells", "feature", "expected"),
    [
        (["1,234,567", "1,000", " 2.5 "], "v", [1234567, 1000, 2.5]),
        (["1.234,5", "2,5", "1\u00a0000"], "v", [1234.5, 2.5, 1000]),
        (["$1,200.50", "-$3", "\u22124e1"], "v", [1200.5, -3, -40]),
        (["1.234", "N/A", "-inf"], "v", [1.234, nan, nan]),
        (["1,234", "5", "null"], "v:number", [1234, 5, nan]),
        (["1,234", "5", "\\N"], "v:decimal-comma", [1.234, 5, nan]),
        (["01", "02", "10"], "v:number", [1, 2, 10]),
        (["2/7/2000", "31/12/1999 23:59", "Jan 1, 1500"], "v", [2000.5, 2000, 1500]),
        (["02.07.2000", "2000-07", "2000-07-02T02:00:00+02:00"], "v", [2000.5, 2000.497, 2000.5]),
        (["7/2/2000", "1/1/2001", ""], "v:month-first", [2000.5, 2001, nan]),
        (["20000702", "20010101", ""], "v:date", [2000.5, 2001, nan]),
    ],
)
def test_number_and_date_formats_are_parsed(load_column, cells, feature, expected):
    assert is_close(load_column(cells, feature).numbers[:, 0], expected)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["TRUE", "no", "True"], ["true", "false", "true"]),
        (["EU", "NA", "n/a"], ["EU", "NA", None]),
        (["mild", "NA", "None"], ["mild", None, "None"]),
        (["May", "June", "7"], ["May", "June", "7"]),
    ],
)
def test_category_values_are_normalized(load_column, cells, expected):
    parsed = load_column(cells)
    assert [[*parsed.category_values[0], None][code] for code in parsed.categories[:, 0]] == expected


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1", "2", "abc"], {}, r"nodes.csv, line 4: v has 'abc', which is not a number"),
        (["5", "1,234", "7"], {}, "line 3.*two ways.*v:number or v:decimal-comma"),
        (["5", "1.234", "7"], {"delimiter": ";"}, "line 3.*two ways"),
        (["1/2/2024", "3/4/2024", ""], {}, "line 2.*v:day-first or v:month-first"),
        (["2024-01-01", "2024-02-30", ""], {}, "line 3.*not a date"),
        (["1/2/24", "3/4/24", ""], {}, "four-digit year"),
        (["", "NA", ""], {}, "has no values"),
        (["1", "2", "3"], {"feature": "w"}, "no column 'w' for --features; the nodes have id, v"),
    ],
)
def test_invalid_columns_raise(load_column, cells, options, message):
    with pytest.raises(PygkgeError, match=message):
        load_column(cells, **options)


def test_similar_categories_stay_distinct_with_a_warning(load_column, caplog):
    assert load_column(["GB", "gb.", "CH"]).category_values == [["CH", "GB", "gb."]]
    assert "'GB' and 'gb.' look alike" in caplog.text


def test_invalid_tables_and_options_raise():
    unique = pd.DataFrame({"id": list("abcdefghijklmnopqrstuvwxyz")}).assign(v=lambda frame: frame["id"] * 2)
    duplicated = pd.DataFrame({"id": list("abca"), "v": [1, 2, 3, 4]})
    for options, message in [
        ({"nodes": unique, "features": "v"}, "no two nodes have the same v"),
        ({"nodes": duplicated, "features": "v"}, "row 4: 'a' has another v"),
        ({"features": "v"}, "give --nodes too"),
        ({"text_model": "m"}, "give --text too"),
    ]:
        with pytest.raises(PygkgeError, match=message):
            load_graph(EDGES, **options)


def test_typed_frames_and_a_table_for_each_type():
    first = pd.DataFrame(
        {"id": ["a", "b"], "at": pd.to_datetime(["2000-07-02", None]), "lat": [95.0, 1], "lon": 2}
    )
    graph = load_graph(EDGES, nodes=[first, pd.DataFrame({"id": ["c"], "lat": [3]})], features="at,lat,lon")
    assert is_close(graph.attributes.numbers, [[2000.5, 95, 2], [nan, 1, 2], [nan, 3, nan]])
    assert graph.attributes.places == []


def test_rdf_literals(write, caplog, monkeypatch):
    pytest.importorskip("pyoxigraph")
    path = write(TURTLE, "graph.ttl")
    graph = load_graph(path)
    parsed = graph.attributes
    assert graph.entities.names == ["a", "b", "c", "lone"] and parsed.number_names == ["age", "born"]
    assert is_close(parsed.numbers, [[30, 2000.5], [nan, -44], [45, nan], [7, nan]])
    assert parsed.category_names == ["alive", "team"] and parsed.category_values == [
        ["false", "true"],
        ["red"],
    ]
    assert "'old', which is not a number" in caplog.text and "as features: motto" in caplog.text
    assert load_graph(path, features=[]).attributes is None
    assert load_graph(path, features="ex:born").attributes.number_names == ["ex:born"]
    monkeypatch.setattr("pygkge.data.features.extraction.MAX_PREDICATES", 1)
    assert list(load_graph(path).attributes.kinds) == ["age"]


def test_x_of_each_node_type():
    data = HeteroData()
    data["user"].x, data["film"].x, data["tag"].x = torch.randn(3, 2), torch.randn(4, 20), torch.randn(2, 30)
    data["town"].x, data["shop"].x = torch.eye(20).to_sparse(), torch.arange(3)
    data["film"].x[3] = nan
    data["user", "likes", "film"].edge_index = torch.tensor([[0, 1], [1, 2]])
    parsed = load_graph(data).attributes
    assert parsed.number_names == ["user.x[0]", "user.x[1]"] and list(parsed.projections) == [
        "film.x",
        "tag.x",
    ]
    assert is_close(parsed.numbers[:3], data["user"].x.double()) and parsed.numbers[3:].isnan().all()
    assert (~parsed.vectors.isnan().any(1)).nonzero().flatten().tolist() == [3, 4, 5, 7, 8]
    assert not parsed.vectors[3:6, 4:].any() and not parsed.vectors[7:9, :4].any()
    assert is_close(torch.pdist(parsed.vectors[3:6]), torch.pdist(data["film"].x[:3]))
    assert load_graph(data, features=[]).attributes is None
    assert load_graph(create_ring_data(5, x=torch.eye(5))).attributes is None


def test_a_wide_x_keeps_its_distances_and_its_projection():
    x = (torch.rand(150, 10) < 0.3).float() @ torch.randn(10, 200)
    old = load_graph(create_ring_data(150, x=x))
    assert old.attributes.vectors.shape == (150, 128)
    assert load_graph(create_ring_data(150, x=x)).attributes.vectors.equal(old.attributes.vectors)
    for graph in (old, load_graph(create_ring_data(150, x=x.to_sparse_csr()))):
        assert is_close(torch.pdist(graph.attributes.vectors), torch.pdist(x))
    new = create_ring_data(3, x=x[:3], entity_names=list("pqr"))
    saved = deserialize_graph(*serialize_graph(old), "graph", None)
    assert is_close(
        merge_graphs(saved, load_additions(saved, new)).attributes.vectors[150:], old.attributes.vectors[:3]
    )
    with pytest.raises(PygkgeError, match="has a different projection"):
        merge_graphs(old, load_graph(new))
    with pytest.raises(PygkgeError, match="x has 5 columns, but the run's has 200"):
        load_additions(old, create_ring_data(3, x=x[:3, :5]))


def test_a_run_keeps_its_attributes(people, tmp_path):
    pygkge.train(people, "instant", out=tmp_path / "run")
    loaded = pygkge.load(tmp_path / "run").graph
    assert loaded.node_columns == {"id": "code", "name": "title"}
    for key, value in vars(people.attributes).items():
        restored = getattr(loaded.attributes, key)
        assert (
            (restored.dtype == value.dtype and is_close(restored, value))
            if torch.is_tensor(value)
            else restored == value
        )
    assert "attributes" not in json.dumps(serialize_graph(load_graph(EDGES))[1])


def test_new_nodes_use_the_reference_graph_columns(people, write, caplog):
    nodes = write("zip,born,title,code,home_lat\n90210,1970,Eve,e,1\n10001,,,a,2\n", "new.csv")
    for edges in (None, [("b", "r", "d")]):
        graph = merge_graphs(people, load_additions(people, edges, nodes=nodes))
        assert graph.entities.names == ["Ada", "Ben", "Cleo", "Dev", "Eve"]
        assert is_close(graph.attributes.numbers[[0, 4]], [[2, -0.1, 2000.5], [1, nan, 1970]])
        assert graph.attributes.categories[:, 0].tolist() == [1, 1, -1, 0, 2]
        assert graph.attributes.category_values == [["02134", "10001", "90210"]]
    assert "no column 'home_lng'" in caplog.text and "not in the node table" not in caplog.text
    padded = merge_graphs(people, load_additions(people, [("a", "r", "z")])).attributes
    assert padded.numbers[4].isnan().all() and padded.categories[4] == -1 and padded.places == [(0, 1)]
    with pytest.raises(PygkgeError, match="numbers in one graph and categories in the other"):
        merge_graphs(people, load_additions(people, nodes=nodes, features="zip:number"))


def test_new_nodes_take_their_types():
    old = load_graph([("User::1", "likes", "Film::1")])
    nodes = pd.DataFrame({"id": [2, 2], "type": ["User", "Film"], "age": [30, 5]})
    graph = merge_graphs(old, load_additions(old, nodes=nodes, features="age"))
    assert graph.entities.labels[2:] == ["User::2", "Film::2"] and graph.node_type.tolist() == [0, 1, 0, 1]
    assert is_close(graph.attributes.numbers[:, 0], [nan, nan, 30, 5])


def test_adding_a_node_table_keeps_existing_attributes(people):
    graph = load_graph(people, nodes=pd.DataFrame({"id": list("abcde"), "v": range(5)}), features="v")
    assert is_close(graph.attributes.numbers[[0, 4]], [[51.5, -0.1, 2000.5, 0], [nan, nan, nan, 4]])
