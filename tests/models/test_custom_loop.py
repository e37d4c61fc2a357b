"""The models as ordinary PyG modules, and user-defined model classes."""

import copy
import math
import runpy
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import KGEModel

import pygkge
from pygkge.data.index import add_inverse_triples
from pygkge.models import MODELS

SMALL_SETTINGS = {"dim": 16, "filters": 3, "head_size": 4}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_with_a_torch_optimizer_and_resets(demo, name):
    model, triples = pygkge.create_model(name, demo, **SMALL_SETTINGS), demo.train[:64].T
    initial = copy.deepcopy(model.state_dict())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(30):
        optimizer.zero_grad()
        model.loss(*triples).backward()
        optimizer.step()
    assert model.test(*triples, 32, log=False)[1] > 0.15  # Random scores give 0.014.
    assert model.training

    trained = copy.deepcopy(model.state_dict())
    model.reset_parameters()
    for key, value in model.state_dict().items():
        assert not value.equal(trained[key]) or value.equal(initial[key]), key
        if value.numel() > 200:
            assert_close(value.std(), initial[key].std(), rtol=0.25, atol=0)


@pytest.mark.parametrize("name", ["complex", "transe", "conve-fusion"])
def test_loss_is_the_cross_entropy_of_head_and_tail_prediction(demo, name):
    model = pygkge.create_model(name, demo, init_scale=0.5, **SMALL_SETTINGS).eval()
    head, relation, tail = add_inverse_triples(demo.test[:20], demo.num_relations).T
    expected = torch.nn.functional.cross_entropy(
        model.score_all(head, relation, model.candidates().detach()), tail
    )
    assert_close(model.loss(*demo.test[:20].T), expected, rtol=1e-3, atol=0)
    sampled = torch.stack([model.loss(*demo.test[:20].T, negatives=100) for _ in range(10)])
    assert_close(sampled.mean(), expected, rtol=0.03, atol=0)


def test_test_method_matches_pyg(demo):
    model, triples = pygkge.create_model("distmult", demo).eval(), demo.test[:20].T
    expected = KGEModel.test(model, *triples, 1000, k=100, log=False)
    assert model.test(*triples, 7, k=100, log=False) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["conve-neighbor", "conve-fusion", "rgcn"])
def test_training_mode_score_is_independent_of_the_target_edge(name):
    triples_by_name = [("h", "r", "t"), ("h", "s", "a"), ("h", "r", "b"), ("t", "s", "b")]
    graph, scores = pygkge.load_graph(triples_by_name, split=(0, 0)), []
    triple = torch.cat(
        [graph.entities.encode(["h"]), graph.relations.encode(["r"]), graph.entities.encode(["t"])]
    )
    for training_graph in (graph, replace(graph, train=graph.train[(graph.train != triple).any(1)])):
        torch.manual_seed(0)
        model = pygkge.create_model(
            name, training_graph, hide="target", input_dropout=0, hidden_dropout=0, **SMALL_SETTINGS
        )
        scores.append([model.train(mode)(*triple[:, None]).item() for mode in (True, False)])
    assert scores[0][0] == pytest.approx(scores[1][0])
    assert scores[0][1] != pytest.approx(scores[1][1])


def test_the_example_run_saves_and_is_independent_of_its_model(tmp_path):
    namespace = runpy.run_path(str(Path(__file__).parents[2] / "examples/own_loop.py"))
    run, triples_by_name = namespace["run"], [("Noah Abbott", "lives_in", "Ashford")]
    assert run.metrics["test"]["both"]["mrr"] > 0.2
    run.save(tmp_path / "run")
    before = run.score(triples_by_name)
    namespace["model"].reset_parameters()
    assert run.score(triples_by_name) == pygkge.load(tmp_path / "run").score(triples_by_name) == before
    pygkge.write_report(run, tmp_path / "report.html")
    with pytest.raises(pygkge.PygkgeError, match="create_model"):
        pygkge.create_run(run.model)


def test_a_model_from_a_run_has_dense_gradients(model_only_run):
    model = copy.deepcopy(model_only_run.model)
    model.loss(*model_only_run.graph.train[:4].T).backward()
    assert not model.node_emb.weight.grad.is_sparse


class Scaled(MODELS["complex"]):
    def __init__(self, num_nodes, num_relations, hidden_channels, gain=1.0, max_value=math.inf, **arguments):
        super().__init__(num_nodes, num_relations, hidden_channels, **arguments)
        self.gain, self.max_value = gain, max_value

    def query(self, head, relation):
        return self.gain * super().query(head, relation).clamp(max=self.max_value)


def test_a_subclass_inherits_presets_and_adds_settings(demo, tmp_path):
    named, built_in, custom = (
        pygkge.train(demo, model, dim=4, epochs=1, **settings)
        for model, settings in (("complex", {}), (MODELS["complex"], {}), (Scaled, {"gain": -2}))
    )
    assert built_in.config == named.config
    assert asdict(custom.config) == asdict(named.config) | {"model": "Scaled", "gain": -2}
    custom.save(tmp_path)
    updated = pygkge.update(pygkge.load(tmp_path, model=Scaled), [("Zed", "speaks", "Ashford")], epochs=1)
    assert updated.config.gain == updated.model.gain == -2
    with pytest.raises(pygkge.PygkgeError, match="did you mean 'gain'"):
        pygkge.train(demo, Scaled, gian=2)


@pytest.mark.parametrize("hard_negatives", [False, True])
def test_a_custom_match_trains_by_its_guide_or_on_hard_negatives(demo, hard_negatives):
    widths = []

    class Expensive(pygkge.Model):
        def query(self, head, relation):
            return self.node_emb(head) * self.rel_emb(relation)

        def match(self, query, candidates):
            widths.append(candidates.size(1) if self.training else 0)
            return (query[:, None] * candidates).sum(2)

        def guide(self, query, candidates):
            assert not hard_negatives
            return query, candidates

    run = pygkge.train(demo, Expensive, dim=16, epochs=3, hard_negatives=hard_negatives)
    assert run.metrics["test"]["both"]["mrr"] > 0.12
    assert 0 < max(widths) <= 32
