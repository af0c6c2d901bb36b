"""A SQLite file that can only be read, and only for so long."""

import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from misstep.core.errors import InputError
from misstep.core.values import digest

Cell = Any  # None, int, float or str
Row = tuple[Cell, ...]
Values = Mapping[str, Cell] | Sequence[Cell]

SECONDS = 10.0

_MAGIC = b"SQLite format 3\0"
_TICK = 10_000  # SQLite instructions between looks at the limits
_HASHED = 1 << 24  # bytes from each end of the file
_READS = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
# Full-text tables ask for the last two when they are opened.
_READING_PRAGMAS = ("table_info", "foreign_key_list", "data_version", "page_size")


class QueryFailed(Exception):
    """SQLite refused a query, or it ran out of time."""


class TimedOut(QueryFailed):
    pass


class Result(NamedTuple):
    columns: tuple[str, ...]
    rows: list[Row]


def quoted(name: str) -> str:
    """A table's or a column's name, fit to stand in SQL."""
    return '"' + name.replace('"', '""') + '"'


def subquery(sql: str) -> str:
    """The same rows from a SELECT that can be added to. It also numbers repeated column names."""
    return f"SELECT * FROM (\n{sql.rstrip().rstrip(';')}\n)"


def as_cell(value: object) -> Cell:
    """Bytes mean nothing to a model, so a BLOB is only described."""
    return f"<BLOB, {len(value)} bytes>" if isinstance(value, bytes) else value


def is_sqlite(path: Path) -> bool:
    return _header(path).startswith(_MAGIC)


def _header(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(100)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _authorize(action: int, subject: str | None, *_: object) -> int:
    """A read-only connection could still ATTACH, or VACUUM INTO, another file."""
    reads = action in _READS or (action == sqlite3.SQLITE_PRAGMA and subject in _READING_PRAGMAS)
    # SQLite asks for this when it first meets a virtual table. The connection cannot write.
    declares = action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master"
    return sqlite3.SQLITE_OK if reads or declares else sqlite3.SQLITE_DENY


def _stopper(seconds: float, steps: int | None) -> Callable[[], bool]:
    """SQLite asks it at every tick whether to give up."""
    deadline, taken = time.monotonic() + seconds, count(_TICK, _TICK)
    return lambda: next(taken) > (steps or math.inf) or time.monotonic() > deadline


class Database:
    """`steps` limits a query's work as well as its time, which is the same on every machine."""

    def __init__(self, path: Path, seconds: float = SECONDS, steps: int | None = None) -> None:
        if not is_sqlite(path):
            raise InputError(f"{path} is not a SQLite database")
        self.path, self.seconds, self.steps = path.absolute(), seconds, steps
        self._local = threading.local()
        try:
            listed = self.query("SELECT name, type FROM sqlite_master ORDER BY rowid").rows
        except QueryFailed as error:
            raise InputError(f"{path} cannot be read as a SQLite database: {error}") from None
        self.relations: dict[str, str] = {
            name: kind
            for name, kind in listed
            if kind in ("table", "view") and not name.startswith("sqlite_")
        }

    @cached_property
    def fingerprint(self) -> str:
        """The header counts every change, so the ends of a large file speak for all of it."""
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            head = file.read(_HASHED)
            file.seek(max(len(head), size - _HASHED))
            return digest(head + file.read())

    def connect(self) -> sqlite3.Connection:
        # Merely reading a WAL database leaves two files beside it, unless it is called immutable.
        at_rest = _header(self.path)[18:19] == b"\2" and not Path(f"{self.path}-wal").exists()
        uri = f"{self.path.as_uri()}?mode=ro{'&immutable=1' if at_rest else ''}"
        connection = sqlite3.connect(uri, uri=True, isolation_level=None)
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.set_authorizer(_authorize)
        return connection

    @contextmanager
    def cursor(
        self, sql: str, values: Values = (), seconds: float | None = None
    ) -> Iterator[sqlite3.Cursor]:
        seconds = seconds or self.seconds
        try:
            if not hasattr(self._local, "connection"):
                self._local.connection = self.connect()
            connection: sqlite3.Connection = self._local.connection
            connection.set_progress_handler(_stopper(seconds, self.steps), _TICK)
            cursor = connection.execute(sql, values)
            if cursor.description is None:
                raise QueryFailed("it is not a query")
            try:
                yield cursor
            finally:
                cursor.close()
        except (sqlite3.Error, OverflowError, ValueError) as error:
            if str(error) == "interrupted":
                raise TimedOut(f"the query ran past its time limit of {seconds:g} s") from None
            raise QueryFailed(str(error)) from None

    def query(self, sql: str, values: Values = (), limit: int | None = None) -> Result:
        """The result, or its first `limit` rows."""
        with self.cursor(sql, values) as cursor:
            rows = cursor.fetchall() if limit is None else cursor.fetchmany(limit)
            columns = tuple(column[0] for column in cursor.description)
        return Result(columns, [tuple(map(as_cell, row)) for row in rows])

    def columns(self, sql: str, values: Values = ()) -> tuple[str, ...]:
        """The names of a query's columns. No row is computed."""
        return self.query(f"{subquery(sql)} LIMIT 0", values).columns
