"""Exporting episodes as training data, in OpenAI's fine-tuning formats and in TRL's."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import NamedTuple

from msgspec import convert
from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.agents.base import seen_by_agent
from misstep.core.errors import InputError
from misstep.core.faults import hinted_wait
from misstep.core.records import Call, Episode, Event, Message, Wait, calls_in, messages_in, turns
from misstep.core.values import JsonObject, counted, decode, encode
from misstep.core.world import Tools, ToolSpec
from misstep.episodes.orchestrator import GIVE_UP, MAX_WAIT_SECONDS, WAIT, wait_response
from misstep.features.faults import has_own_prompt, needs_controls
from misstep.models.formats.base import without_none
from misstep.models.formats.openai_chat import write_tool
from misstep.models.portable_tools import PortableTools
from misstep.traces.base import ExportedRun
from misstep.traces.conversations import RunConversations, openai_messages

_CONTROLS = {spec.name: spec for spec in (WAIT, GIVE_UP)}

_NO_PASS, _NO_REPAIR = "no episode passed", "no failure has a repair that replay confirmed"

_MakeRecord = Callable[[Episode, RunConversations], JsonObject | None]


class NotExportable(Exception):
    """An example made from this episode would be untrue.

    The message follows "Left out 3 episodes: ".
    """


class TrainingExample(NamedTuple):
    """An episode as a model with tool calling would have met it."""

    instructions: str
    events: list[Event]  # the episode's, index for index, with waits and giving up as calls
    specs: Tools  # what the suite says of each tool
    controls: bool  # whether `wait` and `give_up` are offered besides what the record lists
    imported: bool

    def tools(self, at: int | None = None) -> list[ToolSpec]:
        """Return the tools on offer at this event, or else at any time."""
        events = self.events if at is None else self.events[: at + 1]
        offers = [event.offered for event in events if event.offered is not None]
        names = [name for offer in (offers if at is None else offers[-1:]) for name in offer]
        if not offers:
            names = [name for name, spec in self.specs.items() if spec.actor == "agent"]
        names += _CONTROLS if self.controls else ()
        specs = {**_CONTROLS, **self.specs}
        if not self.imported and not specs.keys() >= set(names):
            raise NotExportable("the suite does not describe every tool that was offered")
        return [specs[name] for name in dict.fromkeys(names) if name in specs]

    def control(self, spec: ToolSpec, args: JsonObject, result: str | None = None) -> Call:
        """Return a call to `wait` or `give_up`."""
        if spec.name in self.specs:
            raise NotExportable(f"a tool of the suite's has the name {spec.name}, which is needed")
        return Call(actor="agent", tool=spec.name, args=args, result=result, error=None)

    def wait(self, seconds: float) -> Call:
        if seconds > MAX_WAIT_SECONDS:
            raise NotExportable(
                f"a wait is longer than the {MAX_WAIT_SECONDS:,} s that the tool takes"
            )
        args = {"seconds": int(seconds) if seconds == int(seconds) else seconds}
        return self.control(WAIT, args, wait_response(seconds).text)


def export_finetune(run: ExportedRun) -> Iterator[bytes]:
    """Yield one supervised example for each episode that passed."""
    return _export_lines(run, _supervised_record, _NO_PASS)


def export_preferences(run: ExportedRun) -> Iterator[bytes]:
    """Yield one preference pair for each failure whose repair was confirmed by replay."""
    return _export_lines(run, _preference_record, _NO_REPAIR)


def export_trl(run: ExportedRun) -> Iterator[bytes]:
    """Yield the supervised examples as TRL's conversations."""
    return _export_lines(run, _trl_conversation, _NO_PASS)


def export_trl_preferences(run: ExportedRun) -> Iterator[bytes]:
    """Yield the preference pairs as TRL's `prompt`, `chosen` and `rejected`."""
    return _export_lines(run, _trl_pair, _NO_REPAIR)


def _export_lines(run: ExportedRun, make: _MakeRecord, why_none: str) -> Iterator[bytes]:
    conversations, count, left_out = RunConversations(run), 0, Counter[str]()
    for episode in conversations:
        if episode.is_unclear:
            left_out["a check is unclear"] += 1
            continue
        try:
            example = make(episode, conversations)
        except NotExportable as reason:
            left_out[str(reason)] += 1
            continue
        if example:
            count += 1
            yield encode(example) + b"\n"
    notes = [f"Left out {counted(n, 'episode')}: {reason}." for reason, n in left_out.items()]
    if not count:
        why = ". " + " ".join(notes) if notes else f": {why_none}"
        raise InputError(f"there is nothing to export{why}")
    print(f"Exported {counted(count, 'example')}.", *notes, sep="\n", file=sys.stderr)


def _supervised_record(episode: Episode, conversations: RunConversations) -> JsonObject | None:
    """Return a passed episode up to the agent's last message, on which the format must end."""
    if episode.outcome != "passed":
        return None
    example = _training_example(episode, conversations)
    record = _conversation(example.instructions, example.events, example.tools())
    messages = record["messages"]
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    return record if messages else None


def _preference_record(episode: Episode, conversations: RunConversations) -> JsonObject | None:
    """Return the conversation before a misstep, with its repair preferred to the step itself."""
    misstep = episode.misstep
    if not (misstep and misstep.repair and misstep.blame == "agent"):
        return None
    at = misstep.event if misstep.proved is None else misstep.proved
    if episode.events[at].actor != "agent":
        return None
    example = _training_example(episode, conversations)
    # Words that came with the call belong to the turn that is being replaced.
    start = at + 1 - len(turns(example.events[: at + 1])[-1].events)
    made, tools = example.events[at], example.tools(at)
    if any(calls_in(example.events[start:at])):
        raise NotExportable("the repair may rest on the result of a call made in the same turn")
    better = _repaired_event(misstep.repair, episode, at, example)
    if tools and isinstance(better, Call) and all(spec.name != better.tool for spec in tools):
        raise NotExportable("the repair calls a tool that was not on offer")
    worse = replace(made, result=None) if isinstance(made, Call) else made
    return {
        "input": _conversation(example.instructions, example.events[:start], tools),
        "preferred_output": _conversation("", [better], tools)["messages"],
        "non_preferred_output": _conversation("", [worse], tools)["messages"],
    }


def _trl_conversation(episode: Episode, conversations: RunConversations) -> JsonObject | None:
    record = _supervised_record(episode, conversations)
    return record and record | {"messages": _trl_messages(record["messages"])}


def _trl_pair(episode: Episode, conversations: RunConversations) -> JsonObject | None:
    if (pair := _preference_record(episode, conversations)) is None:
        return None
    return without_none(
        prompt=_trl_messages(pair["input"]["messages"]),
        chosen=_trl_messages(pair["preferred_output"]),
        rejected=_trl_messages(pair["non_preferred_output"]),
        tools=pair["input"].get("tools"),
    )


def _trl_messages(messages: list[JsonObject]) -> list[JsonObject]:
    """Return chat completions' messages as chat templates take them.

    Given arguments as JSON text, some templates encode them twice, with no error.
    """
    messages, names = deepcopy(messages), {}
    for message in messages:
        message["content"] = message["content"] or ""
        for call in message.get("tool_calls", ()):
            function, args = call["function"], None
            with suppress(ValueError):
                args = decode(function["arguments"])
            if not isinstance(args, dict):
                raise NotExportable("a call's arguments are malformed, and TRL takes only objects")
            function["arguments"], names[call["id"]] = args, function["name"]
        if message["role"] == "tool":
            message["name"] = names[message["tool_call_id"]]
    return messages


def _repaired_event(
    repair: JsonObject, episode: Episode, at: int, example: TrainingExample
) -> Event:
    """Return the step that was due.

    A replay has no faults, so its retry comes at once, where the agent had to wait first.
    """
    if "tool" not in repair:
        return Message(actor="agent", text=repair["say"])
    tool, now = repair["tool"], episode.events[at].time
    tries = [call for _, call in calls_in(episode.events[:at]) if call.tool == tool]
    last = tries[-1] if tries else None
    pause = hinted_wait(last.error) - (now - last.time) if last and last.fault else 0
    if pause > 0 and episode.own_tools is None:  # an application's model has no way to wait
        return replace(example.wait(round(pause, 6)), result=None)
    return Call(actor="agent", tool=tool, args=repair["args"], result=None, error=None)


def _conversation(instructions: str, events: list[Event], specs: list[ToolSpec]) -> JsonObject:
    """Return these events and the tools on offer, under the names and schemas that a model sees."""
    tools = PortableTools(specs)

    def as_seen(event: Event) -> Event:
        if not isinstance(event, Call):
            return event
        args = tools.legal_args(event.tool, event.args)
        return replace(event, tool=tools.names.legal(event.tool), args=args)

    return without_none(
        messages=openai_messages(instructions, list(map(as_seen, events))),
        tools=[write_tool(spec, strict=False) for spec in tools.specs] or None,
    )


def _training_example(episode: Episode, conversations: RunConversations) -> TrainingExample:
    """Rebuild an episode. Raises `NotExportable`, or `InputError` if the run's suite is gone."""
    if episode.own_tools is not None:
        return _application_example(episode)
    suite, settings = conversations.required_suite(), conversations.run.settings
    if reason := _why_not_exportable(episode, conversations):
        raise NotExportable(reason)
    task, imported = conversations.task(episode), episode.is_imported
    specs = dict(suite.source.tools) if suite else {}
    controls = any(map(_is_control, episode.events))
    if suite and task:
        specs |= suite.tools_for(task)
        controls |= not imported and needs_controls(suite, task, episode.faults, settings)
    example = TrainingExample(
        conversations.instructions(episode), list(episode.events), specs, controls, imported
    )
    for index, event in enumerate(episode.events):
        if _is_control(event):
            call = example.events[index] = _as_call(event, example)
            call.turn = _turn_of(index, episode.events, settings.agent)
            call.offered = event.offered
    return example


def _application_example(episode: Episode) -> TrainingExample:
    """Return an application's episode, which holds its own prompts and tools, and no controls."""
    if episode.has_sub_agents:
        raise NotExportable("a sub-agent made calls in a conversation of its own")
    if reason := _attached_file(episode):
        raise NotExportable(reason)
    specs = {spec.name: spec for spec in convert(episode.own_tools, list[ToolSpec])}
    if any(call.tool not in specs and not call.refusal for _, call in calls_in(episode.events)):
        raise NotExportable("a call is of a tool that the application did not describe")
    return TrainingExample(episode.system_prompt or "", list(episode.events), specs, False, False)


def _why_not_exportable(episode: Episode, conversations: RunConversations) -> str | None:
    suite = conversations.required_suite()
    if conversations.has_changed(episode):
        return "the task, or the suite's instructions, tools or state, changed after the run"
    if episode.shown_tool_names is not None:
        return "the tools were renamed (-o unfamiliar), which the run does not store"
    if episode.aid_log is not None:
        return "aids changed what the agent saw (-o aids), which the run does not store"
    if reason := _attached_file(episode):
        return reason
    if episode.is_imported:
        is_bare = episode.origin.get("format") == "misstep" and episode.system_prompt is None
        return "Misstep's own records hold no system prompt; export their run" if is_bare else None
    if agent_traits(conversations.run.settings.agent).call_style == "plan":
        return "a plan made the calls (--agent plan), with values that its model had not seen"
    if suite and has_own_prompt(suite, episode.faults):
        return "the benchmark has its own prompt for the fault"
    return None


def _attached_file(episode: Episode) -> str | None:
    if any(message.attachments for _, message in messages_in(episode.events, "user")):
        return "the user attached a file"
    if any(isinstance(e, Call) and e.attachments for e in seen_by_agent(episode.events)):
        return "a tool's result held a file"
    return None


def _is_control(event: Event) -> bool:
    if isinstance(event, Message):
        return event.gave_up
    return isinstance(event, Wait) and event.actor == "agent"


def _as_call(event: Event, example: TrainingExample) -> Call:
    if isinstance(event, Wait):
        return example.wait(event.seconds)
    assert isinstance(event, Message)
    return example.control(GIVE_UP, {"reason": event.text})


def _turn_of(index: int, events: Sequence[Event], agent: str) -> int:
    """Return the turn of a wait or a giving up, once it is written as a call.

    A model calls a control in one of its turns. An agent's code uses it between turns.
    """
    event = events[index]
    if agent_traits(agent).call_style == "native":
        # The record puts giving up one turn after the call that did it.
        return event.turn - isinstance(event, Message)
    last = events[index - 1] if index else None
    if isinstance(last, Message) and last.aside and last.actor == "agent":
        return last.turn
    return -1 - index  # no other event has it
