"""One episode for a terminal, with its misstep marked."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from misstep.core.records import Call, Episode, Event, Message
from misstep.core.values import call_text, inert, shorten
from misstep.reports.text import episode_label, one_line

_COLOURS = {"passed": "green", "failed": "red", "errored": "yellow", "ungraded": "dim"}
_LONGEST = 600
_MOST_CHANGES = 12


def episode_view(episode: Episode, *, everything: bool = False) -> RenderableType:
    limit = 10**9 if everything else _LONGEST
    title = Text.assemble(
        (episode_label(episode), "bold"),
        (f"  {episode.outcome}", _COLOURS[episode.outcome]),
        ("" if episode.stop == "finished" else f" ({one_line(episode.stop)})", "dim"),
    )
    steps = Table.grid("", Column(justify="right"), "", Column(overflow="fold"), padding=(0, 1))
    for index, event in enumerate(episode.events):
        lines, mark = list(_lines(event, limit)), Text()
        if (misstep := episode.misstep) and misstep.event == index:
            mark = Text("✗", "bold red")
            label = f"Misstep ({misstep.category}: {misstep.kind}; blame: {misstep.blame})"
            lines.append(Text.assemble((label, "bold red"), (f" {inert(misstep.reason)}", "red")))
        steps.add_row(mark, Text(str(index), "dim"), Text(event.actor, "cyan"), Group(*lines))
    return Group(title, steps, *_verdicts(episode))


def _lines(event: Event, limit: int) -> Iterator[Text]:
    if event.reasoning:
        yield Text(f"(reasoning) {shorten(inert(event.reasoning), limit)}", "dim italic")
    if isinstance(event, Message):
        prefix = "(gives up) " if event.gave_up else ""
        yield Text(prefix + (shorten(inert(event.text), 4 * limit) or "(says nothing)"))
    elif isinstance(event, Call):
        yield from _call_lines(event, limit)
    else:
        yield Text(f"(waits {event.seconds:g} s)", "dim")
    for file in event.attachments:
        yield Text(one_line(f"(attached: {file.name}, {len(file.data):,} bytes)"), "dim")


def _call_lines(call: Call, limit: int) -> Iterator[Text]:
    unread = call.refusal in ("malformed", "cut_off")
    written = f"{call.tool}({call.raw or ''}" if unread else call_text(call.tool, call.args, limit)
    yield Text(inert(written), "bold")
    result = call.result if call.result is not None else call.error or "(no result)"
    yield Text(f"→ {shorten(inert(result), limit)}", "dim" if call.error is None else "yellow")
    if call.fault:
        clean = (
            f"; the clean result was {shorten(call.fault.clean, limit)}" if call.fault.clean else ""
        )
        yield Text(inert(f"(injected fault: {call.fault.kind}{clean})"), "magenta")
    shown = call.changes[: _MOST_CHANGES if limit == _LONGEST else None]
    for change in shown:
        yield Text(f"Δ {inert(change.as_change())}", "blue")
    if len(shown) < len(call.changes):
        yield Text(f"Δ … and {len(call.changes) - len(shown)} more", "blue")


def _verdicts(episode: Episode) -> Iterator[Text]:
    for check in episode.checks:
        mark = ("✓ ", "green") if check.passed else ("✗ ", "red")
        yield Text.assemble(mark, inert(check.name), check.reason and f": {inert(check.reason)}")
    if episode.outcome == "errored":
        yield Text.assemble(("! ", "yellow"), inert(episode.error or episode.stop))
