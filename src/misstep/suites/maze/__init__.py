"""`maze`: generated tasks whose tool graphs have detours, to test recovery from faults.

- `catalogue` reads the tools, and the types of their values, from `domains/`.
- `graph` draws one task's part of a topic's tools, and writes its reference plan.
- `suite` gives each graph its values and its words, and runs the tools.
"""

from misstep.core.settings import Settings
from misstep.episodes.suite import Suite, SuiteProvider


def _load(_name: str, settings: Settings) -> Suite:
    from misstep.suites.maze.suite import (
        MazeSuite,  # listing the suites must not load the generator
    )

    return MazeSuite(settings)


PROVIDER = SuiteProvider(
    {"maze": "Generated tasks with alternative routes; run it with --faults."}, _load
)
