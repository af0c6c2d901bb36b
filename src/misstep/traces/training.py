"""Episodes as training data, in OpenAI's fine-tuning formats, which most trainers read."""

import sys
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from misstep.core.errors import InputError
from misstep.core.records import Call, Episode, Event, Message
from misstep.core.values import JsonObject, counted, encode
from misstep.models.wire import ToolNames, given
from misstep.traces.conversations import Conversations
from misstep.traces.formats import Export
from misstep.traces.writers import openai_messages


def export_passes(run: Export) -> Iterator[bytes]:
    """One supervised example for each episode that passed."""
    played = Conversations(run)
    examples = (_example(episode, played) for episode in played if episode.outcome == "passed")
    return _lines(filter(None, examples), "no episode passed")


def export_repairs(run: Export) -> Iterator[bytes]:
    """One preference pair for each failure whose repair was confirmed by replay."""
    played = Conversations(run)
    pairs = (_pair(episode, played) for episode in played)
    return _lines(filter(None, pairs), "no failure has a repair that replay confirmed")


def _lines(examples: Iterable[JsonObject], why_none: str) -> Iterator[bytes]:
    count = 0
    for example in examples:
        count += 1
        yield encode(example) + b"\n"
    if not count:
        raise InputError(f"there is nothing to export: {why_none}")
    print(f"Exported {counted(count, 'example')}.", file=sys.stderr)


def _example(episode: Episode, played: Conversations) -> JsonObject | None:
    """The conversation up to the agent's last message, on which the format must end."""
    example = _conversation(episode, episode.events, played)
    messages = example["messages"]
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    return example if messages else None


def _pair(episode: Episode, played: Conversations) -> JsonObject | None:
    misstep = episode.misstep
    if not (misstep and misstep.repair and misstep.blame == "agent"):
        return None
    made, before = episode.events[misstep.event], episode.events[: misstep.event]
    if made.actor != "agent" or not isinstance(made, Call | Message):
        return None
    # Words that came with the call belong to the turn that is being replaced.
    if before and isinstance(aside := before[-1], Message) and aside.aside:
        before = before[:-1]
    worse = replace(made, result=None) if isinstance(made, Call) else made

    def output(event: Event) -> list[JsonObject]:
        return [_conversation(episode, [event], played)["messages"][-1]]

    return {
        "input": _conversation(episode, before, played),
        "preferred_output": output(_as_event(misstep.repair)),
        "non_preferred_output": output(worse),
    }


def _as_event(repair: JsonObject) -> Event:
    if "tool" in repair:
        tool, args = repair["tool"], repair["args"]
        return Call(actor="agent", tool=tool, args=args, result=None, error=None)
    return Message(actor="agent", text=repair["say"])


def _conversation(episode: Episode, events: list[Event], played: Conversations) -> JsonObject:
    """These events and the tools on offer, under names that every model takes."""
    specs = played.tools(episode)
    names = ToolNames([spec.name for spec in specs])
    events = [replace(e, tool=names.legal(e.tool)) if isinstance(e, Call) else e for e in events]
    functions = [
        {"name": names.legal(s.name), "description": s.description, "parameters": s.parameters}
        for s in specs
    ]
    return given(
        messages=openai_messages(played.instructions(episode), events),
        tools=[{"type": "function", "function": function} for function in functions] or None,
    )
