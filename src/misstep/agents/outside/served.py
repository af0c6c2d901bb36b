"""`misstep serve`: the agent is whichever MCP client connects."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

import anyio
from mcp.server.stdio import stdio_server

from misstep.agents.outside.bodies import LARGEST_REQUEST
from misstep.agents.outside.endpoint import Endpoint, TextTool, talking
from misstep.agents.outside.loopback import Loopback
from misstep.agents.outside.visit import Visit
from misstep.agents.seat import Seat
from misstep.agents.stage import Agent, Stage
from misstep.core.tasks import Task

_FINISH = "Call this once, last of all, with your closing message to the user. It ends the task."


class _Guest:
    """One client's episode, which ends when it submits an answer or leaves."""

    def __init__(self, stage: Stage, left: asyncio.Event) -> None:
        self.visit, self._left = Visit(Seat(stage)), left
        self._answer: str | None = None
        self._submitted = asyncio.Event()
        extras = [*talking(self.visit), TextTool("submit_answer", _FINISH, self._submit)]
        parts = [stage.instructions, f"The user says: {self.visit.seat.prompt.text}"]
        self.endpoint = Endpoint(self.visit, extras, "\n\n".join(filter(None, parts)))

    async def _submit(self, text: str) -> str:
        self._answer = text
        self._submitted.set()
        return "The task is over."

    async def stay(self) -> str | None:
        waits = [asyncio.create_task(event.wait()) for event in (self._submitted, self._left)]
        try:
            await self.visit.during(asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED))
        finally:
            for wait in waits:
                wait.cancel()
            await self.visit.close()
        return self._answer


@contextmanager
def _leaving() -> Iterator[asyncio.Event]:
    """Set by Ctrl-C or a request to terminate, after which the episode is graded as it stands."""
    left, loop = asyncio.Event(), asyncio.get_running_loop()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    before = [signal.signal(n, lambda *_: loop.call_soon_threadsafe(left.set)) for n in numbers]
    try:
        yield left
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


@asynccontextmanager
async def over_http(port: int, announce: Callable[[str], None]) -> AsyncIterator[Agent]:
    async def play(stage: Stage, _task: Task) -> str | None:
        guest = _Guest(stage, left)
        route = await stack.enter_async_context(guest.endpoint.over_http())
        announce(stack.enter_context(loopback.hosting([route], secret=False)) + route.path)
        return await guest.stay()

    # The endpoint outlasts the episode, so that the last call still gets its reply.
    async with AsyncExitStack() as stack, Loopback(port) as loopback:
        loopback.listen()
        left = stack.enter_context(_leaving())
        yield play


@asynccontextmanager
async def over_stdio() -> AsyncIterator[Agent]:
    serving: list[asyncio.Task[None]] = []

    async def play(stage: Stage, _task: Task) -> str | None:
        guest = _Guest(stage, left)
        serving.append(asyncio.create_task(_serve(guest.endpoint, wire)))
        serving[0].add_done_callback(lambda _: left.set())
        return await guest.stay()

    wire = _take_stdout()
    with _leaving() as left:
        try:
            yield play
            if serving:
                await left.wait()  # a client takes it for a crash if the server goes first
        finally:
            for task in serving:
                task.cancel()
            await asyncio.gather(*serving, return_exceptions=True)


def _take_stdout() -> int:
    """Keep the real stdout for the protocol. Whatever else is printed goes to stderr."""
    sys.stdout.flush()
    wire = os.dup(1)
    os.dup2(2, 1)
    return wire


async def _serve(endpoint: Endpoint, wire: int) -> None:
    lines: Any = _lines()
    with os.fdopen(wire, "w", encoding="utf-8", newline="\n", closefd=False) as out:
        async with stdio_server(lines, anyio.wrap_file(out)) as streams:
            await endpoint.over_streams(*streams)


async def _lines() -> AsyncIterator[str]:
    """Stdin's lines, read by a thread that cannot keep the process from exiting."""
    queue: asyncio.Queue[bytes] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def read() -> None:
        with suppress(RuntimeError), open(0, "rb", closefd=False) as file:  # the loop may close
            while line := file.readline(LARGEST_REQUEST):  # a longer one arrives as broken JSON
                loop.call_soon_threadsafe(queue.put_nowait, line)
            loop.call_soon_threadsafe(queue.put_nowait, b"")

    threading.Thread(target=read, daemon=True).start()
    while line := await queue.get():
        yield line.decode(errors="replace")
