"""Finding the route through the reference plan that is closest to what the agent did."""

import math
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from misstep.core.compare import differences, state_differences
from misstep.core.errors import BrokenTask, Errored
from misstep.core.expressions import Names, fill, names_in
from misstep.core.faults import is_lasting
from misstep.core.frozen import Snapshot
from misstep.core.interpreter import Move, Rank, Walk, run_plan
from misstep.core.matching import MAX_ORDER_STEPS
from misstep.core.plan import CallStep, OneOf, Parallel, Pause, Plan, Say, call_steps
from misstep.core.values import call_text
from misstep.grading.calls import calls_failure
from misstep.grading.evidence import Evidence, Route
from misstep.grading.faults.hits import hits_in
from misstep.grading.pairing import fulfils, pair_up
from misstep.grading.rehearsal import Recorded, Rehearsal
from misstep.grading.reruns import OpenWorld, Reruns

MAX_ROUTES = 256  # in each of the two searches
MAX_ROUTES_ONCE_PASSED = 64  # a closer route would then change only the metrics


async def closest_route(plan: Plan, evidence: Evidence, open_world: OpenWorld) -> Route:
    """Try the plan's alternatives, the likeliest first, until one explains the episode."""
    search = _Search(plan, evidence, open_world)
    first = await search.attempt([])
    if math.prod(first.player.forks) > MAX_ROUTES_ONCE_PASSED:
        await search.fork_by_fork(first)
    is_whole = await search.in_turn()
    if search.best is None:
        raise search.broken or BrokenTask("the reference plan has no route")
    if not (is_whole or _did_nothing(plan, evidence)):
        search.doubt = f"the plan has more routes than the {len(search.tried)} that were tried"
    return replace(search.best, doubt=search.doubt) if search.doubt else search.best


class _Attempt(NamedTuple):
    player: Recorded  # it holds the choices, and the forks that they led to
    route: Route | None  # None if the plan breaks on these choices


class _Search:
    """The routes that have been tried, and the closest of them."""

    def __init__(self, plan: Plan, evidence: Evidence, open_world: OpenWorld) -> None:
        self.plan, self.evidence, self.open_world = plan, evidence, open_world
        self.tried: dict[tuple[tuple[int, int], ...], _Attempt] = {}
        self.best: Route | None = None
        self.distance = (1, 0)  # that of the best
        self.broken: BrokenTask | None = None
        self.doubt: str | None = None

    async def attempt(self, choices: list[int]) -> _Attempt:
        key = tuple((fork, choice) for fork, choice in enumerate(choices) if choice)
        if key not in self.tried:
            player, route = Recorded(self.evidence, choices), None
            try:
                route = await _route(self.plan, player, self.open_world)
            except BrokenTask as error:
                self.broken = self.broken or error
            else:
                self._weigh(route, is_alone=not player.forks)
            self.tried[key] = _Attempt(player, route)
        return self.tried[key]

    def _weigh(self, route: Route, is_alone: bool) -> None:
        match, pairing = self.evidence.task.match, route.pairing
        if pairing.ordered is None and match in ("in_order", "exact"):
            self.doubt = f"no allowed order was found in {MAX_ORDER_STEPS:,} steps"
        distance = (0, 0) if is_alone else _distance(route, self.evidence)
        if self.best is None or distance < self.distance:
            self.best, self.distance = route, distance

    async def in_turn(self) -> bool:
        """Try each combination of branches. False if it stopped with no pass and some untried."""
        choices: list[int] | None = []
        for count in range(MAX_ROUTES):
            has_passed = (
                not self.distance[0] and max(count, len(self.tried)) >= MAX_ROUTES_ONCE_PASSED
            )
            if choices is None or has_passed or not any(self.distance):
                return True
            choices = (await self.attempt(choices)).player.next_choices()
        return choices is None

    async def fork_by_fork(self, current: _Attempt) -> None:
        """Change one choice at a time, and keep each change that comes nearer to the episode."""
        gap, has_moved = self._gap(current), True
        while has_moved:
            fork, has_moved = 0, False
            while fork < len(current.player.forks):
                for branch in range(current.player.forks[fork]):
                    if len(self.tried) >= MAX_ROUTES or not any(self.distance):
                        return
                    other = await self.attempt(current.player.choices_with(fork, branch))
                    if (other_gap := self._gap(other)) < gap:
                        current, gap, has_moved = other, other_gap, True
                fork += 1

    def _gap(self, attempt: _Attempt) -> tuple[float, ...]:
        """As `_distance`, but a route that leaves more of the agent's state comes first."""
        route, evidence = attempt.route, self.evidence
        if route is None:
            return (math.inf,)
        fails, unpaired = _distance(route, evidence)
        if route.state is None or evidence.task.match != "effects":
            return fails, unpaired
        mismatches = state_differences(route.state, evidence.final, evidence.compare)
        return fails, sum(1 for _ in mismatches), unpaired


def _did_nothing(plan: Plan, evidence: Evidence) -> bool:
    """Whether the agent was idle where every route makes a call, so that none needs trying."""
    is_idle = not evidence.calls and not any(differences(evidence.start, evidence.final))
    return is_idle and _always_calls(plan)


def _always_calls(plan: Plan) -> bool:
    match next((step for step in plan if not isinstance(step, Say | Pause)), None):
        case CallStep():
            return True
        case OneOf(branches) | Parallel(branches):
            return all(map(_always_calls, branches))
    return False


def _distance(route: Route, evidence: Evidence) -> tuple[int, int]:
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
    if evidence.kind == "live":
        return Route(walk, state, pair_up(walk.moves, evidence.calls, evidence.tools))
    _require_sound(walk)

    async def rerun() -> tuple[Walk, Snapshot | None]:
        twin = Recorded(evidence, player.choices)
        twin.restart(faults)
        return await _walk(plan, twin, open_world, rank)

    reruns = Reruns(rerun, open_world)

    async def against(other: Evidence) -> Route:
        route = Route(walk, state, pair_up(walk.moves, other.calls, other.tools), against=against)
        return await reruns.reconciled(route, other)

    return await against(evidence)


async def _walk(
    plan: Plan, player: Recorded, open_world: OpenWorld, rank: Rank | None
) -> tuple[Walk, Snapshot | None]:
    if player.evidence.kind == "live":
        return await run_plan(plan, player), None
    try:
        async with open_world() as world:
            walk = await run_plan(plan, Rehearsal(player, world), rank=rank)
        return walk, world.state
    except BrokenTask:
        raise
    except Errored as error:
        raise BrokenTask(f"in the reference plan, {error}") from error


def _require_sound(walk: Walk) -> None:
    if walk.failure and walk.failure.response:
        call = call_text(walk.failure.step.tool, walk.failure.args)
        raise BrokenTask(f"the reference plan fails at {call}: {walk.failure.response.error}")
