"""The file that `misstep collect` writes: one request on each line, as OTLP JSON.

A request is acknowledged only once its whole line is on the disk. So an unfinished last line was
never acknowledged: a reader leaves it out, and the next writer cuts it off.
"""

import io
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from misstep.core.errors import InputError
from misstep.core.values import JsonObject, encode
from misstep.files.json_files import JsonDocument, begins_with, parse_lenient, read_lines

_STAMP = {"collectedBy": "misstep"}  # readers of OTLP must ignore a field that they do not know
_OPENING = encode(_STAMP)[:-1]
_PRIVATE = 0o600
_LOCK_SECONDS = 8  # an exporter gives up after 10


def line_of(request: JsonObject) -> bytes:
    """Return the line that stores a request."""
    return encode(_STAMP | request | _STAMP) + b"\n"


class CollectedFile:
    """A file to which any number of collectors add lines. It may be moved away at any time."""

    def __init__(self, path: Path) -> None:
        """Create the file, or take over one that a collector wrote. Raises `InputError`."""
        self.path = Path(os.path.realpath(path))
        try:
            self._check_is_ours()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.append(b"")
        except OSError as error:
            raise InputError(f"cannot collect into {path}: {error.strerror or error}") from None

    def append(self, line: bytes) -> None:
        """Add a line and wait until it is on the disk, or raise `OSError` and add nothing."""
        with self._locked() as file:
            size, rest = _mend_last_line(file), memoryview(line)
            try:
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
                if not size:
                    _sync_folder(self.path.parent)
            except OSError:
                file.truncate(size)
                raise

    @contextmanager
    def _locked(self) -> Iterator[io.FileIO]:
        lock = self.path.with_name(f".{self.path.name}.lock")
        with FileLock(lock, timeout=_LOCK_SECONDS, mode=_PRIVATE):
            self._check_is_ours()
            with io.FileIO(self.path, "a+", opener=_open_private) as file:
                if os.fstat(file.fileno()).st_mode & 0o077:
                    self.path.chmod(_PRIVATE)
                yield file

    def _check_is_ours(self) -> None:
        if not self.path.exists():
            return
        if not self.path.is_file():
            raise OSError("it is not a plain file")
        with self.path.open("rb") as file:
            if not _OPENING.startswith(file.read(len(_OPENING))):
                raise OSError("it holds something that misstep collect did not write; name another")


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, _PRIVATE)


def _mend_last_line(file: io.FileIO) -> int:
    """Cut off a last line that a crash tore, or end one that is whole. Return the file's size."""
    if not (size := file.seek(0, os.SEEK_END)):
        return 0
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        last = content[content.rfind(b"\n") + 1 :]
    if not last:
        return size
    try:
        parse_lenient(last)
    except ValueError:
        return file.truncate(size - len(last))
    return size + file.write(b"\n")


def _sync_folder(folder: Path) -> None:
    """Make a new file's name outlast a power cut. Windows has no such call, nor do some mounts."""
    if sys.platform != "win32":
        with suppress(OSError):
            handle = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(handle)
            finally:
                os.close(handle)


def is_collected(path: Path) -> bool:
    """Return whether `misstep collect` wrote this file."""
    return begins_with(path, _OPENING)


def collected_documents(path: Path) -> Iterator[JsonDocument | InputError]:
    """Yield each stored request, up to the one that is still being written."""
    try:
        for number, line in read_lines(path):
            is_ended = line.endswith(b"\n")
            try:
                yield JsonDocument(parse_lenient(line), number)
            except ValueError as error:
                if is_ended and line.strip():
                    yield InputError(f"{path}, line {number}: {error}")
            if not is_ended:
                return
    except InputError as error:
        yield error
