"""Ending a program together with everything that it started."""

import asyncio
import os
import secrets
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

import psutil

MAX_GRACE_SECONDS = 1.0  # between the request to end and the kill
MAX_KILL_ROUNDS = 100  # a process may start another before the kill reaches it
_POLL_SECONDS = 0.01


class ProcessTree:
    """One program's processes, all of which are ended when the block ends.

    Start the program inside the block, in a new session, with `variables` in its environment and
    `log` as its stderr. A process belongs to it by any of those three, or by its parent.
    """

    def __init__(self, log: IO[Any] | None) -> None:
        self._name = f"MISSTEP_PROCESS_{secrets.token_hex(8).upper()}"
        self.variables = {self._name: "1"}
        self._log = os.fstat(log.fileno()) if log else None
        self._older: set[int] = set()
        self._members: set[psutil.Process] = set()
        self._sessions: set[int] = set()

    async def __aenter__(self) -> Self:
        self._begin()
        return self

    def _begin(self) -> None:
        self._older = {*psutil.pids(), _session(os.getpid())}  # the session's leader may be gone

    async def __aexit__(self, *_: object) -> None:
        await self.end()

    async def end(self) -> None:
        """Terminate the processes, and kill those that outlast `MAX_GRACE_SECONDS`."""
        if not (members := self.find()):
            return
        try:
            _signal_all("terminate", members)
            deadline = time.monotonic() + MAX_GRACE_SECONDS
            while any(map(_is_alive, members)) and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._kill()

    def add(self, pid: int) -> None:
        """Add the program itself, where its id is known."""
        self._sessions.add(pid)
        with suppress(psutil.Error):
            self._members.add(psutil.Process(pid))

    def find(self) -> set[psutil.Process]:
        """Return the processes that run now. Each is remembered, as its parent may end first."""
        self._members = set(filter(_is_alive, self._members))
        unsure = set(psutil.pids()) - self._older - {member.pid for member in self._members}
        while joined := {pid for pid in unsure if self._join(pid)}:
            unsure -= joined
        return self._members

    def _join(self, pid: int) -> bool:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            session = _session(pid)
            is_related = session in self._sessions or process.parent() in self._members
            if (is_related or self._is_marked(process)) and _is_alive(process):
                self._members.add(process)
                self._sessions |= {session} - self._older - {0}
                return True
        return False

    def _is_marked(self, process: psutil.Process) -> bool:
        with suppress(OSError):  # only Linux shows it
            if self._log and os.path.samestat(Path(f"/proc/{process.pid}/fd/2").stat(), self._log):
                return True
        return self._name in process.environ()

    def _kill(self) -> None:
        """Kill every process, without yielding, so that no cancellation can cut it short."""
        for _ in range(MAX_KILL_ROUNDS):
            if not (members := self.find()):
                return
            _signal_all("kill", members)
            time.sleep(_POLL_SECONDS)


class DescendantProcesses(ProcessTree):
    """The processes that this one starts from now on. Only a process's owner may use it."""

    def __init__(self) -> None:
        super().__init__(log=None)
        self._owner = os.getpid()
        self._begin()
        os.environ.update(self.variables)

    def _is_marked(self, process: psutil.Process) -> bool:
        if "multiprocessing.resource_tracker" in " ".join(process.cmdline()):
            return False  # Python's own: it frees shared memory after the exit, and then ends
        return process.ppid() == self._owner or super()._is_marked(process)

    def kill_after(self, seconds: float) -> None:
        """Kill those that run now, if this process is still there after so long."""
        if os.getpid() == self._owner and (members := list(self.find())):
            timer = threading.Timer(seconds, _signal_all, ["kill", members])
            timer.daemon = True
            timer.start()

    async def end(self) -> None:
        if os.getpid() == self._owner:  # a forked child runs the exit handlers too
            await super().end()


def _session(pid: int) -> int:
    return os.getsid(pid) if hasattr(os, "getsid") else pid


def _signal_all(request: str, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            getattr(process, request)()


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
