"""The `calls` check: the episode against one route through the reference plan."""

from collections.abc import Collection, Iterable
from itertools import islice

from misstep.core.compare import differences, state_differences
from misstep.core.expressions import UNKNOWN
from misstep.core.interpreter import Move
from misstep.core.records import Call
from misstep.core.values import call_text, encode
from misstep.grading.evidence import Evidence, Failure, Route
from misstep.grading.pairing import argument_differences, same_arguments

SHOWN = 3


def listed(problems: Iterable[str]) -> Failure | None:
    """A failure that names the first few problems, if there are any."""
    found = list(islice(problems, 1000))
    more = [f"and {len(found) - SHOWN} more"] if len(found) > SHOWN else []
    return Failure("; ".join(found[:SHOWN] + more)) if found else None


def calls_failure(route: Route, evidence: Evidence) -> Failure | None:
    match, moves = evidence.task.match, range(len(route.walk.moves))
    if match == "effects":
        return _effects_failure(route, evidence)
    failure = _unmet(moves, route, evidence)
    if not failure and match in ("in_order", "exact") and not route.pairing.ordered:
        failure = listed(
            f"{_move_text(route.walk.moves[late])} must come after "
            f"{_move_text(route.walk.moves[early])}"
            for early, late in out_of_order(route)
        )
    if not failure and match in ("unordered", "exact"):
        failure = _unwanted(evidence.calls[index] for index in route.pairing.extra)
    return failure


def _effects_failure(route: Route, evidence: Evidence) -> Failure | None:
    if not route.walk.moves and not route.walk.blind and (failure := _stray(route, evidence)):
        return failure
    if route.state is None:
        needed = [n for n, move in enumerate(route.walk.moves) if is_write(move, evidence)]
        return _unmet(needed, route, evidence) or _stray(route, evidence) or _reads(route, evidence)
    seen = _seen_tools(route)
    unseen = [n for n, move in enumerate(route.walk.moves) if _is_unseen(move, seen, evidence)]
    mismatches = state_differences(route.state, evidence.final, evidence.compare)
    return (
        _unmet((n for n in unseen if route.walk.moves[n].response is None), route, evidence)
        or listed(change.as_mismatch() for change in mismatches)
        or _unmet(unseen, route, evidence)
        or _stray_unseen(route, seen, evidence)
        or _reads(route, evidence)
    )


def _seen_tools(route: Route) -> set[str]:
    """The tools whose work shows in the state, so that a call with no change did nothing."""
    moves = (move for move in route.walk.moves if move.response and move.response.changes)
    return {move.step.tool for move in moves} - route.opaque


def _is_unseen(move: Move, seen: Collection[str], evidence: Evidence) -> bool:
    """Whether the state cannot tell if the move was made, as with a mail that a stub sends."""
    return move.response is None or (move.step.tool not in seen and is_write(move, evidence))


def _stray_unseen(route: Route, seen: set[str], evidence: Evidence) -> Failure | None:
    """The agent's writes that are not in the plan, and that the state would not show."""
    paired = set(route.pairing.exact.values())
    seen = seen | {call.tool for call in evidence.calls.values() if call.changes} - route.opaque
    return _unwanted(
        call
        for index, call in evidence.calls.items()
        if wrote(call) and call.actor == "agent" and call.tool not in seen and index not in paired
    )


def _reads(route: Route, evidence: Evidence) -> Failure | None:
    """Doing nothing must not pass: a plan that changes nothing has to be followed."""
    if changes_something(route, evidence) and not route.walk.blind:
        return None
    return _unmet(range(len(route.walk.moves)), route, evidence)


def is_write(move: Move, evidence: Evidence) -> bool:
    """Whether the reference changes something with this move."""
    spec, response = evidence.tools.get(move.step.tool), move.response
    if response is not None and (response.changes or response.error is not None):
        return bool(response.changes)
    return spec is not None and spec.writes


def changes_something(route: Route, evidence: Evidence) -> bool:
    if route.state is None:
        return any(is_write(move, evidence) for move in route.walk.moves)
    return next(differences(evidence.start, route.state, evidence.compare), None) is not None


def wrote(call: Call) -> bool:
    return bool(call.changes) or (call.writes and call.took_effect)


def _stray(route: Route, evidence: Evidence) -> Failure | None:
    paired = set(route.pairing.exact.values())
    return _unwanted(c for index, c in evidence.calls.items() if index not in paired and wrote(c))


def _unwanted(calls: Iterable[Call]) -> Failure | None:
    return listed(f"{call_text(call.tool, call.args)} was not expected" for call in calls)


def _unmet(numbers: Iterable[int], route: Route, evidence: Evidence) -> Failure | None:
    unmet = [n for n in numbers if n not in route.pairing.exact]
    # A move whose arguments hang on an unmade call is explained by that call.
    causes = [
        cause
        for n in unmet
        if is_unbound(route.walk.moves[n])
        for cause in sorted(route.walk.moves[n].needs)
        if cause not in route.pairing.exact
    ]
    return listed(shortfall(n, route, evidence) for n in dict.fromkeys(causes + unmet))


def is_unbound(move: Move) -> bool:
    return UNKNOWN.encode() in encode(move.args)


def shortfall(number: int, route: Route, evidence: Evidence) -> str:
    """How the episode fell short of one move."""
    move = route.walk.moves[number]
    if number not in route.pairing.near:
        return f"{_move_text(move)} was never called"
    call = evidence.calls[route.pairing.near[number]]
    if call.refusal in ("malformed", "cut_off") or same_arguments(move, call, evidence.tools):
        problem = f"failed: {call.error}" if call.error else "gave a corrupt result"
        return f"{_move_text(move)} {problem}"
    wrong = argument_differences(move, call, evidence.tools)
    return f"{call.tool}: " + ", ".join(change.as_mismatch() for change in wrong[:SHOWN])


def out_of_order(route: Route) -> list[tuple[int, int]]:
    """The dependencies (earlier move, later move) whose calls were made the other way round."""
    at = {**route.pairing.exact, **route.pairing.near}
    return [
        (early, late)
        for late, move in enumerate(route.walk.moves)
        for early in sorted(move.after)
        if early in at and late in at and at[early] > at[late]
    ]


def _move_text(move: Move) -> str:
    return move.step.tool if move.step.args is None else call_text(move.step.tool, move.args)
