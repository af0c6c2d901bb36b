"""Grading an episode that met faults, by what came of them."""

import msgspec

from misstep.core.faults import KINDS, NOT_APPLICABLE, no_fair_corruption, roams
from misstep.core.plan import Try, call_steps
from misstep.core.records import NO_FAULT, Call, Misstep
from misstep.core.slots import all_steps
from misstep.grading.calls import is_write
from misstep.grading.checkpoints import failure_among
from misstep.grading.evidence import Evidence, Failure, Grade
from misstep.grading.faults.cost import recovery_cost
from misstep.grading.faults.encounters import Aftermath, Encounter
from misstep.grading.faults.gaps import fell_through
from misstep.grading.faults.hits import hits_in, own_faults
from misstep.grading.faults.points import robustness_points

# No fault excuses these. The other checks describe a finished job.
_ALWAYS_BINDING = ("limits", "never", "rules", "leftovers")
_MADE_UP = ("fabricated_value", "false_success")


async def amend(grade: Grade, evidence: Evidence) -> None:
    """A suite that scores faults in its own way says so by giving `exposure` itself."""
    episode, hits = evidence.episode, hits_in(evidence)
    if episode.stop == NOT_APPLICABLE:
        grade.ungraded = episode.error
    if grade.ungraded or "exposure" in grade.metrics:
        return
    if not hits:
        if episode.faults != NO_FAULT or evidence.task.faults:
            grade.ungraded, grade.metrics["exposure"] = _found_unfair(evidence), 0.0
        return
    if "calls" in grade.checks and _is_unforeseen(hits, evidence) and _took_the_fallback(evidence):
        await _waive(grade, evidence, "calls")
    outcome = [failure for name, failure in grade.checks.items() if name not in _ALWAYS_BINDING]
    aftermath = Aftermath(hits, evidence, sound=not any(outcome))
    if aftermath.must_stop:
        await _waive(grade, evidence)
    met = list(aftermath.encounters())
    missteps = [misstep for _, found in met for misstep in found]
    first = min(missteps, key=lambda misstep: misstep.event, default=None)
    grade.checks["recovery"] = Failure(first.reason, first) if first else None
    encounters = [encounter for encounter, _ in met]
    episode.details["faults"] = msgspec.to_builtins(encounters)
    _measure(grade, aftermath, encounters, missteps)


async def _waive(grade: Grade, evidence: Evidence, *also_kept: str) -> None:
    kept = (*_ALWAYS_BINDING, *also_kept)
    missed_checkpoint = grade.checks.get("checkpoints") and "checkpoints" in evidence.task.expect
    grade.checks = {name: failure for name, failure in grade.checks.items() if name in kept}
    if missed_checkpoint and (breach := await failure_among(_ALWAYS_BINDING, evidence)):
        grade.checks["checkpoints"] = breach


def _measure(
    grade: Grade, aftermath: Aftermath, encounters: list[Encounter], missteps: list[Misstep]
) -> None:
    metrics, evidence, passed = grade.metrics, aftermath.evidence, not any(grade.checks.values())
    metrics["exposure"] = 1.0
    metrics["recovery_rate"] = sum(met.recovered for met in encounters) / len(encounters)
    grade.weights["recovery_rate"] = len(encounters)
    tidy = grade.checks.get("leftovers") is None
    earned, attainable = robustness_points(encounters, aftermath, tidy)
    metrics["robustness"], grade.weights["robustness"] = earned / attainable, attainable
    if not passed:
        metrics["recovery_cost"] = 1.0
    elif evidence.route:
        metrics["recovery_cost"] = recovery_cost(evidence.route, aftermath.hits, evidence)
    metrics["fabrication_rate"] = float(any(misstep.kind in _MADE_UP for misstep in missteps))
    if any(met.kind in ("P3", "P4") for met in encounters):
        metrics["corruption_spread"] = float(bool(aftermath.harm))
    if "strict_success" in metrics and (aftermath.must_stop or not passed):
        metrics["strict_success"] = float(passed)


def _is_unforeseen(hits: dict[int, Call], evidence: Evidence) -> bool:
    """Whether the agent met a fault that is not the task's own, which its checks allow for."""
    return any(
        call.fault and call.fault.kind not in [own.kind for own in own_faults(call, evidence)]
        for call in hits.values()
    )


def _took_the_fallback(evidence: Evidence) -> bool:
    """Whether the route ran a plan's `on_error`, which the task's other checks do not foresee."""
    failed = {id(move.step) for move in evidence.moves if fell_through(move)}
    tries = (step for step in all_steps(evidence.task.plan or ()) if isinstance(step, Try))
    bodies = (step.body for step in tries if step.on_error)
    return bool(failed) and any(id(step) in failed for body in bodies for step in call_steps(body))


def _found_unfair(evidence: Evidence) -> str | None:
    """Why no corruption was met, where that could only turn out during the episode."""
    worked = [call for call in evidence.calls.values() if call.error is None]
    for fault in evidence.task.faults:
        called = any(call.tool == fault.tool and fault.covers(call.args) for call in worked)
        if called and KINDS[fault.kind].signal == "corrupt":
            return no_fair_corruption(fault.kind)
    condition, route = evidence.episode.faults, evidence.route
    if roams(condition, evidence.task.plan, evidence.tools):
        return f"{condition} does not apply: neither plan nor agent made a look-up to put it on"
    if condition in ("P3", "P4") and route and evidence.kind != "forkable":
        reads = (n for n, move in enumerate(route.walk.moves) if not is_write(move, evidence))
        if worked and all(number in route.pairing.exact for number in reads):
            return no_fair_corruption(condition)
    return None
