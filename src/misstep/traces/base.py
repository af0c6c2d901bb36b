"""The types of a trace reader and of an exporter, and the `misstep.marks` that exports carry."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
from msgspec import Struct

from misstep.core.errors import InputError, unknown
from misstep.core.faults import FAULT_KINDS
from misstep.core.records import (
    NO_FAULT,
    Call,
    Episode,
    Event,
    Fault,
    Message,
    Wait,
    calls_in,
    messages_in,
)
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import Json, shorten
from misstep.core.world import Tools
from misstep.episodes.suite import Fingerprint, Suite
from misstep.traces.gaps import add_gap, gaps_of

MARKS_KEY = "misstep.marks"


class ReadContext(NamedTuple):
    """Where the record that a reader is given came from.

    `path`, `line` and `error` are public. The other fields are for built-in benchmarks' readers.
    """

    path: Path
    line: int
    settings: Settings
    suite: Suite | None  # from --suite
    load_suite: Callable[[str], Suite]  # by name, once in a run, with --data and -o applied

    def error(self, problem: object) -> InputError:
        """Return an error about this record, which names its file and line."""
        return InputError(f"{self.path}, line {self.line}: {problem}")


class Trace(Struct, kw_only=True):
    """One episode that a reader has read.

    An empty `episode.task` is named after the file. Metrics named `recorded.…` survive grading.
    `episode`, `model` and `tools` are public. The other fields are for built-in readers.
    """

    episode: Episode
    model: str | None = None  # the agent's model, if the record names it; it gives the price
    tools: Tools = {}  # those that the record says were on offer, by name
    # The reference to grade against, if the format brings its own.
    suite: Suite | None = None
    task: Task | None = None
    replay: bool = True  # false if the calls already hold their changes to the state


class RecordPlace(NamedTuple):
    """Where a record lies, and the name that its episode takes if it has none."""

    path: Path
    line: int
    name: str
    gaps: tuple[str, ...] = ()  # the lines of its file that could not be read


class PooledRecord(NamedTuple):
    """A record that a `Pool` put together, as its reader takes it."""

    data: Json
    place: RecordPlace


class Pool(Protocol):
    """Gathers a format's records from every file, and regroups them once all are in."""

    def add(self, data: Json, place: RecordPlace) -> None: ...

    def records(self) -> Iterator[PooledRecord | InputError]: ...

    def close(self) -> None: ...


class TraceReader(NamedTuple):
    """A trace format that `misstep grade` can read.

    Misstep parses each file, and gives `detect` each record: a whole JSON document, or one line of
    JSON Lines. If that returns true, `read` gets the record and a `ReadContext`, and yields a
    `Trace` for each episode in it. To reject the record, `read` raises ValueError. To reject one
    episode and go on, it yields `context.error(problem)`.

        def read(record, context):
            events = [
                Message(actor="user", text=record["question"]),
                Message(actor="agent", text=record["reply"], turn=1),
            ]
            yield Trace(episode=Episode(task=record["id"], events=events))

        READER = TraceReader("Acme's logs", lambda record: "acme_version" in record, read)

    `description`, `detect` and `read` are public. The other fields are for built-in readers.
    """

    description: str  # shown in the list of known formats
    detect: Callable[[Json], bool]
    read: Callable[[Json, ReadContext], Iterable[Trace | InputError]]
    # For a format that spans a folder: its one file to read, if this folder is in that format.
    entry_file: Callable[[Path], Path | None] | None = None
    # Whether a record is only a piece of a trace. A file's pieces are read as one list.
    is_piece: Callable[[Json], bool] | None = None
    # For a format whose episodes span records and files. `read` then gets the pool's records.
    pool: Callable[[], Pool] | None = None
    # Whether a record goes to the pool. `read` gets any other at once.
    is_pooled: Callable[[Json], bool] = bool
    # Whether all the lines after a file's first piece are pieces too, whatever they hold.
    owns_file: bool = False
    # The reference that a stored episode carries in its details, given the suite to grade on.
    reference: Callable[[Episode, Suite], tuple[Suite, Task]] | None = None


class NoSuite(InputError):
    """The run is of traces that were graded against no suite."""


class ExportedRun(NamedTuple):
    """The run that an `Exporter` is given. The exporter yields the bytes for stdout.

    Example:
        def export_task_ids(run):
            for episode in run.episodes:
                yield encode(episode.task)
    """

    name: str  # the suite's
    settings: Settings
    episodes: Iterable[Episode]
    load_suite: Callable[[], Suite]  # as it is now; raises InputError if it is gone, or NoSuite
    tasks: Callable[[], Mapping[str, Fingerprint]] = dict  # as they were in the run
    path: str = "RUN"  # of its file, for a command that a message suggests


Exporter = Callable[[ExportedRun], Iterator[bytes]]


# Marks


class EpisodeMarks(Struct, omit_defaults=True):
    """What grading needs and other tools' formats have no place for: faults, waits and the ending.

    An export carries these under `misstep.marks`, so that it grades the same when it is read back.
    A place counts the agent's calls and the user's messages, which every format keeps.
    """

    faults: str = NO_FAULT
    stop: str = "finished"
    error: str | None = None
    errored: bool = False
    gave_up: bool = False
    injected: dict[int, Fault] = {}  # by the call's place, from 1
    times: dict[int, float] = {}
    unseen: dict[int, list[Call | Wait]] = {}  # waits and the user's calls, after that place
    gaps: list[str] = []


def marks_of(episode: Episode) -> EpisodeMarks | None:
    """Return the episode's marks, or None if there is nothing to mark."""
    marks = EpisodeMarks(episode.faults, episode.stop, episode.run_error, gaps=gaps_of(episode))
    marks.errored = episode.outcome == "errored" and not episode.grading_failed
    place = 0
    for event in episode.events:
        place += _has_place(event)
        if isinstance(event, Message):
            marks.gave_up |= event.gave_up
        elif isinstance(event, Wait) or event.actor == "user":
            marks.unseen.setdefault(place, []).append(event)
        else:
            if event.fault:
                marks.injected[place] = event.fault
            if event.time:
                marks.times[place] = event.time
    return None if marks == EpisodeMarks() else marks


def restore_marks(episode: Episode, data: Json) -> None:
    """Put exported marks back into an episode. Raises ValueError if they are malformed."""
    if data is None:
        return
    try:
        marks = msgspec.convert(data, EpisodeMarks, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(f"{MARKS_KEY}: {error}") from None
    episode.faults, episode.stop, episode.error = marks.faults, marks.stop, marks.error
    for gap in marks.gaps:
        add_gap(episode, gap)
    if marks.errored:
        episode.outcome = "errored"
    said = [message for _, message in messages_in(episode.events, "agent")]
    if marks.gave_up and said:
        said[-1].gave_up = True
    episode.events = _apply_marks(episode.events, marks)
    check_faults(episode)


def check_faults(episode: Episode) -> None:
    """Raise ValueError if a call has a kind of fault that grading does not know."""
    for _, call in calls_in(episode.events):
        if call.fault and call.fault.kind not in FAULT_KINDS:
            raise ValueError(unknown("fault kind", shorten(call.fault.kind), FAULT_KINDS))


def _apply_marks(events: list[Event], marks: EpisodeMarks) -> list[Event]:
    """Return the events with faults, times, waits and the user's calls put back.

    A wait goes straight after its place; the user's calls go just before the next one.
    """
    waits: dict[int, list[Event]] = defaultdict(list)
    users_calls: dict[int, list[Event]] = defaultdict(list)
    for place, unseen in marks.unseen.items():
        for hidden in unseen:
            (waits if isinstance(hidden, Wait) else users_calls)[place].append(hidden)
    place, marked = 0, list(waits[0])
    for event in events:
        if not _has_place(event):
            marked.append(event)
            continue
        marked += [*users_calls.pop(place, ()), event, *waits[place + 1]]
        place += 1
        if isinstance(event, Call):
            event.fault, event.time = marks.injected.get(place), marks.times.get(place, 0.0)
    return marked + [call for calls in users_calls.values() for call in calls]


def _has_place(event: Event) -> bool:
    if isinstance(event, Message):
        return event.actor == "user" and not event.aside
    return isinstance(event, Call) and event.actor == "agent"
