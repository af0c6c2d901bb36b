"""A run's use of the reader: the questions, their cost, and why it was not used."""

from collections import Counter
from collections.abc import Iterable

from misstep.core.summary import ReaderUse, Row
from misstep.core.values import counted


class ReaderAggregator:
    """Adds up what a run's episodes asked of the reader.

    The cost is a total. Few episodes need the reader, so a mean over those would mislead.
    """

    def __init__(self) -> None:
        self._used: dict[str, None] = {}
        self._questions = 0
        self._cost: float | None = 0.0
        self._missed = Counter[str]()  # episodes that it was not used on, by model
        self._first_problems: dict[str, str] = {}

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if not (use := row.scores.reader):
                continue
            if use.questions or use.cost:
                self._used[use.model] = None
                self._questions += use.questions
                self._cost = (
                    None if self._cost is None or use.cost is None else self._cost + use.cost
                )
            if problem := row.scores.reader_problem:
                self._missed[use.model] += 1
                self._first_problems.setdefault(use.model, problem)

    def total(self) -> ReaderUse | None:
        return ReaderUse(", ".join(self._used), self._questions, self._cost) if self._used else None

    def notes(self) -> list[str]:
        """Return a note for each reader that was needed and not used."""
        return [
            f"{model} was not used as the reader for {counted(episodes, 'episode')}: "
            f"{self._first_problems[model]}"
            for model, episodes in self._missed.items()
        ]
