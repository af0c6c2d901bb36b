"""Floors and ceilings on one run, for CI."""

import math
from collections.abc import Iterator
from statistics import fmean

from msgspec.structs import replace

from misstep.analysis.results import FORBIDDEN, Cell, Results, TaskResult
from misstep.core.bounds import Bounds
from misstep.core.values import counted

_SLACK = 1e-9
_MOST_NAMED = 10


def breaches(run: Results, bounds: Bounds) -> Iterator[str]:
    """The floor on success leaves solo episodes out, as the summary does; a ceiling binds both."""
    solo = [cell for cell in run.cells() if cell.solo]
    rest = [cell for cell in run.cells() if not cell.solo]
    if not (solo or rest):
        return
    if bounds.success is not None:
        yield from _below_floor(rest or solo, bounds.success)
    if bounds.task_success is not None:
        yield from _tasks_below_floor(run, bounds.task_success)
    for cells in filter(None, (rest, solo)):
        mode = " in solo mode" if rest and cells is solo else ""
        yield from (breach + mode for breach in _above_ceilings(cells, bounds))
    if bounds.forbidden is not None and not any(FORBIDDEN in c.means for c in run.cells()):
        yield "no task has `never` or `rules`, so forbidden actions were not measured"


def unproven(run: Results, bounds: Bounds, allow_missing: bool) -> Iterator[str]:
    """The bounds that hold on what was graded, and would not if all the rest had gone badly."""
    absent = [] if allow_missing else run.absent
    lacking = {
        task: count
        for task, result in run.tasks.items()
        if (count := result.ungraded + sum(cell.ungraded for cell in result.cells))
    }
    cells = list(run.cells())
    if not cells:
        yield "no episode was graded, so no floor or ceiling can be met"
        return
    trials = math.ceil(fmean(_tally(t.cells)[1] for t in run.tasks.values() if t.cells))
    tasks = dict(run.tasks)
    for task, count in (lacking | dict.fromkeys(absent, trials)).items():
        worst = Cell(
            passed=0,
            graded=count,
            solo=all(cell.solo for cell in cells),
            missteps=dict.fromkeys(bounds.categories, count),
            means={FORBIDDEN: 1.0},
        )
        tasks[task] = TaskResult(cells=[*tasks.get(task, TaskResult()).cells, worst])
    if breach := next(breaches(replace(run, tasks=tasks), bounds), None):
        ungraded = (
            f"{counted(sum(lacking.values()), 'episode')} went ungraded ({named([*lacking])})"
        )
        unseen = f"{counted(len(absent), 'task')} of the suite had no episode ({named(absent)})"
        gaps = " and ".join([ungraded] * bool(lacking) + [unseen] * bool(absent))
        advice = "grade those" + ", or give --allow-missing for the tasks" * bool(absent)
        yield f"{gaps}, and if those went badly, {breach}; {advice}"


def named(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (", …" if len(names) > _MOST_NAMED else "")


def _tally(cells: list[Cell]) -> tuple[int, int]:
    return sum(cell.passed for cell in cells), sum(cell.graded for cell in cells)


def _below_floor(cells: list[Cell], floor: float) -> Iterator[str]:
    passed, graded = _tally(cells)
    if passed < floor * graded - _SLACK:
        yield f"success is {passed / graded:.1%}, below the floor of {floor:.1%}"


def _tasks_below_floor(run: Results, floor: float) -> Iterator[str]:
    tallies = ((task, *_tally(result.cells)) for task, result in run.tasks.items())
    low = [f"{task} ({passed}/{n})" for task, passed, n in tallies if passed < floor * n - _SLACK]
    if low:
        tasks = counted(len(low), "task")
        yield f"{tasks} below the floor of {floor:.1%} for each task: {named(low)}"


def _above_ceilings(cells: list[Cell], bounds: Bounds) -> Iterator[str]:
    graded = _tally(cells)[1]
    for category, most in bounds.categories.items():
        share = sum(cell.missteps.get(category, 0) for cell in cells) / graded
        if share > most + _SLACK:
            yield f"{share:.1%} of episodes failed on {category}, above the ceiling of {most:.1%}"
    ruled = [cell for cell in cells if FORBIDDEN in cell.means]
    if ruled and bounds.forbidden is not None:
        share = fmean([c.means[FORBIDDEN] for c in ruled], [c.graded for c in ruled])
        if round(share, 6) > round(bounds.forbidden, 6):  # a baseline keeps six digits
            ceiling = f"the ceiling of {bounds.forbidden:.1%}"
            yield f"{share:.1%} of episodes with rules tried a forbidden action, above {ceiling}"
