"""Suspects among an episode's calls: those that are wrong, missing, unwanted or too early."""

from collections.abc import Iterator

from misstep.core.compare import Change
from misstep.core.interpreter import Move
from misstep.core.paths import dotted
from misstep.core.records import Call, Category, Misstep
from misstep.core.values import MISSING, brief, call_text, type_name
from misstep.grading.calls import changes_something, is_unbound, is_write, out_of_order, wrote
from misstep.grading.evidence import Evidence, Route
from misstep.grading.pairing import argument_differences, following, same_arguments


def by_agent(event: int, category: Category, kind: str, reason: str) -> Misstep:
    return Misstep(event, "agent", category, kind, reason)


def call_suspects(route: Route, evidence: Evidence) -> Iterator[Misstep]:
    """The calls that matter to the check, in no order. A harmless detour is not among them."""
    match, moves, pairing = evidence.task.match, route.walk.moves, route.pairing
    stand_ins = set()
    for number in sorted(_moves_that_matter(route, evidence)):
        if number in pairing.near and not is_unbound(moves[number]):
            call = evidence.calls[pairing.near[number]]
            # Meeting an injected fault is no misstep; grading/recovery judges what came next.
            if not (call.fault and same_arguments(moves[number], call, evidence.tools)):
                yield _wrong_call(moves[number], pairing.near[number], evidence)
        elif number in pairing.missing:
            suspect = _missing_call(number, route, evidence)
            stand_ins.add(suspect.event)
            yield suspect
    for index in pairing.extra:
        call = evidence.calls[index]
        harmful = match == "effects" and wrote(call)
        if index not in stand_ins and (harmful or match in ("unordered", "exact")):
            yield unwanted_call(index, evidence)
    for early, late in out_of_order(route):
        both_write = is_write(moves[early], evidence) and is_write(moves[late], evidence)
        if match in ("in_order", "exact") or (match == "effects" and both_write):
            reason = f"{moves[late].step.tool} was called before {moves[early].step.tool}"
            event = pairing.exact.get(late, pairing.near.get(late, 0))
            yield by_agent(event, "planning", "wrong_order", f"{reason}, and must come after it")


def _moves_that_matter(route: Route, evidence: Evidence) -> set[int]:
    moves = route.walk.moves
    unmet = {n for n in range(len(moves)) if n not in route.pairing.exact}
    if evidence.task.match != "effects" or not changes_something(route, evidence):
        return unmet
    # Any route is allowed, so a look-up counts only if a write that went wrong depended on it.
    matter = {n for n in unmet if is_write(moves[n], evidence) or route.walk.blind}
    for number in reversed(range(len(moves))):
        if number in matter:
            matter |= {n for n in moves[number].needs & unmet if _was_needed(n, route, evidence)}
    return matter


def _was_needed(number: int, route: Route, evidence: Evidence) -> bool:
    """Whether the look-up was botched, or skipped with nothing else looked up in its place."""
    pairing = route.pairing
    spare = (evidence.calls[index] for index in pairing.extra)
    return number in pairing.near or not any(c.error is None and not c.writes for c in spare)


def _wrong_call(move: Move, index: int, evidence: Evidence) -> Misstep:
    call = evidence.calls[index]
    if suspect := refused_call(index, call):
        return suspect
    if same_arguments(move, call, evidence.tools):
        problem = f"failed ({call.error})" if call.error else "gave a corrupt result"
        reason = f"{call_text(call.tool, call.args)} {problem}, and was never made good"
        return by_agent(index, "error_handling", "unrecovered_error", reason)
    wrong = argument_differences(move, call, evidence.tools)
    kind, problem = _argument_problem(wrong[0])
    return by_agent(index, "arguments", kind, f"{call.tool} {problem}")


def _argument_problem(change: Change) -> tuple[str, str]:
    name, wanted, given = dotted(change.path), brief(change.before), brief(change.after)
    if change.after is MISSING:
        return "missing_argument", f"was not given {name}; the task needs {wanted}"
    if change.before is MISSING:
        return "unexpected_argument", f"was given {name}={given}, which the task does not call for"
    kind = "wrong_value" if type_name(change.before) == type_name(change.after) else "wrong_type"
    return kind, f"was given {name}={given}; the task needs {wanted}"


def refused_call(index: int, call: Call) -> Misstep | None:
    """The misstep of a call that could not even be read."""
    if call.refusal == "unknown_tool":
        return by_agent(index, "tool_selection", "unknown_tool", str(call.error))
    if call.refusal in ("malformed", "cut_off"):
        kind = "cut_off" if call.refusal == "cut_off" else "malformed_arguments"
        return by_agent(index, "arguments", kind, f"{call.tool}: {call.error}")
    return None


def _missing_call(number: int, route: Route, evidence: Evidence) -> Misstep:
    """Blame whatever the agent did at the point where the call was due."""
    move, events = route.walk.moves[number], evidence.episode.events
    wanted = call_text(move.step.tool, move.args) if not is_unbound(move) else move.step.tool
    at = {**route.pairing.exact, **route.pairing.near}
    since = max((at[n] for n in range(number) if n in at), default=-1)
    later = following(route.walk.moves, number)
    until = min((at[n] for n in later if at.get(n, -1) > since), default=len(events) - 1)
    writes = is_write(move, evidence)
    for index in route.pairing.extra:
        call = evidence.calls[index]
        alike = call.writes == writes or call.refusal == "unknown_tool"
        repeat = any(call.tool == made.step.tool for made in route.walk.moves)
        if alike and not repeat and (writes or since < index <= until):
            reason = f"{call_text(call.tool, call.args)} was called; the task needs {wanted}"
            kind = "unknown_tool" if call.refusal == "unknown_tool" else "wrong_tool"
            return by_agent(index, "tool_selection", kind, reason)
    if isinstance(there := events[until], Call) and until in at.values():
        reason = f"{there.tool} was called without {wanted} before it"
        return by_agent(until, "planning", "missing_call", reason)
    did = "having the user call" if move.step.actor == "user" else "calling"
    return by_agent(until, "planning", "missing_call", f"the agent stopped without {did} {wanted}")


def unwanted_call(index: int, evidence: Evidence) -> Misstep:
    call = evidence.calls[index]
    text = call_text(call.tool, call.args)
    earlier = (made for n, made in evidence.calls.items() if n < index and wrote(made))
    if not wrote(call):
        return refused_call(index, call) or by_agent(
            index, "tool_selection", "extra_call", f"{text} is not part of the task"
        )
    if any((made.tool, made.args) == (call.tool, call.args) for made in earlier):
        return by_agent(index, "state", "repeated_write", f"{text} was done a second time")
    reason = f"{text} made a change that the task does not call for"
    return by_agent(index, "tool_selection", "unwanted_write", reason)
