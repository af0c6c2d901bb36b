"""A user's own agent: `--agent python:FILE:FUNCTION`."""

import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from misstep.agents.context import Context
from misstep.agents.outside.loopback import Loopback
from misstep.agents.seat import Seat
from misstep.agents.stage import Agent, Stage
from misstep.core.chat import Models
from misstep.core.errors import InputError, Unreachable, describe
from misstep.core.expressions import as_text
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.worlds.user_code import load_agent

# How HTTP clients and vendors' SDKs name a connection that failed. None of them is imported.
_CONNECTION_ERRORS = frozenset(
    {"ConnectionError", "ConnectError", "APIConnectionError", "ClientConnectionError"}
    | {"TransportError", "TimeoutException", "Timeout", "gaierror", "EndpointConnectionError"}
)
_OUTAGE_STATUSES = frozenset({401, 402, 403, 408, 429, *range(500, 600)})


@asynccontextmanager
async def start(reference: str, _settings: Settings, models: Models) -> AsyncIterator[Agent]:
    function = load_agent(reference)
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise InputError(f"{reference} must take one argument, the Context") from None

    async def play(stage: Stage, _task: Task) -> str | None:
        try:
            async with AsyncExitStack() as stack:
                answer = function(Context(stage, partial(_open_proxy, models, loopback, stack)))
                answer = await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            if any(map(_is_outage, _causes(error))):
                raise Unreachable(f"the agent cannot reach its model: {describe(error)}") from error
            raise
        return None if answer is None else as_text(answer)

    async with Loopback() as loopback:
        yield play


def _open_proxy(models: Models, loopback: Loopback, stack: AsyncExitStack, seat: Seat) -> str:
    from misstep.agents.outside.proxy import ModelProxy  # few agents need the web framework
    from misstep.agents.outside.visit import Visit

    visit = Visit(seat)
    stack.push_async_callback(visit.close)
    return stack.enter_context(loopback.hosting(ModelProxy(visit, models).routes)) + "/v1"


def _causes(error: BaseException, depth: int = 0) -> Iterator[BaseException]:
    yield error
    inner = [error.__cause__, getattr(error, "reason", None), *getattr(error, "exceptions", ())]
    for cause in inner:
        if isinstance(cause, BaseException) and depth < 10:
            yield from _causes(cause, depth + 1)


def _is_outage(error: BaseException) -> bool:
    holders = (error, getattr(error, "response", None))
    statuses = [getattr(h, name, None) for h in holders for name in ("status_code", "status")]
    return any(kind.__name__ in _CONNECTION_ERRORS for kind in type(error).__mro__) or any(
        isinstance(status, int) and status in _OUTAGE_STATUSES for status in statuses
    )
