"""A ranking under a profile, as a report section."""

from collections.abc import Iterator

from misstep.analysis.ranking import RankedRun, Ranking
from misstep.analysis.settling import as_sentence
from misstep.analysis.unclear import score_range
from misstep.core.values import counted
from misstep.reports.sections import ReportSection

_MARKS = {"met": "", "unclear": " (unclear)", "missed": " (out)"}


def ranking_section(ranking: Ranking) -> ReportSection:
    """Return the runs in order, each marked if it misses the profile's limits, or may."""
    cells = [_cells(place, ranking) for place in ranking.places]
    title = f"Ranking for {ranking.profile.name}"
    rows = [list(row.values()) for row in cells]
    return ReportSection(title, list(_notes(ranking)), list(cells[0]), rows)


def _cells(place: RankedRun, ranking: Ranking) -> dict[str, str]:
    cells = {"Rank": f"{place.place}{_MARKS[place.limits]}"}
    if ranking.to_settle:
        cells["May be"] = " to ".join(map(str, dict.fromkeys(place.place_bounds)))
    cells["Run"] = place.player
    if not ranking.is_paired:
        cells["Tasks"] = f"{place.tasks:,}"
    why = "; ".join(place.ruled_out + place.reasons) or "no notable difference"
    return cells | {"Score": score_range(place.score_bounds), "Why": why}


def _notes(ranking: Ranking) -> Iterator[str]:
    first = ranking.places[0]
    weights = (f"{name} {ranking.profile.weights[name]:g}" for name in first.scores)
    yield f"Weights: {', '.join(weights)}. A score has no interval, so a close call is a tie."
    for name, how in ranking.not_measured.items():
        yield f"Left out, as not measured in every run: {name}; {how}."
    if not ranking.is_paired:
        yield (
            f"The runs share only {counted(ranking.shared_tasks, 'task')}, so each is scored on "
            "its own, and a gap may be due to the tasks. Run them on the same tasks to be sure."
        )
    if first.limits == "missed":
        yield "No run meets the profile's limits. This is their order all the same."
    elif first.limits == "unclear":
        yield "No run is known to meet the profile's limits."
    if ranking.to_settle:
        yield (
            "A score's two ends have all that is unclear go badly, and go well. The order is by "
            'the upper end, and "May be" gives the ranks that a run could have once it is settled.'
            " A run that is out rises only if those above it turn out to be out too."
        )
        yield from map(as_sentence, ranking.to_settle)
        yield "Each `misstep grade` writes a new run file; rank those."
