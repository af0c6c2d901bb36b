"""The point of no return: the write after which the reference can no longer finish the task."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from misstep.core.compare import state_differences
from misstep.core.records import Call, Event, Misstep
from misstep.core.values import call_text
from misstep.diagnosis.calls import by_agent, left_no_trace, too_early
from misstep.diagnosis.repairs import made_by, remaining
from misstep.diagnosis.replay import Edit, failures_of, replay, route_for
from misstep.episodes.suite import Suite
from misstep.grading.calls import is_unbound, is_write
from misstep.grading.evidence import Evidence, Route
from misstep.grading.pairing import following

_NEEDLESS = ("unwanted_write", "repeated_write", "wrong_order")


class Lockout(NamedTuple):
    event: int
    blocked: Call | None  # the reference's call that fails after it, if one does


async def point_of_no_return(
    checks: Collection[str], suite: Suite, evidence: Evidence
) -> Lockout | None:
    """`checks` are the failed ones that concern the state. It takes 1 + log₂(writes) replays."""
    writes = _off_the_path(evidence)
    low, high, found = 0, len(writes), None
    probe = high - 1  # most often the task can still be finished after the last write
    while low < high:
        if lockout := await _locked_after(writes[probe], checks, suite, evidence):
            high, found = probe, lockout
        else:
            low = probe + 1
        probe = (low + high) // 2
    return found


def _off_the_path(evidence: Evidence) -> list[int]:
    """The lasting writes, from the first that is not the reference's next."""
    route = evidence.route
    if route is None or route.state is None or any(map(is_unbound, route.walk.moves)):
        return []
    due = [n for n, move in enumerate(route.walk.moves) if is_write(move, evidence)]
    writes = [index for index, call in evidence.calls.items() if call.changes]
    while due and writes and route.pairing.exact.get(due[0]) == writes[0]:
        del due[0], writes[0]
    return [index for index in writes if not left_no_trace(index, evidence)]


async def _locked_after(
    index: int, checks: Collection[str], suite: Suite, evidence: Evidence
) -> Lockout | None:
    assert evidence.route is not None
    moves = [move for move in remaining(index + 1, evidence) if is_write(move, evidence)]
    script: dict[int, Sequence[Event]] = {
        later: () for later in evidence.calls if later > index or left_no_trace(later, evidence)
    }
    script[len(evidence.episode.events)] = made_by(moves, evidence)
    replayed = await replay(Edit(script), suite, evidence)
    route = await route_for(replayed, evidence)
    if not any(state_differences(route.state, replayed.final, evidence.compare)):
        return None
    # Where `calls` compares the states, that settles it. Other checks may allow other states.
    if "calls" not in checks and not any(
        name in checks for name in await failures_of(replayed, True, suite, evidence)
    ):
        return None
    return Lockout(index, next((call for call in replayed.made if call.error), None))


def in_light_of(
    lockout: Lockout | None, suspects: list[Misstep], evidence: Evidence
) -> list[Misstep]:
    """The suspects, with a write that came too early among them, and the harmless ones last."""
    route = evidence.route
    if route is None or route.state is None:
        return suspects
    early = _premature_write(lockout, route, evidence) if lockout else None
    if early:
        rest = [s for s in suspects if s.kind != "wrong_order" or s.event < early.event]
        place = sum(s.event < early.event or s.kind == early.kind for s in rest)
        suspects = [*rest[:place], early, *rest[place:]]
    limit = lockout.event if lockout else len(evidence.episode.events)

    def could_be_made_good(suspect: Misstep) -> bool:
        call = evidence.calls.get(suspect.event)
        was_refused = call is not None and call.error is not None
        is_needless = suspect.kind in _NEEDLESS and suspect.blame == "agent" and not was_refused
        return is_needless and suspect.event < limit and suspect is not early

    return sorted(suspects, key=could_be_made_good)


def _premature_write(lockout: Lockout, route: Route, evidence: Evidence) -> Misstep | None:
    """A write that the task calls for, made too early."""
    numbers = {index: number for number, index in route.pairing.exact.items()}
    if lockout.event not in numbers:
        return None
    if lockout.blocked:
        return too_early(lockout.event, lockout.blocked, evidence)
    call, moves = evidence.calls[lockout.event], route.walk.moves
    # A write that should follow this one may have come first, and found nothing to act on.
    for later in sorted(following(moves, numbers[lockout.event])):
        index = route.pairing.exact.get(later, lockout.event)
        idle = evidence.calls[index]
        if index < lockout.event and not idle.changes and is_write(moves[later], evidence):
            reason = f"{idle.tool} changed nothing, because it was called before {call.tool}"
            return by_agent(index, "planning", "wrong_order", reason, idle.tool)
    text = call_text(call.tool, call.args)
    reason = f"{text} came too early: in this order the writes leave another state"
    return by_agent(lockout.event, "planning", "wrong_order", reason, call.tool)
