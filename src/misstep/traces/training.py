"""Episodes as training data, in OpenAI's fine-tuning formats, which most trainers read."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from misstep.core.errors import InputError
from misstep.core.faults import hinted_wait
from misstep.core.records import Call, Episode, Event, Message, calls_in
from misstep.core.values import JsonObject, counted, encode
from misstep.core.world import ToolSpec
from misstep.models.formats.base import given
from misstep.models.formats.openai_chat import write_tool
from misstep.models.portable_tools import PortableTools
from misstep.traces.conversations import Conversations, turn_start
from misstep.traces.formats import Export
from misstep.traces.lessons import LeftOut, Lesson, lesson_of
from misstep.traces.writers import openai_messages

_Maker = Callable[[Episode, Conversations], JsonObject | None]


def export_passes(run: Export) -> Iterator[bytes]:
    """One supervised example for each episode that passed."""
    return _lines(run, _example, "no episode passed")


def export_repairs(run: Export) -> Iterator[bytes]:
    """One preference pair for each failure whose repair was confirmed by replay."""
    return _lines(run, _pair, "no failure has a repair that replay confirmed")


def _lines(run: Export, make: _Maker, why_none: str) -> Iterator[bytes]:
    played, count, left_out = Conversations(run), 0, Counter[str]()
    for episode in played:
        try:
            example = make(episode, played)
        except LeftOut as reason:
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


def _example(episode: Episode, played: Conversations) -> JsonObject | None:
    """The conversation up to the agent's last message, on which the format must end."""
    if episode.outcome != "passed":
        return None
    lesson = lesson_of(episode, played)
    example = _conversation(lesson.instructions, lesson.events, lesson.tools())
    messages = example["messages"]
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    return example if messages else None


def _pair(episode: Episode, played: Conversations) -> JsonObject | None:
    misstep = episode.misstep
    if not (misstep and misstep.repair and misstep.blame == "agent"):
        return None
    if episode.events[at := misstep.event].actor != "agent":
        return None
    lesson = lesson_of(episode, played)
    # Words that came with the call belong to the turn that is being replaced.
    start, made, tools = turn_start(lesson.events, at), lesson.events[at], lesson.tools(at)
    if any(calls_in(lesson.events[start:at])):
        raise LeftOut("the repair may rest on the result of a call made in the same turn")
    better = _due(misstep.repair, episode, at, lesson)
    if tools and isinstance(better, Call) and all(spec.name != better.tool for spec in tools):
        raise LeftOut("the repair calls a tool that was not on offer")
    worse = replace(made, result=None) if isinstance(made, Call) else made
    return {
        "input": _conversation(lesson.instructions, lesson.events[:start], tools),
        "preferred_output": _conversation("", [better], tools)["messages"],
        "non_preferred_output": _conversation("", [worse], tools)["messages"],
    }


def _due(repair: JsonObject, episode: Episode, at: int, lesson: Lesson) -> Event:
    """A replay has no faults, so its retry comes at once; the agent had to wait first."""
    if "tool" not in repair:
        return Message(actor="agent", text=repair["say"])
    tool, now = repair["tool"], episode.events[at].time
    tries = [call for _, call in calls_in(episode.events[:at]) if call.tool == tool]
    last = tries[-1] if tries else None
    if last and last.fault and (pause := hinted_wait(last.error) - (now - last.time)) > 0:
        return replace(lesson.wait(round(pause, 6)), result=None)
    return Call(actor="agent", tool=tool, args=repair["args"], result=None, error=None)


def _conversation(instructions: str, events: list[Event], specs: list[ToolSpec]) -> JsonObject:
    """These events and the tools on offer, under the names and schemas that a model is given."""
    tools = PortableTools(specs)

    def as_seen(event: Event) -> Event:
        if not isinstance(event, Call):
            return event
        args = tools.legal_args(event.tool, event.args)
        return replace(event, tool=tools.names.legal(event.tool), args=args)

    return given(
        messages=openai_messages(instructions, list(map(as_seen, events))),
        tools=[write_tool(spec, strict=False) for spec in tools.specs] or None,
    )
