"""Loading traces from files and folders, with the first reader that detects each record.

To add a format, write a `TraceReader` in a module of this package, and list it in `READERS`.
`base.py` has an example. Another package registers its reader under the entry-point group
`misstep.readers`.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from misstep.core.errors import InputError, describe_exception
from misstep.core.plugins import Registry
from misstep.core.records import Episode
from misstep.core.values import Json, counted
from misstep.files.json_files import (
    JsonDocument,
    begins_with,
    count_values,
    exceeded_limit,
    items_of,
    read_documents,
)
from misstep.traces import (
    adk,
    agentdojo,
    atif,
    chat,
    inspect_ai,
    langfuse,
    langsmith,
    mlflow,
    tau_bench,
)
from misstep.traces.base import Pool, ReadContext, RecordPlace, Trace, TraceReader, check_faults
from misstep.traces.gaps import add_gap
from misstep.traces.inspect_ai import archive_documents
from misstep.traces.json_access import MAX_COUNT
from misstep.traces.logs import claude_code, codex, swe_agent
from misstep.traces.otel import protobuf
from misstep.traces.otel import reader as otel
from misstep.traces.otel.collected import collected_documents, is_collected

SUFFIXES = (".traj", ".json", ".jsonl", ".ndjson", *protobuf.SUFFIXES, ".gz", ".eval")
MAX_BROKEN_IN_A_ROW = 1000
_ZIP = b"PK\x03\x04"
_WRONG_SHAPE = (TypeError, LookupError, AttributeError)

TraceOrError = Trace | InputError


class UnknownFormat(InputError):
    """A record that no reader detects."""


class _ImportDetails(msgspec.Struct):
    """The keys of `details.imported` that grading reads."""

    format: str = ""
    model: str = ""
    results_from_replay: list[int] = []
    errors_from_replay: list[int] = []
    gaps: list[str] = []


def _is_episode(data: Json) -> bool:
    return isinstance(data, dict) and "task" in data and isinstance(data.get("events"), list)


def _read_episode(data: Json, context: ReadContext) -> Iterator[Trace]:
    """Read a line of Misstep's own JSON Lines export."""
    episode = msgspec.convert(data, Episode)
    msgspec.convert(episode.origin, _ImportDetails)
    check_faults(episode)
    if not 0 <= episode.trial <= MAX_COUNT:
        raise ValueError(f"its trial must be from 0 to {MAX_COUNT}")
    steps = (episode.misstep.event, episode.misstep.effect or 0) if episode.misstep else ()
    if not all(0 <= step < max(1, len(episode.events)) for step in steps):
        raise ValueError("its misstep is at an event that it does not have")
    # One written by hand, with no outcome, holds no changes to the state either.
    yield Trace(episode=episode, replay="outcome" not in data)


_EPISODE_READER = TraceReader("Misstep's own export", _is_episode, _read_episode)

# The first that detects a record reads it, so the loosest comes last.
READERS: Registry[TraceReader] = Registry(
    "readers",
    {
        "gta": "misstep.benchmarks.gta:READER",
        "tau2": "misstep.benchmarks.tau2:READER",
        "toolmaze": "misstep.benchmarks.toolmaze:READER",
        "traject": "misstep.benchmarks.traject:READER",
        "vakra": "misstep.benchmarks.vakra:READER",
        "misstep": _EPISODE_READER,
        tau_bench.NAME: tau_bench.READER,
        agentdojo.NAME: agentdojo.READER,
        "atif": atif.READER,
        "inspect": inspect_ai.READER,
        adk.NAME: adk.READER,
        "langsmith": langsmith.READER,
        "langfuse": langfuse.READER,
        "mlflow": mlflow.READER,
        "spans": otel.READER,
        "claude-code": claude_code.READER,
        "codex": codex.READER,
        "swe-agent": swe_agent.READER,
        "mini-swe-agent": swe_agent.MINI_READER,
        "chat": chat.READER,
    },
    TraceReader,
)


def all_readers(warn: Callable[[str], None]) -> dict[str, TraceReader]:
    """Return the readers in the order in which they are tried.

    Plug-ins come first, since their formats often wrap a plain conversation.
    """
    found = {}
    for name in READERS.names():
        try:
            found[name] = READERS.find(name)
        except Exception as error:
            warn(f"Warning: {name} files cannot be read: {error}")
    return {name: reader for name, reader in found.items() if reader}


class TraceLoader:
    """Reads files and folders, yielding each trace and an error for each broken record."""

    def __init__(self, readers: dict[str, TraceReader], context: ReadContext) -> None:
        self.readers, self.context = readers, context
        self.skipped: list[Path] = []  # files in folders that hold no traces
        self._pools: dict[str, Pool] = {}

    @property
    def known_formats(self) -> str:
        """The list of formats, for the message about a file that is in none."""
        listed = (f"\n  {name}: {reader.description}" for name, reader in self.readers.items())
        return f"The known formats are:{''.join(listed)}"

    def read(self, *paths: Path) -> Iterator[TraceOrError]:
        """Yield the traces of these files and folders. Those that may span files come last."""
        try:
            for path in paths:
                yield from self._path(path)
            for kind, pool in self._pools.items():
                for record in pool.records():
                    if isinstance(record, InputError):
                        yield record
                    else:
                        yield from self._read(kind, *record, is_pooled=True)
        finally:
            while self._pools:
                self._pools.popitem()[1].close()

    def _path(self, path: Path) -> Iterator[TraceOrError]:
        if not path.is_dir():
            yield from self._file(path, _without_suffixes(path.name))
            return
        for file in self._files_in(path):
            found = self._file(file, _without_suffixes(file.relative_to(path).as_posix()))
            head = next(found, None)
            if isinstance(head, UnknownFormat) and file.suffix == ".json":
                self.skipped.append(file)
            elif head is not None:
                yield head
                yield from found

    def _files_in(self, folder: Path) -> Iterator[Path]:
        for reader in self.readers.values():
            if reader.entry_file and (entry := reader.entry_file(folder)):
                yield entry
                return
        for path in sorted(p for p in folder.iterdir() if not p.name.startswith(".")):
            if path.is_dir() and not path.is_symlink():
                yield from self._files_in(path)
            elif path.is_file() and path.suffix.lower() in SUFFIXES:
                yield path

    def _file(self, path: Path, name: str) -> Iterator[TraceOrError]:
        streak = 0
        for found in self._records(_documents(path), path, name):
            yield found
            streak = streak + 1 if isinstance(found, InputError) else 0
            if streak == MAX_BROKEN_IN_A_ROW:
                yield InputError(f"{path}: given up after {counted(streak, 'broken record')}")
                return

    def _records(
        self, source: Iterable[JsonDocument | InputError], path: Path, name: str
    ) -> Iterator[TraceOrError]:
        pieces: dict[str, JsonDocument] = {}
        size = values = unread = 0
        for document in source:
            if isinstance(document, InputError):
                unread += 1
                yield document
            elif not (kind := self._piece_kind(document, pieces)):
                for found in self._document(document, path, name):
                    unread += isinstance(found, UnknownFormat)
                    yield found
            else:
                size, values = size + len(document.text), values + count_values(document.text)
                if excess := exceeded_limit(size, values):
                    yield InputError(f"{path}, line {document.line}: {excess}; split the file")
                    return
                whole = pieces.setdefault(kind, JsonDocument([], document.line, alone=True))
                whole.data.append(document.data)
        for kind, whole in pieces.items():
            # A file of spans holds many traces, whose reader sees for itself what each one lacks.
            is_damaged = unread and self.readers[kind] is not otel.READER
            gaps = (
                (f"{counted(unread, 'line')} of its file could not be read",) if is_damaged else ()
            )
            yield from self._read(kind, whole.data, RecordPlace(path, whole.line, name, gaps))

    def _piece_kind(self, document: JsonDocument, begun: Iterable[str]) -> str | None:
        if document.alone:
            return None
        owner = next((kind for kind in begun if self.readers[kind].owns_file), None)
        if owner and isinstance(document.data, dict):
            return owner
        readers = self.readers.items()
        return next((kind for kind, r in readers if _passes(r.is_piece, document.data)), None)

    def _document(self, document: JsonDocument, path: Path, name: str) -> Iterator[TraceOrError]:
        data = document.data
        if kind := self._detect(data):
            place = RecordPlace(path, document.line, _default_task_id(document, name))
            yield from self._read(kind, data, place)
        elif isinstance(data, list) and any(map(self._detect, data[:20])):
            title = _default_task_id(document, name)
            for number, item in enumerate(items_of(document), 1):
                yield from self._document(item._replace(alone=True), path, f"{title}:{number}")
        else:
            yield UnknownFormat(f"{path}, line {document.line}: this is in no known format")

    def _detect(self, data: Json) -> str | None:
        return next((kind for kind, r in self.readers.items() if _passes(r.detect, data)), None)

    def _read(
        self, kind: str, data: Json, place: RecordPlace, is_pooled: bool = False
    ) -> Iterator[TraceOrError]:
        reader, path = self.readers[kind], place.path
        context = self.context._replace(path=path, line=place.line)
        origin = {"format": kind, "file": str(path), "line": place.line}
        try:
            if reader.pool and not is_pooled and reader.is_pooled(data):
                if kind not in self._pools:
                    self._pools[kind] = reader.pool()
                self._pools[kind].add(data, place)
                return
            for found in reader.read(data, context):
                if isinstance(found, Trace):
                    episode = found.episode
                    episode.task = episode.task or place.name
                    replay = found.replay and found.task is None
                    episode.mark_imported({**origin, "replay": replay})
                    for gap in place.gaps:
                        add_gap(episode, gap)
                yield found
        except InputError as error:
            yield error if str(path) in str(error) else context.error(error)
        except ValueError as error:
            yield context.error(error)
        except (*_WRONG_SHAPE, ArithmeticError, RecursionError) as error:
            yield context.error(
                f"this is not a well-formed {kind} record ({describe_exception(error)})"
            )


def _documents(path: Path) -> Iterable[JsonDocument | InputError]:
    if begins_with(path, _ZIP):
        return archive_documents(path)
    if is_collected(path):
        return collected_documents(path)
    return protobuf.protobuf_documents(path) if protobuf.is_protobuf(path) else read_documents(path)


def _passes(test: Callable[[Json], bool] | None, data: Json) -> bool:
    try:
        return test is not None and test(data)
    except _WRONG_SHAPE:
        return False


def _default_task_id(document: JsonDocument, file_name: str) -> str:
    return file_name if document.alone else f"{file_name}:{document.line}"


def _without_suffixes(name: str) -> str:
    for suffix in reversed(SUFFIXES):
        name = name.removesuffix(suffix) or name
    return name
