"""`workflows`: open requests carried out over several mock systems.

- `services` are the tools.
- `scenarios` has the families of tasks, by area. Each is written with the pieces in `scenario`.
- `suite` turns the families into tasks.
"""

from misstep.core.settings import Settings
from misstep.episodes.suite import Suite, SuiteProvider


def _load(_name: str, settings: Settings) -> Suite:
    from misstep.suites.workflows.suite import (
        WorkflowsSuite,  # listing suites must not load the mocks
    )

    return WorkflowsSuite(settings)


PROVIDER = SuiteProvider(
    {"workflows": "Office, operations and analysis jobs over several systems."}, _load
)
