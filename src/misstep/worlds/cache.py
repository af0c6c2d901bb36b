"""Caching a world's answers, so that one that is slow to start seldom has to."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from misstep.core.records import Actor
from misstep.core.state import Clock, Snapshot
from misstep.core.values import JsonObject, encode
from misstep.core.world import Response, Tools, World
from misstep.worlds.wrappers import OpenWorld

CachedCall = tuple[str, JsonObject, Actor]


@dataclass(eq=False)
class CacheNode:
    """A cached world's state after some writes, and the answers known from there."""

    writes: tuple[CachedCall, ...]
    state: Snapshot
    tools: Tools
    answers: dict[bytes, tuple[Response, "CacheNode"]] = field(default_factory=dict)


@dataclass(eq=False)
class RunningWorld:
    """An open world, and how far its writes have taken it."""

    world: World
    stack: AsyncExitStack
    at: CacheNode | None = None  # None until it has made a write

    @property
    def writes(self) -> tuple[CachedCall, ...]:
        return self.at.writes if self.at else ()


class WorldCache:
    """A cache of a world's answers, so that one that is slow to start seldom has to.

    It takes the world to be repeatable, and blind to time. Close it after use.

    A read may leave state that no snapshot shows, as a sign-in does. With `reads_count`, each is
    treated as a write, so an answer is reused only after the very same calls. So are the calls of
    the tools in `lasting_reads`.
    """

    def __init__(
        self, open_world: OpenWorld, max_running: int = 3, *, reads_count: bool = False
    ) -> None:
        self.open_world, self._max_running = open_world, max_running
        self._reads_count = reads_count
        self.lasting_reads: set[str] = set()
        self._running: list[RunningWorld] = []
        self._start: CacheNode | None = None
        self._lock = asyncio.Lock()

    async def start(self) -> CacheNode:
        """Return the node for the world before any write."""
        async with self._lock:
            if self._start is None:
                world = (await self._launch()).world
                self._start = CacheNode((), world.state, world.tools)
        return self._start

    async def step(
        self, at: CacheNode, tool: str, args: JsonObject, actor: Actor = "agent"
    ) -> tuple[Response, CacheNode]:
        """Return the response to a call made at this node, and the node that it leads to."""
        async with self._lock:
            if (key := encode([tool, args, actor])) not in at.answers:
                at.answers[key] = await self._call_world(at, tool, args, actor)
        return at.answers[key]

    async def _call_world(
        self, at: CacheNode, tool: str, args: JsonObject, actor: Actor
    ) -> tuple[Response, CacheNode]:
        ways = {run: self._calls_to_reach(run, at, tool) for run in self._running}
        usable = {run: calls for run, calls in ways.items() if calls is not None}
        run = min(usable, key=lambda run: len(usable[run])) if usable else await self._launch()
        self._running.remove(run)
        try:
            for write in usable.get(run, at.writes):
                await run.world.call(*write)
            response = await run.world.call(tool, args, actor)
        except BaseException:
            await run.stack.aclose()
            raise
        spec = at.tools.get(tool)
        has_written = response.changes or (spec and spec.writes and response.error is None)
        if has_written or self._reads_count or tool in self.lasting_reads:
            at = CacheNode((*at.writes, (tool, args, actor)), run.world.state, run.world.tools)
        run.at = at
        self._running.append(run)
        return response, at

    def _calls_to_reach(
        self, run: RunningWorld, at: CacheNode, tool: str
    ) -> Sequence[CachedCall] | None:
        """Return the calls after which a world can call the tool at this node, if any would do."""
        made = len(run.writes)
        return at.writes[made:] if run.writes == at.writes[:made] else None

    async def _launch(self) -> RunningWorld:
        if len(self._running) >= self._max_running:
            await self._running.pop(0).stack.aclose()
        stack = AsyncExitStack()
        self._running.append(
            RunningWorld(await stack.enter_async_context(self.open_world()), stack)
        )
        return self._running[-1]

    @asynccontextmanager
    async def open(self) -> AsyncIterator[World]:
        """Yield a world that answers from the cache where it can."""
        yield _CachedWorld(self, await self.start())

    async def aclose(self) -> None:
        """Close the running worlds. The cached answers stay."""
        while self._running:
            await self._running.pop().stack.aclose()


class _CachedWorld:
    """A world that is a position in a `WorldCache`."""

    def __init__(self, cache: WorldCache, at: CacheNode) -> None:
        self._cache, self._at, self.clock = cache, at, Clock()

    @property
    def tools(self) -> Tools:
        return self._at.tools

    @property
    def state(self) -> Snapshot:
        return self._at.state

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        response, self._at = await self._cache.step(self._at, tool, args, actor)
        return response
