"""What an agent or a simulated user can do to the episode that it is in."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NoReturn, Protocol

from misstep.core.chat import Models, Reply, Request, ToolCall, Turn
from misstep.core.errors import Errored, Rejection
from misstep.core.records import Actor, Event
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.world import Response, ToolSpec


class Stage(Protocol):
    """The episode, as its players reach it. Any method may end the episode by raising."""

    instructions: str
    events: list[Event]
    settings: Settings
    has_user: bool  # whether `say` can get a reply

    @property
    def sample(self) -> str:
        """Tells this episode's requests from those of a repeat."""

    def tools(self, actor: Actor = "agent") -> tuple[ToolSpec, ...]:
        """The tools on offer to one party. The same tuple is returned until they change."""

    def begin_turn(self) -> None:
        """Count a turn of the agent's, unless it has had its last."""

    def request(self, turns: Sequence[Turn]) -> Request:
        """The usual request to the agent's model: these turns, its instructions and its tools."""

    async def think(self, request: Request, actor: Actor = "agent") -> Reply:
        """Ask a party's model. For the agent, that begins a turn."""

    async def perform(
        self, calls: Sequence[ToolCall], aside: str = "", actor: Actor = "agent"
    ) -> list[Response]:
        """Run one turn's calls, in order. `aside` is the text that came with them."""

    async def say(self, text: str) -> str | None:
        """Speak to the user and get the reply; None once the user has left."""

    def wait(self, seconds: float) -> None: ...

    def give_up(self, reason: str) -> NoReturn: ...

    def abort(self, cause: Errored) -> NoReturn:
        """End the episode as errored."""

    def note_refusal(self, refusal: Rejection) -> None:
        """Say that a request of the agent's was refused. That ends it, unless a later one works."""


# Plays one episode and returns its closing words, if any. Only `reference` may look at the task.
Agent = Callable[[Stage, Task], Awaitable[str | None]]

# An entry in `misstep.agents`. It gets the text after the colon in `--agent NAME:TEXT`.
AgentFactory = Callable[[str, Settings, Models], AbstractAsyncContextManager[Agent]]
