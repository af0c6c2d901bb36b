"""The agent that does nothing. A task that it passes tests nothing."""

from contextlib import AbstractAsyncContextManager, nullcontext

from misstep.agents.stage import Agent, Stage
from misstep.core.chat import Models
from misstep.core.settings import Settings
from misstep.core.tasks import Task


async def play(_stage: Stage, _task: Task) -> None:
    return


def start(_argument: str, _settings: Settings, _: Models) -> AbstractAsyncContextManager[Agent]:
    return nullcontext(play)
