"""Whoever plays a run's episodes: this process, or a cluster."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple, Protocol

from misstep import plugins
from misstep.agents.stage import AgentFactory
from misstep.core.errors import InputError, Refused, Unreachable, unknown
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.tasks import Ticket
from misstep.episodes.play import Cast, blank_episode, check, play
from misstep.episodes.suite import Suite
from misstep.episodes.twins import task_of
from misstep.models.pool import ModelPool
from misstep.models.spending import Budget
from misstep.running.assess import Assessor
from misstep.running.scheduler import for_each


class Work(NamedTuple):
    tickets: Sequence[Ticket]
    played: Mapping[Ticket, Episode]  # those that only need grading
    at_once: int


class Done(NamedTuple):
    episode: Episode
    outage: bool  # it errored because its model could not be reached, or refused it


class Crew(Protocol):
    budget: Budget

    async def run(self, work: Work, keep: Callable[[Done], None]) -> None:
        """Play and grade the episodes, handing over each as it ends. May raise `RunStopped`."""


class LocalCrew:
    def __init__(self, cast: Cast, budget: Budget) -> None:
        self.cast, self.budget = cast, budget
        self.assessor = Assessor(cast.suite, cast.settings, cast.models)

    async def run(self, work: Work, keep: Callable[[Done], None]) -> None:
        async def run_one(ticket: Ticket) -> None:
            task = task_of(self.cast.suite, ticket.task, self.cast.settings)
            states, cause = None, None
            episode = work.played.get(ticket) or blank_episode(task, ticket)
            try:
                if ticket not in work.played:
                    _, states, cause = await play(task, ticket, self.cast, episode)
                await self.assessor.assess(task, episode, states)
            except BaseException as error:  # the run is stopping, and `resume` would play it anew
                if self.assessor.cut_short(task, episode, error):
                    keep(Done(episode, False))
                raise
            keep(Done(episode, isinstance(cause, Unreachable | Refused)))

        await for_each(work.tickets, run_one, min(work.at_once, len(work.tickets)))


@asynccontextmanager
async def local_crew(
    suite: Suite,
    ids: Sequence[str],
    settings: Settings,
    spent: float = 0.0,
    start: AgentFactory | None = None,
) -> AsyncIterator[LocalCrew]:
    """Start the agent and its models. Whatever would spoil the run raises `InputError` here."""
    name, _, argument = settings.agent.partition(":")
    start = start or plugins.find("agents", name)
    if start is None:
        raise InputError(unknown("agent", name, plugins.names("agents")))
    check(settings)
    async with ModelPool(settings, spent) as models:
        await suite.prepare(ids, settings, models)
        async with start(argument, settings, models) as agent:
            yield LocalCrew(Cast(suite, agent, settings, models), models.budget)
