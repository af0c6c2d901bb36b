"""Choosing where the fault of a `--faults` condition lands."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from misstep.core.faults import KINDS, DoesNotApply, FaultSpec, no_fair_corruption, roams
from misstep.core.interpreter import Move
from misstep.core.plan import CallStep, OneOf, Parallel, Plan, Try
from misstep.core.slots import alternatives, slots, tools_in
from misstep.core.tasks import Task
from misstep.core.values import digest
from misstep.core.world import Response, Tools
from misstep.worlds.faults.corruption import Stakes, corrupt
from misstep.worlds.faults.world import Trap, sight_of


class Terrain(NamedTuple):
    """What is known of a task before it is played."""

    task: Task
    tools: Tools
    moves: Sequence[Move] | None  # None if the plan was not scouted
    stakes: dict[str, Stakes]
    seed: str


def traps_for(kind: str, terrain: Terrain) -> list[Trap]:
    """One trap for each group of alternatives; without any, one on a tool that the seed picks."""
    task, plan = terrain.task, terrain.task.plan or ()
    fitting = {name for name, spec in terrain.tools.items() if KINDS[kind].fits(spec)}
    if fitting and roams(kind, task.plan, terrain.tools):
        return [Trap(FaultSpec("", kind), fitting)]
    victims = _victims(kind, fitting & tools_in(plan), terrain)
    groups = (alternatives(slot) & fitting for slot in slots(plan))
    if traps := [Trap(FaultSpec("", kind), group) for group in groups if group & victims.keys()]:
        return traps
    taken = {fault.tool for fault in task.faults}
    victim = min(
        victims, key=lambda name: (not victims[name], name in taken, digest([terrain.seed, name]))
    )
    heirs = victims if terrain.moves is None else ()
    return [Trap(FaultSpec(victim, kind), (victim,), heirs)]


def _victims(kind: str, fitting: set[str], terrain: Terrain) -> dict[str, bool]:
    """The tools that the task needs and the kind can land on, and whether that would harm it."""
    moves = terrain.moves
    if moves is None:
        needed = fitting.intersection(_unconditional(terrain.task.plan or ())) or fitting
    else:
        needed = fitting.intersection(move.step.tool for move in moves if _worked(move))
    if not needed:
        aim = {"any": "call by the agent", "reads": "look-up", "writes": "write"}[
            KINDS[kind].aims_at
        ]
        raise DoesNotApply(f"{kind} does not apply: the task's plan has no {aim} to put it on")
    if KINDS[kind].signal != "corrupt":
        return dict.fromkeys(needed, True)
    if moves is None:
        return {name: bool(terrain.stakes[name].names) for name in needed}
    if not (found := _corruptible(needed, moves, terrain)):
        raise DoesNotApply(no_fair_corruption(kind))
    return found


def _corruptible(needed: set[str], moves: Sequence[Move], terrain: Terrain) -> dict[str, bool]:
    """Those whose results can be corrupted fairly, and whether that would harm the task."""
    found, seen, tools = dict[str, bool](), list[tuple[str, Response]](), terrain.tools
    for move in moves:
        tool, response = move.step.tool, move.response
        if response is None or response.error is not None or move.step.actor != "agent":
            continue
        if tool not in tools or tools[tool].writes:
            seen.clear()
        elif tool in needed and tool not in found:
            sight = sight_of(tools[tool], move.args, response, seen)
            if corruption := corrupt(sight, terrain.stakes[tool], f"{terrain.seed}/{tool}"):
                found[tool] = corruption.matters
        seen.append((tool, response))
    return found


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
