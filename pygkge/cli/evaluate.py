"""Commands that evaluate runs and compare models."""

from pathlib import Path
from typing import Any

import click

import pygkge
from pygkge.cli import options
from pygkge.cli.allocator import tune_allocator
from pygkge.cli.output import print_answers, print_json, print_metrics, print_table
from pygkge.cli.settings import create_setting_options, pop_settings
from pygkge.config.schema import merge_user_settings
lazy from pygkge.data.readers.triples import read_labeled_triples


@click.command()
@options.run_options
@click.option("--split", default="test", show_default=True, help="Split to rank: train, valid or test.")
@click.option("--triples", metavar="FILE", help="Rank the triples of this table instead of a split.")
@options.relation_option
@options.candidate_options
@click.option("--paths/--no-paths", default=True, help="Rank with the reasoner, or with the model only.")
@options.create_output_option("--ranks", "Write each triple's ranks to this table.")
@options.json_option
def evaluate(split: str, triples: str | None, ranks: str | None, as_json: bool, **flags: Any) -> None:
    """Compute filtered MRR and Hits@k on held-out triples.

    If the data has known false triples, also compute classification metrics.
    """
    reading = {"columns": flags["columns"], "encoding": flags["encoding"]}
    restrictions = {"candidates": options.pop_candidates(flags), "relations": flags.pop("relation")}
    run = options.pop_run(flags, keep_split=True, hold_out=not triples)
    table = read_labeled_triples(triples, **reading, options=run.graph.edge_options) if triples else None
    metrics = run.evaluate(split, triples=table, ranks=bool(ranks), **restrictions, **flags)
    if ranks:
        print_answers(metrics.pop("ranks"), False, ranks)
    ranked = "triples" if triples else split
    if as_json:
        print_json({ranked: metrics})
    else:
        print_metrics(ranked, {run.title if flags["paths"] else run.config.model: metrics})


@click.command()
@click.option("--dataset", metavar="NAME|PATH", required=True, help=options.DATASET_HELP)
@click.option(
    "--model",
    "models",
    multiple=True,
    required=True,
    help="A model's NAME, NAME+paths to add the reasoner, or default; repeatable.",
)
@click.option("--seeds", default=3, show_default=True, help="Number of runs per model, seeded from 0.")
@click.option(
    "--out",
    metavar="DIR",
    help="Directory of the runs; repeat the command to resume.  [default: runs/DATASET-compare]",
)
@options.json_option
@options.config_option
@options.reading_options
@options.node_feature_options
@options.split_options
@create_setting_options("dim", "epochs", "batch_size", "lr", "loss", "paths", "device")
def compare(
    dataset: str, models: tuple[str, ...], seeds: int, out: str | None, as_json: bool, **flags: Any
) -> None:
    """Compare models on one split, over several seeds.

    Prints the mean and standard deviation of the test metrics and of the training time.
    """
    tune_allocator()
    settings = merge_user_settings(flags.pop("config"), pop_settings(flags))
    graph = options.pop_graph(dataset, flags, device=settings.get("device", "auto"))
    output_directory = out or Path("runs", f"{graph.name}-compare")
    table = pygkge.compare(graph, models, seeds=seeds, out=output_directory, config=settings)
    if as_json:
        print_answers(table, True, None)
    else:
        formats = {"mrr": ".4f", "hits@1": ".4f", "hits@10": ".4f", "seconds": ".1f"}
        rows = [
            [
                row["model"],
                row["seeds"],
                *(_format_mean_and_std(row, key, spec) for key, spec in formats.items()),
            ]
            for row in table.to_dict("records")
        ]
        print_table(["test", "seeds", "MRR", "Hits@1", "Hits@10", "seconds"], rows)
    click.echo(f"the runs are in {output_directory}", err=True)


def _format_mean_and_std(row: dict[Any, Any], key: str, spec: str) -> str:
    return f"{row[key]:{spec}}" + (f" +/- {row[f'{key}_std']:{spec}}" if row["seeds"] > 1 else "")


COMMANDS = (evaluate, compare)
