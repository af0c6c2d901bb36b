"""With `-o unfamiliar`, each task has a twin: the same task, played with its tools in disguise."""

from collections.abc import Mapping

from msgspec.structs import replace

from misstep.core.settings import Settings
from misstep.core.tasks import UNFAMILIAR_TWIN, Task
from misstep.episodes.suite import Fingerprint, Suite
from misstep.worlds.unfamiliar.recipe import recipe_of

TAG, KNOWN, UNFAMILIAR = "familiarity", "known", "unfamiliar"


def with_twins(tasks: Mapping[str, Fingerprint], settings: Settings) -> dict[str, Fingerprint]:
    recipe = recipe_of(settings)
    ends = ("", UNFAMILIAR_TWIN) if recipe and not recipe.alone else ("",)
    return {name + end: fingerprint for name, fingerprint in tasks.items() for end in ends}


def task_of(suite: Suite, name: str, settings: Settings) -> Task:
    """The task for a ticket. A twin keeps the task's own id, and so its seeds and faults."""
    if (recipe := recipe_of(settings)) is None:
        return suite.task(name)
    task = suite.task(name.removesuffix(UNFAMILIAR_TWIN))
    disguised = recipe.alone or name.endswith(UNFAMILIAR_TWIN)
    return replace(task, tags={**task.tags, TAG: UNFAMILIAR if disguised else KNOWN})
