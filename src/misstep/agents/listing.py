"""`direct` and `cot`: one completion lists every call, and the model never sees a result."""

from contextlib import AbstractAsyncContextManager
from functools import partial

from misstep.agents.in_text.calls import read_listing
from misstep.agents.in_text.turns import opening_turns, text_request
from misstep.agents.native import with_model
from misstep.agents.stage import Agent, Stage
from misstep.core.chat import Models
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


async def play(rules: str, stage: Stage, _task: Task) -> None:
    reply = await stage.think(text_request(stage, opening_turns(stage), rules))
    text = reply.text.strip()
    thought, calls = read_listing(text, {spec.name for spec in stage.tools()})
    if calls := calls or list(reply.calls):  # a server may have parsed them out of the text
        await stage.perform(calls, aside=thought)
    else:
        await stage.say(text)


def start_direct(_: str, _settings: Settings, models: Models) -> AbstractAsyncContextManager[Agent]:
    return with_model(partial(play, DIRECT), models)


def start_cot(_: str, _settings: Settings, models: Models) -> AbstractAsyncContextManager[Agent]:
    return with_model(partial(play, COT), models)
