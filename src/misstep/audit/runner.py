"""Playing and grading one scripted episode, with no model and no write to a live world."""

import copy
import dataclasses
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import NamedTuple

from misstep.agents.base import Agent
from misstep.core.chat import Models
from misstep.core.errors import EpisodeError, InputError, UndeclaredEffect
from misstep.core.records import NO_FAULT, Actor, Call, Episode, calls_in
from misstep.core.settings import Settings
from misstep.core.state import Snapshot
from misstep.core.task import EpisodeKey, Pause, Task, all_steps
from misstep.core.values import JsonObject, digest
from misstep.core.world import Response, World, WorldWrapper
from misstep.episodes.suite import Suite
from misstep.runner.episode import Grader, RunContext, run_episode
from misstep.worlds.wrappers import WorldCache

SLOW_SECONDS = 0.2

_WorldOpener = Callable[[Task, int], AbstractAsyncContextManager[World]]


class NeedsJudge(Exception):
    """The task cannot be graded without a model."""


class AuditEpisode(NamedTuple):
    episode: Episode
    start: Snapshot
    final: Snapshot

    @property
    def passed(self) -> bool:
        return self.episode.outcome == "passed"

    @property
    def calls(self) -> list[Call]:
        return [call for _, call in calls_in(self.episode.events)]


class _ReadOnlyWorld(WorldWrapper):
    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        if tool in self.tools and self.tools[tool].writes:
            raise EpisodeError(f"{tool} may write, and the world is live")
        return await self.inner.call(tool, args, actor)


def _with_opener(suite: Suite, opener: _WorldOpener) -> Suite:
    other = copy.copy(suite)
    other.open = opener  # type: ignore[method-assign,assignment]
    return other


def _start_digest(task: Task) -> str:
    return digest([task.state, task.tools, task.solo])


class AuditRunner:
    """A world that is slow to start is asked each thing only twice: once more, to compare."""

    def __init__(self, suite: Suite, settings: Settings, models: Models) -> None:
        self.suite, self.models, self.is_live = suite, models, suite.source.kind == "live"
        # Under this name, suites lift their step limits and use stand-ins for their models.
        # Most trials are meant to fail, and no one reads why, so nothing is replayed.
        options = {**settings.options, "diagnosis": "quick"}
        self.settings = dataclasses.replace(settings, agent="reference", options=options)
        self._first, self._second = (
            _with_opener(suite, partial(self._open, again)) for again in (False, True)
        )
        self._start = ""  # a digest of the starting state that the memories are of
        self._memories: list[WorldCache] = []  # for first trials, and for those made again
        self.is_slow: bool | None = None  # known once a world has been opened

    def remember(self, memory: WorldCache) -> None:
        """Start from what is known already of the suite's own starting state."""
        self.is_slow = True
        self._start, self._memories = (
            _start_digest(Task(id="")),
            [memory, WorldCache(memory.open_world)],
        )

    async def trial(
        self, task: Task, agent: Agent, faults: str = NO_FAULT, *, again: bool = False
    ) -> AuditEpisode:
        suite = self._second if again else self._first
        context = RunContext(suite, agent, self.settings, self.models)
        episode, states, _ = await run_episode(task, EpisodeKey(task.id, faults=faults), context)
        try:
            await Grader(suite, self.settings, self.models).grade(task, episode, states)
        except UndeclaredEffect:
            raise
        except InputError as error:
            raise NeedsJudge(str(error)) from None
        return AuditEpisode(episode, *(states or ({}, {})))

    @asynccontextmanager
    async def _open(self, again: bool, task: Task, seed: int) -> AsyncIterator[World]:
        began = time.monotonic()
        async with await self._opening(again, task, seed) as world:
            if self.is_slow is None:
                self.is_slow = time.monotonic() - began > SLOW_SECONDS
            yield _ReadOnlyWorld(world) if self.is_live else world

    async def _opening(
        self, again: bool, task: Task, seed: int
    ) -> AbstractAsyncContextManager[World]:
        waits = any(isinstance(step, Pause) for step in all_steps(task.plan or ()))
        is_bespoke = task.data is not None or self.suite.source.kind == "resettable"
        if not self.is_slow or waits or is_bespoke:
            return self.suite.open(task, seed)
        if (start := _start_digest(task)) != self._start:
            await self.aclose()
            opener = partial(self.suite.open, task, seed)
            self._start, self._memories = start, [WorldCache(opener), WorldCache(opener)]
        return self._memories[again].open()

    async def aclose(self) -> None:
        for memory in self._memories:
            await memory.aclose()
