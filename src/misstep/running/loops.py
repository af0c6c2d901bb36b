"""The event loop that jobs run on."""

import asyncio
import inspect
import os
import signal
import sys
import threading
import traceback
from collections.abc import Coroutine
from contextlib import chdir, nullcontext
from importlib.util import find_spec
from types import FrameType
from typing import Any, TypeVar

from misstep.running.signals import handling

T = TypeVar("T")

MAX_BLOCKED_SECONDS = 0.5  # after a stop signal


def new_loop() -> asyncio.AbstractEventLoop:
    """uvloop, which is faster, unless a user's code might apply nest_asyncio, which refuses it."""
    if any(map(find_spec, ("nest_asyncio", "nest_asyncio2"))) or not find_spec("uvloop"):
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def run_to_end(job: Coroutine[Any, Any, T]) -> T:
    """Run a job. A stop signal cancels it, and takes its usual effect once it has cleaned up."""
    with chdir(os.curdir), asyncio.Runner(loop_factory=new_loop) as runner:
        task = runner.get_loop().create_task(job)
        stop = _Stop(task)
        is_main = threading.current_thread() is threading.main_thread()
        with handling(stop.on_signal) if is_main else nullcontext():
            stop.wait()
    if stop.cause is None:
        return task.result()
    if stop.number:
        signal.raise_signal(stop.number)
    raise stop.cause


class _Stop:
    """Cancels a job once, whatever asks it to stop, so that nothing cuts its clean-up short."""

    def __init__(self, task: asyncio.Task[Any]) -> None:
        self.task, self.loop = task, task.get_loop()
        self.cause: BaseException | None = None
        self.number: int | None = None  # of the first signal
        self._noticed = threading.Event()  # the loop has turned since that signal
        self._is_blocked = self._is_forced = False

    def wait(self) -> None:
        """Run the loop until the job ends, or until a second Ctrl-C."""
        while not (self.task.done() or self._is_forced):
            try:
                self.loop.run_until_complete(self.task)
            except BaseException as error:
                if not (self.task.done() or _is_a_tasks_exit(error)):
                    self._cancel(error)
        self._noticed.set()
        if self.task.done() and not self.task.cancelled():
            self.task.exception()  # or asyncio would log one that the stop replaces

    def on_signal(self, number: int, _frame: FrameType | None) -> None:
        if self.number is None:
            self.number = number
            self._cancel(KeyboardInterrupt())
            self.loop.call_soon_threadsafe(self._noticed.set)
            threading.Thread(target=self._unblock, args=[number], daemon=True).start()
        elif self._is_blocked:
            self._is_blocked = False
            if not isinstance(sys.exception(), KeyboardInterrupt):  # or it is cleaning up already
                raise KeyboardInterrupt
        elif number == signal.SIGINT:
            self._is_forced = True
            raise KeyboardInterrupt

    def _cancel(self, cause: BaseException) -> None:
        self._is_forced |= not isinstance(cause, KeyboardInterrupt | SystemExit)
        if self.cause is None:
            self.cause = cause
            self.task.cancel()

    def _unblock(self, number: int) -> None:
        """Interrupt code that holds the loop, such as an agent's synchronous request."""
        while hasattr(signal, "pthread_kill") and not self._noticed.wait(MAX_BLOCKED_SECONDS):
            self._is_blocked = True
            signal.pthread_kill(threading.main_thread().ident or 0, number)


def _is_a_tasks_exit(error: BaseException) -> bool:
    """Whether a task called `sys.exit`, which asyncio lets stop the whole loop.

    Whoever awaits that task gets the exception too, so the loop only has to go on.
    """
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    in_task = any(frame.f_code.co_flags & inspect.CO_COROUTINE for frame in frames)
    return isinstance(error, SystemExit) and in_task
