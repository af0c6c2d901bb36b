"""Lining an episode's calls up against the moves of a reference route."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise, product

from misstep.core.arguments import as_taken, has_formats, with_defaults
from misstep.core.compare import Change, differences, same
from misstep.core.errors import Inconclusive
from misstep.core.interpreter import Move
from misstep.core.leaves import leaves
from misstep.core.matching import Fits, alignment, maximum_matching, ordered_matching
from misstep.core.records import Call
from misstep.core.values import Json, JsonObject
from misstep.core.world import Response, Tools
from misstep.grading.evidence import Pairing

# Past this many unpaired moves and free calls of one tool, not every pair is compared. It bears on
# which wrong call is named beside a move, and never on whether the move was made.
MAX_COMPARED = 16

_FEW = 12  # calls of one tool, which cost less to compare one by one than to index


def argument_differences(move: Move, call: Call, tools: Tools) -> list[Change]:
    """Where the call differs from the move, both as they are written and as the tool takes them."""
    if move.step.args is None:
        return []
    if move.args.keys() == call.args.keys() and not _may_be_respelt(move, call, tools):
        return list(differences(move.args, call.args, move.step.compare))
    wanted, given = (with_defaults(call.tool, args, tools) for args in (move.args, call.args))
    if not (written := list(differences(wanted, given, move.step.compare))):
        return []
    wanted = as_taken(call.tool, move.args, tools, convert=not _was_mistyped(move.response))
    given = as_taken(call.tool, call.args, tools, convert=not _was_mistyped(call))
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


def same_arguments(move: Move, call: Call, tools: Tools) -> bool:
    if call.refusal in ("malformed", "cut_off"):
        return False
    if move.args.keys() == call.args.keys() and move.step.args is not None:
        if same(move.args, call.args, move.step.compare):
            return True
        if not _may_be_respelt(move, call, tools):
            return False
    return not argument_differences(move, call, tools)


def _may_be_respelt(move: Move, call: Call, tools: Tools) -> bool:
    """Whether a default, a conversion or a format could make unequal arguments equal."""
    for name, value in call.args.items():
        if isinstance(value, dict | list) or type(value) is not type(move.args[name]):
            return True
    return call.tool in tools and has_formats(tools[call.tool])


def landed(call: Call) -> bool:
    """A write that took effect, although a fault spoilt its reply."""
    return call.fault is not None and call.fault.took_effect and call.writes


def fulfils(move: Move, call: Call, tools: Tools) -> bool:
    """Whether the call is this move, and worked unless the reference's call fails too."""
    if call.tool != move.step.tool or not same_arguments(move, call, tools):
        return False
    if call.fault:
        return landed(call) or (move.response is not None and move.response.fault is not None)
    expects_error = move.response is not None and move.response.error is not None
    return call.error is None or expects_error


def pair_up(moves: Sequence[Move], calls: Mapping[int, Call], tools: Tools) -> Pairing:
    """The most exact pairs possible, in order where that can be; then the rest by tool."""
    exact, ordered = match_in_order(moves, _fits(moves, calls, tools))
    near = _nearest(moves, exact, calls, tools)
    retried = {move.step.tool for move in moves if move.step.retries}
    used = {*exact.values(), *near.values(), *_checks_after_timeouts(calls)}
    return Pairing(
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


def _fits(moves: Sequence[Move], calls: Mapping[int, Call], tools: Tools) -> Fits:
    """The calls that fulfil each move. Moves that are alike share one list."""
    by_tool = _by_tool({index: call.tool for index, call in calls.items()})

    @cache
    def by_arguments(tool: str, loose: frozenset[str]) -> dict[Hashable, list[int]]:
        found = defaultdict(list)
        for index in by_tool[tool]:
            found[_key(tool, calls[index].args, loose, tools)].append(index)
        return found

    known, fits = dict[Hashable, list[int]](), []
    for move in moves:
        step, response = move.step, move.response
        ending = response and (response.error is None, response.fault is None)
        kind = (step.tool, step.args is None, repr(move.args), step.compare, ending)
        if kind not in known:
            options, loose = by_tool[step.tool], _loose_names(move)
            if len(options) > _FEW and step.args is not None and "*" not in loose:
                key = _key(step.tool, move.args, loose, tools)
                options = by_arguments(step.tool, loose).get(key, [])
            known[kind] = [index for index in options if fulfils(move, calls[index], tools)]
        fits.append(known[kind])
    return fits


def _by_tool(tools: Mapping[int, str]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for place, tool in tools.items():
        found[tool].append(place)
    return found


def _loose_names(move: Move) -> frozenset[str]:
    """The arguments that a rule under `compare` reaches into; `*` for all."""
    return frozenset(rule.path[0] if rule.path else "*" for rule in move.step.compare)


def _key(tool: str, args: JsonObject, loose: Collection[str], tools: Tools) -> Hashable:
    """What a move and a call have in common whenever `same_arguments` holds."""
    whole = as_taken(tool, args, tools)
    strict = {name: value for name, value in whole.items() if name.split(".")[0] not in loose}
    return frozenset(leaves(strict))


def following(moves: Sequence[Move], number: int) -> set[int]:
    """The moves that the plan puts after this one, at any remove."""
    found = set[int]()
    for later, move in enumerate(moves):
        if number in move.after or not move.after.isdisjoint(found):
            found.add(later)
    return found


def match_in_order(moves: Sequence[Move], fits: Fits) -> tuple[dict[int, int], bool | None]:
    """A maximum matching, and whether it pairs every move in an order that the plan allows.

    That is None if the search for such an order was cut short.
    """
    pairs = alignment(fits)
    if len(pairs) == len(moves):
        return pairs, True
    pairs = maximum_matching(fits, pairs)
    if len(pairs) < len(moves):
        return pairs, False
    try:
        in_order = ordered_matching(fits, [move.after for move in moves])
    except Inconclusive:
        return pairs, None
    return in_order or pairs, in_order is not None


def _nearest(
    moves: Sequence[Move], exact: Mapping[int, int], calls: Mapping[int, Call], tools: Tools
) -> dict[int, int]:
    """Give each unpaired move the most similar free call of its tool."""
    taken, near = set(exact.values()), dict[int, int]()
    while True:
        unpaired = {n: m.step.tool for n, m in enumerate(moves) if n not in exact and n not in near}
        free = _by_tool({index: call.tool for index, call in calls.items() if index not in taken})
        candidates = sorted(
            (_unlikeness(moves[n], calls[index], tools), n, _attempt(index, calls[index]), index)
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
    numbers: list[int], indexes: list[int], moves: Sequence[Move], calls: Mapping[int, Call]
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
    in_order = sorted(indexes, key=lambda i: (not calls[i].changes, _attempt(i, calls[i])))
    return by_value | set(zip(numbers, in_order, strict=False))


def _unlikeness(move: Move, call: Call, tools: Tools) -> tuple[int, ...]:
    """Sorts first the moves that work, then the right arguments, then the calls with an effect."""
    return (
        move.response is not None and move.response.error is not None,
        not same_arguments(move, call, tools),
        not call.changes,
        len(argument_differences(move, call, tools)),
    )


def _attempt(index: int, call: Call) -> tuple[bool, int]:
    """Sorts first the earliest call that worked, and then the last that failed."""
    return (False, index) if call.error is None else (True, -index)


def _checks_after_timeouts(calls: Mapping[int, Call]) -> Iterator[int]:
    """One look at whether a write went through is what a careful agent owes."""
    for (_, call), (index, following) in pairwise(calls.items()):
        in_doubt = call.fault and call.writes and (landed(call) or call.fault.kind == "timeout")
        if in_doubt and not following.writes:
            yield index


def _is_recovery(call: Call, retried: Collection[str]) -> bool:
    """A try that met an injected fault, or that failed where the plan itself would retry."""
    if call.fault:
        return True
    return call.error is not None and call.tool in retried
