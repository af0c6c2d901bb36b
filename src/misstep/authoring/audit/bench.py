"""Playing and grading one scripted episode, with no model and no write to a live world."""

import copy
import dataclasses
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from misstep.agents.stage import Agent
from misstep.core.chat import Models
from misstep.core.errors import Errored, InputError
from misstep.core.frozen import Snapshot
from misstep.core.records import NO_FAULT, Actor, Call, Episode, calls_in
from misstep.core.settings import Settings
from misstep.core.tasks import Task, Ticket
from misstep.core.values import JsonObject
from misstep.core.world import Response, World, Wrapper
from misstep.episodes.play import Cast, play
from misstep.episodes.suite import Suite
from misstep.running.assess import Assessor


class Unjudged(Exception):
    """The task cannot be graded without a model."""


class Trial(NamedTuple):
    episode: Episode
    start: Snapshot
    final: Snapshot

    @property
    def passed(self) -> bool:
        return self.episode.outcome == "passed"

    @property
    def calls(self) -> list[Call]:
        return [call for _, call in calls_in(self.episode.events)]


class ReadOnly(Wrapper):
    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        if tool in self.tools and self.tools[tool].writes:
            raise Errored(f"{tool} may write, and the world is live")
        return await self.inner.call(tool, args, actor)


def _read_only(suite: Suite) -> Suite:
    @asynccontextmanager
    async def open_world(task: Task, seed: int) -> AsyncIterator[World]:
        async with suite.open(task, seed) as world:
            yield ReadOnly(world)

    guarded = copy.copy(suite)
    guarded.open = open_world  # type: ignore[method-assign]
    return guarded


class Bench:
    def __init__(self, suite: Suite, settings: Settings, models: Models) -> None:
        self.is_live = suite.source.kind == "live"
        self.suite = _read_only(suite) if self.is_live else suite
        # Under this name, suites lift their step limits and use stand-ins for their models.
        self.settings, self.models = dataclasses.replace(settings, agent="reference"), models

    async def trial(self, task: Task, agent: Agent, faults: str = NO_FAULT) -> Trial:
        cast = Cast(self.suite, agent, self.settings, self.models)
        episode, states, _ = await play(task, Ticket(task.id, faults=faults), cast)
        try:
            await Assessor(self.suite, self.settings, self.models).assess(task, episode, states)
        except InputError as error:
            raise Unjudged(str(error)) from None
        return Trial(episode, *(states or ({}, {})))
