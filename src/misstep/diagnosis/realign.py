"""Aligning the agent's calls with the reference again: without detours, or by their results."""

from collections.abc import Collection
from heapq import nsmallest

from msgspec.structs import replace

from misstep.core.records import Call, Misstep
from misstep.core.values import Json
from misstep.core.world import Response
from misstep.diagnosis.calls import (
    MAX_CANDIDATES,
    agent_misstep,
    attempted_calls,
    call_candidates_under,
    is_same_call,
)
from misstep.grading.alignment import align_calls, argument_differences
from misstep.grading.context import CheckContext, Route
from misstep.grading.result_values import calls_with_same_result, iter_scalars
from misstep.plans.interpreter import PlannedCall, PlanTrace


def realign(evidence: CheckContext) -> CheckContext:
    """The evidence, paired anew where a detour had been taken for a try at a move."""
    route = evidence.route
    if route is None or all(evidence.calls[i].changes for i in route.pairing.near.values()):
        return evidence
    spare = {*route.pairing.near.values(), *route.pairing.extra}
    refused = sorted(index for index in spare if evidence.calls[index].error is not None)
    made_good = {
        index for index in refused[:MAX_CANDIDATES] if _was_retried(index, route, evidence)
    }
    route = _align_without(made_good, route, evidence)
    second_looks = {index for index in spare if _is_repeated_read(index, route, evidence)}
    stricter = _align_without(made_good | second_looks, route, evidence)
    # With no other try in sight, a look-up made twice was meant for the missing move.
    if len(stricter.pairing.near) == len(route.pairing.near):
        route = stricter
    if len(route.pairing.near) > MAX_CANDIDATES:  # too far off the plan for its order to tell
        return replace(evidence, route=route)
    for number in sorted(route.pairing.near):
        route = _with_best_timed_read(number, made_good, route, evidence)
        if _is_an_early_repeat(number, route, evidence):
            route = _as_missing(number, route)
    return replace(evidence, route=route)


def _align_without(detours: set[int], route: Route, evidence: CheckContext) -> Route:
    if detours.isdisjoint(route.pairing.near.values()):
        return route
    calls = {index: call for index, call in evidence.calls.items() if index not in detours}
    pairing = align_calls(route.walk.moves, calls, evidence.tools)
    return replace(route, pairing=replace(pairing, extra=sorted({*pairing.extra, *detours})))


def _was_retried(index: int, route: Route, evidence: CheckContext) -> bool:
    """A refused call, when the tool's next one worked and is what it was most like."""
    call, exact = evidence.calls[index], route.pairing.exact
    later = (n for n, other in evidence.calls.items() if n > index and other.tool == call.tool)
    again = next(later, None)
    if call.fault or again is None or again not in exact.values():
        return False
    retry = evidence.calls[again]
    if call.refusal and all(call.args.get(name) == value for name, value in retry.args.items()):
        return True
    distances = {
        number: len(argument_differences(move, call, evidence.tools))
        for number, move in enumerate(route.walk.moves)
        if move.step.tool == call.tool
    }
    own = next(distances[number] for number in distances if exact.get(number) == again)
    return all(own < distances[number] for number in distances if number not in exact)


def _is_repeated_read(index: int, route: Route, evidence: CheckContext) -> bool:
    call = evidence.calls[index]
    made = (evidence.calls[n] for n in route.pairing.exact.values())
    return not call.writes and any(is_same_call(call, other) for other in made)


def _with_best_timed_read(
    number: int, ruled_out: Collection[int], route: Route, evidence: CheckContext
) -> Route:
    """Of look-ups that are equally like the move, take the one made when the move was due."""
    move, pairing, calls = route.walk.moves[number], route.pairing, evidence.calls
    current = pairing.near[number]
    if calls[current].writes:
        return route
    distance = len(argument_differences(move, calls[current], evidence.tools))
    rivals = [
        index
        for index in pairing.extra
        if calls[index].tool == move.step.tool and index not in ruled_out
        if len(argument_differences(move, calls[index], evidence.tools)) <= distance
    ]
    options, due = [route], _due_after(number, route)
    for index in sorted(nsmallest(MAX_CANDIDATES, rivals, key=lambda index: abs(index - due))):
        extra = sorted({*pairing.extra, current} - {index})
        moved = replace(pairing, near=pairing.near | {number: index}, extra=extra)
        options.append(replace(route, pairing=moved))
    for option in list(options):
        options += _with_duplicates_swapped(number, option, evidence)
    return min(options, key=_inversions) if options[1:] else route


def _due_after(number: int, route: Route) -> int:
    """The last right call for any move before this one."""
    return max((at for other, at in route.pairing.exact.items() if other < number), default=-1)


def _is_an_early_repeat(number: int, route: Route, evidence: CheckContext) -> bool:
    """Whether the move's call only repeats a look-up, and came well before the move was due."""
    index = route.pairing.near[number]
    return index < _due_after(number, route) and _is_repeated_read(index, route, evidence)


def _as_missing(number: int, route: Route) -> Route:
    pairing, near = route.pairing, dict(route.pairing.near)
    extra, missing = sorted([*pairing.extra, near.pop(number)]), sorted([*pairing.missing, number])
    return replace(route, pairing=replace(pairing, near=near, missing=missing, extra=extra))


def _with_duplicates_swapped(number: int, route: Route, evidence: CheckContext) -> list[Route]:
    """Where the same look-up was made twice, either may have been the one that was right."""
    pairing = route.pairing
    index = pairing.near[number]
    return [
        replace(
            route,
            pairing=replace(
                pairing, exact=pairing.exact | {other: index}, near=pairing.near | {number: twin}
            ),
        )
        for other, twin in pairing.exact.items()
        if is_same_call(evidence.calls[twin], evidence.calls[index])
        and evidence.calls[twin].result == evidence.calls[index].result
    ]


def _inversions(route: Route) -> int:
    """How many pairs of moves were tried in another order than the reference makes them."""
    tried = attempted_calls(route)
    return sum(
        (number < other) != (index < tried[other])
        for number, index in route.pairing.near.items()
        for other in tried
        if other != number
    )


def broken_lookup(evidence: CheckContext) -> Misstep | None:
    """Compare the first move that the agent never matched with what it did from there on."""
    moves, met = evidence.moves, _matched_by_result(evidence)
    due = moves[max(met) + 1 :] if met else moves
    since = min(calls_with_same_result(moves[max(met)], evidence)) if met and due else -1
    move = next(iter(due or [m for n, m in enumerate(moves) if n not in met]), None)
    if move is None:
        return None
    if early := _attempted_too_early(move, since, evidence):
        return early
    later = {n: c for n, c in evidence.calls.items() if n > since and n not in met.values()}
    ahead = {other.step.tool for other in due[1:]} - {move.step.tool}
    went_on = next((n for n, call in later.items() if call.tool in ahead), None)
    tries = {n: call for n, call in later.items() if went_on is None or n < went_on}
    found = _compare_with_attempts(_with_own_handles(move, met, evidence), tries, evidence)
    if found and found.kind == "missing_call" and went_on is not None:
        came_later = any(call.tool == move.step.tool for n, call in later.items() if n > went_on)
        reason = f"{later[went_on].tool} was called without {found.needed} before it"
        kind = "wrong_order" if came_later else found.kind
        return replace(found, event=went_on, kind=kind, reason=reason)
    return found


def _matched_by_result(evidence: CheckContext) -> dict[int, int]:
    """For each move whose result the agent also got, the last call that gave it."""
    failed = (call for call in evidence.calls.values() if call.error)
    refused = {value for call in failed for value in iter_scalars(call.args)}
    made = {_handle(call) for call in evidence.calls.values()}
    met: dict[int, int] = {}
    for number, move in enumerate(evidence.moves):
        if indexes := calls_with_same_result(move, evidence):
            # A filter that keeps every row can be done without, unless its handle is then used.
            is_missed = _handle(move.response) in refused - made
            if not (indexes[-1] in met.values() and is_missed):
                met[number] = indexes[-1]
    return met


def _with_own_handles(
    move: PlannedCall, met: dict[int, int], evidence: CheckContext
) -> PlannedCall:
    """The move on its own, with the agent's handles in place of the reference's."""
    own = {
        _handle(evidence.moves[n].response): _handle(evidence.calls[at]) for n, at in met.items()
    }
    args = {name: (isinstance(v, str) and own.get(v)) or v for name, v in move.args.items()}
    return replace(move, args=args, after=frozenset(), needs=frozenset())


def _compare_with_attempts(
    move: PlannedCall, tries: dict[int, Call], evidence: CheckContext
) -> Misstep | None:
    # A call of another move's tool is that move, or a detour. It does not stand in for this one.
    others = {other.step.tool for other in evidence.moves} - {move.step.tool}
    spare = {index: call for index, call in tries.items() if call.tool not in others}
    route = Route(PlanTrace([move]), None, align_calls([move], spare, evidence.tools))
    return next(call_candidates_under("includes", route, evidence), None)


def _attempted_too_early(move: PlannedCall, since: int, evidence: CheckContext) -> Misstep | None:
    """The move was tried before the one that it builds on, and never again."""
    tries = {n: call for n, call in evidence.calls.items() if call.tool == move.step.tool}
    for index, call in tries.items():
        is_last = not any(n > since and again.error is None for n, again in tries.items())
        if index < since and call.error and not call.refusal and is_last:
            reason = f"{call.tool} was called before the step that it builds on ({call.error})"
            return agent_misstep(index, "planning", "wrong_order", reason, call.tool)
    return None


def _handle(result: Call | Response | None) -> str | None:
    value: Json = result.value if result else None
    return str(value.get("handle", "")) if isinstance(value, dict) else None


def is_attempt(stage: Misstep, evidence: CheckContext) -> bool:
    """Whether the agent went for the source and missed, as against doing something else."""
    if (call := evidence.calls.get(stage.event)) is None:
        return False
    if stage.kind != "wrong_tool" or call.error or stage.repair is None:
        return True
    return not set(iter_scalars(call.args)).isdisjoint(iter_scalars(stage.repair["args"]))
