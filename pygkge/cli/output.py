"""Results on standard output."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import click
lazy import pandas as pd
lazy from tabulate import tabulate

lazy from pygkge.inference.export import to_records, write_table

METRICS = ("mr", "mrr", "hits@1", "hits@3", "hits@10", "ties")
EXPLANATION_COLUMNS = ("paths", "look_alikes", "node_evidence", "reason", "objection")


def print_json(value: Any) -> None:
    """Print ``value`` as indented JSON."""
    click.echo(json.dumps(value, indent=2))


def _format_cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None:
        return "-"
    if isinstance(value, float):
        return "-" if value != value else f"{value:.4f}"
    text = str(value)  # Escape control characters, which a terminal would interpret.
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def format_table_lines(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    """Return the lines of a table, with numeric columns right-aligned. Strings are never parsed."""
    values = list(rows)
    is_numeric = [all(type(row[i]) in (int, float) for row in values) for i in range(len(header))]
    return tabulate(
        [
            header,
            *(map(_format_cell, row) for row in values),
        ],  # tabulate pads ``headers`` by two more spaces.
        tablefmt="plain",
        colalign=["right" if numeric else "left" for numeric in is_numeric],
        disable_numparse=True,
        preserve_whitespace=True,
    ).split("\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print ``rows`` in aligned columns."""
    click.echo("\n".join(format_table_lines(header, rows)))


def print_metrics(title: str, groups: dict[str, dict[str, Any]]) -> None:
    """Print one table with the head, tail and combined metrics of each named group."""
    rows = [
        [name, direction, *(metrics[direction][key] for key in METRICS)]
        for name, metrics in groups.items()
        for direction in ("both", "tail", "head")
        if direction in metrics
    ]
    print_table([title, "ranking", *(key.upper() if key[0] == "m" else key.title() for key in METRICS)], rows)
    for name, metrics in groups.items():
        if "restriction" in metrics:
            click.echo(
                f"\nrestricted, so not the standard result: {_format_cell(_format_restriction(metrics))}"
            )
        if found := metrics.get("classification"):
            click.echo()
            header = [key.upper() if key[:2] == "au" else key for key in found]
            print_table(["true or false", *header], [[name, *found.values()]])
    click.echo(f"ranked {max(metrics['triples'] for metrics in groups.values()):,} triples", err=True)
    if leaked_count := max(metrics.get("leaked", 0) for metrics in groups.values()):
        click.echo(f"{leaked_count:,} of them have their reverse or duplicate in train", err=True)
    if skipped := max(metrics.get("skipped", 0) for metrics in groups.values()):
        click.echo(f"left out {skipped} held-out triples that an earlier split also holds", err=True)


def _format_restriction(metrics: dict[str, Any]) -> str:
    restriction, parts = metrics["restriction"], []
    if "rows" in restriction:
        parts.append(
            f"a table of {restriction['rows']:,} rows, "
            f"{restriction['unknown_rows']:,} of them with unknown names"
        )
    if "relations" in restriction:
        parts.append(f"only {', '.join(restriction['relations'])}")
    if "candidates" in restriction:
        type_suffix = f" of type {restriction['node_type']}" if "node_type" in restriction else ""
        parts.append(f"among {restriction['candidates']:,} candidates{type_suffix}")
    return "; ".join([*parts, f"{restriction['queries']:,} queries"])


def print_answers(frame: pd.DataFrame, as_json: bool, out: str | None) -> None:
    """Write ``frame`` to the file ``out``, or print it as JSON, or as a table with any explanations."""
    if out:
        write_table(frame, out)
        click.echo(f"wrote {len(frame):,} rows to {out}", err=True)
    elif as_json:
        print_json(to_records(frame))
    else:
        table = _replace_ids_with_names(frame.drop(columns=list(EXPLANATION_COLUMNS), errors="ignore"))
        if "rule" in table:  # The rule includes its relation, and goes last because it is long.
            table = table[["confidence", "support", "rule"]]
        header, *lines = format_table_lines(list(table.columns), table.to_numpy(object).tolist())
        for row, answer in enumerate(to_records(frame) if "reason" in frame else ()):
            lines[row] += "".join(f"\n    {_format_cell(reason)}" for reason in _format_reasons(answer))
        click.echo("\n".join([header, *lines]))


def _replace_ids_with_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Replace each id by its display name. The id follows in parentheses, unless it is an IRI."""
    for role in ("head", "relation", "tail", "entity", "replacement"):
        if f"{role}_name" in frame:
            frame[role] = [
                label
                if not isinstance(name, str) or name == label
                else name
                if "://" in label
                else f"{name} ({label})"
                for label, name in zip(frame[role], frame.pop(f"{role}_name"), strict=True)
            ]
    return frame


def _format_reasons(answer: dict[str, Any]) -> list[str]:
    if "paths" not in answer:
        return [answer["reason"]]
    paths = [
        f"{p['path']}  (confidence {p['confidence']:.2f}, support {p['support']})" for p in answer["paths"]
    ]
    similar = [
        f"{a['text']}  ({a['share']:.0%} of the similar entities' vote)" for a in answer["look_alikes"]
    ]
    found = list(filter(None, [answer.get("node_evidence"), *paths, *similar])) or [answer["reason"]]
    return found + [f"but {answer['objection']}"] * bool(answer["objection"])
