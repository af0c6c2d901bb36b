"""Counting the turns of an agent whose loop is not ours."""

import asyncio

from msgspec.structs import replace

from misstep.agents.stage import Stage
from misstep.core.chat import Reply, Request, ToolCall
from misstep.core.records import Message
from misstep.core.values import JsonObject
from misstep.core.world import Response


class Seat:
    """A reply from the agent's model is one turn, together with the calls or words that follow.

    Where no reply was seen, each call or message is a turn, and calls made together count once.
    """

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._calling = 0
        self._paid = 0  # actions that the latest reply still covers
        self._reply = Reply()

    @property
    def prompt(self) -> Message:
        """The last thing that the user said before the agent's first turn."""
        opening = [e for e in self.stage.events if isinstance(e, Message) and e.turn == 0]
        said = [message for message in opening if message.actor == "user" and not message.aside]
        return said[-1] if said else Message(actor="user", text="")

    async def think(self, request: Request) -> Reply:
        reply = await self.stage.think(request)
        self._reply, self._paid = replace(reply), len(reply.calls) or 1
        return reply

    async def call(self, tool: str, args: JsonObject) -> Response:
        self._act(joins=self._calling > 0)
        self._calling += 1
        try:
            await asyncio.sleep(0)  # lets calls that were started together join this turn
            aside, self._reply.text = self._reply.text, ""
            (response,) = await self.stage.perform([self._as_asked(tool, args)], aside)
        finally:
            self._calling -= 1
        return response

    async def say(self, text: str) -> str | None:
        self._act(joins=False)
        self._reply.text = ""
        return await self.stage.say(text)

    def _act(self, joins: bool) -> None:
        if self._paid:
            self._paid -= 1
        elif not joins:
            self.stage.begin_turn()

    def _as_asked(self, tool: str, args: JsonObject) -> ToolCall:
        """The model's own call, with its id and raw arguments, if this is one of them."""
        for asked in self._reply.calls:
            # A framework may have filled in defaults on the way.
            if (asked.name, args | asked.args, asked.refusal) == (tool, args, None):
                self._reply.calls = tuple(c for c in self._reply.calls if c is not asked)
                return replace(asked, args=args)
        return ToolCall(tool, args)
