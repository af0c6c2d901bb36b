"""Which episodes a run is made of."""

from misstep.core.errors import InputError, unknown
from misstep.core.faults import parse_conditions
from misstep.core.settings import Settings
from misstep.core.tasks import SOLO_TWIN, UNFAMILIAR_TWIN, Ticket
from misstep.episodes.suite import Fingerprint, Suite
from misstep.episodes.twins import with_twins


def chosen_tasks(suite: Suite, settings: Settings) -> dict[str, Fingerprint]:
    known = suite.fingerprints
    for task in settings.task:
        if task not in known:
            raise InputError(f"{suite.name}: {unknown('task', task, known)}")
    wanted = {*settings.task, *(task + SOLO_TWIN for task in settings.task)}
    ids = [task for task in known if not wanted or task in wanted][: settings.limit]
    if not ids:
        raise InputError(f"{suite.name} has no tasks, so there is nothing to measure")
    return with_twins({task: known[task] for task in ids}, settings)


def without_twins(ids: list[str]) -> list[str]:
    """The ids as the suite knows them."""
    return list(dict.fromkeys(task.removesuffix(UNFAMILIAR_TWIN) for task in ids))


def tickets_for(ids: list[str], settings: Settings) -> list[Ticket]:
    """Every task's first trial comes before any second, so that a run cut short is still broad."""
    conditions, trials = parse_conditions(settings.faults), range(settings.trials)
    return [Ticket(task, n, faults) for n in trials for task in ids for faults in conditions]
