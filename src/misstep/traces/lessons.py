"""An episode as a model with tool calling would have met it, or why it cannot be rebuilt so."""

from collections.abc import Sequence
from typing import NamedTuple

from misstep.agents.context import seen_by_agent
from misstep.core.records import Call, Episode, Event, Message, Wait, messages_in
from misstep.core.values import JsonObject
from misstep.core.world import Tools, ToolSpec
from misstep.episodes.controls import GIVE_UP, LONGEST_WAIT, WAIT, waited
from misstep.episodes.faulting import has_own_prompt, needs_controls
from misstep.traces.conversations import Conversations
from misstep.traces.formats import IMPORTED

_CONTROLS = {spec.name: spec for spec in (WAIT, GIVE_UP)}


class LeftOut(Exception):
    """The example would be untrue. The message follows "Left out 3 episodes: "."""


class Lesson(NamedTuple):
    instructions: str
    events: list[Event]  # the episode's, index for index, with waits and giving up as calls
    specs: Tools  # what the suite says of each tool
    controls: bool  # whether `wait` and `give_up` are offered besides what the record lists
    imported: bool

    def tools(self, at: int | None = None) -> list[ToolSpec]:
        """Those on offer at this event, or else at any time."""
        events = self.events if at is None else self.events[: at + 1]
        offers = [event.offered for event in events if event.offered is not None]
        names = [name for offer in (offers if at is None else offers[-1:]) for name in offer]
        if not offers:
            names = [name for name, spec in self.specs.items() if spec.actor == "agent"]
        names += _CONTROLS if self.controls else ()
        specs = {**_CONTROLS, **self.specs}
        if not self.imported and not specs.keys() >= set(names):
            raise LeftOut("the suite does not describe every tool that was offered")
        return [specs[name] for name in dict.fromkeys(names) if name in specs]

    def control(self, spec: ToolSpec, args: JsonObject, result: str | None = None) -> Call:
        if spec.name in self.specs:
            raise LeftOut(f"a tool of the suite's has the name {spec.name}, which is needed")
        return Call(actor="agent", tool=spec.name, args=args, result=result, error=None)

    def wait(self, seconds: float) -> Call:
        if seconds > LONGEST_WAIT:
            raise LeftOut(f"a wait is longer than the {LONGEST_WAIT:,} s that the tool takes")
        args = {"seconds": int(seconds) if seconds == int(seconds) else seconds}
        return self.control(WAIT, args, waited(seconds).text)


def lesson_of(episode: Episode, played: Conversations) -> Lesson:
    """Raises `LeftOut`, or `InputError` if the run's suite is gone."""
    suite, settings = played.required_suite(), played.run.settings
    if reason := _obstacle(episode, played):
        raise LeftOut(reason)
    task, imported = played.task(episode), IMPORTED in episode.details
    specs = dict(suite.source.tools) if suite else {}
    controls = any(map(_is_control, episode.events))
    if suite and task:
        specs |= suite.tools_for(task)
        controls |= not imported and needs_controls(suite, task, episode.faults, settings)
    lesson = Lesson(played.instructions(episode), list(episode.events), specs, controls, imported)
    for index, event in enumerate(episode.events):
        if _is_control(event):
            call = lesson.events[index] = _as_call(event, lesson)
            call.turn = _turn_of(index, episode.events, settings.agent)
            call.offered = event.offered
    return lesson


def _obstacle(episode: Episode, played: Conversations) -> str | None:
    details, suite = episode.details, played.required_suite()
    if played.has_changed(episode):
        return "the task, or the suite's instructions, tools or state, changed after the run"
    if "unfamiliar" in details:
        return "the tools were in disguise (-o unfamiliar), which the run does not store"
    if "aids" in details:
        return "aids changed what the agent saw (-o aids), which the run does not store"
    if any(message.attachments for _, message in messages_in(episode.events, "user")):
        return "the user attached a file"
    if any(isinstance(e, Call) and e.attachments for e in seen_by_agent(episode.events)):
        return "a tool's result held a file"
    if IMPORTED in details:
        is_bare = details[IMPORTED].get("format") == "misstep" and "instructions" not in details
        return "Misstep's own records hold no system prompt; export their run" if is_bare else None
    if played.run.settings.agent == "plan":
        return "a plan made the calls (--agent plan), with values that its model had not seen"
    if suite and has_own_prompt(suite, episode.faults):
        return "the benchmark has its own prompt for the fault"
    return None


def _is_control(event: Event) -> bool:
    if isinstance(event, Message):
        return event.gave_up
    return isinstance(event, Wait) and event.actor == "agent"


def _as_call(event: Event, lesson: Lesson) -> Call:
    if isinstance(event, Wait):
        return lesson.wait(event.seconds)
    assert isinstance(event, Message)
    return lesson.control(GIVE_UP, {"reason": event.text})


def _turn_of(index: int, events: Sequence[Event], agent: str) -> int:
    """A model calls a control in one of its turns. An agent's code uses it between turns."""
    event = events[index]
    if agent == "native":  # the record puts giving up one turn after the call that did it
        return event.turn - isinstance(event, Message)
    last = events[index - 1] if index else None
    if isinstance(last, Message) and last.aside and last.actor == "agent":
        return last.turn
    return -1 - index  # no other event has it
