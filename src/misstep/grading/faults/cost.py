"""What recovering cost, against the best play that was open to the agent."""

from collections import Counter

from misstep.core.faults import is_lasting
from misstep.core.plan import OneOf, call_steps
from misstep.core.records import Call
from misstep.core.slots import slots, tools_in
from misstep.grading.evidence import Evidence, Route


def recovery_cost(route: Route, hits: dict[int, Call], evidence: Evidence) -> float:
    """1 − fewest calls needed / calls made, from the first fault on.

    Best play meets the same faults, later ones included, and spends one call on each.
    """
    first, pairing = min(hits), route.pairing
    made = sum(index >= first and call.actor == "agent" for index, call in evidence.calls.items())
    astray = {*pairing.extra, *pairing.near.values()} - hits.keys()
    wasted = sum(index > first for index in astray) + futile_tries(hits, evidence).total()
    wasted += sum(_detour(slot, route, hits) for slot in slots(evidence.task.plan or ()))
    return min(wasted, made - 1) / made


def futile_tries(hits: dict[int, Call], evidence: Evidence) -> Counter[str]:
    """For each tool, the faulted calls beyond those that nobody could have avoided."""
    unavoidable = Counter[str]()
    for fault in evidence.task.faults:
        unavoidable[fault.tool] += fault.times
    condition = evidence.episode.faults
    unavoidable.update({c.tool for c in hits.values() if c.fault and c.fault.kind == condition})
    tries = Counter(call.tool for call in hits.values())
    return tries - (unavoidable | Counter(tries.keys()))


def _detour(slot: OneOf, route: Route, hits: dict[int, Call]) -> int:
    """How many more calls the agent's way through a slot took than the shortest open one."""
    first, moves, exact = min(hits), route.walk.moves, route.pairing.exact
    dead = {call.tool for call in hits.values() if is_lasting(call)}
    dead |= {m.step.tool for m in moves if m.response and m.response.error and not m.response.fault}
    open_ways = [branch for branch in slot.branches if not dead & tools_in(branch)]
    steps = {id(step) for branch in open_ways for step in call_steps(branch)}
    done = {moves[n].step.tool for n, index in exact.items() if index < first}
    since = {id(moves[n].step) for n, index in exact.items() if index > first and index not in hits}
    lengths = (sum(step.tool not in done for step in call_steps(way)) for way in open_ways)
    return max(0, len(since & steps) - min(lengths, default=0))
