"""From files and folders to traces, in whatever format each record turns out to be."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from misstep import plugins
from misstep.core.errors import InputError, describe
from misstep.core.values import Json, counted
from misstep.traces import adk, atif, chats, episodes, inspect_logs, tau_bench
from misstep.traces.archives import archive_documents
from misstep.traces.files import Document, begins_with, documents, items_of, too_much, values_in
from misstep.traces.formats import IMPORTED, Origin, Reader, Trace
from misstep.traces.spans import assembly

# The first that detects a record reads it, so the loosest comes last.
BUILT_IN = {
    "misstep": episodes.READER,
    tau_bench.NAME: tau_bench.READER,
    "atif": atif.READER,
    "inspect": inspect_logs.READER,
    adk.NAME: adk.READER,
    "spans": assembly.READER,
    "chat": chats.READER,
}

SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz", ".eval")
MOST_BROKEN_IN_A_ROW = 1000
_ZIP = b"PK\x03\x04"
_WRONG_SHAPE = (TypeError, LookupError, AttributeError)

Found = Trace | InputError


class UnknownFormat(InputError):
    """A record that no reader detects."""


def all_readers(warn: Callable[[str], None]) -> dict[str, Reader]:
    """Plug-ins first, since their formats often wrap a plain conversation."""
    found = {}
    for name in plugins.names("readers"):
        try:
            found[name] = plugins.find("readers", name)
        except Exception as error:
            warn(f"Warning: {name} files cannot be read: {error}")
    return {name: reader for name, reader in found.items() if reader} | BUILT_IN


class Intake:
    """Reads paths, yielding each trace and an error for each broken record."""

    def __init__(self, readers: dict[str, Reader], origin: Origin) -> None:
        self.readers, self.origin = readers, origin
        self.skipped: list[Path] = []  # files in folders that hold no traces

    @property
    def known_formats(self) -> str:
        listed = (f"\n  {name}: {reader.about}" for name, reader in self.readers.items())
        return f"The known formats are:{''.join(listed)}"

    def read(self, path: Path) -> Iterator[Found]:
        if not path.is_dir():
            yield from self._file(path, _bare(path.name))
            return
        for file in self._files_in(path):
            found = self._file(file, _bare(file.relative_to(path).as_posix()))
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

    def _file(self, path: Path, name: str) -> Iterator[Found]:
        streak = 0
        source = archive_documents(path) if begins_with(path, _ZIP) else documents(path)
        for found in self._records(source, path, name):
            yield found
            streak = streak + 1 if isinstance(found, InputError) else 0
            if streak == MOST_BROKEN_IN_A_ROW:
                yield InputError(f"{path}: given up after {counted(streak, 'broken record')}")
                return

    def _records(
        self, source: Iterable[Document | InputError], path: Path, name: str
    ) -> Iterator[Found]:
        pieces: dict[str, Document] = {}
        size = values = 0
        for document in source:
            if isinstance(document, InputError):
                yield document
            elif not (kind := self._piece_kind(document)):
                yield from self._document(document, path, name)
            else:
                size, values = size + len(document.text), values + values_in(document.text)
                if excess := too_much(size, values):
                    yield InputError(f"{path}, line {document.line}: {excess}; split the file")
                    return
                whole = pieces.setdefault(kind, Document([], document.line, alone=True))
                whole.data.append(document.data)
        for kind, whole in pieces.items():
            yield from self._read(kind, whole, path, name)

    def _piece_kind(self, document: Document) -> str | None:
        if document.alone:
            return None
        readers = self.readers.items()
        return next((kind for kind, r in readers if _holds(r.is_piece, document.data)), None)

    def _document(self, document: Document, path: Path, name: str) -> Iterator[Found]:
        data = document.data
        if kind := self._detect(data):
            yield from self._read(kind, document, path, name)
        elif isinstance(data, list) and any(map(self._detect, data[:20])):
            title = _title(document, name)
            for number, item in enumerate(items_of(document), 1):
                yield from self._document(item._replace(alone=True), path, f"{title}:{number}")
        else:
            yield UnknownFormat(f"{path}, line {document.line}: this is in no known format")

    def _detect(self, data: Json) -> str | None:
        return next((kind for kind, r in self.readers.items() if _holds(r.detect, data)), None)

    def _read(self, kind: str, document: Document, path: Path, name: str) -> Iterator[Found]:
        origin = self.origin._replace(path=path, line=document.line)
        place = {"format": kind, "file": str(path), "line": document.line}
        try:
            for found in self.readers[kind].read(document.data, origin):
                if isinstance(found, Trace):
                    episode = found.episode
                    episode.task = episode.task or _title(document, name)
                    replay = found.replay and found.task is None
                    episode.details.setdefault(IMPORTED, {**place, "replay": replay})
                yield found
        except InputError as error:
            yield error if str(path) in str(error) else origin.broken(error)
        except ValueError as error:
            yield origin.broken(error)
        except (*_WRONG_SHAPE, ArithmeticError, RecursionError) as error:
            yield origin.broken(f"this is not a well-formed {kind} record ({describe(error)})")


def _holds(test: Callable[[Json], bool] | None, data: Json) -> bool:
    try:
        return test is not None and test(data)
    except _WRONG_SHAPE:
        return False


def _title(document: Document, file_name: str) -> str:
    return file_name if document.alone else f"{file_name}:{document.line}"


def _bare(name: str) -> str:
    for suffix in reversed(SUFFIXES):
        name = name.removesuffix(suffix) or name
    return name
