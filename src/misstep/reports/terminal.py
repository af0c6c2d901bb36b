"""A run's summary, for a terminal. The headline comes last, where the eye lands."""

import shlex
from collections.abc import Iterator
from itertools import islice

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from misstep.analysis.records import Summary
from misstep.core.records import NO_FAULT, Episode
from misstep.core.tasks import Ticket
from misstep.core.values import counted
from misstep.reports import missteps
from misstep.reports.quoting import Quoted
from misstep.reports.sections import sections_view, spaced
from misstep.reports.tables import all_tables, main_tables
from misstep.reports.text import one_line, value_and_interval
from misstep.running.runfile import RunFile

MOST_FAILURES = 20
MOST_CAUSES = 5
_MOST_CAUSES_IN_BRIEF = 3
_FAILURES, _FINDINGS = "First missteps", "Found without a reference"


def brief_view(summary: Summary, run: RunFile) -> RenderableType:
    """What a run ends with. A few failures are all listed; of many, only the commonest causes."""
    parts = []
    are_few = summary.episodes.failed <= MOST_FAILURES
    if summary.episodes.failed and are_few:
        parts.append(missteps.failures_in_brief(_FAILURES, run.episodes(outcome="failed")))
    if flagged := _flagged(summary, run, MOST_FAILURES):
        parts.append(missteps.failures_in_brief(_FINDINGS, flagged))
    common = [cause for cause in summary.causes if cause.failures > 1 or not are_few]
    if common:
        parts.append(missteps.causes_in_brief(common[:_MOST_CAUSES_IN_BRIEF], not are_few))
    whole = ("Every figure", ["report", summary.run])
    ending = _ending(summary, run, [whole, *_next_steps(summary, run)])
    return Group(*map(spaced, parts), sections_view(main_tables(summary)), ending)


def full_view(summary: Summary, run: RunFile, everything: bool) -> RenderableType:
    parts = []
    most = None if everything else MOST_FAILURES
    if failed := list(islice(run.episodes(outcome="failed"), most)):
        left_out = summary.episodes.failed - len(failed)
        parts.append(missteps.failures_in_full(_FAILURES, failed, left_out))
    if flagged := _flagged(summary, run, most):
        parts.append(missteps.failures_in_full(_FINDINGS, flagged))
    if summary.causes:
        parts.append(missteps.causes_in_full(summary, None if everything else MOST_CAUSES))
    ending = _ending(summary, run, list(_next_steps(summary, run)))
    return Group(*map(spaced, parts), sections_view(all_tables(summary, everything)), ending)


def plain_table(*columns: str | Column) -> Table:
    return Table(*columns, box=None, pad_edge=False, header_style="bold")


def _flagged(summary: Summary, run: RunFile, most: int | None) -> list[Episode]:
    """Ungraded traces in which something was found all the same."""
    if not (share := summary.metrics.get("findings")) or not share.value:
        return []
    return list(islice((e for e in run.episodes(outcome="ungraded") if e.misstep), most))


def _ending(summary: Summary, run: RunFile, steps: list[tuple[str, list[str]]]) -> RenderableType:
    parts = [missteps.errors(run.episodes(outcome="errored"))] if summary.episodes.errored else []
    commands = (f"{purpose}: misstep {shlex.join(words)}" for purpose, words in steps)
    hints = (Text(one_line(line), "dim") for line in commands)
    parts.append(Group(*map(Quoted, headline(summary)), *hints))
    return Group(*map(spaced, parts))


def headline(summary: Summary) -> Iterator[Text]:
    counts = summary.episodes
    yield Text(one_line(f"{summary.suite}, played by {summary.player}"), "bold")
    if success := summary.metrics.get("success"):
        value, interval = value_and_interval("success", success)
        tally = f"{round(success.value * success.n):,} of {counted(success.n, 'graded episode')}"
        yield Text.assemble((f"Success {value}", "bold"), f" (95% interval {interval}): {tally}")
    if counts.ungraded:
        yield Text(f"{counted(counts.ungraded, 'episode')} not graded")
    if summary.missteps:
        causes = ", ".join(f"{category} {count:,}" for category, count in summary.missteps.items())
        yield Text(f"Missteps: {causes}")
    if not summary.complete:
        yield Text(_incomplete(summary), "bold yellow")
    if summary.stopped:
        yield Text(one_line(f"Stopped: {summary.stopped}"), "yellow")
    yield from (Text(one_line(note), "yellow") for note in summary.notes)


def _incomplete(summary: Summary) -> str:
    counts, absent = summary.episodes, "not read" if summary.agent == "imported" else "not run"
    gaps = {"errored": counts.errored, absent: counts.missing}
    named = " and ".join(f"{count:,} {gap}" for gap, count in gaps.items() if count)
    return f"Incomplete: {named}, of {counts.planned:,}" if named else "Incomplete"


def _next_steps(summary: Summary, run: RunFile) -> Iterator[tuple[str, list[str]]]:
    yield "In a browser", ["view", summary.run]
    if summary.causes:
        yield "One failure", ["show", summary.run, *_naming(summary.causes[0].example)]
    if not summary.complete and run.header.source:
        yield "Carry on with", ["resume", summary.run]


def _naming(ticket: Ticket) -> list[str]:
    trial = ["--trial", str(ticket.trial)] if ticket.trial else []
    faults = ["--faults", ticket.faults] if ticket.faults != NO_FAULT else []
    return [ticket.task, *trial, *faults]
