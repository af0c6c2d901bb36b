"""`maze`: generated tasks whose tool graphs have detours, to test recovery from faults."""

from misstep.core.settings import Settings
from misstep.episodes.suite import Family, Suite


def _load(_name: str, settings: Settings) -> Suite:
    from misstep.suites.maze.suite import Maze  # listing the suites must not load the generator

    return Maze(settings)


FAMILY = Family({"maze": "Generated tasks with alternative routes; run it with --faults."}, _load)
