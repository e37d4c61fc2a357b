"""Fitting the reasoner without leakage, and saving and loading its runs."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

import pygkge
from pygkge.config.resolve import resolve_config
from pygkge.reasoner.fit import split_validation

PEOPLE = Path(__file__).parents[2] / "examples" / "people.csv"


def test_the_reasoner_improves_on_the_model(model_only_run, path_run):
    metrics = path_run.metrics
    assert metrics["model_alone"]["test"] == model_only_run.metrics["test"] == path_run.evaluate(paths=False)
    assert metrics["test"]["both"]["mrr"] > model_only_run.metrics["test"]["both"]["mrr"] + 0.1


def test_a_useful_model_is_stacked_and_the_run_records_the_fit_split(model_only_run, tmp_path):
    run = pygkge.load(
        pygkge.add_paths(model_only_run, path_hops=1, path_shortlist=4, out=tmp_path / "run").folder
    )
    assert run.metrics["paths"]["mixer_fitted_on"] == "valid" and run.evaluate() == run.metrics["test"]
    fitted, holdout = split_validation(run.graph)
    assert not set(map(tuple, fitted.tolist())) & set(map(tuple, holdout.tolist()))
    assert run.evaluate("valid")["triples"] == len(holdout)


def test_a_score_does_not_depend_on_its_batch_or_on_reloading(path_run):
    entity, relation = path_run.graph.test[:40, :2].T
    loaded = pygkge.load(path_run.folder)
    unbatched = torch.cat([loaded.scorer(entity[i : i + 1], relation[i : i + 1]) for i in range(40)])
    torch.testing.assert_close(unbatched, path_run.scorer(entity, relation), rtol=1e-4, atol=1e-4)


def test_explanations_are_real_training_paths(path_run):
    trained = set(path_run.graph.decode(path_run.graph.train))
    answers = path_run.predict(relation="lives_in", tail="Ashford", include_known=True, explain=True, top=30)
    for answer in answers.itertuples():
        assert answer.paths
        for similar in answer.look_alikes:
            assert set(map(tuple, similar["triples"])) <= trained
        for path in answer.paths:
            assert set(map(tuple, path["triples"])) <= trained - {(answer.head, "lives_in", "Ashford")}
            assert path["path"].startswith("Ashford") and path["path"].endswith(answer.head)
            assert 0 < path["confidence"] < 1 and path["support"] >= 2


def test_test_triples_change_no_fitted_parameter_and_random_ones_rank_at_chance(path_run):
    graph = path_run.graph
    noise = torch.randint(2**30, (600, 3)) % torch.tensor(
        [graph.num_entities, graph.num_relations, graph.num_entities]
    )
    other = pygkge.train(replace(graph, test=noise), "complex", epochs=6, paths=True)
    fitted = [[run.model.state_dict(), run.reasoner.to_tensors()] for run in (other, path_run)]
    torch.testing.assert_close(*fitted, rtol=0, atol=0)
    assert other.metrics["test"]["both"]["mr"] == pytest.approx(graph.num_entities / 2, rel=0.08)


def test_instant_takes_no_gradient_and_reads_no_held_out_triple(demo, monkeypatch):
    monkeypatch.delattr(torch.Tensor, "backward")
    runs = [
        pygkge.train(graph, "instant")
        for graph in (demo, replace(demo, valid=demo.valid[:0], test=demo.test[:0]))
    ]
    assert runs[0].metrics["test"]["both"]["mrr"] > 0.93
    assert runs[0].scorer(*demo.test[:50, :2].T).equal(runs[1].scorer(*demo.test[:50, :2].T))


def test_an_instant_run_is_saved_resumed_and_reported(cli):
    cli("train", "--dataset", PEOPLE, "--model", "instant", "--out", "run")
    metrics = pygkge.load("run").metrics
    Path("run/metrics.json").unlink()
    cli("train", "--resume", "run")
    assert pygkge.load("run").evaluate() == metrics["test"] == pygkge.evaluate(PEOPLE)
    assert "instant on people" in Path(cli("report", "run").strip()).read_text()
    cli("export", "run", "--out", "e.csv", fails="no embeddings")
    cli("train", "--dataset", PEOPLE, "--model", "instant", "--no-paths", fails="drop --no-paths")


def test_a_source_loads_as_a_run_on_all_its_facts(cli):
    facts = pd.read_csv(PEOPLE)
    assert (pygkge.load(PEOPLE).score_table(facts)["probability"] == 1).all()
    facts[facts["source"].ne("Rosa Abbott") | facts["relation"].ne("lives_in")].to_csv(
        "facts.csv", index=False
    )
    first, reason = cli(
        "predict", "facts.csv", "--head", "Rosa Abbott", "--relation", "lives_in", "--explain"
    ).splitlines()[1:3]
    assert "Ashford" in first and "-[" in reason
    assert sorted(path.name for path in Path().iterdir()) == ["facts.csv"]


def test_a_run_of_format_1_gets_the_new_reasoner_and_keeps_its_files(tmp_path, caplog):
    directory = shutil.copytree(Path(__file__).parents[1] / "saved_runs/format-1", tmp_path / "old")
    before, run = {file: file.read_bytes() for file in directory.iterdir()}, pygkge.load(directory)
    head, relation, _ = run.graph.decode(run.graph.test[:1])[0]
    answers = run.predict(head, relation, explain=True)
    assert "earlier release" in caplog.text and before == {
        file: file.read_bytes() for file in directory.iterdir()
    }
    pygkge.add_paths(directory, out=tmp_path / "kept")
    pd.testing.assert_frame_equal(
        pygkge.load(tmp_path / "kept").predict(head, relation, explain=True), answers
    )


def test_a_report_states_that_the_model_is_unused(tmp_path):
    graph = pygkge.load_graph(PEOPLE, split=(0, 0.1))
    pygkge.write_report(
        pygkge.train(graph, dim=8, epochs=1, path_budget=100, path_shortlist=4), tmp_path / "r.html"
    )
    assert "dropped" in (tmp_path / "r.html").read_text()


def test_disabling_direct_edge_features_disables_the_direct_edge_bias(demo):
    assert resolve_config(demo, {}).neighbor_links
    assert not resolve_config(demo, {"path_one_hop": False}).neighbor_links


def test_accuracy_on_real_graphs(data_directory):
    assert pygkge.train("Kinship", "instant").metrics["test"]["both"]["mrr"] > 0.935
    codex = pygkge.train("CoDEx-S", "instant").metrics["test"]
    assert codex["both"]["mrr"] > 0.465
    assert codex["classification"]["auroc"] > 0.88 and codex["classification"]["accuracy"] > 0.82


def test_the_default_pipeline_beats_instant_on_codex_s(data_directory):
    assert pygkge.train("CoDEx-S").metrics["test"]["both"]["mrr"] > 0.475
