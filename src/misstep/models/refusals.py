"""Telling a model that refuses every request from one that refuses a few."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from misstep.core.errors import Refused, RunStopped

MAX_SAME_REFUSALS = 5  # episodes' worth


class FirstRequests:
    """Stops the run if a model refuses its first requests alike, and answers none of them."""

    def __init__(self) -> None:
        self.has_succeeded = False
        self._askers: dict[str, set[object]] = {}  # by the words of the refusal
        self._in_flight = 0
        self._settled = asyncio.Condition()

    @asynccontextmanager
    async def watching(self, asker: object) -> AsyncIterator[None]:
        refusal = None
        self._in_flight += 1
        try:
            yield
            self.has_succeeded = True
        except Refused as error:
            refusal = error
        finally:
            self._in_flight -= 1
            async with self._settled:
                self._settled.notify_all()
        if refusal:
            await self._refused(refusal, asker)

    async def _refused(self, refusal: Refused, asker: object) -> None:
        words = " ".join(word for word in str(refusal).split() if not any(map(str.isdigit, word)))
        (askers := self._askers.setdefault(words, set())).add(asker)
        if len(askers) >= MAX_SAME_REFUSALS:
            async with self._settled:  # refusals come back sooner than replies do
                await self._settled.wait_for(lambda: self.has_succeeded or not self._in_flight)
            if not self.has_succeeded:
                raise RunStopped(f"every request is refused in the same way. {refusal}")
        raise refusal
