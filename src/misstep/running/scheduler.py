"""Running many episodes at once, and storing each as it ends."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from misstep.core.errors import RunStopped, Unreachable
from misstep.core.tasks import Ticket
from misstep.episodes.play import Cast, play
from misstep.running.assess import Assessor, was_played_out
from misstep.running.progress import Progress
from misstep.running.runfile import RunFile

T = TypeVar("T")

DEFAULT_CONCURRENCY = 16
OUTAGE_STREAK = 50  # episodes in a row that could not reach their model


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int) -> None:
    """Work through the items, taking each only when there is room. The first error ends it all."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)
            await asyncio.sleep(0)  # work that never waits must still let Ctrl-C in

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def concurrency(cast: Cast) -> int:
    if cast.suite.source.kind == "resettable":
        return 1
    settings = cast.settings
    # The embedded server has one slot, and taking turns would only spoil its prompt cache.
    models = (settings.model if ":" not in settings.agent else "", settings.user_model or "")
    embedded = any(model.partition("/")[0] == "local" for model in models)
    scripted = settings.agent in ("reference", "idle") and not settings.user_model
    return settings.concurrency or (1 if embedded and not scripted else DEFAULT_CONCURRENCY)


class Scheduler:
    def __init__(self, cast: Cast, run: RunFile, progress: Progress) -> None:
        self.cast, self.run, self.progress = cast, run, progress
        self.assessor = Assessor(cast.suite, cast.settings, cast.models)
        self._outages = 0
        self._ungraded = {
            Ticket(episode.task, episode.trial, episode.faults): episode
            for episode in run.episodes(outcome="errored")
            if was_played_out(episode)
        }

    async def run_all(self, tickets: list[Ticket]) -> None:
        self.progress.start(self.run.path, len(tickets))
        await for_each(tickets, self._run_one, min(concurrency(self.cast), len(tickets)))

    async def _run_one(self, ticket: Ticket) -> None:
        task, states, cause = self.cast.suite.task(ticket.task), None, None
        if (episode := self._ungraded.pop(ticket, None)) is None:
            episode, states, cause = await play(task, ticket, self.cast)
        await self.assessor.assess(task, episode, states)
        self.run.save(episode)
        self.progress.advance(episode)
        self._outages = self._outages + 1 if isinstance(cause, Unreachable) else 0
        if self._outages >= OUTAGE_STREAK:
            raise RunStopped(f"{OUTAGE_STREAK} episodes in a row met an outage: {cause}")
