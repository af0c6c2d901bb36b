"""The contract for formats: what `misstep grade` reads, and what `misstep export` writes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from misstep.core.errors import InputError
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import Json
from misstep.core.world import Tools
from misstep.episodes.suite import Fingerprint, Suite

# The key in an episode's details for where it came from: its format, file and line.
IMPORTED = "imported"
IMPORTED_AGENT = "imported"  # in the settings of a run that no agent of ours played


class Origin(NamedTuple):
    """Where a document came from, and what the user asked for."""

    path: Path
    line: int
    settings: Settings
    suite: Suite | None  # from --suite
    load_suite: Callable[[str], Suite]  # by name, once in a run, with --data and -o applied

    def broken(self, problem: object) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {problem}")


class Trace(Struct, kw_only=True):
    """One imported episode. A format that brings its own reference gives the suite and the task.

    An empty `episode.task` is named after the file. Metrics named `recorded.…` survive grading.
    """

    episode: Episode
    suite: Suite | None = None
    task: Task | None = None
    model: str | None = None  # who played it, if the format says
    tools: Tools = {}  # those that the trace says were on offer
    replay: bool = True  # false if the calls already hold their changes to the state


class Reader(NamedTuple):
    """An entry in `misstep.readers`. A broken record among good ones is yielded as an error."""

    about: str
    detect: Callable[[Json], bool]  # given a whole JSON document, or one line of JSON Lines
    read: Callable[[Json, Origin], Iterable[Trace | InputError]]
    # For a format that spans a folder: its one file to read, if this folder is in that format.
    entry_file: Callable[[Path], Path | None] | None = None
    # Whether a document is only a piece of a trace. A file's pieces are read as one list.
    is_piece: Callable[[Json], bool] | None = None
    # The reference that a stored episode carries in its details, given the suite to grade on.
    reference: Callable[[Episode, Suite], tuple[Suite, Task]] | None = None


class NoSuite(InputError):
    """The run is of traces that were graded against no suite."""


class Export(NamedTuple):
    """What an exporter is given."""

    name: str  # the suite's
    settings: Settings
    episodes: Iterable[Episode]
    load_suite: Callable[[], Suite]  # as it is now; raises InputError if it is gone, or NoSuite
    tasks: Callable[[], Mapping[str, Fingerprint]] = dict  # as they were in the run


# An entry in `misstep.exporters`. It yields the bytes for stdout.
Exporter = Callable[[Export], Iterator[bytes]]
