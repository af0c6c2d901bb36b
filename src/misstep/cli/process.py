"""Running a command as a whole process, whose exit status can be trusted.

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

from misstep.cli.status import BAD_INPUT, INCOMPLETE, INTERRUPTED, SIGNALLED
from misstep.core.errors import InputError, describe
from misstep.running.signals import Interrupter, handling
from misstep.running.streams import guard_streams

MAX_EXIT_SECONDS = 5  # that Python's exit may wait for a child, or for a thread that waits for one


def run_as_process(command: Callable[[], int], complain: Callable[[str], None]) -> int:
    """Run the command and give the status to exit with."""
    guard_streams()
    _soften_exit()
    interrupter = Interrupter()
    try:
        with handling(interrupter):
            status = command()
            sys.stdout.flush()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BaseException as error:
        with suppress(ValueError):  # the user's code has closed stderr
            complain(f"Error: {_explained(error)}")
        status = BAD_INPUT if isinstance(error, InputError) else INCOMPLETE
    with suppress(InputError, ValueError):  # or Python would try, and exit with 120
        sys.stdout.flush()
    return SIGNALLED + interrupter.first if status == INTERRUPTED and interrupter.first else status


@contextmanager
def ending_descendants() -> Iterator[None]:
    """End every process started from here on at the exit, after the user's `atexit` handlers."""
    import asyncio

    from misstep.worlds.processes import Descendants

    descendants = Descendants()

    @atexit.register
    def end() -> None:
        with handling(lambda *_: None):
            asyncio.run(descendants.end())

    try:
        yield
    finally:
        descendants.kill_after(MAX_EXIT_SECONDS)


def _explained(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, InputError | OSError):  # such as a full disk
        return str(error)
    if not isinstance(error, Exception):
        return f"the command was cut short by {describe(error)}"
    trace = "".join(traceback.format_exception(error)).rstrip()
    return f"the command ended on an error that Misstep did not expect.\n{trace}"


def _soften_exit() -> None:
    """Make `os._exit` act as `sys.exit` does, except in a forked child. It holds in `atexit`."""
    real, pid = os._exit, os.getpid()

    def soft_exit(status: int) -> NoReturn:
        if os.getpid() != pid:
            real(status)
        raise SystemExit(status)

    os._exit = soft_exit
