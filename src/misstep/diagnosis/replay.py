"""Replaying an edited episode on a fresh world, and grading it with no model."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from misstep.core.chat import Role
from misstep.core.errors import EpisodeError
from misstep.core.generated_values import GeneratedValueMap
from misstep.core.records import Actor, Call, Event, Message, Wait, calls_in
from misstep.core.state import Clock, Snapshot
from misstep.core.task import Pause, all_steps
from misstep.core.values import Json, JsonObject, encode, leaves
from misstep.core.world import Response, World
from misstep.diagnosis.provenance import is_distinctive
from misstep.episodes.suite import EpisodeStates, Suite, with_late_changes
from misstep.features.faults import recovery
from misstep.grading.alignment import align_calls, calls_failure
from misstep.grading.context import CheckContext, Failure, Route
from misstep.plans.interpreter import PlannedCall

REPLAYED = "replayed"  # a key of `details`, set on the edited copy of an episode


class EpisodeEdit(NamedTuple):
    """The events that replace some of an episode's, by index. One past the last index appends."""

    steps: Mapping[int, Sequence[Event]]
    finishes: bool = False  # the episode now ends in good order, whatever stopped it


class ReplayResult(NamedTuple):
    """An edited episode after its replay."""

    events: list[Event]
    final: Snapshot
    made: list[Call]  # the edit's own calls, with their results


class _NoModels:
    async def get(self, role: Role) -> NoReturn:
        raise EpisodeError(f"grading it again needs the {role} model")


async def replay_edit(edit: EpisodeEdit, suite: Suite, context: CheckContext) -> ReplayResult:
    """A call with no result is the edit's own. The others are run only where they can matter."""
    added = [step for steps in edit.steps.values() for step in steps]
    reads_matter = any(isinstance(s, Call) and s.result is None and not s.writes for s in added)
    if not reads_matter and (known := _known_world(context)):
        with suppress(Unknown):
            return await _EditReplayer(known, context, reads_matter).play(edit)
    async with suite.open(context.task, context.settings.seed) as world:
        return await _EditReplayer(world, context, reads_matter).play(edit)


class _EditReplayer:
    def __init__(self, world: World, context: CheckContext, reads_matter: bool) -> None:
        self.world, self.context, self.reads_matter = world, context, reads_matter
        self.made: list[Call] = []
        self.swaps: dict[Json, Json] = {}  # what later calls took from results that now differ
        self.ids = GeneratedValueMap()  # the ids that writes have made anew

    async def play(self, edit: EpisodeEdit) -> ReplayResult:
        old, events = self.context.episode.events, list[Event]()
        first_edited = min(edit.steps, default=0)
        for index in range(len(old) + 1):
            for event in edit.steps.get(index, old[index : index + 1]):
                if isinstance(event, Wait):
                    self.world.clock.advance(event.seconds)
                elif isinstance(event, Call) and event.result is None:
                    event = replace(event, args=self.ids.applied(event.args))
                    event = await self._run(event, self.context.calls.get(index))
                    self.made.append(event)
                elif isinstance(event, Call) and self._can_matter(event, index >= first_edited):
                    args = _substitute(event.args, self.swaps) if self.swaps else event.args
                    event = await self._run(replace(event, args=self.ids.applied(args)), event)
                events.append(event)
        final = with_late_changes(self.world.state, self.context.episode)
        return ReplayResult(events, final, self.made)

    def _can_matter(self, call: Call, is_edited: bool) -> bool:
        if call.refusal or call.tool not in self.context.tools:
            return False
        if call.fault and not call.took_effect:
            return False
        if call.changes:
            return True
        if not is_edited:  # a write that left no trace may be in the world's start already
            return self.reads_matter and not call.writes and call.error is None
        return call.writes or self.reads_matter

    async def _run(self, call: Call, original: Call | None) -> Call:
        response = await self.world.call(call.tool, call.args, call.actor)
        if call.fault:
            return replace(call, changes=response.changes)
        new = replace(call, result=response.text, error=response.error, plain=response.plain)
        new.changes, new.refusal, new.raised = response.changes, response.refusal, response.raised
        if original and original.result != new.result and (self.reads_matter or not call.writes):
            self.swaps |= _changed_values(original.value, new.value)
        elif original and original.result != new.result and original.error is new.error is None:
            self.ids.learn_ids(original.value, new.value)
        return new


def _changed_values(old: Json, new: Json) -> dict[Json, Json]:
    """Return each value that has gone from a result, with the one now in its place."""
    now = dict(leaves(new))
    kept = set(now.values())
    found = (
        (path, leaf) for path, leaf in leaves(old) if is_distinctive(leaf) and leaf not in kept
    )
    return {leaf: now[path] for path, leaf in found if path in now}


def _substitute(value: Json, swaps: Mapping[Json, Json]) -> Json:
    if isinstance(value, dict):
        return {name: _substitute(item, swaps) for name, item in value.items()}
    if isinstance(value, list):
        return [_substitute(item, swaps) for item in value]
    return swaps.get(value, value) if is_distinctive(value) else value


async def grade_replay(
    replay: ReplayResult, finishes: bool, suite: Suite, context: CheckContext
) -> dict[str, Failure]:
    """Return the checks that the edited episode fails, held to the same route as the original."""
    old, task, calls = context.episode, context.task, dict(calls_in(replay.events))
    details = {**old.details, REPLAYED: True}
    episode = replace(old, events=replay.events, metrics={}, details=details)
    if finishes:
        episode.stop, episode.error = "finished", None
    if any(check.name == "judge" and check.passed for check in old.checks):
        task = replace(task, expect={k: v for k, v in task.expect.items() if k != "judge"})
    again = replace(context, task=task, episode=episode, calls=calls, final=replay.final)
    again.models = _NoModels()
    if _has_new_choices(replay, context):
        states = EpisodeStates(context.start, replay.final)
        again = await suite.evidence(task, episode, states, context.settings, again.models)
    elif context.route:
        again.route = await replay_route(replay, context)
    grade = await suite.grade(again)
    await recovery.grade_recovery(grade, again)
    if grade.ungraded:
        raise EpisodeError(grade.ungraded)
    return {name: failure for name, failure in grade.checks.items() if failure}


async def replay_route(replay: ReplayResult, context: CheckContext) -> Route:
    """Return the episode's route, aligned with a replay, whose tools made new ids and times."""
    route, calls = context.route, dict(calls_in(replay.events))
    assert route is not None
    again = replace(context, calls=calls, final=replay.final)
    route = replace(route, alignment=align_calls(route.trace.moves, calls, context.tools))
    if route.realign and calls_failure(route, again):
        return await route.realign(again)
    return route


def _has_new_choices(replay: ReplayResult, context: CheckContext) -> bool:
    """Return whether the repair changed an argument that the route took from the agent."""
    open_tools = {planned.step.tool for planned in context.planned_calls if planned.step.compare}
    return any(call.changes and call.tool in open_tools for call in replay.made)


def with_final_message(replay: ReplayResult, words: str, instead: bool) -> ReplayResult:
    """Return the replay, closed by these words: after the agent's own last, or instead of them."""
    events = replay.events
    last = events[-1] if events else None
    if isinstance(last, Message) and last.actor == "agent" and (instead or last.gave_up):
        events = events[:-1]
    return replay._replace(events=[*events, Message(actor="agent", text=words or "That is all.")])


class Unknown(Exception):
    """The replay has left the reference's route, so it needs a real fork."""


class KnownWorld:
    """Answers the reference's writes, in their order, with what they gave on the grader's fork."""

    def __init__(self, writes: list[PlannedCall], final: Snapshot, context: CheckContext) -> None:
        self.tools, self._due, self._final = context.tools, deque(writes), final

    @property
    def clock(self) -> Clock:
        raise Unknown

    @property
    def state(self) -> Snapshot:
        if self._due:
            raise Unknown
        return self._final

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        planned = self._due.popleft() if self._due else None
        if planned is None or planned.response is None:
            raise Unknown
        if (planned.step.tool, planned.step.actor, encode(planned.args)) != (
            tool,
            actor,
            encode(args),
        ):
            raise Unknown
        return planned.response


def _known_world(context: CheckContext) -> KnownWorld | None:
    """None where time, a fault or the agent's own choices had a part in the reference's run."""
    route = context.route
    if context.kind != "forkable" or route is None or route.state is None:
        return None
    planned_calls = route.trace.moves
    if any(
        planned.step.compare or planned.step.args is None or planned.step.backoff
        for planned in planned_calls
    ):
        return None
    waits = any(isinstance(step, Pause) for step in all_steps(context.task.plan or ()))
    if waits or any(call.fault for call in context.calls.values()):
        return None
    writes = [
        planned for planned in planned_calls if planned.response is None or planned.response.changes
    ]
    return KnownWorld(writes, route.state, context)
