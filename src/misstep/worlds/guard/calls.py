"""Which worlds are guarded, and running one call of a tool under the guard.

A suite opens every world under its `Guard`. Only the opener of an agent's episode lifts it, so a
new use of worlds is guarded without having to ask.
"""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    contextmanager,
)
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from misstep.core.errors import UndeclaredEffect
from misstep.core.world import World
from misstep.worlds.guard.allowed import Allowed
from misstep.worlds.threads import MOMENT, in_thread

T = TypeVar("T")

MAX_WAIT_SECONDS = 2.0  # for threads and tasks that a suite's tools leave running, in all


class Stopped(BaseException):
    """Raised in a tool in place of an effect. Not an Exception, so that its handlers let it by."""


@dataclass(eq=False)
class Guard:
    """A suite's guard. It keeps the first attempt, which a tool may swallow or make late."""

    allowed: Allowed
    attempt: str | None = None
    waited: float = 0.0

    def require_no_attempt(self) -> None:
        if self.attempt:
            raise UndeclaredEffect(self.attempt) from None


# The guards of the world that is being opened, outermost first. A None among them lifts them all.
_opening: ContextVar[tuple[Guard | None, ...]] = ContextVar("guards", default=())


@asynccontextmanager
async def opened_under(
    guard: Guard | None, open_world: Callable[[], AbstractAsyncContextManager[World]]
) -> AsyncIterator[World]:
    """The world, under one more guard; with None, under no guard at all."""
    if guard:
        guard.require_no_attempt()
    outer = _opening.get()
    _opening.set((*outer, guard))
    try:
        async with open_world() as world:
            _opening.set(outer)  # it must not reach the worlds that are opened while this one is
            yield world
    finally:
        _opening.set(outer)


def guards_in_force() -> tuple[Guard, ...]:
    """The guards of the world that is being opened. What any of them allows is allowed."""
    guards = _opening.get()
    return () if None in guards else tuple(filter(None, guards))


@dataclass(eq=False, slots=True)
class GuardedCall:
    """One call of a tool under guard, with the threads and tasks that it starts."""

    tool: str
    guards: tuple[Guard, ...]
    started: list[Callable[[], bool]] = field(default_factory=list)  # each says if it is over

    def allows(self, question: Callable[[Allowed], bool]) -> bool:
        return any(question(guard.allowed) for guard in self.guards)

    def stop(self, action: str, target: str) -> NoReturn:
        guard = self.guards[0]
        guard.attempt = guard.attempt or (
            f"the tool {self.tool} tried to {action} {target} in a run of Misstep's own, and was "
            "stopped. Misstep runs tools itself to grade, diagnose, audit and generate. If that is "
            f'harmless, allow it in the suite file: `world: {{allow: ["{target}"]}}`. If not, say '
            "`world: live`, and only the agent will call tools that write"
        )
        raise Stopped(f"{action} {target}")

    async def invoke(self, function: Callable[..., Any], keywords: dict[str, Any]) -> Any:
        """Call the tool, sync or async. Raises `UndeclaredEffect` if it attempted one."""
        try:
            if inspect.iscoroutinefunction(function):
                return await self._awaited(function(**keywords))
            result = await in_thread(lambda: self.run(function, **keywords))
            return await self._awaited(result) if inspect.iscoroutine(result) else result
        finally:
            if self.started:
                await self._wait_for_started()
            self.guards[0].require_no_attempt()

    def run(self, function: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
        token = current_call.set(self)
        try:
            return function(*args, **keywords)
        finally:
            current_call.reset(token)

    async def _awaited(self, work: Awaitable[T]) -> T:
        with within(self):
            return await work

    async def _wait_for_started(self) -> None:
        guard = self.guards[0]
        while not (guard.attempt or all(is_over() for is_over in self.started)):
            if guard.waited > MAX_WAIT_SECONDS:
                return
            began = time.monotonic()
            await asyncio.sleep(MOMENT)
            guard.waited += time.monotonic() - began


current_call: ContextVar[GuardedCall | None] = ContextVar("guarded call", default=None)


@contextmanager
def within(call: GuardedCall | None) -> Iterator[None]:
    token = current_call.set(call)
    try:
        yield
    finally:
        current_call.reset(token)
