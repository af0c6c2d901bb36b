"""Reading GTA-Workflow's eval packs: what an outside agent delivered, with the trees."""

from collections.abc import Iterable

from misstep.core.errors import InputError
from misstep.core.records import Episode
from misstep.core.tasks import Task
from misstep.core.values import Json
from misstep.episodes.suite import Suite
from misstep.traces.formats import Origin, Reader, Trace


def _detect(document: Json) -> bool:
    if not isinstance(document, dict) or not isinstance(tasks := document.get("tasks"), list):
        return False
    return any(isinstance(task, dict) and "full_tree" in task for task in tasks)


def _read(document: Json, origin: Origin) -> Iterable[Trace | InputError]:
    from misstep.benchmarks.gta.packs import read_pack

    return read_pack(document, origin)


def _reference(episode: Episode, suite: Suite) -> tuple[Suite, Task]:
    from misstep.benchmarks.gta.packs import stored_task

    return suite, stored_task(episode)


READER = Reader("GTA-Workflow eval packs", _detect, _read, reference=_reference)
