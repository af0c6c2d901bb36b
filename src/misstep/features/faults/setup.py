"""Puts the faults of the task and of `--faults` around a world."""

from abc import abstractmethod

from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.core.faults import FAULT_KINDS
from misstep.core.options import switch
from misstep.core.records import NO_FAULT
from misstep.core.settings import Settings
from misstep.core.task import ForEach, If, Task, Try, all_steps
from misstep.core.world import World
from misstep.episodes.orchestrator import ControlToolsWorld, EpisodeConfig
from misstep.episodes.suite import Suite, dry_run_plan
from misstep.features.faults.inject import (
    FaultRule,
    FaultyWorld,
    PlacementContext,
    downstream_values,
    place_fault,
)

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
    def canned(self, config: EpisodeConfig) -> EpisodeConfig: ...


class NeedsControls(Suite):
    """A suite whose agents always get `wait` and `give_up`, with or without faults."""


def wants_hint(settings: Settings, default: bool = False) -> bool:
    return switch(settings, "hint", default)


def with_hint(config: EpisodeConfig) -> EpisodeConfig:
    return replace(config, instructions=_hinted(config.instructions))


def _hinted(instructions: str) -> str:
    return f"{instructions}\n\n{HINT}".lstrip()


def _is_canned(suite: Suite, condition: str) -> bool:
    return isinstance(suite, CannedFaults) and suite.has_canned(condition)


def has_own_prompt(suite: Suite, condition: str) -> bool:
    """Whether the suite may add to the instructions under this condition."""
    return condition != NO_FAULT and _is_canned(suite, condition)


def instructions_under(suite: Suite, task: Task, condition: str, settings: Settings) -> str:
    """The instructions as `inject_faults` leaves them, unless the suite `has_own_prompt`."""
    own = suite.instructions_for(task)
    return _hinted(own) if wants_hint(settings) and not _is_canned(suite, condition) else own


async def inject_faults(config: EpisodeConfig, suite: Suite) -> EpisodeConfig:
    """Raises `DoesNotApply` if the episode's condition fits none of the task's calls."""
    if isinstance(suite, CannedFaults) and suite.has_canned(config.key.faults):
        return suite.canned(config)
    if wants_hint(config.settings):
        config = with_hint(config)
    if config.task.faults or config.key.faults != NO_FAULT:
        config = replace(config, world=await _faulty_world(config, suite))
    return config


def needs_controls(suite: Suite, task: Task, condition: str, settings: Settings) -> bool:
    """Under P0 too, so that the tools on offer never give a fault away."""
    needed = settings.faults or task.faults or isinstance(suite, NeedsControls)
    return bool(needed) and not _is_canned(suite, condition)


async def offer_controls(config: EpisodeConfig, suite: Suite) -> EpisodeConfig:
    settings = config.settings
    has_its_own = agent_traits(settings.agent).has_controls
    if has_its_own or not needs_controls(suite, config.task, config.key.faults, settings):
        return config
    return replace(config, world=ControlToolsWorld(config.world))


async def _faulty_world(config: EpisodeConfig, suite: Suite) -> World:
    task, condition, tools = config.task, config.key.faults, config.world.tools
    seed = f"{config.settings.seed}/{task.id}"  # every trial, and every model, meets the same
    kinds = {condition, *(fault.kind for fault in task.faults)} - {NO_FAULT}
    corrupting = any(FAULT_KINDS[kind].signal == "corrupt" for kind in kinds)
    branches = any(isinstance(step, If | ForEach | Try) for step in all_steps(task.plan or ()))
    moves = (
        await dry_run_plan(task, suite, config.settings.seed) if corrupting or branches else None
    )
    downstream = downstream_values(task, moves or ()) if corrupting else {}
    rules = [FaultRule(fault, (fault.tool,)) for fault in task.faults]
    if condition != NO_FAULT:
        # First, so that a lasting fault of the task's own cannot hide the condition.
        rules[:0] = place_fault(condition, PlacementContext(task, tools, moves, downstream, seed))
    return FaultyWorld(config.world, rules, downstream, seed)
