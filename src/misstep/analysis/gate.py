"""Whether a candidate may ship: it fails, it passes, or the data cannot tell."""

from collections.abc import Iterator
from typing import NamedTuple

from misstep.analysis.comparison import Candidate, GateResult, compare
from misstep.analysis.floors import breaches, named, unproven
from misstep.analysis.overlap import REASONS, Overlap, overlap, paired_cells, trials_of
from misstep.analysis.results import FORBIDDEN, Results, with_ungraded_as
from misstep.core.bounds import Bounds
from misstep.core.paired import tasks_needed
from misstep.core.values import counted
from misstep.core.within_tasks import trials_needed

MAX_UNSETTLED_DROP = 0.1  # a larger fall in success passes only once it is shown to be chance

_ON_PURPOSE = "or give --allow-missing if that is on purpose"
_GAPS = {
    "removed": "not in the candidate; run those",
    "changed": "changed since, so not compared; run the base again, give --keep-changed",
    "base ungraded": "ungraded there, so not compared; give those a check",
}


class Gate(NamedTuple):
    against_base: bool = False
    margin: float | None = None
    bounds: Bounds = Bounds()
    allow_missing: bool = False

    @property
    def is_set(self) -> bool:
        return self.against_base or self.bounds.are_set


def _result(failures: list[str], doubts: list[str]) -> GateResult:
    return GateResult(not (failures or doubts), failures + doubts, bool(doubts and not failures))


def judge_alone(gate: Gate, run: Results) -> GateResult:
    """A run against the floors and ceilings."""
    if not run.complete:
        return _result([], [f"an incomplete run never passes: {run.path}"])
    failures = list(breaches(run, gate.bounds))
    return _result(
        failures, [] if failures else list(unproven(run, gate.bounds, gate.allow_missing))
    )


def judge(
    gate: Gate, found: Candidate, base: Results, run: Results, keep_changed: bool
) -> GateResult:
    """A candidate against its base, and against the floors and ceilings."""
    failures = list(_regressions(found, base, run, keep_changed)) if gate.against_base else []
    if unfinished := [side.path for side in (base, run) if not side.complete]:
        return _result(failures, [f"an incomplete run never passes: {', '.join(unfinished)}"])
    doubts: list[str] = []
    if gate.against_base:
        failures += _by_what_was_seen(gate, found, base, run, keep_changed)
        doubts += _not_compared(base, run, keep_changed, gate.allow_missing)
        if not failures:
            doubts += _unsettled_drop(found, base, run, keep_changed)
        if not (failures or doubts):
            doubts += _hidden_by_ungraded(gate, base, run, keep_changed)
    if gate.bounds.are_set:
        alone = judge_alone(gate, run)
        (doubts if alone.undecided else failures).extend(alone.reasons)
    return _result(failures, doubts)


def _regressions(
    found: Candidate, base: Results, run: Results, keep_changed: bool
) -> Iterator[str]:
    """What stands against a candidate however many episodes are still to come."""
    if found.verdict == "worse":
        yield f"it is worse than the base ({_p_text(found.p)})"
    elif found.on_these_tasks.verdict == "worse":
        p = found.on_these_tasks.p
        yield f"these tasks got worse by more than their trials vary ({_p_text(p)})"
    pairs = list(paired_cells(base, run, keep_changed))
    if not any(before.means.get(FORBIDDEN) for _, before, _ in pairs):
        tried = list(dict.fromkeys(task for task, _, after in pairs if after.means.get(FORBIDDEN)))
        if tried and base.complete:
            yield f"it tried a forbidden action, and the base tried none: {named(tried)}"


def _by_what_was_seen(
    gate: Gate, found: Candidate, base: Results, run: Results, keep_changed: bool
) -> Iterator[str]:
    shared = overlap([base, run], keep_changed)
    if gate.margin is not None:
        yield from _beyond_margin(found, shared, gate.margin)
    yield from _critical(base, run, shared)


def _not_compared(
    base: Results, run: Results, keep_changed: bool, allow_missing: bool
) -> Iterator[str]:
    """What the base has and the candidate lacks. What it has and left ungraded is never excused."""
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
        problem = f"{counted(len(tasks), 'task')} of the base ({named(tasks)})"
        if why == "ungraded":
            yield f"{problem} went ungraded in the candidate; its summary says why"
        elif not allow_missing:
            other = f"not run in the candidate under {why}, in the base's mode; run those"
            yield f"{problem}: {_GAPS.get(why, other)}, {_ON_PURPOSE}"


def _unsettled_drop(
    found: Candidate, base: Results, run: Results, keep_changed: bool
) -> Iterator[str]:
    if found.difference and (drop := -found.difference.value) > MAX_UNSETTLED_DROP + 1e-9:
        trials = trials_needed(trials_of(paired_cells(base, run, keep_changed)), drop)
        yield (
            f"success fell by {drop * 100:.1f} points, and that may or may not be chance; "
            f"about --trials {trials}, in both runs, would settle it"
        )


def _hidden_by_ungraded(
    gate: Gate, base: Results, run: Results, keep_changed: bool
) -> Iterator[str]:
    """Whether it would still pass, had its ungraded episodes failed and the base's passed."""
    pairs = paired_cells(base, run, keep_changed)
    if not (count := sum(before.ungraded + after.ungraded for _, before, after in pairs)):
        return
    base, run = with_ungraded_as(base, passed=True), with_ungraded_as(run, passed=False)
    (found,) = compare(base, [run], keep_changed).candidates
    if not judge(gate._replace(bounds=Bounds()), found, base, run, keep_changed).passed:
        yield f"{counted(count, 'ungraded episode')} could change the result; grade or rerun them"


def _beyond_margin(found: Candidate, shared: Overlap, margin: float) -> Iterator[str]:
    if found.difference is None or found.difference.low > -margin:
        return
    low, room = found.difference.low, found.difference.value + margin
    problem = f"the difference may be as low as {low * 100:+.1f} points"
    problem += f", and the margin is {margin * 100:g}"
    if room > 1e-9 and found.verdict != "worse":
        needed = tasks_needed(list(shared.differences().values()), room)
        problem += f"; about {counted(max(1, needed - found.tasks), 'more task')} could clear it"
    yield problem


def _critical(base: Results, run: Results, shared: Overlap) -> Iterator[str]:
    """Each fault condition counts apart, so that a gain under one hides no loss under another."""
    regressed, unseen = [], []
    played = {cell.faults for cell in run.cells()}
    for task, before in base.tasks.items():
        after = run.tasks.get(task)
        if not (before.critical or (after and after.critical)):
            continue
        if after is None or shared.set_aside.get(task) == "changed":
            unseen.append(f"{task} ({REASONS[shared.set_aside[task]]})")
            continue
        now = {cell.condition: cell.rate for cell in after.cells}
        pairs = [(c.rate, now[c.condition]) for c in before.cells if c.condition in now]
        if any(new < old for old, new in pairs):
            regressed.append(task)
        elif before.cells and not pairs:
            unseen.append(f"{task} ({REASONS['unmatched']})")
        elif skipped := {cell.faults for cell in before.cells} - played:
            unseen.append(f"{task} (not graded under {', '.join(sorted(skipped))})")
    if regressed:
        yield f"{counted(len(regressed), 'critical task')} regressed: {named(regressed)}"
    if unseen:
        yield f"{counted(len(unseen), 'critical task')} could not be compared: {named(unseen)}"


def _p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"
