"""How a job tells its caller what is going on."""

from collections.abc import Sequence
from pathlib import Path

from misstep.core.records import Episode


class Progress:
    """Hears everything and shows nothing. The command line subclasses it."""

    path: Path | None = None
    others: Sequence[Path] = ()  # where one command makes several runs

    def start(self, path: Path, total: int | None) -> None:
        self.path = path

    def advance(self, episode: Episode) -> None:
        return

    def warn(self, message: str) -> None:
        return
