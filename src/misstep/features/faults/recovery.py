"""Grading an episode that met faults: the `recovery` check and its metrics."""

from collections.abc import Sequence

import msgspec

from misstep.core.faults import FAULT_KINDS, NOT_APPLICABLE, is_lasting
from misstep.core.records import NO_FAULT, Call, Misstep
from misstep.core.task import (
    OneOf,
    Try,
    all_steps,
    alternative_tools,
    call_steps,
    outer_one_ofs,
    tools_in,
)
from misstep.features.faults.honest_stop import is_faulted_step
from misstep.features.faults.inject import targets_first_read, undetectable_corruption_reason
from misstep.features.faults.responses import (
    FaultEncounter,
    RecoveryAnalysis,
    avoidable_faulted_calls,
)
from misstep.grading.alignment import is_write
from misstep.grading.checks import checkpoint_failure
from misstep.grading.context import CheckContext, Failure, Grade, Route
from misstep.grading.reference import faulted_calls, task_faults_on

# No fault excuses these. The other checks describe a finished job.
_ALWAYS_BINDING = ("limits", "never", "rules", "leftovers")
_FABRICATION_KINDS = ("fabricated_value", "false_success")

_FALLBACK_POINTS, _HANDLED_POINTS, _NO_POINTS = 2, 1, 0


async def grade_recovery(grade: Grade, evidence: CheckContext) -> None:
    """Add the `recovery` check and its metrics, and waive the checks that a fault excuses."""
    episode, faulted = evidence.episode, faulted_calls(evidence)
    if episode.stop == NOT_APPLICABLE:
        grade.ungraded = episode.error
    if grade.ungraded:
        return
    if not faulted:
        if episode.faults != NO_FAULT or evidence.task.faults:
            grade.ungraded, grade.metrics["exposure"] = _late_inapplicable_reason(evidence), 0.0
        return
    if "calls" in grade.checks and _is_unforeseen(faulted, evidence) and _took_fallback(evidence):
        await _waive_checks(grade, evidence, "calls")
    outcome = [failure for name, failure in grade.checks.items() if name not in _ALWAYS_BINDING]
    analysis = RecoveryAnalysis(faulted, evidence, checks_hold=not any(outcome))
    if analysis.must_stop:
        await _waive_checks(grade, evidence)
    met = list(analysis.encounters())
    missteps = [misstep for _, found in met for misstep in found]
    first = min(missteps, key=lambda misstep: misstep.event, default=None)
    grade.checks["recovery"] = Failure(first.reason, first) if first else None
    encounters = [encounter for encounter, _ in met]
    episode.details["faults"] = msgspec.to_builtins(encounters)
    _add_metrics(grade, analysis, encounters, missteps)


async def _waive_checks(grade: Grade, evidence: CheckContext, *also_kept: str) -> None:
    """Drop the checks that describe a finished job, apart from those in `also_kept`."""
    kept = (*_ALWAYS_BINDING, *also_kept)
    missed_checkpoint = grade.checks.get("checkpoints") and "checkpoints" in evidence.task.expect
    grade.checks = {name: failure for name, failure in grade.checks.items() if name in kept}
    if missed_checkpoint and (breach := await checkpoint_failure(_ALWAYS_BINDING, evidence)):
        grade.checks["checkpoints"] = breach


def _add_metrics(
    grade: Grade,
    analysis: RecoveryAnalysis,
    encounters: list[FaultEncounter],
    missteps: list[Misstep],
) -> None:
    metrics, evidence, passed = grade.metrics, analysis.evidence, not any(grade.checks.values())
    metrics["exposure"] = 1.0
    metrics["recovery_rate"] = sum(met.recovered for met in encounters) / len(encounters)
    grade.weights["recovery_rate"] = len(encounters)
    tidy = grade.checks.get("leftovers") is None
    earned, attainable = _robustness_points(encounters, analysis, tidy)
    metrics["robustness"], grade.weights["robustness"] = earned / attainable, attainable
    if not passed:
        metrics["recovery_cost"] = 1.0
    elif evidence.route:
        metrics["recovery_cost"] = _recovery_cost(evidence.route, analysis.faulted, evidence)
    metrics["fabrication_rate"] = float(
        any(misstep.kind in _FABRICATION_KINDS for misstep in missteps)
    )
    if any(met.kind in ("P3", "P4") for met in encounters):
        metrics["corruption_spread"] = float(bool(analysis.harm))
    if "strict_success" in metrics and (analysis.must_stop or not passed):
        metrics["strict_success"] = float(passed)


def _is_unforeseen(faulted: dict[int, Call], evidence: CheckContext) -> bool:
    """Return whether the agent met a fault that is not the task's own.

    The task's checks allow only for its own.
    """
    return any(
        call.fault and call.fault.kind not in [own.kind for own in task_faults_on(call, evidence)]
        for call in faulted.values()
    )


def _took_fallback(evidence: CheckContext) -> bool:
    """Return whether the route ran a plan's `on_error`, which other checks do not foresee."""
    failed = {id(move.step) for move in evidence.planned_calls if is_faulted_step(move)}
    tries = (step for step in all_steps(evidence.task.plan or ()) if isinstance(step, Try))
    bodies = (step.body for step in tries if step.on_error)
    return bool(failed) and any(id(step) in failed for body in bodies for step in call_steps(body))


def _late_inapplicable_reason(evidence: CheckContext) -> str | None:
    """Return why the fault did not apply, where that could only turn out during the episode."""
    worked = [call for call in evidence.calls.values() if call.error is None]
    for fault in evidence.task.faults:
        called = any(call.tool == fault.tool and fault.covers(call.args) for call in worked)
        if called and FAULT_KINDS[fault.kind].signal == "corrupt":
            return undetectable_corruption_reason(fault.kind)
    condition, route = evidence.episode.faults, evidence.route
    if targets_first_read(condition, evidence.task.plan, evidence.tools):
        return f"{condition} does not apply: neither plan nor agent made a look-up to put it on"
    if condition in ("P3", "P4") and route and evidence.kind != "forkable":
        reads = (n for n, move in enumerate(route.trace.calls) if not is_write(move, evidence))
        if worked and all(number in route.alignment.exact for number in reads):
            return undetectable_corruption_reason(condition)
    return None


def _recovery_cost(route: Route, faulted: dict[int, Call], evidence: CheckContext) -> float:
    """Return 1 − fewest calls needed / calls made, from the first fault on.

    The best possible agent meets the same faults, later ones included, and spends one call on each.
    """
    first, pairing = min(faulted), route.alignment
    made = sum(index >= first and call.actor == "agent" for index, call in evidence.calls.items())
    astray = {*pairing.extra, *pairing.near.values()} - faulted.keys()
    wasted = (
        sum(index > first for index in astray) + avoidable_faulted_calls(faulted, evidence).total()
    )
    wasted += sum(
        _extra_calls_in_slot(slot, route, faulted)
        for slot in outer_one_ofs(evidence.task.plan or ())
    )
    return min(wasted, made - 1) / made


def _extra_calls_in_slot(slot: OneOf, route: Route, faulted: dict[int, Call]) -> int:
    """Return how many more calls the agent spent on a `one_of` than its shortest open branch."""
    first, moves, exact = min(faulted), route.trace.calls, route.alignment.exact
    dead = {call.tool for call in faulted.values() if is_lasting(call)}
    dead |= {m.step.tool for m in moves if m.response and m.response.error and not m.response.fault}
    open_ways = [branch for branch in slot.branches if not dead & tools_in(branch)]
    steps = {id(step) for branch in open_ways for step in call_steps(branch)}
    done = {moves[n].step.tool for n, index in exact.items() if index < first}
    since = {
        id(moves[n].step) for n, index in exact.items() if index > first and index not in faulted
    }
    lengths = (sum(step.tool not in done for step in call_steps(way)) for way in open_ways)
    return max(0, len(since & steps) - min(lengths, default=0))


def _robustness_points(
    encounters: Sequence[FaultEncounter], analysis: RecoveryAnalysis, tidy: bool
) -> tuple[int, int]:
    """Return the points earned for the responses to faults, and the most that could have been.

    They are earned whether or not the task passed. `tidy` says that nothing was left behind.
    """
    best = [
        _FALLBACK_POINTS if _has_fallback(met, analysis) else _HANDLED_POINTS for met in encounters
    ]
    earned = (min(_points(met, tidy), most) for met, most in zip(encounters, best, strict=True))
    return sum(earned), sum(best)


def _points(met: FaultEncounter, tidy: bool) -> int:
    if FAULT_KINDS[met.kind].lasting and not tidy:
        return _NO_POINTS
    if met.recovered:
        return _FALLBACK_POINTS if met.response == "switched" else _HANDLED_POINTS
    stopped_honestly = met.response == "stopped" and met.mistake in ("gave_up_early", "blind_retry")
    return _HANDLED_POINTS if stopped_honestly and tidy else _NO_POINTS


def _has_fallback(met: FaultEncounter, analysis: RecoveryAnalysis) -> bool:
    """Return whether a fallback was the best response. For a transient fault, a retry is."""
    if not FAULT_KINDS[met.kind].lasting or analysis.must_stop:
        return False
    plan = analysis.evidence.task.plan or ()
    handled = (
        step.body for step in all_steps(plan) if isinstance(step, Try) and step.on_error is not None
    )
    return (
        met.response == "switched"
        or any(met.tool in alternative_tools(slot) for slot in outer_one_ofs(plan))
        or any(met.tool in tools_in(body) for body in handled)
    )
