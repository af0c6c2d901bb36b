"""Calling a user's function so that it can neither stall other episodes nor move their working
directory.
"""

import asyncio
import ctypes
import inspect
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from typing import Any, TypeVar

T = TypeVar("T")

MAX_BLOCK_SECONDS = 0.002


class _Abandoned(BaseException):
    """Raised inside a call whose episode is over, so that a busy loop does not spin for ever."""


class _ThreadJob:
    __slots__ = ("error", "finished", "function", "over", "result", "worker")

    def __init__(self, function: Callable[[], Any], over: asyncio.Future[None]) -> None:
        self.function, self.over = function, over
        self.result: Any = None
        self.error: BaseException | None = None
        self.finished = False
        self.worker: _WorkerThread | None = None  # set once it has outlasted the moment

    def settle(self) -> None:
        if not self.over.done():
            self.over.set_result(None)


class _JobBatch:
    def __init__(self, jobs: list[_ThreadJob]) -> None:
        # The first job is never taken back, so that a busy machine still makes progress.
        self.first, self.queue = jobs[:1], deque(jobs[1:])
        self.done = threading.Lock()
        self.done.acquire()
        self.wake: Callable[[], object] | None = None

    def drain(self) -> Iterator[_ThreadJob]:
        """Take the jobs that have not begun. Two threads may do so at once."""
        while True:
            try:
                job = self.queue.popleft()
            except IndexError:
                return
            yield job


class _WorkerThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="misstep-tool", daemon=True)  # a hung tool must not block exit
        self.batch: _JobBatch | None = None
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


_idle_workers: list[_WorkerThread] = []
_pending_jobs: dict[asyncio.AbstractEventLoop, list[_ThreadJob]] = {}


def _take_worker() -> _WorkerThread:
    with suppress(IndexError):
        while not (worker := _idle_workers.pop()).is_alive():  # threads do not survive a fork
            pass
        return worker
    return _WorkerThread()


def _submit(job: _ThreadJob, loop: asyncio.AbstractEventLoop) -> None:
    if (jobs := _pending_jobs.get(loop)) is None:
        jobs = _pending_jobs[loop] = []
        loop.call_soon(_run_pending, loop)
    jobs.append(job)


def _run_pending(loop: asyncio.AbstractEventLoop) -> None:
    jobs = [job for job in _pending_jobs.pop(loop) if not job.over.cancelled()]
    batch, worker = _JobBatch(jobs), _take_worker()
    worker.batch = batch
    worker.ready.release()
    if batch.done.acquire(timeout=MAX_BLOCK_SECONDS):
        _finish_batch(jobs, batch, worker)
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
    batch.wake = partial(loop.call_soon_threadsafe, _finish_batch, begun, batch, worker)
    if batch.done.acquire(blocking=False):  # it ended before it could see `wake`
        _finish_batch(begun, batch, worker)


def _finish_batch(jobs: list[_ThreadJob], batch: _JobBatch, worker: _WorkerThread) -> None:
    for job in jobs:
        job.worker = None
        job.settle()
    if worker.batch is batch:  # neither abandoned nor handed back already
        worker.batch = None
        _idle_workers.append(worker)


async def run_in_thread(function: Callable[[], T]) -> T:
    loop = asyncio.get_running_loop()
    job = _ThreadJob(function, loop.create_future())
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


async def call_user_function(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Call a user's function, sync or async. A change of the working folder ends with the call."""
    with closing(DirectoryGuard()) as guard:  # closed here too, since a thread may hang for ever
        if inspect.iscoroutinefunction(function):
            return await guard.wait_for(function(*args, **keywords))
        result = await run_in_thread(partial(guard.call, partial(function, *args, **keywords)))
        return await guard.wait_for(result) if inspect.iscoroutine(result) else result


async def call_hook(hook: Callable[[], Any]) -> Any:
    """Call a user's hook, sync or async. It may choose the working folder for its episode."""
    result = hook() if inspect.iscoroutinefunction(hook) else await run_in_thread(hook)
    return await result if inspect.iscoroutine(result) else result


def is_cancellation(error: BaseException) -> bool:
    """Whether the running task is being cancelled. A user's code may also just raise the error."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0


class DirectoryGuard:
    """Guards one call. The folder is put back once no guarded call is running.

    Any sooner, and a call that is at work in a scratch folder would go on among the user's files.
    """

    _lock = threading.Lock()
    _running: "set[DirectoryGuard]" = set()
    _home: str | None = None

    def __init__(self, *, is_agents: bool = False) -> None:
        self.is_agents = is_agents

    def call(self, function: Callable[[], T]) -> T:
        self._open()
        try:
            return function()
        finally:
            self.close()

    async def wait_for(self, work: Awaitable[T]) -> T:
        before = _current_directory() if self._only_agents_run() else None
        self._open()
        try:
            return await work
        finally:
            self.close()
            if self._only_agents_run():  # an async tool runs inside its agent's step
                _change_directory(before)

    def _only_agents_run(self) -> bool:
        with self._lock:
            return all(guard.is_agents for guard in self._running)

    def _open(self) -> None:
        with self._lock:
            if not self._running:
                DirectoryGuard._home = _current_directory()
            self._running.add(self)

    def close(self) -> None:
        with self._lock:
            if self in self._running:
                self._running.remove(self)
                if not self._running:
                    _change_directory(self._home)


class AgentDirectory:
    """A Python agent's own working folder, which holds whenever its coroutine runs.

    While it waits the others get theirs back, unless episodes run one at a time.
    """

    def __init__(self, is_alone: bool) -> None:
        self._is_alone, self._guard = is_alone, DirectoryGuard(is_agents=True)
        self._home = _current_directory() if is_alone else None
        self._own: str | None = None

    def step(self, resume: Callable[[], T]) -> T:
        """Run the agent up to its next wait."""
        return resume() if self._is_alone else self._guard.call(lambda: self._in_own(resume))

    def _in_own(self, resume: Callable[[], T]) -> T:
        _change_directory(self._own)
        before = _current_directory()
        try:
            return resume()
        finally:
            if (after := _current_directory()) != before:
                self._own = after

    def close(self) -> None:
        _change_directory(self._home)


def _current_directory() -> str | None:
    """The working folder, unless it has been deleted."""
    try:
        return os.getcwd()  # noqa: PTH109 (a Path takes several times as long, at every call)
    except OSError:
        return None


def _change_directory(folder: str | None) -> None:
    if folder:
        with suppress(OSError):
            os.chdir(folder)
