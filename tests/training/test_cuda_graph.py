"""The static-shape step that a GPU captures, compared with the eager step and run on a fake GPU."""

from dataclasses import replace

import pytest
import torch
from fake_cuda import use_fake_gpu
from helpers import iterate_batches
from torch.testing import assert_close

import pygkge
from pygkge.models import base
from pygkge.ops import losses
from pygkge.ops.padding import static_shapes, unique_padded
from pygkge.training.objective import Objective
from pygkge.training.recorder import Recorder
from pygkge.training.trainer import Trainer

SAMPLED = {"scoring": "sampled", "negatives": 8}
CASES = [
    ("complex", SAMPLED | {"head_as_rival": True, "label_smoothing": 0.1}),
    ("distmult", {"scoring": "1-1", "loss": "softplus", "optimizer": "adagrad", "relation_loss": 1.0}),
    ("analogy", {"scoring": "1-n", "answers_per_row": 0}),
    ("rgcn", SAMPLED | {"fan_out": 3}),
    ("conve", SAMPLED | {"loss": "bce"}),
    ("conve-neighbor", {"scoring": "1-n", "fan_out": 3, "neighbor_relations": True}),
    ("conve-neighbor", SAMPLED | {"fan_out": 3, "neighbor_graph": torch.arange(40).view(2, -1) % 13}),
    ("conve-fusion", SAMPLED | {"hide": "pair", "fan_out": 3, "link_fan_out": 5, "n3": 0.1}),
    ("conve-fusion", SAMPLED | {"hide": "mirror", "link_share": 0.3, "head_as_rival": True}),
    ("conve-fusion", {"scoring": "1-1", "hide": "target", "cap_first": True, "fan_out": 3}),
    ("rmcnn", SAMPLED | {"head_size": 2, "filters": 2, "corruptions": 99, "hard_negatives": True}),
]


@pytest.fixture(scope="module")
def graph():
    """A graph with a hub, self-loops and parallel edges."""
    rows = torch.randint(30, (50, 3), generator=torch.Generator().manual_seed(0)).tolist()
    triples = [(f"{h % 13}", f"r{r % 3}", f"{t}") for h, r, t in rows]
    triples += [("0", "r0", f"{t}") for t in range(45)] + [(t, "r1", h) for h, _, t in triples[:15]]
    return pygkge.load_graph(triples)


def get_small_settings(name, settings):
    return {"dim": 9 if "conve" in name else 8, "batch_size": 20, "answers_per_row": 4} | settings


@pytest.mark.parametrize(("name", "settings"), CASES)
@pytest.mark.parametrize("many_relations", [False, True])
def test_padding_changes_no_loss_and_no_update(graph, name, settings, many_relations, monkeypatch):
    monkeypatch.setattr(losses, "MIN_CHUNK_ROWS", 8)
    monkeypatch.setitem(losses.CHUNK_ELEMENTS, "cpu", 1)
    monkeypatch.setattr(base, "MAX_DENSE_RELATIONS", 0 if many_relations else 99)
    # These sample random numbers that depend on the tensor shapes.
    deterministic = {"input_dropout": 0, "feature_dropout": 0, "hidden_dropout": 0, "relation_loss": 0}
    results = []
    for is_static in (False, True):
        torch.manual_seed(0)
        run = pygkge.create_run(
            pygkge.create_model(name, graph, **get_small_settings(name, settings) | deterministic)
        )
        for parameter in run.model.train().parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        trainer, result = Trainer(run.model, graph, run.config), []
        with static_shapes(is_static), trainer.optimizer.sparse_gradients():
            for batch in iterate_batches(trainer.batches):
                torch.manual_seed(len(result))
                loss = trainer.objective(batch)
                trainer.optimizer.backward(loss)
                result += [loss, *(p.grad.to_dense().clone() for p in run.model.parameters())]
                trainer.optimizer.dense.param_groups = []  # It would magnify rounding errors.
                trainer.optimizer.step()
                run.model.zero_grad()
        results.append([*result, run.model.node_emb.weight, run.model.rel_emb.weight])
    assert_close(*results, rtol=1e-3, atol=1e-4)


def test_the_relation_loss_samples_no_padding(graph):
    run = pygkge.create_run(pygkge.create_model("distmult", graph, dim=8, init_scale=1.0, relation_loss=1.0))
    objective = Objective(run.model, run.config, graph.adjacency, torch.float32)
    batch = pygkge.models.Batch.from_triples(*graph.train[:6].T)
    padded = replace(batch, row=torch.cat([batch.row, -torch.ones(9).long()]), tail=graph.train[:15, 2])
    with static_shapes():
        loss = objective(padded)
    assert_close(loss, objective(batch))


def train_on_gpu(graph, name, settings, **overrides):
    return pygkge.train(
        graph,
        name,
        device="cuda",
        **{"epochs": 1, "validations": 0} | get_small_settings(name, settings) | overrides,
    )


@pytest.mark.parametrize(("name", "settings"), [CASES[i] for i in (0, 1, 3, 5, 7, 8, 10)])
def test_a_captured_step_matches_the_eager_fallback(graph, name, settings, monkeypatch, caplog):
    graph = replace(graph, valid=graph.valid[:0], test=graph.test[:0])
    monkeypatch.setattr(base, "MAX_DENSE_RELATIONS", 0 if settings.get("head_as_rival") else 99)
    with use_fake_gpu(monkeypatch) as gpu:
        captured = train_on_gpu(graph, name, settings)
        assert "CUDA graph" not in caplog.text
        assert sum(cuda_graph.replay_count for cuda_graph in gpu.graphs) >= 2
        step = Trainer._step
        monkeypatch.setattr(Trainer, "_step", lambda self, rows: (rows.max().item(), step(self, rows)))
        eager = train_on_gpu(graph, name, settings)
        assert caplog.text.count("without a CUDA graph") == 1 + eager.config.hard_negatives  # The proposal.
    assert_close(captured.model.state_dict(), eager.model.state_dict())
    assert captured.history[0]["loss"] == pytest.approx(eager.history[0]["loss"])


def test_steps_neither_synchronize_nor_allocate_a_full_float32_score_matrix(graph, monkeypatch):
    monkeypatch.setattr(losses, "MIN_CHUNK_ROWS", 16)
    monkeypatch.setitem(losses.CHUNK_ELEMENTS, "cuda", 1)
    graph, sync_counts = replace(graph, valid=graph.valid[:0], test=graph.test[:0]), []
    for size in (64, 32):
        with use_fake_gpu(monkeypatch) as gpu:
            train_on_gpu(
                graph, "complex", {"scoring": "1-n", "batch_size": size, "answers_per_row": 1, "dim": 4}
            )
        sync_counts.append(gpu.sync_count)
        assert 0 < gpu.largest_float32 < 20 * graph.num_entities
    assert sync_counts[0] == sync_counts[1]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("conve-fusion", SAMPLED),
        ("transe", {}),
        ("rmcnn", {"head_size": 2, "filters": 2}),
        ("conve-neighbor", {"aggregation": "convolution"}),
    ],
)
def test_no_operation_mixes_devices(graph, name, settings, tmp_path, monkeypatch):
    def interrupt(self, record, original=Recorder.on_epoch_end):
        original(self, record)
        if record["epoch"] == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Recorder, "on_epoch_end", interrupt)
    with use_fake_gpu(monkeypatch):
        with pytest.raises(KeyboardInterrupt):
            train_on_gpu(graph, name, settings, out=tmp_path, epochs=2, validations=2, batch_size=64)
        run = pygkge.resume(tmp_path)
        assert run.model.node_emb.weight.is_cuda
        on_gpu = run.evaluate()["both"]
    assert on_gpu == pytest.approx(pygkge.load(tmp_path, device="cpu").evaluate()["both"], rel=1e-3)


@pytest.mark.parametrize("count", [12, 10_000])  # The presence-table path, and the sorting path.
@pytest.mark.parametrize("spread", [False, True])
def test_unique_padded_starts_with_the_unique_ids(count, spread):
    ids = torch.randint(6, (5, 4), generator=torch.Generator().manual_seed(0)) * 2
    with static_shapes():
        values, actual_inverse = unique_padded(ids, count, spread)
    unique, inverse = ids.unique(return_inverse=True)
    assert_close((values[: len(unique)], actual_inverse), (unique, inverse))
    padding = values[len(unique) :].tolist()
    assert len(values) == min(count, ids.numel()) and max(padding) < count
    assert len(set(padding)) == len(padding) if spread else set(padding) == {int(ids.max())}
