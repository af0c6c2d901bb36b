"""Where worlds come from."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Protocol

from msgspec import Struct

from misstep.core.errors import InputError
from misstep.core.frozen import Snapshot
from misstep.core.records import Actor
from misstep.core.state import Clock
from misstep.core.values import JsonObject, digest
from misstep.core.world import Response, Tools, World, WorldKind, failed


class Start(Struct, frozen=True):
    """What a world begins from. The same start gives the same world."""

    state: Snapshot
    clock: Clock
    seed: str


class ToolSource(Protocol):
    """A set of tools that can be opened as a fresh world for each episode."""

    @property
    def kind(self) -> WorldKind: ...

    @property
    def tools(self) -> Tools: ...

    @property
    def fingerprint(self) -> str:
        """Changes whenever the tools might behave differently."""

    def open(self, start: Start) -> AbstractAsyncContextManager[World]: ...


def instructions_of(source: ToolSource) -> str:
    """What a source tells a model about its tools, in an `instructions` that it need not have."""
    return getattr(source, "instructions", "")


def shared_tools(source: ToolSource) -> Collection[str]:
    """The tools that act on one live system, the same for every episode.

    A live source of which that is not true says so in a `shared_tools` of its own.
    """
    own: Collection[str] | None = getattr(source, "shared_tools", None)
    if own is not None:
        return own
    return source.tools if source.kind == "live" else ()


def no_such_tool(name: str) -> Response:
    return failed(f"there is no tool named {name!r}", "unknown_tool")


def invalid_arguments(tool: str, problem: object) -> Response:
    return failed(f"invalid arguments for {tool}: {problem}", "invalid_arguments")


class Combined:
    """Several sources as one. Each must keep its state under top-level keys of its own."""

    def __init__(self, sources: Sequence[ToolSource]) -> None:
        self.sources = sources
        self.tools = _merged([source.tools for source in sources])
        self.fingerprint = digest([source.fingerprint for source in sources])
        told = dict.fromkeys(filter(None, map(instructions_of, sources)))
        self.instructions = "\n\n".join(told)
        kinds: list[WorldKind] = ["forkable", "resettable", "live"]
        self.kind = max((source.kind for source in sources), key=kinds.index)
        self.shared_tools = {name for source in sources for name in shared_tools(source)}

    @asynccontextmanager
    async def open(self, start: Start) -> AsyncIterator[World]:
        async with AsyncExitStack() as stack:
            worlds = [await stack.enter_async_context(s.open(start)) for s in self.sources]
            yield _CombinedWorld(worlds, start)


def _merged(tool_sets: Sequence[Tools]) -> Tools:
    merged = {}
    for tools in tool_sets:
        for name, spec in tools.items():
            if name in merged:
                raise InputError(f"two tool sources both offer {name!r}; rename or drop one")
            merged[name] = spec
    return merged


class _CombinedWorld:
    def __init__(self, worlds: list[World], start: Start) -> None:
        self.worlds, self.clock, self._start = worlds, start.clock, start.state
        self._parts: list[Tools] = []
        self._tools: Tools = {}

    @property
    def tools(self) -> Tools:
        if (parts := [world.tools for world in self.worlds]) != self._parts:
            self._parts, self._tools = parts, _merged(parts)
        return self._tools

    @property
    def state(self) -> Snapshot:
        state = dict(self._start)
        for world in self.worlds:
            state.update({k: v for k, v in world.state.items() if v is not self._start.get(k)})
        return state

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        owner = next((world for world in self.worlds if tool in world.tools), None)
        return await owner.call(tool, args, actor) if owner else no_such_tool(tool)
