"""The evaluator on a user's scoring function, and on a PyG model with inverse relations."""

from dataclasses import replace

import pytest
import torch
from torch_geometric.nn import kge

import pygkge


class Bilinear(torch.nn.Module):
    def __init__(self, node_weight, relation_weight):
        super().__init__()
        self.node_weight, self.relation_weight = map(torch.nn.Parameter, (node_weight, relation_weight))
        self.dropout, self.frozen_part = torch.nn.Dropout(0.9), torch.nn.Identity().eval()

    def forward(self, entity, relation):
        return self.dropout(self.node_weight[entity] * self.relation_weight[relation]) @ self.node_weight.T


def test_every_form_of_a_model_gets_the_same_metrics(demo):
    graph, model = demo, pygkge.create_model("distmult", demo, dim=8)
    weights = model.node_emb.weight.detach(), model.rel_emb.weight.detach()
    module, pyg_model = Bilinear(*weights), kge.DistMult(graph.num_entities, 2 * graph.num_relations, 8)
    pyg_model.load_state_dict(model.state_dict())
    expected = pygkge.evaluate(model, graph)

    def score_with_numpy(entity, relation):
        return (weights[0][entity] * weights[1][relation] @ weights[0].T).numpy()

    for form in (module, module.forward, score_with_numpy, pyg_model):
        metrics = pygkge.evaluate(form, graph)
        for side in ("head", "tail"):
            assert metrics[side] == pytest.approx(expected[side], rel=1e-3)
    assert module.training and module.dropout.training and not module.frozen_part.training


def test_inverse_ids_predict_heads_and_the_result_is_not_modified(demo):
    table = torch.zeros(demo.num_entities, 2 * demo.num_relations, demo.num_entities)
    head, relation, tail = demo.test.T
    table[tail, relation + demo.num_relations, head] = 1
    metrics = pygkge.evaluate(lambda entity, relation: table[entity, relation], demo)
    assert metrics["head"]["mrr"] == 1 and metrics["tail"]["mrr"] < 0.01

    popularity = torch.rand(demo.num_entities)
    pygkge.evaluate(lambda entity, _: popularity.expand(len(entity), -1), demo)
    assert popularity.isfinite().all()


def test_false_triples_are_classified_by_the_function(demo):
    false = torch.stack([demo.test[:, 0], demo.test[:, 1], demo.test[:, 0]], 1)
    graph = replace(demo, negatives=demo.negatives | {"test": false})
    scores = -torch.eye(demo.num_entities)
    assert pygkge.evaluate(lambda entity, _: scores[entity], graph)["classification"]["auroc"] == 1


def test_data_with_a_predefined_split_is_accepted_as_the_graph(demo):
    model = kge.DistMult(demo.num_entities, demo.num_relations, 8)
    assert pygkge.evaluate(model, demo.to_data()) == pygkge.evaluate(model, demo)
    data = demo.to_data()
    del data.train_mask, data.val_mask, data.test_mask
    with pytest.raises(pygkge.PygkgeError, match="needs the Graph"):
        pygkge.evaluate(model, data)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda entity, relation: torch.zeros(len(entity)), r"\[rows, num_nodes\]"),
        (lambda entity, relation: None, "not NoneType"),
        (lambda entity, relation: torch.full((len(entity), 497), torch.nan), "NaN"),
        (lambda head, relation, tail: head, r"function of \(entity, relation\)"),
        (3, "not a int"),
    ],
)
def test_an_invalid_function_is_rejected(demo, function, message):
    with pytest.raises(pygkge.PygkgeError, match=message):
        pygkge.evaluate(function, demo)
