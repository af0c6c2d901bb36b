"""Running a task's plan ahead of the agent, to learn which calls and values the task needs."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from misstep.core.errors import Errored
from misstep.core.expressions import Expression, Template
from misstep.core.interpreter import Move, run_plan
from misstep.core.leaves import leaves, scalars
from misstep.core.plan import CallStep, ForEach, If, OneOf, Plan, Say, call_steps
from misstep.core.settings import Settings
from misstep.core.slots import all_steps, shortest_first
from misstep.core.tasks import Task
from misstep.core.world import Response, World
from misstep.episodes.suite import Suite
from misstep.worlds.faults.corruption import Stakes

MAX_TRYING_SECONDS = 5.0


class _Scout:
    """Follows the plan on a world of its own, to see which calls the task really needs."""

    def __init__(self, world: World) -> None:
        self.world = world

    async def call(self, move: Move) -> Response:
        return await self.world.call(move.step.tool, move.args, move.step.actor)

    def carries_on(self, move: Move) -> bool:
        return True

    async def say(self, text: str) -> None:
        return

    async def wait(self, seconds: float) -> None:
        self.world.clock.advance(seconds)

    def choose(self, step: OneOf) -> Sequence[int]:
        return shortest_first(step)


async def scout(task: Task, suite: Suite, seed: int) -> list[Move] | None:
    """The plan's calls with their results, if the world can be forked."""
    if suite.source.kind != "forkable":
        return None
    try:
        async with suite.open(task, seed) as world:
            return (await run_plan(task.plan or (), _Scout(world))).moves
    except Errored:
        return None  # grading reports the broken plan


async def try_plans(tasks: Iterable[Task], suite: Suite, settings: Settings) -> None:
    """Run these plans, so that an undeclared effect shows before anything is spent on a model."""
    with suppress(TimeoutError):  # the guard is still there when the rest are graded
        async with asyncio.timeout(min(MAX_TRYING_SECONDS, settings.time_limit)):
            for task in tasks:
                await scout(task, suite, settings.seed)


def stakes_in(task: Task, moves: Sequence[Move]) -> dict[str, Stakes]:
    """For each tool, the fields that the plan reads, and the values that it or the answer uses."""
    plan, used_later = task.plan or (), scalars([task.expect.get(k) for k in ("says", "answer")])
    values = {}
    for move in reversed(moves):
        values[move.step.tool] = used_later - scalars(move.args)
        used_later |= scalars(move.args)
    expressions, names = list(_expressions(plan)), defaultdict[str, set[str]](set)
    for step in call_steps(plan):
        sources = " ".join(e.source for e in expressions if step.bind in e.names)
        fields = re.findall(rf"\b{re.escape(step.bind or '')}\.(\w+)\b(?![.\[])", sources)
        names[step.tool].update(fields or re.findall(r"\w+", sources))
    planned = {tool: Stakes(names[tool], values.get(tool, ())) for tool in names}
    # A tool outside the plan may be the source of any of its values.
    return defaultdict(lambda: Stakes((), used_later), planned)


def _expressions(plan: Plan) -> Iterator[Expression]:
    for step in all_steps(plan):
        match step:
            case CallStep(args=held) | Say(text=held) | If(condition=held) | ForEach(items=held):
                for _, leaf in leaves(held):
                    parts = leaf.parts if isinstance(leaf, Template) else (leaf,)
                    yield from (part for part in parts if isinstance(part, Expression))
