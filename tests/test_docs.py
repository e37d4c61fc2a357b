"""The manual's code blocks, links and API signatures."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import pygkge

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "page", ["docs/tutorial.md", "docs/models.md", "docs/evaluation.md", "docs/layers.md"]
)
def test_the_examples_run(cli, fast_finetuning, page):
    run_examples(cli, page)


def run_examples(cli, page):
    """Run a page's commands and code, and return the resulting namespace."""
    shutil.copytree(ROOT / "examples", "examples")
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    namespace = {"__name__": "example"}
    for language, code in blocks:
        if language == "python":
            exec(code, namespace)
        else:
            for line in code.splitlines():
                cli(*shlex.split(line)[1:])
    return namespace


def test_the_cleaning_guide_removes_the_wrong_facts_and_adds_the_missing_one(cli):
    run_examples(cli, "docs/guides/cleaning.md")
    clean, people = (
        set(map(tuple, pd.read_csv(file).to_numpy())) for file in ("clean.csv", "examples/people.csv")
    )
    assert clean == people | {("Rosa Abbott", "lives_in", "Ashford")}


def test_the_compounds_guide_ranks_held_out_treatments_high(cli, data_directory):
    if not (sample := data_directory / "Hetionet-sample/train.tsv.gz").exists():
        pytest.skip("PYGKGE_DATA has no Hetionet-sample")
    shutil.copy(sample, "edges-5k.sif.gz")
    run_examples(cli, "docs/guides/compounds.md")
    assert (pd.read_csv("ranks.csv")["head_rank"] <= 10).mean() > 0.6
    assert pd.read_csv("asthma.csv")["head"].str.startswith("Compound::").sum() == 50


def test_the_recommending_guide_recommends_each_users_genre(cli):
    namespace = run_examples(cli, "docs/guides/recommending.md")
    genres = namespace["genre"][torch.tensor(namespace["recommendations"])]
    assert (genres == namespace["taste"][:20, None]).float().mean() > 0.8


def test_link_targets_and_anchors_exist():
    links = [
        (page.parent / target, anchor)
        for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    ]
    assert len(links) > 20
    for file, anchor in links:
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_api_page_has_every_function_with_its_arguments():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    public = {name: getattr(pygkge, name) for name in pygkge.__all__}
    methods = {f"run.{name}": value for name, value in vars(pygkge.Run).items() if name[0] != "_"}
    del methods["run.finish"]
    for name, function in (public | methods).items():
        if inspect.isfunction(function):
            listed = re.search(rf"^### `{name}\((.*)\)`", page, re.MULTILINE)[1]
            expected = [argument for argument in inspect.signature(function).parameters if argument != "self"]
            assert re.findall(r"(?:^|, )\**(\w+)", listed) == expected
