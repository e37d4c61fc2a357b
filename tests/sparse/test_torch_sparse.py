"""The layers with torch-sparse and torch-scatter. `.ci/sparse` builds both and runs this file."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.nn import HeteroConv
from torch_geometric.transforms import ToSparseTensor

import pygkge
from pygkge.nn import NeighborConv, NeighborMean

torch_scatter = pytest.importorskip("torch_scatter")
torch_sparse = pytest.importorskip("torch_sparse")
pytestmark = pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without")

DIM, NUM_NODES, NUM_EDGES = 12, 30, 120


@pytest.fixture(params=["mean", "conv"])
def layer(request):
    return (NeighborMean() if request.param == "mean" else NeighborConv(DIM)).eval()


@pytest.fixture
def data():
    pairs = torch.randperm(NUM_NODES**2)[:NUM_EDGES]
    return Data(
        x=torch.randn(NUM_NODES, DIM),
        edge_index=torch.stack([pairs // NUM_NODES, pairs % NUM_NODES]),
        edge_weight=torch.rand(NUM_EDGES) + 0.1,
        edge_type=torch.randint(3, (NUM_EDGES,)),
    )


def test_the_mean_equals_scatter_mean(data):
    source, target = data.edge_index
    expected = torch_scatter.scatter_mean(data.x[source], target, dim=0, dim_size=NUM_NODES)
    assert_close(NeighborMean()(data.x, data.edge_index), expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_bipartite_sparse_tensor_equals_its_edge_index(layer, data, weighted):
    x, targets = data.x.requires_grad_(), torch.randn(NUM_NODES + 2, DIM)
    weight = data.edge_weight.requires_grad_() if weighted else None
    adj_t = torch_sparse.SparseTensor.from_edge_index(data.edge_index.flip(0), weight, (len(targets), len(x)))
    outputs = layer((x, targets), adj_t), layer((x, targets), data.edge_index, weight)
    assert_close(*outputs)
    inputs = [x, weight] if weighted else [x]
    assert_close(*(torch.autograd.grad(output.square().sum(), inputs) for output in outputs))
    assert NeighborMean()((x, None), adj_t).shape == targets.shape


def test_to_sparse_tensor_keeps_edge_types_in_order(layer, data):
    table = torch.randn(3, DIM)
    expected = layer(data.x, data.edge_index, data.edge_weight, table, data.edge_type)
    data = ToSparseTensor()(data)
    assert isinstance(data.adj_t, torch_sparse.SparseTensor)
    assert_close(layer(data.x, data.adj_t, edge_attr=table, edge_type=data.edge_type), expected)


@pytest.mark.parametrize("sparse", [False, True])
def test_neighbor_loader_batches_equal_the_whole_graph(layer, data, sparse):
    expected = layer(data.x, data.edge_index, data.edge_weight)
    batches = list(NeighborLoader(ToSparseTensor()(data) if sparse else data, [-1], batch_size=8))
    assert len(batches) == 4
    for batch in batches:
        output = (
            layer(batch.x, batch.adj_t) if sparse else layer(batch.x, batch.edge_index, batch.edge_weight)
        )
        assert_close(output[: batch.batch_size], expected[batch.n_id[: batch.batch_size]])


def test_link_neighbor_loader_batches_can_mask_their_target_edges(layer, data):
    batches = list(LinkNeighborLoader(data, [-1], batch_size=40))
    assert len(batches) == 3
    for batch in batches:
        seeds = batch.edge_label_index
        expected = layer(data.x, data.edge_index, hide=batch.n_id[seeds])
        assert_close(layer(batch.x, batch.edge_index, hide=seeds)[seeds], expected[batch.n_id[seeds]])


def test_heterogeneous_neighbor_loader_batches_equal_the_whole_graph(layer, data):
    edge_type, hetero = ("user", "buys", "item"), HeteroData()
    hetero["user"].x, hetero["item"].x = data.x, torch.randn(NUM_NODES, DIM)
    hetero[edge_type].edge_index = data.edge_index
    conv = HeteroConv({edge_type: layer}).eval()
    expected = conv(hetero.x_dict, hetero.edge_index_dict)["item"]
    for batch in NeighborLoader(hetero, [-1], input_nodes="item", batch_size=10):
        assert_close(
            conv(batch.x_dict, batch.edge_index_dict)["item"][:10], expected[batch["item"].n_id[:10]]
        )


def test_a_sparse_tensor_is_read_as_node_features(data):
    expected = pygkge.load_graph(data).attributes.numbers
    data.x = torch_sparse.SparseTensor.from_dense(data.x)
    assert_close(pygkge.load_graph(data).attributes.numbers, expected)
