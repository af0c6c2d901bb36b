"""Running and grading one scripted episode, with no model and no write to a live world."""

import copy
import dataclasses
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from misstep.agents import AUDIT_AGENT
from misstep.agents.base import Agent
from misstep.core.chat import Models
from misstep.core.errors import EpisodeError, InputError, UndeclaredEffect
from misstep.core.records import NO_FAULT, Actor, Call, Episode, calls_in
from misstep.core.settings import NO_JUDGE, Settings
from misstep.core.state import Snapshot
from misstep.core.task import EpisodeKey, Pause, Task, all_steps
from misstep.core.values import JsonObject, digest
from misstep.core.world import Response, World, WorldWrapper
from misstep.episodes.suite import Suite
from misstep.runner.episode import RunContext, run_episode
from misstep.runner.grader import Grader
from misstep.worlds.cache import WorldCache
from misstep.worlds.isolation.placement import sharing_process

SLOW_SECONDS = 0.2

_WorldOpener = Callable[[Task, int], AbstractAsyncContextManager[World]]


class NeedsJudge(Exception):
    """Raised for a task that cannot be graded without a model."""


class AuditEpisode(NamedTuple):
    """A graded episode, with the world's state before and after it."""

    episode: Episode
    start: Snapshot
    final: Snapshot

    @property
    def passed(self) -> bool:
        return self.episode.outcome == "passed"

    @property
    def calls(self) -> list[Call]:
        return [call for _, call in calls_in(self.episode.events)]


class AuditRunner:
    """Runs the scripted episodes of an audit.

    The answers of a world that is slow to start are cached. There are two caches, so that each call
    is still made twice, and nondeterminism shows. An application's are not, but for `use_cache`:
    it is told each task's prompt, and may write once its calls are over.
    """

    def __init__(self, suite: Suite, settings: Settings, models: Models) -> None:
        self.suite, self.models, self.is_live = suite, models, suite.source.kind == "live"
        # Most episodes are meant to fail, and no one reads why, so diagnosis replays nothing.
        options = {**settings.options, "diagnosis": "quick"}
        self.settings = dataclasses.replace(
            settings, agent=AUDIT_AGENT, judge_model=NO_JUDGE, options=options
        )
        self._first, self._second = (
            _with_opener(suite, partial(self._open, again)) for again in (False, True)
        )
        self._cached_start = ""  # a digest of the starting state that the caches are for
        self._caches: list[WorldCache] = []  # for first runs, and for repeats
        # Known once a world has been opened. An application starts only at its first call.
        self.is_slow: bool | None = True if suite.application else None

    def use_cache(self, cache: WorldCache) -> None:
        """Reuse answers that are already cached for the suite's own starting state.

        A repeat still makes its very calls in a world of its own, so it shows a wrong answer.
        """
        self.is_slow = True
        self._cached_start = _start_digest(Task(id=""))
        self._caches = [cache, WorldCache(cache.open_world, reads_count=True)]

    async def run(
        self, task: Task, agent: Agent, faults: str = NO_FAULT, *, again: bool = False
    ) -> AuditEpisode:
        """Run and grade one episode. `again` marks a repeat, which uses the second cache."""
        suite = self._second if again else self._first
        context = RunContext(suite, agent, self.settings, self.models)
        key = EpisodeKey(task.id, faults=faults)
        # A cached world outlives the episode, so it cannot use a process that ends with it.
        async with nullcontext() if self._is_cached(task) else sharing_process():
            episode, states, _ = await run_episode(task, key, context)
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
        async with await self._choose_world(again, task, seed) as world:
            if self.is_slow is None:
                self.is_slow = time.monotonic() - began > SLOW_SECONDS
            yield _ReadOnlyWorld(world) if self.is_live else world

    async def _choose_world(
        self, again: bool, task: Task, seed: int
    ) -> AbstractAsyncContextManager[World]:
        """Return the cached world if the real one is slow and the task allows, else a new one."""
        if not self._is_cached(task):
            return self.suite.open(task, seed)
        if (start := _start_digest(task)) != self._cached_start:
            await self.aclose()
            opener = partial(self.suite.open, task, seed)
            self._cached_start = start
            self._caches = [WorldCache(opener, reads_count=True) for _ in range(2)]
        return self._caches[again].open()

    def _is_cached(self, task: Task) -> bool:
        if not self.is_slow or self.suite.source.kind == "resettable":
            return False
        if self.suite.application and not self._caches:
            return False
        waits = any(isinstance(step, Pause) for step in all_steps(task.plan or ()))
        return not waits and task.data is None

    async def aclose(self) -> None:
        for cache in self._caches:
            await cache.aclose()


class _ReadOnlyWorld(WorldWrapper):
    """A live world that errors on every tool that may write."""

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        if tool in self.tools and self.tools[tool].writes:
            raise EpisodeError(f"{tool} may write, and the world is live")
        return await self.inner.call(tool, args, actor)


def _with_opener(suite: Suite, opener: _WorldOpener) -> Suite:
    """Return a copy of the suite that opens its worlds with `opener`."""
    other = copy.copy(suite)
    other.open = opener  # type: ignore[method-assign,assignment]
    return other


def _start_digest(task: Task) -> str:
    return digest([task.state, task.tools, task.solo])
