"""`Feature`: the hooks through which an optional part of Misstep joins a run."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from misstep.agents.base import EpisodeHandle
from misstep.core.options import Options
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.summary import StoredRun, Summary
from misstep.episodes.orchestrator import EpisodeConfig, Orchestrator
from misstep.episodes.suite import Suite
from misstep.grading.context import CheckContext, Grade


class RunningEpisode(NamedTuple):
    """An episode whose agent is about to start."""

    orchestrator: Orchestrator
    suite: Suite
    record: Episode


class Feature(NamedTuple):
    """One optional part of Misstep, as its hooks in the order in which a run reaches them.

        class BrevityOptions(Options, frozen=True):
            brief: Annotated[bool, Meta(description="Ask the agent to be brief.")] = False

        async def _ask_for_brevity(config: EpisodeConfig, suite: Suite) -> EpisodeConfig:
            if not BrevityOptions.of(config.settings.options).brief:
                return config
            return replace(config, instructions=f"{config.instructions} Be brief.")

        BREVITY = Feature(options=BrevityOptions, wrap_world=_ask_for_brevity)

    Add the record to `FEATURES`. Every hook is called in every run, so each first asks whether its
    feature is in use, and only then imports anything large.
    """

    options: type[Options] | None = None
    """Its `-o` keys."""
    check: Callable[[Settings], None] | None = None
    """Raises `InputError` before anything runs, for what depends on more than its own options."""
    wrap_world: Callable[[EpisodeConfig, Suite], Awaitable[EpisodeConfig]] | None = None
    """Wraps an episode's world, or adds to its instructions. What it changes is recorded."""
    wrap_agent: Callable[[EpisodeHandle, RunningEpisode], Awaitable[EpisodeHandle]] | None = None
    """Wraps the agent's handle. This changes what the agent sees, and not what is recorded."""
    grade: Callable[[Grade, CheckContext, Suite], Awaitable[None]] | None = None
    """Adds or waives checks, after the suite's own. Diagnosis runs it on each replay too."""
    measure: Callable[[Grade, CheckContext], Awaitable[None]] | None = None
    """Adds metrics once the checks are settled. It changes no outcome, and replays skip it."""
    summarize: Callable[[Summary, StoredRun], None] | None = None
    """Adds metrics, tables or notes to a run's summary."""
