"""The scorecard, as sections."""

from collections.abc import Iterator

from misstep.analysis.floors import named
from misstep.analysis.scorecard import Dimension, Scorecard
from misstep.core.statistics import Estimate
from misstep.reports.glossary import SCORECARD
from misstep.reports.sections import Section
from misstep.reports.text import with_interval

_FIGURE = ("Value (95% interval)", "n")


def scorecard_sections(card: Scorecard) -> Iterator[Section]:
    rows = [row for dimension in card.dimensions.values() for row in _rows(dimension)]
    advice = [
        f"{d.title}{': cost' if d.measured else ''} was not measured; {d.how_to_measure}."
        for d in card.dimensions.values()
        if d.how_to_measure
    ]
    yield Section("Scorecard", advice, ["Dimension", "Score", "From", *_FIGURE], rows)
    tools = [
        [kind, f"{len(c.exercised)} of {len(c.exercised) + len(c.gaps)}", named(c.gaps)]
        for kind, c in card.tools.items()
    ]
    if card.dimensions["coverage"].measured:
        yield Section("Tools exercised", (), ["Kind", "Exercised", "Gaps"], tools)
    if len(card.by_length) > 1:
        yield _by_length(card)
    if card.judge:
        agreement = [_figure(name, estimate) for name, estimate in card.judge.items()]
        yield Section("The judge against the exact checks", (), ["Episodes", *_FIGURE], agreement)


def _rows(dimension: Dimension) -> Iterator[list[str]]:
    score = "" if dimension.score is None else f"{dimension.score:.0%}"
    head = [dimension.title, score if dimension.measured else "not measured"]
    for figure in [_figure(*item) for item in dimension.figures.items()] or [["", "", ""]]:
        yield [*head, *figure]
        head = ["", ""]


def _figure(name: str, estimate: Estimate) -> list[str]:
    words = SCORECARD.get(name, name.replace("_", " "))
    return [words, with_interval(name, estimate), f"{estimate.n:,}"]


def _by_length(card: Scorecard) -> Section:
    marks = {card.cliff: "← cliff"}
    rows = [
        [f"{length}", with_interval("", rate), f"{rate.n:,}", marks.get(length, "")]
        for length, rate in card.by_length.items()
    ]
    lines = [] if card.cliff else ["No cliff: at no length do longer plans do clearly worse."]
    return Section("Success by plan length", lines, ["Calls", *_FIGURE, ""], rows)
