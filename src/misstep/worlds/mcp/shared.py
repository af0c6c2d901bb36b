"""MCP servers whose tools change nothing, so that one process can serve many episodes at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context
from pathlib import Path
from typing import Self

from misstep.core.errors import EpisodeError
from misstep.core.world import Tools
from misstep.worlds.mcp import McpConfig, McpSource
from misstep.worlds.mcp.connection import McpConnection, McpServer, connect
from misstep.worlds.resources.current import CopyInUse

MAX_IDLE_SERVERS = 8


class _HeldConnection:
    """A connection that stays open until its task is cancelled, as it is when its loop ends."""

    def __init__(self, server: McpServer) -> None:
        self.server, self.users = server, 0
        self.opened: asyncio.Future[McpConnection | EpisodeError] = asyncio.Future()
        self.task = asyncio.create_task(self._hold(), context=Context())  # it is no one episode's

    async def _hold(self) -> None:
        try:
            async with connect(self.server) as connection:
                self.opened.set_result(connection)
                await asyncio.Event().wait()
        except Exception as error:
            if not self.opened.done():
                self.opened.set_result(EpisodeError(str(error)))

    @property
    def is_lost(self) -> bool:
        found = self.opened.result() if self.opened.done() else None
        has_failed = isinstance(found, McpConnection) and found.has_failed
        return has_failed or self.task.done() or bool(self.task.cancelling())


class ConnectionPool:
    """One connection to each server in use, and to the last few that were."""

    def __init__(self) -> None:
        self._held: list[_HeldConnection] = []  # the most recently used is last

    @asynccontextmanager
    async def connection(self, server: McpServer) -> AsyncIterator[McpConnection]:
        """Yield the server's connection. One that has failed is replaced."""
        loop = asyncio.get_running_loop()
        here = [held for held in self._held if held.task.get_loop() is loop]
        sound = (held for held in here if held.server == server and not held.is_lost)
        held = next(sound, None) or _HeldConnection(server)
        self._held = [*(h for h in self._held if h is not held and not h.task.done()), held]
        held.users += 1
        idle = [
            other for other in reversed(here) if not other.users and not other.task.cancelling()
        ]
        for number, other in enumerate(idle):
            if number >= MAX_IDLE_SERVERS or other.is_lost:
                other.task.cancel()
        try:
            if isinstance(opened := await asyncio.shield(held.opened), EpisodeError):
                raise EpisodeError(str(opened))
            yield opened
        finally:
            held.users -= 1


class SharedMcpSource(McpSource):
    """An MCP server as a tool source, with one connection for all its episodes."""

    def __init__(
        self, server: McpServer, config: McpConfig, pool: ConnectionPool, tools: Tools | None = None
    ) -> None:
        self._pool = pool
        super().__init__(server, config, tools)

    @classmethod
    async def started(cls, server: McpServer, config: McpConfig, pool: ConnectionPool) -> Self:
        """Return the source, with its tools listed by the connection that its episodes will use."""
        tools, _ = await cls(server, config, pool, {})._describe(None)
        return cls(server, config, pool, tools)

    @asynccontextmanager
    async def _connect(
        self, server: McpServer, copy: CopyInUse | None
    ) -> AsyncIterator[tuple[McpConnection, Path | None]]:
        async with self._pool.connection(server) as connection:
            yield connection, None
