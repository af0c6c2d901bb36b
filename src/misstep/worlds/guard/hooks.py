"""How the guard sees what a tool attempts.

Python's audit events show most of it. The rest has no event, so its functions are wrapped: sending
on a connection that is open already, uvloop's own I/O, SQLite's writes, and work that is handed to
another thread. Outside a guarded call, every hook passes straight on.
"""

import asyncio
import gc
import io
import logging
import os
import socket
import sqlite3
import ssl
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial, wraps
from multiprocessing.process import BaseProcess
from typing import Any
from urllib.parse import unquote, urlsplit

from misstep.worlds.guard.calls import GuardedCall, Stopped, current_call, within
from misstep.worlds.guard.effects import (
    check_address,
    check_lookup,
    check_path,
    check_program,
    note_lookup,
    note_temporary,
    resolved,
)

Check = Callable[..., object]  # takes the guarded call, then the event's or function's arguments

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SQL_ROW_WRITES = frozenset({sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE})
_SQL_SCHEMA_WRITES = {sqlite3.SQLITE_ALTER_TABLE} | {
    getattr(sqlite3, f"SQLITE_{verb}_{thing}")
    for verb in ("CREATE", "DROP")
    for thing in ("TABLE", "INDEX", "VIEW", "TRIGGER", "VTABLE")
}

# While a suite's tools load, the names of the files that they open for writing.
_opened: ContextVar[set[Any] | None] = ContextVar("opened while loading", default=None)


@contextmanager
def loading_tools() -> Iterator[None]:
    """Lets tools load as they like, and puts the files that they keep open under the guard."""
    _install()
    token = _opened.set(names := set[Any]())
    try:
        yield
    finally:
        _opened.reset(token)
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
    for file in [each for each in gc.get_objects() if type(each) in kinds] if names else ():
        with suppress(ValueError, AttributeError):  # it is closed, or has no name
            if file.name in names and file.writable():
                _check_before(file, "write", partial(_write_to, resolved(file.name)))


def _write_to(path: Any, call: GuardedCall, *_: Any) -> None:
    check_path(call, path)


def _open(call: GuardedCall, path: Any, _mode: Any, flags: int) -> None:
    # `tempfile` opens a folder, to get a file in it that has no name.
    if flags & _WRITING and not os.path.isdir(path):  # noqa: PTH112
        check_path(call, path)


def _delete(call: GuardedCall, path: Any, folder: int | None = None) -> None:
    if folder in (None, -1):  # otherwise it is `rmtree` at work, whose folder has been checked
        check_path(call, path, "delete")


def _make_folder(call: GuardedCall, path: Any, *_: Any) -> None:
    if not os.path.isdir(path):  # noqa: PTH112
        check_path(call, path, "create")


def _change(call: GuardedCall, path: Any, *_: Any) -> None:
    check_path(call, path)


def _rename(call: GuardedCall, source: Any, target: Any, *_: Any) -> None:
    check_path(call, source, "move")
    check_path(call, target)


def _connect(call: GuardedCall, _socket: Any, address: Any) -> None:
    check_address(call, address)
    if isinstance(address, tuple):  # so that the peer is known by this name when it is sent to
        with suppress(OSError, TypeError):
            socket.getaddrinfo(*address[:2])


def _start_python(call: GuardedCall, *_: Any) -> None:
    check_program(call, [sys.executable])


_EVENTS: dict[str, Check] = {
    "open": _open,
    "os.mkdir": _make_folder,
    "os.rename": _rename,
    **dict.fromkeys(("os.remove", "os.rmdir", "shutil.rmtree"), _delete),
    **dict.fromkeys(("os.truncate", "os.chmod", "os.chown", "os.utime"), _change),
    **dict.fromkeys(("os.link", "os.symlink"), lambda call, _, link, *__: check_path(call, link)),
    **dict.fromkeys(("tempfile.mkstemp", "tempfile.mkdtemp"), lambda _, path: note_temporary(path)),
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), _connect),
    "socket.getaddrinfo": lambda call, host, port, *_: check_lookup(call, host, port),
    **dict.fromkeys(
        ("subprocess.Popen", "os.exec", "os.posix_spawn"),
        lambda call, program, words, *_: check_program(call, [program or words, *words[1:]]),
    ),
    "os.system": lambda call, command: check_program(call, ["sh", "-c", command]),
    **dict.fromkeys(("os.fork", "os.forkpty"), _start_python),
}


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS:
        return
    if call := current_call.get():
        _EVENTS[event](call, *args)
    elif (names := _opened.get()) is not None:
        if event.startswith("tempfile."):
            note_temporary(*args)
        elif event == "open" and args[2] & _WRITING and not isinstance(args[0], int):
            names.update([] if "__pycache__" in os.fsdecode(args[0]) else [os.fspath(args[0])])


def _check_before(owner: object, name: str, check: Check) -> None:
    inner = getattr(owner, name)

    @wraps(inner)
    def checked(*args: Any, **keywords: Any) -> Any:
        if call := current_call.get():
            check(call, *args, **keywords)
        return inner(*args, **keywords)

    setattr(owner, name, checked)


def _wrap(owner: object, name: str, around: Callable[..., Any]) -> None:
    """`around` takes the original function, then its arguments."""
    inner = getattr(owner, name)
    setattr(owner, name, wraps(inner)(lambda *args, **keywords: around(inner, *args, **keywords)))


def _send(call: GuardedCall, connection: socket.socket, *_: Any, **__: Any) -> None:
    with suppress(OSError):  # it is not connected, so nothing can be sent
        check_address(call, connection.getpeername())


def _look_up(inner: Callable[..., Any], host: Any, *args: Any, **keywords: Any) -> Any:
    note_lookup(host, found := inner(host, *args, **keywords))
    return found


def _start_thread(call: GuardedCall, thread: threading.Thread) -> None:
    inner = thread.run

    def run() -> None:
        with suppress(Stopped):
            call.run(inner)

    thread.run = run  # type: ignore[method-assign]
    call.started.append(lambda: not thread.is_alive())


def _submit(inner: Callable[..., Any], pool: Any, work: Any, /, *args: Any, **keywords: Any) -> Any:
    if (call := current_call.get()) is None:
        return inner(pool, work, *args, **keywords)
    with within(None):  # the pool's threads will serve agents' episodes too
        future = inner(pool, call.run, work, *args, **keywords)
    call.started.append(future.done)
    return future


def _create_task(inner: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    task = inner(*args, **keywords)
    if call := current_call.get():  # the task inherits the call
        call.started.append(task.done)
        task.add_done_callback(partial(_retrieve, call))
    return task


def _retrieve(call: GuardedCall, task: asyncio.Task[Any]) -> None:
    """Keeps asyncio from logging a traceback for the attempt, which is reported anyway."""
    if call.guards[0].attempt and not task.cancelled():
        task.exception()


def _connect_sqlite(inner: Callable[..., Any], database: Any, *args: Any, **keywords: Any) -> Any:
    """A tool's own connection may read under the guard. Its writes are checked."""
    call = current_call.get()
    if (call is None and _opened.get() is None) or (file := _sqlite_file(database)) is None:
        return inner(database, *args, **keywords)
    if call and not os.path.exists(file):  # noqa: PTH110
        check_path(call, file)
    # A cached statement is not authorized again, and an agent's episode may share the connection.
    connection = inner(database, *args, **{**keywords, "cached_statements": 0})
    connection.set_authorizer(partial(_authorize, resolved(file)))
    return connection


def _sqlite_file(database: Any) -> str | None:
    """The file that a connection could write to."""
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
            check_path(call, file)
        except Stopped:
            return sqlite3.SQLITE_DENY
    return sqlite3.SQLITE_OK


def _uv_connect(
    call: GuardedCall, _loop: Any, _protocol: Any, host: Any = None, port: Any = None, **_: Any
) -> None:
    check_address(call, host and (host, port))


async def _uv_look_up(inner: Any, loop: Any, host: Any, port: Any, **keywords: Any) -> Any:
    if call := current_call.get():
        check_lookup(call, host, port)
    note_lookup(host, found := await inner(loop, host, port, **keywords))
    return found


_UVLOOP: dict[str, Check] = {
    "create_connection": _uv_connect,
    "create_unix_connection": lambda call, _, __, path=None, **___: check_address(call, path),
    "create_datagram_endpoint": lambda call, _, __, local_addr=None, remote_addr=None, **___: (
        check_address(call, remote_addr)
    ),
    "subprocess_exec": lambda call, _, __, *words, **___: check_program(call, words),
    "subprocess_shell": lambda call, _, __, cmd, **___: check_program(call, ["sh", "-c", cmd]),
}


@cache
def _install() -> None:
    tempfile.gettempdir()  # its first call tries writing there
    sys.addaudithook(_audit)
    for kind, name in (
        (socket.socket, "send"),
        (socket.socket, "sendall"),
        (ssl.SSLSocket, "send"),
    ):
        _check_before(kind, name, _send)
    _check_before(logging.FileHandler, "emit", lambda c, log, _: check_path(c, log.baseFilename))
    _check_before(BaseProcess, "start", _start_python)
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
