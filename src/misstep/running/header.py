"""What a run file says of the run as a whole."""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from misstep.core.headers import storable
from misstep.core.records import MAX_FIGURE
from misstep.core.settings import Settings
from misstep.core.values import digest
from misstep.episodes.suite import Fingerprint


class Header(msgspec.Struct, kw_only=True):
    suite: str  # its name
    source: str | None  # what to load it from; None if there is nothing to resume
    graded_against: str | None = None  # for imported episodes, the source of their suite
    fingerprint: str = ""  # of the whole suite
    shared: dict[str, str] = {}  # of each part that all its tasks share
    settings: Settings = msgspec.field(default_factory=Settings)
    folder: str = ""  # where the run began, which relative paths in the settings start from
    planned: int = 0
    created: str = ""
    version: str = ""  # of Misstep
    spent: float = 0.0  # US dollars, including what unfinished episodes cost
    stopped: str | None = None  # why the run ended early
    notes: list[str] = []
    tools: dict[str, bool] = {}  # the agent's, each with whether it writes
    rivals: int = 0  # how many others it ran against, if it could be stopped early
    code: dict[str, str] = {}  # a digest of each file of the agent's, and of the suite's helpers
    absent: list[str] = []  # tasks of the suite that it was graded against, and has no episode of
    label: str = ""  # what sets it apart from those, beside its model and agent

    def __post_init__(self) -> None:
        if not 0 <= self.spent <= MAX_FIGURE:  # an old release took a server at its word
            self.spent = 0.0

    def take_notes(self, notes: Sequence[str]) -> bool:
        """Add an episode's notes, and say whether any was new."""
        new = [note for note in notes if note not in self.notes]
        self.notes += new
        return bool(new)

    def storable(self) -> "Header":
        """A copy without the credentials that were written out in request headers."""
        names = ("header", "user_header", "judge_header")
        headers: dict[str, Any] = {
            n: tuple(map(storable, getattr(self.settings, n))) for n in names
        }
        return msgspec.structs.replace(self, settings=dataclasses.replace(self.settings, **headers))

    @property
    def home(self) -> Path:
        """Where relative paths in the settings start from, if the run has not left this machine."""
        return Path(self.folder) if Path(self.folder).is_dir() else Path()


def new_header(
    suite: str, source: str | None, settings: Settings, tasks: Mapping[str, Fingerprint]
) -> Header:
    return Header(
        suite=suite,
        source=source,
        fingerprint=digest(dict(tasks)),
        settings=settings,
        folder=str(Path.cwd()),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        version=metadata.version("misstep"),
    )
