"""Text and attributes as evidence."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import pygkge
from pygkge.data.features.text import TextEmbeddings
from pygkge.reasoner.node_features.attribute_pairs import AttributePairScorer

FAST_SETTINGS = {"dim": 16, "epochs": 2, "path_budget": 200, "path_shortlist": 12}
FEATURES = "lat,lon,alliance"


def create_airports(count=300):
    """Each airport has routes to three of its alliance that are about 400 km away."""
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": [f"a{i}" for i in range(count)], "lat": rng.uniform(-10, 10, count)})
    nodes = nodes.assign(lon=rng.uniform(0, 20, count), alliance=rng.choice(list("wxyz"), count))
    lat, lon, alliance = (nodes[name].to_numpy() for name in FEATURES.split(","))
    km = 111 * np.hypot(lat[:, None] - lat, lon[:, None] - lon)
    preference = -abs(km - 400) / 30 + 9 * (alliance[:, None] == alliance) + rng.gumbel(size=km.shape)
    return [(f"a{i}", "route", f"a{j}") for i in range(count) for j in (-preference[i]).argsort()[:3]], nodes


def get_test_mrr(metrics):
    return metrics["test"]["both"]["mrr"]


@pytest.fixture(scope="module")
def flights_run(tmp_path_factory):
    routes, nodes = create_airports()
    graph = pygkge.load_graph(routes, nodes=nodes, features=FEATURES)
    return pygkge.load(
        pygkge.train(graph, out=tmp_path_factory.mktemp("flights") / "run", **FAST_SETTINGS).folder
    )


def test_distance_and_category_help_and_are_named(flights_run):
    assert get_test_mrr(flights_run.metrics) > get_test_mrr(flights_run.metrics["without_node_data"]) + 0.1
    assert flights_run.evaluate() == flights_run.metrics["test"]
    table = flights_run.score_table(flights_run.graph.decode(flights_run.graph.test), explain=True)
    assert table["node_evidence"].str.contains("km apart|same alliance").mean() > 0.5


def test_shuffled_attributes_are_dropped(flights_run, caplog):
    routes, nodes = create_airports()
    nodes["id"] = nodes["id"].sample(frac=1, random_state=0).to_numpy()
    run = pygkge.train(pygkge.load_graph(routes, nodes=nodes, features=FEATURES), **FAST_SETTINGS)
    assert "no gain from the attributes" in caplog.text
    assert run.metrics["paths"]["node_data"] == []
    assert get_test_mrr(run.metrics) == pytest.approx(get_test_mrr(flights_run.metrics["without_node_data"]))


def test_a_node_added_without_edges_or_training_is_answered_from_its_attributes(flights_run):
    added = pd.DataFrame({"id": ["new"], "lat": [0.0], "lon": [10.0], "alliance": ["w"]})
    run = pygkge.update(flights_run, nodes=added, epochs=0)
    predicted = create_airports()[1].set_index("id").loc[run.predict("new", "route", top=3)["tail"]]
    assert (predicted["alliance"] == "w").all()
    assert (111 * np.hypot(predicted["lat"], predicted["lon"] - 10)).between(250, 550).all()


def test_a_node_without_attributes_is_not_explained_by_them_and_a_new_column_warns(flights_run, caplog):
    nodes = pd.DataFrame({"id": ["a0"], "height": [3]})
    added = pygkge.load_graph([("bare", "route", "a0")], split=(0, 0), nodes=nodes, features="height")
    answers = pygkge.update(flights_run, added, epochs=0).predict("bare", "route", top=50, explain=True)
    assert not answers["node_evidence"].str.len().any() and "keeps height, but has no use" in caplog.text


def test_the_commands_take_features_and_name_them(cli):
    routes, nodes = create_airports(150)
    pd.DataFrame(routes).to_csv("routes.csv", index=False, header=["head", "relation", "tail"])
    nodes.to_csv("nodes.csv", index=False)
    nodes[:1].assign(id="new").to_csv("new.csv", index=False)
    flags = f"--nodes nodes.csv --features {FEATURES} --epochs 1 --path-budget 100 --path-shortlist 12"
    assert "+ paths + attributes" in cli("train", "--dataset", "routes.csv", "--out", "run", *flags.split())
    cli("update", "run", "--nodes", "new.csv", "--epochs", 0, "--out", "grown")
    assert "their attributes fit" in cli(
        "predict", "grown", "--head", "new", "--relation", "route", "--explain"
    )


def test_a_difference_is_learned_with_its_sign_and_missing_values_score_zero():
    born = np.random.default_rng(0).uniform(1700, 1900, 200)
    nodes = pd.DataFrame({"id": range(401), "born": [*born, *(born + 28 + born % 3), None]})
    graph = pygkge.load_graph([(i, "parent_of", 200 + i) for i in range(200)], nodes=nodes, features="born")
    years = graph.attributes.numbers[:, 0]
    scores = AttributePairScorer(graph)(torch.tensor([0, 0, 400]), torch.tensor([0, 1, 0]))
    assert 27 < years[scores[0].argmax()] - years[0] < 32 and 27 < years[0] - years[scores[1].argmax()] < 32
    assert not scores[2].any() and not scores[:, 400].any()


def test_text_answers_for_entities_without_edges_and_noise_attributes_are_dropped(tmp_path, caplog):
    """Each word's text is a noisy copy of its topic's. The last forty words have no edge."""
    topics = torch.randn(20, 32)
    vectors = torch.cat([topics, topics.repeat(20, 1) + 0.7 * torch.randn(400, 32)])
    labels = [f"topic{i}" for i in range(20)] + [f"word{i}" for i in range(400)]
    nodes = pd.DataFrame({"id": labels, "noise": torch.rand(420).numpy()})
    graph = pygkge.load_graph(
        [(f"word{i}", "about", f"topic{i % 20}") for i in range(360)], nodes=nodes, features="noise"
    )
    vectors = torch.nn.functional.normalize(vectors)[graph.entities.encode(labels).argsort()].half()
    pygkge.train(
        replace(graph, text=TextEmbeddings(vectors=vectors, columns=["text"], model="none")),
        out=tmp_path / "run",
        **FAST_SETTINGS,
    )
    run = pygkge.load(tmp_path / "run")
    assert run.metrics["paths"]["node_data"] == ["text"] and "no gain from the attributes" in caplog.text
    answers = run.predict(queries=[(f"word{i}", "about", None) for i in range(360, 400)], top=1, explain=True)
    assert (answers["tail"] == [f"topic{i % 20}" for i in range(360, 400)]).mean() > 0.9
    assert answers["reason"].str.contains("text").mean() > 0.9
