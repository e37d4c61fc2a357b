"""Commands that describe data."""

from typing import Any

import click

import pygkge
from pygkge.cli import options
from pygkge.cli.output import print_json, print_table
lazy from pygkge.data.datasets.catalog import list_datasets


@click.command()
@options.json_option
def datasets(as_json: bool) -> None:
    """List the built-in datasets, their licence terms, and which are cached."""
    rows = list_datasets()
    if as_json:
        print_json(rows)
    else:
        print_table(list(rows[0]), [list(row.values()) for row in rows])


@click.command()
@click.argument("dataset", metavar="NAME|PATH")
@options.reading_options
@options.node_table_options
@options.split_options
@click.option("--seed", default=0, help="Random seed of the split.")
@options.json_option
def stats(dataset: str, seed: int, as_json: bool, **flags: Any) -> None:
    """Describe a graph: sizes, degrees, duplicates and leaks between splits."""
    statistics = pygkge.graph_stats(options.pop_graph(dataset, flags, seed))
    if as_json:
        print_json(statistics)
        return
    lists = {name: value for name, value in statistics.items() if isinstance(value, list) and value}
    print_table(
        ["statistic", "value"],
        [[name, _format_statistic(value)] for name, value in statistics.items() if name not in lists],
    )
    for name, rows in lists.items():
        click.echo(f"\n{name}")
        print_table(list(rows[0]), [list(row.values()) for row in rows])


def _format_statistic(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_format_statistic(inner)}" for key, inner in value.items()) or "none"
    return f"{value:,}" if isinstance(value, int | float) else str(value or "none")


COMMANDS = (stats, datasets)
