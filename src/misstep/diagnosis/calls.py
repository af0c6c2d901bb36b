"""Candidate missteps among the calls: wrong, missing, unwanted, too early, or of the wrong tool."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice, product

from msgspec.structs import replace

from misstep.core.compare import differences
from misstep.core.records import Call, Category, Misstep, Note
from misstep.core.state import dotted, lookup
from misstep.core.task import Match
from misstep.core.values import Scalar, format_call, scalars
from misstep.core.world import Tools, ToolSpec
from misstep.diagnosis.reasons import argument_problem, unwanted_write_reason
from misstep.grading.alignment import (
    has_unknown_arguments,
    is_write,
    later_calls,
    out_of_order,
    route_changes_state,
    same_arguments,
    wrote,
)
from misstep.grading.context import CheckContext, Route, withheld_tools
from misstep.plans.interpreter import PlannedCall
from misstep.retrieval.search import stems
from misstep.text.words import name_parts

# Wrong calls, missing calls and so on: this many of each sort are examined, the earliest first.
# Each takes a pass over the episode, and only the first misstep is sought.
MAX_CANDIDATES = 50

SIMILAR = 0.2  # docs/measurements.md says how often tools reach these
RELATED = 0.1

_CHOICE_KINDS = ("wrong_tool", "extra_call", "unknown_tool")
# What an agent that lacks a tool is driven to, besides picking another.
_MISSING_TOOL_KINDS = (
    "missing_call",
    "early_stop",
    "wrong_answer",
    "step_limit",
    "loop",
)


def call_candidates(route: Route, context: CheckContext) -> Iterator[Misstep]:
    """Yield the departures from the route that matter to the check, in no order."""
    match, planned_calls, alignment = context.task.match, route.trace.calls, route.alignment
    matter, substitutes = _relevant_unmet(route, context), set[int]()
    near = sorted(matter & alignment.near.keys(), key=alignment.near.__getitem__)
    missing = sorted(matter - alignment.near.keys())
    for number in sorted(near[:MAX_CANDIDATES] + missing[:MAX_CANDIDATES]):
        if number in alignment.near:
            yield from _near_match_candidates(number, route, context)
        else:
            candidate = _missing_call(number, substitutes, route, context)
            substitutes.add(candidate.event)
            yield with_repair(candidate, planned_calls[number])
    # A write is no less unwanted for resembling a call that the reference makes in vain.
    in_vain = [i for n, i in alignment.near.items() if n not in matter and context.calls[i].changes]
    spare = (index for index in (*alignment.extra, *in_vain) if index not in substitutes)
    for index in islice((i for i in spare if _is_unwanted(i, context)), MAX_CANDIDATES):
        yield unwanted_call(index, context)
    if len(planned_calls) > 1 and match not in ("includes", "unordered"):
        yield from _out_of_order_candidates(route, context)


def call_candidates_under(match: Match, route: Route, context: CheckContext) -> Iterator[Misstep]:
    """Yield the candidates that there would be if the task had this `match`."""
    return call_candidates(route, replace(context, task=replace(context.task, match=match)))


def agent_misstep(
    event: int, category: Category, kind: str, reason: str, subject: str = ""
) -> Misstep:
    """Return a misstep that is blamed on the agent."""
    return Misstep(event, "agent", category, kind, reason, subject=subject)


def last_event(context: CheckContext) -> int:
    return max(len(context.episode.events) - 1, 0)


def attempted_calls(route: Route) -> dict[int, int]:
    """Return the event index of each planned call that the agent tried, well or badly."""
    return route.alignment.exact | route.alignment.near


def is_same_call(one: Call, other: Call) -> bool:
    return one.tool == other.tool and one.args == other.args


def _leaves_wrong_state(call: Call, route: Route, context: CheckContext) -> bool:
    """Return whether something that the call changed ends up unlike the reference's state."""
    paths = [dotted(change.path) for change in call.changes] if route.state else []
    return any(lookup(route.state, path) != lookup(context.final, path) for path in paths)


def left_no_trace(index: int, context: CheckContext) -> bool:
    """Return whether an unplanned write changed only what ends up as the reference leaves it."""
    call, route = context.calls[index], context.route
    if not call.changes or route is None or route.state is None:
        return False
    return (
        not _leaves_wrong_state(call, route, context)
        and index not in route.alignment.exact.values()
    )


def refused_call(index: int, call: Call) -> Misstep | None:
    """Return the misstep of a call that could not even be read, or None."""
    if call.refusal == "unknown_tool":
        return agent_misstep(index, "tool_selection", "unknown_tool", str(call.error))
    if call.refusal == "cut_off":
        return Misstep(index, "server", "arguments", "cut_off", f"{call.tool}: {call.error}")
    if call.refusal == "malformed":
        return agent_misstep(
            index, "arguments", "malformed_arguments", f"{call.tool}: {call.error}"
        )
    return None


def unwanted_call(index: int, context: CheckContext) -> Misstep:
    """Return the misstep of a call that the plan does not have."""
    call = context.calls[index]
    text = format_call(call.tool, call.args)
    if not wrote(call):
        reason = f"{text} is not part of the task"
        extra = agent_misstep(index, "tool_selection", "extra_call", reason, call.tool)
        return refused_call(index, call) or extra
    for earlier, made in context.calls.items():
        if earlier < index and wrote(made) and is_same_call(made, call):
            reason = f"{text} was done again, after step {earlier}"
            return agent_misstep(index, "state", "repeated_write", reason, call.tool)
    return unwanted_write(index, call)


def unwanted_write(index: int, call: Call) -> Misstep:
    """Return the misstep of a write that the task does not call for."""
    return agent_misstep(index, "state", "unwanted_write", unwanted_write_reason(call), call.tool)


def premature_write(index: int, blocked: Call, context: CheckContext) -> Misstep:
    """Return the misstep of a write after which a call that the task needs is refused."""
    call = context.calls[index]
    reason = (
        f"{format_call(call.tool, call.args)} came too early: "
        f"after it, {format_call(blocked.tool, blocked.args)} fails ({blocked.error})"
    )
    return Misstep(index, "agent", "planning", "premature_write", reason, blocked.tool, call.tool)


def _is_unwanted(index: int, context: CheckContext) -> bool:
    """Return whether a call that is no part of the plan counts against the episode."""
    if (match := context.task.match) != "effects":
        return match in ("unordered", "exact")
    call, opaque = context.calls[index], context.route.opaque_tools if context.route else ()
    if not call.changes and call.tool not in opaque:  # it did nothing, if its tool's work shows
        alike = (other for other in context.calls.values() if other.tool == call.tool)
        return wrote(call) and not any(other.changes for other in alike)
    return wrote(call) and not left_no_trace(index, context)


def with_repair(candidate: Misstep, planned: PlannedCall) -> Misstep:
    """Return the candidate with the call that was due, which it carries until it is tested."""
    return replace(candidate, repair={"tool": planned.step.tool, "args": planned.args})


def _near_match_candidates(number: int, route: Route, context: CheckContext) -> Iterator[Misstep]:
    """Yield the misstep of a call that had the right tool, and wrong arguments or no success."""
    planned, index = route.trace.calls[number], route.alignment.near[number]
    call = context.calls[index]
    # Meeting an injected fault is no misstep; grading/recovery judges what came next.
    if has_unknown_arguments(planned) or (
        call.spoiled_by and same_arguments(planned, call, context.tools)
    ):
        return
    did_as_planned = call.changes and planned.response and call.changes == planned.response.changes
    if did_as_planned and context.task.match == "effects" and call.tool not in route.opaque_tools:
        return
    candidate = _wrong_call(planned, index, context)
    blocker = (
        _ordering_cause(number, route, context) if candidate.kind == "unrecovered_error" else None
    )
    yield blocker or with_repair(candidate, planned)


def _ordering_cause(number: int, route: Route, context: CheckContext) -> Misstep | None:
    """Return the misstep in the order of calls that made the right call fail, if there is one."""
    planned_calls, tried = route.trace.calls, attempted_calls(route)
    planned, refused = planned_calls[number], tried[number]
    call = context.calls[refused]
    if overtaken := [n for n in planned.after if tried.get(n, -1) > refused]:
        first = planned_calls[min(overtaken)].step.tool
        reason = f"{call.tool} was called before {first}, and failed ({call.error})"
        return agent_misstep(refused, "planning", "wrong_order", reason, call.tool)
    for index in sorted(
        tried[later] for later in later_calls(planned_calls, number) if later in tried
    ):
        made = context.calls[index]
        if index < refused and wrote(made) and scalars(made.args) & scalars(planned.args):
            note = Note(refused, "refused, as it came too late")
            return replace(premature_write(index, call, context), evidence=(note,))
    return None


def _out_of_order_candidates(route: Route, context: CheckContext) -> Iterator[Misstep]:
    """Yield calls made before one that they must follow. For `effects`, only writes count."""
    tried, any_order = attempted_calls(route), context.task.match == "effects"
    for early, late in out_of_order(route):
        first, second = route.trace.calls[early], route.trace.calls[late]
        both_write = is_write(first, context) and is_write(second, context)
        if not any_order or both_write:
            rule = "which the reference calls first" if any_order else "and must come after it"
            tool = second.step.tool
            reason = f"{tool} was called before {first.step.tool}, {rule}"
            yield agent_misstep(tried[late], "planning", "wrong_order", reason, tool)


def _relevant_unmet(route: Route, context: CheckContext) -> set[int]:
    """Return the planned calls with no exact match that bear on the failure."""
    planned_calls = route.trace.calls
    unmet = {number for number in range(len(planned_calls)) if number not in route.alignment.exact}
    if context.task.match != "effects":
        return unmet
    if not route_changes_state(route, context):  # then a change is the failure, if there is one
        has_changed = any(differences(context.start, context.final, context.compare))
        return set() if has_changed else unmet
    # Any route is allowed, so a look-up counts only if a write that went wrong depended on it.
    matter = {
        number
        for number in unmet
        if is_write(planned_calls[number], context) or route.trace.undecided
    }
    if matter == unmet:
        return matter
    for number in sorted(unmet, reverse=True):
        if number in matter:
            sources = planned_calls[number].needs & unmet
            matter |= {
                source for source in sources if _caused_by_lookup(source, number, route, context)
            }
    return matter | _earlier_uses(matter, route, context)


def _caused_by_lookup(source: int, dependant: int, route: Route, context: CheckContext) -> bool:
    """Return whether a planned call went wrong for want of the look-up that feeds it."""
    alignment = route.alignment
    if source not in alignment.near:  # it was skipped, unless another look-up took its place
        spare = (context.calls[index] for index in alignment.extra)
        return not any(call.error is None and not call.writes for call in spare)
    if dependant not in alignment.near:
        return True
    # A look-up with other arguments did its job if it showed what the next call lacked.
    _, lacking = _wrong_and_missing_values(dependant, route, context)
    response = route.trace.calls[source].response
    needed = lacking & scalars(response.value if response else None)
    return not (needed and needed <= scalars(context.calls[alignment.near[source]].value))


def _earlier_uses(matter: set[int], route: Route, context: CheckContext) -> set[int]:
    """Return the planned calls that were made with the same wrong value as a relevant later one."""
    near = route.alignment.near
    mismatches = {number: _wrong_and_missing_values(number, route, context) for number in near}
    latest: dict[tuple[Scalar, Scalar], int] = {}  # by the wrong value and the one that was due
    for later in sorted(matter & near.keys(), key=near.__getitem__):
        latest |= dict.fromkeys(product(*mismatches[later]), near[later])
    return {
        number
        for number, mismatch in mismatches.items()
        if any(latest.get(pair, -1) > near[number] for pair in product(*mismatch))
    }


def _wrong_and_missing_values(
    number: int, route: Route, context: CheckContext
) -> tuple[set[Scalar], set[Scalar]]:
    """Return the values that the agent's call had and should not, and those that it lacked."""
    given = scalars(context.calls[route.alignment.near[number]].args)
    wanted = scalars(route.trace.calls[number].args)
    return given - wanted, wanted - given


def _wrong_call(planned: PlannedCall, index: int, context: CheckContext) -> Misstep:
    """Return what is wrong with a call of the right tool."""
    call = context.calls[index]
    if candidate := refused_call(index, call):
        return candidate
    if same_arguments(planned, call, context.tools):
        return _failed_call(index, call)
    problem = argument_problem(planned, call, context.tools)
    subject = f"{call.tool}.{problem.name}"
    return agent_misstep(index, "arguments", problem.kind, f"{call.tool} {problem.text}", subject)


def _failed_call(index: int, call: Call) -> Misstep:
    """Return the misstep of a call that did not work, though the plan accepts its arguments."""
    if call.refusal == "invalid_arguments":  # in a place where the plan allows any value
        return agent_misstep(index, "arguments", "invalid_arguments", str(call.error), call.tool)
    problem = f"failed ({call.error})" if call.error else "gave a corrupt result"
    reason = f"{format_call(call.tool, call.args)} {problem}, and was never made good"
    return agent_misstep(index, "error_handling", "unrecovered_error", reason, call.tool)


def _missing_call(
    number: int, taken: Collection[int], route: Route, context: CheckContext
) -> Misstep:
    """Return the misstep of a call that was never made: whatever the agent did when it was due.

    `taken` holds the calls that already stand in for other planned calls.
    """
    planned, tried = route.trace.calls[number], attempted_calls(route)
    tool = planned.step.tool
    wanted = describe_due(planned, context)
    since = max((tried[n] for n in range(number) if n in tried), default=-1)
    later = [tried[n] for n in later_calls(route.trace.calls, number) if tried.get(n, -1) > since]
    until = min(later, default=_last_agent_event(context))
    spare = [index for index in route.alignment.extra if index not in taken]
    if not is_write(planned, context):  # a look-up is of use only before the calls that follow it
        spare = [index for index in spare if since < index <= until]
    if (index := _substitute_call(planned, spare, route, context)) is not None:
        call = context.calls[index]
        reason = f"{format_call(call.tool, call.args)} was called; the task needs {wanted}"
        kind = "unknown_tool" if call.refusal == "unknown_tool" else "wrong_tool"
        return Misstep(index, "agent", "tool_selection", kind, reason, tool, call.tool)
    if until in tried.values():
        reason = f"{context.calls[until].tool} was called without {wanted} before it"
    else:
        reason = f"the agent stopped without {call_verb(planned)} {wanted}"
    return Misstep(until, "agent", "planning", "missing_call", reason, tool, tool)


def describe_due(planned: PlannedCall, context: CheckContext) -> str:
    """Return a call that was not made as often as it was due, as in `toggle() again`."""
    tool = planned.step.tool
    if has_unknown_arguments(planned):
        return tool
    made = (call for call in context.calls.values() if call.tool == tool and call.took_effect)
    was_made = any(call.args == planned.args for call in made)
    return format_call(tool, planned.args) + (" again" if was_made else "")


def call_verb(planned: PlannedCall) -> str:
    """Return the words for making this call, which differ if it is the user's."""
    return "having the user call" if planned.step.actor == "user" else "calling"


def _last_agent_event(context: CheckContext) -> int:
    own = (index for index, event in enumerate(context.episode.events) if event.actor == "agent")
    return max(own, default=last_event(context))


def _substitute_call(
    planned: PlannedCall, spare: list[int], route: Route, context: CheckContext
) -> int | None:
    """Return the call made instead of a planned one: on the same values, or with a used result."""
    if planned.step.actor != "agent":
        return None
    planned_tools = {other.step.tool for other in route.trace.calls}
    wanted, ranks = scalars(planned.args), {}
    for index in spare:
        call = context.calls[index]
        is_unknown = call.refusal == "unknown_tool"
        is_other_sort = call.writes != is_write(planned, context) and not is_unknown
        if call.tool in planned_tools or is_other_sort or left_no_trace(index, context):
            continue
        ties = len(wanted & scalars(call.args)) + _was_used(index, route, context)
        # Where any route is allowed, a call with no tie to the planned one is only a detour.
        is_strict = context.task.match != "effects" and not _was_answered(index, context)
        same_action = not wanted and name_parts(call.tool)[0] == name_parts(planned.step.tool)[0]
        if (
            ties
            or is_unknown
            or is_strict
            or (same_action and _leaves_wrong_state(call, route, context))
        ):
            is_misnamed = is_unknown and call.tool.startswith(planned.step.tool)
            ranks[index] = (is_misnamed, bool(call.changes), ties, call.error is None, -index)
    return max(ranks, key=ranks.__getitem__, default=None)


def _was_answered(index: int, context: CheckContext) -> bool:
    return any(event.actor == "user" for event in context.episode.events[index:])


def _was_used(index: int, route: Route, context: CheckContext) -> bool:
    """Return whether a value that the call gave went into a later call that is wrong."""
    wrong = {
        value
        for number, later in route.alignment.near.items()
        if later > index
        for value in scalars(context.calls[later].args) - scalars(route.trace.calls[number].args)
    }
    call = context.calls[index]
    return bool(wrong) and not wrong.isdisjoint(scalars(call.value) - scalars(call.args))


def refine_tool_choice(misstep: Misstep, context: CheckContext, is_dialogue: bool) -> Misstep:
    """Return the misstep with a more specific kind, if it concerns the choice of a tool."""
    route, call = context.route, context.calls.get(misstep.event)
    if route is None or misstep.blame != "agent":
        return misstep
    withheld = withheld_tools(context)
    if call and call.tool in withheld:
        return _retrieval_miss(misstep, call.tool)
    if withheld and misstep.kind in _MISSING_TOOL_KINDS:
        first = next(
            planned.step.tool for planned in route.trace.calls if planned.step.tool in withheld
        )
        return _retrieval_miss(misstep, first)
    if call is None or misstep.kind not in _CHOICE_KINDS:
        return misstep
    similarity = ToolSimilarity(context.tools)
    planned = _replacements(route, context, similarity).get(misstep.event)
    if planned and planned.step.tool in withheld:
        return _retrieval_miss(misstep, planned.step.tool)
    if call.tool not in context.tools or call.refusal == "unknown_tool":
        return misstep
    if planned and misstep.repair and misstep.repair["tool"] != planned.step.tool:
        return misstep  # replay proved that another tool was due
    if planned and is_dialogue:  # the choice came of the talk, and not of the tools' descriptions
        needed = planned.step.tool
        reason = f"{format_call(call.tool, call.args)} was called; the task needs {needed}"
        wrong = replace(misstep, category="tool_selection", kind="wrong_tool")
        return replace(wrong, reason=reason, needed=needed)
    if planned:
        return _wrong_choice(misstep, call, planned, context.tools[call.tool], similarity)
    if misstep.kind == "extra_call" and route.trace.calls:
        return _redundant_call(misstep, call, route, similarity)
    return misstep


def _retrieval_miss(misstep: Misstep, needed: str) -> Misstep:
    reason = f"the task needs {needed}, which the pool did not offer; try a higher --top-k"
    missed = replace(misstep, blame="task", category="tool_selection", kind="retrieval_miss")
    return replace(missed, reason=reason, needed=needed, subject=needed)


class ToolSimilarity:
    """The cosine between tools' words, each weighted by how rare it is among these tools."""

    def __init__(self, tools: Tools) -> None:
        self._words = {name: _stem_counts(name, spec.description) for name, spec in tools.items()}
        self._uses = Counter(word for words in self._words.values() for word in words)

    def between(self, first: str, second: str) -> float:
        """Return how alike two tools read, from 0 to 1."""
        left, right = self._vector(first), self._vector(second)
        shared = sum(weight * right.get(word, 0.0) for word, weight in left.items())
        return shared / (math.hypot(*left.values()) * math.hypot(*right.values()) or 1.0)

    def _vector(self, name: str) -> dict[str, float]:
        counts, total = self._words.get(name) or _stem_counts(name, ""), len(self._words)
        return {
            word: (1 + math.log(count)) * (1 + math.log((1 + total) / (1 + self._uses[word])))
            for word, count in counts.items()
        }


def _replacements(
    route: Route, context: CheckContext, similarity: ToolSimilarity
) -> dict[int, PlannedCall]:
    """Return for each unplanned call the missing one that it stands in for.

    That is the one with most of its values, and among those the one with the most similar tool.
    """
    planned_calls, calls = route.trace.calls, context.calls
    planned_tools = {planned.step.tool for planned in planned_calls}
    spare = [index for index in route.alignment.extra if calls[index].tool not in planned_tools]
    missing = [
        number for number in route.alignment.missing if planned_calls[number].step.actor == "agent"
    ]

    def distance(call: Call, planned: PlannedCall) -> tuple[int, float]:
        shared = scalars(call.args) & scalars(planned.args)
        return -len(shared), -similarity.between(call.tool, planned.step.tool)

    candidates = sorted(
        (distance(calls[index], planned_calls[number]), index, number)
        for index in spare[:MAX_CANDIDATES]
        for number in missing[:MAX_CANDIDATES]
    )
    paired: dict[int, int] = {}
    for _, index, number in candidates:
        if index not in paired and number not in paired.values():
            paired[index] = number
    return {index: planned_calls[number] for index, number in paired.items()}


def _wrong_choice(
    misstep: Misstep, call: Call, planned: PlannedCall, chosen: ToolSpec, similarity: ToolSimilarity
) -> Misstep:
    needed = planned.step.tool
    if similarity.between(call.tool, needed) < SIMILAR:
        kind, why = "misread_intent", "which does something else"
    elif unplaced := _unsupported_arguments(planned, call, chosen):
        kind, why = "ignored_parameters", f"which, unlike it, takes {', '.join(unplaced)}"
    else:
        kind, why = "similar_tool", "which is described in some of the same words"
    reason = f"{format_call(call.tool, call.args)} was called; the task needs {needed}, {why}"
    return replace(misstep, kind=kind, reason=reason, needed=needed)


def _unsupported_arguments(planned: PlannedCall, call: Call, chosen: ToolSpec) -> list[str]:
    """Return the needed arguments that the chosen tool has no parameter for, under any name."""
    takes = chosen.parameters.get("properties")
    if takes is None:  # its parameters are not known
        return []
    passed = {str(value).casefold() for name, value in call.args.items() if name in takes}
    lost = [
        n for n, v in planned.args.items() if n not in takes and str(v).casefold() not in passed
    ]
    # A parameter of its own that was given some other value may be the same one, renamed.
    wanted = {str(value).casefold() for value in planned.args.values()}
    renamed = [
        name
        for name, value in call.args.items()
        if name in takes and name not in planned.args and str(value).casefold() not in wanted
    ]
    return lost if len(lost) > len(renamed) else []


def _redundant_call(
    misstep: Misstep, call: Call, route: Route, similarity: ToolSimilarity
) -> Misstep:
    tools = [planned.step.tool for planned in route.trace.calls]
    nearest = max(tools, key=lambda tool: similarity.between(call.tool, tool))
    text = format_call(call.tool, call.args)
    if similarity.between(call.tool, nearest) >= RELATED:
        reason = f"{text} was not needed; the task calls for {nearest}, and no more of its kind"
        return replace(misstep, kind="redundant_related", reason=reason)
    return replace(misstep, kind="redundant_unrelated", reason=f"{text} is no part of the task")


@lru_cache(maxsize=4096)
def _stem_counts(name: str, description: str) -> Counter[str]:
    return Counter(stems(f"{name} {name} {description}"))
