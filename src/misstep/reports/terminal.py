"""A run's summary, for a terminal."""

import shlex
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from misstep.analysis.records import Grid, Summary, player_name
from misstep.core.records import Episode
from misstep.core.statistics import Estimate, Metrics
from misstep.core.values import counted, shorten
from misstep.reports.causes import causes_view
from misstep.reports.text import episode_label, failure_reason, one_line, value_and_interval
from misstep.running.runfile import RunFile

MOST_FAILURES = 20
MOST_SLICES = 12
MOST_ERRORS = 5


def summary_view(summary: Summary, run: RunFile, *, everything: bool = False) -> RenderableType:
    """Failures come first and the headline last, where the eye lands when a run ends."""
    sections = [
        _failures(summary, run, None if everything else MOST_FAILURES),
        _findings(summary, run, None if everything else MOST_FAILURES),
        causes_view(summary, everything=everything),
        _metrics(summary.metrics),
        _slices(summary, None if everything else MOST_SLICES),
        *map(_grid, summary.grids),
        _errors(summary, run),
        Group(*headline(summary), *_next_steps(summary, run)),
    ]
    return Group(*(Padding(part, (1, 0, 0, 0), expand=False) for part in sections if part))


def plain_table(*columns: str | Column) -> Table:
    return Table(*columns, box=None, pad_edge=False, header_style="bold")


def _failures(summary: Summary, run: RunFile, most: int | None) -> RenderableType | None:
    if not summary.episodes.failed:
        return None
    lines: list[RenderableType] = [Text("First missteps", "bold")]
    for episode in islice(run.episodes(outcome="failed"), most):
        lines += _failure(episode)
    if most and summary.episodes.failed > most:
        more = summary.episodes.failed - most
        lines.append(Text(f"… and {more:,} more; `misstep report --all` lists them", "dim"))
    return Group(*lines)


def _findings(summary: Summary, run: RunFile, most: int | None) -> RenderableType | None:
    if not (share := summary.metrics.get("findings")) or not share.value:
        return None
    flagged = (episode for episode in run.episodes(outcome="ungraded") if episode.misstep)
    lines = [line for episode in islice(flagged, most) for line in _failure(episode)]
    return Group(Text("Found without a reference", "bold"), *lines)


def _failure(episode: Episode) -> Iterator[RenderableType]:
    head = Text.assemble(("✗ ", "red"), (episode_label(episode), "bold"))
    if misstep := episode.misstep:
        blame = "" if misstep.blame == "agent" else f", blame: {misstep.blame}"
        head.append(f"  step {misstep.event}, {misstep.category}: {misstep.kind}{blame}", "dim")
        head.append(f" ({misstep.certainty})" if misstep.certainty else "", "dim")
    yield head
    yield Padding(Text(one_line(failure_reason(episode))), (0, 0, 0, 2), expand=False)


def _metrics(metrics: Metrics) -> RenderableType | None:
    table = plain_table(
        "Metric", Column("", justify="right"), "95% interval", Column("n", justify="right")
    )
    for name, estimate in metrics.items():
        if name not in ("success", "tokens") and (name != "cost" or estimate.value):
            table.add_row(
                Text(one_line(name)), *value_and_interval(name, estimate), f"{estimate.n:,}"
            )
    return table if table.rows else None


def _slices(summary: Summary, most: int | None) -> RenderableType | None:
    table = plain_table(
        "Success by", "", Column("", justify="right"), "95% interval", Column("n", justify="right")
    )
    for tag, values in summary.slices.items():
        rates = {value: found["success"] for value, found in values.items() if "success" in found}
        if len(rates) == 1 and next(iter(rates.values())) == summary.metrics["success"]:
            continue
        for place, (value, rate) in enumerate(islice(rates.items(), most)):
            label = Text("" if place else one_line(tag))
            table.add_row(
                label, Text(one_line(value)), *value_and_interval("", rate), f"{rate.n:,}"
            )
        if most and len(rates) > most:
            table.add_row("", f"… {len(rates) - most} more")
    return table if table.rows else None


def _grid(grid: Grid) -> RenderableType:
    table = plain_table(*(Column(Text(one_line(name))) for name in grid.columns))
    for row in grid.rows:
        table.add_row(*map(_cell, row))
    return Group(Text(one_line(grid.title), "bold"), table)


def _cell(cell: str | int | Estimate | None) -> Text:
    if isinstance(cell, Estimate):
        return Text.assemble(
            f"{cell.value:.0%}", (f" ({cell.low:.0%}–{cell.high:.0%}, n={cell.n})", "dim")
        )
    return Text("–" if cell is None else one_line(str(cell)))


def _errors(summary: Summary, run: RunFile) -> RenderableType | None:
    if not summary.episodes.errored:
        return None
    causes, first = Counter[str](), dict[str, str]()
    for episode in run.episodes(outcome="errored"):
        cause = shorten(one_line(episode.error or episode.stop), 400)
        causes[cause] += 1
        first.setdefault(cause, episode_label(episode))
    lines = [Text("Errored, so neither passed nor failed", "bold")]
    for cause, count in causes.most_common(MOST_ERRORS):
        others = f" and {count - 1:,} more" if count > 1 else ""
        lines.append(Text.assemble(("! ", "yellow"), (first[cause] + others, "bold"), f": {cause}"))
    return Group(*lines)


def headline(summary: Summary) -> Iterator[Text]:
    counts = summary.episodes
    player = player_name(summary.model, summary.agent)
    yield Text(one_line(f"{summary.suite}, played by {player}"), "bold")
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
        absent = f"{counts.missing:,} not {'read' if summary.agent == 'imported' else 'run'}"
        gaps = f"{counts.errored:,} errored and {absent}, of {counts.planned:,}"
        yield Text(f"Incomplete: {gaps}", "bold yellow")
    for note in filter(None, [summary.stopped and f"Stopped: {summary.stopped}", *summary.notes]):
        yield Text(one_line(note), "yellow")


def _next_steps(summary: Summary, run: RunFile) -> Iterator[Text]:
    path = shlex.quote(summary.run)
    if not summary.complete and run.header.source:
        yield Text(one_line(f"Carry on with: misstep resume {path}"), "dim")
    if failed := next(run.episodes(outcome="failed"), None):
        yield Text(one_line(f"See one with: misstep show {path} {shlex.quote(failed.task)}"), "dim")
    else:
        yield Text(one_line(f"Run file: {path}"), "dim")
