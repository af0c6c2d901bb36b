"""The default agent: the provider's own tool calling, in a plain loop."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from misstep.agents.context import seen_by_agent
from misstep.agents.results import sees_files, tool_reply
from misstep.agents.stage import Agent, Stage
from misstep.core.chat import Models, Reply, Said, ToolCall, Turn
from misstep.core.records import Call, Event, Message
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.world import Response


async def play(stage: Stage, _task: Task) -> None:
    attach = sees_files(stage.settings)
    turns = as_turns(seen_by_agent(stage.events), attach)
    while True:
        reply = await stage.think(stage.request(turns))
        turns.append(reply)
        if reply.calls:
            responses = await stage.perform(reply.calls, aside=reply.text)
            for call, response in zip(reply.calls, responses, strict=True):
                turns.append(tool_reply(call, response, attach))
        elif (answer := await stage.say(reply.text)) is not None:
            turns.append(Said(answer))
        else:
            return


def as_turns(events: list[Event], attach: bool = True) -> list[Turn]:
    """The conversation so far, for a model that joins it as the agent."""
    turns: list[Turn] = []
    aside = ""  # words that came with the next call
    for index, event in enumerate(events):
        if isinstance(event, Call):
            call = ToolCall(event.tool, event.args, event.id or f"past{index:05}")
            response = Response(event.result or "", event.error, attachments=event.attachments)
            turns += [Reply(aside, calls=(call,)), tool_reply(call, response, attach)]
            aside = ""
        elif isinstance(event, Message) and event.aside:
            aside = event.text
        elif isinstance(event, Message):
            mine = event.actor == "agent"
            turns.append(Reply(event.text) if mine else Said(event.text, event.attachments))
    return turns


@asynccontextmanager
async def with_model(agent: Agent, models: Models) -> AsyncIterator[Agent]:
    await models.get("agent")  # so that a missing key is found before the first episode
    yield agent


def start(_: str, _settings: Settings, models: Models) -> AbstractAsyncContextManager[Agent]:
    return with_model(play, models)
