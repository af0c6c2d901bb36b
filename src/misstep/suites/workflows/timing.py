"""Virtual time in a workflow: slow calls, and a scheduler that calls on the agent again."""

from misstep.core.records import Actor, Message, Wait
from misstep.core.values import JsonObject
from misstep.core.world import Response, World, Wrapper
from misstep.episodes.scene import Scene, Setup

HOUR = 3600


class Slow(Wrapper):
    """Each call takes some virtual time."""

    def __init__(self, inner: World, seconds: int) -> None:
        super().__init__(inner)
        self._seconds = seconds

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        self.clock.advance(self._seconds)
        return await self.inner.call(tool, args, actor)


class Scheduled(Scene):
    """Each time that the agent reports, a scheduler calls on it again at the next full hour."""

    has_user = True

    def __init__(self, setup: Setup, triggers: list[str]) -> None:
        super().__init__(setup)
        self._triggers = enumerate(triggers, 1)

    async def hear(self) -> str | None:
        hour, text = next(self._triggers, (0, None))
        if text is not None:
            pause = max(hour * HOUR - self.world.clock.elapsed, 0.0)
            self.record(Wait(actor="user", seconds=pause))
            self.world.clock.advance(pause)
            self.record(Message(actor="user", text=text))
        return text
