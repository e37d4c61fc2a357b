"""Commands that create runs."""

import itertools
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import pygkge
from pygkge.cli import options
from pygkge.cli.allocator import tune_allocator
from pygkge.cli.output import print_metrics
from pygkge.cli.settings import GroupedSettingsCommand, create_setting_options, pop_settings
from pygkge.config.schema import EDGE_OPTIONS, UPDATE_SETTINGS, Config, format_toml, merge_user_settings
from pygkge.errors import PygkgeError
from pygkge.files import is_run_directory
from pygkge.progress import is_first_process
lazy from pygkge.config.resolve import resolve_config
lazy from pygkge.data.load import load_additions
lazy from pygkge.data.readers.triples import read_decisions, read_triples
lazy from pygkge.runs.run import Run


def _find_unused_directory(name: str) -> str:
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return str(next(path for name in names if not (path := Path("runs", name)).exists()))


def _get_base_name(run: str) -> str:
    return Path(run).resolve().name


def _print_result(run: Run) -> None:
    if not is_first_process():
        return
    if "test" in run.metrics:
        titles = {"model_alone": run.config.model, "without_node_data": f"{run.config.model} + paths"}
        ablations = {title: run.metrics[key]["test"] for key, title in titles.items() if key in run.metrics}
        print_metrics("test", ablations | {run.title: run.metrics["test"]})
    click.echo(f"the run is in {run.folder}", err=True)


@click.command(cls=GroupedSettingsCommand)
@click.option("--dataset", metavar="NAME|PATH", help=options.DATASET_HELP)
@click.option("--out", metavar="RUN", help="New directory for the run.  [default: runs/DATASET[-MODEL]]")
@click.option("--resume", metavar="RUN", help="Finish an interrupted run.")
@click.option("--show-settings", is_flag=True, help="Print the resolved settings as TOML, and exit.")
@options.config_option
@options.reading_options
@options.node_feature_options
@options.split_options
@click.option(
    "--neighbor-graph",
    metavar="PATH",
    help="Neighbour triples to use instead of train (conve-neighbor, conve-fusion).",
)
@create_setting_options()
def train(
    dataset: str | None,
    out: str | None,
    resume: str | None,
    config: str | None,
    show_settings: bool,
    **flags: Any,
) -> None:
    """Train a model and print its test metrics.

    With no --model, trains the default recipe: a model, reranked by the reasoner. --model instant
    is zero-shot and trains nothing. Defaults depend on the model and the graph; --show-settings prints them.
    """
    tune_allocator()
    if resume:
        context = click.get_current_context()
        for name in context.params.keys() - {"resume", "device"}:
            if context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT:
                raise PygkgeError(
                    f"--resume keeps the run's own data and settings; drop --{name.replace('_', '-')}"
                )
        return _print_result(pygkge.resume(resume, device=flags["device"]))
    if dataset is None:
        raise PygkgeError("give --dataset (try demo), or --resume")
    given = pop_settings(flags)
    settings = merge_user_settings(config, given)
    graph = options.pop_graph(
        dataset, flags, settings.get("seed", Config.seed), settings.get("device", "auto")
    )
    if show_settings:
        return click.echo(format_toml(asdict(resolve_config(graph, settings))), nl=False)
    out = out or _find_unused_directory("-".join(filter(None, [graph.name, settings.get("model")])))
    try:
        _print_result(pygkge.train(graph, out=out, config=config, **given, **flags))
    except KeyboardInterrupt:
        if Path(out, "run.json").exists():
            click.echo(f"\ninterrupted; continue with: pygkge train --resume {out}", err=True)
        raise SystemExit(130) from None


@click.command()
@click.argument("run", metavar="RUN|SOURCE")
@click.option("--dataset", metavar="PATH", help="Facts to add; known ones are skipped.")
@click.option("--remove", metavar="FILE", help="Table of facts to remove.")
@click.option("--decisions", metavar="FILE", help="Triples labelled true or false, as saved by serve's page.")
@click.option("--out", metavar="RUN", help="New directory for the result.  [default: runs/RUN-updated]")
@options.reading_options
@options.node_feature_options
@click.option("--epochs", type=int, help="Fine-tuning epochs; 0 skips training and takes seconds.")
@create_setting_options(*UPDATE_SETTINGS[1:], "device")
def update(run: str, dataset: str | None, remove: str | None, out: str | None, **flags: Any) -> None:
    """Add facts or nodes, or remove facts, and save the result as a new run."""
    tune_allocator()
    graph_options = options.pop_graph_options(flags)
    reading = {name: graph_options[name] for name in graph_options.keys() & {"columns", "encoding"}}
    edge_options = {
        name: graph_options[name] for name in graph_options.keys() & {*EDGE_OPTIONS, "skip_incomplete"}
    }
    is_source = not is_run_directory(run)
    old = options.pop_run({"run": run, "device": "cpu", **reading, **(edge_options if is_source else {})})
    if is_source:  # The new facts inherit the source's options.
        graph_options = {name: graph_options[name] for name in graph_options.keys() - edge_options.keys()}
    table = read_triples(remove, **reading, options=old.graph.edge_options) if remove else None
    if flags["decisions"]:
        flags["decisions"] = read_decisions(flags["decisions"], encoding=reading["encoding"])
    device = flags["device"] or "auto"
    facts = (
        load_additions(old.graph, dataset, device=device, **graph_options)
        if dataset or graph_options != reading
        else None
    )
    out = out or _find_unused_directory(f"{_get_base_name(run)}-updated")
    _print_result(pygkge.update(old, facts, remove=table, out=out, **flags))


@click.command()
@click.option("--dataset", metavar="NAME|PATH", required=True, help=options.DATASET_HELP)
@click.option(
    "--out", metavar="DIR", required=True, help="Directory of the study; repeat the command to resume."
)
@click.option(
    "--trials", default=20, show_default=True, help="Total number of trials, including finished ones."
)
@options.config_option
@options.reading_options
@options.node_table_options
@options.split_options
@create_setting_options("model", "dim", "epochs", "batch_size", "loss", "seed", "device")
def tune(dataset: str, out: str, trials: int, config: str | None, **flags: Any) -> None:
    """Search hyperparameters on the validation split.

    Writes the best to DIR/best.toml, for train --config. Settings given here stay fixed.
    """
    tune_allocator()
    settings = merge_user_settings(config, pop_settings(flags))
    graph = options.pop_graph(dataset, flags, settings.get("seed", Config.seed))
    click.echo(pygkge.tune(graph, out=out, trials=trials, config=settings))


@click.command("add-paths")
@options.run_options
@click.option("--out", metavar="RUN", help="New directory for the result.  [default: runs/RUN-paths]")
@create_setting_options("path_hops", "path_budget", "path_shortlist", "path_one_hop", "all_facts")
def add_paths(out: str | None, **flags: Any) -> None:
    """Fit the reasoner on a trained model, and save the result as a new run."""
    tune_allocator()
    out, run = out or _find_unused_directory(f"{_get_base_name(flags['run'])}-paths"), options.pop_run(flags)
    _print_result(pygkge.add_paths(run, out=out, **flags))


COMMANDS = (train, update, add_paths, tune)
