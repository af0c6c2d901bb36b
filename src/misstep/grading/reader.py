"""The reader: the model that answers the questions of meaning which facts and rules leave open."""

import asyncio
from collections.abc import Iterable
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

from misstep.core.chat import AssistantMessage, ModelRequest, Models, Role
from misstep.core.errors import EpisodeError
from misstep.core.records import Usage
from misstep.core.settings import Settings
from misstep.grading.judge import ask_judge
from misstep.text.questions import KnownCase, Question, Readings

R = TypeVar("R")

# The built-in test. Each module of questions gives a few cases.
KNOWN_CASES: tuple[KnownCase, ...] = ()


class Reader:
    """A run's reader. It is started and tested only when a first question needs it."""

    def __init__(self, settings: Settings) -> None:
        self.name = settings.reader
        self.problem = None if self.name else "there is no reader"  # why it is not used
        self._is_tested = False
        self._testing = asyncio.Lock()

    async def answer(
        self, questions: Iterable[Question[Any]], readings: Readings, models: Models
    ) -> list[Usage]:
        """Add the replies to `readings`, and return what they took. Without a reader, add none."""
        counted = _CountedReader(models)
        async with self._testing:
            if not (self.problem or self._is_tested):
                self.problem, self._is_tested = await self._test(counted), True
        for question in () if self.problem else questions:
            if question.key not in readings.replies:
                try:
                    readings.replies[question.key] = await _ask(question, counted)
                except EpisodeError:
                    break
        return counted.usage

    async def _test(self, models: Models) -> str | None:
        """Return why the model may not be the reader, or None if it gets every known case right."""
        for question, is_right in KNOWN_CASES:
            try:
                if not is_right(await _ask(question, models)):
                    return f"{self.name} failed the reader's built-in test"
            except EpisodeError as error:
                return f"{self.name} failed the reader's built-in test: {error}"
        return None


_readers: WeakKeyDictionary[Models, Reader] = WeakKeyDictionary()


def reader_for(settings: Settings, models: Models) -> Reader:
    """Return the reader of the run that these models belong to."""
    if models not in _readers:
        _readers[models] = Reader(settings)
    return _readers[models]


async def _ask(question: Question[R], models: Models) -> R:
    instructions, material = question.instructions, question.material()
    return await ask_judge(
        models, instructions, material, question.reply_type, accept=question.accepts
    )


class _CountedReader:
    """Stands in for the run's models: it gives the reader for any role, and keeps its usage."""

    def __init__(self, models: Models) -> None:
        self.models, self.usage = models, list[Usage]()

    async def get(self, role: Role) -> Self:
        return self

    async def complete(self, request: ModelRequest) -> AssistantMessage:
        reply = await (await self.models.get("reader")).complete(request)
        self.usage.append(reply.usage)
        return reply
