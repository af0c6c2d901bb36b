"""Putting back the working folder, which all episodes share, after a user's code changes it."""

import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


class FolderGuard:
    """Guards one call. The folder is put back once no guarded call is running.

    Any sooner, and a call that is at work in a scratch folder would go on among the user's files.
    """

    _lock = threading.Lock()
    _running: "set[FolderGuard]" = set()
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
        before = _here() if self._only_agents_run() else None
        self._open()
        try:
            return await work
        finally:
            self.close()
            if self._only_agents_run():  # an async tool runs inside its agent's step
                _go(before)

    def _only_agents_run(self) -> bool:
        with self._lock:
            return all(guard.is_agents for guard in self._running)

    def _open(self) -> None:
        with self._lock:
            if not self._running:
                FolderGuard._home = _here()
            self._running.add(self)

    def close(self) -> None:
        with self._lock:
            if self in self._running:
                self._running.remove(self)
                if not self._running:
                    _go(self._home)


class AgentFolder:
    """A Python agent's own working folder, which holds whenever its coroutine runs.

    While it waits the others get theirs back, unless episodes run one at a time.
    """

    def __init__(self, is_alone: bool) -> None:
        self._is_alone, self._guard = is_alone, FolderGuard(is_agents=True)
        self._home = _here() if is_alone else None
        self._own: str | None = None

    def step(self, resume: Callable[[], T]) -> T:
        """Run the agent up to its next wait."""
        return resume() if self._is_alone else self._guard.call(lambda: self._in_own(resume))

    def _in_own(self, resume: Callable[[], T]) -> T:
        _go(self._own)
        before = _here()
        try:
            return resume()
        finally:
            if (after := _here()) != before:
                self._own = after

    def close(self) -> None:
        _go(self._home)


def _here() -> str | None:
    """The working folder, unless it has been deleted."""
    try:
        return os.getcwd()  # noqa: PTH109 (a Path takes several times as long, at every call)
    except OSError:
        return None


def _go(folder: str | None) -> None:
    if folder:
        with suppress(OSError):
            os.chdir(folder)
