"""An event loop on a thread of its own, for callers that are not async or whose loop is busy."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from misstep.running.loops import new_loop

T = TypeVar("T")


class Background:
    def __init__(self) -> None:
        self.stack = AsyncExitStack()  # unwound on the loop, by `close`
        self._loop = new_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="misstep", daemon=True)
        self._thread.start()

    def wait_for(self, job: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(job, self._loop).result()

    def close(self) -> None:
        """Cancel what is still running, and let it clean up."""
        if self._loop.is_closed():
            return
        try:
            self.wait_for(self._wind_down())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _wind_down(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self.stack.aclose()
