"""Reading a SQLite file within limits, and holding its tables in memory.

A derived table holds row numbers, and shares its cells with its parent.
"""

import math
import sqlite3
import threading
import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from misstep.core.errors import EpisodeError, InputError
from misstep.core.values import digest

Cell = Any  # None, int, float or str
Row = tuple[Cell, ...]
QueryParameters = Mapping[str, Cell] | Sequence[Cell]

DEFAULT_TIMEOUT_SECONDS = 10.0

_MAGIC = b"SQLite format 3\0"
_STEPS_PER_CHECK = 10_000  # SQLite instructions between looks at the limits
_HASHED_BYTES = 1 << 24  # bytes from each end of the file
_READ_ACTIONS = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
# Full-text tables ask for the last two when they are opened.
_READING_PRAGMAS = ("table_info", "foreign_key_list", "data_version", "page_size")
_FILE_ERRORS = tuple(
    f"SQLITE_{name}" for name in ("BUSY", "CANTOPEN", "CORRUPT", "FULL", "IOERR", "NOTADB")
)

MAX_CELLS = 100_000_000  # in one table
MAX_CACHED_CELLS = 20_000_000  # in the tables that stay loaded after use
MAX_LOAD_SECONDS = 120.0
_BATCH_ROWS = 20_000


class QueryFailed(Exception):
    """SQLite refused a query, or it ran out of time."""


class QueryTimedOut(QueryFailed):
    """A query ran past its limit of time or of steps."""


class DatabaseFailed(QueryFailed):
    """A query failed for a fault of the file or the machine, and not of its own."""


class QueryResult(NamedTuple):
    """A query's column names and rows."""

    columns: tuple[str, ...]
    rows: list[Row]


def quoted(name: str) -> str:
    """Return a table's or a column's name, quoted for SQL."""
    return '"' + name.replace('"', '""') + '"'


def subquery(sql: str) -> str:
    """Return a SELECT of the same rows that can be added to. It numbers repeated column names."""
    return f"SELECT * FROM (\n{sql.rstrip().rstrip(';')}\n)"


def _as_cell(value: object) -> Cell:
    """Return a value as a cell. Bytes mean nothing to a model, so a BLOB is only described."""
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
    """Allow only reads, since a read-only connection could still ATTACH or VACUUM INTO a file."""
    reads = action in _READ_ACTIONS or (
        action == sqlite3.SQLITE_PRAGMA and subject in _READING_PRAGMAS
    )
    # SQLite asks for this when it first meets a virtual table. The connection cannot write.
    declares = action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master"
    return sqlite3.SQLITE_OK if reads or declares else sqlite3.SQLITE_DENY


def _progress_handler(seconds: float, steps: int | None) -> Callable[[], bool]:
    """Return the callback that tells SQLite when a query has passed its limits."""
    deadline, taken = time.monotonic() + seconds, count(_STEPS_PER_CHECK, _STEPS_PER_CHECK)
    return lambda: next(taken) > (steps or math.inf) or time.monotonic() > deadline


class SqliteDatabase:
    """A SQLite file that can only be read, with a time limit on each query.

    `steps` also limits a query's work, which is the same on every machine.
    """

    def __init__(
        self, path: Path, seconds: float = DEFAULT_TIMEOUT_SECONDS, steps: int | None = None
    ) -> None:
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
        """A digest of the file. The header counts every change, so the two ends are enough."""
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            head = file.read(_HASHED_BYTES)
            file.seek(max(len(head), size - _HASHED_BYTES))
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
        self, sql: str, values: QueryParameters = (), seconds: float | None = None
    ) -> Iterator[sqlite3.Cursor]:
        seconds = seconds or self.seconds
        try:
            if not hasattr(self._local, "connection"):
                self._local.connection = self.connect()
            connection: sqlite3.Connection = self._local.connection
            connection.set_progress_handler(
                _progress_handler(seconds, self.steps), _STEPS_PER_CHECK
            )
            cursor = connection.execute(sql, values)
            if cursor.description is None:
                raise QueryFailed("it is not a query")
            try:
                yield cursor
            finally:
                cursor.close()
        except (sqlite3.Error, OverflowError, ValueError) as error:
            if str(error) == "interrupted":
                raise QueryTimedOut(f"the query ran past its time limit of {seconds:g} s") from None
            is_files = getattr(error, "sqlite_errorname", "").startswith(_FILE_ERRORS)
            raise (DatabaseFailed if is_files else QueryFailed)(str(error)) from None

    def query(
        self, sql: str, values: QueryParameters = (), limit: int | None = None
    ) -> QueryResult:
        """Return a query's result, or its first `limit` rows."""
        with self.cursor(sql, values) as cursor:
            rows = cursor.fetchall() if limit is None else cursor.fetchmany(limit)
            columns = tuple(column[0] for column in cursor.description)
        return QueryResult(columns, [tuple(map(_as_cell, row)) for row in rows])

    def columns(self, sql: str, values: QueryParameters = ()) -> tuple[str, ...]:
        """Return the names of a query's columns. No row is computed."""
        return self.query(f"{subquery(sql)} LIMIT 0", values).columns


class TableColumn(Struct, frozen=True):
    """One column of a table: `rows` picks from `cells`, in which None is a missing value."""

    cells: Sequence[Cell]
    rows: Sequence[int]
    types: frozenset[type]  # of all the cells, whether picked or not

    def values(self) -> Iterable[Cell]:
        if self.rows == range(len(self.cells)):
            return self.cells
        return map(self.cells.__getitem__, self.rows)

    def head(self, count: int) -> list[Cell]:
        return list(islice(self.values(), count))

    @property
    def numeric(self) -> bool:
        return str not in self.types and self.types != {NoneType}


Table = dict[str, TableColumn]


def column_of(cells: Sequence[Cell]) -> TableColumn:
    return TableColumn(cells, range(len(cells)), frozenset(map(type, cells)))


def row_count(table: Table) -> int:
    return len(next(iter(table.values())).rows) if table else 0


def rows_of(table: Table) -> Iterable[Row]:
    return zip(*(column.values() for column in table.values()), strict=True)


def take_rows(table: Table, positions: Sequence[int]) -> Table:
    """Return a table of these rows, in this order."""
    packed = positions if isinstance(positions, range) else array("I", positions)
    picked: dict[int, Sequence[int]] = {}
    for column in table.values():
        if id(rows := column.rows) not in picked:
            whole = rows == range(len(column.cells))
            picked[id(rows)] = packed if whole else array("I", map(rows.__getitem__, packed))
    return {name: replace(c, rows=picked[id(c.rows)]) for name, c in table.items()}


def concatenate_tables(upper: Table, lower: Table) -> Table:
    """Return the rows of both tables, which must have the same columns."""
    joined: dict[tuple[int, int], Sequence[int]] = {}
    table = {}
    for name, top in upper.items():
        bottom = lower[name]
        if top.cells is not bottom.cells:
            table[name] = column_of([*top.values(), *bottom.values()])
            continue
        if (key := (id(top.rows), id(bottom.rows))) not in joined:
            joined[key] = array("I", top.rows) + array("I", bottom.rows)
        table[name] = replace(top, rows=joined[key])
    return table


class TableCache:
    """A cache that loads each table once for all episodes, and drops the least recently used."""

    def __init__(self) -> None:
        self._tables: dict[object, Table] = {}
        self._lock = threading.Lock()

    def get(self, database: SqliteDatabase, sql: str, adapt: Callable[[Table], Table]) -> Table:
        key = (database, sql, adapt)
        with self._lock:
            table = self._tables.pop(key, None) or adapt(_load(database, sql))
            while self._tables and _size([table, *self._tables.values()]) > MAX_CACHED_CELLS:
                del self._tables[next(iter(self._tables))]
            self._tables[key] = table
        return table


def _size(tables: Iterable[Table]) -> int:
    return sum(len(table) * row_count(table) for table in tables)


def _load(database: SqliteDatabase, sql: str) -> Table:
    """Load a query's result. Passing a limit is an `EpisodeError`, and not the agent's doing."""
    try:
        with database.cursor(sql, seconds=max(MAX_LOAD_SECONDS, database.seconds)) as cursor:
            names = [column[0] for column in cursor.description]
            columns: list[list[Cell]] = [[] for _ in names]
            while batch := cursor.fetchmany(_BATCH_ROWS):
                for cells, more in zip(columns, zip(*batch, strict=True), strict=True):
                    cells.extend(_compact(more))
                if len(names) * len(columns[0]) > MAX_CELLS:
                    raise EpisodeError(f"the table has more than {MAX_CELLS:,} cells")
    except QueryTimedOut as error:
        raise EpisodeError(f"the table could not be loaded: {error}") from None
    rows = range(len(columns[0]))
    return {n: replace(column_of(c), rows=rows) for n, c in zip(names, columns, strict=True)}


def _compact(cells: Sequence[Cell]) -> Iterable[Cell]:
    """Return the cells with equal values as one object, which makes most tables far smaller."""
    types = set(map(type, cells))
    if bytes in types:
        return map(_as_cell, cells)
    seen: dict[Cell, Cell] = {}
    return cells if {int, float} <= types else map(seen.setdefault, cells, cells)
