"""Labels in exported tables and in the report."""

import csv
import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import pygkge

ROLES = ["head", "relation", "tail"]
SPECIAL_LABELS = ["<script>alert(1)</script>", "=1+1", "007", "7", "NA", "null", 'say "hi", é', "-x", "@y"]


@pytest.fixture(scope="module")
def special_label_run(tmp_path_factory):
    facts = pd.DataFrame(
        [(a, "<b>&", b) for a in SPECIAL_LABELS for b in SPECIAL_LABELS if a < b],
        columns=["head", "relation", "tail"],
    )
    return pygkge.load(
        pygkge.train(facts, dim=9, epochs=1, out=tmp_path_factory.mktemp("odd") / "run").folder
    )


def test_exports_preserve_labels_and_csv_escapes_formulas(special_label_run, tmp_path):
    table = special_label_run.embeddings()
    labels = list(table["label"])
    assert sorted(labels) == sorted(SPECIAL_LABELS)
    for extension in ("csv", "tsv", "json", "parquet"):
        pygkge.write_table(table, tmp_path / f"e.{extension}")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "e.parquet"), table)
    assert [row["label"] for row in json.loads((tmp_path / "e.json").read_text())] == labels
    tsv = [line.split("\t") for line in (tmp_path / "e.tsv").read_text().splitlines()[1:]]
    assert [row[0] for row in tsv] == labels
    assert (
        np.array([row[1:] for row in tsv], np.float32)
        == special_label_run.model.node_emb.weight.detach().numpy()
    ).all()
    cells = [row["label"] for row in csv.DictReader((tmp_path / "e.csv").read_text().splitlines())]
    assert cells == ["'" + label if label[0] in "=-@" else label for label in labels]
    with pytest.raises(pygkge.PygkgeError, match="TSV cannot hold"):
        pygkge.write_table(pd.DataFrame({"label": ["a\tb"]}), tmp_path / "e.tsv")
    assert (tmp_path / "e.tsv").read_text().count("\n") == len(labels) + 1


def test_csv_results_round_trip_to_the_same_entities(special_label_run, tmp_path):
    answers = special_label_run.predict(head="@y", relation="<b>&", top=99, include_known=True)
    pygkge.write_table(answers, tmp_path / "found.csv")
    assert list(special_label_run.score_table(tmp_path / "found.csv")["tail"]) == list(answers["tail"])
    assert (
        pygkge.update(special_label_run, tmp_path / "found.csv", epochs=1).graph.entities
        == special_label_run.graph.entities
    )


@pytest.mark.parametrize("name", ["out.nt", "out.TTL"])
def test_rdf_keeps_iris_and_escapes_other_labels(name, tmp_path):
    pytest.importorskip("pyoxigraph")
    labels = ["http://x.org/a#b", 'a> <b> "c" .\n', "Gene::7", "http://not an/iri", "é/1"]
    rows = [(label, "http://x.org/r", labels[0], 1.0) for label in labels] + [("blank", "r", "row", None)]
    pygkge.write_table(pd.DataFrame(rows, columns=[*ROLES, "score"]), tmp_path / name)
    graph = pygkge.load_graph(tmp_path / name, split=(0, 0))
    assert (
        graph.entities.labels == labels and "<urn:pygkge:label/Gene%3A%3A7>" in (tmp_path / name).read_text()
    )
    with pytest.raises(pygkge.PygkgeError, match="RDF holds triples"):
        pygkge.write_table(pd.DataFrame({"label": ["a"]}), tmp_path / name)


def test_the_report_escapes_labels(special_label_run, tmp_path):
    tags, text = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    pygkge.write_report(special_label_run.folder, tmp_path / "report.html")
    parser.feed((tmp_path / "report.html").read_text())
    assert "svg" in tags and not tags & {"script", "b", "link", "img"}
    assert "<b>&" in "".join(text) and SPECIAL_LABELS[0] in "".join(text)
