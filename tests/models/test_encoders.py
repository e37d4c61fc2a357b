"""A user's PyG module as the encoder under a built-in model."""

import pickle
import runpy
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GCN, RGCNConv, SAGEConv, Sequential

import pygkge
from pygkge.data.index import add_inverse_triples
from pygkge.models import MODELS
from pygkge.nn import NeighborMean
from pygkge.training.recorder import Recorder

DIM = 16
TRIPLES = [("Noah Abbott", "lives_in", "Ashford"), ("Rosa Abbott", "lives_in", "Norland")]


class RecordingEncoder(torch.nn.Module):
    def __init__(self, in_channels=DIM):
        super().__init__()
        self.linear, self.mean, self.calls = torch.nn.Linear(in_channels, DIM), NeighborMean(), []

    def forward(self, x, edge_index, types):
        self.calls.append((self.training, x.detach(), torch.stack([edge_index[0], types, edge_index[1]], 1)))
        return self.linear(x + self.mean(x, edge_index))


def to_set(triples):
    return set(map(tuple, triples.tolist()))


@pytest.mark.parametrize("name", MODELS)
def test_every_model_runs_its_encoder_once_per_step(demo, name):
    encoder = RecordingEncoder()
    initial_weight = encoder.linear.weight.clone()
    settings = {"dim": DIM, "epochs": 1, "batch_size": 512, "filters": 2, "head_size": 2}
    run = pygkge.train(demo, name, encoder=encoder, **settings)
    assert not encoder.linear.weight.equal(initial_weight)
    edges = to_set(add_inverse_triples(demo.train, demo.num_relations))
    seen_in_training = [to_set(triples) for is_training, _, triples in encoder.calls if is_training]
    assert 0 < len(seen_in_training) <= 10 and all(seen < edges for seen in seen_in_training)
    assert not set.intersection(*seen_in_training)  # Each edge is a target once an epoch.
    assert all(to_set(triples) == edges for is_training, _, triples in encoder.calls if not is_training)
    assert len(encoder.calls) - len(seen_in_training) <= 3
    _, x, triples = encoder.calls[-1]
    assert not x.equal(encoder.calls[0][1])  # The input embeddings are trained too.
    assert_close(run.model.node_emb.weight, encoder(x, triples[:, ::2].T, triples[:, 1]))


@pytest.mark.parametrize("method", ["loss", "forward"])
def test_exactly_the_target_edges_and_their_inverses_are_removed(demo, method):
    encoder, targets = RecordingEncoder(), demo.train[:20]
    model = pygkge.create_model("conve", demo, encoder=encoder, dim=DIM)
    getattr(model, method)(*targets.T)
    assert len(encoder.calls) == 2  # The first validates the encoder.
    assert to_set(encoder.calls[1][2]) == to_set(add_inverse_triples(demo.train[20:], demo.num_relations))


def test_an_undirected_target_edge_is_removed_in_both_directions():
    triples = [("a", "near", "b"), ("b", "near", "c"), ("a", "likes", "b"), ("b", "likes", "a")]
    graph, encoder = pygkge.load_graph(triples, undirected=["near"], split=(0, 0)), RecordingEncoder()
    (a, b), (near, likes) = (
        graph.entities.encode("ab").tolist(),
        graph.relations.encode(["near", "likes"]).tolist(),
    )
    pygkge.create_model("distmult", graph, encoder=encoder, dim=DIM).loss([a, a], [near, likes], [b, b])
    removed = add_inverse_triples(torch.tensor([[a, near, b], [b, near, a], [a, likes, b]]), 2)
    assert to_set(encoder.calls[0][2]) - to_set(encoder.calls[1][2]) == to_set(removed)


def test_the_encoder_gets_the_original_x(demo):
    data, encoder = demo.to_data(), RecordingEncoder(200)
    data.x = torch.randn(demo.num_entities, 200)
    run = pygkge.train(data, "distmult", encoder=encoder, dim=DIM, epochs=1, scoring="sampled")
    assert all(x.equal(data.x) for _, x, _ in encoder.calls)
    assert run.metrics["encoder"] == "RecordingEncoder"


@pytest.mark.parametrize(
    "create_encoder",
    [
        lambda: SAGEConv(-1, DIM),
        lambda: GCN(DIM, DIM, 2),
        lambda: RGCNConv(DIM, DIM, 22),
        lambda: Sequential("x, edge_index", [(SAGEConv(DIM, DIM), "x, edge_index -> x")]),
        lambda: Sequential("x, index, types", [(RGCNConv(DIM, DIM, 22), "x, index, types -> x")]),
    ],
)
def test_pygs_modules_get_edge_type_only_if_they_are_relational(demo, create_encoder):
    encoder = create_encoder()
    model = pygkge.create_model("distmult", demo, encoder=encoder, dim=DIM).eval()
    edge_index, edge_type = demo.adjacency.to_edges()
    is_relational = any(isinstance(module, RGCNConv) for module in encoder.modules())
    expected = encoder(model.node_emb.embedding.weight, edge_index, *[edge_type] * is_relational)
    assert_close(model.candidates(), expected)


def test_a_run_keeps_its_scores_without_its_encoder(demo, tmp_path):
    model = pygkge.create_model("conve", demo, encoder=SAGEConv(DIM, DIM), dim=DIM, filters=2)
    optimizer, untrained = (
        torch.optim.Adam(model.parameters(), 0.02, fused=True),
        pygkge.evaluate(model, demo),
    )
    for _ in range(20):
        optimizer.zero_grad()
        model.loss(*demo.train[torch.randperm(len(demo.train))[:200]].T).backward()
        optimizer.step()
    metrics = pygkge.evaluate(pickle.loads(pickle.dumps(model)), demo)["both"]
    assert metrics["mrr"] > 3 * untrained["both"]["mrr"]
    run = pygkge.create_run(model, out=tmp_path)
    assert run.metrics["test"]["both"] == pytest.approx(metrics) and model.has_encoder and model.training
    expected = run.score(TRIPLES)
    model.reset_parameters()
    assert (run.score(TRIPLES) == expected).all() and (pygkge.load(tmp_path).score(TRIPLES) == expected).all()


def test_an_interrupted_run_resumes_only_with_its_encoder(demo, tmp_path, monkeypatch):
    def train(**arguments):
        torch.manual_seed(0)
        return pygkge.train(demo, "distmult", encoder=SAGEConv(DIM, DIM), dim=DIM, epochs=2, **arguments)

    def record_and_interrupt(self, record, original=Recorder.on_epoch_end):
        original(self, record)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Recorder, "on_epoch_end", record_and_interrupt)
        train(out=tmp_path)
    with pytest.raises(pygkge.PygkgeError, match="encoder SAGEConv"):
        pygkge.resume(tmp_path)
    torch.manual_seed(0)
    resumed = pygkge.resume(tmp_path, encoder=SAGEConv(DIM, DIM))
    assert_close(resumed.model.state_dict(), train().model.state_dict())


@pytest.mark.parametrize(
    ("name", "create_encoder", "message"),
    [
        ("conve", lambda: SAGEConv(DIM, 8), r"\[497, 16\], not \[497, 8\]"),
        ("conve", lambda: SAGEConv(8, DIM), "entity embeddings, of dim=16"),
        ("conve", lambda: SAGEConv, "instance"),
        ("instant", lambda: SAGEConv(DIM, DIM), "instant"),
    ],
)
def test_an_invalid_encoder_is_rejected_before_any_file_is_written(
    demo, tmp_path, name, create_encoder, message
):
    with pytest.raises(pygkge.PygkgeError, match=message):
        pygkge.train(demo, name, encoder=create_encoder(), dim=DIM, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_example_learns_kinship(data_directory):
    run = runpy.run_path(str(Path(__file__).parents[2] / "examples/gnn_encoder.py"))["main"]()
    assert run.metrics["test"]["both"]["mrr"] > 0.45  # Random scores give 0.05.
