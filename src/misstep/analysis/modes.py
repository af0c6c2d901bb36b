"""Episodes with a user and solo ones, kept apart."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean

from misstep.analysis.records import Grid, Summary
from misstep.core.statistics import Estimate, rate_of
from misstep.core.tasks import SOLO, SOLO_TWIN
from misstep.core.values import counted
from misstep.running.runfile import Row, RunFile


def has_both(summary: Summary) -> bool:
    found = summary.slices.get("mode", {})
    return SOLO in found and len(found) > 1


def without_solo(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if row.scores.tags.get("mode") != SOLO)


def keep_apart(summary: Summary, rest: Summary, run: RunFile) -> None:
    """Replace the figures of all episodes with those of the rest, and add the gap to solo."""
    summary.metrics, summary.missteps = rest.metrics, rest.missteps
    summary.slices = {**rest.slices, "mode": summary.slices["mode"]}
    summary.notes.append("Solo episodes are left out of every figure but those by mode.")
    if not (pairs := _success_in_both(run.rows())):
        return
    with_user, solo = rate_of(pair[0] for pair in pairs), rate_of(pair[1] for pair in pairs)
    summary.metrics["mode_gap"] = gap = _gap(pairs)
    title = f"What the user costs, on the {counted(len(pairs), 'task')} played in both modes"
    columns = ["Solo", "With the user", "Gap"]
    summary.grids.append(Grid("modes", title, columns, [[solo, with_user, gap]]))


def _success_in_both(rows: Iterable[Row]) -> list[tuple[float, float]]:
    """For each task graded in both modes, its success with the user and solo."""
    passes: dict[str, tuple[list[bool], list[bool]]] = defaultdict(lambda: ([], []))
    for row in rows:
        if (mode := row.scores.tags.get("mode")) and row.outcome in ("passed", "failed"):
            talk, solo = passes[row.task.removesuffix(SOLO_TWIN)]
            (solo if mode == SOLO else talk).append(row.outcome == "passed")
    return [(fmean(talk), fmean(solo)) for talk, solo in passes.values() if talk and solo]


def _gap(pairs: list[tuple[float, float]]) -> Estimate:
    """Each task's difference is squeezed into 0 to 1, where Wilson's interval is a cautious one."""
    rate = rate_of((solo - talk + 1) / 2 for talk, solo in pairs)
    value, low, high = (2 * share - 1 for share in (rate.value, rate.low, rate.high))
    return Estimate(round(value, 12), low, high, rate.n, rate.tasks)
