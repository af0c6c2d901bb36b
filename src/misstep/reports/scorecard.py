"""The sections that a report has on request: the scorecard, and projected costs."""

from collections.abc import Iterator, Sequence

from misstep.analysis.gate import short_list
from misstep.analysis.scorecard import DIMENSIONS, Dimension, Scorecard
from misstep.analysis.settling import as_sentence
from misstep.analysis.summary import player_name
from misstep.analysis.unclear import score_range
from misstep.core.stats import Estimate
from misstep.reports.formatting import SCORECARD_MEANINGS, dollars, with_interval
from misstep.reports.savings import savings_lines
from misstep.reports.sections import ReportSection
from misstep.runner.estimate import RunEstimate

_FIGURE_COLUMNS = ("Value (95% interval)", "n")

_ESTIMATE_CAVEAT = (
    "A rough estimate for an agent that follows the reference plan. Detours, reasoning tokens, "
    "a user model, a judge and a reader cost more; --max-cost sets a hard cap."
)


def scorecard_sections(card: Scorecard) -> Iterator[ReportSection]:
    """Yield the scorecard as sections."""
    rows = [row for dimension in card.dimensions.values() for row in _dimension_rows(dimension)]
    advice = [
        f"{d.title}{': cost' if d.measured else ''} was not measured; {d.how_to_measure}."
        for d in card.dimensions.values()
        if d.how_to_measure
    ]
    if card.to_settle:
        advice.append(
            "Each figure leaves out the episodes in which it is unclear. "
            "A score with two ends has them all go badly, and all go well."
        )
        advice += map(as_sentence, card.to_settle)
    yield ReportSection("Scorecard", advice, ["Dimension", "Score", "From", *_FIGURE_COLUMNS], rows)
    tools = [
        [kind, f"{len(c.exercised)} of {len(c.exercised) + len(c.gaps)}", short_list(c.gaps)]
        for kind, c in card.tools.items()
    ]
    if card.dimensions["coverage"].measured:
        yield ReportSection("Tools exercised", (), ["Kind", "Exercised", "Gaps"], tools)
    if len(card.by_length) > 1:
        yield _length_section(card)
    if card.judge:
        agreement = [_figure_cells(name, estimate) for name, estimate in card.judge.items()]
        yield ReportSection(
            "The judge against the exact checks", (), ["Episodes", *_FIGURE_COLUMNS], agreement
        )


def _dimension_rows(dimension: Dimension) -> Iterator[list[str]]:
    score = "" if dimension.score is None else f"{dimension.score:.0%}"
    score = score_range(dimension.bounds) if dimension.bounds else score
    head = [dimension.title, score if dimension.measured else "not measured"]
    for figure in [_figure_cells(*item) for item in dimension.figures.items()] or [["", "", ""]]:
        yield [*head, *figure]
        head = ["", ""]


def _figure_cells(name: str, estimate: Estimate) -> list[str]:
    words = SCORECARD_MEANINGS.get(name, name.replace("_", " "))
    return [words, with_interval(name, estimate), f"{estimate.n:,}"]


def _length_section(card: Scorecard) -> ReportSection:
    marks = {card.cliff: "← cliff"}
    rows = [
        [f"{length}", with_interval("", rate), f"{rate.n:,}", marks.get(length, "")]
        for length, rate in card.by_length.items()
    ]
    lines = [] if card.cliff else ["No cliff: at no length do longer plans do clearly worse."]
    return ReportSection("Success by plan length", lines, ["Calls", *_FIGURE_COLUMNS, ""], rows)


def bill_section(volume: int, cost: Estimate | None) -> ReportSection:
    """Return the projected cost of `volume` episodes a month."""
    title = f"Cost at {volume:,} episodes a month"
    if cost is None:
        return ReportSection(title, [f"Not measured; {DIMENSIONS['efficiency'].how}."])
    span = f"{dollars(cost.low)} to {dollars(cost.high)}"
    return ReportSection(
        title, [f"{dollars(cost.value)} (95% interval {span}), on tasks like these."]
    )


def forecast_section(forecasts: Sequence[RunEstimate], volume: int | None) -> ReportSection:
    """Return what `--dry-run` estimates, with a row for each run."""
    cells = [_forecast_cells(each, volume) for each in forecasts]
    title = f"Dry run of {forecasts[0].suite}: nothing was run"
    lines = [_ESTIMATE_CAVEAT]
    for each, row in zip(forecasts, cells, strict=True):
        whose = f" ({row['']})" if len(forecasts) > 1 else ""
        lines += (f"{line}{whose}." for line in savings_lines(each.savings))
    return ReportSection(title, lines, list(cells[0]), [list(row.values()) for row in cells])


def _forecast_cells(each: RunEstimate, volume: int | None) -> dict[str, str]:
    def priced(cost: float | None, episodes: int = 1) -> str:
        return "no price" if cost is None else dollars(cost * episodes)

    return {
        "": player_name(each.model, each.agent, each.label),
        "Episodes": f"{each.episodes:,}",
        "Tool calls": f"{each.tool_calls:,}",
        "Model calls": f"{each.model_calls:,}",
        "Tokens in": f"{each.input_tokens:,}",
        "Tokens out": f"{each.output_tokens:,}",
        "Cost": priced(each.cost),
    } | ({"A month": priced(each.episode_cost, volume)} if volume else {})
