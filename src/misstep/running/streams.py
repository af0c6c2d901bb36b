"""A stdout and a stderr that outlast their readers, so that `| head` changes no result."""

import errno
import io
import os
import select
import stat
import sys
import threading
from typing import Any, TextIO

from misstep.core.errors import InputError

# The reader has gone: a closed pipe, a closed socket, and Windows' word for either.
_UNREAD = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL)


class _Output(io.FileIO):
    """After a failed write it drops the rest. Only losing a result that is wanted is an error."""

    is_dropped = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.is_dropped = True
            _drop(self.fileno())
            if self.fileno() == 1 and error.errno not in _UNREAD:
                raise InputError(f"cannot write to stdout: {error.strerror}") from None
            return len(data)


def guard_streams() -> None:
    """Replace the process's stdout and stderr, for good."""
    sys.stdout = sys.__stdout__ = _guarded(1, sys.__stdout__)  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = _guarded(2, sys.__stderr__)  # type: ignore[misc]
    if hasattr(select, "poll") and stat.S_ISFIFO(os.fstat(2).st_mode):
        threading.Thread(target=_drop_when_closed, args=[os.dup(2)], daemon=True).start()


def is_unread(stream: TextIO) -> bool:
    """Whether what is written to the stream is being dropped."""
    raw = getattr(stream.buffer, "raw", None)
    return isinstance(raw, _Output) and raw.is_dropped


def _guarded(descriptor: int, old: io.TextIOWrapper | None) -> io.TextIOWrapper:
    if old is None:  # it was closed before the process began
        _drop(descriptor)
    elif sys.platform == "win32" and old.isatty():  # a console is no file
        return old
    return io.TextIOWrapper(
        io.BufferedWriter(_Output(descriptor, "w", closefd=False)),
        encoding=old.encoding if old else None,
        errors="backslashreplace",
        line_buffering=bool(old and (old.line_buffering or old.write_through)),
    )


def _drop_when_closed(pipe: int) -> None:
    """Programs that tools start inherit stderr, and would die of writing to a closed pipe."""
    watch = select.poll()
    watch.register(pipe, 0)  # errors are reported unasked
    watch.poll()
    for descriptor in (1, 2):
        if os.path.sameopenfile(descriptor, pipe):
            _drop(descriptor)


def _drop(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
