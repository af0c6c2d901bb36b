"""Remembering what a world answers, so that one that is slow to start seldom has to."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from misstep.core.frozen import Snapshot
from misstep.core.records import Actor
from misstep.core.state import Clock
from misstep.core.values import JsonObject, encode
from misstep.core.world import Response, Tools, World

OpenWorld = Callable[[], AbstractAsyncContextManager[World]]


@dataclass(eq=False)
class Moment:
    """The world after some writes."""

    writes: tuple[tuple[str, JsonObject, Actor], ...]
    state: Snapshot
    tools: Tools
    answers: dict[bytes, tuple[Response, "Moment"]] = field(default_factory=dict)


@dataclass(eq=False)
class _Running:
    world: World
    stack: AsyncExitStack
    at: Moment | None = None  # None until it has made a write


class Memory:
    """It takes the world to be repeatable, and blind to time. Close it after use."""

    def __init__(self, open_world: OpenWorld, at_once: int = 3) -> None:
        self.open_world, self._at_once = open_world, at_once
        self._running: list[_Running] = []
        self._start: Moment | None = None
        self._turn = asyncio.Lock()

    async def start(self) -> Moment:
        async with self._turn:
            if self._start is None:
                world = (await self._launch()).world
                self._start = Moment((), world.state, world.tools)
        return self._start

    async def step(
        self, at: Moment, tool: str, args: JsonObject, actor: Actor = "agent"
    ) -> tuple[Response, Moment]:
        async with self._turn:
            if (key := encode([tool, args, actor])) not in at.answers:
                at.answers[key] = await self._ask(at, tool, args, actor)
        return at.answers[key]

    async def _ask(
        self, at: Moment, tool: str, args: JsonObject, actor: Actor
    ) -> tuple[Response, Moment]:
        usable = [run for run in self._running if _done(run) == at.writes[: len(_done(run))]]
        run = max(usable, key=lambda run: len(_done(run))) if usable else await self._launch()
        self._running.remove(run)
        try:
            for write in at.writes[len(_done(run)) :]:
                await run.world.call(*write)
            response = await run.world.call(tool, args, actor)
        except BaseException:
            await run.stack.aclose()
            raise
        spec = at.tools.get(tool)
        if response.changes or (spec and spec.writes and response.error is None):
            at = Moment((*at.writes, (tool, args, actor)), run.world.state, run.world.tools)
        run.at = at
        self._running.append(run)
        return response, at

    async def _launch(self) -> _Running:
        if len(self._running) >= self._at_once:
            await self._running.pop(0).stack.aclose()
        stack = AsyncExitStack()
        self._running.append(_Running(await stack.enter_async_context(self.open_world()), stack))
        return self._running[-1]

    @asynccontextmanager
    async def open(self) -> AsyncIterator[World]:
        yield _Remembered(self, await self.start())

    async def aclose(self) -> None:
        """Stop what is running. What has been learnt stays."""
        while self._running:
            await self._running.pop().stack.aclose()


def _done(run: _Running) -> tuple[tuple[str, JsonObject, Actor], ...]:
    return run.at.writes if run.at else ()


class _Remembered:
    def __init__(self, memory: Memory, at: Moment) -> None:
        self._memory, self._at, self.clock = memory, at, Clock()

    @property
    def tools(self) -> Tools:
        return self._at.tools

    @property
    def state(self) -> Snapshot:
        return self._at.state

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        response, self._at = await self._memory.step(self._at, tool, args, actor)
        return response
