"""Which episodes a run is made of."""

from misstep.core.faults import parse_conditions
from misstep.core.settings import Settings
from misstep.core.tasks import Ticket
from misstep.episodes.faulting import wants_hint


def tickets_for(ids: list[str], settings: Settings) -> list[Ticket]:
    """Every task's first trial comes before any second, so that a run cut short is still broad."""
    conditions = parse_conditions(settings.faults)
    wants_hint(settings)  # a bad value is refused before the run file is made
    trials = range(settings.trials)
    return [Ticket(task, n, faults) for n in trials for task in ids for faults in conditions]
