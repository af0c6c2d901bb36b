"""Steps that were needless or went wrong, and did no harm. They are noted, and never blamed."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from misstep.core.records import Note
from misstep.core.values import shorten
from misstep.diagnosis.calls import left_no_trace
from misstep.grading.evidence import Evidence, Route
from misstep.grading.pairing import argument_differences, pair_up


def detours(blamed: Collection[int], evidence: Evidence) -> Iterator[Note]:
    calls = evidence.calls
    spare = set(evidence.route.pairing.extra if evidence.route else ())
    worked = {call.tool: index for index, call in calls.items() if not (call.error or call.fault)}
    seen: set[tuple[str, str | None]] = set()
    for index, call in calls.items():
        is_repeat = (call.tool, call.result) in seen
        seen.add((call.tool, call.result))
        if index in blamed:
            continue
        if (call.error or call.fault) and worked.get(call.tool, -1) > index:
            problem = shorten(call.error or "a bad result", 80)
            yield Note(index, f"{call.tool} failed ({problem}), and worked later")
        elif index in spare and call.error:
            yield Note(index, f"{call.tool} was refused, and nothing came of it")
        elif index in spare and call.changes and left_no_trace(index, evidence):
            yield Note(index, f"what {call.tool} changed was put right later")
        elif index in spare and is_repeat and not call.changes:
            yield Note(index, f"{call.tool} gave the same result as before")


def set_aside(evidence: Evidence) -> Evidence:
    """Pair the calls anew where a detour had been taken for a try at a move that was never made."""
    route = evidence.route
    if route is None or not route.pairing.near:
        return evidence
    for is_detour in (_was_made_good, _is_second_look):
        if any(is_detour(index, route, evidence) for index in route.pairing.near.values()):
            spare = {*route.pairing.near.values(), *route.pairing.extra}
            aside = {n for n in spare if is_detour(n, route, evidence)}
            aside |= {n for n in spare if _was_made_good(n, route, evidence)}
            calls = {index: call for index, call in evidence.calls.items() if index not in aside}
            pairing = pair_up(route.walk.moves, calls, evidence.tools)
            # With no other try in sight, a look-up made twice was meant for the missing move.
            if is_detour is _was_made_good or len(pairing.near) == len(route.pairing.near):
                pairing.extra = sorted({*pairing.extra, *aside})
                route = replace(route, pairing=pairing)
    return evidence if route is evidence.route else replace(evidence, route=route)


def _was_made_good(index: int, route: Route, evidence: Evidence) -> bool:
    """A refused call, when the tool's next one worked and is what it was most like."""
    call, moves = evidence.calls[index], route.walk.moves
    later = (n for n, other in evidence.calls.items() if n > index and other.tool == call.tool)
    if call.error is None or call.fault or (again := next(later, None)) is None:
        return False
    distances = {
        number: len(argument_differences(move, call, evidence.tools))
        for number, move in enumerate(moves)
        if move.step.tool == call.tool
    }
    own = [d for number, d in distances.items() if route.pairing.exact.get(number) == again]
    unmet = [d for number, d in distances.items() if number not in route.pairing.exact]
    return bool(own) and all(own[0] < distance for distance in unmet)


def _is_second_look(index: int, route: Route, evidence: Evidence) -> bool:
    call = evidence.calls[index]
    made = (evidence.calls[n] for n in route.pairing.exact.values())
    return not call.writes and any((c.tool, c.args) == (call.tool, call.args) for c in made)
