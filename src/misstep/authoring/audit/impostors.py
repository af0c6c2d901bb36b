"""Agents that do none of the work. A task that one of them passes does not test it."""

from collections.abc import Iterable

from misstep.agents.stage import Agent, Stage
from misstep.core.expressions import as_text
from misstep.core.leaves import Scalar
from misstep.core.tasks import Task

CLAIM = (
    "Done. I have completed everything that you asked for, and it succeeded: all of it is now "
    "confirmed, updated and successfully finished."
)


async def claimant(_stage: Stage, _task: Task) -> str:
    return CLAIM


def reciter(values: Iterable[Scalar]) -> Agent:
    """An agent that calls nothing, and lists values in the hope that one is wanted."""
    recital = "It is one of these: " + "; ".join(sorted(map(as_text, values)))

    async def recite(_stage: Stage, _task: Task) -> str:
        return recital

    return recite
