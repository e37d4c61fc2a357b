"""A user's models in `create_run`, `compare` and `tune`, and built-in models made from a plain `Data`."""

import pickle
import tomllib
from dataclasses import asdict

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import KGEModel, kge

import pygkge
from pygkge.config.preset_files import read_presets
from pygkge.data.index import add_inverse_triples
from pygkge.models import MODELS, RMCNN, ConvE, NeighborConvE
from pygkge.models.arguments import get_arguments
from pygkge.nn import NeighborMean

FACTS = [("Noah Abbott", "lives_in", "Ashford"), ("Rosa Abbott", "lives_in", "Norland")]


class Pooled(pygkge.Model):
    def __init__(
        self,
        num_nodes,
        num_relations,
        hidden_channels,
        edge_index,
        edge_type,
        heads=2,
        aggregation="mean",
        gain=1.0,
    ):
        super().__init__(num_nodes, num_relations, hidden_channels)
        self.register_buffer("edge_index", edge_index, persistent=False)
        self.register_buffer("edge_type", edge_type, persistent=False)
        self.heads, self.aggregation, self.gain, self.mean = heads, aggregation, gain, NeighborMean()

    def query(self, head, relation):
        x = self.node_emb.weight
        return (x + self.gain * self.mean(x, self.edge_index))[head] * self.rel_emb(relation)


class Scaled(KGEModel):
    def __init__(self, num_nodes, num_relations, hidden_channels, scale=1.0, power=1):
        super().__init__(num_nodes, num_relations, hidden_channels)
        self.scale, self._exponent = scale, power

    def forward(self, head, relation, tail):
        self.last_query = self.node_emb(head) * self.rel_emb(relation) ** self._exponent
        return self.scale * (self.last_query * self.node_emb(tail)).sum(1)


def test_a_class_keeps_its_defaults_and_gets_the_training_edges(demo, tmp_path):
    model = pickle.loads(pickle.dumps(pygkge.create_model(Pooled, demo, dim=8)))
    assert (model.heads, model.aggregation) == (2, "mean")
    triples = torch.stack([model.edge_index[0], model.edge_type, model.edge_index[1]], 1)
    assert sorted(triples.tolist()) == sorted(add_inverse_triples(demo.train, demo.num_relations).tolist())
    assert pygkge.create_run(model).config.heads == 2
    pygkge.train(demo, Pooled, dim=8, epochs=1, aggregation="max", out=tmp_path)
    loaded = pygkge.load(tmp_path, model=Pooled)
    assert (loaded.model.heads, loaded.model.aggregation) == (2, "max")
    assert asdict(pickle.loads(pickle.dumps(loaded.config))) == asdict(loaded.config)


def test_a_subclass_default_overrides_only_its_own_preset(demo):
    class Narrow(RMCNN):
        def __init__(self, *sizes, heads=2, input_dropout=0, **arguments):
            super().__init__(*sizes, heads=heads, input_dropout=input_dropout, **arguments)

    model = pygkge.create_model(Narrow, demo, input_dropout=0.5)
    assert (model.memory.size, model.input_dropout) == (2 * pygkge.Config.head_size, 0.5)
    assert model.init_scale == pygkge.create_model("rmcnn", demo).init_scale


@pytest.mark.parametrize("name", MODELS)
def test_a_constructor_default_is_that_of_config_or_of_the_preset(name):
    presets = read_presets("models").get(name, {})
    for key, default in get_arguments(MODELS[name]).items():
        if hasattr(pygkge.Config, key):
            assert default in (getattr(pygkge.Config, key), presets.get(key))


@pytest.mark.parametrize(
    ("create_model", "required_argument"),
    [
        (lambda n, r, data: kge.TransE(n, r, 8, p_norm=2.0), None),
        (lambda n, r, data: kge.ComplEx(n, 2 * r, 8), None),
        (lambda n, r, data: ConvE(n, 2 * r, 9, 0.5, filters=3), None),
        (lambda n, r, data: NeighborConvE.from_data(data, 9, filters=2, fan_out=3), None),
        (lambda n, r, data: Pooled.from_data(data, 8, gain=3.0), "class"),
        (lambda n, r, data: Scaled(n, r, 4, scale=2.0), "class"),
        (lambda n, r, data: Scaled(n, r, 4, power=3), "instance"),
        (lambda n, r, data: Pooled(n, 2 * r, 8, data.edge_index[:, :900], None), "instance"),
    ],
)
def test_any_model_becomes_a_run_that_loads_with_the_same_scores(
    demo, tmp_path, fast_finetuning, create_model, required_argument
):
    model, new_instance = (
        create_model(demo.num_entities, demo.num_relations, demo.to_data()) for _ in range(2)
    )
    model(*demo.train[:5].T)
    run = pygkge.create_run(model, demo, out=tmp_path)
    assert model.training and run.metrics["test"]["both"] == pygkge.evaluate(model, demo)["both"]
    expected = run.score(FACTS)
    torch.nn.init.normal_(model.node_emb.weight)
    if required_argument:
        with pytest.raises(pygkge.PygkgeError, match="model="):
            pygkge.load(tmp_path, model=type(model) if required_argument == "instance" else None)
    loaded = pygkge.load(
        tmp_path, model={None: None, "class": type(model), "instance": new_instance}[required_argument]
    )
    assert_close((run.score(FACTS), loaded.score(FACTS)), (expected, expected))


def test_a_pyg_model_gets_explanations_and_the_reasoner(demo, tmp_path, fast_finetuning):
    model = kge.RotatE(demo.num_entities, demo.num_relations, 4)
    run = pygkge.create_run(model, demo, paths=True)
    assert run.metrics["test"]["both"]["mrr"] > 0.4 > run.metrics["model_alone"]["test"]["both"]["mrr"]
    head, relation, _ = demo.decode(demo.test[:1])[0]
    assert run.predict(head=head, relation=relation, include_known=True, explain=True)["paths"].map(len).any()
    assert run.embeddings().shape == (demo.num_entities, 1 + 8)
    model_only_answers = pygkge.create_run(model, demo).predict(
        relation=relation, tail=demo.decode(demo.test[:1])[0][2]
    )
    ids = (
        demo.entities.encode(model_only_answers["head"]),
        demo.relations.encode(model_only_answers["relation"]),
        demo.entities.encode(model_only_answers["tail"]),
    )
    assert model_only_answers["score"].tolist() == pytest.approx(model(*ids).tolist(), abs=1e-4)
    with pytest.raises(pygkge.PygkgeError, match="create_run"):
        pygkge.update(run, [("Zed", "speaks", "Ashford")])


def test_create_run_rejects_invalid_arguments(demo):
    for arguments, settings, message in (
        ((torch.nn.Linear(2, 2), demo), {}, "not a Linear"),
        ((kge.TransE(5, 2, 4), demo), {}, "the graph needs 497"),
        ((kge.TransE(497, 11, 4), demo), {"dim": 8}, "not dim"),
        ((pygkge.create_model("transe", demo), [("a", "r", "b")]), {}, "leave it out"),
    ):
        with pytest.raises(pygkge.PygkgeError, match=message):
            pygkge.create_run(*arguments, **settings)


@pytest.mark.parametrize("cls", [NeighborConvE, RMCNN])
def test_a_model_of_a_plain_data_reads_all_its_edges_and_learns(demo, cls):
    data = Data(edge_index=demo.edge_index, edge_type=demo.edge_type, num_nodes=demo.num_entities)
    models = []
    for build in (
        cls.from_data,
        lambda data, dim, **settings: pygkge.create_model(cls, demo, dim=dim, **settings),
    ):
        torch.manual_seed(0)
        models.append(build(data, 16, filters=2).eval())
    triples = demo.train[:32].T.tolist()
    assert_close(*(model(*triples) for model in models))
    optimizer, losses = torch.optim.Adam(models[0].train().parameters(), 0.02), []
    for _ in range(25):
        optimizer.zero_grad()
        losses.append(models[0].loss(*triples))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.7 * losses[0]


def test_compare_takes_classes_with_their_own_settings(demo, tmp_path):
    arguments = {"seeds": 1, "dim": 8, "epochs": 1, "gain": 2.0, "out": tmp_path}
    table = pygkge.compare(demo, [Pooled, MODELS["distmult"], "distmult"], **arguments)
    assert table["model"].tolist() == ["Pooled", "distmult"]
    assert (
        table["mrr"][0]
        == pygkge.train(demo, Pooled, dim=8, epochs=1, gain=2.0).metrics["test"]["both"]["mrr"]
    )
    assert pygkge.compare(demo, [Pooled, "distmult"], **arguments).equals(table)
    with pytest.raises(pygkge.PygkgeError, match="two different models"):
        pygkge.compare(demo, [Pooled, type("Pooled", (Pooled,), {})])


def test_tune_takes_a_class(demo, tmp_path):
    best = pygkge.tune(demo, model=Pooled, out=tmp_path, trials=2, dim=8, epochs=1, gain=2.0)
    run = pygkge.train(demo, Pooled, config=best)
    assert run.model.gain == 2.0 and run.config.lr == tomllib.loads(best.read_text())["lr"]
    assert f"{run.metrics['valid_mrr']:.4f}" in best.read_text()
