"""A run's episodes as conversations, for the export formats that hold only what the agent saw."""

import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from misstep.agents import agent_traits
from misstep.core.errors import InputError
from misstep.core.records import (
    Call,
    Episode,
    Event,
    Message,
    Usage,
    calls_in,
    joined_models,
    messages_in,
    turns,
)
from misstep.core.settings import OWN_MODELS
from misstep.core.task import EpisodeKey, Task
from misstep.core.terminal import printable
from misstep.core.values import JsonObject, counted, encode
from misstep.episodes.suite import Fingerprint, Suite
from misstep.features.faults import instructions_under
from misstep.models.formats.base import without_none
from misstep.models.formats.openai_chat import (
    write_assistant,
    write_call,
    write_message,
    write_result,
)
from misstep.plans.expressions import escape_placeholders
from misstep.traces.base import MARKS_KEY, ExportedRun, NoSuite, marks_of


class ExportedTurn(NamedTuple):
    """A message of the user's or a reply of the agent's, with an id for each call."""

    actor: str
    text: str
    calls: dict[str, Call]  # by an id that is unique in the episode
    reasoning: str
    usage: Usage | None


class RunConversations:
    """The episodes of a run that have events, with their model, task and system prompt."""

    def __init__(self, run: ExportedRun) -> None:
        self.run = run
        self._unprompted = 0  # episodes whose instructions were asked for, and are lost

    def __iter__(self) -> Iterator[Episode]:
        yield from (episode for episode in self.run.episodes if episode.events)
        if self._unprompted:
            gone = isinstance(self._suite, InputError)
            why = self._suite if gone else "the suite changed after the run"
            lacking = f"No system prompt for {counted(self._unprompted, 'episode')}"
            print(printable(f"{lacking}: {why}"), file=sys.stderr)

    def model(self, episode: Episode) -> str | None:
        """Return the name of the agent's model, if it had one."""
        traits = agent_traits(self.run.settings.agent)
        if self.run.settings.model == OWN_MODELS:
            return joined_models(episode.models or {})
        if traits.uses_model and not traits.is_imported:
            return self.run.settings.model
        traced: str | None = episode.origin.get("model")
        return traced

    def instructions(self, episode: Episode) -> str:
        """Return the system prompt: a trace's own, or the suite's unless that has changed."""
        if episode.is_imported or episode.system_prompt is not None:
            return episode.system_prompt or ""
        if isinstance(self._suite, Suite) and (task := self.task(episode)):
            return instructions_under(self._suite, task, episode.faults, self.run.settings)
        self._unprompted += 1
        return ""

    def required_suite(self) -> Suite | None:
        """Return the run's suite, or None if it had none. Raises `InputError` if it is gone."""
        if isinstance(self._suite, NoSuite):
            return None
        if isinstance(self._suite, InputError):
            raise self._suite
        return self._suite

    def task(self, episode: Episode) -> Task | None:
        """Return the episode's task, if the suite still has it as it was."""
        name, suite = EpisodeKey.of(episode).suite_id, self._suite
        if isinstance(suite, Suite) and name in suite.fingerprints:
            return None if self.has_changed(episode) else suite.task(name)
        return None

    def has_changed(self, episode: Episode) -> bool:
        """Return whether anything that the agent could meet differs in the suite now."""
        then = self._tasks.get(episode.task)
        if not (then and then.setup and isinstance(self._suite, Suite)):
            return False  # a trace that was paired with no task has no fingerprint
        now = self._suite.fingerprints.get(EpisodeKey.of(episode).suite_id)
        return now is None or now.setup != then.setup

    @cached_property
    def _tasks(self) -> Mapping[str, Fingerprint]:
        return self.run.tasks()

    @cached_property
    def _suite(self) -> Suite | InputError:
        try:
            return self.run.load_suite()
        except InputError as error:
            return error


def exported_turns(events: list[Event]) -> Iterator[ExportedTurn]:
    """Yield the turns that the agent saw: no waits, and no calls or asides of a simulated user."""
    positions = {id(event): index for index, event in enumerate(events)}
    taken: set[str] = set()
    for turn in turns(filter(_is_seen, events)):
        calls = {_unique_id(call, positions[id(call)], taken): call for call in turn.calls}
        first = turn.first
        yield ExportedTurn(first.actor, turn.text, calls, first.reasoning, first.usage)


def arguments_of(call: Call) -> str:
    """Return a call's arguments as JSON text, or as the model wrote them if they are malformed."""
    if call.refusal in ("malformed", "cut_off"):
        return call.raw or ""
    return encode(call.args).decode()


def _is_seen(event: Event) -> bool:
    if isinstance(event, Message):
        return event.actor == "agent" or not event.aside
    return isinstance(event, Call) and event.actor == "agent"


def _unique_id(call: Call, index: int, taken: set[str]) -> str:
    call_id = call.id
    while not call_id or call_id in taken:
        call_id = f"{call_id or 'call'}_{index}"
    taken.add(call_id)
    return call_id


def openai_messages(instructions: str, events: list[Event]) -> list[JsonObject]:
    """Return the conversation as chat completions' messages. Malformed arguments stay so."""
    messages = [write_message("system", instructions)] if instructions else []
    for turn in exported_turns(events):
        if turn.actor == "user":
            messages.append(write_message("user", turn.text))
            continue
        calls = turn.calls.items()
        entries = [write_call(key, call.tool, arguments_of(call)) for key, call in calls]
        messages.append(write_assistant(turn.text, entries))
        messages += [write_result(key, c.result) for key, c in calls if c.result is not None]
    return messages


def exact_task(episode: Episode) -> JsonObject:
    """Return an eval set's case as a suite file's task: the user's words, and just these calls.

    Calls that were made together may come in any order.
    """
    prompt, *replies = [m.text for _, m in messages_in(episode.events, "user")] or [""]
    worked = [call for _, call in calls_in(episode.events) if call.took_effect]
    steps: list[JsonObject] = []
    for _, turn in groupby(worked, key=lambda call: call.turn):
        together = [{"tool": call.tool, "args": escape_placeholders(call.args)} for call in turn]
        steps += [{"parallel": together}] if len(together) > 1 else together
    task: JsonObject = {"id": episode.task, "prompt": prompt}
    if replies:
        task["replies"] = replies
    return task | {"expect": {"calls": steps, "match": "exact"}}


def export_metadata(episode: Episode) -> JsonObject:
    """Return what an export says of an episode besides its conversation."""
    return without_none(
        task_id=episode.task,
        trial=episode.trial,
        faults=episode.faults,
        outcome=episode.outcome,
        misstep=episode.misstep,
        **{MARKS_KEY: marks_of(episode)},
    )
