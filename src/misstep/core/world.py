"""`World`: the tools, state and clock that an agent acts on. A `ToolSource` opens one."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from msgspec import UNSET, Struct, UnsetType

from misstep.core.compare import Change
from misstep.core.errors import InputError
from misstep.core.records import (
    Actor,
    Attachment,
    Call,
    Event,
    Fault,
    Message,
    Refusal,
    Wait,
    parse_result,
)
from misstep.core.state import Clock, Snapshot
from misstep.core.values import Json, JsonObject, digest, encode, well_formed

if TYPE_CHECKING:
    from misstep.core.task import Task

# Forkable: all its state is ours. Resettable: the user's hooks restore it. Live: neither.
WorldKind = Literal["forkable", "resettable", "live"]


class ResultLayout(Struct, frozen=True, omit_defaults=True):
    """Which fields of a tool's result hold its data, for a tool that wraps or previews it.

    Grading takes the whole result as data unless the tool's source declares this.
    """

    rows: str  # holds all the data, where it is present
    handle: str = ""  # names the result for later calls, and so differs from run to run
    count: str = ""  # in a preview: how many rows there are
    samples: str = ""  # in a preview, at any depth: the first few values
    # Any table may begin 1, 2, 3. Its sample numbers tell nothing if it has more rows than this.
    max_sampled_rows: int | None = None


class ToolSpec(Struct, frozen=True):
    """A tool as it is offered. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: JsonObject
    writes: bool = False
    actor: Actor = "agent"
    # For retrieval only; no model is shown these.
    group: str = ""  # its domain, in a catalogue that has several
    notes: str = ""  # more words to find it by, such as what it returns
    # For grading only. Unset, it is not encoded, and so is no part of a fingerprint.
    result_layout: ResultLayout | UnsetType = UNSET
    is_handoff: bool | UnsetType = UNSET  # it passes the conversation, or a job, to another agent


Tools = Mapping[str, ToolSpec]


class Response(Struct, frozen=True):
    """The result of a tool call. The caller sees `text`; the rest is for the record."""

    text: str
    error: str | None = None
    plain: bool = False
    changes: tuple[Change, ...] = ()
    refusal: Refusal | None = None
    fault: Fault | None = None
    attachments: tuple[Attachment, ...] = ()
    outage: bool = False  # the error is a live server's own trouble
    raised: bool = False  # the error is an exception, and no refusal that the tool meant

    @property
    def value(self) -> Json:
        return None if self.error is not None else parse_result(self.text, self.plain)


class World(Protocol):
    """The environment of one episode: its tools, their state and a clock.

    Example:
        async with source.open(start) as world:
            response = await world.call("get_order", {"order_id": "A17"})
    """

    @property
    def tools(self) -> Tools:
        """The tools on offer now. The same object is returned until they change."""

    @property
    def state(self) -> Snapshot:
        """As much of the state as can be seen now."""

    @property
    def clock(self) -> Clock: ...

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        """Run a call. A bad call gets an error response; a broken tool raises `EpisodeError`."""


class WorldWrapper:
    """Base class of a world around another. Subclasses override what they change.

    Example:
        class Slow(WorldWrapper):
            async def call(self, tool, args, actor="agent"):
                self.clock.advance(1)
                return await self.inner.call(tool, args, actor)
    """

    def __init__(self, inner: World) -> None:
        self.inner = inner

    @property
    def tools(self) -> Tools:
        return self.inner.tools

    @property
    def state(self) -> Snapshot:
        return self.inner.state

    @property
    def clock(self) -> Clock:
        return self.inner.clock

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        return await self.inner.call(tool, args, actor)


def innermost(world: World) -> World:
    """Return the world inside all its wrappers."""
    return innermost(world.inner) if isinstance(world, WorldWrapper) else world


class WorldStart(Struct, frozen=True):
    """What a world begins from. The same start gives the same world."""

    state: Snapshot
    clock: Clock
    seed: str
    task: "Task | None" = None
    # What calls may upload besides the task's attachments, by name. It grows with the results.
    files: dict[str, Attachment | Path] = {}


class ToolSource(Protocol):
    """A set of tools that can be opened as a fresh world for each episode.

    Example:
        class NoTools:
            kind, tools, fingerprint = "forkable", {}, "1"

            @asynccontextmanager
            async def open(self, start):
                yield EmptyWorld(start)
    """

    @property
    def kind(self) -> WorldKind: ...

    @property
    def tools(self) -> Tools: ...

    @property
    def fingerprint(self) -> str:
        """A hash that changes whenever the tools might behave differently."""

    def open(self, start: WorldStart) -> AbstractAsyncContextManager[World]: ...


def success_response(value: object) -> Response:
    """Return the response for a tool's return value: text as it is, anything else as JSON."""
    if type(value) is str:
        return Response(well_formed(value), plain=True)
    return Response(encode(value).decode())


def error_response(message: str, refusal: Refusal | None = None) -> Response:
    """Return the response for a failed call. `refusal` says why it never reached its tool."""
    message = well_formed(message)
    return Response(f"Error: {message}", message, plain=True, refusal=refusal)


def no_such_tool(name: str) -> Response:
    """Return the response to a call of a tool that does not exist."""
    return error_response(f"there is no tool named {name!r}", "unknown_tool")


def invalid_arguments(tool: str, problem: object) -> Response:
    """Return the response to a call whose arguments do not fit its tool."""
    return error_response(f"invalid arguments for {tool}: {problem}", "invalid_arguments")


async def replay_calls(
    world: World,
    events: Iterable[Event],
    prepare: Callable[[int, Call], Call | None] = lambda _index, call: call,
) -> AsyncIterator[tuple[int, Call, Response]]:
    """Make recorded calls on a world, and yield each with its event index and its response.

    The world's clock follows the recorded waits and times. `prepare` is asked just before each
    call, and returns the call to make in its place, or None to skip it. A world that has a `hear`
    method, as an application's does, is given the user's turns too.
    """
    hear = getattr(innermost(world), "hear", None)
    for index, event in enumerate(events):
        if isinstance(event, Wait):
            world.clock.advance(event.seconds)
        elif hear and isinstance(event, Message) and event.actor == "user" and not event.aside:
            await hear(event.text)
        elif isinstance(event, Call) and (call := prepare(index, event)):
            world.clock.advance(max(call.time - world.clock.elapsed, 0.0))
            yield index, call, await world.call(call.tool, call.args, call.actor)


def instructions_of(source: ToolSource) -> str:
    """Return what a source tells a model about its tools, from its optional `instructions`."""
    return getattr(source, "instructions", "")


def shared_tools(source: ToolSource) -> Collection[str]:
    """Return the tools that act on one live system, the same for every episode.

    A live source of which that is not true says so in a `shared_tools` of its own.
    """
    own: Collection[str] | None = getattr(source, "shared_tools", None)
    if own is not None:
        return own
    return source.tools if source.kind == "live" else ()


def shows_all_state(source: ToolSource) -> bool:
    """Return whether a call that shows no change has surely made none, such as a sign-in.

    A replay can then skip it. A source of which that is true sets `shows_all_state`.
    """
    return getattr(source, "shows_all_state", False)


class CombinedSource:
    """Several sources as one. Each must keep its state under top-level keys of its own."""

    def __init__(self, sources: Sequence[ToolSource]) -> None:
        self.sources = sources
        self.tools = _merge_tools([source.tools for source in sources])
        self.fingerprint = digest([source.fingerprint for source in sources])
        told = dict.fromkeys(filter(None, map(instructions_of, sources)))
        self.instructions = "\n\n".join(told)
        kinds: list[WorldKind] = ["forkable", "resettable", "live"]
        self.kind = max((source.kind for source in sources), key=kinds.index)
        self.shared_tools = {name for source in sources for name in shared_tools(source)}
        self.shows_all_state = all(map(shows_all_state, sources))

    @asynccontextmanager
    async def open(self, start: WorldStart) -> AsyncIterator[World]:
        async with AsyncExitStack() as stack:
            worlds = [await stack.enter_async_context(s.open(start)) for s in self.sources]
            yield _CombinedWorld(worlds, start)


def _merge_tools(tool_sets: Sequence[Tools]) -> Tools:
    merged = {}
    for tools in tool_sets:
        for name, spec in tools.items():
            if name in merged:
                raise InputError(f"two tool sources both offer {name!r}; rename or drop one")
            merged[name] = spec
    return merged


class _CombinedWorld:
    def __init__(self, worlds: list[World], start: WorldStart) -> None:
        self.worlds, self.clock, self._start = worlds, start.clock, start.state
        self._parts: list[Tools] = []
        self._tools: Tools = {}

    @property
    def tools(self) -> Tools:
        if (parts := [world.tools for world in self.worlds]) != self._parts:
            self._parts, self._tools = parts, _merge_tools(parts)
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
