"""Requests in flight: halved when the server pushes back, and regained step by step."""

import asyncio
import math
from collections import deque


class Throttle:
    def __init__(self) -> None:
        self.limit = math.inf
        self.in_flight = 0
        self.successes = 0
        self._era = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self) -> int:
        """Wait for a place. The result is for `narrow`, should the server push back."""
        while self.in_flight + 1 > self.limit:
            place = asyncio.get_running_loop().create_future()
            self._waiting.append(place)
            try:
                await place
            except asyncio.CancelledError:
                self._wake()
                raise
        self.in_flight += 1
        return self._era

    def widen(self) -> None:
        self.successes += 1
        self.limit += 1 / self.limit

    def narrow(self, era: int) -> None:
        if era == self._era:  # one cut for each burst, not one for each request
            self.limit = max(1.0, min(self.limit, self.in_flight) / 2)
            self._era += 1

    def leave(self) -> None:
        self.in_flight -= 1
        if self._waiting:
            self._wake()

    def _wake(self) -> None:
        room = self.limit - self.in_flight
        while self._waiting and room >= 1:
            if not (place := self._waiting.popleft()).done():
                place.set_result(None)
                room -= 1
