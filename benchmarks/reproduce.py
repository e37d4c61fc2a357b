"""Rerun the papers' tables, and print the paper's figures, ours and the verdict side by side."""

import argparse
import logging
import tempfile
from pathlib import Path

from benchmarks.experiment import Cell
from benchmarks.results_page import format_cost, format_table, write_page
from benchmarks.tables import TABLES

ROOT = Path(__file__).resolve().parent.parent
COMMITTED_RESULTS = ROOT / "benchmarks" / "results"


def select_cells(table_names: list[str], pattern: str) -> list[Cell]:
    """Return the distinct cells of the tables whose names contain ``pattern``."""
    cells = {cell.name: cell for name in table_names for row in TABLES[name][1] for cell in row.cells}
    return [cell for name, cell in cells.items() if pattern in name]


def print_costs(cells: list[Cell]) -> None:
    width = max(len(cell.name) for cell in cells)
    for cell in cells:
        result = cell.read_result(COMMITTED_RESULTS)
        cost = f"{format_cost(result)} ({result['hardware']})" if result else "cost unknown"
        print(f"{cell.name:{width}}  {cost}", flush=True)


def print_tables(table_names: list[str], cells: list[Cell], results_directory: Path) -> None:
    for title, rows in map(TABLES.get, table_names):
        if selected := [row for row in rows if any(cell in cells for cell in row.cells)]:
            print(f"\n{title} (ours / the paper's)\n{format_table(selected, results_directory, align=True)}")


def run_cells(cells: list[Cell], results_directory: Path, quick: bool = False) -> None:
    """Run the cells that have no result in ``results_directory``."""
    for cell in cells:
        if cell.read_result(results_directory) is None:
            print("running", cell.name, flush=True)
            cell.run(results_directory, quick)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=TABLES, metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--only", default="", metavar="TEXT", help="only the cells with TEXT in their name")
    parser.add_argument(
        "--results",
        type=Path,
        default=ROOT / "runs" / "results",
        help="directory of the runs and results; its finished cells are kept [default: runs/results]",
    )
    parser.add_argument("--list", action="store_true", help="run nothing; print the committed results")
    parser.add_argument("--quick", action="store_true", help="smoke-test the cells on a small graph")
    arguments = parser.parse_args(argv)
    if not (arguments.names or arguments.list or arguments.quick):
        parser.error(f"name a table: {', '.join(TABLES)}")
    names = arguments.names or list(TABLES)
    if not (cells := select_cells(names, arguments.only)):
        example = select_cells(names, "")[0].name
        parser.error(f"--only {arguments.only!r} matches no cell of {', '.join(names)}, such as {example}")
    print_costs(cells)
    if arguments.list:
        return print_tables(names, cells, COMMITTED_RESULTS)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory) if arguments.quick else arguments.results.resolve()
        if arguments.quick:  # Other seeds run no other code.
            cells = [cell for cell in cells if cell.seed == 0]
        run_cells(cells, directory, arguments.quick)
        print_tables(names, cells, directory)
        write_page(directory, ROOT / "docs" if directory == COMMITTED_RESULTS else directory)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pygkge").setLevel(logging.INFO)
    main()
