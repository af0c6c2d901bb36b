"""Which call was a try at which move. Grading pairs them by likeness, which detours can fool."""

from collections.abc import Collection
from heapq import nsmallest

from msgspec.structs import replace

from misstep.diagnosis.calls import MAX_SUSPECTS, attempts, is_same_call
from misstep.grading.evidence import Evidence, Route
from misstep.grading.pairing import argument_differences, pair_up


def with_true_tries(evidence: Evidence) -> Evidence:
    """The evidence, paired anew where a detour had been taken for a try at a move."""
    route = evidence.route
    if route is None or all(evidence.calls[i].changes for i in route.pairing.near.values()):
        return evidence
    spare = {*route.pairing.near.values(), *route.pairing.extra}
    refused = sorted(index for index in spare if evidence.calls[index].error is not None)
    made_good = {
        index for index in refused[:MAX_SUSPECTS] if _was_made_good(index, route, evidence)
    }
    route = _without(made_good, route, evidence)
    second_looks = {index for index in spare if _is_second_look(index, route, evidence)}
    stricter = _without(made_good | second_looks, route, evidence)
    # With no other try in sight, a look-up made twice was meant for the missing move.
    if len(stricter.pairing.near) == len(route.pairing.near):
        route = stricter
    if len(route.pairing.near) > MAX_SUSPECTS:  # too far off the plan for its order to tell
        return replace(evidence, route=route)
    for number in sorted(route.pairing.near):
        route = _in_its_place(number, made_good, route, evidence)
        if _is_an_early_repeat(number, route, evidence):
            route = _never_tried(number, route)
    return replace(evidence, route=route)


def _without(detours: set[int], route: Route, evidence: Evidence) -> Route:
    if detours.isdisjoint(route.pairing.near.values()):
        return route
    calls = {index: call for index, call in evidence.calls.items() if index not in detours}
    pairing = pair_up(route.walk.moves, calls, evidence.tools)
    return replace(route, pairing=replace(pairing, extra=sorted({*pairing.extra, *detours})))


def _was_made_good(index: int, route: Route, evidence: Evidence) -> bool:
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


def _is_second_look(index: int, route: Route, evidence: Evidence) -> bool:
    call = evidence.calls[index]
    made = (evidence.calls[n] for n in route.pairing.exact.values())
    return not call.writes and any(is_same_call(call, other) for other in made)


def _in_its_place(
    number: int, ruled_out: Collection[int], route: Route, evidence: Evidence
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
    options, due = [route], _due(number, route)
    for index in sorted(nsmallest(MAX_SUSPECTS, rivals, key=lambda index: abs(index - due))):
        extra = sorted({*pairing.extra, current} - {index})
        moved = replace(pairing, near=pairing.near | {number: index}, extra=extra)
        options.append(replace(route, pairing=moved))
    for option in list(options):
        options += _twins_exchanged(number, option, evidence)
    return min(options, key=_disorder) if options[1:] else route


def _due(number: int, route: Route) -> int:
    """The last right call for any move before this one."""
    return max((at for other, at in route.pairing.exact.items() if other < number), default=-1)


def _is_an_early_repeat(number: int, route: Route, evidence: Evidence) -> bool:
    """Whether the move's call only repeats a look-up, and came well before the move was due."""
    index = route.pairing.near[number]
    return index < _due(number, route) and _is_second_look(index, route, evidence)


def _never_tried(number: int, route: Route) -> Route:
    pairing, near = route.pairing, dict(route.pairing.near)
    extra, missing = sorted([*pairing.extra, near.pop(number)]), sorted([*pairing.missing, number])
    return replace(route, pairing=replace(pairing, near=near, missing=missing, extra=extra))


def _twins_exchanged(number: int, route: Route, evidence: Evidence) -> list[Route]:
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


def _disorder(route: Route) -> int:
    """How many pairs of moves were tried in another order than the reference makes them."""
    tried = attempts(route)
    return sum(
        (number < other) != (index < tried[other])
        for number, index in route.pairing.near.items()
        for other in tried
        if other != number
    )
