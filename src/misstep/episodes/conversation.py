"""A scene in which a simulated user answers the agent."""

import time
from collections.abc import Awaitable
from typing import TypeVar

from misstep.agents.users.played import PlayedUser
from misstep.agents.users.scripted import ScriptedUser
from misstep.core.dialogue import LEAVES
from misstep.core.errors import Errored
from misstep.core.records import Message
from misstep.core.settings import Settings
from misstep.core.tasks import User
from misstep.episodes.scene import Scene, Setup

T = TypeVar("T")


def is_played(user: User, settings: Settings) -> bool:
    """Whether a model plays this user. Fixed replies are always said as they are written."""
    return settings.user_model is not None and user.replies is None


class Conversation(Scene):
    has_user = True

    def __init__(self, setup: Setup, user: User) -> None:
        super().__init__(setup)
        self._played, self._left = is_played(user, self.settings), False
        kind = PlayedUser if self._played else ScriptedUser
        self.user = kind(user, self.task, self)

    async def opening(self) -> str:
        return self.task.prompt or await self._await_user(self.user.opening())

    async def hear(self) -> str | None:
        said = self.events[-1]
        assert isinstance(said, Message)
        reply = await self._await_user(self.user.answer(said.text))
        if reply is not None:
            self.record(Message(actor="user", text=reply))
        elif self._played and not self._left:
            self._left = True
            last = self._thoughts.get("user")
            parting = last.text.replace(LEAVES, "").strip() if last else ""
            self.record(Message(actor="user", text=f"{parting} {LEAVES}".strip(), aside=True))
        return reply

    async def _await_user(self, turn: Awaitable[T]) -> T:
        """The user's time and the user's failures are not the agent's."""
        began, lost = time.monotonic(), self.lost_seconds
        try:
            return await turn
        except Errored as error:
            self.end("error", str(error), error)
        finally:
            if self.waiting is None:
                self.lost_seconds = lost + time.monotonic() - began
