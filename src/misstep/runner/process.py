"""Stop signals and standard streams, for a process that must end cleanly.

Every stop signal is treated as Ctrl-C is. Stdout and stderr outlast their readers, so that `| head`
changes no result. `misstep --help` loads this module, so it imports little.
"""

import errno
import io
import os
import select
import signal
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, TextIO

from misstep.core.errors import InputError

STOP_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
)

# The reader has gone: a closed pipe, a closed socket, and Windows' word for either.
_READER_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL)


class InterruptHandler:
    """A handler that raises `KeyboardInterrupt`, and remembers the first signal."""

    first: int | None = None

    def __call__(self, number: int, _frame: FrameType | None) -> None:
        is_repeat, self.first = self.first is not None, self.first or number
        if number == signal.SIGINT or not is_repeat:  # `timeout` and shells send theirs twice
            raise KeyboardInterrupt


def is_unclaimed(handler: object) -> bool:
    """Return whether a signal is neither ignored, as under `nohup`, nor the host program's."""
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    return handler in defaults or isinstance(handler, InterruptHandler)


@contextmanager
def handle_stop_signals(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Give the unclaimed stop signals to a handler. Only the main thread may do so."""
    numbers = [number for number in STOP_SIGNALS if is_unclaimed(signal.getsignal(number))]
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


class _DroppingOutput(io.FileIO):
    """A stream that drops the rest after a failed write. Only a lost result is an error."""

    is_dropped = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.is_dropped = True
            _redirect_to_null(self.fileno())
            if self.fileno() == 1 and error.errno not in _READER_GONE:
                raise InputError(f"cannot write to stdout: {error.strerror}") from None
            return len(data)


def guard_streams() -> None:
    """Replace stdout and stderr, for good, with streams that survive a closed pipe."""
    sys.stdout = sys.__stdout__ = _guarded_stream(1, sys.__stdout__)  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = _guarded_stream(2, sys.__stderr__)  # type: ignore[misc]
    if hasattr(select, "poll") and stat.S_ISFIFO(os.fstat(2).st_mode):
        threading.Thread(target=_drop_when_closed, args=[os.dup(2)], daemon=True).start()


def is_output_dropped(stream: TextIO) -> bool:
    """Return whether what is written to the stream is being dropped."""
    raw = getattr(stream.buffer, "raw", None)
    return isinstance(raw, _DroppingOutput) and raw.is_dropped


def _guarded_stream(descriptor: int, old: io.TextIOWrapper | None) -> io.TextIOWrapper:
    if old is None:  # it was closed before the process began
        _redirect_to_null(descriptor)
    elif sys.platform == "win32" and old.isatty():  # a console is no file
        return old
    return io.TextIOWrapper(
        io.BufferedWriter(_DroppingOutput(descriptor, "w", closefd=False)),
        encoding=old.encoding if old else None,
        errors="backslashreplace",
        line_buffering=bool(old and (old.line_buffering or old.write_through)),
    )


def _drop_when_closed(pipe: int) -> None:
    """Redirect stderr once its reader has gone, or tools' programs would die writing to it."""
    watch = select.poll()
    watch.register(pipe, 0)  # errors are reported unasked
    watch.poll()
    for descriptor in (1, 2):
        if os.path.sameopenfile(descriptor, pipe):
            _redirect_to_null(descriptor)


def _redirect_to_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
