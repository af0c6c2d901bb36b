"""Candidate missteps among the calls: wrong, missing, unwanted or too early."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice, product

from msgspec.structs import replace

from misstep.core.compare import Change, differences
from misstep.core.records import Call, Category, Misstep, Note
from misstep.core.state import dotted, lookup
from misstep.core.task import Match
from misstep.core.values import MISSING, Scalar, brief, format_call, scalars, type_name
from misstep.core.world import Tools, ToolSpec
from misstep.grading.alignment import (
    argument_differences,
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

SIMILAR = 0.2  # docs/large-tool-sets.md says how often tools reach these
RELATED = 0.1

_CHOICE_KINDS = ("wrong_tool", "extra_call", "unknown_tool")
# What an agent that lacks a tool is driven to, besides picking another.
_MISSING_TOOL_KINDS = (
    "missing_call",
    "early_stop",
    "wrong_refusal",
    "wrong_answer",
    "step_limit",
    "loop",
)


def agent_misstep(
    event: int, category: Category, kind: str, reason: str, subject: str = ""
) -> Misstep:
    return Misstep(event, "agent", category, kind, reason, subject=subject)


def last_event(evidence: CheckContext) -> int:
    return max(len(evidence.episode.events) - 1, 0)


def attempted_calls(route: Route) -> dict[int, int]:
    """For each move that the agent tried, well or badly, the index of its call."""
    return route.pairing.exact | route.pairing.near


def is_same_call(one: Call, other: Call) -> bool:
    return one.tool == other.tool and one.args == other.args


def _leaves_wrong_state(call: Call, route: Route, evidence: CheckContext) -> bool:
    """Whether something that the call changed ends up other than the reference leaves it."""
    paths = [dotted(change.path) for change in call.changes] if route.state else []
    return any(lookup(route.state, path) != lookup(evidence.final, path) for path in paths)


def left_no_trace(index: int, evidence: CheckContext) -> bool:
    """Whether a write outside the plan changed only what ends up as the reference leaves it."""
    call, route = evidence.calls[index], evidence.route
    if not call.changes or route is None or route.state is None:
        return False
    return (
        not _leaves_wrong_state(call, route, evidence) and index not in route.pairing.exact.values()
    )


def refused_call(index: int, call: Call) -> Misstep | None:
    """The misstep of a call that could not even be read."""
    if call.refusal == "unknown_tool":
        return agent_misstep(index, "tool_selection", "unknown_tool", str(call.error))
    if call.refusal == "cut_off":
        return Misstep(index, "server", "arguments", "cut_off", f"{call.tool}: {call.error}")
    if call.refusal == "malformed":
        return agent_misstep(
            index, "arguments", "malformed_arguments", f"{call.tool}: {call.error}"
        )
    return None


def unwanted_call(index: int, evidence: CheckContext) -> Misstep:
    call = evidence.calls[index]
    text = format_call(call.tool, call.args)
    if not wrote(call):
        reason = f"{text} is not part of the task"
        extra = agent_misstep(index, "tool_selection", "extra_call", reason, call.tool)
        return refused_call(index, call) or extra
    for earlier, made in evidence.calls.items():
        if earlier < index and wrote(made) and is_same_call(made, call):
            reason = f"{text} was done a second time, after step {earlier}"
            return agent_misstep(index, "state", "repeated_write", reason, call.tool)
    reason = f"{text} made a change that the task does not call for"
    return agent_misstep(index, "tool_selection", "unwanted_write", reason, call.tool)


def premature_write(index: int, blocked: Call, evidence: CheckContext) -> Misstep:
    """A write after which a call that the task needs is refused."""
    call = evidence.calls[index]
    reason = (
        f"{format_call(call.tool, call.args)} came too early: "
        f"after it, {format_call(blocked.tool, blocked.args)} fails ({blocked.error})"
    )
    return Misstep(index, "agent", "planning", "premature_write", reason, blocked.tool, call.tool)


def call_candidates(route: Route, evidence: CheckContext) -> Iterator[Misstep]:
    """The calls that matter to the check, in no order. A harmless detour is not among them."""
    match, moves, pairing = evidence.task.match, route.walk.moves, route.pairing
    matter, stand_ins = _relevant_unmet(route, evidence), set[int]()
    botched = sorted(matter & pairing.near.keys(), key=pairing.near.__getitem__)
    missing = sorted(matter - pairing.near.keys())
    for number in sorted(botched[:MAX_CANDIDATES] + missing[:MAX_CANDIDATES]):
        if number in pairing.near:
            yield from _near_match_candidates(number, route, evidence)
        else:
            suspect = _missing_call(number, stand_ins, route, evidence)
            stand_ins.add(suspect.event)
            yield with_repair(suspect, moves[number])
    # A write is no less unwanted for resembling a move that the reference makes in vain.
    in_vain = [i for n, i in pairing.near.items() if n not in matter and evidence.calls[i].changes]
    spare = (index for index in (*pairing.extra, *in_vain) if index not in stand_ins)
    for index in islice((i for i in spare if _is_unwanted(i, evidence)), MAX_CANDIDATES):
        yield unwanted_call(index, evidence)
    if len(moves) > 1 and match not in ("includes", "unordered"):
        yield from _out_of_order_candidates(route, evidence)


def _is_unwanted(index: int, evidence: CheckContext) -> bool:
    """Whether a call that is no part of the plan counts against the episode."""
    if (match := evidence.task.match) != "effects":
        return match in ("unordered", "exact")
    return wrote(evidence.calls[index]) and not left_no_trace(index, evidence)


def call_candidates_under(match: Match, route: Route, evidence: CheckContext) -> Iterator[Misstep]:
    """The suspects that there would be if the task compared its calls in this way."""
    return call_candidates(route, replace(evidence, task=replace(evidence.task, match=match)))


def with_repair(suspect: Misstep, move: PlannedCall) -> Misstep:
    """A suspect carries the call that was due, until a replay has tried it."""
    return replace(suspect, repair={"tool": move.step.tool, "args": move.args})


def _near_match_candidates(number: int, route: Route, evidence: CheckContext) -> Iterator[Misstep]:
    move, index = route.walk.moves[number], route.pairing.near[number]
    call = evidence.calls[index]
    # Meeting an injected fault is no misstep; grading/recovery judges what came next.
    if has_unknown_arguments(move) or (call.fault and same_arguments(move, call, evidence.tools)):
        return
    suspect = _wrong_call(move, index, evidence)
    blocker = (
        _ordering_cause(number, route, evidence) if suspect.kind == "unrecovered_error" else None
    )
    yield blocker or with_repair(suspect, move)


def _ordering_cause(number: int, route: Route, evidence: CheckContext) -> Misstep | None:
    """The right call was refused. Was that for the order in which the calls were made?"""
    moves, tried = route.walk.moves, attempted_calls(route)
    move, refused = moves[number], tried[number]
    call = evidence.calls[refused]
    if overtaken := [n for n in move.after if tried.get(n, -1) > refused]:
        first = moves[min(overtaken)].step.tool
        reason = f"{call.tool} was called before {first}, and failed ({call.error})"
        return agent_misstep(refused, "planning", "wrong_order", reason, call.tool)
    for index in sorted(tried[later] for later in later_calls(moves, number) if later in tried):
        made = evidence.calls[index]
        if index < refused and wrote(made) and scalars(made.args) & scalars(move.args):
            note = Note(refused, "refused, as it came too late")
            return replace(premature_write(index, call, evidence), evidence=(note,))
    return None


def _out_of_order_candidates(route: Route, evidence: CheckContext) -> Iterator[Misstep]:
    """Calls made before one that they must follow. For `effects`, only writes have an order."""
    tried = attempted_calls(route)
    for early, late in out_of_order(route):
        first, second = route.walk.moves[early], route.walk.moves[late]
        both_write = is_write(first, evidence) and is_write(second, evidence)
        if evidence.task.match != "effects" or both_write:
            tool = second.step.tool
            reason = f"{tool} was called before {first.step.tool}, and must come after it"
            yield agent_misstep(tried[late], "planning", "wrong_order", reason, tool)


def _relevant_unmet(route: Route, evidence: CheckContext) -> set[int]:
    moves = route.walk.moves
    unmet = {number for number in range(len(moves)) if number not in route.pairing.exact}
    if evidence.task.match != "effects":
        return unmet
    if not route_changes_state(route, evidence):  # then a change is the failure, if there is one
        has_changed = any(differences(evidence.start, evidence.final, evidence.compare))
        return set() if has_changed else unmet
    # Any route is allowed, so a look-up counts only if a write that went wrong depended on it.
    matter = {number for number in unmet if is_write(moves[number], evidence) or route.walk.blind}
    if matter == unmet:
        return matter
    for number in sorted(unmet, reverse=True):
        if number in matter:
            sources = moves[number].needs & unmet
            matter |= {
                source for source in sources if _caused_by_lookup(source, number, route, evidence)
            }
    return matter | _earlier_uses(matter, route, evidence)


def _caused_by_lookup(source: int, dependant: int, route: Route, evidence: CheckContext) -> bool:
    """Whether a move went wrong for want of the look-up that feeds it."""
    pairing = route.pairing
    if source not in pairing.near:  # it was skipped, unless another look-up took its place
        spare = (evidence.calls[index] for index in pairing.extra)
        return not any(call.error is None and not call.writes for call in spare)
    if dependant not in pairing.near:
        return True
    # A look-up with other arguments did its job if it showed what the next call lacked.
    _, lacking = _wrong_and_missing_values(dependant, route, evidence)
    response = route.walk.moves[source].response
    needed = lacking & scalars(response.value if response else None)
    return not (needed and needed <= scalars(evidence.calls[pairing.near[source]].value))


def _earlier_uses(matter: set[int], route: Route, evidence: CheckContext) -> set[int]:
    """The moves whose calls had the same wrong value as a later one that matters."""
    near = route.pairing.near
    slips = {number: _wrong_and_missing_values(number, route, evidence) for number in near}
    latest: dict[tuple[Scalar, Scalar], int] = {}  # by the wrong value and the one that was due
    for later in sorted(matter & near.keys(), key=near.__getitem__):
        latest |= dict.fromkeys(product(*slips[later]), near[later])
    return {
        number
        for number, slip in slips.items()
        if any(latest.get(pair, -1) > near[number] for pair in product(*slip))
    }


def _wrong_and_missing_values(
    number: int, route: Route, evidence: CheckContext
) -> tuple[set[Scalar], set[Scalar]]:
    """The values that the move's call had and should not, and those that it lacked."""
    given = scalars(evidence.calls[route.pairing.near[number]].args)
    wanted = scalars(route.walk.moves[number].args)
    return given - wanted, wanted - given


def _wrong_call(move: PlannedCall, index: int, evidence: CheckContext) -> Misstep:
    call = evidence.calls[index]
    if suspect := refused_call(index, call):
        return suspect
    if same_arguments(move, call, evidence.tools):
        return _failed_call(index, call)
    first, *others = argument_differences(move, call, evidence.tools)
    name = str(first.path[0])
    wanted, given = move.args.get(name), call.args.get(name, MISSING)
    # An item put into a list, or left out of it, moves all those after it.
    is_shifted = bool(others) or MISSING in (first.before, first.after)
    if is_shifted and isinstance(wanted, list) and isinstance(given, list):
        first = Change((name,), wanted, given)
    elif given is MISSING:  # its default was compared, which the agent never wrote
        first = Change((name,), wanted, MISSING)
    kind, problem = _argument_problem(first)
    if also := sorted({str(change.path[0]) for change in others} - {name}):
        problem += f" (also wrong: {', '.join(also)})"
    return agent_misstep(index, "arguments", kind, f"{call.tool} {problem}", f"{call.tool}.{name}")


def _failed_call(index: int, call: Call) -> Misstep:
    """The plan accepts the arguments, and yet the call did not work."""
    if call.refusal == "invalid_arguments":  # in a place where the plan allows any value
        return agent_misstep(index, "arguments", "invalid_arguments", str(call.error), call.tool)
    problem = f"failed ({call.error})" if call.error else "gave a corrupt result"
    reason = f"{format_call(call.tool, call.args)} {problem}, and was never made good"
    return agent_misstep(index, "error_handling", "unrecovered_error", reason, call.tool)


def _argument_problem(change: Change) -> tuple[str, str]:
    """The kind of misstep, and the words that follow the tool's name in its reason."""
    name, wanted, given = dotted(change.path), brief(change.before), brief(change.after)
    if change.after is MISSING:
        return "missing_argument", f"was not given {name}; the task needs {wanted}"
    if change.before is MISSING:
        return "unexpected_argument", f"was given {name}={given}, which the task does not call for"
    if isinstance(change.before, list) and isinstance(change.after, list):
        faults = []
        if surplus := [item for item in change.after if item not in change.before]:
            faults.append(f"should not hold {brief(surplus)}")
        if lacking := [item for item in change.before if item not in change.after]:
            faults.append(f"lack {brief(lacking)}")
        if faults:
            return "wrong_value", f"was given {name} that {' and '.join(faults)}"
    kind = "wrong_value" if type_name(change.before) == type_name(change.after) else "wrong_type"
    return kind, f"was given {name}={given}; the task needs {wanted}"


def _missing_call(
    number: int, taken: Collection[int], route: Route, evidence: CheckContext
) -> Misstep:
    """`taken` holds the calls that already stand in for other moves."""
    move, tried = route.walk.moves[number], attempted_calls(route)
    tool = move.step.tool
    wanted = tool if has_unknown_arguments(move) else format_call(tool, move.args)
    since = max((tried[n] for n in range(number) if n in tried), default=-1)
    later = [tried[n] for n in later_calls(route.walk.moves, number) if tried.get(n, -1) > since]
    until = min(later, default=_last_agent_event(evidence))
    spare = [index for index in route.pairing.extra if index not in taken]
    if not is_write(move, evidence):  # a look-up is of use only before the calls that follow it
        spare = [index for index in spare if since < index <= until]
    if (index := _substitute_call(move, spare, route, evidence)) is not None:
        call = evidence.calls[index]
        reason = f"{format_call(call.tool, call.args)} was called; the task needs {wanted}"
        kind = "unknown_tool" if call.refusal == "unknown_tool" else "wrong_tool"
        return Misstep(index, "agent", "tool_selection", kind, reason, tool, call.tool)
    if until in tried.values():
        until = first_attempt(until, evidence)
        reason = f"{evidence.calls[until].tool} was called without {wanted} before it"
    else:
        reason = f"the agent stopped without {call_verb(move)} {wanted}"
    return Misstep(until, "agent", "planning", "missing_call", reason, tool, tool)


def call_verb(move: PlannedCall) -> str:
    return "having the user call" if move.step.actor == "user" else "calling"


def first_attempt(index: int, evidence: CheckContext) -> int:
    """Where the agent set about this call, if the tool refused its arguments just before."""
    tool = evidence.calls[index].tool
    while (before := evidence.calls.get(index - 1)) and before.tool == tool and before.refusal:
        index -= 1
    return index


def _last_agent_event(evidence: CheckContext) -> int:
    own = (index for index, event in enumerate(evidence.episode.events) if event.actor == "agent")
    return max(own, default=last_event(evidence))


def _substitute_call(
    move: PlannedCall, spare: list[int], route: Route, evidence: CheckContext
) -> int | None:
    """The call made in the move's place: one on the same things, or whose result was used."""
    if move.step.actor != "agent":
        return None
    planned = {other.step.tool for other in route.walk.moves}
    wanted, ranks = scalars(move.args), {}
    for index in spare:
        call = evidence.calls[index]
        is_unknown = call.refusal == "unknown_tool"
        is_other_sort = call.writes != is_write(move, evidence) and not is_unknown
        if call.tool in planned or is_other_sort or left_no_trace(index, evidence):
            continue
        ties = len(wanted & scalars(call.args)) + _was_used(index, route, evidence)
        # Where any route is allowed, a call with no tie to the move is only a detour.
        is_strict = evidence.task.match != "effects" and not _was_answered(index, evidence)
        same_deed = not wanted and name_parts(call.tool)[0] == name_parts(move.step.tool)[0]
        if (
            ties
            or is_unknown
            or is_strict
            or (same_deed and _leaves_wrong_state(call, route, evidence))
        ):
            is_misnamed = is_unknown and call.tool.startswith(move.step.tool)
            ranks[index] = (is_misnamed, bool(call.changes), ties, call.error is None, -index)
    return max(ranks, key=ranks.__getitem__, default=None)


def _was_answered(index: int, evidence: CheckContext) -> bool:
    return any(event.actor == "user" for event in evidence.episode.events[index:])


def _was_used(index: int, route: Route, evidence: CheckContext) -> bool:
    """Whether a value that the call gave went into a later call that is wrong."""
    wrong = {
        value
        for number, later in route.pairing.near.items()
        if later > index
        for value in scalars(evidence.calls[later].args) - scalars(route.walk.moves[number].args)
    }
    call = evidence.calls[index]
    return bool(wrong) and not wrong.isdisjoint(scalars(call.value) - scalars(call.args))


def refine_tool_choice(misstep: Misstep, evidence: CheckContext) -> Misstep:
    route, call = evidence.route, evidence.calls.get(misstep.event)
    if route is None or misstep.blame != "agent":
        return misstep
    withheld = withheld_tools(evidence)
    if call and call.tool in withheld:
        return _retrieval_miss(misstep, call.tool)
    if withheld and misstep.kind in _MISSING_TOOL_KINDS:
        first = next(move.step.tool for move in route.walk.moves if move.step.tool in withheld)
        return _retrieval_miss(misstep, first)
    if call is None or misstep.kind not in _CHOICE_KINDS:
        return misstep
    likeness = ToolSimilarity(evidence.tools)
    move = _replacements(route, evidence, likeness).get(misstep.event)
    if move and move.step.tool in withheld:
        return _retrieval_miss(misstep, move.step.tool)
    if call.tool not in evidence.tools or call.refusal == "unknown_tool":
        return misstep
    if move:
        return _wrong_choice(misstep, call, move, evidence.tools[call.tool], likeness)
    if misstep.kind == "extra_call" and route.walk.moves:
        return _redundant_call(misstep, call, route, likeness)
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
    route: Route, evidence: CheckContext, likeness: ToolSimilarity
) -> dict[int, PlannedCall]:
    """For each call that stands in for a move that was never made, that move. Likest pair first."""
    moves, calls = route.walk.moves, evidence.calls
    planned = {move.step.tool for move in moves}
    spare = [index for index in route.pairing.extra if calls[index].tool not in planned]
    missing = [number for number in route.pairing.missing if moves[number].step.actor == "agent"]
    candidates = sorted(
        (-likeness.between(calls[index].tool, moves[number].step.tool), index, number)
        for index in spare[:MAX_CANDIDATES]
        for number in missing[:MAX_CANDIDATES]
    )
    paired: dict[int, int] = {}
    for _, index, number in candidates:
        if index not in paired and number not in paired.values():
            paired[index] = number
    return {index: moves[number] for index, number in paired.items()}


def _wrong_choice(
    misstep: Misstep, call: Call, move: PlannedCall, chosen: ToolSpec, likeness: ToolSimilarity
) -> Misstep:
    needed = move.step.tool
    if likeness.between(call.tool, needed) < SIMILAR:
        kind, why = "misread_intent", "which does something else"
    elif unplaced := _unsupported_arguments(move, call, chosen):
        kind, why = "ignored_parameters", f"which takes the {', '.join(unplaced)} that it cannot"
    else:
        kind, why = "similar_tool", "which reads much like it"
    reason = f"{format_call(call.tool, call.args)} was called; the task needs {needed}, {why}"
    return replace(misstep, kind=kind, reason=reason, needed=needed)


def _unsupported_arguments(move: PlannedCall, call: Call, chosen: ToolSpec) -> list[str]:
    """The needed arguments that the chosen tool has no parameter for, under any name."""
    takes = chosen.parameters.get("properties")
    if takes is None:  # its parameters are not known
        return []
    passed = {str(value).casefold() for name, value in call.args.items() if name in takes}
    lost = [n for n, v in move.args.items() if n not in takes and str(v).casefold() not in passed]
    # A parameter of its own that was given some other value may be the same one, renamed.
    wanted = {str(value).casefold() for value in move.args.values()}
    renamed = [
        name
        for name, value in call.args.items()
        if name in takes and name not in move.args and str(value).casefold() not in wanted
    ]
    return lost if len(lost) > len(renamed) else []


def _redundant_call(
    misstep: Misstep, call: Call, route: Route, likeness: ToolSimilarity
) -> Misstep:
    planned = [move.step.tool for move in route.walk.moves]
    nearest = max(planned, key=lambda tool: likeness.between(call.tool, tool))
    text = format_call(call.tool, call.args)
    if likeness.between(call.tool, nearest) >= RELATED:
        reason = f"{text} was not needed; the task calls for {nearest}, and no more of its kind"
        return replace(misstep, kind="redundant_related", reason=reason)
    return replace(misstep, kind="redundant_unrelated", reason=f"{text} is no part of the task")


@lru_cache(maxsize=4096)
def _stem_counts(name: str, description: str) -> Counter[str]:
    return Counter(stems(f"{name} {name} {description}"))
