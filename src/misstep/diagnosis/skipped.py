"""The step to blame for a call that was never made: whatever the agent did when it was due."""

from collections.abc import Collection

from misstep.core.interpreter import Move
from misstep.core.leaves import scalars
from misstep.core.records import Misstep
from misstep.core.values import call_text
from misstep.core.wording import name_parts
from misstep.diagnosis.calls import attempts, last_event, left_no_trace, spoils
from misstep.grading.calls import is_unbound, is_write
from misstep.grading.evidence import Evidence, Route
from misstep.grading.pairing import following


def missing_call(number: int, taken: Collection[int], route: Route, evidence: Evidence) -> Misstep:
    """`taken` holds the calls that already stand in for other moves."""
    move, tried = route.walk.moves[number], attempts(route)
    tool = move.step.tool
    wanted = tool if is_unbound(move) else call_text(tool, move.args)
    since = max((tried[n] for n in range(number) if n in tried), default=-1)
    later = [tried[n] for n in following(route.walk.moves, number) if tried.get(n, -1) > since]
    until = min(later, default=_last_act(evidence))
    spare = [index for index in route.pairing.extra if index not in taken]
    if not is_write(move, evidence):  # a look-up is of use only before the calls that follow it
        spare = [index for index in spare if since < index <= until]
    if (index := _stand_in(move, spare, route, evidence)) is not None:
        call = evidence.calls[index]
        reason = f"{call_text(call.tool, call.args)} was called; the task needs {wanted}"
        kind = "unknown_tool" if call.refusal == "unknown_tool" else "wrong_tool"
        return Misstep(index, "agent", "tool_selection", kind, reason, tool, call.tool)
    if until in tried.values():
        until = first_try(until, evidence)
        reason = f"{evidence.calls[until].tool} was called without {wanted} before it"
    else:
        reason = f"the agent stopped without {doing(move)} {wanted}"
    return Misstep(until, "agent", "planning", "missing_call", reason, tool, tool)


def doing(move: Move) -> str:
    return "having the user call" if move.step.actor == "user" else "calling"


def first_try(index: int, evidence: Evidence) -> int:
    """Where the agent set about this call, if the tool refused its arguments just before."""
    tool = evidence.calls[index].tool
    while (before := evidence.calls.get(index - 1)) and before.tool == tool and before.refusal:
        index -= 1
    return index


def _last_act(evidence: Evidence) -> int:
    own = (index for index, event in enumerate(evidence.episode.events) if event.actor == "agent")
    return max(own, default=last_event(evidence))


def _stand_in(move: Move, spare: list[int], route: Route, evidence: Evidence) -> int | None:
    """The call made in the move's place: one on the same things, or whose result was used."""
    if move.step.actor != "agent":
        return None
    planned = {other.step.tool for other in route.walk.moves}
    wanted, ranks = scalars(move.args), {}
    for index in spare:
        call = evidence.calls[index]
        is_unknown = call.refusal == "unknown_tool"
        is_other_sort = call.writes != is_write(move, evidence) and not is_unknown
        if call.tool in planned or is_other_sort or left_no_trace(index, evidence):
            continue
        ties = len(wanted & scalars(call.args)) + _was_used(index, route, evidence)
        # Where any route is allowed, a call with no tie to the move is only a detour.
        is_strict = evidence.task.match != "effects" and not _was_answered(index, evidence)
        same_deed = not wanted and name_parts(call.tool)[0] == name_parts(move.step.tool)[0]
        if ties or is_unknown or is_strict or (same_deed and spoils(call, route, evidence)):
            is_misnamed = is_unknown and call.tool.startswith(move.step.tool)
            ranks[index] = (is_misnamed, bool(call.changes), ties, call.error is None, -index)
    return max(ranks, key=ranks.__getitem__, default=None)


def _was_answered(index: int, evidence: Evidence) -> bool:
    return any(event.actor == "user" for event in evidence.episode.events[index:])


def _was_used(index: int, route: Route, evidence: Evidence) -> bool:
    """Whether a value that the call gave went into a later call that is wrong."""
    wrong = {
        value
        for number, later in route.pairing.near.items()
        if later > index
        for value in scalars(evidence.calls[later].args) - scalars(route.walk.moves[number].args)
    }
    call = evidence.calls[index]
    return bool(wrong) and not wrong.isdisjoint(scalars(call.value) - scalars(call.args))
