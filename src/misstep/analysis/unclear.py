"""Unclear episodes: the bounds that they put on success and on scores.

No verdict or gate rests on the clear episodes alone. Each is worked out with the unclear ones
going well, and going badly, and stands only if the two agree.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from misstep.analysis.results import ConditionResult, RunResults, TaskResult, UnclearTrials
from misstep.analysis.settling import how_to_settle
from misstep.core.summary import FORBIDDEN_RATE, Bounds
from misstep.core.values import counted


def format_bounds(bounds: Bounds) -> str:
    return "between {:.1%} and {:.1%}".format(*bounds)


def score_range(bounds: Bounds) -> str:
    """Return a score as `62% to 81%`, or as one figure if its bounds round alike."""
    return " to ".join(dict.fromkeys(f"{end:.0%}" for end in bounds))


def unclear_statement(path: str, unclear: int, bounds: Bounds | None) -> str:
    """Return one sentence with a run's unclear episodes, its bounds, and what settles them."""
    success = f", so success is {format_bounds(bounds)}" if bounds else ""
    return f"{path} has {counted(unclear, 'unclear episode')}{success}; {how_to_settle(path)}"


def unclear_statement_of(run: RunResults) -> str:
    return unclear_statement(run.path, run.episodes.unclear, success_bounds(run))


def success_bounds(run: RunResults) -> Bounds | None:
    """Return the summary's `success_bounds`. As there, solo episodes count only if all are."""
    low, high = _success(at_worst(run)), _success(at_best(run))
    return None if low is None or high is None else (low, high)


def _success(run: RunResults) -> float | None:
    cells = [cell for cell in run.cells() if not cell.solo] or list(run.cells())
    return sum(c.passed for c in cells) / sum(c.graded for c in cells) if cells else None


def at_best(run: RunResults) -> RunResults:
    """Return the results had every unclear check passed."""
    return _settled(run, True, ())


def at_worst(run: RunResults, categories: Iterable[str] = ()) -> RunResults:
    """Return the results had every unclear check failed, in each of these categories."""
    return _settled(run, False, tuple(categories))


def _settled(run: RunResults, passed: bool, categories: tuple[str, ...]) -> RunResults:
    tasks = {
        name: _settled_task(task, passed, categories) if task.unclear else task
        for name, task in run.tasks.items()
    }
    return replace(run, tasks=tasks)


def _settled_task(task: TaskResult, passed: bool, categories: tuple[str, ...]) -> TaskResult:
    cells, ungraded = {cell.condition: cell for cell in task.cells}, task.ungraded
    for trials in task.unclear:
        clear = cells.get(trials.condition)
        cells[trials.condition] = _settled_cell(clear, trials, passed, categories)
        ungraded -= 0 if clear else trials.episodes
    return replace(task, cells=list(cells.values()), ungraded=ungraded, unclear=[])


def _settled_cell(
    clear: ConditionResult | None, trials: UnclearTrials, passed: bool, categories: tuple[str, ...]
) -> ConditionResult:
    count = trials.episodes
    missteps, means = (dict(clear.missteps), dict(clear.means)) if clear else ({}, {})
    for category in categories:
        missteps[category] = missteps.get(category, 0) + count
    if trials.forbidden:
        means[FORBIDDEN_RATE] = min(trials.forbidden) if passed else max(trials.forbidden)
    return ConditionResult(
        passed=count * passed + (clear.passed if clear else 0),
        graded=count + (clear.graded if clear else 0),
        faults=trials.faults,
        solo=trials.solo,
        unfamiliar=trials.unfamiliar,
        missteps=missteps,
        means=means,
        ungraded=clear.ungraded - count if clear else 0,
    )
