"""Running a user's synchronous code so that it can hang without stalling other episodes.

Waking a thread costs more than a typical tool does. So the calls that come up in one turn of the
event loop go to a spare thread together, and the loop blocks for a moment while they run. A call
that outlasts the moment keeps that thread, and those behind it get another.
"""

import asyncio
import ctypes
import inspect
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from misstep.worlds.working_folder import FolderGuard

T = TypeVar("T")

MOMENT = 0.002


class _Abandoned(BaseException):
    """Raised inside a call whose episode is over, so that a busy loop does not spin for ever."""


class _Job:
    __slots__ = ("error", "finished", "function", "over", "result", "worker")

    def __init__(self, function: Callable[[], Any], over: asyncio.Future[None]) -> None:
        self.function, self.over = function, over
        self.result: Any = None
        self.error: BaseException | None = None
        self.finished = False
        self.worker: _Worker | None = None  # set once it has outlasted the moment

    def settle(self) -> None:
        if not self.over.done():
            self.over.set_result(None)


class _Batch:
    def __init__(self, jobs: list[_Job]) -> None:
        # The first job is never taken back, so that a busy machine still makes progress.
        self.first, self.queue = jobs[:1], deque(jobs[1:])
        self.done = threading.Lock()
        self.done.acquire()
        self.wake: Callable[[], object] | None = None

    def drain(self) -> Iterator[_Job]:
        """Take the jobs that have not begun. Two threads may do so at once."""
        while True:
            try:
                job = self.queue.popleft()
            except IndexError:
                return
            yield job


class _Worker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="misstep-tool", daemon=True)  # a hung tool must not block exit
        self.batch: _Batch | None = None
        self.ready = threading.Lock()
        self.ready.acquire()
        self.start()

    def run(self) -> None:
        with suppress(_Abandoned):
            while self.ready.acquire() and (batch := self.batch):
                for job in chain(batch.first, batch.drain()):
                    try:
                        job.result = job.function()
                    except BaseException as error:
                        job.error = error
                    job.finished = True
                batch.done.release()
                if batch.wake:
                    with suppress(RuntimeError):  # its loop has closed
                        batch.wake()

    def abandon(self) -> None:
        self.batch = None
        ident = ctypes.c_ulong(self.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(_Abandoned))
        with suppress(RuntimeError):
            self.ready.release()


_spare: list[_Worker] = []
_due: dict[asyncio.AbstractEventLoop, list[_Job]] = {}


def _take_worker() -> _Worker:
    with suppress(IndexError):
        while not (worker := _spare.pop()).is_alive():  # threads do not survive a fork
            pass
        return worker
    return _Worker()


def _submit(job: _Job, loop: asyncio.AbstractEventLoop) -> None:
    if (jobs := _due.get(loop)) is None:
        jobs = _due[loop] = []
        loop.call_soon(_run_due, loop)
    jobs.append(job)


def _run_due(loop: asyncio.AbstractEventLoop) -> None:
    jobs = [job for job in _due.pop(loop) if not job.over.cancelled()]
    batch, worker = _Batch(jobs), _take_worker()
    worker.batch = batch
    worker.ready.release()
    if batch.done.acquire(timeout=MOMENT):
        _conclude(jobs, batch, worker)
        return
    waiting = list(batch.drain())
    begun = [job for job in jobs if job not in waiting]
    for job in waiting:
        _submit(job, loop)
    for job in begun:
        if job.finished:
            job.settle()
        else:
            job.worker = worker
    batch.wake = partial(loop.call_soon_threadsafe, _conclude, begun, batch, worker)
    if batch.done.acquire(blocking=False):  # it ended before it could see `wake`
        _conclude(begun, batch, worker)


def _conclude(jobs: list[_Job], batch: _Batch, worker: _Worker) -> None:
    for job in jobs:
        job.worker = None
        job.settle()
    if worker.batch is batch:  # neither abandoned nor handed back already
        worker.batch = None
        _spare.append(worker)


async def in_thread(function: Callable[[], T]) -> T:
    loop = asyncio.get_running_loop()
    job = _Job(function, loop.create_future())
    _submit(job, loop)
    try:
        await job.over
    except asyncio.CancelledError:
        if job.worker and not job.finished:
            job.worker.abandon()
        raise
    if isinstance(job.error, StopIteration):  # a coroutine may not raise it
        raise RuntimeError("StopIteration").with_traceback(job.error.__traceback__)
    if job.error is not None:
        raise job.error
    result: T = job.result
    return result


async def invoke(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Call a user's function, sync or async. A change of the working folder ends with the call."""
    with closing(FolderGuard()) as guard:  # closed here too, since a thread may hang for ever
        if inspect.iscoroutinefunction(function):
            return await guard.wait_for(function(*args, **keywords))
        result = await in_thread(partial(guard.call, partial(function, *args, **keywords)))
        return await guard.wait_for(result) if inspect.iscoroutine(result) else result


async def invoke_hook(hook: Callable[[], Any]) -> Any:
    """Call a user's hook, sync or async. It may choose the working folder for its episode."""
    result = hook() if inspect.iscoroutinefunction(hook) else await in_thread(hook)
    return await result if inspect.iscoroutine(result) else result


def is_cancellation(error: BaseException) -> bool:
    """Whether the running task is being cancelled. A user's code may also just raise the error."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0
