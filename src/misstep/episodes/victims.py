"""Choosing where the fault of a `--faults` condition lands."""

import re
from collections.abc import Iterator, Sequence

from misstep.core.errors import Errored
from misstep.core.expressions import Expression, Template
from misstep.core.faults import KINDS, DoesNotApply, FaultSpec, no_fair_corruption
from misstep.core.interpreter import Move, run_plan
from misstep.core.leaves import leaves, scalars
from misstep.core.plan import CallStep, ForEach, If, OneOf, Parallel, Plan, Say, Try, call_steps
from misstep.core.slots import all_steps, alternatives, shortest_first, slots, tools_in
from misstep.core.tasks import Task
from misstep.core.values import digest
from misstep.core.world import Response, Tools, World
from misstep.episodes.suite import Suite
from misstep.worlds.faults.corruption import Stakes, corrupt
from misstep.worlds.faults.world import Trap, sight_of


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


async def scout(task: Task, suite: Suite, seed: int, corrupting: bool) -> list[Move] | None:
    """The plan's calls with their results, where they are needed and the world can be forked."""
    plan = task.plan or ()
    wanted = corrupting or any(isinstance(step, If | ForEach | Try) for step in all_steps(plan))
    if not wanted or suite.source.kind != "forkable":
        return None
    try:
        async with suite.open(task, seed) as world:
            return (await run_plan(plan, _Scout(world))).moves
    except Errored:
        return None  # grading reports the broken plan


def stakes_in(task: Task, moves: Sequence[Move]) -> dict[str, Stakes]:
    """For each tool, the fields that the plan reads, and the values that it or the answer uses."""
    plan, told = task.plan or (), scalars([task.expect.get("says"), task.expect.get("answer")])
    values = {}
    for move in reversed(moves):
        values[move.step.tool] = told - scalars(move.args)
        told = told | scalars(move.args)
    expressions, stakes = list(_expressions(plan)), dict[str, Stakes]()
    for step in call_steps(plan):
        sources = " ".join(e.source for e in expressions if step.bind in e.names)
        names = {*re.findall(r"\w+", sources), *stakes.get(step.tool, Stakes()).names}
        named = re.findall(rf"\b{re.escape(step.bind or '')}\.(\w+)\b(?![.\[])", sources)
        stakes[step.tool] = Stakes(set(named) or names, values.get(step.tool, ()))
    return stakes


def _expressions(plan: Plan) -> Iterator[Expression]:
    for step in all_steps(plan):
        match step:
            case CallStep(args=held) | Say(text=held) | If(condition=held) | ForEach(items=held):
                for _, leaf in leaves(held):
                    parts = leaf.parts if isinstance(leaf, Template) else (leaf,)
                    yield from (part for part in parts if isinstance(part, Expression))


def _corruptible(
    moves: Sequence[Move], tools: Tools, stakes: dict[str, Stakes], seed: str
) -> dict[str, bool]:
    """The tools whose results can be corrupted fairly, and whether that would harm the task."""
    found, seen = dict[str, bool](), list[tuple[str, Response]]()
    for move in moves:
        tool, response = move.step.tool, move.response
        if response is None or response.error is not None or move.step.actor != "agent":
            continue
        if tool not in tools or tools[tool].writes:
            seen.clear()
        elif tool not in found:
            sight = sight_of(tools[tool].description, tool, move.args, response, seen)
            if corruption := corrupt(sight, stakes[tool], f"{seed}/{tool}"):
                found[tool] = corruption.matters
        seen.append((tool, response))
    return found


def traps_for(
    kind: str,
    task: Task,
    tools: Tools,
    moves: Sequence[Move] | None,
    stakes: dict[str, Stakes],
    seed: str,
) -> list[Trap]:
    """One trap for each group of alternatives; without any, one on a tool that the seed picks."""
    plan, taken = task.plan or (), {fault.tool for fault in task.faults}
    fitting = {name for name in tools_in(plan) if name in tools and KINDS[kind].fits(tools[name])}
    if moves is None:
        needed = fitting & set(_unconditional(plan)) or fitting
    else:
        needed = fitting & {move.step.tool for move in moves if _worked(move)}
    if not needed:
        aim = {"any": "call", "reads": "look-up", "writes": "write"}[KINDS[kind].aims_at]
        raise DoesNotApply(f"{kind} does not apply: the task's plan has no {aim} to put it on")
    harmful: dict[str, bool] = {}
    if KINDS[kind].signal == "corrupt" and moves is None:
        harmful = {name: bool(stakes[name].names) for name in needed}
    elif KINDS[kind].signal == "corrupt" and moves:
        harmful = _corruptible(moves, tools, stakes, seed)
        if not (needed := needed & harmful.keys()):
            raise DoesNotApply(no_fair_corruption(kind))
    groups = [group for slot in slots(plan) if (group := alternatives(slot) & fitting) & needed]
    if groups:
        return [Trap(FaultSpec("", kind), group) for group in groups]
    victim = min(
        needed, key=lambda name: (not harmful.get(name), name in taken, digest([seed, name]))
    )
    return [Trap(FaultSpec(victim, kind), (victim,), heirs=needed if moves is None else ())]


def _unconditional(plan: Plan) -> Iterator[str]:
    """The tools that the plan calls whatever the results."""
    for step in plan:
        match step:
            case CallStep():
                yield step.tool
            case Parallel() | OneOf():
                for branch in step.branches:
                    yield from _unconditional(branch)
            case Try():
                yield from _unconditional((*step.body, *step.cleanup))


def _worked(move: Move) -> bool:
    """A call that the plan leaves open to any arguments is needed, though it cannot be tried."""
    response = move.response
    return response is not None and (response.error is None or response.refusal is not None)
