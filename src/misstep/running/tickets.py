"""Which episodes a run is made of."""

from misstep.core.settings import Settings
from misstep.core.tasks import Ticket


def tickets_for(ids: list[str], settings: Settings) -> list[Ticket]:
    """Every task's first trial comes before any second, so that a run cut short is still broad."""
    return [Ticket(task, trial) for trial in range(settings.trials) for task in ids]
