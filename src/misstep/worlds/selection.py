"""Offering only some of a source's tools, and saying which of them only read."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from fnmatch import fnmatchcase

from msgspec.structs import replace

from misstep.core.records import Actor
from misstep.core.values import JsonObject, digest
from misstep.core.world import Response, Tools, World, Wrapper
from misstep.worlds.source import Start, ToolSource, no_such_tool


def fits(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Selection:
    def __init__(self, inner: ToolSource, only: Sequence[str], read_only: Sequence[str]) -> None:
        self.inner, self.only, self.read_only = inner, only, read_only
        self.kind, self.tools = inner.kind, self.select(inner.tools)
        self.fingerprint = digest([inner.fingerprint, only, read_only])

    def select(self, tools: Tools) -> Tools:
        return {
            name: replace(spec, writes=False) if fits(name, self.read_only) else spec
            for name, spec in tools.items()
            if not self.only or fits(name, self.only)
        }

    @asynccontextmanager
    async def open(self, start: Start) -> AsyncIterator[World]:
        async with self.inner.open(start) as world:
            yield _Selected(world, self)


class _Selected(Wrapper):
    def __init__(self, inner: World, selection: Selection) -> None:
        super().__init__(inner)
        self._selection = selection
        self._all, self._chosen = selection.inner.tools, selection.tools

    @property
    def tools(self) -> Tools:
        if self.inner.tools is not self._all:
            self._all, self._chosen = self.inner.tools, self._selection.select(self.inner.tools)
        return self._chosen

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        return (
            await self.inner.call(tool, args, actor) if tool in self.tools else no_such_tool(tool)
        )
