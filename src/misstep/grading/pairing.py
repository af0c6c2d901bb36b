"""Lining an episode's calls up against the moves of a reference route."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from misstep.core.arguments import as_taken, has_formats, with_defaults
from misstep.core.compare import Change, differences, same
from misstep.core.errors import Inconclusive
from misstep.core.interpreter import Move
from misstep.core.matching import Fits, alignment, maximum_matching, ordered_matching
from misstep.core.records import Call
from misstep.core.world import Response, Tools
from misstep.grading.evidence import Pairing


def argument_differences(move: Move, call: Call, tools: Tools) -> list[Change]:
    """Where the call differs from the move, both as they are written and as the tool takes them."""
    if move.step.args is None:
        return []
    wanted, given = (with_defaults(call.tool, args, tools) for args in (move.args, call.args))
    if not (written := list(differences(wanted, given, move.step.compare))):
        return []
    wanted = as_taken(call.tool, move.args, tools, convert=not _was_mistyped(move.response))
    given = as_taken(call.tool, call.args, tools, convert=not _was_mistyped(call))
    real = {change.path for change in differences(wanted, given, move.step.compare)}
    within = {path[:size] for path in real for size in range(len(path) + 1)}
    return [
        change
        for change in written
        if change.path in within or any(change.path[:n] in real for n in range(len(change.path)))
    ]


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
    by_tool: dict[str, list[int]] = {}
    for index, call in calls.items():
        by_tool.setdefault(call.tool, []).append(index)
    named = [by_tool.get(move.step.tool, []) for move in moves]
    fits = [
        [index for index in options if fulfils(move, calls[index], tools)]
        for move, options in zip(moves, named, strict=True)
    ]
    exact, ordered = match_in_order(moves, fits)
    near = _nearest(moves, named, exact, calls, tools)
    used = {*exact.values(), *near.values(), *_checks_after_timeouts(calls)}
    return Pairing(
        exact,
        near,
        [n for n in range(len(moves)) if n not in exact and n not in near],
        [
            index
            for index, call in calls.items()
            if index not in used and call.actor == "agent" and not _is_recovery(call, moves)
        ],
        ordered,
    )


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
    moves: Sequence[Move],
    named: Fits,
    exact: Mapping[int, int],
    calls: Mapping[int, Call],
    tools: Tools,
) -> dict[int, int]:
    """Give each unpaired move the most similar free call of its tool."""
    taken, near = set(exact.values()), dict[int, int]()
    candidates = sorted(
        (_unlikeness(move, calls[index], tools), number, _attempt(index, calls[index]), index)
        for number, move in enumerate(moves)
        if number not in exact
        for index in named[number]
        if index not in taken
    )
    for _, number, _, index in candidates:
        if number not in near and index not in taken:
            near[number] = index
            taken.add(index)
    return near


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


def _is_recovery(call: Call, moves: Sequence[Move]) -> bool:
    """A try that met an injected fault, or that failed where the plan itself would retry."""
    if call.fault:
        return True
    return call.error is not None and any(m.step.retries for m in moves if m.step.tool == call.tool)
