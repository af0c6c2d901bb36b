"""A summary's figures as sections, for a terminal and for Markdown alike."""

from collections.abc import Iterable, Iterator

from misstep.analysis.records import Grid, Summary
from misstep.core.statistics import Estimate
from misstep.reports import glossary
from misstep.reports.sections import Section
from misstep.reports.text import value_and_interval

MOST_SLICE_VALUES = 15


def main_tables(summary: Summary) -> list[Section]:
    return [
        _metrics("Main figures", summary, glossary.main_metrics(summary.metrics)),
        _slices(summary, summary.slices.keys() & {"faults"}, None),
    ]


def all_tables(summary: Summary, everything: bool) -> list[Section]:
    return [
        _metrics("Metrics", summary, glossary.worth_listing(summary.metrics)),
        _slices(summary, summary.slices, None if everything else MOST_SLICE_VALUES),
        *map(_grid, summary.grids),
    ]


def _figure(name: str, estimate: Estimate) -> list[str]:
    return [*value_and_interval(name, estimate), f"{estimate.n:,}"]


def _metrics(title: str, summary: Summary, names: list[str]) -> Section:
    rows = [[name, *_figure(name, summary.metrics[name]), glossary.meaning(name)] for name in names]
    return Section(title, (), ["Metric", "Value", "95% interval", "n", ""], rows)


def _slices(summary: Summary, tags: Iterable[str], most: int | None) -> Section:
    rows = [row for tag in tags for row in _slice_rows(summary, tag, most)]
    return Section("Success by slice", (), ["Tag", "Value", "Success", "95% interval", "n"], rows)


def _slice_rows(summary: Summary, tag: str, most: int | None) -> Iterator[list[str]]:
    values = summary.slices[tag].items()
    rates = [(value, metrics["success"]) for value, metrics in values if "success" in metrics]
    if [rate for _, rate in rates] == [summary.metrics.get("success")]:
        return  # its one value holds every episode
    for place, (value, rate) in enumerate(rates[:most]):
        words = glossary.FAULTS.get(value) if tag == "faults" else None
        yield ["" if place else tag, f"{value} ({words})" if words else value, *_figure("", rate)]
    if most and len(rates) > most:
        yield ["", f"… {len(rates) - most:,} more", "", "", ""]


def _grid(grid: Grid) -> Section:
    return Section(grid.title, (), grid.columns, [[*map(_cell, row)] for row in grid.rows])


def _cell(cell: str | int | Estimate | None) -> str:
    if isinstance(cell, Estimate):
        return f"{cell.value:.0%} ({cell.low:.0%}–{cell.high:.0%}, n={cell.n:,})"
    return "–" if cell is None else str(cell)
