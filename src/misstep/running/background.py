"""An event loop on a thread of its own, for callers that are not async or whose loop is busy."""

import asyncio
import threading
from collections.abc import Collection, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

from misstep.running.loops import new_loop

T = TypeVar("T")


class Background:
    def __init__(self) -> None:
        self.stack = AsyncExitStack()  # unwound on the loop, by `close`
        self._jobs: set[asyncio.Task[Any]] = set()
        self._loop = new_loop()
        self._thread = threading.Thread(target=self._turn, name="misstep", daemon=True)
        self._thread.start()

    def _turn(self) -> None:
        while True:
            # A task that raises these stops the loop, but its job still has to hear of it.
            with suppress(SystemExit, KeyboardInterrupt):
                return self._loop.run_forever()

    @property
    def is_closed(self) -> bool:
        return self._loop.is_closed()

    def wait_for(self, job: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(self._as_job(job), self._loop).result()

    def close(self) -> None:
        """Cancel what is still running, and let it clean up."""
        if self.is_closed:
            return
        try:
            asyncio.run_coroutine_threadsafe(self._wind_down(), self._loop).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _as_job(self, job: Coroutine[Any, Any, T]) -> T:
        task = asyncio.current_task()
        assert task is not None
        self._jobs.add(task)
        try:
            return await job
        finally:
            self._jobs.discard(task)

    async def _wind_down(self) -> None:
        """A job cancels its own tasks, so only those that nobody owns are left for the end."""
        try:
            await cancel_once(list(self._jobs))
            await self.stack.aclose()
        finally:
            strays = asyncio.all_tasks() - {asyncio.current_task()}
            for task in strays:
                task.cancel()
            await asyncio.gather(*strays, return_exceptions=True)


async def cancel_once(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel the tasks and wait for them. A second cancellation would cut their clean-up short."""
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    if tasks:
        await asyncio.wait(tasks)
