"""NetworkX graphs, GraphML, GEXF, GML and Matrix Market."""

import networkx as nx
import pytest
from torch_geometric.utils import from_networkx

from pygkge import PygkgeError, load_graph

WRITERS = {"graphml": nx.write_graphml, "gexf": nx.write_gexf, "gml": nx.write_gml}


def get_weights(graph):
    weights = graph.get_edge_values("weight", graph.train).tolist()
    return dict(zip(graph.decode(graph.train), weights, strict=True))


def create_graph(graph_class):
    graph = graph_class()
    for i, node in enumerate(["ann", "bob", "cy", "di"]):
        graph.add_node(node, age=20 + i, team="red" if i % 2 else "blue")
    graph.add_edge("ann", "bob", relation="knows", weight=2.0)
    graph.add_edge("bob", "cy", relation="pays", weight=0.5)
    return graph


@pytest.mark.parametrize("extension", [None, *WRITERS])
@pytest.mark.parametrize("graph_class", [nx.Graph, nx.DiGraph, nx.MultiDiGraph])
def test_direction_weights_and_node_attributes_are_kept(tmp_path, graph_class, extension):
    source = create_graph(graph_class)
    if extension:
        WRITERS[extension](source, source := tmp_path / f"graph.{extension}")
    graph = load_graph(source)
    expected = {("ann", "knows", "bob"): 2.0, ("bob", "pays", "cy"): 0.5}
    if graph_class is nx.Graph:
        expected |= {triple[::-1]: weight for triple, weight in expected.items()}
    assert get_weights(graph) == expected
    assert graph.attributes.kinds == {"age": "number", "team": "category"}
    assert graph.attributes.numbers[graph.entities.encode(["di"])].item() == 23


def test_multigraph_string_keys_are_relations():
    graph = load_graph(nx.MultiDiGraph([(1, 2, "likes", {}), (1, 2, "pays", {})]))
    assert graph.decode(graph.train) == [("1", "likes", "2"), ("1", "pays", "2")]


def test_graphml_edge_ids_are_not_relations(tmp_path):
    nx.write_graphml(nx.MultiDiGraph([(1, 2, "e0", {}), (1, 2, "e1", {})]), path := tmp_path / "g.graphml")
    assert load_graph(path).relations.labels == ["linked_to"]


def test_from_networkx_keeps_the_relation_attribute():
    graph = load_graph(from_networkx(create_graph(nx.MultiDiGraph)))
    assert graph.decode(graph.train) == [("0", "knows", "1"), ("1", "pays", "2")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("coordinate real general\n% note\n3 3 2\n1 2 4\n3 1 0.5", {("1", "2"): 4, ("3", "1"): 0.5}),
        ("coordinate integer symmetric\n3 3 2\n2 1 4\n3 3 1", {("1", "2"): 4, ("2", "1"): 4, ("3", "3"): 1}),
        ("array real general\n1 2\n3\n7", {("row::1", "column::1"): 3, ("row::1", "column::2"): 7}),
    ],
)
def test_matrix_market_entries_are_weighted_edges(tmp_path, text, expected):
    (path := tmp_path / "matrix.mtx").write_text(f"%%MatrixMarket matrix {text}\n")
    assert {triple[::2]: weight for triple, weight in get_weights(load_graph(path)).items()} == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.graphml", "<graphml><graph"),
        ("g.graphml", "<html/>"),
        ("g.gexf", "<gexf/>"),
        ("g.gml", "graph [ edge [ source 1 target 2 ] ]"),
        ("g.gml", "graph [ node [ id 1 ] ]"),
        ("g.mtx", "1 2 3\n"),
        ("g.mtx", "%%MatrixMarket matrix coordinate real general\n2 2 1\n5 1 1\n"),
        ("g.mtx", "%%MatrixMarket matrix coordinate real general\n9 9 99999999999\n1 1 1\n"),
    ],
)
def test_invalid_files_raise_one_line(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(PygkgeError, match=name) as error:
        load_graph(tmp_path / name)
    assert "\n" not in str(error.value)
