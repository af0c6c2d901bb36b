"""An episode's effort and trajectory metrics, and its route in the form that is stored."""

from collections.abc import Sequence

from misstep.core.records import Call, Event, ReferenceCall
from misstep.core.values import MISSING
from misstep.grading.alignment import argument_differences, match_in_order, same_arguments
from misstep.grading.context import CheckContext, Route


def effort_metrics(events: Sequence[Event]) -> dict[str, float]:
    """What the agent spent. They need no reference."""
    own = [event for event in events if event.actor == "agent"]
    metrics: dict[str, float] = {
        "turns": len({event.turn for event in own}),
        "calls": sum(isinstance(event, Call) for event in own),
    }
    if usages := [event.usage for event in own if event.usage]:
        metrics["input_tokens"] = sum(usage.input_tokens for usage in usages)
        metrics["output_tokens"] = sum(usage.output_tokens for usage in usages)
        metrics["tokens"] = metrics["input_tokens"] + metrics["output_tokens"]
        if all(usage.cost is not None for usage in usages):
            metrics["cost"] = sum(usage.cost or 0.0 for usage in usages)
    return metrics


def trajectory_metrics(route: Route, evidence: CheckContext) -> dict[str, float]:
    """The calls against the closest route through the reference."""
    moves, pairing = route.walk.moves, route.pairing
    at = {**pairing.exact, **pairing.near}
    metrics = {
        "exact_match": float(_same_tools_in_order(route, evidence)),
        "redundant_calls": float(len(pairing.extra)),
    }
    if moves:
        metrics["inclusion"] = len(at) / len(moves)
    if at:
        metrics |= _usage_metrics(route, evidence)
    if dependencies := [(early, late) for late, move in enumerate(moves) for early in move.after]:
        kept = [early in at and late in at and at[early] < at[late] for early, late in dependencies]
        metrics["order"] = sum(kept) / len(kept)
    return metrics


def _same_tools_in_order(route: Route, evidence: CheckContext) -> bool:
    moves, pairing = route.walk.moves, route.pairing
    if pairing.missing or pairing.extra or pairing.ordered:
        return bool(pairing.ordered) and not pairing.extra
    used: dict[str, list[int]] = {}
    for index in sorted([*pairing.exact.values(), *pairing.near.values()]):
        used.setdefault(evidence.calls[index].tool, []).append(index)
    return bool(match_in_order(moves, [used[move.step.tool] for move in moves])[1])


def _usage_metrics(route: Route, evidence: CheckContext) -> dict[str, float]:
    """Of the calls to a right tool: right arguments, right names, and right values for those."""
    pairing = route.pairing
    right = names = values = len(pairing.exact)
    for number, index in pairing.near.items():
        move, call = route.walk.moves[number], evidence.calls[index]
        if call.refusal in ("malformed", "cut_off"):
            continue
        wrong = argument_differences(move, call, evidence.tools)
        misnamed = [c for c in wrong if len(c.path) == 1 and MISSING in (c.before, c.after)]
        right += same_arguments(move, call, evidence.tools)
        names += not misnamed
        values += len(misnamed) == len(wrong)
    paired = len(pairing.exact) + len(pairing.near)
    return {"usage": right / paired, "usage.names": names / paired, "usage.values": values / paired}


def recorded_route(evidence: CheckContext) -> list[ReferenceCall] | None:
    if (route := evidence.route) is None:
        return None
    return [_reference_call(number, route, evidence) for number in range(len(route.walk.moves))]


def _reference_call(number: int, route: Route, evidence: CheckContext) -> ReferenceCall:
    move = route.walk.moves[number]
    tool, args = move.step.tool, None if move.step.args is None else move.args
    if (near := route.pairing.near.get(number)) is None:
        return ReferenceCall(tool, args, route.pairing.exact.get(number))
    changes = argument_differences(move, evidence.calls[near], evidence.tools)
    names = dict.fromkeys(str(change.path[0]) for change in changes if change.path)
    return ReferenceCall(tool, args, near, True, tuple(names))
