"""No output replaces a file that was read, by any path or link."""

import os
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import pygkge

FACTS = "head,relation,tail\n" + "".join(f"e{i},r{j},e{(i + j) % 12}\n" for i in range(12) for j in (1, 2))
EXPECTED_ERROR = "would replace the input"


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    """Creates the inputs in the working directory, and checks afterwards that none has changed."""
    monkeypatch.chdir(tmp_path)
    contents = {
        "facts.csv": FACTS,
        "rows.csv": "head,relation,tail\ne1,r1,e5\n",
        "queries.csv": "head,relation,tail\ne1,r1,?\n",
        "nodes.csv": "id,name\n" + "".join(f"e{i},n{i}\n" for i in range(12)),
        "candidates.csv": "e3\ne4\n",
        "splits/train.csv": FACTS,
        "splits/test.csv": "e1,r1,e5\n",
        ".draft.result.csv": FACTS,
        "study/best.toml": "dim = 4\n",
    }
    for name, text in contents.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    yield
    assert {name: (tmp_path / name).read_text() for name in contents} == contents


@pytest.mark.parametrize(
    "command",
    [
        "discover facts.csv --out facts.csv",
        "audit facts.csv --out splits/../facts.csv",
        "report facts.csv --out facts.csv",
        "rules splits --out splits/test.csv",
        "score facts.csv rows.csv --out rows.csv",
        "predict facts.csv --queries queries.csv --out queries.csv",
        "similar facts.csv e1 --nodes nodes.csv --out nodes.csv",
        "similar facts.csv e1 --candidates candidates.csv --out candidates.csv",
        "evaluate facts.csv --triples rows.csv --ranks rows.csv",
        "rules .draft.result.csv --out result.csv",
        "tune --dataset facts.csv --config study/best.toml --model transe --out study",
    ],
)
def test_a_command_refuses_to_replace_its_input(cli, command):
    cli(*command.split(), fails=EXPECTED_ERROR)


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
def test_links_are_followed_in_both_directions(cli, create_link):
    create_link("facts.csv", "link.csv")
    cli("rules", "link.csv", "--out", "facts.csv", fails=EXPECTED_ERROR)
    cli("rules", "facts.csv", "--out", "link.csv", fails=EXPECTED_ERROR)


def test_a_run_protects_its_training_data_but_not_an_earlier_result(cli):
    cli("train", "--dataset", "facts.csv", "--model", "instant", "--out", "run")
    cli("rules", "run", "--out", "facts.csv", fails=EXPECTED_ERROR)
    cli("discover", "run", "--out", "found.csv")
    cli("score", "run", "found.csv", "--out", "found.csv", fails=EXPECTED_ERROR)
    cli("rules", "run", "--out", "found.csv")
    assert "support" in Path("found.csv").read_text()


def test_the_api_protects_files_archives_and_parquet_parts():
    with zipfile.ZipFile("facts.zip", "w") as archive:
        archive.write("facts.csv")
    Path("parts").mkdir()
    pd.read_csv("facts.csv").to_parquet("parts/0.parquet")
    for source, path in (("facts.csv", "facts.csv"), ("parts", "parts/0.parquet")):
        with pytest.raises(pygkge.PygkgeError, match=EXPECTED_ERROR):
            pygkge.write_table(pygkge.load(source).rules(), path)
    with pytest.raises(pygkge.PygkgeError, match=EXPECTED_ERROR):
        pygkge.write_report("facts.zip", "facts.zip")


def test_a_program_may_replace_its_own_result_until_someone_edits_it():
    run = pygkge.load("facts.csv")
    for _ in range(2):
        pygkge.write_table(run.discover(top=2), "found.csv")
        assert len(run.score("found.csv")) == 2
    os.utime("found.csv", (0, 0))
    with pytest.raises(pygkge.PygkgeError, match=EXPECTED_ERROR):
        pygkge.write_table(run.discover(top=2), "found.csv")
