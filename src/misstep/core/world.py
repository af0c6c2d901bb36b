"""What an agent acts on: tools, the state behind them and a clock."""

from collections.abc import Mapping
from typing import Literal, Protocol

from msgspec import Struct

from misstep.core.compare import Change
from misstep.core.frozen import Snapshot
from misstep.core.records import Actor, Attachment, Fault, Refusal, parsed
from misstep.core.state import Clock
from misstep.core.values import Json, JsonObject, encode, well_formed

# Forkable: all its state is ours. Resettable: the user's hooks restore it. Live: neither.
WorldKind = Literal["forkable", "resettable", "live"]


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


Tools = Mapping[str, ToolSpec]


class Response(Struct, frozen=True):
    """What came of a call. The caller sees `text`; the rest is for the record."""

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
        return None if self.error is not None else parsed(self.text, self.plain)


def returned(value: object) -> Response:
    """The response for a tool's return value: text as it is, anything else as JSON."""
    if type(value) is str:
        return Response(well_formed(value), plain=True)
    return Response(encode(value).decode())


def failed(message: str, refusal: Refusal | None = None) -> Response:
    message = well_formed(message)
    return Response(f"Error: {message}", message, plain=True, refusal=refusal)


class World(Protocol):
    """One episode's world."""

    @property
    def tools(self) -> Tools:
        """The tools on offer now. The same object is returned until they change."""

    @property
    def state(self) -> Snapshot:
        """As much of the state as can be seen now."""

    @property
    def clock(self) -> Clock: ...

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        """Run a call. A bad call gets an error response; a broken tool raises `Errored`."""


class Wrapper:
    """A world around another. Subclasses override what they alter."""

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
