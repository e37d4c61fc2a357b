"""Commands that query a saved run, or a data source as an instant run."""

from typing import Any

import click

import pygkge
from pygkge.cli import options
from pygkge.cli.output import print_answers
lazy from pygkge.data.readers.triples import read_queries, read_triples

explain_and_output_options = options.combine_decorators(
    click.option("--explain", is_flag=True, help="Show the evidence for each answer."), options.output_options
)


@click.command()
@options.run_options
@click.option("--head", help="Head entity, by id or name.")
@click.option("--relation", help="Relation, by id or name.")
@click.option("--tail", help="Tail entity, by id or name.")
@click.option(
    "--queries", metavar="FILE", help="Table of queries: each row has a blank or '?' head, relation or tail."
)
@click.option("--top", default=10, show_default=True, help="Number of answers per query.")
@click.option("--include-known", is_flag=True, help="Include facts that are already in the graph.")
@click.option(
    "--probability/--no-probability",
    default=True,
    help="Compute calibrated probabilities; several times faster without.",
)
@options.candidate_options
@explain_and_output_options
def predict(queries: str | None, as_json: bool, out: str | None, **flags: Any) -> None:
    """Predict the missing head, relation or tail of a triple.

    Give two of --head, --relation and --tail, or --queries. With only --head or --tail, list that entity's
    most probable missing facts over all relations.
    """
    table = read_queries(queries, columns=flags["columns"], encoding=flags["encoding"]) if queries else None
    candidates, run = options.pop_candidates(flags), options.pop_run(flags)
    print_answers(run.predict(queries=table, candidates=candidates, **flags), as_json, out)


@click.command()
@options.run_options
@click.argument("file")
@explain_and_output_options
def score(file: str, explain: bool, as_json: bool, out: str | None, **flags: Any) -> None:
    """Compute a score and a probability for each triple in FILE."""
    reading, run = {"columns": flags["columns"], "encoding": flags["encoding"]}, options.pop_run(flags)
    triples = read_triples(file, **reading, options=run.graph.edge_options)
    print_answers(run.score_table(triples, explain=explain), as_json, out)


@click.command()
@options.run_options
@options.relation_option
@click.option("--top", default=100, show_default=True, help="Maximum number of facts.")
@options.candidate_options
@explain_and_output_options
def discover(as_json: bool, out: str | None, **flags: Any) -> None:
    """List the most probable missing facts."""
    candidates, run = options.pop_candidates(flags), options.pop_run(flags)
    print_answers(run.discover(candidates=candidates, **flags), as_json, out)


@click.command()
@options.run_options
@options.relation_option
@click.option("--top", default=100, show_default=True, help="Maximum number of facts.")
@options.output_options
def audit(as_json: bool, out: str | None, **flags: Any) -> None:
    """List the facts most likely to be wrong, with replacements and reasons."""
    print_answers(options.pop_run(flags).audit(**flags), as_json, out)


@click.command()
@options.run_options
@options.relation_option
@click.option("--top", default=50, show_default=True, help="Maximum number of rules.")
@options.output_options
def rules(as_json: bool, out: str | None, **flags: Any) -> None:
    """List the strongest mined rules, with confidence and support."""
    print_answers(options.pop_run(flags).rules(**flags), as_json, out)


@click.command()
@options.run_options
@click.argument("entity")
@click.option("--top", default=10, show_default=True, help="Maximum number of entities.")
@options.candidate_options
@options.output_options
def similar(as_json: bool, out: str | None, **flags: Any) -> None:
    """List the entities most similar to ENTITY, with their common edges."""
    candidates, run = options.pop_candidates(flags), options.pop_run(flags)
    print_answers(run.similar(candidates=candidates, **flags), as_json, out)


@click.command("search")
@options.run_options
@click.argument("q", metavar="TEXT")
@click.option("--top", default=10, show_default=True, help="Maximum number of entities.")
@options.output_options
def search_entities(as_json: bool, out: str | None, **flags: Any) -> None:
    """List the entities whose name or id contains TEXT."""
    print_answers(options.pop_run(flags).search_entities(**flags), as_json, out)


@click.command("facts")
@options.run_options
@click.argument("entity")
@options.relation_option
@click.option("--top", type=int, help="Maximum number of facts.  [default: no limit]")
@options.output_options
def list_facts(as_json: bool, out: str | None, **flags: Any) -> None:
    """List the known facts that have ENTITY as head or tail."""
    print_answers(options.pop_run(flags).get_facts(**flags), as_json, out)


@click.command()
@click.argument("run")
@options.create_output_option("--out", options.OUTPUT_HELP, required=True)
@click.option("--relations", is_flag=True, help="Export the relations instead of the entities.")
def export(run: str, out: str, relations: bool) -> None:
    """Write embeddings with their labels."""
    print_answers(
        pygkge.load(run, device="cpu").embeddings("relations" if relations else "entities"), False, out
    )


@click.command()
@options.run_options
@click.option(
    "--out", metavar="FILE", help="Output file.  [default: RUN/report.html, or for a source NAME-report.html]"
)
def report(out: str | None, **flags: Any) -> None:
    """Write an HTML report: metrics, evidence, rules, and missing and suspect facts."""
    run = options.pop_run(flags, keep_split=True)
    path = out or (run.folder / "report.html" if run.folder else f"{run.graph.name}-report.html")
    pygkge.write_report(run, path)
    click.echo(path)


COMMANDS = (predict, score, discover, audit, rules, similar, search_entities, list_facts, export, report)
