"""Running the reference plan, to find the route through it that is closest to the episode."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from misstep.core.compare import (
    MAX_ORDER_STEPS,
    CompareRule,
    differences,
    rules_under,
    state_differences,
)
from misstep.core.errors import BrokenTask, EpisodeError
from misstep.core.faults import FaultSpec, is_lasting
from misstep.core.records import Call
from misstep.core.state import Snapshot
from misstep.core.task import CallStep, OneOf, Parallel, Pause, Plan, Say, call_steps
from misstep.core.values import JsonObject, encode, format_call
from misstep.core.world import Response, World
from misstep.grading.alignment import (
    align_calls,
    calls_failure,
    fulfils,
    is_faulted_write,
    same_arguments,
)
from misstep.grading.context import CheckContext, Route
from misstep.grading.reruns import OpenWorld, ReferenceReruns
from misstep.plans.expressions import UNKNOWN, Names, evaluate, names_in
from misstep.plans.interpreter import BranchRank, PlannedCall, PlanTrace, run_plan

MAX_ROUTES = 256  # in each of the two searches
MAX_ROUTES_ONCE_PASSED = 64  # a closer route would then change only the metrics


async def closest_route(plan: Plan, evidence: CheckContext, open_world: OpenWorld) -> Route:
    """Try the plan's alternatives, the likeliest first, until one explains the episode."""
    search = _RouteSearch(plan, evidence, open_world)
    first = await search.attempt([])
    if math.prod(first.player.forks) > MAX_ROUTES_ONCE_PASSED:
        await search.fork_by_fork(first)
    is_whole = await search.in_turn()
    if search.best is None:
        raise search.broken or BrokenTask("the reference plan has no route")
    if not (is_whole or _did_nothing(plan, evidence)):
        search.doubt = f"the plan has more routes than the {len(search.tried)} that were tried"
    return replace(search.best, doubt=search.doubt) if search.doubt else search.best


class RecordExecutor:
    """Answers the plan's calls from the episode's record, and so touches no world."""

    def __init__(self, evidence: CheckContext, choices: list[int]) -> None:
        self.evidence, self.choices = evidence, choices
        self.forks: list[int] = []  # how many branches each `one_of` met so far has
        self._used: set[int] = set()
        self._faults: list[Call] = []

    def restart(self, faults: list[Call]) -> None:
        self.forks, self._used, self._faults = [], set(), faults

    def outage(self, move: PlannedCall) -> Response | None:
        """The fault that the agent met on this move and never got past, if the plan guards it."""
        call = (
            blocking_fault(move, self._faults, self.evidence)
            if move.guarded and self._faults
            else None
        )
        if call is None:
            return None
        return Response(call.result or "", call.error or "bad result", fault=call.fault)

    def find(self, move: PlannedCall) -> Call | None:
        """The agent's own call for this move: one that worked if there is one, and a new one."""
        fitting = [
            (not call.took_effect, index in self._used, index)
            for index, call in self.evidence.calls.items()
            if call.tool == move.step.tool
            and (call.fault is None or call.fault.clean is not None)
            and same_arguments(move, call, self.evidence.tools)
        ]
        if not fitting:
            return None
        self._used.add(index := min(fitting)[2])
        return self.evidence.calls[index]

    async def call(self, move: PlannedCall) -> Response | None:
        if outage := self.outage(move):
            return outage
        call = self.find(move)
        if call is None or call.result is None or call.refusal:
            return None
        if call.fault and call.fault.clean is not None:
            return Response(call.fault.clean)
        if call.raised and call.args == move.args:
            raise BrokenTask(f"on the reference plan's own arguments, {call.error}")
        # Nothing shows that the reference would fail here too, unless the plan expects it may.
        if call.error is not None and (call.writes or move.step.args is None) and not move.guarded:
            return None
        return Response(call.result, call.error, call.plain)

    def carries_on(self, move: PlannedCall) -> bool:
        return True

    async def say(self, text: str) -> None:
        return

    async def wait(self, seconds: float) -> None:
        return

    def choose(self, step: OneOf) -> Sequence[int]:
        ranked = sorted(range(len(step.branches)), key=lambda n: -self._overlap(step.branches[n]))
        choice = self.choices[len(self.forks)] if len(self.forks) < len(self.choices) else 0
        choice = min(choice, len(ranked) - 1)  # an earlier choice may have led to another fork
        self.forks.append(len(ranked))
        return [ranked[choice], *ranked[:choice], *ranked[choice + 1 :]]

    def _overlap(self, branch: Plan) -> float:
        worked = [call for call in self.evidence.calls.values() if not (call.error or call.fault)]
        scores = [
            max((1 + (c.args == step.args) for c in worked if c.tool == step.tool), default=0)
            for step in call_steps(branch)
        ]
        return sum(scores) / len(scores) if scores else 0.5

    def choices_with(self, fork: int, choice: int) -> list[int]:
        """The same combination of branches, but for one."""
        choices = [*self.choices, *[0] * (len(self.forks) - len(self.choices))]
        return [*choices[:fork], choice, *choices[fork + 1 :]]

    def next_choices(self) -> list[int] | None:
        """The next combination of branches, as an odometer counts."""
        choices = [*self.choices, *[0] * (len(self.forks) - len(self.choices))]
        for place in reversed(range(len(self.forks))):
            if choices[place] + 1 < self.forks[place]:
                return [*choices[:place], choices[place] + 1]
        return None


class _RouteAttempt(NamedTuple):
    player: RecordExecutor  # it holds the choices, and the forks that they led to
    route: Route | None  # None if the plan breaks on these choices


class _RouteSearch:
    """The routes that have been tried, and the closest of them."""

    def __init__(self, plan: Plan, evidence: CheckContext, open_world: OpenWorld) -> None:
        self.plan, self.evidence, self.open_world = plan, evidence, open_world
        self.tried: dict[tuple[tuple[int, int], ...], _RouteAttempt] = {}
        self.best: Route | None = None
        self.distance = (1, 0)  # that of the best
        self.broken: BrokenTask | None = None
        self.doubt: str | None = None

    async def attempt(self, choices: list[int]) -> _RouteAttempt:
        key = tuple((fork, choice) for fork, choice in enumerate(choices) if choice)
        if key not in self.tried:
            player, route = RecordExecutor(self.evidence, choices), None
            try:
                route = await _build_route(self.plan, player, self.open_world)
            except BrokenTask as error:
                self.broken = self.broken or error
            else:
                self._weigh(route, is_alone=not player.forks)
            self.tried[key] = _RouteAttempt(player, route)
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

    async def fork_by_fork(self, current: _RouteAttempt) -> None:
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

    def _gap(self, attempt: _RouteAttempt) -> tuple[float, ...]:
        """As `_distance`, but a route that leaves more of the agent's state comes first."""
        route, evidence = attempt.route, self.evidence
        if route is None:
            return (math.inf,)
        fails, unpaired = _distance(route, evidence)
        if route.state is None or evidence.task.match != "effects":
            return fails, unpaired
        mismatches = state_differences(route.state, evidence.final, evidence.compare)
        return fails, sum(1 for _ in mismatches), unpaired


def _did_nothing(plan: Plan, evidence: CheckContext) -> bool:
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


def _distance(route: Route, evidence: CheckContext) -> tuple[int, int]:
    pairing = route.pairing
    fails = calls_failure(route, evidence) is not None
    return fails, 2 * len(pairing.missing) + len(pairing.near) + len(pairing.extra)


async def _build_route(plan: Plan, player: RecordExecutor, open_world: OpenWorld) -> Route:
    """Steps that may come in any order run as written, or else in the agent's order.

    Their order can reach the state, as when each takes the next id.
    """
    evidence = player.evidence
    route = await _route_with_faults(plan, player, open_world)
    if _is_reordered(route) and calls_failure(route, evidence):
        twin = RecordExecutor(evidence, player.choices)
        with suppress(BrokenTask):
            reordered = await _route_with_faults(
                plan, twin, open_world, partial(_agents_order, evidence)
            )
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


def _agents_order(evidence: CheckContext, branch: Plan, names: Names) -> float:
    """When the agent first changed something as this branch does."""
    nothing = frozenset[int]()
    moves = []
    for step in call_steps(branch):
        if all(name in names for name in names_in(step.args)):
            moves.append(
                PlannedCall(step, evaluate(step.args or {}, names), nothing, nothing, False)
            )
    made = (
        index
        for index, call in evidence.calls.items()
        if call.changes and any(fulfils(move, call, evidence.tools) for move in moves)
    )
    return next(made, math.inf)


async def _route_with_faults(
    plan: Plan, player: RecordExecutor, open_world: OpenWorld, rank: BranchRank | None = None
) -> Route:
    """The plan meets the agent's faults wherever it has a fallback, and elsewhere runs clean."""
    evidence = player.evidence
    hits = list(faulted_calls(evidence).values())
    for faults in (hits, [call for call in hits if is_lasting(call)], []):
        player.restart(faults)
        walk, state = await _execute_plan(plan, player, open_world, rank)
        if not (walk.failure and walk.failure.response and walk.failure.response.fault):
            break
    if evidence.kind == "live":
        return Route(walk, state, align_calls(walk.moves, evidence.calls, evidence.tools))
    _require_success(walk)

    async def rerun() -> tuple[PlanTrace, Snapshot | None]:
        twin = RecordExecutor(evidence, player.choices)
        twin.restart(faults)
        return await _execute_plan(plan, twin, open_world, rank)

    reruns = ReferenceReruns(rerun, open_world)

    async def against(other: CheckContext) -> Route:
        route = Route(
            walk, state, align_calls(walk.moves, other.calls, other.tools), against=against
        )
        return await reruns.reconciled(route, other)

    return await against(evidence)


async def _execute_plan(
    plan: Plan, player: RecordExecutor, open_world: OpenWorld, rank: BranchRank | None
) -> tuple[PlanTrace, Snapshot | None]:
    if player.evidence.kind == "live":
        return await run_plan(plan, player), None
    try:
        async with open_world() as world:
            walk = await run_plan(plan, ForkExecutor(player, world), rank=rank)
        return walk, world.state
    except BrokenTask:
        raise
    except EpisodeError as error:
        raise BrokenTask(f"in the reference plan, {error}") from error


def _require_success(walk: PlanTrace) -> None:
    if walk.failure and walk.failure.response:
        call = format_call(walk.failure.step.tool, walk.failure.args)
        raise BrokenTask(f"the reference plan fails at {call}: {walk.failure.response.error}")


class ForkExecutor:
    """Runs the plan on a fresh world."""

    def __init__(self, record: RecordExecutor, world: World) -> None:
        self.record, self.world = record, world
        self.choose, self.say = record.choose, record.say
        self._open_ended = False
        self._delayed = bool(faulted_calls(record.evidence))

    async def call(self, move: PlannedCall) -> Response | None:
        if outage := self.record.outage(move):
            return outage
        step, args = move.step, move.args
        loose = bool(step.compare) or step.args is None
        # Where the plan accepts other arguments, it takes the agent's: they may reach the state.
        made = self.record.find(move) if loose or self._delayed else None
        made = made if made and made.took_effect else None
        if made and loose:
            args, loose = made.args, False
        elif step.compare and move.needs and (open_args := self._open_arguments(move)):
            args = args | open_args
        elif self._open_ended and UNKNOWN.encode() in encode(args):
            return None
        # Faults cost time, which must not count against a timestamp that the call writes.
        clock = self.world.clock
        delay = max(made.time - clock.elapsed, 0.0) if made and self._delayed else 0.0
        clock.advance(delay)
        response = await self.world.call(step.tool, args, step.actor)
        clock.advance(-delay)
        if response.raised:
            raise BrokenTask(f"in the reference plan, {response.error}")
        if loose and response.refusal == "invalid_arguments":
            self._open_ended = True
            return None
        return response

    def _open_arguments(self, move: PlannedCall) -> JsonObject:
        """The agent's values for the loosely compared arguments, whatever ids its tools made."""
        step = move.step
        bound = [name for name, value in (step.args or {}).items() if any(names_in(value))]
        rules = (*step.compare, *(CompareRule((name,), "any") for name in bound))
        made = self.record.find(replace(move, step=replace(step, compare=rules)))
        given = made.args if made and made.took_effect else {}
        return {k: v for k, v in given.items() if k not in bound and rules_under(step.compare, k)}

    def carries_on(self, move: PlannedCall) -> bool:
        """A look-up may find nothing. A failed write leaves no state to compare with."""
        evidence = self.record.evidence
        spec = evidence.tools.get(move.step.tool)
        if spec is None or move.response is None or move.response.refusal:
            return evidence.task.match != "effects"
        return not spec.writes or evidence.task.match != "effects"

    async def wait(self, seconds: float) -> None:
        self.world.clock.advance(seconds)


def faulted_calls(evidence: CheckContext) -> dict[int, Call]:
    return {index: call for index, call in evidence.calls.items() if call.fault}


def task_faults_on(call: Call, evidence: CheckContext) -> list[FaultSpec]:
    """Those of the task's own faults that could land on this call."""
    faults = evidence.task.faults
    return [fault for fault in faults if fault.tool == call.tool and fault.covers(call.args)]


def fault_covers(args: JsonObject, hit: Call, evidence: CheckContext) -> bool:
    """Whether the hit's fault lands on these arguments too; a task's `when` spares others."""
    own = task_faults_on(hit, evidence)
    return not own or any(fault.covers(args) for fault in own)


def blocking_fault(move: PlannedCall, hits: list[Call], evidence: CheckContext) -> Call | None:
    """The faulted call that stands in this move's way, unless the agent got past it."""
    tool, tools = move.step.tool, evidence.tools
    found = [call for call in hits if call.tool == tool and _blocks(call, move, evidence)]
    if not found or any(
        call.tool == tool
        and (is_faulted_write(call) or (call.fault is None and call.refusal is None))
        and same_arguments(move, call, tools)
        for call in evidence.calls.values()
    ):
        return None
    return max(found, key=is_lasting)


def _blocks(call: Call, move: PlannedCall, evidence: CheckContext) -> bool:
    if is_lasting(call):
        return fault_covers(move.args, call, evidence)
    return same_arguments(move, call, evidence.tools)
