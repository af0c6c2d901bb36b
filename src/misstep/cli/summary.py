"""Printing a run's summary at the end of a command, and choosing the exit status."""

import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec

from misstep.analysis.comparison import GateResult
from misstep.analysis.gate import Gate, check_bounds
from misstep.analysis.results import whole_results
from misstep.analysis.settling import as_sentence
from misstep.analysis.summary import summarize
from misstep.analysis.tables import run_tables
from misstep.cli.options import OutputOptions
from misstep.cli.output import display, print_json, print_sections, write_bytes
from misstep.cli.process import DONE, GATE_FAILED, INCOMPLETE
from misstep.cli.tables import print_tables, table_request
from misstep.core.summary import Summary
from misstep.core.terminal import printable
from misstep.reports.sections import ReportSection
from misstep.reports.summary import brief_view, full_view, summary_sections
from misstep.reports.tables import table_sections, tables_view
from misstep.runner.runfile import RunFile


class Verbosity(NamedTuple):
    """How much of a summary to print. A command that has just made a run prints the least."""

    tables: bool = False  # every metric, slice and grid
    everything: bool = False  # every failure and every value of a slice
    scorecard: bool = False


BRIEF = Verbosity()


def print_summary(path: Path, output: OutputOptions, detail: Verbosity = BRIEF) -> int:
    """Print a run's summary and return the exit status."""
    with closing(RunFile(path)) as run:
        summary = summarize(run)
        gate = Gate(bounds=output.bounds, allow_missing=output.allow_missing)
        judged = check_bounds(gate, whole_results(run)) if gate.is_set else GateResult(True, [])
        _print_as_asked(summary, run, output, detail, judged)
    sys.stdout.flush()
    for reason in judged.reasons:
        verdict = "not judged" if judged.undecided else "failed"
        print(printable(as_sentence(f"Floor {verdict}: {reason}")), file=sys.stderr)
    if judged.undecided or not summary.complete:
        return INCOMPLETE
    return DONE if judged.passed else GATE_FAILED


def _print_as_asked(
    summary: Summary, run: RunFile, output: OutputOptions, detail: Verbosity, judged: GateResult
) -> None:
    if output.junit:
        from misstep.reports.junit import run_junit

        write_bytes(run_junit(summary, run, judged))
        return
    is_brief = not (detail.tables or output.as_json or output.markdown or output.asks_for_table)
    summary.tables = tables = [] if is_brief else run_tables(run, table_request(output))
    if output.csv:
        print_tables(tables, output)
        return
    fields, extras = _optional_parts(summary, run, output.volume, detail.scorecard)
    if output.as_json:
        print_json(msgspec.structs.asdict(summary) | fields)
    elif output.markdown:
        first, *rest = summary_sections(summary, run, detail.everything)
        failed = ReportSection(
            f"Floors and ceilings {'not judged' if judged.undecided else 'failed'}", judged.reasons
        )
        print_sections([first, failed, *table_sections(tables), *extras, *rest], output)
    else:
        own = tables_view(tables)
        if detail.tables:
            display(full_view(summary, run, detail.everything, own))
        else:
            display(brief_view(summary, run, own))
        if extras:
            print_sections(extras, output)


def _optional_parts(
    summary: Summary, run: RunFile, volume: int | None, with_scorecard: bool
) -> tuple[dict[str, object], list[ReportSection]]:
    """Return the scorecard and the monthly cost, if asked for, as JSON fields and as sections."""
    fields: dict[str, object] = {}
    sections: list[ReportSection] = []
    if with_scorecard:
        from misstep.analysis.scorecard import scorecard
        from misstep.reports.scorecard import scorecard_sections

        fields["scorecard"] = card = scorecard(run)
        sections += scorecard_sections(card)
    if volume:
        from misstep.analysis.decision import scaled
        from misstep.reports.scorecard import bill_section

        cost = summary.metrics.get("cost")
        fields["monthly_cost"] = bill = scaled(cost, volume) if cost else None
        sections.append(bill_section(volume, bill))
    return fields, sections
