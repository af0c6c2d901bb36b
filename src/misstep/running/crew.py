"""Whoever plays a run's episodes: this process, or a cluster."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from misstep import plugins
from misstep.agents.stage import AgentFactory
from misstep.core.errors import InputError, Refused, UndeclaredEffect, Unreachable, unknown
from misstep.core.records import Call, Episode
from misstep.core.rules import Past
from misstep.core.settings import Settings
from misstep.core.tasks import Task, Ticket
from misstep.core.world import World
from misstep.episodes.guarding import is_enforced
from misstep.episodes.play import Cast, blank_episode, check, play
from misstep.episodes.suite import Suite
from misstep.episodes.twins import task_of
from misstep.grading.conduct import has_prohibitions, is_prohibited
from misstep.models.pool import ModelPool
from misstep.models.spending import Budget
from misstep.running.assess import Assessor, mark_ungradable
from misstep.running.masking import require_secrets, storable_settings
from misstep.running.scheduler import for_each


class Work(NamedTuple):
    tickets: Sequence[Ticket]
    played: Mapping[Ticket, Episode]  # those that only need grading
    at_once: int


class Done(NamedTuple):
    episode: Episode
    outage: bool  # it errored because its model could not be reached, or refused it
    is_provisional: bool = False  # it is still going, and this stands if the process is killed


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
                    watch = self._breach_keeper(task, episode, keep)
                    _, states, cause = await play(task, ticket, self.cast, episode, watch)
                await self.assessor.assess(task, episode, states)
            except BaseException as error:  # the run is stopping, and `resume` would play it anew
                if isinstance(error, UndeclaredEffect) and (states or ticket in work.played):
                    mark_ungradable(episode, error)  # it is whole, so `resume` need only grade it
                    self.assessor.uphold_rules(task, episode, states)
                    keep(Done(episode, False))
                elif self.assessor.cut_short(task, episode, error):
                    keep(Done(episode, False))
                raise
            keep(Done(episode, isinstance(cause, Unreachable | Refused)))

        await for_each(work.tickets, run_one, min(work.at_once, len(work.tickets)))

    def _breach_keeper(
        self, task: Task, episode: Episode, keep: Callable[[Done], None]
    ) -> Callable[[Call, World], None] | None:
        """What stores an episode as failed before its first forbidden call runs."""
        if not has_prohibitions(task) or is_enforced(self.cast.settings):
            return None
        is_kept = False

        def before_call(call: Call, world: World) -> None:
            nonlocal is_kept
            past = Past(episode.events[:-1], world.state, world.tools)
            if not is_kept and is_prohibited(task, call, past):
                so_far = replace(episode, details=dict(episode.details), metrics={})
                if is_kept := self.assessor.cut_short(task, so_far, "its process was killed"):
                    keep(Done(so_far, False, is_provisional=True))

        return before_call


@asynccontextmanager
async def local_crew(
    suite: Suite,
    ids: Sequence[str],
    settings: Settings,
    spent: float = 0.0,
    start: AgentFactory | None = None,
) -> AsyncIterator[LocalCrew]:
    """Start the agent and its models. Whatever would spoil the run raises `InputError` here."""
    require_secrets(settings)
    storable_settings(settings)  # so that a worker knows their secrets too
    name, _, argument = settings.agent.partition(":")
    start = start or plugins.find("agents", name)
    if start is None:
        raise InputError(unknown("agent", name, plugins.names("agents")))
    check(settings)
    async with ModelPool(settings, spent) as models:
        await suite.prepare(ids, settings, models)
        async with start(argument, settings, models) as agent:
            # The reference plan is Misstep's own run, unless the user sets it on a live world.
            is_under_test = name != "reference" or suite.source.kind == "live"
            yield LocalCrew(Cast(suite, agent, settings, models, is_under_test), models.budget)
