"""Node tables, display names and their serialization."""

import json
from dataclasses import replace

import pandas as pd
import pytest
import torch

from pygkge.data.load import load_graph
from pygkge.data.merge import merge_graphs
from pygkge.data.serialization import deserialize_graph, serialize_graph
from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError

EDGES = "head,relation,tail,label\n1,route,2,1\n2,route,3,1\n3,route,1,0\n"
NODES = "id,type,name\n2,port,Oslo\n1,port,Bergen\n3,port,\n4,town,Oslo\n"


@pytest.fixture
def graph(write):
    return load_graph(write(EDGES), nodes=write(NODES, "nodes.csv"), split=(0, 0))


def list_entities(graph):
    display_names = graph.entities.shown(torch.arange(graph.num_entities))
    return list(
        zip(graph.entities.labels, display_names, graph.node_types.decode(graph.node_type), strict=True)
    )


@pytest.mark.parametrize(
    ("header", "row", "name"),
    [
        ("id,type,name", "{0},{1},{2}", None),
        ("~id,~label,type:string,code:string", "{0},{1},x,{2}", "code"),
        ("portId:ID(Place),title,:LABEL", "{0},{2},{1};Place", "Title"),
        ("category\tname\tid", "{1}|thing\t{2}\t{0}", "name"),
        ("id,kind,key,name", "row{0},{1},{0},{2}", None),
    ],
)
def test_node_tables(write, header, row, name):
    nodes = "\n".join([header, *(row.format(*line.split(",")) for line in NODES.splitlines()[1:])])
    graph = load_graph(write(EDGES), nodes=write(nodes, "nodes.csv"), name=name)
    assert list_entities(graph) == [
        ("1", "Bergen", "port"),
        ("2", "Oslo", "port"),
        ("3", "3", "port"),
        ("4", "Oslo", "town"),
    ]
    assert [file.name for file in graph.files] == ["graph.txt", "nodes.csv"]


def test_small_node_tables(write):
    assert load_graph(write(EDGES), nodes=write("2\tOslo\n", "names.txt")).entities.names == ["", "Oslo", ""]
    listed = load_graph([("A a", "r", "B b")], nodes=write("id\nA a\nC c\n", "nodes.csv"))
    assert listed.entities.labels == ["A a", "B b", "C c"] and listed.node_types is None
    frame = pd.DataFrame({"id": [2.0], "city": ["Oslo"], "vector": [[1, 2]]})
    assert load_graph(load_graph(write(EDGES)), nodes=frame, name="city").entities.names == ["", "Oslo", ""]


def test_typed_ids_match_node_tables(write):
    edges = write(":START_ID(Cook),:END_ID(Dish),:TYPE\n1,1,makes\n")
    typed_tables = [
        write(f":ID({kind}),name\n1,{name}\n", kind)
        for kind, name in [("Cook", "Ann"), ("Dish", "Pie"), ("Pan", "Wok")]
    ]
    for nodes in (typed_tables, write("id,type,name\n1,Cook,Ann\n1,Dish,Pie\n1,Pan,Wok\n", "nodes.csv")):
        expected = [("Cook::1", "Ann", "Cook"), ("Dish::1", "Pie", "Dish"), ("Pan::1", "Wok", "Pan")]
        assert list_entities(load_graph(edges, nodes=nodes)) == expected


def test_apoc_exports_include_their_node_table(write):
    csv = "_id,_labels,name,_start,_end,_type\n0,:Cook:Person,Ann,,,\n1,:Dish,Pie,,,\n,,,0,1,MAKES\n"
    records = [
        {"type": "node", "id": "0", "labels": ["Cook", "Person"], "properties": {"name": "Ann"}},
        {"type": "node", "id": "1", "labels": ["Dish"], "properties": {"name": "Pie"}},
        {"type": "relationship", "id": "0", "label": "MAKES", "start": {"id": "0"}, "end": {"id": "1"}},
    ]
    for path in (write(csv), write("\n".join(map(json.dumps, records)), "all.jsonl")):
        graph = load_graph(path)
        assert list_entities(graph) == [("0", "Ann", "Cook"), ("1", "Pie", "Dish")]
        assert graph.decode(graph.train) == [("0", "MAKES", "1")]


@pytest.mark.parametrize(
    ("nodes", "name", "message"),
    [
        (NODES, "city", "no column 'city' for --name; its columns are id, type, name"),
        ("id,name\nx,Oslo\n", None, "no column holds the ids"),
        (NODES + "1,town,Voss\n", None, "two nodes have the id '1'"),
        (NODES + ",town,Voss\n", None, "line 6: the node's id is empty"),
        ("code,city\n1,Bergen\n", None, "a header or a node"),
    ],
)
def test_invalid_node_tables_raise(write, nodes, name, message):
    with pytest.raises(PygkgeError, match=message):
        load_graph(write(EDGES), nodes=write(nodes, "nodes.csv"), name=name)


def test_rdf_names_and_blank_nodes(write):
    pytest.importorskip("pyoxigraph")
    prefixes = "@prefix : <http://x.org/a#> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .\n"
    write(prefixes + ':q1 :in :New%20York, _:b ; rdfs:label "Tor"@de, "Gate"@en, "Porte"@fr .', "train.ttl")
    graph = load_graph(write(prefixes + "_:b :in :q1 .", "test.ttl").parent)
    assert graph.entities.names == ["Gate", "New York", "", ""] and graph.relations.names == ["in"]


def test_labels_and_names_are_both_accepted():
    vocabulary = Vocabulary(["1", "2", "3", "Gene::7"], "entity", ["Oslo", "1", "Oslo", "Bergen"])
    assert vocabulary.encode(["1", "Bergen", "7"]).tolist() == [0, 3, 3]
    with pytest.raises(PygkgeError, match="'Oslo' is ambiguous; give one of the ids '1', '3'"):
        vocabulary.encode(["Oslo"])
    ids, errors = vocabulary.encode_with_errors(
        ["Bergn", "2", "Oslo", *(f"x{i}" for i in range(50)), "Bergem"]
    )
    assert ids.tolist() == [-1, 1] + [-1] * 52 and len(errors) == 53
    assert (
        errors["Bergn"] == "unknown entity 'Bergn'; nearest: 'Bergen'" and "nearest" not in errors["Bergem"]
    )
    assert Vocabulary(["7"], "entity").encode(["Gene::7"]).tolist() == [0]


def test_merging_resolves_names_and_keeps_the_rest(graph, write):
    new = "head,relation,tail,label\nBergen,route,4,1\n1,route,4,1\n3,route,1,1\n5,route,Bergen,0\n"
    merged = merge_graphs(
        graph, load_graph(write(new), nodes=write("id,name,type\n5,Voss,town\n", "n"), split=(0, 0))
    )
    assert list_entities(merged) == [*list_entities(graph), ("5", "Voss", "town")]
    assert merged.decode(merged.train[2:]) == [("1", "route", "4"), ("3", "route", "1")]
    assert merged.decode(merged.negatives["train"]) == [("5", "route", "1")]
    with pytest.raises(PygkgeError, match="ambiguous"):
        merge_graphs(graph, load_graph([("Oslo", "route", "3")]))


def test_serialization_round_trip(graph):
    tensors, labels = serialize_graph(replace(graph, own_split=True))
    restored = deserialize_graph(tensors, json.loads(json.dumps(labels)), "mine", None)
    assert (
        list_entities(restored) == list_entities(graph)
        and restored.own_split
        and restored.train.equal(graph.train)
    )
    assert restored.negatives["train"].tolist() == [[2, 0, 0]] and restored.train.dtype == torch.long


@pytest.mark.parametrize(("dataset", "is_predefined"), [("WN18RR", True), ("demo", False), (None, False)])
def test_graph_saved_without_names_or_negatives_is_deserialized(dataset, is_predefined):
    tensors = dict.fromkeys(("train", "valid", "test"), torch.tensor([[0, 0, 1]]).int())
    graph = deserialize_graph(tensors, {"entities": ["a", "b"], "relations": ["r"]}, "old", dataset)
    assert (
        graph.own_split == is_predefined
        and graph.entities.names is None
        and len(graph.negatives["test"]) == 0
    )


def test_stats_takes_a_node_table(cli, write):
    output = cli("stats", write(EDGES), "--nodes", write(NODES, "nodes.csv"), "--name", "name", "--json")
    assert json.loads(output)["node_types"] == {"port": 3, "town": 1}
    cli("stats", write(EDGES), "--name", "name", fails="give --nodes too")
