"""Choosing some of a suite's tools, and worlds that offer only those, or offer them all to one."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from fnmatch import fnmatchcase

from msgspec.structs import replace

from misstep.core.errors import Invalid, Location, unknown
from misstep.core.identity import by_identity
from misstep.core.records import Actor
from misstep.core.shapes import as_list, read
from misstep.core.values import Json, JsonObject, digest
from misstep.core.world import Response, Tools, World, Wrapper
from misstep.worlds.source import Start, ToolSource, instructions_of, no_such_tool, shared_tools

Chooser = Callable[[Tools], Tools]


def fits(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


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
    """Some tools out of all, by name; in solo mode, the user's among them become the agent's.

    The same tools give the very same mapping, so that a provider encodes it once.
    """

    def __init__(self, names: Sequence[str] | None, solo: bool) -> None:
        self.names, self.solo = None if names is None else frozenset(names), solo
        self._choose = by_identity(self._chosen)

    def __call__(self, tools: Tools) -> Tools:
        return self._choose(tools)

    def _chosen(self, tools: Tools) -> Tools:
        return {
            name: replace(spec, actor="agent") if self.solo else spec
            for name, spec in tools.items()
            if self.names is None or name in self.names
        }


class Selected(Wrapper):
    """A world that offers only what `choose` makes of its tools."""

    def __init__(self, inner: World, choose: Chooser) -> None:
        super().__init__(inner)
        self._choose = choose

    @property
    def tools(self) -> Tools:
        return self._choose(self.inner.tools)

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        if (offered := self.tools.get(tool)) is None:
            return no_such_tool(tool)
        owner = self.inner.tools[tool].actor if actor == offered.actor else actor
        return await self.inner.call(tool, args, owner)


@asynccontextmanager
async def selected(
    opening: AbstractAsyncContextManager[World], choose: Chooser
) -> AsyncIterator[World]:
    async with opening as world:
        yield Selected(world, choose)


class NarrowedSource:
    """A source under its `only` and `read_only` patterns, which also fit tools added later."""

    def __init__(self, inner: ToolSource, only: Sequence[str], read_only: Sequence[str]) -> None:
        self.inner, self.only, self.read_only = inner, only, read_only
        self._choose = by_identity(self._chosen)
        self.kind, self.tools = inner.kind, self._choose(inner.tools)
        self.fingerprint = digest([inner.fingerprint, only, read_only])
        self.instructions = instructions_of(inner)
        self.shared_tools = self.tools.keys() & shared_tools(inner)

    def _chosen(self, tools: Tools) -> Tools:
        return {
            name: replace(spec, writes=False) if fits(name, self.read_only) else spec
            for name, spec in tools.items()
            if not self.only or fits(name, self.only)
        }

    def open(self, start: Start) -> AbstractAsyncContextManager[World]:
        return selected(self.inner.open(start), self._choose)
