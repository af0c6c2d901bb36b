"""Aligning an episode's calls with a route through the reference plan, and whether they satisfy it."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise, product

from misstep.core.compare import (
    Adjacency,
    Change,
    differences,
    json_equal,
    longest_common_subsequence,
    maximum_matching,
    ordered_matching,
    state_differences,
)
from misstep.core.errors import SearchLimitReached
from misstep.core.records import Call
from misstep.core.schema import has_formats, normalize_arguments, with_defaults
from misstep.core.values import Json, JsonObject, encode, format_call, leaves
from misstep.core.world import Response, Tools
from misstep.grading.context import (
    MAX_PROBLEMS_SHOWN,
    Alignment,
    CheckContext,
    Failure,
    Route,
    failure_from,
)
from misstep.plans.expressions import UNKNOWN
from misstep.plans.interpreter import PlannedCall

# Past this many unpaired moves and free calls of one tool, not every pair is compared. It bears on
# which wrong call is named beside a move, and never on whether the move was made.
MAX_COMPARED = 16

_MAX_UNINDEXED = 12  # calls of one tool, which cost less to compare one by one than to index


def argument_differences(move: PlannedCall, call: Call, tools: Tools) -> list[Change]:
    """Where the call differs from the move, both as they are written and as the tool takes them."""
    if move.step.args is None:
        return []
    if move.args.keys() == call.args.keys() and not _may_normalize_equal(move, call, tools):
        return list(differences(move.args, call.args, move.step.compare))
    wanted, given = (with_defaults(call.tool, args, tools) for args in (move.args, call.args))
    if not (written := list(differences(wanted, given, move.step.compare))):
        return []
    wanted = normalize_arguments(
        call.tool, move.args, tools, convert=not _was_mistyped(move.response)
    )
    given = normalize_arguments(call.tool, call.args, tools, convert=not _was_mistyped(call))
    real = {change.path for change in differences(wanted, given, move.step.compare)}
    if not real:
        return []
    within = {path[:size] for path in real for size in range(len(path) + 1)}
    return [
        change
        for change in written
        if change.path in within or any(change.path[:n] in real for n in range(len(change.path)))
    ] or written  # the items of a set have other places once they are sorted


def _was_mistyped(made: Call | Response | None) -> bool:
    """A tool that refused its arguments did not convert them."""
    return made is not None and made.refusal == "invalid_arguments"


def same_arguments(move: PlannedCall, call: Call, tools: Tools) -> bool:
    if call.refusal in ("malformed", "cut_off"):
        return False
    if move.args.keys() == call.args.keys() and move.step.args is not None:
        if json_equal(move.args, call.args, move.step.compare):
            return True
        if not _may_normalize_equal(move, call, tools):
            return False
    return not argument_differences(move, call, tools)


def _may_normalize_equal(move: PlannedCall, call: Call, tools: Tools) -> bool:
    """Whether a default, a conversion or a format could make unequal arguments equal."""
    for name, value in call.args.items():
        if isinstance(value, dict | list) or type(value) is not type(move.args[name]):
            return True
    return call.tool in tools and has_formats(tools[call.tool])


def is_faulted_write(call: Call) -> bool:
    """A write that took effect, although a fault spoilt its reply."""
    return call.fault is not None and call.fault.took_effect and call.writes


def fulfils(move: PlannedCall, call: Call, tools: Tools) -> bool:
    """Whether the call is this move, and worked unless the reference's call fails too."""
    if call.tool != move.step.tool or not same_arguments(move, call, tools):
        return False
    if call.fault:
        return is_faulted_write(call) or (
            move.response is not None and move.response.fault is not None
        )
    expects_error = move.response is not None and move.response.error is not None
    return call.error is None or expects_error


def align_calls(moves: Sequence[PlannedCall], calls: Mapping[int, Call], tools: Tools) -> Alignment:
    """The most exact pairs possible, in order where that can be; then the rest by tool."""
    exact, ordered = match_in_order(moves, _fulfilling_calls(moves, calls, tools))
    near = _near_matches(moves, exact, calls, tools)
    retried = {move.step.tool for move in moves if move.step.retries}
    used = {*exact.values(), *near.values(), *_checks_after_timeouts(calls)}
    return Alignment(
        exact,
        near,
        [n for n in range(len(moves)) if n not in exact and n not in near],
        [
            index
            for index, call in calls.items()
            if index not in used and call.actor == "agent" and not _is_recovery(call, retried)
        ],
        ordered,
    )


def _fulfilling_calls(
    moves: Sequence[PlannedCall], calls: Mapping[int, Call], tools: Tools
) -> Adjacency:
    """The calls that fulfil each move. Moves that are alike share one list."""
    by_tool = _by_tool({index: call.tool for index, call in calls.items()})

    @cache
    def by_arguments(tool: str, loose: frozenset[str]) -> dict[Hashable, list[int]]:
        found = defaultdict(list)
        for index in by_tool[tool]:
            found[_arguments_key(tool, calls[index].args, loose, tools)].append(index)
        return found

    known, fits = dict[Hashable, list[int]](), []
    for move in moves:
        step, response = move.step, move.response
        ending = response and (response.error is None, response.fault is None)
        kind = (step.tool, step.args is None, repr(move.args), step.compare, ending)
        if kind not in known:
            options, loose = by_tool[step.tool], _loose_names(move)
            if len(options) > _MAX_UNINDEXED and step.args is not None and "*" not in loose:
                key = _arguments_key(step.tool, move.args, loose, tools)
                options = by_arguments(step.tool, loose).get(key, [])
            known[kind] = [index for index in options if fulfils(move, calls[index], tools)]
        fits.append(known[kind])
    return fits


def _by_tool(tools: Mapping[int, str]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for place, tool in tools.items():
        found[tool].append(place)
    return found


def _loose_names(move: PlannedCall) -> frozenset[str]:
    """The arguments that a rule under `compare` reaches into; `*` for all."""
    return frozenset(rule.path[0] if rule.path else "*" for rule in move.step.compare)


def _arguments_key(tool: str, args: JsonObject, loose: Collection[str], tools: Tools) -> Hashable:
    """What a move and a call have in common whenever `same_arguments` holds."""
    whole = normalize_arguments(tool, args, tools)
    strict = {name: value for name, value in whole.items() if name.split(".")[0] not in loose}
    return frozenset(leaves(strict))


def later_calls(moves: Sequence[PlannedCall], number: int) -> set[int]:
    """The moves that the plan puts after this one, at any remove."""
    found = set[int]()
    for later, move in enumerate(moves):
        if number in move.after or not move.after.isdisjoint(found):
            found.add(later)
    return found


def match_in_order(
    moves: Sequence[PlannedCall], fits: Adjacency
) -> tuple[dict[int, int], bool | None]:
    """A maximum matching, and whether it pairs every move in an order that the plan allows.

    That is None if the search for such an order was cut short.
    """
    pairs = longest_common_subsequence(fits)
    if len(pairs) == len(moves):
        return pairs, True
    pairs = maximum_matching(fits, pairs)
    if len(pairs) < len(moves):
        return pairs, False
    try:
        in_order = ordered_matching(fits, [move.after for move in moves])
    except SearchLimitReached:
        return pairs, None
    return in_order or pairs, in_order is not None


def _near_matches(
    moves: Sequence[PlannedCall], exact: Mapping[int, int], calls: Mapping[int, Call], tools: Tools
) -> dict[int, int]:
    """Give each unpaired move the most similar free call of its tool."""
    taken, near = set(exact.values()), dict[int, int]()
    while True:
        unpaired = {n: m.step.tool for n, m in enumerate(moves) if n not in exact and n not in near}
        free = _by_tool({index: call.tool for index, call in calls.items() if index not in taken})
        candidates = sorted(
            (
                _mismatch_rank(moves[n], calls[index], tools),
                n,
                _attempt_rank(index, calls[index]),
                index,
            )
            for tool, numbers in _by_tool(unpaired).items()
            for n, index in _shortlist(numbers, free[tool], moves, calls)
        )
        if not candidates:
            return near
        for _, number, _, index in candidates:
            if number not in near and index not in taken:
                near[number] = index
                taken.add(index)


def _shortlist(
    numbers: list[int], indexes: list[int], moves: Sequence[PlannedCall], calls: Mapping[int, Call]
) -> set[tuple[int, int]]:
    """All pairs, if they are few. Else those that share a rare value, or a place in the order."""
    if min(len(numbers), len(indexes)) <= MAX_COMPARED:
        return set(product(numbers, indexes))
    holders = defaultdict[Json, list[int]](list)
    for index in indexes:
        for leaf in leaves(calls[index].args):
            holders[leaf].append(index)
    by_value = {
        (number, index)
        for number in numbers
        for leaf in leaves(moves[number].args)
        if len(holders[leaf]) <= MAX_COMPARED
        for index in holders[leaf]
    }
    in_order = sorted(indexes, key=lambda i: (not calls[i].changes, _attempt_rank(i, calls[i])))
    return by_value | set(zip(numbers, in_order, strict=False))


def _mismatch_rank(move: PlannedCall, call: Call, tools: Tools) -> tuple[int, ...]:
    """Sorts first the moves that work, then the right arguments, then the calls with an effect."""
    return (
        move.response is not None and move.response.error is not None,
        not same_arguments(move, call, tools),
        not call.changes,
        len(argument_differences(move, call, tools)),
    )


def _attempt_rank(index: int, call: Call) -> tuple[bool, int]:
    """Sorts first the earliest call that worked, and then the last that failed."""
    return (False, index) if call.error is None else (True, -index)


def _checks_after_timeouts(calls: Mapping[int, Call]) -> Iterator[int]:
    """One look at whether a write went through is what a careful agent owes."""
    for (_, call), (index, following) in pairwise(calls.items()):
        in_doubt = (
            call.fault and call.writes and (is_faulted_write(call) or call.fault.kind == "timeout")
        )
        if in_doubt and not following.writes:
            yield index


def _is_recovery(call: Call, retried: Collection[str]) -> bool:
    """A try that met an injected fault, or that failed where the plan itself would retry."""
    if call.fault:
        return True
    return call.error is not None and call.tool in retried


def calls_failure(route: Route, evidence: CheckContext) -> Failure | None:
    match, moves = evidence.task.match, range(len(route.walk.moves))
    if match == "effects":
        return _effects_failure(route, evidence)
    failure = _unmet_failure(moves, route, evidence)
    if not failure and match in ("in_order", "exact") and not route.pairing.ordered:
        failure = failure_from(
            f"{_format_planned(route.walk.moves[late])} must come after "
            f"{_format_planned(route.walk.moves[early])}"
            for early, late in out_of_order(route)
        )
    if not failure and match in ("unordered", "exact"):
        failure = _unexpected_failure(evidence.calls[index] for index in route.pairing.extra)
    return failure


def _effects_failure(route: Route, evidence: CheckContext) -> Failure | None:
    if (
        not route.walk.moves
        and not route.walk.blind
        and (failure := _extra_writes_failure(route, evidence))
    ):
        return failure
    if route.state is None:
        needed = [n for n, move in enumerate(route.walk.moves) if is_write(move, evidence)]
        return (
            _unmet_failure(needed, route, evidence)
            or _extra_writes_failure(route, evidence)
            or _reads_failure(route, evidence)
        )
    seen = _tools_visible_in_state(route)
    unseen = [
        n for n, move in enumerate(route.walk.moves) if _is_invisible_in_state(move, seen, evidence)
    ]
    mismatches = state_differences(route.state, evidence.final, evidence.compare)
    return (
        _unmet_failure((n for n in unseen if route.walk.moves[n].response is None), route, evidence)
        or failure_from(change.as_mismatch() for change in mismatches)
        or _unmet_failure(unseen, route, evidence)
        or _invisible_writes_failure(route, seen, evidence)
        or _reads_failure(route, evidence)
    )


def _tools_visible_in_state(route: Route) -> set[str]:
    """The tools whose work shows in the state, so that a call with no change did nothing."""
    moves = (move for move in route.walk.moves if move.response and move.response.changes)
    return {move.step.tool for move in moves} - route.opaque


def _is_invisible_in_state(
    move: PlannedCall, seen: Collection[str], evidence: CheckContext
) -> bool:
    """Whether the state cannot tell if the move was made, as with a mail that a stub sends."""
    return move.response is None or (move.step.tool not in seen and is_write(move, evidence))


def _invisible_writes_failure(
    route: Route, seen: set[str], evidence: CheckContext
) -> Failure | None:
    """The agent's writes that are not in the plan, and that the state would not show."""
    paired = set(route.pairing.exact.values())
    seen = seen | {call.tool for call in evidence.calls.values() if call.changes} - route.opaque
    return _unexpected_failure(
        call
        for index, call in evidence.calls.items()
        if wrote(call) and call.actor == "agent" and call.tool not in seen and index not in paired
    )


def _reads_failure(route: Route, evidence: CheckContext) -> Failure | None:
    """Doing nothing must not pass: a plan that changes nothing has to be followed."""
    if route_changes_state(route, evidence) and not route.walk.blind:
        return None
    return _unmet_failure(range(len(route.walk.moves)), route, evidence)


def is_write(move: PlannedCall, evidence: CheckContext) -> bool:
    """Whether the reference changes something with this move."""
    spec, response = evidence.tools.get(move.step.tool), move.response
    if response is not None and (response.changes or response.error is not None):
        return bool(response.changes)
    return spec is not None and spec.writes


def route_changes_state(route: Route, evidence: CheckContext) -> bool:
    if route.state is None:
        return any(is_write(move, evidence) for move in route.walk.moves)
    return next(differences(evidence.start, route.state, evidence.compare), None) is not None


def wrote(call: Call) -> bool:
    return bool(call.changes) or (call.writes and call.took_effect)


def _extra_writes_failure(route: Route, evidence: CheckContext) -> Failure | None:
    paired = set(route.pairing.exact.values())
    return _unexpected_failure(
        c for index, c in evidence.calls.items() if index not in paired and wrote(c)
    )


def _unexpected_failure(calls: Iterable[Call]) -> Failure | None:
    return failure_from(f"{format_call(call.tool, call.args)} was not expected" for call in calls)


def _unmet_failure(numbers: Iterable[int], route: Route, evidence: CheckContext) -> Failure | None:
    unmet = [n for n in numbers if n not in route.pairing.exact]
    # A move whose arguments hang on an unmade call is explained by that call.
    causes = [
        cause
        for n in unmet
        if has_unknown_arguments(route.walk.moves[n])
        for cause in sorted(route.walk.moves[n].needs)
        if cause not in route.pairing.exact
    ]
    return failure_from(_describe_unmet(n, route, evidence) for n in dict.fromkeys(causes + unmet))


def has_unknown_arguments(move: PlannedCall) -> bool:
    return UNKNOWN.encode() in encode(move.args)


def _describe_unmet(number: int, route: Route, evidence: CheckContext) -> str:
    """How the episode fell short of one move."""
    move = route.walk.moves[number]
    if number not in route.pairing.near:
        return f"{_format_planned(move)} was never called"
    call = evidence.calls[route.pairing.near[number]]
    if call.refusal in ("malformed", "cut_off") or same_arguments(move, call, evidence.tools):
        problem = f"failed: {call.error}" if call.error else "gave a corrupt result"
        return f"{_format_planned(move)} {problem}"
    wrong = argument_differences(move, call, evidence.tools)
    return f"{call.tool}: " + ", ".join(
        change.as_mismatch() for change in wrong[:MAX_PROBLEMS_SHOWN]
    )


def out_of_order(route: Route) -> list[tuple[int, int]]:
    """The dependencies (earlier move, later move) whose calls were made the other way round."""
    at = {**route.pairing.exact, **route.pairing.near}
    return [
        (early, late)
        for late, move in enumerate(route.walk.moves)
        for early in sorted(move.after)
        if early in at and late in at and at[early] > at[late]
    ]


def _format_planned(move: PlannedCall) -> str:
    return move.step.tool if move.step.args is None else format_call(move.step.tool, move.args)
