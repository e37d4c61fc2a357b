"""The layers inside PyG's containers and torch's tools."""

import copy
import pickle
import runpy
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import inspector
from torch_geometric.explain import Explainer, GNNExplainer, GraphMaskExplainer
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import HeteroConv, Sequential, to_hetero

from pygkge.errors import PygkgeError
from pygkge.nn import ConvEDecoder, NeighborConv, NeighborMean
from pygkge.nn.pyg_hints import patch_pyg_type_hints

DIM = 12
EXAMPLES = Path(__file__).parents[2] / "examples"
BUYS, KNOWS, BOUGHT = ("user", "buys", "item"), ("user", "knows", "user"), ("item", "bought", "user")


@pytest.fixture(params=["mean", "conv"])
def layer(request):
    torch.manual_seed(0)
    return (
        NeighborMean()
        if request.param == "mean"
        else NeighborConv(DIM, decoder=ConvEDecoder(DIM, 4, 0, 0, 0))
    )


def create_graph(nodes=20, edges=60):
    return torch.randn(nodes, DIM, requires_grad=True), torch.randint(nodes, (2, edges))


def create_hetero_graph():
    buys = torch.stack([torch.randint(9, (30,)), torch.randint(5, (30,))])
    x = {"user": torch.randn(9, DIM), "item": torch.randn(5, DIM)}
    return x, {BUYS: buys, BOUGHT: buys.flip(0), KNOWS: torch.randint(9, (2, 20))}


def compute_reference_hetero_sum(layers, x, edges):
    out = {
        edge_type: layer((x[edge_type[0]], x[edge_type[2]]), edges[edge_type])
        for edge_type, layer in layers.items()
    }
    return {"item": out[BUYS], "user": out[KNOWS] + out[BOUGHT]}


def test_sequential(layer):
    x, edge_index = create_graph()
    model = Sequential("x, edge_index", [(layer, "x, edge_index -> x"), torch.nn.Tanh()])
    assert_close(model(x, edge_index), layer(x, edge_index).tanh())


def test_hetero_conv(layer):
    x, edges = create_hetero_graph()
    layers = {edge_type: copy.deepcopy(layer) for edge_type in edges}
    assert_close(HeteroConv(layers)(x, edges), compute_reference_hetero_sum(layers, x, edges))


class Wrapper(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)


def test_to_hetero(layer):
    x, edges = create_hetero_graph()
    model = to_hetero(Wrapper(layer), (list(x), list(edges)))
    layers = {edge_type: model.layer["__".join(edge_type)] for edge_type in edges}
    assert_close(model(x, edges), compute_reference_hetero_sum(layers, x, edges))
    for parameter, other_parameter in zip(layers[BUYS].parameters(), layers[KNOWS].parameters(), strict=True):
        assert parameter.dim() == 1 or not torch.equal(
            parameter, other_parameter
        )  # each copy is initialised anew


def test_pickle(layer):
    x, edge_index = create_graph()
    assert_close(pickle.loads(pickle.dumps(layer))(x, edge_index), layer(x, edge_index))


def test_explainer_finds_only_the_edges_into_the_node(layer):
    x, edge_index = create_graph()
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(Wrapper(layer), GNNExplainer(epochs=2), "model", config, edge_mask_type="object")
    node = int(edge_index[1, 0])
    assert torch.equal(explainer(x.detach(), edge_index, index=node).edge_mask > 0, edge_index[1] == node)


def test_an_edge_mask_scales_the_unmasked_messages(layer):
    x, edge_index = create_graph()
    hide = torch.rand(60) < 0.3
    expected = layer.eval()(x, edge_index, hide=hide) / 2
    set_masks(layer, torch.zeros(60), edge_index)  # sigmoid(0) = 0.5
    assert_close(layer(x, edge_index, hide=hide), expected)


def test_graph_mask_explainer(layer):
    x, edge_index = create_graph()
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    algorithm = GraphMaskExplainer(1, epochs=2, log=False)
    explainer = Explainer(Wrapper(layer), algorithm, "model", config, "attributes", "object")
    explanation = explainer(x.detach(), edge_index, index=int(edge_index[1, 0]))
    assert explanation.validate() and explanation.edge_mask.shape == (60,)
    assert explanation.edge_mask.isfinite().all()


@pytest.mark.parametrize("fan_out", [None, 2])
def test_func_transforms_match_autograd(layer, fan_out):
    (x, edge_index), weight = create_graph(), torch.rand(60, requires_grad=True)
    layer.eval().fan_out = fan_out

    def compute_loss(x, weight):
        return layer(x, edge_index, weight, hide=edge_index[:, :5]).square().sum()

    expected = torch.autograd.grad(compute_loss(x, weight), (x, weight))
    assert_close(torch.func.grad(compute_loss, (0, 1))(x, weight), expected)
    batch = torch.randn(3, 20, DIM)
    expected = torch.stack([layer(features, edge_index) for features in batch])
    assert_close(torch.func.vmap(lambda features: layer(features, edge_index))(batch), expected)


def test_export_with_dynamic_shapes(layer):
    node_count, edge_count = torch.export.Dim("node_count"), torch.export.Dim("edge_count")
    x, edge_index = create_graph()
    inputs, shapes = (x.detach(), edge_index), ({0: node_count}, {1: edge_count})
    program = torch.export.export(layer.eval(), inputs, dynamic_shapes=shapes)
    x, edge_index = create_graph(33, 150)
    assert_close(program.module()(x, edge_index), layer(x, edge_index))
    assert not any("pygkge" in str(node.target) for node in program.graph.nodes)
    layer.fan_out = 2
    with pytest.raises(PygkgeError, match="fan_out"):
        torch.export.export(layer, inputs)


def test_type_hints_are_not_patched_where_pyg_reads_them(monkeypatch):
    monkeypatch.setattr(inspector, "eval_type", eval)
    patch_pyg_type_hints()
    assert inspector.eval_type is eval


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast(layer, dtype):
    x, edge_index = create_graph(edges=600)
    weight = torch.rand(600, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        out = layer(x.to(dtype), edge_index, weight)
    expected = layer(x, edge_index, weight)
    assert_close(out.float(), expected, atol=0.03, rtol=0.03)
    for pair in zip(
        *(torch.autograd.grad(y.square().sum(), (x, weight)) for y in (out, expected)), strict=True
    ):
        assert torch.cosine_similarity(*(grad.flatten() for grad in pair), dim=0) > 0.98


def test_a_bfloat16_mean_is_exact_above_degree_256():
    star = torch.stack([torch.arange(3000), torch.zeros(3000, dtype=torch.long)])
    x = torch.ones(3000, 4, dtype=torch.bfloat16)
    assert_close(NeighborMean()(x, star)[0], x[0])


def test_compile(layer):
    torch.compiler.reset()
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=isinstance(layer, NeighborMean))
    x, edge_index = create_graph()
    weight, table = torch.rand(60, requires_grad=True), torch.randn(3, DIM, requires_grad=True)
    arguments = (x, edge_index, weight, table, torch.randint(3, (60,)))
    outs = compiled(*arguments), layer(*arguments)
    assert_close(*outs)
    assert_close(*(torch.autograd.grad(out.sum(), (x, weight, table)) for out in outs))


def test_backward_saves_no_feature_maps_or_edge_vectors():
    torch.manual_seed(0)
    edges, dim = 100_000, 64
    x = torch.randn(edges + 1, dim, requires_grad=True)
    star = torch.stack([torch.arange(1, edges + 1), torch.zeros(edges, dtype=torch.long)])
    mean, conv = NeighborMean(), NeighborConv(dim)
    for layer, query, copies_of_x in ((mean, {}, 0.3), (conv, {"query": x[:1]}, 12)):
        saved_bytes = {}

        def record_tensor(tensor, saved_bytes=saved_bytes):
            saved_bytes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
            out = layer((x, None), star, size=(edges + 1, 1), **query)
        assert sum(saved_bytes.values()) < copies_of_x * x.nbytes
        (grad,) = torch.autograd.grad(out.sum(), x)
        assert grad.isfinite().all() and grad[1:].any(1).all()
    assert_close(mean(x, star)[0], x[1:].mean(0))


@pytest.mark.parametrize(
    ("example", "min_score"), [("node_classifier", 0.85), ("hetero_link_predictor", 0.75)]
)
def test_the_examples_learn(example, min_score):
    assert runpy.run_path(str(EXAMPLES / f"{example}.py"))["main"]() > min_score
