"""Puts the faults of the task and of `--faults` around a world."""

from abc import abstractmethod

from msgspec.structs import replace

from misstep.core.faults import KINDS
from misstep.core.options import switch
from misstep.core.plan import ForEach, If, Try
from misstep.core.records import NO_FAULT
from misstep.core.settings import Settings
from misstep.core.slots import all_steps
from misstep.core.world import World
from misstep.episodes.controls import WithControls
from misstep.episodes.scene import Setting
from misstep.episodes.scouting import scout, stakes_in
from misstep.episodes.suite import Suite
from misstep.episodes.victims import Terrain, traps_for
from misstep.worlds.faults.world import FaultyWorld, Trap

HINT = """\
The tools are not always reliable. One may fail, for a moment or for good, or give data that looks \
fine and is wrong. Before you use a result, check that it is whole, possible, and about what you \
asked for. If a failure may pass, try again, after any wait that it asks for; but first find out \
whether a change that timed out went through. If a tool stays broken, look for others that do the \
same job. If there is no way left, do nothing that depends on the missing step: stop, and say that \
the job is not done, which step failed and why."""


class CannedFaults(Suite):
    """A suite that brings its own faults, and its own prompts, for some conditions."""

    @abstractmethod
    def has_canned(self, condition: str) -> bool: ...

    @abstractmethod
    def canned(self, setting: Setting) -> Setting: ...


class NeedsControls(Suite):
    """A suite whose agents always get `wait` and `give_up`, with or without faults."""


def wants_hint(settings: Settings, default: bool = False) -> bool:
    return switch(settings, "hint", default)


def with_hint(setting: Setting) -> Setting:
    return replace(setting, instructions=f"{setting.instructions}\n\n{HINT}".lstrip())


async def wrap(setting: Setting, suite: Suite) -> Setting:
    """Raises `DoesNotApply` if the episode's condition fits none of the task's calls."""
    if isinstance(suite, CannedFaults) and suite.has_canned(setting.ticket.faults):
        return suite.canned(setting)
    if wants_hint(setting.settings):
        setting = with_hint(setting)
    if setting.task.faults or setting.ticket.faults != NO_FAULT:
        setting = replace(setting, world=await _faulty(setting, suite))
    return setting


async def offer_controls(setting: Setting, suite: Suite) -> Setting:
    """Under P0 too, so that the tools on offer never give a fault away."""
    settings = setting.settings
    has_its_own = settings.agent.partition(":")[0] in ("python", "reference", "idle")
    canned = isinstance(suite, CannedFaults) and suite.has_canned(setting.ticket.faults)
    needed = settings.faults or setting.task.faults or isinstance(suite, NeedsControls)
    if has_its_own or canned or not needed:
        return setting
    return replace(setting, world=WithControls(setting.world))


async def _faulty(setting: Setting, suite: Suite) -> World:
    task, condition, tools = setting.task, setting.ticket.faults, setting.world.tools
    seed = f"{setting.settings.seed}/{task.id}"  # every trial, and every model, meets the same
    kinds = {condition, *(fault.kind for fault in task.faults)} - {NO_FAULT}
    corrupting = any(KINDS[kind].signal == "corrupt" for kind in kinds)
    branches = any(isinstance(step, If | ForEach | Try) for step in all_steps(task.plan or ()))
    moves = await scout(task, suite, setting.settings.seed) if corrupting or branches else None
    stakes = stakes_in(task, moves or ()) if corrupting else {}
    traps = [Trap(fault, (fault.tool,)) for fault in task.faults]
    if condition != NO_FAULT:
        # First, so that a lasting fault of the task's own cannot hide the condition.
        traps[:0] = traps_for(condition, Terrain(task, tools, moves, stakes, seed))
    return FaultyWorld(setting.world, traps, stakes, seed)
