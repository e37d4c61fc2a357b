"""Round trips between graphs and PyG's ``Data`` and ``HeteroData``."""

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData

from pygkge.data.graph import SPLITS
from pygkge.data.load import load_graph
from pygkge.errors import PygkgeError

TYPED_TRIPLES = [
    (f"{'AB'[i % 2]}::{i % 17}", f"r{i % 3}", f"{'BAC'[i % 5 % 3]}::{i % 13}") for i in range(300)
]


def assert_graphs_equal(a, b):
    assert (a.entities, a.relations) == (b.entities, b.relations)
    for name in SPLITS:
        assert sorted(a.get_split(name).tolist()) == sorted(b.get_split(name).tolist())
    if a.node_types:
        assert a.node_types.decode(a.node_type) == b.node_types.decode(b.node_type)


@pytest.fixture
def data():
    torch.manual_seed(0)
    return Data(
        edge_index=torch.randint(20, (2, 200)),
        edge_type=torch.randint(3, (200,)),
        x=torch.randn(23, 4),
        edge_attr=torch.randn(200, 2),
        train_mask=torch.rand(23) < 0.5,
        node_type=torch.arange(23) % 2,
        title="mine",
    )


@pytest.fixture
def hetero():
    torch.manual_seed(0)
    data = HeteroData()
    data["user"].x, data["film"].x, data["tag"].num_nodes = torch.randn(12, 4), torch.randn(9, 4), 3
    data["user", "likes", "film"].edge_index = torch.randint(8, (2, 50))
    data["user", "likes", "film"].stars = torch.rand(50)
    data["user", "likes", "user"].edge_index = torch.randint(10, (2, 40))
    data["film", "has.tag", "tag"].edge_index = torch.empty(2, 0, dtype=torch.long)
    return data


@pytest.mark.parametrize("source", ["demo", TYPED_TRIPLES, [("a", "r", "b")]], ids=["demo", "typed", "tiny"])
@pytest.mark.parametrize("first", ["to_data", "to_hetero_data"])
@pytest.mark.parametrize("second", ["to_data", "to_hetero_data"])
def test_round_trip_preserves_labels_ids_splits_and_types(source, first, second):
    graph = restored = load_graph(source)
    for convert in (first, second):
        converted = getattr(restored, convert)()
        assert converted.validate()
        restored = load_graph(converted, seed=5)
        assert_graphs_equal(graph, restored)


def test_data_round_trip_preserves_attributes_and_input(data):
    keys = set(data.keys())
    graph = load_graph(data)
    exported = graph.to_data()
    assert graph.entities.labels == [str(i) for i in range(23)]
    assert set(data.keys()) == keys and exported.title == "mine"
    assert all(exported[key].equal(data[key]) for key in keys - {"title"})
    assert len(graph.test) > 0
    assert_graphs_equal(graph, load_graph(exported, seed=9))


def test_data_attributes_are_partitioned_into_stores(data):
    hetero = load_graph(data).to_hetero_data()
    assert hetero["1"].x.equal(data.x[1::2])
    head, tail = data.edge_index % 2
    edge_mask = (head == 0) & (data.edge_type == 2) & (tail == 1)
    assert hetero["0", "2", "1"].edge_attr.equal(data.edge_attr[edge_mask])
    assert hetero["0", "2", "1"].edge_index.equal(data.edge_index[:, edge_mask] // 2)
    exported = load_graph(hetero).to_data()
    assert exported.x.equal(data.x) and exported.train_mask.equal(data.train_mask)
    assert_graphs_equal(load_graph(data), load_graph(exported))


def test_hetero_data_round_trip_preserves_attributes(hetero):
    graph = load_graph(hetero)
    assert graph.relations.labels == ["likes", "has.tag"]
    assert graph.entities.labels[11:13] == ["user::11", "film::0"]
    assert graph.node_types.decode(graph.node_type) == ["user"] * 12 + ["film"] * 9 + ["tag"] * 3
    exported = graph.to_hetero_data()
    assert exported.metadata() == hetero.metadata()
    for key, attributes in hetero.to_dict().items():
        for name, value in attributes.items():
            assert torch.as_tensor(exported[key][name]).equal(torch.as_tensor(value))
    assert_graphs_equal(graph, load_graph(exported, seed=9))


def test_hetero_data_merges_into_data_by_relation(hetero):
    graph = load_graph(hetero)
    data = graph.to_data()
    assert data.edge_type.unique().tolist() == [0]
    assert data.x[12:21].equal(hetero["film"].x)
    assert data.stars[:50].equal(hetero["user", "likes", "film"].stars)
    assert_graphs_equal(graph, load_graph(data))


def test_names_shared_by_node_types_get_a_type_prefix(hetero):
    hetero["user"].entity_names, hetero["film"].entity_names = list("abcdefghijkl"), list("abcdefghi")
    graph = load_graph(hetero)
    assert {"user::a", "film::a", "tag::0"} <= set(graph.entities.labels)
    assert_graphs_equal(graph, load_graph(graph.to_hetero_data()))


def test_splits_under_prefixes():
    data = Data(num_nodes=4, edge_index=torch.tensor([[0, 1, 1, 2], [1, 2, 0, 1]]))
    data.train_edge_index, data.train_edge_type = torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 1])
    data.test_edge_index, data.test_edge_type = torch.tensor([[3], [0]]), torch.tensor([1])
    graph = load_graph(data)
    assert graph.test.tolist() == [[3, 1, 0]]
    assert_graphs_equal(graph, load_graph(graph.to_data()))
    assert_graphs_equal(graph, load_graph(graph.to_hetero_data()))


def test_plain_edges_get_one_relation():
    graph = load_graph(Data(edge_index=EdgeIndex([[0, 1], [1, 2]]), num_nodes=3))
    assert type(graph.train) is torch.Tensor
    assert graph.train.tolist() == [[0, 0, 1], [1, 0, 2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": None}, "no edge_index"),
        ({"edge_index": torch.zeros(200, 2).long()}, "two rows"),
        ({"edge_type": torch.zeros(3).long()}, "each of the 200 edges"),
        ({"num_nodes": 5}, "out of range"),
        ({"entity_names": ["a"] * 23}, "not unique"),
    ],
)
def test_invalid_data_raises(data, change, message):
    with pytest.raises(PygkgeError, match=message):
        load_graph(data.update(change))


def test_a_held_out_edge_index_is_never_ignored():
    data = Data(num_nodes=3, edge_index=torch.tensor([[0], [1]]), val_edge_index=torch.tensor([[1], [2]]))
    with pytest.raises(PygkgeError, match="needs train_edge_index"):
        load_graph(data)
    data.train_edge_index = data.edge_index
    assert load_graph(data).valid.tolist() == [[1, 0, 2]]
