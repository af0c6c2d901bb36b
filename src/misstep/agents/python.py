"""A user's own agent: `--agent python:FILE:FUNCTION`."""

import inspect
from collections.abc import AsyncIterator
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
from misstep.worlds.exceptions import is_model_outage
from misstep.worlds.user_code import load_agent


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
            if is_model_outage(error):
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
