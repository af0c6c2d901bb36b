"""The `Context` that a user's own Python agent is given."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Generator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn

from misstep.agents.seat import Seat
from misstep.agents.stage import Stage
from misstep.core.records import Call, Event, Message
from misstep.core.values import Json, JsonObject, plain
from misstep.core.world import ToolSpec


@dataclass(frozen=True)
class Tool:
    """A tool on offer. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: JsonObject


@dataclass(frozen=True)
class Result:
    """What a call gave: the text that a model would read, its value, and its error or None."""

    text: str
    value: Json
    error: str | None


class _Done:
    """Can be awaited, but need not be."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from asyncio.sleep(0).__await__()


class Context:
    """One episode, as the agent sees it. It never shows what is expected.

    Each `call` or `say` counts as a turn towards `--max-steps`; calls made together count once.
    """

    def __init__(self, stage: Stage, open_proxy: Callable[[Seat], str]) -> None:
        self._stage, self._seat, self._open_proxy = stage, Seat(stage), open_proxy
        self._offer: tuple[tuple[ToolSpec, ...], list[Tool]] = ((), [])

    @property
    def instructions(self) -> str:
        """The suite's instructions: the system prompt."""
        return self._stage.instructions

    @property
    def prompt(self) -> str:
        """The user's message that opens the episode."""
        return self._seat.prompt.text

    @property
    def model(self) -> str:
        """The value of `--model`."""
        return self._stage.settings.model

    @cached_property
    def model_url(self) -> str:
        """A base URL for an OpenAI client, which leads to `--model` and records tokens and cost.

        It takes any key. It is served by this event loop, so the client must be async.
        """
        return self._open_proxy(self._seat)

    @property
    def tools(self) -> list[Tool]:
        """The tools on offer now."""
        if (specs := self._stage.tools()) is not self._offer[0]:
            self._offer = specs, [Tool(s.name, s.description, plain(s.parameters)) for s in specs]
        return list(self._offer[1])

    @property
    def functions(self) -> list[Callable[..., Awaitable[str]]]:
        """The tools on offer now, as typed async functions that return the result's text."""
        from misstep.agents.functions import as_function
        from misstep.models.portable_tools import tool_names

        async def text_of(tool: str, args: JsonObject) -> str:
            return (await self.call(tool, args)).text

        specs = self._stage.tools()
        names = tool_names([spec.name for spec in specs])
        return [as_function(s, names.legal(s.name), partial(text_of, s.name)) for s in specs]

    @property
    def history(self) -> list[Event]:
        """The messages and the agent's own calls so far."""
        return seen_by_agent(self._stage.events)

    async def call(self, tool: str, args: Mapping[str, Json] | None = None) -> Result:
        """Call a tool. A call that the tool refuses is a result with an `error`."""
        given = plain({} if args is None else args)
        if not isinstance(tool, str) or not isinstance(given, dict):
            raise TypeError("ctx.call takes a tool's name and a dict of its arguments")
        response = await self._seat.call(tool, given)
        return Result(response.text, response.value, response.error)

    async def say(self, text: str) -> str | None:
        """Speak to the user and get the reply; None once the user has left."""
        return await self._seat.say(str(text))

    def wait(self, seconds: float) -> Awaitable[None]:
        """Let virtual time pass. It takes no real time."""
        if not 0 <= seconds < math.inf:
            raise ValueError(f"cannot wait for {seconds} seconds")
        self._stage.wait(float(seconds))
        return _Done()

    def give_up(self, reason: str) -> NoReturn:
        """End the episode, telling the user that the job was not done, and why."""
        self._stage.give_up(str(reason))


def seen_by_agent(events: list[Event]) -> list[Event]:
    """Copies of the events that the agent took part in, without what only the harness knows."""
    seen: list[Event] = []
    for event in events:
        if isinstance(event, Message) and (event.actor == "agent" or not event.aside):
            files = event.attachments
            seen.append(
                Message(actor=event.actor, text=event.text, aside=event.aside, attachments=files)
            )
        elif isinstance(event, Call) and event.actor == "agent":
            seen.append(
                Call(
                    actor="agent",
                    tool=event.tool,
                    args=plain(event.args),
                    result=event.result,
                    error=event.error,
                    id=event.id,
                    plain=event.plain,
                    attachments=tuple(file for file in event.attachments if not file.collected),
                )
            )
    return seen
