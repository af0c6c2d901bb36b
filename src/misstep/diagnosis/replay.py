"""Playing an edited episode on a fresh world, and grading it with no model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from misstep.core.chat import Role
from misstep.core.errors import Errored
from misstep.core.frozen import Snapshot
from misstep.core.generated import Translation
from misstep.core.leaves import leaves
from misstep.core.records import Call, Event, Message, Wait, calls_in
from misstep.core.values import Json
from misstep.core.world import World
from misstep.diagnosis.known import Unknown, known_world
from misstep.diagnosis.mentions import is_telling
from misstep.episodes.suite import States, Suite, with_late_changes
from misstep.grading import recovery
from misstep.grading.calls import calls_failure
from misstep.grading.evidence import Evidence, Failure, Route
from misstep.grading.pairing import pair_up

REPLAYED = "replayed"  # a key of `details`, set on the edited copy of an episode


class Edit(NamedTuple):
    """What stands in place of some events. The index after the last one adds to the end."""

    steps: Mapping[int, Sequence[Event]]
    finishes: bool = False  # the episode now ends in good order, whatever stopped it


class Replayed(NamedTuple):
    events: list[Event]
    final: Snapshot
    made: list[Call]  # the edit's own calls, with their results


class _NoModels:
    async def get(self, role: Role) -> NoReturn:
        raise Errored(f"grading it again needs the {role} model")


async def replay(edit: Edit, suite: Suite, evidence: Evidence) -> Replayed:
    """A call with no result is the edit's own. The others are run only where they can matter."""
    added = [step for steps in edit.steps.values() for step in steps]
    reads_matter = any(isinstance(s, Call) and s.result is None and not s.writes for s in added)
    if not reads_matter and (known := known_world(evidence)):
        with suppress(Unknown):
            return await _Player(known, evidence, reads_matter).play(edit)
    async with suite.open(evidence.task, evidence.settings.seed) as world:
        return await _Player(world, evidence, reads_matter).play(edit)


class _Player:
    def __init__(self, world: World, evidence: Evidence, reads_matter: bool) -> None:
        self.world, self.evidence, self.reads_matter = world, evidence, reads_matter
        self.made: list[Call] = []
        self.swaps: dict[Json, Json] = {}  # what later calls took from results that now differ
        self.ids = Translation()  # the ids that writes have made anew

    async def play(self, edit: Edit) -> Replayed:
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
                    args = _swapped(event.args, self.swaps) if self.swaps else event.args
                    event = await self._run(replace(event, args=self.ids.applied(args)), event)
                events.append(event)
        final = with_late_changes(self.world.state, self.evidence.episode)
        return Replayed(events, final, self.made)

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
            self.swaps |= _differing(original.value, new.value)
        elif original and original.result != new.result and original.error is new.error is None:
            self.ids.learn_ids(original.value, new.value)
        return new


def _differing(old: Json, new: Json) -> dict[Json, Json]:
    """Each value that has gone from a result, with the one that now stands in its place."""
    now = dict(leaves(new))
    kept = set(now.values())
    found = ((path, leaf) for path, leaf in leaves(old) if is_telling(leaf) and leaf not in kept)
    return {leaf: now[path] for path, leaf in found if path in now}


def _swapped(value: Json, swaps: Mapping[Json, Json]) -> Json:
    if isinstance(value, dict):
        return {name: _swapped(item, swaps) for name, item in value.items()}
    if isinstance(value, list):
        return [_swapped(item, swaps) for item in value]
    return swaps.get(value, value) if is_telling(value) else value


async def failures_of(
    replayed: Replayed, finishes: bool, suite: Suite, evidence: Evidence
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
        states = States(evidence.start, replayed.final)
        again = await suite.evidence(task, episode, states, evidence.settings, again.models)
    elif evidence.route:
        again.route = await route_for(replayed, evidence)
    grade = await suite.grade(again)
    await recovery.amend(grade, again)
    if grade.ungraded:
        raise Errored(grade.ungraded)
    return {name: failure for name, failure in grade.checks.items() if failure}


async def route_for(replayed: Replayed, evidence: Evidence) -> Route:
    """The episode's route, lined up against a replay, whose tools made ids and times anew."""
    route, calls = evidence.route, dict(calls_in(replayed.events))
    assert route is not None
    again = replace(evidence, calls=calls, final=replayed.final)
    route = replace(route, pairing=pair_up(route.walk.moves, calls, evidence.tools))
    if route.against and calls_failure(route, again):
        return await route.against(again)
    return route


def _has_new_choices(replayed: Replayed, evidence: Evidence) -> bool:
    """Where a plan leaves an argument open, its route was run with the agent's old choice."""
    open_tools = {move.step.tool for move in evidence.moves if move.step.compare}
    return any(call.changes and call.tool in open_tools for call in replayed.made)


def reworded(replayed: Replayed, words: str, instead: bool) -> Replayed:
    """The same episode, closed by these words: after the agent's own last, or instead of them."""
    events = replayed.events
    last = events[-1] if events else None
    if isinstance(last, Message) and last.actor == "agent" and (instead or last.gave_up):
        events = events[:-1]
    return replayed._replace(events=[*events, Message(actor="agent", text=words or "That is all.")])
