"""`direct` and `cot`: one completion lists every call, and the model never sees a result."""

from contextlib import AbstractAsyncContextManager
from functools import partial

from misstep.agents.in_text import (
    opening_turns,
    read_call,
    text_request,
    tool_named,
    values_in,
    without_thinking,
)
from misstep.agents.native import with_model
from misstep.agents.stage import Agent, Stage
from misstep.core.chat import Models, ToolCall
from misstep.core.settings import Settings
from misstep.core.tasks import Task

_JOB = (
    "List every call that the user's request needs, in the order to make them, and no others. "
    "You have this one reply, and you will not see the results. Spell each tool's name as above."
)
_CALLS = '"calls": [{"tool": "NAME", "args": {"PARAMETER": "VALUE"}}]'
DIRECT = f"{_JOB}\nReply with one JSON object and nothing else:\n{{{_CALLS}}}"
COT = (
    f"{_JOB}\nThink first. Break the request into its separate needs, counting those that it only "
    "implies. For each, compare the tools that come close, check that the one you pick can take "
    "the values that the user gave, and note which calls must wait for others.\n"
    f'Reply with one JSON object and nothing else:\n{{"thought": "YOUR REASONING", {_CALLS}}}'
)

_LIST_KEYS = ("calls", "tool list", "tool_list", "tool_calls")


async def play(rules: str, stage: Stage, _task: Task) -> None:
    reply = await stage.think(text_request(stage, opening_turns(stage), rules))
    thought, calls = read_listing(without_thinking(reply.text))
    if calls := calls or list(reply.calls):
        await stage.perform(calls, aside=thought)
    else:
        await stage.say(reply.text)


def read_listing(text: str) -> tuple[str, list[ToolCall]]:
    """The thought and the calls. Of several lists the last counts, as earlier ones are drafts."""
    listing: tuple[str, list[ToolCall]] | None = None
    loose: list[ToolCall] = []
    for start, value in values_in(text):
        fields = value if isinstance(value, dict) else {}
        entries = next((fields[key] for key in _LIST_KEYS if key in fields), value)
        if isinstance(entries, list) and (fields or any(map(tool_named, entries))):
            thought = str(fields.get("thought") or text[:start].partition("```")[0].strip())
            listing = thought, [read_call(entry) for entry in entries]
        elif tool_named(value) and "value" not in fields:
            loose.append(read_call(value))
    return listing or ("", loose)


def start_direct(_: str, _settings: Settings, models: Models) -> AbstractAsyncContextManager[Agent]:
    return with_model(partial(play, DIRECT), models)


def start_cot(_: str, _settings: Settings, models: Models) -> AbstractAsyncContextManager[Agent]:
    return with_model(partial(play, COT), models)
