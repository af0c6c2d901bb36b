"""Printing tables of metrics by tags, for the commands that take `--metric`, `--by` and `--csv`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from misstep.analysis.results import load_results
from misstep.analysis.tables import TableRequest, compared_tables
from misstep.cli.options import OutputOptions
from misstep.cli.output import display, print_json, print_sections, write_bytes
from misstep.cli.process import DONE, INCOMPLETE
from misstep.core.summary import FORMAT
from misstep.core.tables import ScoreTable
from misstep.core.terminal import printable
from misstep.reports.formatting import METRIC_MEANINGS
from misstep.reports.tables import table_sections, tables_csv, tables_view


def table_request(output: OutputOptions, *, needs_one: bool = False) -> TableRequest:
    """Return what the flags ask for. If a table is needed, a suite that has none gets success."""
    metrics, tags = (
        [name for given in names for part in given.split(",") if (name := part.strip())]
        for names in (output.metric, output.by)
    )
    return TableRequest(metrics, tags, METRIC_MEANINGS, needs_one or output.csv)


def print_tables(tables: Sequence[ScoreTable], output: OutputOptions) -> None:
    """Print the tables alone, in the format that was asked for."""
    if output.csv:
        write_bytes(tables_csv(tables))
        for note in dict.fromkeys(note for table in tables for note in table.notes):
            print(printable(note), file=sys.stderr)
    elif output.as_json:
        print_json({"format": FORMAT, "tables": tables})
    elif output.markdown:
        print_sections(table_sections(tables), output)
    elif tables:
        display(tables_view(tables))


def report_tables(paths: Sequence[Path], output: OutputOptions) -> int:
    """Print the tables of runs that need share no task, and return the exit status."""
    unique = {path.resolve(): path for path in paths}.values()
    runs = [load_results(path) for path in unique]
    print_tables(compared_tables(runs, table_request(output, needs_one=True)), output)
    return DONE if all(run.complete for run in runs) else INCOMPLETE
