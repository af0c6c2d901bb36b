"""A stage in front of another, which changes what the agent sees but not what is recorded."""

from collections.abc import Sequence
from typing import NoReturn

from msgspec.structs import replace

from misstep.agents.stage import Stage
from misstep.core.chat import Reply, Request, ToolCall, Turn
from misstep.core.errors import Errored, Rejection
from misstep.core.records import Actor
from misstep.core.world import Response, ToolSpec


class Forfeit(Exception):
    """A built-in agent's model has lost the episode. The message says how."""

    def __init__(self, reason: str, stop: str = "agent_error") -> None:
        super().__init__(reason)
        self.stop = stop


class Relay:
    """Passes everything on. Subclasses override what they alter."""

    def __init__(self, inner: Stage) -> None:
        self.inner, self.instructions, self.events = inner, inner.instructions, inner.events
        self.settings, self.has_user = inner.settings, inner.has_user
        self._offer: tuple[object, tuple[ToolSpec, ...]] = None, ()

    @property
    def sample(self) -> str:
        return self.inner.sample

    def offer(self, specs: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
        """What the agent is shown in place of these tools."""
        return specs

    def tools(self, actor: Actor = "agent") -> tuple[ToolSpec, ...]:
        specs = self.inner.tools(actor)
        if actor == "agent" and specs is not self._offer[0]:
            self._offer = specs, self.offer(specs)
        return self._offer[1] if actor == "agent" else specs

    def begin_turn(self) -> None:
        self.inner.begin_turn()

    def request(self, turns: Sequence[Turn]) -> Request:
        return replace(self.inner.request(turns), system=self.instructions, tools=self.tools())

    async def think(self, request: Request, actor: Actor = "agent") -> Reply:
        return await self.inner.think(request, actor)

    async def perform(
        self, calls: Sequence[ToolCall], aside: str = "", actor: Actor = "agent"
    ) -> list[Response]:
        return await self.inner.perform(calls, aside, actor)

    async def say(self, text: str) -> str | None:
        return await self.inner.say(text)

    def wait(self, seconds: float) -> None:
        self.inner.wait(seconds)

    def give_up(self, reason: str) -> NoReturn:
        self.inner.give_up(reason)

    def abort(self, cause: Errored) -> NoReturn:
        self.inner.abort(cause)

    def note_refusal(self, refusal: Rejection) -> None:
        self.inner.note_refusal(refusal)
