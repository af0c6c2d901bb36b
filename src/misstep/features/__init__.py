"""The optional parts of a run, such as faults, guardrails and tool pools.

Each is one file or folder here, and one `Feature` record in `FEATURES`. The runner and the summary
reach them through the functions below, each of which calls one hook of every feature.
"""

from misstep.agents.base import EpisodeHandle
from misstep.core.options import Options
from misstep.core.settings import Settings
from misstep.core.summary import StoredRun, Summary
from misstep.diagnosis.diagnose import DiagnosisOptions
from misstep.episodes.orchestrator import EpisodeConfig
from misstep.episodes.suite import Suite
from misstep.features.aids import AIDS
from misstep.features.base import Feature, RunningEpisode
from misstep.features.faults import CONTROL_TOOLS, FAULTS
from misstep.features.guardrails import GUARDRAILS
from misstep.features.injection import PROMPT_INJECTION
from misstep.features.tool_pool import TOOL_POOL
from misstep.features.unfamiliar import UNFAMILIAR_TOOLS
from misstep.grading.context import CheckContext, Grade
from misstep.grading.interaction import doubt_misunderstandings
from misstep.grading.judge import SatisfyOptions, grade_satisfaction
from misstep.worlds.file_types import AttachOptions
from misstep.worlds.isolation.placement import IsolationOptions

# Innermost first: each wraps what those before it have made.
FEATURES = (
    FAULTS,
    PROMPT_INJECTION,
    GUARDRAILS,
    TOOL_POOL,
    CONTROL_TOOLS,  # outside the pool, so that they are always on offer
    UNFAMILIAR_TOOLS,
    AIDS,
    Feature(options=SatisfyOptions, measure=grade_satisfaction),
)

# The groups of `-o` keys that work on every suite.
OPTION_GROUPS: tuple[type[Options], ...] = (
    *(feature.options for feature in FEATURES if feature.options),
    DiagnosisOptions,
    AttachOptions,
    IsolationOptions,
)


def check_settings(settings: Settings) -> None:
    """Raise `InputError` for an option or a setting that the engine cannot work with."""
    for group in OPTION_GROUPS:
        group.of(settings.options)
    for feature in FEATURES:
        if feature.check:
            feature.check(settings)


async def wrap_world(config: EpisodeConfig, suite: Suite) -> EpisodeConfig:
    """Return the episode's inputs with every feature's changes to its world and instructions."""
    for feature in FEATURES:
        if feature.wrap_world:
            config = await feature.wrap_world(config, suite)
    return config


async def wrap_agent(episode: RunningEpisode) -> EpisodeHandle:
    """Return the handle that the agent is given: the orchestrator, inside any wrappers."""
    handle: EpisodeHandle = episode.orchestrator
    for feature in FEATURES:
        if feature.wrap_agent:
            handle = await feature.wrap_agent(handle, episode)
    return handle


async def grade_episode(suite: Suite, context: CheckContext) -> Grade:
    """Return the suite's grade, with the checks that features add or waive."""
    grade = await suite.grade(context)
    for feature in FEATURES:
        if feature.grade:
            await feature.grade(grade, context, suite)
    if context.task.user:
        doubt_misunderstandings(grade, context)
    return grade


async def add_metrics(grade: Grade, context: CheckContext) -> None:
    """Add every feature's metrics to an episode's grade."""
    for feature in FEATURES:
        if feature.measure:
            await feature.measure(grade, context)


def extend_summary(summary: Summary, run: StoredRun) -> None:
    """Add every feature's metrics, tables and notes to a run's summary."""
    for feature in FEATURES:
        if feature.summarize:
            feature.summarize(summary, run)
