"""What stands between the agent and its scene: unfamiliar tools first, and then its aids."""

import time
from dataclasses import replace

from misstep.agents.aids.aid import Kit
from misstep.agents.aids.switches import NEED_EXAMPLES, chosen_aids
from misstep.agents.disguised import Disguised, Fluent
from misstep.agents.stage import Stage
from misstep.core.records import Episode
from misstep.episodes import twins
from misstep.episodes.controls import GIVE_UP, WAIT
from misstep.episodes.examples import Examples, examples_for
from misstep.episodes.scene import Scene
from misstep.episodes.suite import Suite
from misstep.worlds.unfamiliar.recipe import recipe_of


async def stage_for(scene: Scene, suite: Suite, episode: Episode) -> Stage:
    task, settings = scene.task, scene.settings
    aids = chosen_aids(settings)
    recipe = recipe_of(settings) if task.tags.get(twins.TAG) == twins.UNFAMILIAR else None
    wanted = (recipe and recipe.examples) or any(aid in NEED_EXAMPLES for aid in aids)
    began = time.monotonic()
    examples = await examples_for(task, suite, settings.seed) if wanted else Examples({})
    scene.lost_seconds += time.monotonic() - began  # it is not the agent's time
    front: Stage = scene
    kit = Kit(scene.setup.models, examples.calls, examples.results, lambda spec: spec, [])
    if recipe:
        tools = suite.source.tools.values()
        disguised = Disguised(scene, recipe, tools, examples.calls, (WAIT, GIVE_UP))
        episode.details["unfamiliar"] = disguised.called
        kit = replace(
            kit,
            examples=disguised.examples,
            results=lambda shown: examples.results(disguised.real(shown)),
            manual=disguised.manual,
        )
        front = Fluent(disguised) if settings.agent == "reference" else disguised
    for aid in aids:
        front, episode.details["aids"] = aid(front, kit), kit.log
    return front
