"""The closest route, in the form that an episode's record keeps."""

from misstep.core.records import ReferenceCall
from misstep.grading.evidence import Evidence, Route
from misstep.grading.pairing import argument_differences


def recorded_route(evidence: Evidence) -> list[ReferenceCall] | None:
    if (route := evidence.route) is None:
        return None
    return [_reference_call(number, route, evidence) for number in range(len(route.walk.moves))]


def _reference_call(number: int, route: Route, evidence: Evidence) -> ReferenceCall:
    move = route.walk.moves[number]
    tool, args = move.step.tool, None if move.step.args is None else move.args
    if (near := route.pairing.near.get(number)) is None:
        return ReferenceCall(tool, args, route.pairing.exact.get(number))
    changes = argument_differences(move, evidence.calls[near], evidence.tools)
    names = dict.fromkeys(str(change.path[0]) for change in changes if change.path)
    return ReferenceCall(tool, args, near, True, tuple(names))
