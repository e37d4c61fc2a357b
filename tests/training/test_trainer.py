"""The training loop: seeding, early stopping, scoring modes, checkpoints and resumption."""

import json
import subprocess
import sys
import time

import psutil
import pytest
import torch
from helpers import iterate_batches

import pygkge
from pygkge.config.schema import Config
from pygkge.evaluation.ranks import Ranks
from pygkge.models import MODELS, build_model
from pygkge.runs import run_directory
from pygkge.training.batches import Batches
from pygkge.training.objective import Objective
from pygkge.training.recorder import Recorder
from pygkge.training.trainer import Trainer

TINY = {"dim": 16, "filters": 2, "epochs": 3, "batch_size": 512}


def have_equal_weights(a, b):
    return all(x.equal(y) for x, y in zip(a.state_dict().values(), b.state_dict().values(), strict=True))


def test_the_seed_determines_the_result_and_the_global_generator_is_unchanged(demo):
    before = torch.get_rng_state()
    first, repeated, other = (pygkge.train(demo, "conve-fusion", seed=seed, **TINY) for seed in (1, 1, 2))
    assert have_equal_weights(first.model, repeated.model)
    assert not have_equal_weights(first.model, other.model)
    assert torch.get_rng_state().equal(before)


def test_training_stops_early_and_keeps_the_best_weights(demo, monkeypatch):
    config = Config(epochs=9, validations=9, patience=2, dim=8, scoring="1-n")
    trainer = Trainer(build_model(MODELS["distmult"], config, demo), demo, config)
    ranks = iter([3, 1, 2, 4])
    monkeypatch.setattr(
        "pygkge.training.trainer.rank_triples",
        lambda *_: Ranks(torch.tensor([next(ranks)]), torch.zeros(1)),
    )
    weights = [trainer.model.node_emb.weight.clone() for _ in trainer.epochs()]
    assert len(weights) == 4
    assert trainer.model.node_emb.weight.equal(weights[1])


def test_sampled_scoring_learns_the_distribution_that_full_scoring_does():
    # One query per head, with a popular answer and rare ones; the model can only learn their frequencies.
    class Popularity(pygkge.Model):
        def query(self, head, relation):
            return self.rel_emb(relation) * 0 + 1

    triples = [(f"h{i}", "r", "popular" if i % 2 else f"rare{i % 100}") for i in range(1000)]
    graph = pygkge.load_graph(triples, split=(0, 0))
    settings = {"dim": 1, "epochs": 30, "batch_size": 32, "lr": 0.1, "negatives": 64, "answers_per_row": 1}
    score_differences = []
    for scoring in ("1-n", "sampled"):
        scores = pygkge.train(graph, Popularity, scoring=scoring, **settings).score(triples[:100])
        score_differences.append(scores[1] - scores[::2].mean())
    assert score_differences[1] == pytest.approx(score_differences[0], abs=0.4)


@pytest.mark.parametrize("scoring", ["1-n", "sampled", "1-1"])
def test_known_triples_are_never_negatives(scoring):
    graph = pygkge.load_graph([(a, "r", b) for a in "abc" for b in "abc"], split=(0, 0))
    config = Config(scoring=scoring, dim=4)
    objective = Objective(
        build_model(MODELS["distmult"], config, graph), config, graph.adjacency, torch.float32
    )
    assert objective(next(iterate_batches(Batches(graph.adjacency, 99, 1)))).item() == pytest.approx(
        0, abs=1e-6
    )


def interrupt_after(monkeypatch, epoch):
    original = Recorder.on_epoch_end

    def interrupt(self, record):
        self.next_checkpoint = 0
        original(self, record)
        if record["epoch"] == epoch:
            raise KeyboardInterrupt

    monkeypatch.setattr(Recorder, "on_epoch_end", interrupt)


@pytest.mark.parametrize("settings", [{"scoring": "1-n"}, {"scoring": "sampled", "optimizer": "adagrad"}])
def test_an_interrupted_run_resumes_to_the_same_result(demo, settings, tmp_path, monkeypatch):
    expected = pygkge.train(demo, "conve-fusion", **TINY, **settings)
    interrupt_after(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        pygkge.train(demo, "conve-fusion", out=tmp_path / "run", **TINY, **settings)
    with pytest.raises(pygkge.PygkgeError, match="has not finished"):
        pygkge.load(tmp_path / "run")
    resumed = pygkge.resume(tmp_path / "run")
    assert have_equal_weights(expected.model, resumed.model)
    assert resumed.metrics["test"] == expected.metrics["test"]
    assert [line["epoch"] for line in pygkge.load(tmp_path / "run").history] == [1, 2, 3]


def test_a_full_disk_keeps_the_last_checkpoint(demo, tmp_path, monkeypatch):
    save, call_numbers = run_directory.safetensors.torch.save_file, iter(range(99))

    def save_until_disk_is_full(tensors, path, metadata):
        if next(call_numbers) == 2:  # After the graph and the first checkpoint.
            path.write_bytes(b"half")
            raise OSError(28, "No space left on device")
        save(tensors, path, metadata)

    monkeypatch.setattr(run_directory.safetensors.torch, "save_file", save_until_disk_is_full)
    with pytest.raises(pygkge.PygkgeError, match="No space left"):
        pygkge.train(demo, "distmult", out=tmp_path / "run", **TINY)
    assert (
        len(run_directory.RunDirectory(tmp_path / "run").read_tensors(run_directory.CHECKPOINT)[1]["history"])
        == 1
    )
    assert have_equal_weights(
        pygkge.resume(tmp_path / "run").model, pygkge.train(demo, "distmult", **TINY).model
    )


def test_resume_rejects_changed_data_and_accepts_missing_data(tmp_path, monkeypatch):
    data = tmp_path / "facts.tsv"
    data.write_text("a\tr\tb\nb\tr\tc\n")
    interrupt_after(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        pygkge.train(data, "distmult", out=tmp_path / "run", **TINY)
    data.write_text("a\tr\tc\n")
    with pytest.raises(pygkge.PygkgeError, match="has changed"):
        pygkge.resume(tmp_path / "run")
    data.unlink()
    assert len(pygkge.resume(tmp_path / "run").graph.train) == 2


def start_training(*arguments, launcher=()):
    command = [sys.executable, *launcher, "-m", "pygkge", "train", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_epochs(process, directory, count):
    history = directory / run_directory.HISTORY
    while not (history.exists() and len(history.read_text().splitlines()) >= count):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def test_a_killed_run_resumes_to_the_same_result(demo, tmp_path):
    process = start_training("--dataset", "demo", "--model", "distmult", "--epochs", 20, "--out", tmp_path)
    wait_for_epochs(process, tmp_path, 3)
    psutil.Process(process.pid).suspend()
    with pytest.raises(pygkge.PygkgeError, match="another process"):
        pygkge.resume(tmp_path)
    process.kill()
    process.communicate()
    assert not (tmp_path / run_directory.METRICS).exists()
    assert have_equal_weights(pygkge.resume(tmp_path).model, pygkge.train(demo, "distmult", epochs=20).model)


def test_a_distributed_run_resumes_after_a_killed_worker_and_matches_one_process(demo, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    settings = ["--model", "complex", "--scoring", "sampled", "--epochs", 15, "--device", "cpu"]
    job = start_training("--dataset", "demo", "--out", tmp_path, *settings, launcher=torchrun)
    wait_for_epochs(job, tmp_path, 2)
    psutil.Process(job.pid).children()[-1].kill()
    job.communicate(timeout=120)
    assert job.returncode != 0
    assert not (tmp_path / run_directory.METRICS).exists()

    job = start_training("--resume", tmp_path, launcher=torchrun)
    output, errors = job.communicate(timeout=300)
    assert job.returncode == 0, errors
    assert output.count("both") == 1
    distributed = json.loads((tmp_path / run_directory.METRICS).read_text())["test"]["both"]
    assert distributed == pytest.approx(pygkge.load(tmp_path).evaluate()["both"])
    single_process = pygkge.train(demo, "complex", scoring="sampled", epochs=15).metrics["test"]["both"]
    assert distributed["mrr"] == pytest.approx(single_process["mrr"], abs=0.04)


def test_a_runs_files_all_have_the_same_permissions(demo, tmp_path):
    pygkge.train(demo, "distmult", dim=4, epochs=1, out=tmp_path)
    assert len({file.stat().st_mode for file in tmp_path.glob("[!.]*")}) == 1
