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
    """What stands in place of some events. The index after the last one adds to the end."""

    steps: Mapping[int, Sequence[Event]]
    finishes: bool = False  # the episode now ends in good order, whatever stopped it


class ReplayResult(NamedTuple):
    events: list[Event]
    final: Snapshot
    made: list[Call]  # the edit's own calls, with their results


class _NoModels:
    async def get(self, role: Role) -> NoReturn:
        raise EpisodeError(f"grading it again needs the {role} model")


async def replay_edit(edit: EpisodeEdit, suite: Suite, evidence: CheckContext) -> ReplayResult:
    """A call with no result is the edit's own. The others are run only where they can matter."""
    added = [step for steps in edit.steps.values() for step in steps]
    reads_matter = any(isinstance(s, Call) and s.result is None and not s.writes for s in added)
    if not reads_matter and (known := _known_world(evidence)):
        with suppress(Unknown):
            return await _EditReplayer(known, evidence, reads_matter).play(edit)
    async with suite.open(evidence.task, evidence.settings.seed) as world:
        return await _EditReplayer(world, evidence, reads_matter).play(edit)


class _EditReplayer:
    def __init__(self, world: World, evidence: CheckContext, reads_matter: bool) -> None:
        self.world, self.evidence, self.reads_matter = world, evidence, reads_matter
        self.made: list[Call] = []
        self.swaps: dict[Json, Json] = {}  # what later calls took from results that now differ
        self.ids = GeneratedValueMap()  # the ids that writes have made anew

    async def play(self, edit: EpisodeEdit) -> ReplayResult:
        old, events = self.evidence.episode.events, list[Event]()
        first_edited = min(edit.steps, default=0)
        for index in range(len(old) + 1):
            for event in edit.steps.get(index, old[index : index + 1]):
                if isinstance(event, Wait):
                    self.world.clock.advance(event.seconds)
                elif isinstance(event, Call) and event.result is None:
                    event = replace(event, args=self.ids.applied(event.args))
                    event = await self._run(event, self.evidence.calls.get(index))
                    self.made.append(event)
                elif isinstance(event, Call) and self._can_matter(event, index >= first_edited):
                    args = _substitute(event.args, self.swaps) if self.swaps else event.args
                    event = await self._run(replace(event, args=self.ids.applied(args)), event)
                events.append(event)
        final = with_late_changes(self.world.state, self.evidence.episode)
        return ReplayResult(events, final, self.made)

    def _can_matter(self, call: Call, is_edited: bool) -> bool:
        if call.refusal or call.tool not in self.evidence.tools:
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
    """Each value that has gone from a result, with the one that now stands in its place."""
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
    replayed: ReplayResult, finishes: bool, suite: Suite, evidence: CheckContext
) -> dict[str, Failure]:
    """The checks that the edited episode fails, held to the same route as the original."""
    old, task, calls = evidence.episode, evidence.task, dict(calls_in(replayed.events))
    details = {**old.details, REPLAYED: True}
    episode = replace(old, events=replayed.events, metrics={}, details=details)
    if finishes:
        episode.stop, episode.error = "finished", None
    if any(check.name == "judge" and check.passed for check in old.checks):
        task = replace(task, expect={k: v for k, v in task.expect.items() if k != "judge"})
    again = replace(evidence, task=task, episode=episode, calls=calls, final=replayed.final)
    again.models = _NoModels()
    if _has_new_choices(replayed, evidence):
        states = EpisodeStates(evidence.start, replayed.final)
        again = await suite.evidence(task, episode, states, evidence.settings, again.models)
    elif evidence.route:
        again.route = await replay_route(replayed, evidence)
    grade = await suite.grade(again)
    await recovery.grade_recovery(grade, again)
    if grade.ungraded:
        raise EpisodeError(grade.ungraded)
    return {name: failure for name, failure in grade.checks.items() if failure}


async def replay_route(replayed: ReplayResult, evidence: CheckContext) -> Route:
    """The episode's route, lined up against a replay, whose tools made ids and times anew."""
    route, calls = evidence.route, dict(calls_in(replayed.events))
    assert route is not None
    again = replace(evidence, calls=calls, final=replayed.final)
    route = replace(route, pairing=align_calls(route.walk.moves, calls, evidence.tools))
    if route.against and calls_failure(route, again):
        return await route.against(again)
    return route


def _has_new_choices(replayed: ReplayResult, evidence: CheckContext) -> bool:
    """Where a plan leaves an argument open, its route was run with the agent's old choice."""
    open_tools = {move.step.tool for move in evidence.moves if move.step.compare}
    return any(call.changes and call.tool in open_tools for call in replayed.made)


def with_final_message(replayed: ReplayResult, words: str, instead: bool) -> ReplayResult:
    """The same episode, closed by these words: after the agent's own last, or instead of them."""
    events = replayed.events
    last = events[-1] if events else None
    if isinstance(last, Message) and last.actor == "agent" and (instead or last.gave_up):
        events = events[:-1]
    return replayed._replace(events=[*events, Message(actor="agent", text=words or "That is all.")])


class Unknown(Exception):
    """The replay has left the reference's route, so it needs a real fork."""


class KnownWorld:
    """Answers the reference's writes, in their order, with what they gave on the grader's fork."""

    def __init__(self, writes: list[PlannedCall], final: Snapshot, evidence: CheckContext) -> None:
        self.tools, self._due, self._final = evidence.tools, deque(writes), final

    @property
    def clock(self) -> Clock:
        raise Unknown

    @property
    def state(self) -> Snapshot:
        if self._due:
            raise Unknown
        return self._final

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        move = self._due.popleft() if self._due else None
        if move is None or move.response is None:
            raise Unknown
        if (move.step.tool, move.step.actor, encode(move.args)) != (tool, actor, encode(args)):
            raise Unknown
        return move.response


def _known_world(evidence: CheckContext) -> KnownWorld | None:
    """None where time, a fault or the agent's own choices had a part in the reference's run."""
    route = evidence.route
    if evidence.kind != "forkable" or route is None or route.state is None:
        return None
    moves = route.walk.moves
    if any(move.step.compare or move.step.args is None or move.step.backoff for move in moves):
        return None
    waits = any(isinstance(step, Pause) for step in all_steps(evidence.task.plan or ()))
    if waits or any(call.fault for call in evidence.calls.values()):
        return None
    writes = [move for move in moves if move.response is None or move.response.changes]
    return KnownWorld(writes, route.state, evidence)
