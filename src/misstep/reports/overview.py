"""A run's summary as sections, for a pull request."""

from collections.abc import Iterator
from itertools import islice

from misstep.analysis.records import Grid, Summary
from misstep.core.records import Episode, Outcome
from misstep.core.statistics import Estimate
from misstep.core.values import shorten
from misstep.reports.sections import Section
from misstep.reports.terminal import MOST_ERRORS, MOST_FAILURES, MOST_SLICES, headline
from misstep.reports.text import episode_label, failure_reason, with_interval
from misstep.running.runfile import RunFile

_LONGEST = 300  # characters of a reason; a comment on a pull request has a size limit


def summary_sections(summary: Summary, run: RunFile, everything: bool) -> Iterator[Section]:
    title, *lines = (text.plain for text in headline(summary))
    figures = [[name, with_interval(name, e), f"{e.n:,}"] for name, e in summary.metrics.items()]
    yield Section(title, lines)
    causes = [
        [cause.title, f"{cause.failures:,}", cause.remedy]
        for cause in summary.causes[: None if everything else MOST_ERRORS]
    ]
    tables = [
        Section("Causes", (), ["Cause", "Failures", "What to try"], causes),
        _episodes("First missteps", run, "failed", summary.episodes.failed, everything),
        _episodes("Errored", run, "errored", summary.episodes.errored, everything),
        Section("Metrics", (), ["Metric", "Value (95% interval)", "n"], figures),
        _slices(summary, None if everything else MOST_SLICES),
        *map(_grid, summary.grids),
    ]
    yield from (table for table in tables if table.rows)


def _episodes(title: str, run: RunFile, outcome: Outcome, count: int, everything: bool) -> Section:
    most = count if everything else MOST_FAILURES if outcome == "failed" else MOST_ERRORS
    rows = [_row(episode) for episode in islice(run.episodes(outcome=outcome), most)]
    more = [f"{count - most:,} more; --all lists them."] if count > most else []
    return Section(title, more, ["Task", "Cause", "Reason"], rows)


def _row(episode: Episode) -> list[str]:
    misstep = episode.misstep
    cause = f"{misstep.category}: {misstep.kind}" if misstep else episode.stop
    return [episode_label(episode), cause, shorten(failure_reason(episode), _LONGEST)]


def _slices(summary: Summary, most: int | None) -> Section:
    rows = [
        [tag, value, with_interval("", found["success"]), f"{found['success'].n:,}"]
        for tag, values in summary.slices.items()
        for value, found in islice(values.items(), most)
        if len(values) > 1 and "success" in found
    ]
    return Section("Success by tag", (), ["Tag", "Value", "Success (95% interval)", "n"], rows)


def _grid(grid: Grid) -> Section:
    return Section(grid.title, (), grid.columns, [[*map(_cell, row)] for row in grid.rows])


def _cell(cell: str | int | Estimate | None) -> str:
    if isinstance(cell, Estimate):
        return f"{with_interval('', cell)}, n={cell.n}"
    return "–" if cell is None else str(cell)
