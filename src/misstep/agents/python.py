"""A user's Python agent on a suite's tools: `--agent python:FILE:FUNCTION`.

It runs in its episode's process, unless its code is so plain that it can neither keep state nor
block. Either way its `Context` reaches the episode through an `_EpisodeHost`.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from misstep.agents.base import Agent, AgentError, EpisodeHandle, TurnCounter, seen_by_agent
from misstep.agents.bridge.connection import BridgeConnection, ConnectionClosed, LoopbackServer
from misstep.agents.programs.context import Context, HostConnection
from misstep.core.chat import Models
from misstep.core.errors import (
    EpisodeError,
    InputError,
    ModelUnreachable,
    RunStopped,
    describe_exception,
)
from misstep.core.records import Event
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import Json, JsonObject
from misstep.core.world import ToolSpec
from misstep.plans.expressions import as_text
from misstep.worlds.isolation.child import Question, Reply, current_service
from misstep.worlds.isolation.module_use import module_use
from misstep.worlds.isolation.placement import IsolationOptions, agent_process, place_code
from misstep.worlds.loader import current_scope, load_agent
from misstep.worlds.outages import is_model_outage
from misstep.worlds.threads import AgentSteps, is_cancellation, run_in_thread

if TYPE_CHECKING:
    from misstep.worlds.isolation.process import CodeProcess

AgentFunction = Callable[[Context], Any]


@asynccontextmanager
async def start_python(reference: str, settings: Settings, models: Models) -> AsyncIterator[Agent]:
    """Load the user's function, and yield an agent that calls it with a `Context`."""
    function = load_agent(reference)
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise InputError(f"{reference} must take one argument, the Context") from None
    async with LoopbackServer() as loopback:
        yield _PythonAgent(function, settings, models, loopback)


class _PythonAgent:
    def __init__(
        self, function: AgentFunction, settings: Settings, models: Models, loopback: LoopbackServer
    ) -> None:
        self._function, self._models, self._loopback = function, models, loopback
        self._is_alone = settings.concurrency == 1
        isolate = IsolationOptions.of(settings.options).isolate
        self.code = place_code(current_scope(Path.cwd()), module_use([function]), True, isolate)

    async def __call__(self, handle: EpisodeHandle, _task: Task) -> str | None:
        process = await agent_process(self.code)
        async with _EpisodeHost(handle, self._models, self._loopback) as host:
            if process:
                return await host.connection.supervise(self._run_in(process, host))
            with _context_for(self._function, host, host.describe()) as context:
                return await _closing_words(_call(self._function, context), self._is_alone)

    async def _run_in(self, process: "CodeProcess", host: "_EpisodeHost") -> str | None:
        from misstep.worlds.isolation.process import ProcessEnded

        async def answer(question: Question) -> None:
            try:
                work = partial(host.ask_async, question.method, *question.args)
                reply = Reply(question.id, await host.connection.act(work))
            except ConnectionClosed:
                reply = Reply(question.id, error=asyncio.CancelledError())
            await process.child.send(reply)

        process.answer = answer
        function = process.copy_of(self._function)
        try:
            return await process.run(_run_here, function, host.describe(), self._is_alone)
        except ProcessEnded as error:
            await asyncio.sleep(0)  # if a tool was running, the failure is that tool's
            raise AgentError(str(error)) from None


class _EpisodeHost(AsyncExitStack):
    """What a `Context` can ask of its episode, until the block ends."""

    def __init__(self, handle: EpisodeHandle, models: Models, loopback: LoopbackServer) -> None:
        super().__init__()
        self._handle, self._models, self._loopback = handle, models, loopback
        self._counter = TurnCounter(handle)
        self._told: tuple[ToolSpec, ...] | None = None
        self.connection = BridgeConnection(self._counter)
        self.push_async_callback(self.connection.close)

    def ask_now(self, method: str, *args: Any) -> Any:
        return getattr(self, method)(*args)

    async def ask_async(self, method: str, *args: Any) -> Any:
        answer = self.ask_now(method, *args)
        return await answer if inspect.iscoroutine(answer) else answer

    ask = ask_async

    def describe(self) -> JsonObject:
        handle, prompt = self._handle, self._counter.prompt.text
        return {
            "instructions": handle.instructions,
            "prompt": prompt,
            "model": handle.settings.model,
        }

    def model_url(self) -> str:
        """Serve the model proxy until the episode ends, and return its base URL."""
        from misstep.agents.bridge.proxy import ModelProxy  # few agents need the web framework

        routes = ModelProxy(self.connection, self._models).routes
        return self.enter_context(self._loopback.hosting(routes)) + "/v1"

    def changed_tools(self) -> tuple[ToolSpec, ...] | None:
        """Return the tools on offer, unless they are those that this last returned."""
        before, self._told = self._told, self._handle.tools()
        return None if self._told is before else self._told

    def history(self) -> list[Event]:
        return seen_by_agent(self._handle.events)

    async def call(self, tool: str, args: JsonObject) -> tuple[str, Json, str | None]:
        response = await self._counter.call(tool, args)
        return response.text, response.value, response.error

    async def say(self, text: str) -> str | None:
        return await self._counter.say(text)

    def wait(self, seconds: float) -> None:
        self._handle.wait(seconds)

    def give_up(self, reason: str) -> None:
        self._handle.give_up(reason)


async def _run_here(function: AgentFunction, description: JsonObject, is_alone: bool) -> str | None:
    """Run the agent in the episode's process. A sync one gets a thread, to leave the loop free."""
    try:
        with _context_for(function, current_service.get(), description) as context:
            if inspect.iscoroutinefunction(function):
                return await _closing_words(function(context), is_alone)
            return await _closing_words(_call_on_thread(function, context), is_alone)
    except (EpisodeError, InputError, RunStopped, KeyboardInterrupt):
        raise
    except BaseException as error:
        if is_cancellation(error):
            raise
        raise AgentError(f"the agent raised {describe_exception(error)}") from None


class _WatchedContext(Context):
    """The `Context` of a plain function, which keeps the coroutines that it has given out."""

    def __init__(self, host: HostConnection, description: JsonObject) -> None:
        super().__init__(host, description, has_tools=True)
        self.given: list[Any] = []

    def call(self, *args: Any, **named: Any) -> Any:
        self.given.append(work := super().call(*args, **named))
        return work

    def say(self, *args: Any, **named: Any) -> Any:
        self.given.append(work := super().say(*args, **named))
        return work


@contextmanager
def _context_for(
    function: AgentFunction, host: HostConnection, description: JsonObject
) -> Iterator[Context]:
    """Yield the agent's `Context`. Raises `InputError` if it could not await what it asked for."""
    if inspect.iscoroutinefunction(function):
        yield Context(host, description, has_tools=True)
        return
    context = _WatchedContext(host, description)
    try:
        yield context
    finally:
        works = filter(inspect.iscoroutine, context.given)
        if idle := [w for w in works if inspect.getcoroutinestate(w) == inspect.CORO_CREATED]:
            for work in idle:
                work.close()
            raise InputError("the agent must be an `async def`, and await `ctx.call` and `ctx.say`")


async def _call(function: AgentFunction, context: Context) -> Any:
    answer = function(context)
    return await answer if inspect.isawaitable(answer) else answer


async def _call_on_thread(function: AgentFunction, context: Context) -> Any:
    answer = await run_in_thread(partial(function, context))
    return await answer if inspect.isawaitable(answer) else answer


async def _closing_words(work: Awaitable[Any], is_alone: bool) -> str | None:
    """Await the agent, and return its answer as text."""
    try:
        answer = await AgentSteps(work, is_alone)
    except Exception as error:
        if is_model_outage(error):
            problem = f"the agent cannot reach its model: {describe_exception(error)}"
            raise ModelUnreachable(problem) from error
        raise
    return None if answer is None else str.__str__(as_text(answer))  # a subclass may be the user's
