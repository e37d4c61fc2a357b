"""Options that several commands share."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pygkge.config.schema import EDGE_OPTIONS, GRAPH_OPTIONS
from pygkge.errors import PygkgeError
from pygkge.files import is_run_directory, record_input
lazy from pygkge import Graph, Run, load_graph
lazy from pygkge.data.split import SourceSplit
lazy from pygkge.inference.export import get_writer
lazy from pygkge.runs.load import load_source, resolve_run

Decorator = Callable[[Any], Any]
OUTPUT_HELP = "Output file: .csv, .tsv, .json or .parquet; for triples, also .nt or .ttl."
DATASET_HELP = "A built-in dataset, a file, or a directory of splits."


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator that is equivalent to stacking ``decorators`` from top to bottom."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _parse_fractions(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> list[float] | None:
    try:
        return None if text is None else [float(fraction) for fraction in text.split(",")]
    except ValueError:
        raise click.BadParameter("expected two fractions, such as 0.1,0.1") from None


def _convert_empty_to_none(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> list[str] | None:
    return list(given) or None


def _check_output_path(_context: click.Context, _option: click.Parameter, file: str | None) -> str | None:
    """Validate an output path before the command runs, so that a typo does not lose the result."""
    if file is not None:
        get_writer(path := Path(file).expanduser())
        if not path.parent.is_dir():
            raise PygkgeError(f"cannot write {path}: there is no such directory")
    return file


def _record_input(_context: click.Context, _option: click.Parameter, file: str | None) -> str | None:
    if file is not None:
        record_input(file)
    return file


def create_output_option(flag: str, text: str, required: bool = False) -> Decorator:
    """Return an option for the path of an output table."""
    return click.option(flag, metavar="FILE", callback=_check_output_path, help=text, required=required)


reading_options = combine_decorators(
    click.option(
        "--columns", help="Head, relation and tail columns, by name or number: a,b,c; for pairs, a,b."
    ),
    click.option("--encoding", default="utf-8", show_default=True, help="Character encoding of text files."),
    click.option(
        "--undirected/--directed",
        default=None,
        help="Treat every relation as undirected, or as directed.  [default: as the file declares]",
    ),
    click.option(
        "--undirected-relation",
        "undirected_relations",
        metavar="R",
        multiple=True,
        help="Treat this relation as undirected; repeatable.",
    ),
    click.option(
        "--weight", metavar="COLUMN", help="Column of edge weights: ratings, counts or confidences."
    ),
    click.option("--min-weight", type=float, help="Drop the rows whose weight is below this value."),
    click.option("--time", metavar="COLUMN", help="Column of edge dates; the split is then chronological."),
    click.option(
        "--skip-incomplete",
        is_flag=True,
        default=None,
        help="Drop the rows that lack a head, relation or tail.",
    ),
)
node_table_options = combine_decorators(
    click.option("--nodes", metavar="FILE", multiple=True, help="A table of node ids and names; repeatable."),
    click.option("--name", metavar="COLUMN", help="Column of --nodes with the display names."),
)
node_feature_options = combine_decorators(
    node_table_options,
    click.option(
        "--features",
        metavar="A,B",
        help="Columns of --nodes, or RDF predicates, to use as attributes: numbers, dates or categories.",
    ),
    click.option("--text", metavar="A,B", help="Columns of --nodes, or RDF predicates, to encode as text."),
    click.option("--text-model", metavar="NAME|DIR", help="Sentence encoder for --text."),
)
split_options = combine_decorators(
    click.option(
        "--split",
        callback=_parse_fractions,
        metavar="VALID,TEST",
        help="Fractions to hold out if the data has no split.",
    ),
    click.option(
        "--split-relation", "split_relations", multiple=True, help="Hold out only this relation; repeatable."
    ),
    click.option("--split-seed", type=int, help="Random seed of the split only.  [default: --seed, or 0]"),
)
config_option = click.option(
    "--config", metavar="FILE.toml", callback=_record_input, help="TOML file of settings; flags override it."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
run_options = combine_decorators(
    click.argument("run", metavar="RUN|SOURCE"),
    click.option("--device", default="auto", help="cpu, cuda, cuda:N, or auto: a GPU if one is available."),
    reading_options,
    node_table_options,
)
relation_option = click.option(
    "--relation",
    multiple=True,
    callback=_convert_empty_to_none,
    help="Restrict to this relation; repeatable.",
)
candidate_options = combine_decorators(
    click.option(
        "--candidate", "candidate", multiple=True, help="Restrict the answers to this entity; repeatable."
    ),
    click.option(
        "--candidates", "candidates_file", metavar="FILE", help="File of allowed entities, one per line."
    ),
    click.option("--node-type", help="Restrict the answers to this node type."),
)
output_options = combine_decorators(json_option, create_output_option("--out", OUTPUT_HELP))


def pop_candidates(options: dict[str, Any]) -> list[str] | None:
    """Pop ``--candidate`` and ``--candidates``, and return their entities, or ``None`` for all."""
    labels, file = options.pop("candidate"), options.pop("candidates_file")
    if file is None:
        return list(labels) or None
    record_input(file)
    try:
        return [*labels, *filter(None, Path(file).read_text(encoding="utf-8-sig").split("\n"))]
    except UnicodeDecodeError:
        raise PygkgeError(f"{file} is not UTF-8 text") from None


def pop_graph(dataset: str, options: dict[str, Any], seed: int = 0, device: str = "auto") -> Graph:
    """Pop the reading, node table and split options, and load ``dataset`` with them."""
    split_seed = options.pop("split_seed", None)
    return load_graph(
        dataset, seed=seed if split_seed is None else split_seed, device=device, **pop_graph_options(options)
    )


def pop_run(options: dict[str, Any], keep_split: bool = False, hold_out: bool = True) -> Run:
    """Pop the options of ``run_options``, and load that run. A data source gives an ``instant`` run.

    ``keep_split`` keeps a source's held-out triples out of train. If ``hold_out`` is also set, a source
    without a split is split.
    """
    run, device, graph_options = options.pop("run"), options.pop("device"), pop_graph_options(options)
    if not is_run_directory(run):
        run = load_source(
            run, **({} if keep_split and hold_out else {"split": SourceSplit()}) | graph_options
        )
    elif graph_options.keys() & {"nodes", "name"}:
        raise PygkgeError("a run keeps its own names; give --nodes and --name to train or update")
    opened = resolve_run(run, device, keep_split=keep_split)
    saved = opened.graph.edge_options
    if (
        replace(saved, **{name: graph_options[name] for name in EDGE_OPTIONS if name in graph_options})
        != saved
    ):
        raise PygkgeError(
            "a run keeps its own edges; give --undirected, --weight and --time to train or update"
        )
    return opened


def pop_graph_options(options: dict[str, Any]) -> dict[str, Any]:
    """Pop the options of ``load_graph``, and return those that were given."""
    given = {name: options.pop(name, None) for name in GRAPH_OPTIONS}
    if relation_names := options.pop("undirected_relations", ()):
        if given["undirected"] is not None:
            raise PygkgeError("give --undirected-relation without --undirected or --directed")
        given["undirected"] = list(relation_names)
    return {name: value for name, value in given.items() if value not in (None, ())}
