"""A run's summary: brief or full for a terminal, and as sections for a pull request."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from misstep.agents import agent_traits
from misstep.analysis.settling import settle_command
from misstep.analysis.summary import player_name
from misstep.analysis.unclear import format_bounds
from misstep.core.records import INJECTION, NO_FAULT, Episode
from misstep.core.stats import Estimate
from misstep.core.summary import Bounds, Cause, ExampleEpisode, Grid, Summary
from misstep.core.values import counted, shorten
from misstep.reports import formatting
from misstep.reports.finding import Statement, blame_of, finding_lines, statements
from misstep.reports.formatting import (
    abridge,
    dollars,
    episode_label,
    failure_reason,
    one_line,
    value_and_interval,
    with_interval,
)
from misstep.reports.savings import savings_lines
from misstep.reports.sections import Quoted, ReportSection, sections_view, spaced
from misstep.runner.runfile import RunFile

_MAX_FAILURES_SHOWN = 20
_MAX_CAUSES_SHOWN = 5
_MAX_CAUSES_IN_BRIEF = 3
_FAILURES, _FINDINGS = "First missteps", "Found without a reference"
_ERRORED, _UNCLEAR = (
    "Errored, so neither passed nor failed",
    "Unclear, so neither passed nor failed",
)
_BOUNDS_COLUMN = "With the unclear"

_MAX_REASON_LENGTH = 600  # in a list; a comment on a pull request has a size limit
_MAX_ERROR_LENGTH = 400
_MAX_ERRORS = 5

MAX_SLICE_VALUES = 15


def brief_view(summary: Summary, run: RunFile, tables: RenderableType) -> RenderableType:
    """Return the summary that a run ends with. The headline comes last, where the eye lands.

    A few failures are all listed; of many, only the commonest causes.
    """
    parts = []
    are_few = summary.episodes.failed <= _MAX_FAILURES_SHOWN
    if summary.episodes.failed and are_few:
        parts.append(_failures_in_brief(_FAILURES, run.episodes(outcome="failed")))
    if flagged := _flagged_traces(summary, run, _MAX_FAILURES_SHOWN):
        parts.append(_failures_in_brief(_FINDINGS, flagged))
    common = [cause for cause in summary.causes if cause.failures > 1 or not are_few]
    if common:
        parts.append(_causes_in_brief(common[:_MAX_CAUSES_IN_BRIEF], not are_few))
    whole = ("Every figure", ["report", summary.run])
    ending = _ending(summary, run, [whole, *_next_steps(summary, run)])
    return Group(*map(spaced, parts), sections_view(_main_tables(summary)), tables, ending)


def full_view(
    summary: Summary, run: RunFile, everything: bool, tables: RenderableType
) -> RenderableType:
    """Return the summary that `misstep report` prints, with every table."""
    parts = []
    most = None if everything else _MAX_FAILURES_SHOWN
    if failed := list(islice(run.episodes(outcome="failed"), most)):
        left_out = summary.episodes.failed - len(failed)
        parts.append(_failures_in_full(_FAILURES, failed, left_out))
    if flagged := _flagged_traces(summary, run, most):
        parts.append(_failures_in_full(_FINDINGS, flagged))
    if summary.causes:
        parts.append(_causes_in_full(summary, None if everything else _MAX_CAUSES_SHOWN))
    ending = _ending(summary, run, list(_next_steps(summary, run)))
    return Group(
        *map(spaced, parts), sections_view(_all_tables(summary, everything)), tables, ending
    )


def _flagged_traces(summary: Summary, run: RunFile, most: int | None) -> list[Episode]:
    """Return the ungraded traces in which something was found all the same."""
    if not (share := summary.metrics.get("findings")) or not share.value:
        return []
    return list(islice((e for e in run.episodes(outcome="ungraded") if e.misstep), most))


def _ending(summary: Summary, run: RunFile, steps: list[tuple[str, list[str]]]) -> RenderableType:
    parts = []
    if summary.episodes.errored:
        parts.append(_reasons_in_brief(_ERRORED, "!", run.episodes(outcome="errored")))
    if summary.episodes.unclear:
        parts.append(_reasons_in_brief(_UNCLEAR, "?", _unclear_episodes(run)))
    settle = [Text(one_line(line), "bold") for line in _how_to_settle(summary)]
    commands = (f"{purpose}: misstep {shlex.join(words)}" for purpose, words in steps)
    hints = (Text(one_line(line), "dim") for line in commands)
    parts.append(Group(*map(Quoted, _headline(summary)), *settle, *hints))
    return Group(*map(spaced, parts))


def _unclear_episodes(run: RunFile) -> Iterator[Episode]:
    return (episode for episode in run.episodes(outcome="ungraded") if episode.is_unclear)


def _how_to_settle(summary: Summary) -> Iterator[str]:
    if summary.episodes.unclear:
        yield f"To settle: {settle_command(summary.run)}"


def _headline(summary: Summary) -> Iterator[Text]:
    """Yield the lines that say who ran what, the success rate, and anything amiss with the run."""
    counts = summary.episodes
    title = f"{summary.suite}, played by {summary.player}"
    if summary.label:
        player = player_name(summary.model, summary.agent)
        title = f"{summary.label}: {summary.suite}, played by {player}"
    yield Text(one_line(title), "bold")
    if counts.unclear:
        yield from _unclear_headline(summary)
    elif success := summary.metrics.get("success"):
        value, interval = value_and_interval("success", success)
        tally = f"{round(success.value * success.n):,} of {counted(success.n, 'graded episode')}"
        yield Text.assemble((f"Success {value}", "bold"), f" (95% interval {interval}): {tally}")
    if ungraded := counts.ungraded - counts.unclear:
        yield Text(f"{counted(ungraded, 'episode')} not graded")
    if summary.missteps:
        causes = ", ".join(f"{category} {count:,}" for category, count in summary.missteps.items())
        yield Text(f"Missteps: {causes}")
    if reader := summary.reader:
        cost = (
            "" if reader.cost is None else f", {dollars(reader.cost)} apart from the agent's cost"
        )
        asked = counted(reader.questions, "question")
        yield Text(one_line(f"Reader {reader.model}: {asked}{cost}"))
    yield from map(Text, savings_lines(summary.savings))
    if not summary.complete:
        yield Text(_incomplete(summary), "bold yellow")
    if summary.stopped:
        yield Text(one_line(f"Stopped: {summary.stopped}"), "yellow")
    yield from (Text(one_line(note), "yellow") for note in summary.notes)


def _unclear_headline(summary: Summary) -> Iterator[Text]:
    """Yield the bounds on success. The rate of the clear episodes comes only after them."""
    counts, bounds = summary.episodes, summary.success_bounds
    played = counted(counts.passed + counts.failed + counts.unclear, "episode")
    head = f"Success {format_bounds(bounds)}" if bounds else "Success is not known"
    yield Text.assemble((head, "bold"), f": {counts.unclear:,} of {played} unclear")
    if success := summary.metrics.get("success"):
        value, interval = value_and_interval("success", success)
        clear = counted(success.n, "clear episode")
        yield Text(f"On the {clear} alone: {value} (95% interval {interval})")


def _incomplete(summary: Summary) -> str:
    counts = summary.episodes
    absent = "not read" if agent_traits(summary.agent).is_imported else "not run"
    gaps = {"errored": counts.errored, absent: counts.missing}
    named = " and ".join(f"{count:,} {gap}" for gap, count in gaps.items() if count)
    return f"Incomplete: {named}, of {counts.planned:,}" if named else "Incomplete"


def _next_steps(summary: Summary, run: RunFile) -> Iterator[tuple[str, list[str]]]:
    """Yield the commands worth running next, each with its purpose."""
    yield "In a browser", ["view", summary.run]
    if summary.causes:
        yield "One failure", ["show", summary.run, *show_arguments(summary.causes[0].example)]
    if not run.header.settings.judge_model:
        with_reader = ["grade", summary.run, "--judge-model", "MODEL"]
        has_suite = run.header.source or run.header.graded_against
        if summary.causes and (has_suite or "findings" in summary.metrics):
            yield "Why each failed", with_reader
        elif "findings" in summary.metrics:
            yield "Check each against its system prompt", with_reader
    if summary.episodes.failed and run.header.source:
        yield "After a fix", ["verify", summary.run]
    has_gaps = summary.episodes.missing or summary.episodes.errored or summary.stopped
    if has_gaps and run.header.source:
        yield "Carry on with", ["resume", summary.run]


def show_arguments(example: ExampleEpisode) -> list[str]:
    """Return the words that name an episode to `misstep show`."""
    trial = ["--trial", str(example.trial)] if example.trial else []
    faults = ["--faults", example.faults] if example.faults != NO_FAULT else []
    return [example.task, *trial, *faults]


def _heading(text: str) -> Text:
    return Text(text, "bold")


def _indented(text: str, style: str = "") -> RenderableType:
    return Padding(Quoted(Text(one_line(text), style)), (0, 0, 0, 2), expand=False)


def _failures_in_brief(title: str, episodes: Iterable[Episode]) -> RenderableType:
    """Return a line for each step of each failure."""
    table = Table.grid(Column(overflow="fold"), Column(overflow="fold"), padding=(0, 2))
    for episode in episodes:
        label = Text.assemble(("✗ ", "red"), episode_label(episode))
        table.add_row(label, Group(*map(Quoted, _failure_in_brief(episode))))
    return Group(_heading(title), table)


def _failure_in_brief(episode: Episode) -> Iterator[Text]:
    if (misstep := episode.misstep) is None:
        yield Text(_abridged(failure_reason(episode)))
        return
    blame = _blame_suffix(blame_of(misstep))
    for each in statements(episode):
        name = each.role if each.step is None else f"step {each.step}"
        head = f"{name}{blame if each.step == misstep.event else ''}: "
        yield Text.assemble((head, "dim"), _abridged(each.text), (_certainty_suffix(each), "dim"))


def _certainty_suffix(statement: Statement) -> str:
    is_plain = statement.role == "cause" and statement.certainty == "confirmed"
    return "" if is_plain or not statement.certainty else f" ({statement.certainty})"


def _abridged(text: str) -> str:
    return abridge(one_line(text), _MAX_REASON_LENGTH)


def _failures_in_full(title: str, episodes: Iterable[Episode], left_out: int = 0) -> RenderableType:
    lines = [line for episode in episodes for line in _failure(episode)]
    if left_out:
        lines.append(Text(f"… and {left_out:,} more; `misstep report --all` lists them", "dim"))
    return Group(_heading(title), *lines)


def _failure(episode: Episode) -> Iterator[RenderableType]:
    head = Text.assemble(("✗ ", "red"), (episode_label(episode), "bold"))
    if misstep := episode.misstep:
        head.append(f"  {misstep.category}: {one_line(misstep.kind)}", "dim")
    yield head
    yield from (Quoted(Text(line), from_first_line=True) for line in finding_lines(episode))


def _blame_suffix(blame: str) -> str:
    return "" if blame == "agent" else f", blame: {blame}"


def _causes_in_brief(causes: list[Cause], with_examples: bool) -> RenderableType:
    lines: list[RenderableType] = []
    for cause, following in zip_longest(causes, causes[1:]):
        lines.append(_cause_title(cause))
        if with_examples:
            lines.append(_example(cause))
        if following is None or following.remedy != cause.remedy:
            lines.append(_indented(f"Remedy: {cause.remedy}.", "dim"))
    return Group(_heading("Commonest missteps"), *lines)


def _causes_in_full(summary: Summary, most: int | None) -> RenderableType:
    shown = summary.causes[:most]
    success = "Success on the clear episodes" if summary.episodes.unclear else "Success"
    lines: list[RenderableType] = []
    for cause in shown:
        reach = f"{success} could reach {with_interval('', cause.success_if_fixed)}."
        lines += [_cause_title(cause), _example(cause)]
        lines.append(_indented(f"Remedy: {cause.remedy}. {reach}"))
    if rest := sum(summary.missteps.values()) - sum(cause.failures for cause in shown):
        lines.append(Text(f"… and {counted(rest, 'failure')} in smaller groups", "dim"))
    if own := summary.metrics.get("agent_success"):
        bounds = summary.metric_bounds.get("agent_success")
        figure = format_bounds(bounds) if bounds else with_interval("", own)
        lines.append(Text(f"Success without the failures that are not the agent's: {figure}"))
    return Group(_heading("Commonest missteps"), *lines)


def _cause_title(cause: Cause) -> Quoted:
    proof = f"{cause.confirmed:,} confirmed" if cause.confirmed else "likely"
    if cause.is_explained:  # a replay proves a step, and never the reader's reason for it
        proved = f"; a step confirmed in {cause.confirmed:,}" if cause.confirmed else ""
        proof = f"a model's reading{proved}"
    blame = _blame_suffix(cause.blame) + (", as an opinion" if cause.is_blame_opinion else "")
    title = Text.assemble(
        (f"{cause.number}. ", "dim"),
        (counted(cause.failures, "failure"), "red"),
        f": {one_line(cause.title)}",
        (f" ({proof}{blame})", "dim"),
    )
    return Quoted(title)


def _example(cause: Cause) -> RenderableType:
    reason = _abridged(cause.reason)
    return _indented(f"In {episode_label(cause.example)}: {reason}")


def _reasons_in_brief(title: str, sign: str, episodes: Iterable[Episode]) -> RenderableType:
    """Return errored or unclear episodes. Those with one reason share a line."""
    counts, first = Counter[str](), dict[str, str]()
    for episode in episodes:
        error = shorten(one_line(failure_reason(episode)), _MAX_ERROR_LENGTH)
        counts[error] += 1
        first.setdefault(error, episode_label(episode))
    lines = [_heading(title)]
    for error, count in counts.most_common(_MAX_ERRORS):
        others = f" and {count - 1:,} more" if count > 1 else ""
        label = (first[error] + others, "bold")
        lines.append(Text.assemble((f"{sign} ", "yellow"), label, f": {error}"))
    return Group(*map(Quoted, lines))


def summary_sections(summary: Summary, run: RunFile, everything: bool) -> list[ReportSection]:
    """Return the summary as sections for a pull request. The headline comes first."""
    title, *lines = (text.plain for text in _headline(summary))
    causes = [
        [f"{cause.number}. {cause.title}", f"{cause.failures:,}", cause.remedy]
        for cause in summary.causes[: None if everything else _MAX_CAUSES_SHOWN]
    ]
    counts = summary.episodes
    return [
        ReportSection(title, [*lines, *_how_to_settle(summary)]),
        ReportSection("Commonest missteps", (), ["Cause", "Failures", "Remedy"], causes),
        _episode_section(
            "First missteps", run.episodes(outcome="failed"), counts.failed, everything
        ),
        _episode_section("Errored", run.episodes(outcome="errored"), counts.errored, everything),
        _episode_section("Unclear", _unclear_episodes(run), counts.unclear, everything),
        *_all_tables(summary, everything),
    ]


def _episode_section(
    title: str, episodes: Iterable[Episode], count: int, everything: bool
) -> ReportSection:
    most = count if everything else _MAX_FAILURES_SHOWN
    rows = [_episode_row(episode) for episode in islice(episodes, min(most, count))]
    more = [f"{count - most:,} more; --all lists them."] if count > most else []
    return ReportSection(title, more, ["Task", "Cause", "Reason"], rows)


def _episode_row(episode: Episode) -> list[str]:
    misstep = episode.misstep
    cause = f"{misstep.category}: {misstep.kind}" if misstep else episode.stop
    return [episode_label(episode), cause, " · ".join(map(_abridged, finding_lines(episode)))]


def _main_tables(summary: Summary) -> list[ReportSection]:
    return [
        _metric_table(
            "Main figures", summary, formatting.main_metrics(summary.metrics, summary.metric_bounds)
        ),
        _slice_table(summary, summary.slices.keys() & {"faults"}, None),
        *(_grid_table(grid, summary) for grid in summary.grids if grid.name == INJECTION),
    ]


def _all_tables(summary: Summary, everything: bool) -> list[ReportSection]:
    return [
        _metric_table(
            "Metrics", summary, formatting.worth_listing(summary.metrics, summary.metric_bounds)
        ),
        _slice_table(summary, summary.slices, None if everything else MAX_SLICE_VALUES),
        *(_grid_table(grid, summary) for grid in summary.grids),
    ]


def _estimate_cells(name: str, estimate: Estimate | None) -> list[str]:
    return [*value_and_interval(name, estimate), f"{estimate.n:,}"] if estimate else ["–", "–", "0"]


def _bounds_cells(summary: Summary, bounds: Bounds | None) -> list[str]:
    """Return a row's cell of bounds, in the tables of a run with something unclear."""
    if not summary.metric_bounds:
        return []
    return ["{:.1%} to {:.1%}".format(*bounds) if bounds else ""]


def _figure_columns(summary: Summary) -> list[str]:
    return ["95% interval", "n", *([_BOUNDS_COLUMN] if summary.metric_bounds else [])]


def _metric_table(title: str, summary: Summary, names: list[str]) -> ReportSection:
    rows = [
        [
            name,
            *_estimate_cells(name, summary.metrics.get(name)),
            *_bounds_cells(summary, summary.metric_bounds.get(name)),
            formatting.metric_meaning(name),
        ]
        for name in names
    ]
    columns = ["Metric", "Value", *_figure_columns(summary), ""]
    if summary.metric_bounds and summary.metric_bounds.keys().isdisjoint(names):
        for cells in (columns, *rows):
            del cells[-2]  # the bounds, which none of these has
    return ReportSection(title, (), columns, rows)


def _slice_table(summary: Summary, tags: Iterable[str], most: int | None) -> ReportSection:
    rows = [row for tag in tags for row in _slice_rows(summary, tag, most)]
    return ReportSection(
        "Success by slice", (), ["Tag", "Value", "Success", *_figure_columns(summary)], rows
    )


def _slice_rows(summary: Summary, tag: str, most: int | None) -> Iterator[list[str]]:
    bounds = summary.slice_bounds.get(tag, {})
    rates = [
        (value, metrics.get("success"))
        for value, metrics in summary.slices[tag].items()
        if "success" in metrics or value in bounds
    ]
    if [rate for _, rate in rates] == [summary.metrics.get("success")]:
        return  # its one value holds every episode
    for place, (value, rate) in enumerate(rates[:most]):
        words = formatting.FAULT_MEANINGS.get(value) if tag == "faults" else None
        yield [
            "" if place else tag,
            f"{value} ({words})" if words else value,
            *_estimate_cells("", rate),
            *_bounds_cells(summary, bounds.get(value)),
        ]
    if most and len(rates) > most:
        yield ["", f"… {len(rates) - most:,} more", "", "", "", *_bounds_cells(summary, None)]


def _grid_table(grid: Grid, summary: Summary) -> ReportSection:
    has_rates = any(isinstance(cell, Estimate) for row in grid.rows for cell in row)
    lines = ["What is unclear is left out."] if has_rates and summary.episodes.unclear else []
    rows = [[*map(_grid_cell, row)] for row in grid.rows]
    return ReportSection(grid.title, lines, grid.columns, rows)


def _grid_cell(cell: str | int | Estimate | None) -> str:
    if isinstance(cell, Estimate):
        to = " to " if cell.low < 0 else "–"
        return f"{cell.value:.0%} ({cell.low:.0%}{to}{cell.high:.0%}, n={cell.n:,})"
    return "–" if cell is None else str(cell)
