"""Filtered ranks, their metrics, and the scorers of pygkge and PyG models."""

from dataclasses import replace

import pytest
import torch
from torch_geometric.nn import kge

import pygkge
from pygkge.config.schema import Config
from pygkge.data.index import add_inverse_triples
from pygkge.evaluation.metrics import evaluate_split
from pygkge.evaluation.pyg_scorer import PygScorer
from pygkge.evaluation.ranks import rank_triples
from pygkge.evaluation.scorers import ModelScorer
from pygkge.models import MODELS, build_model


class TableScorer:
    device = torch.device("cpu")

    def __init__(self, graph, fill):
        self.table = fill((graph.num_entities, 2 * graph.num_relations, graph.num_entities)).float()

    def __call__(self, entity, relation):
        return self.table[entity, relation]


def test_ranks_equal_pykeens_on_tied_scores(demo, small_chunks):
    evaluator = pytest.importorskip("pykeen.evaluation.evaluator")
    from pykeen.evaluation.ranks import Ranks

    scorer = TableScorer(demo, lambda shape: torch.randint(30, shape))
    actual = rank_triples(scorer, demo.test, demo.known)
    all_triples = torch.cat([demo.train, demo.valid, demo.test])
    rows = scorer(*add_inverse_triples(demo.test, demo.num_relations)[:, :2].T).chunk(2)
    expected = []
    for column, scores in zip((2, 0), rows, strict=True):
        target_score = scores.gather(1, demo.test[:, column, None])
        known = evaluator.create_sparse_positive_filter_(demo.test, all_triples, filter_col=column)[0]
        filtered = evaluator.filter_scores_(scores.clone(), known).scatter_(
            1, demo.test[:, column, None], target_score
        )
        expected.append(Ranks.from_scores(target_score, filtered))
    assert actual.mean.tolist() == torch.cat([ranks.realistic for ranks in expected]).tolist()
    assert (actual.better_count + 1).tolist() == torch.cat([ranks.optimistic for ranks in expected]).tolist()


def test_constant_scores_rank_at_chance(demo):
    metrics = evaluate_split(TableScorer(demo, torch.zeros), demo, "test")["tail"]
    assert metrics["mr"] == pytest.approx(demo.num_entities / 2, rel=0.02)
    assert (metrics["hits@10"], metrics["ties"]) == (0, 1)


def test_a_nan_score_raises(demo):
    scorer = TableScorer(demo, torch.rand)
    scorer.table[demo.test[7, 0], demo.test[7, 1], 3] = torch.nan
    with pytest.raises(pygkge.PygkgeError, match="NaN"):
        evaluate_split(scorer, demo, "test")


def test_breakdowns_sum_to_the_overall_mrr(model_only_run):
    test = model_only_run.metrics["test"]
    by_relation = sum(2 * group["triples"] * group["both"]["mrr"] for group in test["by_relation"].values())
    by_degree = sum(group["queries"] * group["mrr"] for group in test["by_degree"].values())
    assert [by_relation, by_degree] == pytest.approx([2 * test["triples"] * test["both"]["mrr"]] * 2)


def test_held_out_triples_found_in_train_are_skipped(demo, model_only_run):
    leaky = pygkge.evaluate(
        model_only_run.model, replace(demo, test=torch.cat([demo.test, demo.train[:90], demo.valid[:9]]))
    )
    assert leaky == {**model_only_run.metrics["test"], "skipped": 99}


class BiasedDistMult(kge.DistMult):
    def forward(self, head, relation, tail):
        return super().forward(head, relation, tail) + self.node_emb(head)[:, 0]


@pytest.mark.parametrize("cls", [kge.DistMult, kge.ComplEx, kge.TransE, kge.RotatE, BiasedDistMult])
def test_pygs_models_score_as_their_forward_does(demo, cls):
    model, all_entities = cls(demo.num_entities, demo.num_relations, 8), torch.arange(demo.num_entities)
    entity, relation = torch.full_like(all_entities, 3), torch.full_like(all_entities, 2)
    rows = PygScorer(model)(torch.tensor([3, 3]), torch.tensor([2, 2 + demo.num_relations]))
    expected = torch.stack([model(entity, relation, all_entities), model(all_entities, relation, entity)])
    torch.testing.assert_close(rows, expected.detach(), rtol=1e-4, atol=1e-5)
    assert 0.3 < pygkge.evaluate(model.train(), demo)["both"]["mr"] / demo.num_entities < 0.7
    assert model.training


def test_a_model_or_run_of_another_graph_is_rejected(demo, model_only_run):
    with pytest.raises(pygkge.PygkgeError, match="the graph needs 497"):
        pygkge.evaluate(kge.DistMult(5, 2, 4), demo)
    with pytest.raises(pygkge.PygkgeError, match="not the run's own"):
        pygkge.evaluate(model_only_run, [("a", "r", "b")])


@pytest.mark.parametrize("name", ["complex", "rmcnn"])
def test_scores_in_blocks_and_tiles_equal_those_of_each_triple(demo, name, small_chunks):
    model = build_model(MODELS[name], Config(dim=8, filters=2, head_size=4, init_scale=1.0), demo).eval()
    head, relation = demo.test[:9, :2].T
    grid = torch.broadcast_tensors(head[:, None], relation[:, None], torch.arange(demo.num_entities))
    expected = model(*(ids.flatten() for ids in grid)).view(9, -1).detach()
    torch.testing.assert_close(ModelScorer(model)(head, relation), expected, rtol=1e-4, atol=1e-4)
