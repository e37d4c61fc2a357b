"""The papers' figures beside the measured ones, as Markdown tables and plots."""

import statistics
from pathlib import Path
from typing import Any

lazy from matplotlib.figure import Figure

from benchmarks.tables import METRICS, TABLES, Row

TOLERANCE = 0.01
INTRODUCTION = f"""# Results

Filtered test metrics of [the papers' tables](reproduction.md). `python -m benchmarks.reproduce` writes this
page from `benchmarks/results/`, where each cell has its settings, seed, hardware and commit.

A cell is *ours* / *the paper's*. MR to Hits@1 rank the directions under "ranks", which are those that
[the paper most probably ranks](reproduction.md#reading-the-published-figures). The verdict compares that MRR,
within {TOLERANCE}. With several seeds a figure is their mean, and ± their standard deviation.

† Measured with release 0.2.0's model, and not yet rerun: it had no self-loop logit, and one batch norm for
both of `conve-neighbor`'s terms.
"""
COLUMNS = ("", "ranks", "MR", "MRR", "Hits@10", "Hits@3", "Hits@1", "verdict", "MRR, both", "MRR, tails")

type Result = dict[str, Any]


def _format_value(value: float) -> str:
    return f"{value:.0f}" if value > 1 else f"{value:.3f}".replace("0.", ".")


def format_cost(result: Result) -> str:
    """Return the epochs and the time that a recorded cell took."""
    if result.get("on_gpu"):
        return f"{result['epochs_run']} epochs, {result['train_seconds']:.0f} GPU s"
    minutes = (result["cpu_seconds"] or result["train_seconds"]) / 60
    return f"{result['epochs_run']} epochs, {minutes:.0f} CPU min"


def _get_marker(result: Result) -> str:
    """Return the footnote marker of a result whose model has since changed."""
    settings = result["settings"]
    return " †" * (settings["model"] in ("conve", "conve-neighbor") and "self_loop_bias" not in settings)


def _get_verdict(measured: float, published: float | None) -> str:
    if published is None:
        return ""
    difference = measured - published
    word = "level" if abs(difference) <= TOLERANCE else "above" if difference > 0 else "**below**"
    return f"{word} {difference:+.3f}".replace("0.", ".")


def _format_row(row: Row, results: list[Result]) -> list[str]:
    def get_values(direction: str, metric: str) -> list[float]:
        return [result[row.result_key][direction][metric] for result in results]

    def format_mrr(direction: str) -> str:
        values = get_values(direction, "mrr")
        spread = f" ± {_format_value(statistics.stdev(values))}" if len(values) > 1 else ""
        return _format_value(statistics.mean(values)) + spread

    label = row.label + max(map(_get_marker, results), default="")
    cells = [label, "tails" if row.protocol == "tail" else "both"]
    for metric in METRICS:
        ours = _format_value(statistics.mean(get_values(row.protocol, metric))) if results else "-"
        cells.append(f"{ours} / {_format_value(row.published[metric])}" if metric in row.published else ours)
    if not results:
        return [*cells, "not run" if row.cells else "quoted, not built", "", "", "", ""]
    verdict = _get_verdict(statistics.mean(get_values(row.protocol, "mrr")), row.published.get("mrr"))
    ties = f"{statistics.mean(get_values('both', 'ties')):.1%}"
    cost = format_cost(results[0]) + (f", {len(results)} seeds" if len(results) > 1 else "")
    return [*cells, verdict, format_mrr("both"), format_mrr("tail"), ties, cost]


def read_results(row: Row, results_directory: Path) -> list[Result]:
    """Return the row's results: those of the current model if there are any, or else the earlier ones."""
    results = [cell.read_result(results_directory) or {} for cell in row.cells]
    results = [result for result in results if row.result_key in result]
    return [result for result in results if not _get_marker(result)] or results


def format_table(rows: list[Row], results_directory: Path, align: bool = False) -> str:
    """Return ``rows`` as a Markdown table, padded for a terminal with ``align``."""
    lines = [[*COLUMNS, "ties", "cost"], *(_format_row(r, read_results(r, results_directory)) for r in rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    widths = [max(map(len, column)) * align for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in lines)


def _format_sweep(title: str, rows: list[Row], results_directory: Path, file: Path) -> str:
    """Plot a figure's points to ``file``, and return them as a table with a column for each."""
    results = {row.label: found[0] for row in rows if (found := read_results(row, results_directory))}
    points = {label: result["test"] for label, result in results.items()}
    setting, figure = title.partition(": ")[2], Figure(figsize=(5, 3), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": setting, "ylabel": "test MRR, FB15k-237"})
    lines = [
        [setting + max(map(_get_marker, results.values()), default=""), *points],
        ["---"] * (len(points) + 1),
    ]
    for direction, label in (("both", "both"), ("tail", "tails")):
        values = [test[direction]["mrr"] for test in points.values()]
        axes.plot(list(map(int, points)), values, "o-", label=label)
        lines.append([f"MRR, {label}", *map(_format_value, values)])
    lines.append(["MR, tails", *(_format_value(test["tail"]["mr"]) for test in points.values())])
    axes.legend()
    figure.savefig(file, metadata={"Date": None})
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), f"\n![{title}]({file.name})"])


def write_page(results_directory: Path, output_directory: Path) -> None:
    """Write ``results.md`` and its plots."""
    sections = [INTRODUCTION]
    for name, (title, rows) in TABLES.items():
        if name.startswith("figure"):
            body = _format_sweep(title, rows, results_directory, output_directory / f"{name}.svg")
        else:
            body = format_table(rows, results_directory)
        sections.append(f"## {title}\n\n{body}\n")
    (output_directory / "results.md").write_text("\n".join(sections), encoding="utf-8")
