"""Doing many things at once, and how many."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from misstep.core.errors import RunStopped
from misstep.core.settings import Settings
from misstep.episodes.suite import Suite
from misstep.worlds.source import shared_tools

T = TypeVar("T")

DEFAULT_CONCURRENCY = 16


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int) -> None:
    """Work through the items, taking each only when there is room. The first error ends it all."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)
            await asyncio.sleep(0)  # work that never waits must still let Ctrl-C in

    try:
        async with asyncio.TaskGroup() as group:
            workers = [group.create_task(worker()) for _ in range(at_once)]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    if any(task.cancelled() for task in workers):  # a task group takes that for a normal end
        raise RunStopped("an agent, a tool, a check or a hook cancelled the task that ran it")


def concurrency(suite: Suite, settings: Settings) -> int:
    """How many episodes run at once."""
    source = suite.source
    if source.kind == "resettable":
        return 1
    if any(source.tools[name].writes for name in shared_tools(source)):
        return settings.concurrency or 1  # one episode could see, or undo, another's writes
    # The embedded server has one slot, and taking turns would only spoil its prompt cache.
    models = (settings.model if ":" not in settings.agent else "", settings.user_model or "")
    embedded = any(model.partition("/")[0] == "local" for model in models)
    scripted = settings.agent in ("reference", "idle") and not settings.user_model
    each = 1 if embedded and not scripted else DEFAULT_CONCURRENCY
    return settings.concurrency or each * (settings.workers or 1)
