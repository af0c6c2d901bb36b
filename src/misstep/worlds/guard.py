"""The guard that keeps Misstep's own runs of a user's tools from having side effects.

A suite opens every world under its `EffectGuard`. Only the opener of an agent's episode lifts it,
so a new use of worlds is guarded without having to ask. It guards against accidents, and is no
sandbox.

Python's audit events show most of what a tool attempts. The rest has no event, so its functions are
wrapped: sending on a connection that is open already, uvloop's own I/O, SQLite's writes, and work
that is handed to another thread. Outside a guarded call, every hook passes straight on.
"""

import asyncio
import gc
import inspect
import io
import ipaddress
import logging
import os
import re
import shlex
import shutil
import socket
import sqlite3
import ssl
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar
from urllib.parse import unquote, urlsplit

from misstep.core.errors import DocumentError, UndeclaredEffect
from misstep.core.world import World
from misstep.worlds.config import expand_variables
from misstep.worlds.threads import MAX_BLOCK_SECONDS, DirectoryGuard, run_in_thread

T = TypeVar("T")

# It takes the guarded call, then the event's or the function's arguments.
_EventCheck = Callable[..., object]

MAX_WAIT_SECONDS = 2.0  # for threads and tasks that a suite's tools leave running, in all

_LOOPBACK = frozenset({"localhost", "127.0.0.1", "::1"})

_DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}

_STREAMS = frozenset({os.devnull, "/dev/stdout", "/dev/stderr", "/dev/tty"})
_SHELLS = frozenset({"sh", "bash", "dash", "zsh"})
_SHELL_SYNTAX = re.compile(r"[;&|<>`\n]|\$\(")

_temporary_paths: set[Path] = set()  # what `tempfile` has made for tools
_hosts_by_address: dict[str, set[str]] = defaultdict(set)  # the names that led to each IP address

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SQL_ROW_WRITES = frozenset({sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE})
_SQL_SCHEMA_WRITES = {sqlite3.SQLITE_ALTER_TABLE} | {
    getattr(sqlite3, f"SQLITE_{verb}_{thing}")
    for verb in ("CREATE", "DROP")
    for thing in ("TABLE", "INDEX", "VIEW", "TRIGGER", "VTABLE")
}

# While a suite's tools load, the names of the files that they open for writing.
_opened_while_loading: ContextVar[set[Any] | None] = ContextVar(
    "opened while loading", default=None
)


class AllowList(NamedTuple):
    """`world.allow`: the addresses, programs and paths that a guarded tool may touch.

    A bare word may name a host, a program or a path, so it is all three. `${NAME}` is read at each
    check, and an entry whose variable is not set allows nothing.
    """

    entries: Sequence[str] = ()
    folder: Path = Path()  # the suite's

    def has_address(self, host: str, port: int | None) -> bool:
        """Return whether this address is allowed; with no port, whether any of the host's is."""
        host = host.lower().rstrip(".")
        return any(
            (name == host or {name, host} <= _LOOPBACK) and (None in (own, port) or own == port)
            for name, own in self._addresses()
        )

    def has_path(self, path: Path) -> bool:
        """Return whether a resolved path is an entry, or lies in one."""
        return any(path.is_relative_to(os.path.realpath(own)) for own in self._paths())

    def has_program(self, program: str) -> bool:
        found = shutil.which(program) or program
        return Path(program).name in self._filled() or self.has_path(Path(os.path.realpath(found)))

    def _filled(self) -> Iterator[str]:
        for entry in self.entries:
            with suppress(DocumentError):
                yield expand_variables(entry, ())

    def _addresses(self) -> Iterator[tuple[str, int | None]]:
        for entry in self._filled():
            with suppress(ValueError):
                url = urlsplit(entry if "://" in entry else f"//{entry}")
                if url.hostname:
                    yield url.hostname, url.port or _DEFAULT_PORTS.get(url.scheme)

    def _paths(self) -> Iterator[Path]:
        for entry in self._filled():
            if "://" not in entry:
                yield self.folder / os.path.expanduser(entry)  # noqa: PTH111 (it never raises)


class EffectBlocked(BaseException):
    """Raised in a tool in place of a side effect. Not an Exception, so its handlers let it by."""


@dataclass(eq=False)
class EffectGuard:
    """A suite's guard. It keeps the first attempt, which a tool may swallow or make late."""

    allowed: AllowList
    attempt: str | None = None
    waited: float = 0.0

    def require_no_attempt(self) -> None:
        if self.attempt:
            raise UndeclaredEffect(self.attempt) from None


# The guards of the world that is being opened, outermost first. A None among them lifts them all.
_opening: ContextVar[tuple[EffectGuard | None, ...]] = ContextVar("guards", default=())


@asynccontextmanager
async def open_guarded(
    guard: EffectGuard | None, open_world: Callable[[], AbstractAsyncContextManager[World]]
) -> AsyncIterator[World]:
    """Open a world under one more guard; with None, under no guard at all."""
    if guard:
        guard.require_no_attempt()
    outer = _opening.get()
    _opening.set((*outer, guard))
    try:
        async with open_world() as world:
            _opening.set(outer)  # it must not reach the worlds that are opened while this one is
            yield world
    finally:
        _opening.set(outer)


def active_guards() -> tuple[EffectGuard, ...]:
    """Return the guards of the world that is being opened. What any of them allows is allowed."""
    guards = _opening.get()
    return () if None in guards else tuple(filter(None, guards))


@dataclass(eq=False, slots=True)
class GuardedCall:
    """One call of a tool under guard, with the threads and tasks that it starts."""

    tool: str
    guards: tuple[EffectGuard, ...]
    started: list[Callable[[], bool]] = field(default_factory=list)  # each says if it is over
    directory: DirectoryGuard | None = None  # opened only if the tool changes directory
    has_returned: bool = False

    def allows(self, question: Callable[[AllowList], bool]) -> bool:
        return any(question(guard.allowed) for guard in self.guards)

    def stop(self, action: str, target: str) -> NoReturn:
        """Record the attempt, and raise `EffectBlocked` in the tool."""
        guard = self.guards[0]
        guard.attempt = guard.attempt or (
            f"the tool {self.tool} tried to {action} {target} in a run of Misstep's own, and was "
            "stopped. Misstep runs tools itself to grade, diagnose, audit and generate. If that is "
            f'harmless, allow it in the suite file: `world: {{allow: ["{target}"]}}`. If not, say '
            "`world: live`, and only the agent will call tools that write"
        )
        raise EffectBlocked(f"{action} {target}")

    async def invoke(self, function: Callable[..., Any], keywords: dict[str, Any]) -> Any:
        """Call the tool, sync or async. Raises `UndeclaredEffect` if it attempted one."""
        try:
            if inspect.iscoroutinefunction(function):
                return await self._awaited(function(**keywords))
            result = await run_in_thread(partial(self.run, function, **keywords))
            return await self._awaited(result) if inspect.iscoroutine(result) else result
        finally:
            self.has_returned = True
            if self.directory:
                self.directory.close()
            if self.started:
                await self._wait_for_started()
            self.guards[0].require_no_attempt()

    def run(self, function: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
        """Call a function on this thread as part of this call."""
        token = current_call.set(self)
        try:
            return function(*args, **keywords)
        finally:
            current_call.reset(token)

    async def _awaited(self, work: Awaitable[T]) -> T:
        with _as_current_call(self):
            return await work

    async def _wait_for_started(self) -> None:
        guard = self.guards[0]
        while not (guard.attempt or all(is_over() for is_over in self.started)):
            if guard.waited > MAX_WAIT_SECONDS:
                return
            began = time.monotonic()
            await asyncio.sleep(MAX_BLOCK_SECONDS)
            guard.waited += time.monotonic() - began


current_call: ContextVar[GuardedCall | None] = ContextVar("guarded call", default=None)


@contextmanager
def _as_current_call(call: GuardedCall | None) -> Iterator[None]:
    token = current_call.set(call)
    try:
        yield
    finally:
        current_call.reset(token)


def _real_path(path: Any) -> Path:
    return Path(os.path.realpath(os.fsdecode(path)))


def _record_temporary(path: Any) -> None:
    """Record a new file or folder of `tempfile`'s as private, unless it was put somewhere else."""
    if (made := _real_path(path)).parent == _real_path(tempfile.gettempdir()):
        _temporary_paths.add(made)


def _check_path(call: GuardedCall, path: Any, action: str = "write") -> None:
    """Stop the call unless it may change this path."""
    if isinstance(path, int) or os.fsdecode(path) in _STREAMS:  # a descriptor is open already
        return
    real = _real_path(path)
    if _is_private(real) or call.allows(lambda allowed: allowed.has_path(real)):
        return
    folder = call.guards[0].allowed.folder
    is_near = real != folder and real.is_relative_to(folder)
    call.stop(action, str(real.relative_to(folder) if is_near else real))


def _is_private(path: Path) -> bool:
    is_bytecode = "__pycache__" in path.parts or (
        sys.pycache_prefix is not None and path.is_relative_to(_real_path(sys.pycache_prefix))
    )
    return is_bytecode or not _temporary_paths.isdisjoint([path, *path.parents])


def _check_program(call: GuardedCall, words: Sequence[Any]) -> None:
    """Stop the call unless it may run this command."""
    program, *args = map(os.fsdecode, words)
    inner = _run_by_shell(program, args) or program
    if not call.allows(lambda allowed: any(map(allowed.has_program, (inner, program)))):
        call.stop("start", inner)


def _run_by_shell(program: str, args: Sequence[str]) -> str | None:
    """Return the program that a shell is told to run, if it is given one plain command."""
    match args:
        case ["-c", line] if Path(program).name in _SHELLS and not _SHELL_SYNTAX.search(line):
            with suppress(ValueError):
                return next((word for word in shlex.split(line) if "=" not in word), None)
    return None


def _record_lookup(host: Any, found: Sequence[Any]) -> None:
    if host:
        for *_, address in found:
            _hosts_by_address[address[0]].add(os.fsdecode(host))


def _check_lookup(call: GuardedCall, host: Any, port: Any) -> None:
    """Stop the call unless it may look up this host, which already tells a server about it."""
    name = os.fsdecode(host or "localhost")
    if not (name in _LOOPBACK or name == socket.gethostname() or _is_ip(name)):
        _check_host(call, name, int(port) or None if str(port).isdigit() else None)


def _check_address(call: GuardedCall, address: Any) -> None:
    """Stop the call unless it may reach this host and port, or this Unix socket."""
    if not isinstance(address, tuple):
        if address:  # the ends of a socket pair have none
            _check_path(call, os.fsdecode(address).replace("\0", "@"), "connect to")
    elif isinstance(address[0], str | bytes):
        port = int(address[1]) if str(address[1]).isdigit() else None
        _check_host(call, os.fsdecode(address[0]) or "localhost", port)


def _check_host(call: GuardedCall, host: str, port: int | None) -> None:
    names = sorted({*_hosts_by_address.get(host, ()), host}, key=_is_ip)
    if not call.allows(lambda allowed: any(allowed.has_address(name, port) for name in names)):
        shown = f"[{names[0]}]" if ":" in names[0] else names[0]
        call.stop("connect to", f"{shown}:{port}" if port else shown)


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


@contextmanager
def loading_tools() -> Iterator[None]:
    """Let tools load as they like, and put the files that they keep open under the guard."""
    _install_hooks()
    token = _opened_while_loading.set(names := set[Any]())
    try:
        yield
    finally:
        _opened_while_loading.reset(token)
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
    for file in [each for each in gc.get_objects() if type(each) in kinds] if names else ():
        with suppress(ValueError, AttributeError):  # it is closed, or has no name
            if file.name in names and file.writable():
                _check_before(file, "write", partial(_check_write_to, _real_path(file.name)))


def _check_write_to(path: Any, call: GuardedCall, *_: Any) -> None:
    _check_path(call, path)


def _check_open(call: GuardedCall, path: Any, _mode: Any, flags: int) -> None:
    # `tempfile` opens a folder, to get a file in it that has no name.
    if flags & _WRITE_FLAGS and not os.path.isdir(path):  # noqa: PTH112
        _check_path(call, path)


def _check_delete(call: GuardedCall, path: Any, folder: int | None = None) -> None:
    if folder in (None, -1):  # otherwise it is `rmtree` at work, whose folder has been checked
        _check_path(call, path, "delete")


def _check_mkdir(call: GuardedCall, path: Any, *_: Any) -> None:
    if not os.path.isdir(path):  # noqa: PTH112
        _check_path(call, path, "create")


def _check_change(call: GuardedCall, path: Any, *_: Any) -> None:
    _check_path(call, path)


def _check_rename(call: GuardedCall, source: Any, target: Any, *_: Any) -> None:
    _check_path(call, source, "move")
    _check_path(call, target)


def _check_connect(call: GuardedCall, _socket: Any, address: Any) -> None:
    _check_address(call, address)
    if isinstance(address, tuple):  # so that the peer is known by this name when it is sent to
        with suppress(OSError, TypeError):
            socket.getaddrinfo(*address[:2])


def _guard_directory(call: GuardedCall, *_: Any) -> None:
    if not (call.directory or call.has_returned):
        call.directory = DirectoryGuard()
        call.directory.open()


def _check_fork(call: GuardedCall, *_: Any) -> None:
    _check_program(call, [sys.executable])


_EVENTS: dict[str, _EventCheck] = {
    "open": _check_open,
    "os.chdir": _guard_directory,
    "os.mkdir": _check_mkdir,
    "os.rename": _check_rename,
    **dict.fromkeys(("os.remove", "os.rmdir", "shutil.rmtree"), _check_delete),
    **dict.fromkeys(("os.truncate", "os.chmod", "os.chown", "os.utime"), _check_change),
    **dict.fromkeys(("os.link", "os.symlink"), lambda call, _, link, *__: _check_path(call, link)),
    **dict.fromkeys(
        ("tempfile.mkstemp", "tempfile.mkdtemp"), lambda _, path: _record_temporary(path)
    ),
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), _check_connect),
    "socket.getaddrinfo": lambda call, host, port, *_: _check_lookup(call, host, port),
    **dict.fromkeys(
        ("subprocess.Popen", "os.exec", "os.posix_spawn"),
        lambda call, program, words, *_: _check_program(call, [program or words, *words[1:]]),
    ),
    "os.system": lambda call, command: _check_program(call, ["sh", "-c", command]),
    **dict.fromkeys(("os.fork", "os.forkpty"), _check_fork),
}


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS:
        return
    if call := current_call.get():
        _EVENTS[event](call, *args)
    elif (names := _opened_while_loading.get()) is not None:
        if event.startswith("tempfile."):
            _record_temporary(*args)
        elif event == "open" and args[2] & _WRITE_FLAGS and not isinstance(args[0], int):
            names.update([] if "__pycache__" in os.fsdecode(args[0]) else [os.fspath(args[0])])


def _check_before(owner: object, name: str, check: _EventCheck) -> None:
    """Patch a function so that, in a guarded call, `check` sees its arguments first."""
    inner = getattr(owner, name)

    @wraps(inner)
    def checked(*args: Any, **keywords: Any) -> Any:
        if call := current_call.get():
            check(call, *args, **keywords)
        return inner(*args, **keywords)

    setattr(owner, name, checked)


def _wrap(owner: object, name: str, around: Callable[..., Any]) -> None:
    """Patch a function with `around`, which takes the original and then its arguments."""
    inner = getattr(owner, name)
    setattr(owner, name, wraps(inner)(lambda *args, **keywords: around(inner, *args, **keywords)))


def _check_send(call: GuardedCall, connection: socket.socket, *_: Any, **__: Any) -> None:
    with suppress(OSError):  # it is not connected, so nothing can be sent
        _check_address(call, connection.getpeername())


def _look_up(inner: Callable[..., Any], host: Any, *args: Any, **keywords: Any) -> Any:
    _record_lookup(host, found := inner(host, *args, **keywords))
    return found


def _start_thread(call: GuardedCall, thread: threading.Thread) -> None:
    inner = thread.run

    def run() -> None:
        with suppress(EffectBlocked):
            call.run(inner)

    thread.run = run  # type: ignore[method-assign]
    call.started.append(lambda: not thread.is_alive())


def _submit(inner: Callable[..., Any], pool: Any, work: Any, /, *args: Any, **keywords: Any) -> Any:
    if (call := current_call.get()) is None:
        return inner(pool, work, *args, **keywords)
    with _as_current_call(None):  # the pool's threads will serve agents' episodes too
        future = inner(pool, call.run, work, *args, **keywords)
    call.started.append(future.done)
    return future


def _create_task(inner: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    task = inner(*args, **keywords)
    if call := current_call.get():  # the task inherits the call
        call.started.append(task.done)
        task.add_done_callback(partial(_retrieve_exception, call))
    return task


def _retrieve_exception(call: GuardedCall, task: asyncio.Task[Any]) -> None:
    """Keep asyncio from logging a traceback for the attempt, which is reported anyway."""
    if call.guards[0].attempt and not task.cancelled():
        task.exception()


def _connect_sqlite(inner: Callable[..., Any], database: Any, *args: Any, **keywords: Any) -> Any:
    """Open a SQLite connection that may read under the guard, and whose writes are checked."""
    call = current_call.get()
    if (call is None and _opened_while_loading.get() is None) or (
        file := _sqlite_file(database)
    ) is None:
        return inner(database, *args, **keywords)
    if call and not os.path.exists(file):  # noqa: PTH110
        _check_path(call, file)
    # A cached statement is not authorized again, and an agent's episode may share the connection.
    connection = inner(database, *args, **{**keywords, "cached_statements": 0})
    connection.set_authorizer(partial(_authorize, _real_path(file)))
    return connection


def _sqlite_file(database: Any) -> str | None:
    """Return the file that a connection could write to."""
    name = os.fsdecode(database)
    if name.startswith("file:"):
        url = urlsplit(name)
        name = "" if {"mode=ro", "mode=memory"} & set(url.query.split("&")) else unquote(url.path)
    return None if name in ("", ":memory:") else name


def _authorize(file: Any, action: int, name: str | None, _: Any, schema: Any, *__: Any) -> int:
    # Reading a virtual table, such as json_each, looks like a change to SQLite's own tables.
    changes_rows = action in _SQL_ROW_WRITES and not (name or "").startswith("sqlite_")
    writes = (changes_rows or action in _SQL_SCHEMA_WRITES) and schema != "temp"
    if writes and (call := current_call.get()):
        try:
            _check_path(call, file)
        except EffectBlocked:
            return sqlite3.SQLITE_DENY
    return sqlite3.SQLITE_OK


def _check_uv_connect(
    call: GuardedCall, _loop: Any, _protocol: Any, host: Any = None, port: Any = None, **_: Any
) -> None:
    _check_address(call, host and (host, port))


async def _uv_look_up(inner: Any, loop: Any, host: Any, port: Any, **keywords: Any) -> Any:
    if call := current_call.get():
        _check_lookup(call, host, port)
    _record_lookup(host, found := await inner(loop, host, port, **keywords))
    return found


_UVLOOP: dict[str, _EventCheck] = {
    "create_connection": _check_uv_connect,
    "create_unix_connection": lambda call, _, __, path=None, **___: _check_address(call, path),
    "create_datagram_endpoint": lambda call, _, __, local_addr=None, remote_addr=None, **___: (
        _check_address(call, remote_addr)
    ),
    "subprocess_exec": lambda call, _, __, *words, **___: _check_program(call, words),
    "subprocess_shell": lambda call, _, __, cmd, **___: _check_program(call, ["sh", "-c", cmd]),
}


@cache
def _install_hooks() -> None:
    tempfile.gettempdir()  # its first call tries writing there
    sys.addaudithook(_audit)
    for kind, name in (
        (socket.socket, "send"),
        (socket.socket, "sendall"),
        (ssl.SSLSocket, "send"),
    ):
        _check_before(kind, name, _check_send)
    _check_before(logging.FileHandler, "emit", lambda c, log, _: _check_path(c, log.baseFilename))
    _check_before(BaseProcess, "start", _check_fork)
    _check_before(threading.Thread, "start", _start_thread)
    _wrap(ThreadPoolExecutor, "submit", _submit)
    _wrap(asyncio.BaseEventLoop, "create_task", _create_task)
    _wrap(socket, "getaddrinfo", _look_up)
    for module in (sqlite3, sqlite3.dbapi2):
        _wrap(module, "connect", _connect_sqlite)
    with suppress(ImportError):
        from uvloop import Loop

        for name, check in _UVLOOP.items():
            _check_before(Loop, name, check)
        _wrap(Loop, "create_task", _create_task)
        _wrap(Loop, "getaddrinfo", _uv_look_up)
