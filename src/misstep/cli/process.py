"""Exit statuses, and running a command as a whole process so that they can be trusted.

Status 0 says that the work was done, and 1 that a gate failed. Python gives the same two for a
stray `sys.exit()` and for a crash, so neither may reach it.
"""

import atexit
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from misstep.core.errors import InputError, describe_exception
from misstep.runner.process import InterruptHandler, guard_streams, handle_stop_signals

DONE = 0
GATE_FAILED = 1
BAD_INPUT = 2
INCOMPLETE = 3
_SIGNALLED = 128  # plus the signal's number, as shells report it
INTERRUPTED = 130

MAX_EXIT_SECONDS = 5  # that Python's exit may wait for a child, or for a thread that waits for one


def run_as_process(command: Callable[[], int], print_error: Callable[[str], None]) -> int:
    """Run the command, and return the status to exit with. No exception gets past it."""
    guard_streams()
    _redirect_os_exit()
    interrupter = InterruptHandler()
    try:
        with handle_stop_signals(interrupter):
            status = command()
            sys.stdout.flush()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BaseException as error:
        with suppress(ValueError):  # the user's code has closed stderr
            print_error(f"Error: {_crash_message(error)}")
        status = BAD_INPUT if isinstance(error, InputError) else INCOMPLETE
    with suppress(InputError, ValueError):  # or Python would try, and exit with 120
        sys.stdout.flush()
    return _SIGNALLED + interrupter.first if status == INTERRUPTED and interrupter.first else status


@contextmanager
def ending_descendants() -> Iterator[None]:
    """End every process started from here on at the exit, after the user's `atexit` handlers."""
    import asyncio

    from misstep.worlds.processes import DescendantProcesses

    descendants = DescendantProcesses()

    @atexit.register
    def end() -> None:
        with handle_stop_signals(lambda *_: None):
            asyncio.run(descendants.end())

    try:
        yield
    finally:
        descendants.kill_after(MAX_EXIT_SECONDS)


def _crash_message(error: BaseException) -> str:
    """Return what to tell the user of an exception that ended the command."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, InputError | OSError):  # such as a full disk
        return str(error)
    if not isinstance(error, Exception):
        return f"the command was cut short by {describe_exception(error)}"
    trace = "".join(traceback.format_exception(error)).rstrip()
    return f"the command ended on an error that Misstep did not expect.\n{trace}"


def _redirect_os_exit() -> None:
    """Make `os._exit` act as `sys.exit` does, except in a forked child. It holds in `atexit`."""
    real, pid = os._exit, os.getpid()

    def soft_exit(status: int) -> NoReturn:
        if os.getpid() != pid:
            real(status)
        raise SystemExit(status)

    os._exit = soft_exit
