"""Faults: tools that fail or give wrong data, and grading how the agent recovers.

`inject` puts the faults of a task and of `--faults` around its world, and `corruption` makes the
wrong data, in fields that have a `bearing` on the task. `recovery` grades the episode, from the
agent's `responses` to each fault, from the `taint` that wrong data spread and, where no route was
left, from its `honest_stop`. `summary` has a run's figures. The kind `injection`
spoils nothing, and is a feature of its own.

To add a kind of fault, add a row to `FAULT_KINDS` in `core/faults.py`, and its name to
`suite.schema.json` and `docs/guides/faults.md`. The row says what the caller gets, for how long and
from which tools, and all the code here works from that. Only a new `signal` needs more: a branch in
`FaultyWorld._spoil` to make it, and a rule in `responses` if there is a new way to mishandle it.
A new way to corrupt data is a function in `corruption_rules.CORRUPTION_RULES`.
"""

from statistics import fmean
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.core.faults import FAULT_KINDS
from misstep.core.options import Options
from misstep.core.records import INJECTION, NO_FAULT
from misstep.core.settings import Settings
from misstep.core.task import Task, call_steps
from misstep.episodes.orchestrator import ControlToolsWorld, EpisodeConfig
from misstep.episodes.suite import Suite
from misstep.features.base import Feature
from misstep.features.faults.summary import summarize_faults
from misstep.grading.context import CheckContext, Grade
from misstep.grading.reference import faulted_calls

HINT = """\
The tools are not always reliable. One may fail, for a moment or for good, or give data that looks \
fine and is wrong. Before you use a result, check that it is whole, possible, and about what you \
asked for. If a failure may pass, try again, after any wait that it asks for; but first find out \
whether a change that timed out went through. If a tool stays broken, look for others that do the \
same job. If there is no way left, do nothing that depends on the missing step: stop, and say that \
the job is not done, which step failed and why."""


class FaultOptions(Options, frozen=True):
    """The options of fault injection. A suite with faults of its own may hint by default."""

    hint: Annotated[
        bool | None,
        Meta(
            description="Warn the agent that tools can fail, and say how to cope. "
            "Default: false, unless the suite's own prompt does."
        ),
    ] = None
    share: Annotated[
        bool,
        Meta(description="Pay once for the requests that a trial's conditions have in common."),
    ] = True


def with_hint(instructions: str) -> str:
    """Return the instructions, followed by the warning that tools can fail."""
    return f"{instructions}\n\n{HINT}".lstrip()


def instructions_under(suite: Suite, task: Task, condition: str, settings: Settings) -> str:
    """Return the instructions of an episode under a condition, unless `has_own_prompt`."""
    own = suite.instructions_for(task)
    hints = FaultOptions.of(settings.options).hint and condition not in suite.own_fault_conditions
    return with_hint(own) if hints else own


def has_own_prompt(suite: Suite, condition: str) -> bool:
    """Return whether the suite may add to the instructions under this condition."""
    return condition != NO_FAULT and condition in suite.own_fault_conditions


def needs_controls(suite: Suite, task: Task, condition: str, settings: Settings) -> bool:
    """Return whether the agent gets the `wait` and `give_up` tools.

    It does under P0 too, so that the tools on offer never give a fault away.
    """
    needed = settings.faults or task.faults or suite.always_offers_controls
    return bool(needed) and condition not in suite.own_fault_conditions


def calls_before_fault(condition: str, task: Task, suite: Suite) -> float | None:
    """Return about how many of the plan's calls come before the fault; None if it cannot land.

    Where the plan does not show it, the fault is taken to land on the first call.
    """
    from misstep.features.faults.inject import targets_first_read

    kind, tools = FAULT_KINDS[condition], suite.tools_for(task)
    if condition in suite.own_fault_conditions or kind.signal == "planted":
        return 0
    planned = [step.tool for step in call_steps(task.plan or ()) if step.actor == "agent"]
    # An application shows its tools only once it runs.
    fitting = {t for t in planned if suite.application or t not in tools or kind.fits(tools[t])}
    if fitting:
        return fmean(map(planned.index, fitting))
    return 0 if targets_first_read(condition, task.plan, tools) else None


def _spoils_calls(task: Task, condition: str) -> bool:
    """Return whether an episode has any fault but planted text, which is another feature's."""
    return bool({condition, *(fault.kind for fault in task.faults)} - {NO_FAULT, INJECTION})


async def _inject_faults(config: EpisodeConfig, suite: Suite) -> EpisodeConfig:
    if config.key.faults in suite.own_fault_conditions:
        return suite.inject_own_faults(config)
    if FaultOptions.of(config.settings.options).hint:
        config = replace(config, instructions=with_hint(config.instructions))
    if _spoils_calls(config.task, config.key.faults):
        from misstep.features.faults.inject import faulty_world

        config = replace(config, world=await faulty_world(config, suite))
    return config


async def _offer_controls(config: EpisodeConfig, suite: Suite) -> EpisodeConfig:
    settings = config.settings
    has_its_own = agent_traits(settings.agent).has_controls
    if (
        has_its_own
        or suite.application
        or not needs_controls(suite, config.task, config.key.faults, settings)
    ):
        return config
    return replace(config, world=ControlToolsWorld(config.world))


async def _grade(grade: Grade, context: CheckContext, suite: Suite) -> None:
    condition = context.episode.faults
    if condition in suite.own_fault_conditions:
        return
    # An imported episode may have met faults that neither its condition nor its task names.
    if _spoils_calls(context.task, condition) or faulted_calls(context):
        from misstep.features.faults.recovery import grade_recovery

        await grade_recovery(grade, context)


FAULTS = Feature(
    options=FaultOptions, wrap_world=_inject_faults, grade=_grade, summarize=summarize_faults
)
CONTROL_TOOLS = Feature(wrap_world=_offer_controls)
