"""Learning an application's tools before a run, by playing its model on copies of its world."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from misstep.applications.catalogue import HANDOFF_NAME, SUB_AGENT_INPUT, place_of
from misstep.applications.driver import FILLER, ApplicationStopped
from misstep.applications.relay import BYPASSED_PROXY
from misstep.applications.replies import MAX_VARIANTS, plain_arguments
from misstep.applications.world import ApplicationSource, ApplicationWorld
from misstep.core.errors import BrokenTask, EpisodeError, InputError, UndeclaredEffect
from misstep.core.schema import properties, required, types
from misstep.core.task import Task
from misstep.core.world import ToolSpec, WorldStart
from misstep.episodes.dry_run import DryRunExecutor
from misstep.plans.interpreter import run_plan
from misstep.worlds.guard.checks import CONNECT

MAX_AT_ONCE = 4  # runs of the application

TaskStart = Callable[[], WorldStart]  # gives a new start of one task each time

_ROUTED = (
    "the application first asks its model a question with no tools, as a router does, and none of "
    "Misstep's answers led to all the tools of the plans"
)


async def discover(
    source: ApplicationSource,
    starts: Sequence[TaskStart],
    starts_using: Callable[[str], Sequence[TaskStart]],
) -> str | None:
    """Fill the source's catalogue by running the plans of these tasks, and trying hand-offs.

    More plans are run for a tool that has only failed so far.
    Returns what may have kept a tool that the suite names from being seen, if anything did.
    Raises `InputError` if the application bypasses the proxy or its world.
    """
    explorer = _Explorer(source)
    await explorer.learn_bookkeeping(starts[0]())
    if source.catalogue.has_used_proxy:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(explorer.follow_plan(start)) for start in starts]
        if problem := next(filter(None, (task.result() for task in tasks)), None):
            raise problem
        await explorer.retry_failed_tools(starts_using)
        await explorer.follow_handoffs(starts[0])
    elif not explorer.obstacle:
        raise InputError(BYPASSED_PROXY)
    return explorer.obstacle if source.catalogue.unseen else None


async def explore(source: ApplicationSource, start: TaskStart) -> None:
    """Add to the source's catalogue all the tools that can be reached, with no plan to go by."""
    explorer, catalogue = _Explorer(source), source.catalogue
    if not catalogue.has_used_proxy:
        await explorer.learn_bookkeeping(start())
    if not catalogue.has_used_proxy:
        raise InputError(explorer.obstacle or BYPASSED_PROXY)
    await explorer.find_tools(start)
    await explorer.follow_handoffs(start, every=True)
    if not catalogue.offered:
        raise InputError(explorer.obstacle or "the application offers its model no tools")


class _Explorer:
    def __init__(self, source: ApplicationSource) -> None:
        self.source, self.catalogue = source, source.catalogue
        self.obstacle: str | None = None
        self._followed: set[str] = set()  # the tasks whose plans have been run
        self._slots = asyncio.Semaphore(MAX_AT_ONCE if source.kind == "forkable" else 1)

    async def learn_bookkeeping(self, start: WorldStart) -> None:
        """Hold a conversation with no call in it. What that changes, such as a log, is no write."""
        try:
            world = await self._run(start, 0, _talk)
        except UndeclaredEffect as error:
            if self.catalogue.has_used_proxy or error.action != CONNECT:
                raise
            raise UndeclaredEffect(f"{error}. If that is its model, {BYPASSED_PROXY}") from None
        self.catalogue.add_bookkeeping(map(place_of, world.tracker.unclaimed))

    async def follow_plan(self, start: TaskStart) -> InputError | None:
        """Run a task's plan, with other plain replies for as long as a router turns it away."""
        task = start().task or Task(id="")
        if task.id in self._followed:
            return None
        self._followed.add(task.id)
        missed: list[bool] = []

        async def follow(world: ApplicationWorld) -> None:
            with suppress(BrokenTask):  # grading reports it
                calls = (await run_plan(task.plan or (), DryRunExecutor(world))).calls
                missed[:] = [
                    bool(c.response and c.response.refusal == "unknown_tool") for c in calls
                ]

        try:
            for variant in range(MAX_VARIANTS if task.plan else 0):
                missed[:] = [True]
                world = await self._run(start(), variant, follow)
                for handed in world.tracker.handed:
                    self.source.variants.setdefault(handed.call.name, variant)
                if not (any(missed) and world.driver.has_answered_blindly):
                    break
        except InputError as error:
            return error
        return None

    async def retry_failed_tools(self, starts_using: Callable[[str], Sequence[TaskStart]]) -> None:
        """Run other plans, for each planned tool that has not yet been seen to work."""
        for tool in sorted(self.catalogue.offered):
            for start in starts_using(tool):
                if self.catalogue.is_known(tool):
                    break
                if problem := await self.follow_plan(start):
                    raise problem

    async def follow_handoffs(self, start: TaskStart, *, every: bool = False) -> None:
        """Try what may lead to another agent, while a named tool is unseen or else `every` one."""
        tried: set[str] = set()
        while every or self.catalogue.unseen:
            untried = [
                spec
                for spec in self.catalogue.tools.values()
                if spec.name in self.catalogue.offered - tried and self._may_lead_on(spec)
            ]
            if not untried:
                return
            spec = min(untried, key=lambda spec: not HANDOFF_NAME.search(spec.name))
            tried.add(spec.name)
            with suppress(UndeclaredEffect):  # it was stopped, and was no hand-off after all
                await self._run(start(), self.source.usual_variant, partial(_call_plainly, spec))

    def _may_lead_on(self, spec: ToolSpec) -> bool:
        """Return whether a tool is named as a hand-off, or takes one text, as a sub-agent does."""
        if spec.is_handoff or self.catalogue.is_known(spec.name):
            return False
        if HANDOFF_NAME.search(spec.name):
            return True
        names = required(spec.parameters)
        if len(names) != 1 or not SUB_AGENT_INPUT.search(names[0]):
            return False
        return {*types(properties(spec.parameters).get(names[0], {}))} <= {"string"}

    async def find_tools(self, start: TaskStart) -> None:
        """Find the plain replies that get past a router, and keep them for every call."""
        offered: dict[int, int] = {}
        for variant in range(MAX_VARIANTS):
            world = await self._run(start(), variant, _talk)
            offered[variant] = len(world.tracker.tools)
            if not world.driver.has_answered_blindly:
                break
        self.source.usual_variant = max(offered, key=offered.__getitem__)

    async def _run(
        self, start: WorldStart, variant: int, play: Callable[[ApplicationWorld], Awaitable[object]]
    ) -> ApplicationWorld:
        try:
            async with self._slots, self.source.open_with(start, variant) as world:
                try:
                    await play(world)
                except ApplicationStopped as error:  # each episode will show it for itself
                    self.obstacle = self.obstacle or str(error)
                if world.driver.has_answered_blindly:
                    self.obstacle = self.obstacle or _ROUTED
        except EpisodeError as error:
            raise InputError(str(error)) from None
        return world


async def _talk(world: ApplicationWorld) -> None:
    await world.driver.end_turn(FILLER, "Thank you.")


async def _call_plainly(spec: ToolSpec, world: ApplicationWorld) -> None:
    await world.call(spec.name, plain_arguments(spec))
