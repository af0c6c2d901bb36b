"""Running the reference again, to leave out of the comparison what its tools generate."""

import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from operator import eq

from msgspec.structs import replace

from misstep.core.compare import differences, state_differences
from misstep.core.generated_values import GeneratedValueMap, may_be_time, stable_parts
from misstep.core.records import parse_result
from misstep.core.state import Snapshot, dotted, lookup, set_path
from misstep.core.values import MISSING, Json, encode, leaves, scalars
from misstep.core.world import Response, World
from misstep.grading.alignment import align_calls, calls_failure, same_arguments
from misstep.grading.context import CheckContext, Route
from misstep.plans.interpreter import PlannedCall, PlanTrace

OpenWorld = Callable[[], AbstractAsyncContextManager[World]]
PlanRun = tuple[PlanTrace, Snapshot | None]
Rerun = Callable[[], Awaitable[PlanRun]]

MAX_RERUNS = 24  # for tools that draw from `random`: two tosses of a coin often agree


class ReferenceReruns:
    """Further runs of one route through the plan, made only when they are needed."""

    def __init__(self, rerun: Rerun, open_world: OpenWorld) -> None:
        self._rerun, self._open_world = rerun, open_world
        self._settled: list[PlanRun] = []  # a run with no draw in it, which serves for replays too

    async def reconciled(self, route: Route, evidence: CheckContext) -> Route:
        """The route with the agent's ids, times and random values in place of the reference's.

        Nothing is run unless the route fails in a way that such values could explain.
        """
        suspects = list(_possibly_generated(route, evidence))
        if not (suspects or _passes_results_on(route)) or not calls_failure(route, evidence):
            return route
        now = MISSING
        if any(map(may_be_time, suspects)):
            now = await _state_after_replay(evidence, self._open_world)
        elif self._settled:
            return _with_agent_values(route, evidence, self._settled, now)
        runs: list[PlanRun] = []
        for _ in range(MAX_RERUNS):
            chance = random.getstate()
            runs.append(await self._rerun())
            translated = _with_agent_values(route, evidence, runs, now)
            if random.getstate() == chance:
                self._settled = runs
            if self._settled is runs or not calls_failure(translated, evidence):
                break
        return translated


def _possibly_generated(route: Route, evidence: CheckContext) -> Iterator[Json]:
    """The reference's keys and values that the agent's state has something else in place of."""
    if route.state is None or evidence.task.match != "effects":
        return
    changes = list(state_differences(route.state, evidence.final, evidence.compare))
    given = scalars([move.step.args for move in route.walk.moves]) if changes else set()
    grown = {change.path[:-1] for change in changes if change.before is MISSING}
    for change in changes:
        is_replaced = change.after is not MISSING or change.path[:-1] in grown
        if change.before is not MISSING and is_replaced:
            key = change.path[-1:] if change.after is MISSING else ()
            values = (*key, *(value for _, value in leaves(change.before)))
            yield from (v for v in values if isinstance(v, str | int | float) and v not in given)


def _passes_results_on(route: Route) -> bool:
    """Whether a call that the agent made otherwise takes its arguments from an earlier result."""
    return any(route.walk.moves[number].needs for number in route.pairing.near)


async def _state_after_replay(evidence: CheckContext, open_world: OpenWorld) -> Snapshot:
    """The state that the agent's calls leave if they are made now."""
    translation = GeneratedValueMap()
    async with open_world() as world:
        for call in evidence.calls.values():
            if call.refusal or not (call.took_effect or call.changes):
                continue
            world.clock.advance(max(call.time - world.clock.elapsed, 0.0))
            response = await world.call(call.tool, translation.applied(call.args), call.actor)
            if response.error is None and not call.fault:
                translation.learn_ids(call.value, response.value)
    state = world.state
    for change in differences(evidence.start, evidence.final):
        if change.before is not MISSING and lookup(state, dotted(change.path)) == change.before:
            state = set_path(state, change.path, change.after)  # no call did it, and so no clock
    return state


def _with_agent_values(
    route: Route, evidence: CheckContext, runs: Sequence[PlanRun], now: Json
) -> Route:
    translation, walks = GeneratedValueMap(), [walk for walk, _ in runs]
    if now is MISSING and all(_is_repeat(run, route) for run in runs):
        return route
    _learn_from_results(translation, route.walk, walks, evidence, guesses=False)
    states = [state for _, state in runs]
    state = translation.state(route.state, evidence.final, states, now, evidence.compare)
    _learn_from_results(translation, route.walk, walks, evidence, guesses=True)
    moves = [_translate_call(translation, move) for move in route.walk.moves]
    pairing = align_calls(moves, evidence.calls, evidence.tools)
    walk, opaque = replace(route.walk, moves=moves), _opaque_tools(route.walk, walks, evidence)
    return replace(route, walk=walk, state=state, pairing=pairing, opaque=opaque)


def _opaque_tools(
    walk: PlanTrace, again: Sequence[PlanTrace], evidence: CheckContext
) -> frozenset[str]:
    """The write tools whose every trace differs from run to run, as a salted hash does."""
    changed, shown = set(), set()
    for move, *twins in zip(walk.moves, *(other.moves for other in again), strict=False):
        spec = evidence.tools.get(move.step.tool)
        if spec and spec.writes and (values := _written_values(move)):
            changed.add(spec.name)
            if any(map(_is_stable, values, *map(_written_values, twins))):
                shown.add(spec.name)
    return frozenset(changed - shown)


def _written_values(move: PlannedCall) -> list[Json]:
    changes = move.response.changes if move.response else ()
    return [value for change in changes for _, value in leaves(change.after)]


def _is_stable(value: Json, *again: Json) -> bool:
    return all(twin == value for twin in again) or bool(stable_parts(value, again))


def _is_repeat(run: PlanRun, route: Route) -> bool:
    walk, state = run
    results = ([move.response for move in each.moves] for each in (walk, route.walk))
    return eq(*results) and not any(differences(state, route.state))


def _learn_from_results(
    translation: GeneratedValueMap,
    walk: PlanTrace,
    again: Sequence[PlanTrace],
    evidence: CheckContext,
    guesses: bool,
) -> None:
    """Set each result that the plan names beside the agent's. Without `guesses`, only lone ones."""
    unused = defaultdict(list)
    for call in evidence.calls.values():
        if call.error is None:
            unused[call.tool].append(call)
    for number, move in enumerate(walk.moves):
        others = [w.moves[number].response for w in again if len(w.moves) == len(walk.moves)]
        twins = [other.value for other in others if other]
        if not (move.step.bind and move.response) or all(v == move.response.value for v in twins):
            continue
        sought, calls = replace(move, args=translation.applied(move.args)), unused[move.step.tool]
        fitting = [call for call in calls if same_arguments(sought, call, evidence.tools)]
        if len(fitting) == 1 or (fitting and guesses):
            calls.remove(fitting[0])
            translation.value(move.response.value, fitting[0].value, twins, MISSING)


def _translate_call(translation: GeneratedValueMap, move: PlannedCall) -> PlannedCall:
    """Only arguments that come from results can hold what a tool generated."""
    args = translation.applied(move.args) if move.needs else move.args
    return replace(
        move, args=args, response=move.response and _translate_response(translation, move.response)
    )


def _translate_response(translation: GeneratedValueMap, response: Response) -> Response:
    value = parse_result(response.text, response.plain)
    if (new := translation.applied(value)) == value:
        return response
    return replace(response, text=new if response.plain else encode(new).decode())
