"""Fair time limits for agents that block the event loop, as a synchronous model client does."""

import asyncio
import time
from collections.abc import Awaitable, Generator
from functools import partial
from typing import Any, Generic, TypeVar

from misstep.worlds.working_folder import AgentFolder

T = TypeVar("T")

_NOTICEABLE = 0.02  # seconds


class Share(Generic[T]):
    """One episode's play. While it blocks the loop, the clocks of the other episodes stop."""

    def __init__(self, play: Awaitable[T], limit: asyncio.Timeout, is_alone: bool) -> None:
        self._play, self._limit, self._loop = play, limit, asyncio.get_running_loop()
        self.held_up = 0.0  # seconds for which others blocked the loop
        self._folder = AgentFolder(is_alone)

    def __await__(self) -> Generator[Any, Any, T]:
        steps = self._play.__await__()
        thrown: BaseException | None = None
        _in_play.add(self)
        try:
            while True:
                began = time.monotonic()
                try:
                    waited_for = self._folder.step(
                        partial(steps.throw, thrown) if thrown else steps.__next__
                    )
                except StopIteration as end:
                    result: T = end.value
                    return result
                finally:
                    self._make_up_for(time.monotonic() - began)
                try:
                    thrown = None
                    yield waited_for
                except BaseException as error:
                    thrown = error
        finally:
            _in_play.discard(self)
            self._folder.close()

    def _make_up_for(self, seconds: float) -> None:
        for other in list(_in_play) if seconds > _NOTICEABLE else ():
            deadline = other._limit.when()
            if other is not self and other._loop is self._loop and not other._limit.expired():
                other.held_up += seconds
                other._limit.reschedule(deadline and deadline + seconds)


_in_play: set[Share[Any]] = set()
