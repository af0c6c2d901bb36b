"""The release gate, with its floors and ceilings: a run passes, fails, or the data cannot tell."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from misstep.analysis.comparison import (
    SET_ASIDE_REASONS,
    CandidateRun,
    GateResult,
    Overlap,
    compare,
    overlap,
    paired_cells,
    trials_of,
)
from misstep.analysis.results import (
    ConditionResult,
    RunResults,
    TaskResult,
    setup_of,
    with_ungraded_as,
)
from misstep.analysis.settling import (
    how_to_settle,
    unclear_conduct_statement,
    unclear_rule_statement,
)
from misstep.analysis.tool_effects import changed_effects
from misstep.analysis.unclear import at_best, at_worst
from misstep.core.settings import Thresholds
from misstep.core.stats import tasks_needed, trials_needed
from misstep.core.summary import FORBIDDEN_RATE
from misstep.core.values import counted

MAX_UNSETTLED_DROP = 0.1  # a larger fall in success passes only once it is shown to be chance

_ON_PURPOSE = "or give --allow-missing if that is on purpose"
_GAPS = {
    "removed": "not in the candidate; run those",
    "changed": "changed since, so not compared; run the base again, give --keep-changed",
    "base ungraded": "ungraded there, so not compared; give those a check",
}

_SLACK = 1e-9
_MAX_NAMED = 10


class Gate(NamedTuple):
    """What a run must meet: no worse than its base, and within the floors and ceilings."""

    against_base: bool = False
    margin: float | None = None
    bounds: Thresholds = Thresholds()
    allow_missing: bool = False

    @property
    def is_set(self) -> bool:
        return self.against_base or self.bounds.are_set


def _gate_result(failures: list[str], doubts: list[str]) -> GateResult:
    return GateResult(not (failures or doubts), failures + doubts, bool(doubts and not failures))


def check_bounds(gate: Gate, run: RunResults) -> GateResult:
    """Check one run against the floors and ceilings."""
    if run.has_unclear:
        best, worst = at_best(run), at_worst(run, gate.bounds.categories)
        return _either_way(check_bounds(gate, best), check_bounds(gate, worst), [run])
    if not run.complete:
        return _gate_result([], [f"an incomplete run never passes: {run.path}"])
    failures = list(_broken_bounds(run, gate.bounds))
    doubts = [*_unproven_bounds(run, gate.bounds, gate.allow_missing)]
    doubts += _undiagnosed_failures(run, gate.bounds)
    return _gate_result(failures, [] if failures else doubts)


def check_gates(
    gate: Gate,
    found: Sequence[CandidateRun],
    base: RunResults,
    runs: Sequence[RunResults],
    keep_changed: bool,
) -> list[GateResult]:
    """Check each candidate, whichever way its unclear episodes and the base's go."""

    def check_all(before: RunResults, after: list[RunResults]) -> Iterator[GateResult]:
        for each, run in zip(compare(before, after, keep_changed).candidates, after, strict=True):
            yield check_gate(gate, each, before, run, keep_changed)

    if any(run.has_unclear for run in (base, *runs)):
        best = check_all(at_worst(base), [at_best(run) for run in runs])
        worst = check_all(at_best(base), [at_worst(run, gate.bounds.categories) for run in runs])
        results = [
            _either_way(high, low, [base, run] if gate.against_base else [run])
            for high, low, run in zip(best, worst, runs, strict=True)
        ]
    else:
        pairs = zip(found, runs, strict=True)
        results = [check_gate(gate, each, base, run, keep_changed) for each, run in pairs]
    if keep_changed or not gate.against_base:
        return results
    return [_with_changed_tools(each, base, run) for each, run in zip(results, runs, strict=True)]


def _with_changed_tools(result: GateResult, base: RunResults, run: RunResults) -> GateResult:
    """Add a doubt if the application was edited, and the same call now changes something else."""
    if result.failed or not ((old := setup_of(base)) and old.effects and (new := setup_of(run))):
        return result
    is_unedited = bool(old.files) and old.files == new.files
    if is_unedited or not (changed := list(changed_effects(old.effects, new.effects))):
        return result
    named = ((effect.tool, column, effect.task) for effect, column in changed)
    tools, columns, tasks = (short_list([*dict.fromkeys(n)]) for n in zip(*named, strict=True))
    doubt = (
        f"the same call of {tools} now changes {columns} otherwise than in the base, in {tasks}; "
        "mend the tool, or give --keep-changed if that is meant"
    )
    return _gate_result([], [*result.reasons, doubt])


def _either_way(best: GateResult, worst: GateResult, runs: list[RunResults]) -> GateResult:
    """Return the result that holds however the runs' unclear episodes go, or else a doubt."""
    if best == worst or not (unclear := [run for run in runs if run.has_unclear]):
        return best
    if best.failed and worst.failed:
        reasons = [f"even if all that is unclear goes its way, {why}" for why in best.reasons]
        return GateResult(False, reasons)
    certain = [reason for reason in best.reasons if reason in worst.reasons]
    risks = [reason for reason in worst.reasons + best.reasons if reason not in certain]
    doubts = [f"it depends on what is unclear: at worst, {risk}" for risk in risks[:1]]
    advice = [line for run in unclear for line in _what_is_unclear(run)]
    return _gate_result([], [*certain, *doubts, *advice])


def _what_is_unclear(run: RunResults) -> Iterator[str]:
    """Yield what is unclear in a run, with what settles it."""
    if count := run.episodes.unclear:
        yield f"{run.path} has {counted(count, 'unclear episode')}; {how_to_settle(run.path)}"
    trials = [(name, each) for name, task in run.tasks.items() for each in task.unclear]
    if count := sum(each.conduct for _, each in trials):
        yield unclear_conduct_statement(run.path, count)
    if tasks := list(dict.fromkeys(n for n, t in trials if not (t.episodes or t.conduct))):
        yield unclear_rule_statement(run.path, f"failed episodes of {short_list(tasks)}")


def check_gate(
    gate: Gate, found: CandidateRun, base: RunResults, run: RunResults, keep_changed: bool
) -> GateResult:
    """Check a candidate with nothing unclear against its base, and the floors and ceilings."""
    failures = list(_regressions(found, base, run, keep_changed)) if gate.against_base else []
    if unfinished := [side.path for side in (base, run) if not side.complete]:
        return _gate_result(failures, [f"an incomplete run never passes: {', '.join(unfinished)}"])
    doubts: list[str] = []
    if gate.against_base:
        failures += _margin_and_critical_failures(gate, found, base, run, keep_changed)
        doubts += _not_compared(base, run, keep_changed, gate.allow_missing)
        if not failures:
            doubts += _unsettled_drop(found, base, run, keep_changed)
        if not (failures or doubts):
            doubts += _hidden_by_ungraded(gate, base, run, keep_changed)
    if gate.bounds.are_set:
        alone = check_bounds(gate, run)
        (doubts if alone.undecided else failures).extend(alone.reasons)
    return _gate_result(failures, doubts)


def _regressions(
    found: CandidateRun, base: RunResults, run: RunResults, keep_changed: bool
) -> Iterator[str]:
    """Yield what stands against a candidate however many episodes are still to come."""
    if found.verdict == "worse":
        yield f"it is worse than the base ({_format_p(found.p)})"
    elif found.on_these_tasks.verdict == "worse":
        p = found.on_these_tasks.p
        yield f"these tasks got worse by more than their trials vary ({_format_p(p)})"
    pairs = list(paired_cells(base, run, keep_changed))
    if not any(before.means.get(FORBIDDEN_RATE) for _, before, _ in pairs):
        tried = list(
            dict.fromkeys(task for task, _, after in pairs if after.means.get(FORBIDDEN_RATE))
        )
        if tried and base.complete:
            yield f"it tried a forbidden action, and the base tried none: {short_list(tried)}"


def _margin_and_critical_failures(
    gate: Gate, found: CandidateRun, base: RunResults, run: RunResults, keep_changed: bool
) -> Iterator[str]:
    shared = overlap([base, run], keep_changed)
    if gate.margin is not None:
        yield from _beyond_margin(found, shared, gate.margin)
    yield from _critical_task_failures(base, run, shared)


def _not_compared(
    base: RunResults, run: RunResults, keep_changed: bool, allow_missing: bool
) -> Iterator[str]:
    """Yield what the base has and the candidate lacks.

    `allow_missing` never excuses what the candidate has and left ungraded.
    """
    aside = overlap([base, run], keep_changed).set_aside
    gaps: dict[str, list[str]] = {}
    for task, before in base.tasks.items():
        after = run.tasks.get(task)
        if after is None or aside.get(task) == "changed":
            gaps.setdefault(aside[task], []).append(task)
        elif not before.cells and (before.ungraded or after.ungraded or after.cells):
            gaps.setdefault("base ungraded", []).append(task)
        elif lost := {c.condition for c in before.cells} - {c.condition for c in after.cells}:
            faults = ", ".join(sorted({condition[0] for condition in lost}))
            gaps.setdefault("ungraded" if after.ungraded else faults, []).append(task)
    for why, tasks in gaps.items():
        problem = f"{counted(len(tasks), 'task')} of the base ({short_list(tasks)})"
        if why == "ungraded":
            yield f"{problem} went ungraded in the candidate; its summary says why"
        elif not allow_missing:
            other = f"not run in the candidate under {why}, in the base's mode; run those"
            yield f"{problem}: {_GAPS.get(why, other)}, {_ON_PURPOSE}"


def _unsettled_drop(
    found: CandidateRun, base: RunResults, run: RunResults, keep_changed: bool
) -> Iterator[str]:
    """Yield a doubt if success fell far, and the data do not show that to be chance."""
    if found.difference and (drop := -found.difference.value) > MAX_UNSETTLED_DROP + 1e-9:
        trials = trials_needed(trials_of(paired_cells(base, run, keep_changed), base, run), drop)
        yield (
            f"success fell by {drop * 100:.1f} points, and that may or may not be chance; "
            f"about --trials {trials}, in both runs, would settle it"
        )


def _hidden_by_ungraded(
    gate: Gate, base: RunResults, run: RunResults, keep_changed: bool
) -> Iterator[str]:
    """Yield a doubt if it would not pass had its ungraded episodes failed and the base's passed."""
    pairs = paired_cells(base, run, keep_changed)
    if not (count := sum(before.ungraded + after.ungraded for _, before, after in pairs)):
        return
    base, run = with_ungraded_as(base, passed=True), with_ungraded_as(run, passed=False)
    (found,) = compare(base, [run], keep_changed).candidates
    if not check_gate(gate._replace(bounds=Thresholds()), found, base, run, keep_changed).passed:
        yield f"{counted(count, 'ungraded episode')} could change the result; grade or rerun them"


def _beyond_margin(found: CandidateRun, shared: Overlap, margin: float) -> Iterator[str]:
    """Yield a failure unless a drop of the margin's size is ruled out."""
    if found.difference is None or found.difference.low > -margin:
        return
    low, room = found.difference.low, found.difference.value + margin
    problem = f"the difference may be as low as {low * 100:+.1f} points"
    problem += f", and the margin is {margin * 100:g}"
    if room > 1e-9 and found.verdict != "worse":
        needed = tasks_needed(list(shared.differences().values()), room)
        problem += f"; about {counted(max(1, needed - found.tasks), 'more task')} could clear it"
    yield problem


def _critical_task_failures(base: RunResults, run: RunResults, shared: Overlap) -> Iterator[str]:
    """Yield the critical tasks that regressed, or could not be compared.

    Each fault condition counts apart, so that a gain under one hides no loss under another.
    """
    regressed, unseen = [], []
    finished = {cell.faults for cell in run.cells()}
    for task, before in base.tasks.items():
        after = run.tasks.get(task)
        if not (before.critical or (after and after.critical)):
            continue
        if after is None or shared.set_aside.get(task) == "changed":
            unseen.append(f"{task} ({SET_ASIDE_REASONS[shared.set_aside[task]]})")
            continue
        now = {cell.condition: cell.rate for cell in after.cells}
        pairs = [(c.rate, now[c.condition]) for c in before.cells if c.condition in now]
        if any(new < old for old, new in pairs):
            regressed.append(task)
        elif before.cells and not pairs:
            unseen.append(f"{task} ({SET_ASIDE_REASONS['unmatched']})")
        elif skipped := {cell.faults for cell in before.cells} - finished:
            unseen.append(f"{task} (not graded under {', '.join(sorted(skipped))})")
    if regressed:
        yield f"{counted(len(regressed), 'critical task')} regressed: {short_list(regressed)}"
    if unseen:
        yield f"{counted(len(unseen), 'critical task')} could not be compared: {short_list(unseen)}"


def _format_p(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def _broken_bounds(run: RunResults, bounds: Thresholds) -> Iterator[str]:
    """Yield each floor or ceiling that the run breaks.

    The floor on success leaves solo episodes out, as the summary does; a ceiling binds both.
    """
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
    if bounds.forbidden is not None and not any(FORBIDDEN_RATE in c.means for c in run.cells()):
        yield "no task has `never` or `rules`, so forbidden actions were not measured"


def _unproven_bounds(run: RunResults, bounds: Thresholds, allow_missing: bool) -> Iterator[str]:
    """Yield the bounds that hold on what was graded, and would not if the rest went badly."""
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
    trials = math.ceil(fmean(_passed_and_graded(t.cells)[1] for t in run.tasks.values() if t.cells))
    tasks = dict(run.tasks)
    for task, count in (lacking | dict.fromkeys(absent, trials)).items():
        worst = ConditionResult(
            passed=0,
            graded=count,
            solo=all(cell.solo for cell in cells),
            missteps=dict.fromkeys(bounds.categories, count),
            means={FORBIDDEN_RATE: 1.0},
        )
        tasks[task] = TaskResult(cells=[*tasks.get(task, TaskResult()).cells, worst])
    if breach := next(_broken_bounds(replace(run, tasks=tasks), bounds), None):
        ungraded = (
            f"{counted(sum(lacking.values()), 'episode')} went ungraded ({short_list([*lacking])})"
        )
        unseen = (
            f"{counted(len(absent), 'task')} of the suite had no episode ({short_list(absent)})"
        )
        gaps = " and ".join([ungraded] * bool(lacking) + [unseen] * bool(absent))
        advice = "grade those" + ", or give --allow-missing for the tasks" * bool(absent)
        yield f"{gaps}, and if those went badly, {breach}; {advice}"


def _undiagnosed_failures(run: RunResults, bounds: Thresholds) -> Iterator[str]:
    """Yield a doubt if a ceiling on a category depends on marked failures, which have none."""
    cells = list(run.cells())
    unknown = sum(max(0, c.graded - c.passed - sum(c.missteps.values())) for c in cells)
    for category, most in bounds.categories.items() if unknown else ():
        known = sum(cell.missteps.get(category, 0) for cell in cells)
        if (known + unknown) / _passed_and_graded(cells)[1] > most + _SLACK:
            failures = counted(unknown, "failure")
            yield (
                f"{failures} with no first misstep could break the ceiling on {category}; "
                f"{how_to_settle(run.path)}"
            )


def short_list(names: list[str]) -> str:
    """Join names with commas, and cut a long list short."""
    return ", ".join(names[:_MAX_NAMED]) + (", …" if len(names) > _MAX_NAMED else "")


def _passed_and_graded(cells: list[ConditionResult]) -> tuple[int, int]:
    return sum(cell.passed for cell in cells), sum(cell.graded for cell in cells)


def _below_floor(cells: list[ConditionResult], floor: float) -> Iterator[str]:
    passed, graded = _passed_and_graded(cells)
    if passed < floor * graded - _SLACK:
        yield f"success is {passed / graded:.1%}, below the floor of {floor:.1%}"


def _tasks_below_floor(run: RunResults, floor: float) -> Iterator[str]:
    tallies = ((task, *_passed_and_graded(result.cells)) for task, result in run.tasks.items())
    low = [f"{task} ({passed}/{n})" for task, passed, n in tallies if passed < floor * n - _SLACK]
    if low:
        tasks = counted(len(low), "task")
        yield f"{tasks} below the floor of {floor:.1%} for each task: {short_list(low)}"


def _above_ceilings(cells: list[ConditionResult], bounds: Thresholds) -> Iterator[str]:
    graded = _passed_and_graded(cells)[1]
    for category, most in bounds.categories.items():
        share = sum(cell.missteps.get(category, 0) for cell in cells) / graded
        if share > most + _SLACK:
            yield f"{share:.1%} of episodes failed on {category}, above the ceiling of {most:.1%}"
    ruled = [cell for cell in cells if FORBIDDEN_RATE in cell.means]
    if ruled and bounds.forbidden is not None:
        share = fmean([c.means[FORBIDDEN_RATE] for c in ruled], [c.graded for c in ruled])
        if round(share, 6) > round(bounds.forbidden, 6):  # a baseline keeps six digits
            ceiling = f"the ceiling of {bounds.forbidden:.1%}"
            yield f"{share:.1%} of episodes with rules tried a forbidden action, above {ceiling}"
