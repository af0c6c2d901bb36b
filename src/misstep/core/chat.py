"""A conversation with a model, in no vendor's terms."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from misstep.core.records import Attachment, Refusal, Usage
from misstep.core.values import JsonObject
from misstep.core.world import ToolSpec

Role = Literal["agent", "user", "judge"]


class Said(Struct, frozen=True):
    """What the other party said to the model."""

    text: str
    attachments: tuple[Attachment, ...] = ()


class ToolCall(Struct, frozen=True):
    """A call that a model asked for. One with a `refusal` must not be run; `problem` says why."""

    name: str
    args: JsonObject
    id: str = ""
    raw: str | None = None
    refusal: Refusal | None = None
    problem: str = ""


class ToolReply(Struct, frozen=True):
    call: ToolCall
    text: str
    failed: bool = False
    attachments: tuple[Attachment, ...] = ()


class Reply(Struct):
    """One turn of the model's."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    usage: Usage = Usage()
    truncated: bool = False
    # The turn in the provider's own form, with the signatures and such that must go back to it.
    echo: list[Any] | None = None
    whole: JsonObject | None = None  # the response itself, if the request went verbatim


Turn = Said | Reply | ToolReply


class Verbatim(Struct, frozen=True):
    """A request as an outside agent wrote it. A model that is served at `path` gets it whole."""

    path: str
    body: JsonObject


class Request(Struct, frozen=True):
    system: str
    turns: Sequence[Turn]
    tools: tuple[ToolSpec, ...] = ()
    tool_choice: Literal["auto", "required"] | None = None
    seed: int | None = None
    sample: str = ""  # tells repeats apart, so that a cache never passes one off as another
    cache: bool | None = None  # overrides the run's --cache
    verbatim: Verbatim | None = None
    usable: Callable[[Reply], bool] | None = None  # a reply that fails this is not cached


class Model(Protocol):
    async def complete(self, request: Request) -> Reply:
        """One reply; or raises `Errored`, `ContextFull` or `RunStopped`."""


class Models(Protocol):
    """The run's models. Each starts when it is first asked for."""

    async def get(self, role: Role) -> Model: ...
