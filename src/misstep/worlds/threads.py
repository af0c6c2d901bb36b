"""Running a user's synchronous code so that it can hang without stalling other episodes.

An executor costs more than a typical tool does. Here the event loop hands the call to a spare
thread and blocks for a moment; only a call that outlasts the moment goes through a future.
"""

import asyncio
import ctypes
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

MOMENT = 0.002


class _Abandoned(BaseException):
    """Raised inside a call whose episode is over, so that a busy loop does not spin for ever."""


class _Job:
    __slots__ = ("done", "error", "function", "result", "wake")

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.result: Any = None
        self.error: BaseException | None = None
        self.wake: Callable[[], object] | None = None
        self.done = threading.Lock()
        self.done.acquire()


class _Worker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="misstep-tool", daemon=True)  # a hung tool must not block exit
        self.job: _Job | None = None
        self.ready = threading.Lock()
        self.ready.acquire()
        self.start()

    def run(self) -> None:
        with suppress(_Abandoned):
            while self.ready.acquire() and (job := self.job):
                try:
                    job.result = job.function()
                except BaseException as error:
                    job.error = error
                job.done.release()
                if job.wake:
                    with suppress(RuntimeError):  # its loop has closed
                        job.wake()

    def abandon(self) -> None:
        self.job = None
        ident = ctypes.c_ulong(self.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(_Abandoned))
        with suppress(RuntimeError):
            self.ready.release()


_spare: list[_Worker] = []


def _take_worker() -> _Worker:
    with suppress(IndexError):
        while not (worker := _spare.pop()).is_alive():  # threads do not survive a fork
            pass
        return worker
    return _Worker()


async def in_thread(function: Callable[[], T]) -> T:
    job, worker = _Job(function), _take_worker()
    worker.job = job
    worker.ready.release()
    if not job.done.acquire(timeout=MOMENT):
        finished = asyncio.Event()
        job.wake = partial(asyncio.get_running_loop().call_soon_threadsafe, finished.set)
        try:
            if not job.done.acquire(blocking=False):
                await finished.wait()
        except asyncio.CancelledError:
            worker.abandon()
            raise
    _spare.append(worker)
    if isinstance(job.error, StopIteration):  # a coroutine may not raise it
        raise RuntimeError("StopIteration").with_traceback(job.error.__traceback__)
    if job.error is not None:
        raise job.error
    result: T = job.result
    return result


async def invoke(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Call a user's function, sync or async."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **keywords)
    result = await in_thread(partial(function, *args, **keywords))
    return await result if inspect.iscoroutine(result) else result
