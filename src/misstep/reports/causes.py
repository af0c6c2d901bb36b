"""The causes of a run's failures, for a terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from misstep.analysis.records import Cause, Summary
from misstep.core.records import NO_FAULT
from misstep.core.values import counted, shorten
from misstep.reports.text import one_line, with_interval

MOST_SHOWN = 5


def causes_view(summary: Summary, *, everything: bool = False) -> RenderableType | None:
    if not summary.causes:
        return None
    shown = summary.causes if everything else summary.causes[:MOST_SHOWN]
    lines = [line for cause in shown for line in _lines(cause)]
    if rest := summary.episodes.failed - sum(cause.failures for cause in shown):
        lines.append(Text(f"… and {counted(rest, 'failure')} in smaller groups", "dim"))
    if own := summary.metrics.get("agent_success"):
        figure = with_interval("", own)
        lines.append(Text(f"Success without the failures that are not the agent's: {figure}"))
    return Group(Text("What to fix", "bold"), *lines)


def _lines(cause: Cause) -> Iterator[RenderableType]:
    blame = "" if cause.blame == "agent" else f", blame: {cause.blame}"
    yield Text.assemble(
        (f"{counted(cause.failures, 'failure')}: {one_line(cause.title)}", "bold"),
        (f"  {cause.confirmed:,} confirmed{blame}", "dim"),
    )
    ticket = cause.example
    trial = f" (trial {ticket.trial})" if ticket.trial else ""
    faults = f" under {ticket.faults}" if ticket.faults != NO_FAULT else ""
    details = (
        f"Example: {ticket.task}{trial}{faults}: {shorten(cause.reason, 200)}",
        f"Remedy: {cause.remedy}. Success could reach {with_interval('', cause.reach)}.",
    )
    yield Padding(Group(*(Text(one_line(line)) for line in details)), (0, 0, 0, 2), expand=False)
