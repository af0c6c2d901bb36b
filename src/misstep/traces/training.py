"""Episodes as training data, in OpenAI's fine-tuning formats, which most trainers read."""

import sys
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from misstep.core.errors import InputError
from misstep.core.records import Call, Episode, Event, Message
from misstep.core.values import JsonObject, counted, encode
from misstep.models.wire import ToolNames, given
from misstep.traces.formats import Export
from misstep.traces.writers import instructions_finder, openai_messages, turns_of

_Conversation = Callable[[Episode, Sequence[Event]], JsonObject]


def export_passes(run: Export) -> Iterator[bytes]:
    """One supervised example for each episode that passed."""
    conversation = _conversations(run)
    passed = (episode for episode in run.episodes if episode.outcome == "passed")
    examples = (conversation(episode, episode.events) for episode in passed)
    return _lines(filter(None, map(_ending_on_the_agent, examples)), "no episode passed")


def export_repairs(run: Export) -> Iterator[bytes]:
    """One preference pair for each failure whose repair was confirmed by replay."""
    conversation = _conversations(run)
    pairs = (_pair(episode, conversation) for episode in run.episodes)
    return _lines(filter(None, pairs), "no failure has a repair that replay confirmed")


def _lines(examples: Iterator[JsonObject], why_none: str) -> Iterator[bytes]:
    count = 0
    for example in examples:
        count += 1
        yield encode(example) + b"\n"
    if not count:
        raise InputError(f"there is nothing to export: {why_none}")
    print(f"Exported {counted(count, 'example')}.", file=sys.stderr)


def _ending_on_the_agent(example: JsonObject) -> JsonObject | None:
    messages = example["messages"]
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    return example if messages else None


def _pair(episode: Episode, conversation: _Conversation) -> JsonObject | None:
    misstep = episode.misstep
    if not (misstep and misstep.repair and misstep.blame == "agent"):
        return None
    made, before = episode.events[misstep.event], episode.events[: misstep.event]
    if made.actor != "agent" or not isinstance(made, Call | Message):
        return None
    # Words that came with the call belong to the turn that is being replaced.
    if before and isinstance(aside := before[-1], Message) and aside.aside:
        before = before[:-1]
    repair = misstep.repair
    better: Event = (
        Call(actor="agent", tool=repair["tool"], args=repair["args"], result=None, error=None)
        if "tool" in repair
        else Message(actor="agent", text=repair["say"])
    )
    worse = replace(made, result=None) if isinstance(made, Call) else made
    chosen, rejected = (
        conversation(episode, [event])["messages"][-1:] for event in (better, worse)
    )
    return {
        "input": conversation(episode, before),
        "preferred_output": chosen,
        "non_preferred_output": rejected,
    }


def _conversations(run: Export) -> _Conversation:
    instructions = instructions_finder(run)

    def conversation(episode: Episode, events: Sequence[Event]) -> JsonObject:
        tools = _offered(episode, run)
        names = ToolNames([tool["name"] for tool in tools])
        legal = [replace(e, tool=names.legal(e.tool)) if isinstance(e, Call) else e for e in events]
        turns = turns_of(replace(episode, events=legal))
        system = [{"role": "system", "content": text} for text in [instructions(episode)] if text]
        functions = [{**tool, "name": names.legal(tool["name"])} for tool in tools]
        return given(
            messages=system + [message for turn in turns for message in openai_messages(turn)],
            tools=[{"type": "function", "function": function} for function in functions] or None,
        )

    return conversation


def _offered(episode: Episode, run: Export) -> list[JsonObject]:
    """The tools that the agent was offered or called, as far as the suite describes them."""
    try:
        suite = run.load_suite()
    except InputError:
        return []
    specs = suite.source.tools
    if episode.task in suite.fingerprints:
        specs = {**specs, **suite.tools_for(suite.task(episode.task))}
    offered = [name for event in episode.events for name in event.offered or ()]
    names = offered or [name for name, spec in specs.items() if spec.actor == "agent"]
    return [
        {"name": name, "description": spec.description, "parameters": spec.parameters}
        for name in dict.fromkeys(names)
        if (spec := specs.get(name))
    ]
