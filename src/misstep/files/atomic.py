"""Writing a file whole or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from misstep.core.errors import InputError


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """A file that replaces the target if all goes well, and is otherwise removed.

    The target keeps its mode, and a link keeps pointing at it. Raises `OSError`.
    """
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        yield target
        return
    target = Path(os.path.realpath(target))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as folder:
        draft = Path(folder, target.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        draft.replace(target)


def write_file(target: Path, data: bytes) -> None:
    """Replace a file's content, or raise `InputError` and leave it as it was."""
    try:
        with draft_of(target) as draft:
            draft.write_bytes(data)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None


def append_lines(target: Path, lines: bytes, header: bytes = b"") -> None:
    """Add lines to a log, or raise `OSError` and leave it as it was. A new log gets the header."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("a+b", buffering=0) as file:
        size = file.tell()
        file.seek(max(size - 1, 0))
        lead = {b"": header, b"\n": b""}.get(file.read(1), b"\n")  # a crash may have torn a line
        rest = lead + lines
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            if not size:
                target.resolve().unlink()
            raise
