"""The command that reruns the papers' tables."""

import re

import pytest

from benchmarks import experiment, reproduce


def test_listing_a_table_prints_costs_and_both_figures(capsys):
    reproduce.main(["table4", "--list"])
    output = capsys.readouterr().out
    assert "FB15k-237_conve-neighbor_seed2" in output
    assert re.search(r"\| pooling[ †]+\| tails .* / \.427 ", output)


@pytest.mark.parametrize("arguments", [["table4", "--only", "convee"], ["table5"], []])
def test_a_misspelt_selection_is_a_usage_error(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        reproduce.main(arguments)
    assert "error:" in capsys.readouterr().err.splitlines()[-1]


def test_each_results_directory_trains_its_own_runs(tmp_path, monkeypatch):
    output_directories, train = [], experiment.pygkge.train

    def record_training(*arguments, out, **settings):
        output_directories.append(out.parent.parent.name)
        return train(*arguments, out=out, **settings)

    monkeypatch.setattr(experiment.pygkge, "train", record_training)
    for name in ("first", "second", "first"):
        reproduce.run_cells([experiment.Cell("WN18", "distmult")], tmp_path / name, quick=True)
    assert output_directories == ["first", "second"]
