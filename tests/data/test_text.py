"""Text embeddings of the nodes, their cache and the encoder."""

import json
import os
import sys
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
import torch

from pygkge import load_graph
from pygkge.data.features import text_encoder
from pygkge.data.load import load_additions
from pygkge.data.merge import merge_graphs
from pygkge.data.serialization import deserialize_graph, serialize_graph
from pygkge.errors import PygkgeError

pytest.importorskip("sentence_transformers")

EDGES = [("a", "r", "b"), ("b", "r", "c"), ("c", "r", "d")]
NODES = pd.DataFrame(
    {
        "id": list("abcd"),
        "name": ["dog", "puppy", "tax", ""],
        "about": ["a pet that barks", "a young dog", "NA", ""],
    }
)
load_encoder = text_encoder._load_encoder


@cache
def load_cached_encoder(model):
    """Skips the test if the default model is not in the hub's cache, unless CI is set."""
    if model == text_encoder.DEFAULT_MODEL and not os.environ.get("CI"):
        from huggingface_hub import try_to_load_from_cache

        if not isinstance(weights := try_to_load_from_cache(model, "model.safetensors"), str):
            pytest.skip(f"needs the text model: hf download {model}")
        model = str(Path(weights).parent)
    return load_encoder(model, "cpu")


@pytest.fixture(autouse=True)
def encoded_texts(tmp_path, monkeypatch):
    """Record the texts passed to the encoder, starting from an empty cache."""
    texts, encode_batches = [], text_encoder._encode_batches
    monkeypatch.setenv("PYGKGE_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(text_encoder, "_load_encoder", lambda model, _device: load_cached_encoder(model))
    monkeypatch.setattr(
        text_encoder,
        "_encode_batches",
        lambda model, batch: texts.extend(batch) or encode_batches(model, batch),
    )
    return texts


def matches_reference_encoder(vectors, texts):
    expected = load_cached_encoder(text_encoder.DEFAULT_MODEL).encode(texts, convert_to_tensor=True).float()
    return torch.allclose(vectors.float(), expected, atol=0.01)


def test_names_and_descriptions_are_encoded_once_and_saved(encoded_texts, monkeypatch):
    graph = load_graph(EDGES, nodes=NODES, text="about")
    assert encoded_texts == ["dog, a pet that barks", "puppy, a young dog", "tax"]
    assert (
        matches_reference_encoder(graph.text.vectors[:3], encoded_texts) and not graph.text.vectors[3].any()
    )
    monkeypatch.setattr(text_encoder, "_load_encoder", None)
    for other in (
        load_graph(EDGES, nodes=NODES, text=["about"]),
        deserialize_graph(*serialize_graph(graph), "graph", None),
    ):
        assert other.text.vectors.dtype == torch.float16 and other.text.vectors.equal(graph.text.vectors)
        assert (other.text.columns, other.text.model) == (["about"], text_encoder.DEFAULT_MODEL)


def test_an_update_adds_and_replaces_text_but_a_name_alone_does_not():
    old = load_graph(EDGES, nodes=NODES, text="about")
    nodes = pd.DataFrame({"id": list("eac"), "name": ["cat", "dog", ""], "about": ["it purrs", "", "a levy"]})
    vectors = merge_graphs(old, load_additions(old, [("e", "r", "f")], nodes=nodes)).text.vectors
    assert vectors[:2].equal(old.text.vectors[:2]) and not vectors[5].any()
    assert matches_reference_encoder(vectors[[2, 4]], ["tax, a levy", "cat, it purrs"])


def test_long_text_is_truncated_and_an_unwritable_cache_only_warns(encoded_texts, tmp_path, caplog):
    (tmp_path / "data").write_text("not a directory")
    graph = load_graph(EDGES, nodes=NODES.assign(about=["word " * 500, "x", "y", "z"]), text="about")
    assert len(encoded_texts[0]) == 1000 and "truncated 1 of the texts" in caplog.text
    assert graph.text.vectors.any(1).all() and "cannot cache the text vectors" in caplog.text


def test_an_rdf_predicate_as_text(encoded_texts, write):
    pytest.importorskip("pyoxigraph")
    turtle = """@prefix : <http://x.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
        :a :r :b ; rdfs:label "dog" ; rdfs:comment "bellt"@de, "it barks"@en ; :comment "other" ."""
    load_graph(write(turtle, "graph.ttl"), text="rdfs:comment")
    assert encoded_texts == ["dog, it barks", "b"]


def test_model_directory_loads_unless_it_has_code_or_a_pickle(tmp_path):
    directory = tmp_path / "model"
    load_cached_encoder(text_encoder.DEFAULT_MODEL).save(str(directory), create_model_card=False)
    graph = load_graph(EDGES, nodes=NODES, text="about", text_model=directory)
    assert graph.text.model == str(directory) and matches_reference_encoder(graph.text.vectors[2], "tax")
    with pytest.raises(PygkgeError, match="old text was encoded by"):
        merge_graphs(load_graph(EDGES, nodes=NODES, text="about"), graph)

    (directory / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Layer: pass")
    (directory / "modules.json").write_text(
        json.dumps([{"idx": 0, "name": "0", "path": "", "type": "own.Layer"}])
    )
    with pytest.raises(PygkgeError, match="no custom code"):
        load_encoder(str(directory))
    assert not (tmp_path / "ran").exists()
    (directory / "model.safetensors").rename(directory / "pytorch_model.bin")
    with pytest.raises(PygkgeError, match="is a pickle"):
        load_encoder(str(directory))


def test_errors_name_the_missing_model_or_extra(monkeypatch, tmp_path):
    with pytest.raises(PygkgeError, match=r"cannot load the text model.*hf download"):
        load_encoder(str(tmp_path / "missing" / "model"))
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(PygkgeError, match=r"pip install 'pygkge\[text\]'"):
        load_encoder(text_encoder.DEFAULT_MODEL)


def test_device_is_passed_to_the_encoder(cli, write, monkeypatch):
    def report_device(_model, device):
        raise PygkgeError(f"encoder on {device}")

    monkeypatch.setattr(text_encoder, "_load_encoder", report_device)
    edges, nodes = write("a,r,b\nb,r,c\n", "edges.csv"), write(NODES.to_csv(index=False), "nodes.csv")
    options = "--nodes", nodes, "--text", "about", "--device", "cpu"
    for command in (["train"], ["compare", "--model", "instant"], ["update", edges]):
        cli(*command, "--dataset", edges, *options, fails="encoder on cpu")
