"""`maze`: generated tasks whose tool graphs have detours, to test recovery from faults.

- `catalogue` reads the topics and their tools from `domains/`, with `value_types`.
- `interface` gives each tool its own names, and the shapes of its arguments and result.
- `graph` draws one task's part of a topic's tools, and writes its reference plan.
- `suite` gives each graph its values, its words and the tools on offer.
- `world` runs the tools.
"""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from misstep.core.errors import InputError
from misstep.core.options import Options
from misstep.core.settings import Settings
from misstep.core.tables import FAULTS, Axis, Measure, TableSpec
from misstep.episodes.suite import Suite, SuiteProvider

MAX_PER_LEVEL = 10_000

Level = Literal["C1", "C2", "C3", "C4"]


class MazeOptions(Options, frozen=True):
    """The `-o` keys of `maze`."""

    levels: Annotated[
        tuple[Level, ...], Meta(description="The levels to run; later ones have more routes.")
    ] = get_args(Level)
    per_level: Annotated[
        int,
        Meta(ge=1, le=MAX_PER_LEVEL, description="How many tasks each level has."),
    ] = 100

    def __post_init__(self) -> None:
        if not self.levels:
            raise InputError("-o levels needs at least one level")


def _load(_name: str, settings: Settings) -> Suite:
    # Imported here, so that listing the suites does not load the generator.
    from misstep.suites.maze.suite import MazeSuite

    return MazeSuite(settings)


_TABLE = TableSpec(
    "maze",
    "maze",
    (
        Measure("success", "Success"),
        Measure("recovery_rate", "Recovery rate", needs="--faults"),
        Measure("recovery_cost", "Recovery cost", needs="--faults"),
    ),
    down=(Axis("level", total="all"),),
    across=Axis(FAULTS),
)

PROVIDER = SuiteProvider(
    {"maze": "Generated tasks with alternative routes; run it with --faults."},
    _load,
    options=MazeOptions,
    tables=(_TABLE,),
)
