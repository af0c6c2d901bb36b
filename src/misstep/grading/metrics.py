"""An episode's effort and trajectory metrics, and its route in the form that is stored.

A metric that does not apply is left out.
"""

from collections.abc import Sequence

from misstep.core.records import Call, Event, ReferenceCall
from misstep.core.values import MISSING
from misstep.grading.alignment import argument_differences, match_in_order, same_arguments
from misstep.grading.context import CheckContext, Route


def effort_metrics(events: Sequence[Event]) -> dict[str, float]:
    """Return the turns, calls, tokens and cost that the agent spent. They need no reference."""
    own = [event for event in events if event.actor == "agent"]
    metrics: dict[str, float] = {
        "turns": len({event.turn for event in own}),
        "calls": sum(isinstance(event, Call) for event in own),
    }
    usages = [event.usage for event in own if event.usage]
    read, written = sum(u.input_tokens for u in usages), sum(u.output_tokens for u in usages)
    if read or written:  # a server that gives no counts has not measured none
        metrics |= {"input_tokens": read, "output_tokens": written, "tokens": read + written}
    cost = sum(usage.cost or 0.0 for usage in usages)
    if (read or written or cost) and all(usage.cost is not None for usage in usages):
        metrics["cost"] = cost
    return metrics


def trajectory_metrics(route: Route, context: CheckContext) -> dict[str, float]:
    """Return metrics of the calls against the closest route through the reference."""
    planned_calls, alignment = route.trace.calls, route.alignment
    at = {**alignment.exact, **alignment.near}
    metrics = {
        "exact_match": float(_same_tools_in_order(route, context)),
        "redundant_calls": float(len(alignment.extra)),
    }
    if planned_calls:
        metrics["inclusion"] = len(at) / len(planned_calls)
    if at:
        metrics |= _usage_metrics(route, context)
    if dependencies := [
        (early, late) for late, planned in enumerate(planned_calls) for early in planned.after
    ]:
        kept = [early in at and late in at and at[early] < at[late] for early, late in dependencies]
        metrics["order"] = sum(kept) / len(kept)
    return metrics


def _same_tools_in_order(route: Route, context: CheckContext) -> bool:
    planned_calls, alignment = route.trace.calls, route.alignment
    if alignment.missing or alignment.extra or alignment.ordered:
        return bool(alignment.ordered) and not alignment.extra
    used: dict[str, list[int]] = {}
    for index in sorted([*alignment.exact.values(), *alignment.near.values()]):
        used.setdefault(context.calls[index].tool, []).append(index)
    return bool(
        match_in_order(planned_calls, [used[planned.step.tool] for planned in planned_calls])[1]
    )


def _usage_metrics(route: Route, context: CheckContext) -> dict[str, float]:
    """Return the shares of calls to a right tool with the right arguments, names and values."""
    alignment = route.alignment
    right = names = values = len(alignment.exact)
    for number, index in alignment.near.items():
        planned, call = route.trace.calls[number], context.calls[index]
        if call.refusal in ("malformed", "cut_off"):
            continue
        wrong = argument_differences(planned, call, context.tools)
        misnamed = [c for c in wrong if len(c.path) == 1 and MISSING in (c.before, c.after)]
        right += same_arguments(planned, call, context.tools)
        names += not misnamed
        values += len(misnamed) == len(wrong)
    paired = len(alignment.exact) + len(alignment.near)
    return {"usage": right / paired, "usage.names": names / paired, "usage.values": values / paired}


def recorded_route(context: CheckContext) -> list[ReferenceCall] | None:
    """Return the closest route as an episode's record keeps it; None if there is no plan."""
    if (route := context.route) is None:
        return None
    return [_reference_call(number, route, context) for number in range(len(route.trace.calls))]


def _reference_call(number: int, route: Route, context: CheckContext) -> ReferenceCall:
    planned = route.trace.calls[number]
    tool, args = planned.step.tool, None if planned.step.args is None else planned.args
    if (near := route.alignment.near.get(number)) is None:
        return ReferenceCall(tool, args, route.alignment.exact.get(number))
    changes = argument_differences(planned, context.calls[near], context.tools)
    names = dict.fromkeys(str(change.path[0]) for change in changes if change.path)
    return ReferenceCall(tool, args, near, True, tuple(names))
