"""Finding the route through the reference plan that is closest to what the agent did."""

import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial

from misstep.core.errors import BrokenTask, Errored
from misstep.core.expressions import Names, fill, names_in
from misstep.core.faults import is_lasting
from misstep.core.frozen import Snapshot
from misstep.core.interpreter import Move, Rank, Walk, run_plan
from misstep.core.plan import Plan, call_steps
from misstep.core.values import call_text
from misstep.core.world import World
from misstep.grading.calls import calls_failure
from misstep.grading.evidence import Evidence, Route
from misstep.grading.faults.hits import hits_in
from misstep.grading.pairing import fulfils, pair_up
from misstep.grading.rehearsal import Recorded, Rehearsal

OpenWorld = Callable[[], AbstractAsyncContextManager[World]]

MOST_ROUTES = 64


async def closest_route(plan: Plan, evidence: Evidence, open_world: OpenWorld) -> Route:
    """Try the plan's alternatives, the likeliest first, until one explains the episode."""
    best: tuple[tuple[int, ...], Route] | None = None
    broken: BrokenTask | None = None
    choices: list[int] | None = []
    for _ in range(MOST_ROUTES):
        if choices is None:
            break
        player = Recorded(evidence, choices)
        try:
            route = await _route(plan, player, open_world)
        except BrokenTask as error:
            broken = broken or error
        else:
            if not player.forks:
                return route
            distance = _distance(route, evidence)
            if not any(distance):
                return route
            if best is None or distance < best[0]:
                best = distance, route
        choices = player.next_choices()
    if best is None:
        raise broken or BrokenTask("the reference plan has no route")
    return best[1]


def _distance(route: Route, evidence: Evidence) -> tuple[int, ...]:
    pairing = route.pairing
    fails = calls_failure(route, evidence) is not None
    return fails, 2 * len(pairing.missing) + len(pairing.near) + len(pairing.extra)


async def _route(plan: Plan, player: Recorded, open_world: OpenWorld) -> Route:
    """Steps that may come in any order run as written, or else in the agent's order.

    Their order can reach the state, as when each takes the next id.
    """
    evidence = player.evidence
    route = await _rehearsed(plan, player, open_world)
    if _is_reordered(route) and calls_failure(route, evidence):
        twin = Recorded(evidence, player.choices)
        with suppress(BrokenTask):
            reordered = await _rehearsed(plan, twin, open_world, partial(_agents_order, evidence))
            if _distance(reordered, evidence) < _distance(route, evidence):
                return reordered
    return route


def _is_reordered(route: Route) -> bool:
    """Whether the plan leaves some order open, and the agent made its changes in another."""
    moves, exact = route.walk.moves, route.pairing.exact
    changing = (n for n, move in enumerate(moves) if move.response and move.response.changes)
    made_at = [exact[n] for n in changing if n in exact]
    return made_at != sorted(made_at) and any(
        n - 1 not in moves[n].after for n in range(1, len(moves))
    )


def _agents_order(evidence: Evidence, branch: Plan, names: Names) -> float:
    """When the agent first changed something as this branch does."""
    nothing = frozenset[int]()
    moves = []
    for step in call_steps(branch):
        if all(name in names for name in names_in(step.args)):
            moves.append(Move(step, fill(step.args or {}, names), nothing, nothing, False))
    made = (
        index
        for index, call in evidence.calls.items()
        if call.changes and any(fulfils(move, call, evidence.tools) for move in moves)
    )
    return next(made, math.inf)


async def _rehearsed(
    plan: Plan, player: Recorded, open_world: OpenWorld, rank: Rank | None = None
) -> Route:
    """The plan meets the agent's faults wherever it has a fallback, and elsewhere runs clean."""
    evidence = player.evidence
    hits = list(hits_in(evidence).values())
    for faults in (hits, [call for call in hits if is_lasting(call)], []):
        player.restart(faults)
        walk, state = await _walk(plan, player, open_world, rank)
        if not (walk.failure and walk.failure.response and walk.failure.response.fault):
            break
    if evidence.kind != "live":
        _require_sound(walk)
    return Route(walk, state, pair_up(walk.moves, evidence.calls, evidence.tools))


async def _walk(
    plan: Plan, player: Recorded, open_world: OpenWorld, rank: Rank | None
) -> tuple[Walk, Snapshot | None]:
    if player.evidence.kind == "live":
        return await run_plan(plan, player), None
    try:
        async with open_world() as world:
            return await run_plan(plan, Rehearsal(player, world), rank=rank), world.state
    except BrokenTask:
        raise
    except Errored as error:
        raise BrokenTask(f"in the reference plan, {error}") from error


def _require_sound(walk: Walk) -> None:
    if walk.failure and walk.failure.response:
        call = call_text(walk.failure.step.tool, walk.failure.args)
        raise BrokenTask(f"the reference plan fails at {call}: {walk.failure.response.error}")
