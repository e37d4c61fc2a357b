"""Both neighbour layers against reference implementations, in every graph format."""

import pytest
import torch
from reference_layers import ReferenceDecoder, assert_same_with_gradients, compute_reference_mean
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.nn import SimpleConv

from pygkge.errors import PygkgeError
from pygkge.nn import ConvEDecoder, NeighborConv, NeighborMean

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CS. tensor|invariant)")

DIM = 12
# Unsorted, with a duplicate (1 -> 0), a self-loop (2 -> 2) and isolated targets (1 and 4).
EDGES = torch.tensor([[1, 2, 5, 1, 0, 3, 4, 6], [0, 2, 3, 0, 2, 0, 3, 0]])
UNIQUE_EDGES = torch.tensor([[1, 3, 6, 0, 2, 4, 5], [0, 0, 0, 2, 2, 3, 3]])  # in CSR order


@pytest.fixture(params=["mean", "conv"])
def create_layer(request):
    if request.param == "mean":
        return NeighborMean
    return lambda **options: NeighborConv(DIM, decoder=ConvEDecoder(DIM, 3, 0, 0, 0).double(), **options)


def create_features(row_count):
    return torch.randn(row_count, DIM, dtype=torch.double, requires_grad=True)


def create_weights(row_count):
    return (torch.rand(row_count, dtype=torch.double) + 0.1).requires_grad_()


def compute_reference(layer, x, targets, edge_index, weight=None, attr=0):
    source, target = edge_index
    messages = x[source] + attr
    if isinstance(layer, NeighborConv):
        messages = ReferenceDecoder(layer.decoder)(messages, targets[target])
    return compute_reference_mean(messages, target, len(targets), weight)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("features", [None, "edge", "type"])
def test_matches_the_reference(create_layer, training, weighted, features):
    layer, x = create_layer().train(training), create_features(7)
    weight = create_weights(8) if weighted else None
    attr = {None: None, "edge": create_features(8), "type": create_features(3)}[features]
    edge_type = torch.tensor([2, 0, 1, 2, 0, 1, 1, 0]) if features == "type" else None
    per_edge = 0 if attr is None else attr if edge_type is None else attr[edge_type]
    assert_same_with_gradients(
        layer(x, EDGES, weight, attr, edge_type),
        compute_reference(layer, x, x, EDGES, weight, per_edge),
        [tensor for tensor in (x, weight, attr) if tensor is not None],
    )


def test_mean_is_simple_conv_on_a_random_graph():
    x, edge_index = create_features(300), torch.randint(300, (2, 2000))
    assert_same_with_gradients(NeighborMean()(x, edge_index), SimpleConv("mean")(x, edge_index), [x])


def test_bipartite_in_both_flows(create_layer):
    layer, x, targets = create_layer(), create_features(7), create_features(5)
    expected = compute_reference(layer, x, targets, EDGES)
    assert_close(layer((x, targets), EDGES), expected)
    assert not expected[[1, 4]].any()
    reverse = create_layer(flow="target_to_source")
    reverse.load_state_dict(layer.state_dict())
    assert_close(reverse((targets, x), EDGES.flip(0), size=(5, 7)), expected)
    assert_close(reverse(x, EDGES.flip(0)), layer(x, EDGES))


def test_the_number_of_targets_comes_from_size_or_query():
    x, query = create_features(7), create_features(5)
    mean, conv = NeighborMean(), NeighborConv(DIM).double().eval()
    assert_close(mean((x, None), EDGES, size=(7, 5)), compute_reference(mean, x, query, EDGES))
    for size in (None, (7, 5)):
        out = conv((x, None), EDGES, query=query, size=size)
        assert_same_with_gradients(out, compute_reference(conv, x, query, EDGES), [x, query])


@pytest.mark.parametrize("graph_format", ["int32", "EdgeIndex", "sorted", "coo", "csr", "csc"])
def test_every_graph_format(create_layer, graph_format):
    layer, x, targets, weight = create_layer(), create_features(7), create_features(5), create_weights(7)
    graph, edge_weight = torch.sparse_coo_tensor(UNIQUE_EDGES.flip(0), weight, (5, 7)).coalesce(), None
    if graph_format == "int32":
        graph, edge_weight = UNIQUE_EDGES.int(), weight
    elif graph_format in ("EdgeIndex", "sorted"):
        order = "col" if graph_format == "sorted" else None
        graph, edge_weight = EdgeIndex(UNIQUE_EDGES, sparse_size=(7, 5), sort_order=order), weight
    elif graph_format == "csr":
        graph = torch.sparse_csr_tensor(torch.tensor([0, 3, 3, 5, 7, 7]), UNIQUE_EDGES[0], weight, (5, 7))
    elif graph_format == "csc":
        graph = graph.detach().to_sparse_csc()
    assert_same_with_gradients(
        layer((x, targets), graph, edge_weight),
        compute_reference(layer, x, targets, UNIQUE_EDGES, weight),
        [x] if graph_format == "csc" else [x, weight],
    )
    if graph_format != "int32":
        assert NeighborMean()((x, None), graph).shape == (5, DIM)


def test_an_uncoalesced_matrix_keeps_its_order_and_is_not_modified(create_layer):
    layer, x, attr = create_layer(), create_features(7), create_features(8)
    matrix = torch.sparse_coo_tensor(EDGES.flip(0), torch.ones(8), (7, 7))
    assert_close(layer(x, matrix, edge_attr=attr), layer(x, EDGES, edge_attr=attr))
    assert not matrix.is_coalesced()


@pytest.mark.parametrize("nodes", [0, 4])
@pytest.mark.parametrize("fan_out", [None, 2])
def test_no_edges(create_layer, nodes, fan_out):
    layer, x, weight = create_layer(fan_out=fan_out), create_features(nodes), create_weights(0)
    out = layer(x, EDGES[:, :0], weight, create_features(0))
    out.sum().backward()
    assert_close(out, torch.zeros_like(x))
    assert_close(x.grad, torch.zeros_like(x))
    assert all(buffer.isfinite().all() for buffer in layer.buffers())


def test_weights_that_sum_to_zero_give_zeros(create_layer):
    weight = torch.tensor([0.0, 1, 1, 0, -1, 0, 1, 0], requires_grad=True)
    out = create_layer()(create_features(7), EDGES, weight)
    out.sum().backward()
    assert out.any(1).nonzero().tolist() == [[3]]
    assert weight.grad.isfinite().all()


def test_masking_edges_equals_removing_them(create_layer):
    layer, x, weight, attr = create_layer(), create_features(7), create_weights(8), create_features(8)
    pairs = torch.tensor([[1, 5, 4, 0], [0, 3, 3, 1]])  # a duplicate, all of target 3, and no edge at all
    mask = torch.tensor([1, 0, 1, 1, 0, 0, 1, 0]).bool()
    expected = compute_reference(layer, x, x, EDGES[:, ~mask], weight[~mask], attr[~mask])
    for hide in (pairs, mask):
        assert_same_with_gradients(layer(x, EDGES, weight, attr, hide=hide), expected, [x, weight, attr])
    assert_close(layer(x, EDGES, hide=pairs[:, :0]), layer(x, EDGES))


def test_fan_out_is_uniform_in_training_and_deterministic_in_evaluation():
    # With one-hot features, a result shows which neighbours were used.
    x, layer = torch.eye(10), NeighborMean(fan_out=3)
    star = torch.stack([torch.arange(10), torch.tensor([0, 0, 1, 0, 0, 0, 1, 0, 0, 0])])
    used = torch.stack([layer(x, star, hide=star[:, :1]) for _ in range(200)])
    assert_close(used.sum(2)[:, :2], torch.ones(200, 2))
    assert ((used[:, 0] > 0).sum(1) == 3).all()
    assert_close(used[:, 0].mean(0), torch.tensor([0, 1, 0, 1, 1, 1, 0, 1, 1, 1]) / 7, atol=0.04, rtol=0)
    assert (used[:, 1, [2, 6]] == 0.5).all()
    layer.eval()
    assert all(torch.equal(layer(x, star), layer(x, star)) for _ in range(5))


def test_fan_out_keeps_weights_and_features_with_their_edges(create_layer):
    layer, x, weight, attr = (
        create_layer(fan_out=2).eval(),
        create_features(7),
        create_weights(8),
        create_features(8),
    )
    used = NeighborMean(fan_out=2).eval()(torch.zeros(7, 8), EDGES, edge_attr=torch.eye(8)).sum(0) > 0
    assert used.sum() == 6
    assert_close(
        layer(x, EDGES, weight, attr),
        compute_reference(layer, x, x, EDGES[:, used], weight[used], attr[used]),
    )


@pytest.mark.parametrize("in_channels", [(DIM, 5), (-1, -1), -1])
@pytest.mark.parametrize("out_channels", [7, 16])
def test_unequal_and_lazy_sizes_are_projected_around_the_decoder(in_channels, out_channels):
    layer, x, targets = (
        NeighborConv(in_channels, out_channels).double().eval(),
        create_features(7),
        create_features(5)[:, :5],
    )
    edge_attr = create_features(8)
    out = layer((x, targets), EDGES, edge_attr=edge_attr)
    neighbors, queries = layer.lin_source(x[EDGES[0]] + edge_attr), layer.lin_query(targets[EDGES[1]])
    messages = layer.lin_out(ReferenceDecoder(layer.decoder)(neighbors, queries))
    assert out.shape == (5, out_channels)
    assert_same_with_gradients(out, compute_reference_mean(messages, EDGES[1], 5), [x, edge_attr])
    previous_weight = layer.lin_query.weight.clone()
    layer.reset_parameters()
    assert not layer.lin_query.weight.equal(previous_weight)


def test_a_pair_of_sizes_follows_the_rows_of_edge_index():
    layer = NeighborConv((5, DIM), 9, flow="target_to_source").double()
    assert layer((create_features(5)[:, :5], create_features(7)), EDGES.flip(0)).shape == (5, 9)


def test_repr_shows_the_sizes_and_options():
    layers = [NeighborMean(), NeighborMean(16, fan_out=3), NeighborConv((4, -1), 9, flow="target_to_source")]
    assert list(map(repr, layers)) == [
        "NeighborMean()",
        "NeighborMean(16, fan_out=3)",
        "NeighborConv((4, -1), 9, flow='target_to_source')",
    ]


def test_decomposed_layers_does_not_change_the_result(create_layer):
    layer, x = create_layer(), create_features(7)
    expected = layer(x, EDGES)
    layer.decomposed_layers = 2
    assert_close(layer(x, EDGES), expected)


def test_gradcheck(create_layer):
    layer, edge_type = create_layer(), torch.randint(3, (8,))
    inputs = (create_features(7), create_weights(8), create_features(3))
    assert torch.autograd.gradcheck(lambda x, w, e: layer(x, EDGES, w, e, edge_type), inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda x: layer(x, EDGES), inputs[:1], fast_mode=True)


@pytest.mark.parametrize(
    ("name", "invalid"),
    [
        ("x", {"x": torch.zeros(7)}),
        ("x", {"x": torch.zeros(7, DIM, dtype=torch.long)}),
        ("x", {"x": (None, torch.zeros(7, DIM))}),
        ("edge_index", {"edge_index": EDGES.T}),
        ("edge_index", {"edge_index": EDGES.tolist()}),
        ("edge_index", {"edge_index": EDGES.float()}),
        ("edge_index", {"edge_index": EDGES - 1}),
        ("edge_index", {"edge_index": torch.tensor([[7], [0]])}),
        ("edge_index", {"edge_index": torch.tensor([[0], [7]])}),
        ("edge_index", {"edge_index": torch.eye(6).to_sparse()}),
        ("edge_weight", {"edge_weight": torch.ones(8, 1)}),
        ("edge_attr", {"edge_attr": torch.ones(3, DIM)}),
        ("edge_attr", {"edge_attr": torch.ones(3, 5), "edge_type": EDGES[1]}),
        ("edge_type", {"edge_type": EDGES[1]}),
        ("edge_type", {"edge_attr": torch.ones(3, DIM), "edge_type": EDGES[1]}),
        ("edge_type", {"edge_attr": torch.ones(9, DIM), "edge_type": EDGES[1, 1:]}),
        ("size", {"size": (8, 7)}),
        ("size", {"size": 7}),
        ("hide", {"hide": torch.tensor([[0], [7]])}),
        ("hide", {"hide": torch.tensor([0, 1])}),
        ("hide", {"hide": torch.tensor([True])}),
    ],
)
def test_errors_name_the_argument(create_layer, name, invalid):
    with pytest.raises(PygkgeError, match=f"^'{name}'"):
        create_layer()(**{"x": create_features(7), "edge_index": EDGES, **invalid})


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("fan_out", lambda: NeighborMean(fan_out=0)),
        ("flow", lambda: NeighborMean(flow="target_to_source")(create_features(7), torch.eye(7).to_sparse())),
        ("in_channels", lambda: NeighborConv(0)),
        ("in_channels", lambda: NeighborConv((4, 4, 4))),
        ("in_channels", lambda: NeighborMean(2.5)),
        ("out_channels", lambda: NeighborConv(-1)),
        ("out_channels", lambda: NeighborConv(DIM, ConvEDecoder(DIM))),
        ("'x'", lambda: NeighborMean(16)(create_features(7), EDGES)),
        ("decoder", lambda: NeighborConv(DIM, decoder=ConvEDecoder(16))),
        ("query", lambda: NeighborConv(DIM)((create_features(7), None), EDGES)),
        ("query", lambda: NeighborConv(DIM)(create_features(7), EDGES, query=torch.zeros(7, 5))),
        (
            "query",
            lambda: NeighborConv(DIM)(create_features(7), EDGES, query=create_features(6), size=(7, 5)),
        ),
    ],
)
def test_errors_name_the_option(name, call):
    with pytest.raises(PygkgeError, match=name):
        call()
