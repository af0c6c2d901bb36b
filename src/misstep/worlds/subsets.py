"""Choosing some of a suite's tools, and worlds that offer only those, or offer them all to one."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from fnmatch import fnmatchcase

from msgspec.structs import replace

from misstep.core.errors import Invalid, Location, unknown
from misstep.core.records import Actor
from misstep.core.shapes import as_list, read
from misstep.core.values import Json, JsonObject
from misstep.core.world import Response, Tools, World, Wrapper
from misstep.worlds.source import no_such_tool


def tools_matching(
    data: Json, tools: Tools, sets: Mapping[str, Sequence[str]], at: Location
) -> tuple[str, ...]:
    """The tools that a suite file means by names, patterns such as `get_*`, and names of sets."""
    found: list[str] = []
    for entry in read(as_list(data), list[str], at):
        if entry in tools:
            found.append(entry)
        elif named := sets.get(entry) or [name for name in tools if fnmatchcase(name, entry)]:
            found += named
        else:
            raise Invalid(at, unknown("tool", entry, [*tools, *filter(sets.get, sets)]))
    return tuple(dict.fromkeys(found))


class Selection:
    """Some tools out of all; in solo mode, the user's among them become the agent's.

    The same tools give the very same mapping, so that a provider encodes it once.
    """

    def __init__(self, names: Sequence[str] | None, solo: bool) -> None:
        self.names, self.solo = None if names is None else frozenset(names), solo
        self._last: tuple[Tools, Tools] | None = None

    def __call__(self, tools: Tools) -> Tools:
        if self._last is None or self._last[0] is not tools:
            chosen = {
                name: replace(spec, actor="agent") if self.solo else spec
                for name, spec in tools.items()
                if self.names is None or name in self.names
            }
            self._last = tools, chosen
        return self._last[1]


class Selected(Wrapper):
    def __init__(self, inner: World, selection: Selection) -> None:
        super().__init__(inner)
        self.selection = selection

    @property
    def tools(self) -> Tools:
        return self.selection(self.inner.tools)

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        if tool not in self.tools:
            return no_such_tool(tool)
        owner = self.inner.tools[tool].actor if self.selection.solo else actor
        return await self.inner.call(tool, args, owner)


@asynccontextmanager
async def selected(
    opening: AbstractAsyncContextManager[World], selection: Selection
) -> AsyncIterator[World]:
    async with opening as world:
        yield Selected(world, selection)
