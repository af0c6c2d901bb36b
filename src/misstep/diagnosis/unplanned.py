"""Suspects for a failure that no plan explains, from the state that the calls changed."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from misstep.core.compare import Change
from misstep.core.paths import dotted
from misstep.core.records import Call, Misstep
from misstep.core.values import Json, brief, call_text
from misstep.diagnosis.calls import by_agent, last_event
from misstep.diagnosis.mentions import is_telling
from misstep.grading.basic_checks import state_mismatches
from misstep.grading.evidence import Evidence, Failure


def state_suspects(evidence: Evidence) -> Iterator[Misstep]:
    """For each wrong value: the call that last wrote it, or that wrote to another row instead."""
    for mismatch in state_mismatches(evidence.task.expect["state"], evidence):
        yield (
            _last_writer(mismatch, evidence)
            or _wrong_row(mismatch, evidence)
            or _never_written(mismatch, evidence)
        )


def _last_writer(mismatch: Change, evidence: Evidence) -> Misstep | None:
    for index, call in reversed(evidence.calls.items()):
        if any(not _unlike_keys(change, mismatch) for change in call.changes):
            reason = f"{call_text(call.tool, call.args)} left {mismatch.as_mismatch()}"
            suspect = by_agent(index, "state", "wrong_state", reason)
            return _wrong_argument(index, call, mismatch.after, mismatch.before) or suspect
    return None


def _wrong_row(mismatch: Change, evidence: Evidence) -> Misstep | None:
    """A call that changed the right field of a record which the check does not name."""
    checked = evidence.task.expect["state"]
    for index, call in evidence.calls.items():
        for change in call.changes:
            unlike = _unlike_keys(change, mismatch)
            is_rival = len(unlike) == 1 and dotted(change.path) not in checked
            if is_rival and (suspect := _wrong_argument(index, call, *unlike[0])):
                return suspect
    return None


def _never_written(mismatch: Change, evidence: Evidence) -> Misstep:
    field, wanted = dotted(mismatch.path), brief(mismatch.before)
    reason = f"no call changed {field}, which should be {wanted} and is {brief(mismatch.after)}"
    return by_agent(last_event(evidence), "planning", "missing_call", reason)


def _unlike_keys(change: Change, mismatch: Change) -> list[tuple[Json, Json]]:
    """The places where two paths differ, as far as both go."""
    keys = zip(change.path, mismatch.path, strict=False)
    return [(changed, wanted) for changed, wanted in keys if str(changed) != str(wanted)]


def _wrong_argument(index: int, call: Call, found: Json, wanted: Json) -> Misstep | None:
    """The call's one argument that has the wrong value, if the right one is of the same type."""
    names = [name for name, value in call.args.items() if value == found]
    if len(names) != 1 or type(found) is not type(wanted):
        return None
    name = names[0]
    reason = f"{call.tool} was given {name}={brief(found)}; the task needs {brief(wanted)}"
    suspect = by_agent(index, "arguments", "wrong_value", reason, f"{call.tool}.{name}")
    return replace(suspect, repair={"tool": call.tool, "args": {**call.args, name: wanted}})


def last_resort(failures: Mapping[str, Failure], evidence: Evidence) -> Misstep:
    """The last write to a record that the first failed check names, or else the last step."""
    name, failure = next(iter(failures.items()))
    writes = [index for index, call in evidence.calls.items() if call.changes]
    for index in reversed(writes):
        call = evidence.calls[index]
        path = call.changes[0].path
        if len(path) > 1 and is_telling(path[1]) and str(path[1]) in failure.reason:
            reason = f"after {call_text(call.tool, call.args)}, {name} fails: {failure.reason}"
            return by_agent(index, "state", "wrong_state", reason, call.tool)
    event = writes[-1] if writes and name == "calls" else last_event(evidence)
    return by_agent(event, "state", "failed_check", f"{name}: {failure.reason}")
