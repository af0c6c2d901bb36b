"""A user's own Python agent, `--agent python:FILE:FUNCTION`, and the `Context` that it is given."""

import asyncio
import inspect
import keyword
import math
import operator
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, Literal, NoReturn, NotRequired

from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12

from misstep.agents.base import Agent, EpisodeHandle, TurnCounter, seen_by_agent
from misstep.agents.bridge.connection import BridgeConnection, LoopbackServer
from misstep.core.chat import Models
from misstep.core.errors import InputError, ModelUnreachable, describe_exception
from misstep.core.records import Event
from misstep.core.schema import resolve_ref
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import Json, JsonObject, to_plain
from misstep.core.world import ToolSpec
from misstep.plans.expressions import as_text
from misstep.worlds.loader import load_agent
from misstep.worlds.outages import is_model_outage

ToolFunction = Callable[..., Awaitable[str]]

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool, "null": type(None)}
_MAX_DEPTH = 6  # below this, and round a cycle, anything goes
_REFERENCE_DEPTH = 3  # what following a $ref counts for, so that a cycle goes round only twice


@asynccontextmanager
async def start_python(reference: str, _settings: Settings, models: Models) -> AsyncIterator[Agent]:
    """Load the user's function, and yield an agent that calls it with a `Context`."""
    function = load_agent(reference)
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise InputError(f"{reference} must take one argument, the Context") from None

    async def agent(handle: EpisodeHandle, _task: Task) -> str | None:
        try:
            async with AsyncExitStack() as stack:
                answer = function(Context(handle, partial(_open_proxy, models, loopback, stack)))
                answer = await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            if is_model_outage(error):
                raise ModelUnreachable(
                    f"the agent cannot reach its model: {describe_exception(error)}"
                ) from error
            raise
        return None if answer is None else as_text(answer)

    async with LoopbackServer() as loopback:
        yield agent


def _open_proxy(
    models: Models, loopback: LoopbackServer, stack: AsyncExitStack, counter: TurnCounter
) -> str:
    """Serve the model proxy until the episode ends, and return its base URL."""
    from misstep.agents.bridge.proxy import ModelProxy  # few agents need the web framework

    connection = BridgeConnection(counter)
    stack.push_async_callback(connection.close)
    return stack.enter_context(loopback.hosting(ModelProxy(connection, models).routes)) + "/v1"


@dataclass(frozen=True)
class Tool:
    """A tool on offer. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: JsonObject


@dataclass(frozen=True)
class Result:
    """What a call gave: the text that a model would read, its value, and its error or None."""

    text: str
    value: Json
    error: str | None


class _OptionalAwait:
    """A result that can be awaited, but need not be."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from asyncio.sleep(0).__await__()


class Context:
    """One episode, as the agent sees it. It never shows what is expected.

    Each `call` or `say` counts as a turn towards `--max-steps`; calls made together count once.
    """

    def __init__(self, handle: EpisodeHandle, open_proxy: Callable[[TurnCounter], str]) -> None:
        self._handle, self._counter, self._open_proxy = handle, TurnCounter(handle), open_proxy
        self._offer: tuple[tuple[ToolSpec, ...], list[Tool]] = ((), [])

    @property
    def instructions(self) -> str:
        """The suite's instructions: the system prompt."""
        return self._handle.instructions

    @property
    def prompt(self) -> str:
        """The user's message that opens the episode."""
        return self._counter.prompt.text

    @property
    def model(self) -> str:
        """The value of `--model`."""
        return self._handle.settings.model

    @cached_property
    def model_url(self) -> str:
        """A base URL for an OpenAI client, which leads to `--model` and records tokens and cost.

        It takes any key. It is served by this event loop, so the client must be async.
        """
        return self._open_proxy(self._counter)

    @property
    def tools(self) -> list[Tool]:
        """The tools on offer now."""
        if (specs := self._handle.tools()) is not self._offer[0]:
            self._offer = (
                specs,
                [Tool(s.name, s.description, to_plain(s.parameters)) for s in specs],
            )
        return list(self._offer[1])

    @property
    def functions(self) -> list[Callable[..., Awaitable[str]]]:
        """The tools on offer now, as typed async functions that return the result's text."""
        from misstep.models.portable_tools import tool_names

        async def text_of(tool: str, args: JsonObject) -> str:
            return (await self.call(tool, args)).text

        specs = self._handle.tools()
        names = tool_names([spec.name for spec in specs])
        return [as_function(s, names.legal(s.name), partial(text_of, s.name)) for s in specs]

    @property
    def history(self) -> list[Event]:
        """The messages and the agent's own calls so far."""
        return seen_by_agent(self._handle.events)

    async def call(self, tool: str, args: Mapping[str, Json] | None = None) -> Result:
        """Call a tool. A call that the tool refuses is a result with an `error`."""
        given = to_plain({} if args is None else args)
        if not isinstance(tool, str) or not isinstance(given, dict):
            raise TypeError("ctx.call takes a tool's name and a dict of its arguments")
        response = await self._counter.call(tool, given)
        return Result(response.text, response.value, response.error)

    async def say(self, text: str) -> str | None:
        """Speak to the user and get the reply; None once the user has left."""
        return await self._counter.say(str(text))

    def wait(self, seconds: float) -> Awaitable[None]:
        """Let virtual time pass. It takes no real time."""
        if not 0 <= seconds < math.inf:
            raise ValueError(f"cannot wait for {seconds} seconds")
        self._handle.wait(float(seconds))
        return _OptionalAwait()

    def give_up(self, reason: str) -> NoReturn:
        """End the episode, telling the user that the job was not done, and why."""
        self._handle.give_up(str(reason))


def as_function(
    spec: ToolSpec, name: str, call: Callable[[JsonObject], Awaitable[str]]
) -> ToolFunction:
    """Return the tool as a typed async function, which is how agent frameworks take tools."""
    schema = spec.parameters
    properties, required = schema.get("properties") or {}, schema.get("required") or ()
    keys = _identifiers(sorted(properties, key=lambda key: key not in required))
    parameters = [
        _parameter(word, properties[key], key in required, schema) for word, key in keys.items()
    ]
    signature = inspect.Signature(parameters, return_annotation=str)

    async def function(*args: Any, **keywords: Any) -> str:
        named = {**signature.bind_partial(*args).arguments, **keywords}
        given = {keys.get(word, word): value for word, value in named.items()}
        # Frameworks pass None for whatever the model left out.
        return await call({k: v for k, v in given.items() if v is not None or k in required})

    function.__name__ = function.__qualname__ = name
    function.__doc__ = _docstring(spec.description, {w: properties[k] for w, k in keys.items()})
    function.__annotations__ = {**{p.name: p.annotation for p in parameters}, "return": str}
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _identifiers(keys: list[str]) -> dict[str, str]:
    """Map a distinct Python name to each key: `from_` to `from`, `page_size` to `page-size`."""
    words: dict[str, str] = {}
    for key in keys:
        word = re.sub(r"\W+", "_", key, flags=re.ASCII).lstrip("_")
        word = word if word.isidentifier() else f"arg_{word}"
        while keyword.iskeyword(word) or word in words or (word != key and word in keys):
            word += "_"
        words[word] = key
    return words


def _parameter(word: str, schema: Json, required: bool, root: JsonObject) -> inspect.Parameter:
    hint = _type_hint(schema, root, 0)
    default: Any = inspect.Parameter.empty
    if not required:
        default = schema.get("default") if isinstance(schema, dict) else None
        hint = hint | None if default is None and hint is not Any else hint
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Parameter(word, kind, default=default, annotation=hint)


def _type_hint(schema: Json, root: JsonObject, depth: int) -> Any:
    """Return the Python type for a JSON Schema."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return Any
    if isinstance(target := schema.get("$ref"), str):
        return _type_hint(resolve_ref(target, root), root, depth + _REFERENCE_DEPTH)
    if (values := schema.get("enum")) and all(isinstance(v, str | int | None) for v in values):
        return Literal[tuple(values)]
    kind, options = schema.get("type"), schema.get("anyOf") or schema.get("oneOf")
    if isinstance(kind, list):
        options = [{**schema, "type": each} for each in kind]
    if options and not isinstance(kind, str):
        hints = [_type_hint(option, root, depth) for option in options]
        return Any if Any in hints else reduce(operator.or_, hints)
    if kind == "array":
        return list[_type_hint(schema.get("items"), root, depth + 1)]  # type: ignore[misc]
    return _typed_dict(schema, root, depth) if kind == "object" else _SCALARS.get(str(kind), Any)


def _typed_dict(schema: JsonObject, root: JsonObject, depth: int) -> Any:
    fields = {}
    for key, inner in (schema.get("properties") or {}).items():
        hint = _type_hint(inner, root, depth + 1)
        fields[key] = hint if key in (schema.get("required") or ()) else NotRequired[hint]
    return TypedDict("Fields", fields) if fields else dict[str, Any]  # type: ignore[operator]


def _docstring(description: str, schemas: dict[str, Json]) -> str:
    notes = [
        f"    {word}: {' '.join(str(schema['description']).split())}"
        for word, schema in schemas.items()
        if isinstance(schema, dict) and schema.get("description")
    ]
    return "\n".join([description or "A tool.", "", "Args:", *notes]) if notes else description
