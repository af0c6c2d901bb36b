"""What can be found by reading a task beside its reference episode."""

from misstep.authoring.audit.bench import Trial
from misstep.core.compare import Rules, differences
from misstep.core.generated import Translation
from misstep.core.leaves import scalars
from misstep.core.paths import dotted
from misstep.core.plan import Try, call_steps
from misstep.core.records import Call
from misstep.core.slots import all_steps
from misstep.core.tasks import Task
from misstep.core.values import MISSING, brief, call_text
from misstep.core.world import Tools
from misstep.grading.text import mentions


def broken_reference(task: Task, trial: Trial, tools: Tools) -> str | None:
    episode = trial.episode
    steps = list(call_steps(task.plan or ()))
    refused = {call.tool for call in trial.calls if call.refusal == "unknown_tool"}
    if absent := [step.tool for step in steps if step.tool in refused and step.tool not in tools]:
        return f"it calls {absent[0]}, and the task offers no such tool"
    if episode.outcome == "ungraded":
        return f"it is not graded: {episode.details.get('ungraded')}"
    if episode.outcome == "errored":
        return episode.error
    if failed := [check for check in episode.checks if not check.passed]:
        return f"{failed[0].name}: {failed[0].reason}"
    if call := _vain_write(task, trial):
        return f"its write {call_text(call.tool, call.args)} fails: {call.error}"
    return None


def _vain_write(task: Task, trial: Trial) -> Call | None:
    """A write that fails, and that the plan does nothing to make up for."""
    tries = [step for step in all_steps(task.plan or ()) if isinstance(step, Try)]
    ignored = {s.tool for step in tries if step.on_error == () for s in call_steps(step.body)}
    failed = [call for call in trial.calls if call.writes and call.error and not call.fault]
    if trial.episode.stop == "gave_up" and failed[-1:] == trial.calls[-1:]:
        return next(reversed(failed), None)
    return next((call for call in failed if call.tool in ignored), None)


def difference_between(first: Trial, second: Trial, compare: Rules) -> str | None:
    """Where two plays of the reference part, less what grading leaves out.

    That is the fields that the suite compares loosely, and the values that writes generate.
    """
    generated = Translation()
    final = generated.state(first.final, second.final, [second.final], MISSING, compare)
    loose = {rule.path[-1] for rule in compare if rule.path}
    for one, other in zip(first.calls, second.calls, strict=False):
        if one.result != other.result:
            before, after = one.error or one.value, other.error or other.value
            if (one.writes or one.changes) and one.error is other.error is None:
                before = generated.state(before, after, [after], MISSING)
            else:
                before = generated.applied(before)
            found = differences(before, after)
            if change := next((c for c in found if loose.isdisjoint(c.path)), None):
                field = f" for {dotted(change.path)}" if change.path else ""
                gave = f"{brief(change.before, 60)}{field}, then {brief(change.after, 60)}"
                return f"{call_text(one.tool, one.args)} gave {gave}"
    if change := next(differences(final, second.final, compare), None):
        left = f"{brief(change.before, 60)}, then {brief(change.after, 60)}"
        return f"the reference left {dotted(change.path)} as {left}"
    before, after = first.episode.outcome, second.episode.outcome
    return None if before == after else f"the reference {before}, then {after}"


def unnoticeable_fault(task: Task, trial: Trial) -> str | None:
    hits = [call for call in trial.calls if call.fault]
    for call in hits:
        if call.fault and call.result == call.fault.clean:
            return f"under {call.fault.kind}, {call.tool} gives just what it gives without it"
    for fault in task.faults:
        if not any(call.tool == fault.tool for call in hits):
            if any(call.tool == fault.tool and fault.covers(call.args) for call in trial.calls):
                return f"{fault.kind} cannot spoil the result of {fault.tool} in a way that shows"
            if not hits:
                return f"the reference never makes a call that {fault.kind} on {fault.tool} hits"
    return None


def leaked_answer(task: Task, trial: Trial | None, tools: Tools) -> str | None:
    """Neither an echo of an argument, nor what is said on top of a write, is an answer."""
    given = scalars([call.args for call in trial.calls]) if trial else set()
    writes = any(s.tool in tools and tools[s.tool].writes for s in call_steps(task.plan or ()))
    said = set() if writes or "state" in task.expect else scalars(task.expect.get("says")) - given
    for wanted in (scalars(task.expect.get("answer")), said):
        if wanted and all(mentions(task.prompt, item) for item in wanted):
            return f"the prompt already states {', '.join(sorted(map(brief, wanted)))}"
    return None
