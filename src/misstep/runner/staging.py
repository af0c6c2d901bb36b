"""What stands between the agent and its scene: unfamiliar tools first, and then its aids."""

import time
from dataclasses import replace

from misstep.agents import agent_traits
from misstep.agents.base import EpisodeHandle
from misstep.core.records import Episode
from misstep.core.task import FAMILIARITY_TAG, UNFAMILIAR
from misstep.episodes.orchestrator import GIVE_UP, WAIT, Orchestrator
from misstep.episodes.suite import Suite
from misstep.features.aids.base import AidContext
from misstep.features.aids.registry import NEED_EXAMPLES, chosen_aids
from misstep.features.tool_examples import ToolExamples, examples_for
from misstep.features.unfamiliar.options import tool_changes
from misstep.features.unfamiliar.tools import RealNames, UnfamiliarTools


async def wrap_handle(orchestrator: Orchestrator, suite: Suite, episode: Episode) -> EpisodeHandle:
    task, settings = orchestrator.task, orchestrator.settings
    aids = chosen_aids(settings)
    recipe = tool_changes(settings) if task.tags.get(FAMILIARITY_TAG) == UNFAMILIAR else None
    wanted = (recipe and recipe.examples) or any(aid in NEED_EXAMPLES for aid in aids)
    began = time.monotonic()
    examples = await examples_for(task, suite, settings.seed) if wanted else ToolExamples({})
    orchestrator.lost_seconds += time.monotonic() - began  # it is not the agent's time
    front: EpisodeHandle = orchestrator
    kit = AidContext(
        orchestrator.config.models, examples.calls, examples.results, lambda spec: spec, []
    )
    if recipe:
        tools = suite.source.tools.values()
        disguised = UnfamiliarTools(orchestrator, recipe, tools, examples.calls, (WAIT, GIVE_UP))
        episode.details["unfamiliar"] = disguised.called
        kit = replace(
            kit,
            examples=disguised.examples,
            results=lambda shown: examples.results(disguised.real(shown)),
            full_docs=disguised.full_docs,
        )
        front = RealNames(disguised) if agent_traits(settings.agent).sees_plan else disguised
    for aid in aids:
        front, episode.details["aids"] = aid(front, kit), kit.log
    return front
