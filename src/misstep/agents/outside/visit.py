"""Letting requests from outside act on an episode."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from misstep.agents.seat import Seat

T = TypeVar("T")


class Over(Exception):
    """The episode has ended, so the request was not carried out."""

    def __init__(self) -> None:
        super().__init__("the episode is over")


class AgentFailed(Exception):
    """The outside agent broke down by itself."""


class Visit:
    """An outside agent's time on the stage.

    The stage ends an episode by raising, and here that happens inside a request handler. So each
    action runs as a task, and what it raises is carried back to the episode's own task.
    """

    def __init__(self, seat: Seat) -> None:
        self.seat, self.stage = seat, seat.stage
        self._ending: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._actions: set[asyncio.Task[Any]] = set()

    async def act(self, action: Callable[[], Awaitable[T]]) -> T:
        """Carry out a request, to the end even if its sender hangs up; or raise `Over`."""
        task = asyncio.create_task(self._guarded(action))
        self._actions.add(task)
        task.add_done_callback(self._actions.discard)
        await asyncio.wait([task])
        result = Over() if task.cancelled() else task.result()
        if isinstance(result, Over):
            raise result
        return result

    async def _guarded(self, action: Callable[[], Awaitable[T]]) -> T | Over:
        """`Over` is returned, not raised, since no one may be left to receive it."""
        try:
            return Over() if self._ending.done() else await action()
        except (asyncio.CancelledError, KeyboardInterrupt):
            raise
        except BaseException as error:
            self._end(error)
            return Over()

    def _end(self, cause: BaseException) -> None:
        if not self._ending.done():
            self._ending.set_result(cause)

    async def during(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for the agent's work, and cut it short if one of its requests ends the episode."""
        task = asyncio.create_task(work)
        either: list[asyncio.Future[Any]] = [task, self._ending]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        if self._ending.done():
            raise self._ending.result()
        return task.result()

    async def close(self) -> None:
        """Nothing reaches the stage after this."""
        self._end(Over())
        for task in self._actions:
            task.cancel()
        await asyncio.gather(*self._actions, return_exceptions=True)
