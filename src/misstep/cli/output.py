"""Printing results, and ending with the right status."""

import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import msgspec
from rich.console import Console, Group, RenderableType

from misstep.analysis.floors import breaches
from misstep.analysis.records import Summary
from misstep.analysis.results import results_of
from misstep.analysis.summary import summarize
from misstep.cli.options import Closing
from misstep.cli.status import DONE, GATE_FAILED, INCOMPLETE
from misstep.core.values import encode, inert, well_formed
from misstep.reports.overview import summary_sections
from misstep.reports.sections import Section, as_markdown, sections_view
from misstep.reports.terminal import summary_view
from misstep.running.runfile import RunFile

_PIPED_WIDTH = 400  # so that a log keeps each reason on one line


def display(view: RenderableType) -> None:
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    console = Console(width=width, highlight=False, markup=False, emoji=False)
    with console.capture() as capture:
        console.print(view)
    print("\n".join(line.rstrip(" ") for line in capture.get().splitlines()))


def write_bytes(data: bytes) -> None:
    """Write UTF-8 to stdout, whatever the console's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(data)


def print_json(document: object) -> None:
    write_bytes(msgspec.json.format(encode(document)) + b"\n")


def print_sections(sections: Iterable[Section], how: Closing) -> None:
    if how.markdown:
        write_bytes(well_formed(as_markdown(sections)).encode())
    else:
        display(sections_view(sections))


def finish(path: Path, how: Closing, *, everything: bool = False, scored: bool = False) -> int:
    """Print a run's summary and return the exit status."""
    with closing(RunFile(path)) as run:
        summary = summarize(run)
        judged = how.bounds.are_set and summary.complete
        problems = list(breaches(results_of(run), how.bounds)) if judged else []
        if how.junit:
            from misstep.reports.junit import run_junit

            write_bytes(run_junit(summary, run, problems))
        else:
            _print_summary(summary, run, how, everything, scored, problems)
    sys.stdout.flush()
    if not summary.complete:
        if how.bounds.are_set:
            print("Floor not judged: the run is incomplete.", file=sys.stderr)
        return INCOMPLETE
    for problem in problems:
        print(inert(f"Floor failed: {problem}."), file=sys.stderr)
    return GATE_FAILED if problems else DONE


def _print_summary(
    summary: Summary,
    run: RunFile,
    how: Closing,
    everything: bool,
    scored: bool,
    problems: list[str],
) -> None:
    fields, sections = (
        _extras(summary, run, how.volume, scored) if scored or how.volume else ({}, [])
    )
    if how.as_json:
        print_json(msgspec.structs.asdict(summary) | fields)
    elif how.markdown:
        first, *rest = summary_sections(summary, run, everything)
        failed = [Section("Floors and ceilings failed", problems)] if problems else []
        print_sections([first, *failed, *sections, *rest], how)
    else:
        display(Group(summary_view(summary, run, everything=everything), sections_view(sections)))


def _extras(
    summary: Summary, run: RunFile, volume: int | None, scored: bool
) -> tuple[dict[str, object], list[Section]]:
    """What was asked for beside the summary, as JSON fields and as sections."""
    from misstep.analysis.scorecard import scorecard
    from misstep.analysis.standings import scaled
    from misstep.reports.scorecard import bill_section, scorecard_sections

    fields: dict[str, object] = {}
    sections: list[Section] = []
    if scored:
        fields["scorecard"] = card = scorecard(run)
        sections += scorecard_sections(card)
    if volume:
        cost = summary.metrics.get("cost")
        fields["monthly_cost"] = bill = scaled(cost, volume) if cost else None
        sections.append(bill_section(volume, bill))
    return fields, sections
