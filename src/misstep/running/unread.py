"""Telling the user about the records that an import could not read."""

from collections.abc import Iterator

from misstep.core.errors import InputError
from misstep.core.values import counted
from misstep.running.progress import Progress
from misstep.traces.files import NOT_JSON
from misstep.traces.readers import Intake, UnknownFormat

MOST_NOTES = 10
MOST_WARNINGS = 1000


class Unread:
    """Warnings wait for the first sound trace, so that a foreign file gets a single error."""

    def __init__(self, intake: Intake, progress: Progress) -> None:
        self.intake, self.progress = intake, progress
        self._count = 0
        self._problems: list[str] = []
        self._met_unknown_format = False
        self._warning = False

    def add(self, error: InputError) -> None:
        self._count += 1
        self._met_unknown_format |= isinstance(error, UnknownFormat)
        if self._count <= MOST_WARNINGS:
            self._problems.append(str(error))
            if self._warning:
                self.progress.warn(f"Not read: {error}")

    def start_warning(self) -> None:
        self._warning = True
        for problem in self._problems:
            self.progress.warn(f"Not read: {problem}")

    def finish_warning(self) -> None:
        if self._met_unknown_format:
            self.progress.warn(self.intake.known_formats)

    def notes(self) -> Iterator[str]:
        yield from (f"Not read: {problem}" for problem in self._problems[:MOST_NOTES])
        if self._count > MOST_NOTES:
            yield f"Not read: {counted(self._count - MOST_NOTES, 'more record')}."
        if skipped := self.intake.skipped:
            files = counted(len(skipped), "file")
            yield f"{files} in no known format left out (first: {skipped[0]})."

    def refusal(self) -> InputError:
        """For input in which nothing could be read."""
        causes = "\n".join(self._problems[:3]) or "the input holds no traces"
        if self._met_unknown_format or not self._problems or NOT_JSON in causes:
            causes += f"\n{self.intake.known_formats}"
        return InputError(f"nothing to grade: {causes}")
