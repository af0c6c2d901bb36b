"""Suspects among an episode's calls: those that are wrong, missing, unwanted or too early."""

from collections.abc import Iterator

from msgspec.structs import replace

from misstep.core.compare import Change, differences
from misstep.core.interpreter import Move
from misstep.core.leaves import scalars
from misstep.core.paths import dotted, lookup
from misstep.core.records import Call, Category, Event, Misstep, Note
from misstep.core.values import MISSING, brief, call_text, type_name
from misstep.core.wording import name_parts
from misstep.grading.calls import changes_something, is_unbound, is_write, out_of_order, wrote
from misstep.grading.evidence import Evidence, Route
from misstep.grading.pairing import argument_differences, following, same_arguments


def by_agent(event: int, category: Category, kind: str, reason: str, subject: str = "") -> Misstep:
    return Misstep(event, "agent", category, kind, reason, subject=subject)


def _instead(suspect: Misstep, move: Move) -> Misstep:
    """A suspect carries the call that was due, until a replay has tried it."""
    return replace(suspect, repair={"tool": move.step.tool, "args": move.args})


def left_no_trace(index: int, evidence: Evidence) -> bool:
    """Whether a write outside the plan changed only what ends up as the reference leaves it."""
    call, route = evidence.calls[index], evidence.route
    if not call.changes or route is None or route.state is None:
        return False
    return index not in route.pairing.exact.values() and not _spoils(call, route, evidence)


def call_suspects(route: Route, evidence: Evidence) -> Iterator[Misstep]:
    """The calls that matter to the check, in no order. A harmless detour is not among them."""
    match, moves, pairing = evidence.task.match, route.walk.moves, route.pairing
    stand_ins = set[int]()
    matter = _moves_that_matter(route, evidence)
    for number in sorted(matter):
        if number in pairing.near and not is_unbound(moves[number]):
            call = evidence.calls[pairing.near[number]]
            # Meeting an injected fault is no misstep; grading/recovery judges what came next.
            if not (call.fault and same_arguments(moves[number], call, evidence.tools)):
                found = _wrong_call(moves[number], _meant_for(number, route, evidence), evidence)
                refused = found.kind == "unrecovered_error"
                blocker = _blocker(number, route, evidence) if refused else None
                yield blocker or _instead(found, moves[number])
        elif number in pairing.missing:
            suspect = _missing_call(number, stand_ins, route, evidence)
            stand_ins.add(suspect.event)
            yield _instead(suspect, moves[number])
    # A write is no less unwanted for resembling a move that the reference makes in vain.
    in_vain = [i for n, i in pairing.near.items() if n not in matter and evidence.calls[i].changes]
    for index in (*pairing.extra, *in_vain):
        call = evidence.calls[index]
        harmful = match == "effects" and wrote(call) and not left_no_trace(index, evidence)
        if index not in stand_ins and (harmful or match in ("unordered", "exact")):
            yield unwanted_call(index, evidence)
    for early, late in out_of_order(route):
        both_write = is_write(moves[early], evidence) and is_write(moves[late], evidence)
        if match in ("in_order", "exact") or (match == "effects" and both_write):
            reason = f"{moves[late].step.tool} was called before {moves[early].step.tool}"
            event = pairing.exact.get(late, pairing.near.get(late, 0))
            reason += ", and must come after it"
            yield by_agent(event, "planning", "wrong_order", reason, moves[late].step.tool)


def _moves_that_matter(route: Route, evidence: Evidence) -> set[int]:
    moves = route.walk.moves
    unmet = {n for n in range(len(moves)) if n not in route.pairing.exact}
    if evidence.task.match != "effects":
        return unmet
    if not changes_something(route, evidence):  # then a change is the failure, if there is one
        return (
            set() if any(differences(evidence.start, evidence.final, evidence.compare)) else unmet
        )
    # Any route is allowed, so a look-up counts only if a write that went wrong depended on it.
    matter = {n for n in unmet if is_write(moves[n], evidence) or route.walk.blind}
    for number in reversed(range(len(moves))):
        if number in matter:
            matter |= {n for n in moves[number].needs & unmet if _was_needed(n, route, evidence)}
    # So does one that first used a wrong value which such a write went on to use.
    near = route.pairing.near
    slips = {n: scalars(evidence.calls[i].args) - scalars(moves[n].args) for n, i in near.items()}
    lacks = {n: scalars(moves[n].args) - scalars(evidence.calls[i].args) for n, i in near.items()}
    return matter | {
        n
        for n in near
        for write in matter & near.keys()
        if near[n] < near[write] and slips[n] & slips[write] and lacks[n] & lacks[write]
    }


def _was_needed(number: int, route: Route, evidence: Evidence) -> bool:
    """Whether the look-up was botched, or skipped with nothing else looked up in its place."""
    pairing = route.pairing
    spare = (evidence.calls[index] for index in pairing.extra)
    return number in pairing.near or not any(c.error is None and not c.writes for c in spare)


def _meant_for(number: int, route: Route, evidence: Evidence) -> int:
    """Of identical look-ups, the one that came in time to mislead the calls that follow it."""
    index, at = route.pairing.near[number], {**route.pairing.exact, **route.pairing.near}
    call, moves = evidence.calls[index], route.walk.moves
    used = min((at[n] for n in at if number in moves[n].after), default=index)
    twins = (n for n, c in evidence.calls.items() if (c.tool, c.args) == (call.tool, call.args))
    return max((n for n in twins if n < used), default=index) if used < index else index


def _wrong_call(move: Move, index: int, evidence: Evidence) -> Misstep:
    call = evidence.calls[index]
    if suspect := refused_call(index, call):
        return suspect
    if same_arguments(move, call, evidence.tools):
        if call.refusal == "invalid_arguments":  # in a place where the plan allows any value
            return by_agent(index, "arguments", "invalid_arguments", str(call.error), call.tool)
        problem = f"failed ({call.error})" if call.error else "gave a corrupt result"
        reason = f"{call_text(call.tool, call.args)} {problem}, and was never made good"
        return by_agent(index, "error_handling", "unrecovered_error", reason, call.tool)
    wrong = argument_differences(move, call, evidence.tools)
    name, change = wrong[0].path[0], wrong[0]
    sides = move.args.get(str(name)), call.args.get(str(name))
    is_shifted = len(wrong) > 1 or MISSING in (change.before, change.after)
    if is_shifted and all(isinstance(side, list) for side in sides):
        change = Change((name,), *sides)
    kind, problem = _argument_problem(change)
    if others := sorted({str(c.path[0]) for c in wrong} - {name}):
        problem += f" (also wrong: {', '.join(others)})"
    return by_agent(index, "arguments", kind, f"{call.tool} {problem}", f"{call.tool}.{name}")


def _blocker(number: int, route: Route, evidence: Evidence) -> Misstep | None:
    """The right call was refused. Was that for the order in which the calls were made?"""
    move, refused = route.walk.moves[number], route.pairing.near[number]
    call, at = evidence.calls[refused], {**route.pairing.exact, **route.pairing.near}
    for early in sorted(n for n in move.after if at.get(n, -1) > refused):
        first = route.walk.moves[early].step.tool
        reason = f"{call.tool} was called before {first}, and failed ({call.error})"
        return by_agent(refused, "planning", "wrong_order", reason, call.tool)
    for index in sorted(at[later] for later in following(route.walk.moves, number) if later in at):
        made = evidence.calls[index]
        if index < refused and wrote(made) and scalars(made.args) & scalars(move.args):
            found = too_early(index, call, evidence)
            return replace(found, evidence=(Note(refused, "refused, as it came too late"),))
    return None


def too_early(index: int, blocked: Call, evidence: Evidence) -> Misstep:
    call = evidence.calls[index]
    reason = (
        f"{call_text(call.tool, call.args)} came too early: "
        f"after it, {blocked.tool} fails ({blocked.error})"
    )
    return Misstep(index, "agent", "planning", "premature_write", reason, blocked.tool, call.tool)


def _argument_problem(change: Change) -> tuple[str, str]:
    name, wanted, given = dotted(change.path), brief(change.before), brief(change.after)
    if change.after is MISSING:
        return "missing_argument", f"was not given {name}; the task needs {wanted}"
    if change.before is MISSING:
        return "unexpected_argument", f"was given {name}={given}, which the task does not call for"
    if isinstance(change.before, list) and isinstance(change.after, list):
        lacks = [item for item in change.before if item not in change.after]
        adds = [item for item in change.after if item not in change.before]
        parts = [f"should not hold {brief(adds)}"] if adds else []
        if parts := parts + ([f"lack {brief(lacks)}"] if lacks else []):
            return "wrong_value", f"was given {name} that {' and '.join(parts)}"
    kind = "wrong_value" if type_name(change.before) == type_name(change.after) else "wrong_type"
    return kind, f"was given {name}={given}; the task needs {wanted}"


def refused_call(index: int, call: Call) -> Misstep | None:
    """The misstep of a call that could not even be read."""
    if call.refusal == "unknown_tool":
        return by_agent(index, "tool_selection", "unknown_tool", str(call.error))
    if call.refusal == "cut_off":
        return Misstep(index, "server", "arguments", "cut_off", f"{call.tool}: {call.error}")
    if call.refusal == "malformed":
        return by_agent(index, "arguments", "malformed_arguments", f"{call.tool}: {call.error}")
    return None


def _missing_call(number: int, taken: set[int], route: Route, evidence: Evidence) -> Misstep:
    """Blame whatever the agent did at the point where the call was due."""
    move, events = route.walk.moves[number], evidence.episode.events
    wanted = call_text(move.step.tool, move.args) if not is_unbound(move) else move.step.tool
    at = {**route.pairing.exact, **route.pairing.near}
    since = max((at[n] for n in range(number) if n in at), default=-1)
    later = following(route.walk.moves, number)
    until = min((at[n] for n in later if at.get(n, -1) > since), default=_last_act(events))
    tool, writes = move.step.tool, is_write(move, evidence)
    spare = [i for i in route.pairing.extra if i not in taken and (writes or since < i <= until)]
    if (index := _stand_in(move, spare, route, evidence)) is not None:
        call = evidence.calls[index]
        reason = f"{call_text(call.tool, call.args)} was called; the task needs {wanted}"
        kind = "unknown_tool" if call.refusal == "unknown_tool" else "wrong_tool"
        return Misstep(index, "agent", "tool_selection", kind, reason, tool, call.tool)
    if isinstance(there := events[until], Call) and until in at.values():
        reason = f"{there.tool} was called without {wanted} before it"
    else:
        did = "having the user call" if move.step.actor == "user" else "calling"
        reason = f"the agent stopped without {did} {wanted}"
    return Misstep(until, "agent", "planning", "missing_call", reason, tool, tool)


def _last_act(events: list[Event]) -> int:
    own = (index for index, event in enumerate(events) if event.actor == "agent")
    return max(own, default=len(events) - 1)


def _stand_in(move: Move, spare: list[int], route: Route, evidence: Evidence) -> int | None:
    """The call made in the move's place: one on the same things, or whose result was used."""
    writes, planned = is_write(move, evidence), {made.step.tool for made in route.walk.moves}
    wanted, scores = scalars(move.args), {}
    for index in spare if move.step.actor == "agent" else ():
        call = evidence.calls[index]
        unknown = call.refusal == "unknown_tool"
        if not (call.writes == writes or unknown) or left_no_trace(index, evidence):
            continue
        shared = len(wanted & scalars(call.args)) + _was_used(index, route, evidence)
        # Where any route is allowed, a call with no tie to the move is only a detour.
        is_akin = not wanted and name_parts(call.tool)[0] == name_parts(move.step.tool)[0]
        is_akin = is_akin and _spoils(call, route, evidence)
        is_bound = evidence.task.match != "effects" and not _was_answered(index, evidence)
        if call.tool not in planned and (shared or unknown or is_akin or is_bound):
            likeness = unknown and call.tool.startswith(move.step.tool)
            scores[index] = (likeness, bool(call.changes), shared, call.error is None, -index)
    return max(scores, key=scores.__getitem__, default=None)


def _spoils(call: Call, route: Route, evidence: Evidence) -> bool:
    """Whether something that the call changed ends up other than the reference leaves it."""
    paths = [dotted(change.path) for change in call.changes] if route.state else []
    return any(lookup(route.state, path) != lookup(evidence.final, path) for path in paths)


def _was_answered(index: int, evidence: Evidence) -> bool:
    return any(event.actor == "user" for event in evidence.episode.events[index:])


def _was_used(index: int, route: Route, evidence: Evidence) -> bool:
    """Whether a value that the call gave went into a later call that is wrong."""
    call = evidence.calls[index]
    later = [(n, evidence.calls[i]) for n, i in route.pairing.near.items() if i > index]
    wrong = {v for n, c in later for v in scalars(c.args) - scalars(route.walk.moves[n].args)}
    return bool(wrong) and not wrong.isdisjoint(scalars(call.value) - scalars(call.args))


def unwanted_call(index: int, evidence: Evidence) -> Misstep:
    call = evidence.calls[index]
    text = call_text(call.tool, call.args)
    earlier = (made for n, made in evidence.calls.items() if n < index and wrote(made))
    if not wrote(call):
        return refused_call(index, call) or by_agent(
            index, "tool_selection", "extra_call", f"{text} is not part of the task", call.tool
        )
    if any((made.tool, made.args) == (call.tool, call.args) for made in earlier):
        return by_agent(
            index, "state", "repeated_write", f"{text} was done a second time", call.tool
        )
    reason = f"{text} made a change that the task does not call for"
    return by_agent(index, "tool_selection", "unwanted_write", reason, call.tool)
