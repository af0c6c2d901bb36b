"""`workflows`: open requests carried out over several mock systems.

- `services` are the tools.
- `scenarios` has the families of tasks, by area. Each is written with the pieces in `scenario`.
- `free_text` tests what an agent wrote.
- `suite` turns the families into tasks.
"""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from misstep.core.errors import InputError
from misstep.core.options import Options
from misstep.core.settings import Settings
from misstep.core.tables import Axis, Measure, TableSpec
from misstep.episodes.suite import Suite, SuiteProvider

MAX_LATENCY = 20  # seconds; with more, a check on the logs could outlast the lull in them

# The keys of `scenarios.SCENARIOS`, named here so that options are checked without loading them.
FamilyName = Literal[
    "report",
    "ops",
    "restaurants",
    "sales",
    "meeting",
    "disk",
    "refund",
    "provision",
    "camping",
    "expenses",
    "tracking",
    "feeds",
    "restock",
]


class WorkflowsOptions(Options, frozen=True):
    """The `-o` keys of `workflows`."""

    families: Annotated[
        tuple[FamilyName, ...], Meta(description="The families of tasks to run.")
    ] = get_args(FamilyName)
    latency: Annotated[
        int, Meta(ge=0, le=MAX_LATENCY, description="Seconds of virtual time that each call takes.")
    ] = 0

    def __post_init__(self) -> None:
        if not self.families:
            raise InputError("-o families needs at least one family")


def _load(_name: str, settings: Settings) -> Suite:
    # Imported here, so that listing the suites does not load the mock services.
    from misstep.suites.workflows.suite import WorkflowsSuite

    return WorkflowsSuite(settings)


_TABLE = TableSpec(
    "workflows",
    "workflows",
    (
        Measure("success", "Success"),
        Measure("subtask_completion", "Sub-tasks"),
        Measure("robustness", "Robustness", needs="--faults"),
        Measure("generalisation_drop", "Generalisation drop", needs="-o unfamiliar=all"),
    ),
    down=(Axis("area", total="all"),),
)

PROVIDER = SuiteProvider(
    {"workflows": "Office, operations and analysis jobs over several systems."},
    _load,
    options=WorkflowsOptions,
    tables=(_TABLE,),
)
