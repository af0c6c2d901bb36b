"""Tables in memory. A derived table holds row numbers, and shares its cells with its parent."""

import threading
from array import array
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from types import NoneType

from msgspec import Struct
from msgspec.structs import replace

from misstep.core.errors import Errored
from misstep.worlds.sql.database import Cell, Database, Row, TimedOut, as_cell

MOST_CELLS = 100_000_000  # in one table
_KEPT_CELLS = 20_000_000  # in the tables that stay loaded after use
_LOAD_SECONDS = 120.0
_BATCH = 20_000


class Column(Struct, frozen=True):
    """`rows` picks from `cells`, in which None stands for a missing value."""

    cells: Sequence[Cell]
    rows: Sequence[int]
    types: frozenset[type]  # of all the cells, whether picked or not
    dtype: str = ""  # pandas' name for the type, where upstream's replies need it
    nan: bool = False  # whether pandas would hold the missing values as NaN

    def values(self) -> Iterable[Cell]:
        if self.rows == range(len(self.cells)):
            return self.cells
        return map(self.cells.__getitem__, self.rows)

    def head(self, count: int) -> list[Cell]:
        return list(islice(self.values(), count))

    @property
    def numeric(self) -> bool:
        return str not in self.types and self.types != {NoneType}


Table = dict[str, Column]


def column_of(cells: Sequence[Cell]) -> Column:
    return Column(cells, range(len(cells)), frozenset(map(type, cells)))


def length(table: Table) -> int:
    return len(next(iter(table.values())).rows) if table else 0


def rows_of(table: Table) -> Iterable[Row]:
    return zip(*(column.values() for column in table.values()), strict=True)


def take(table: Table, positions: Sequence[int]) -> Table:
    """These rows, in this order."""
    packed = positions if isinstance(positions, range) else array("I", positions)
    picked: dict[int, Sequence[int]] = {}
    for column in table.values():
        if id(rows := column.rows) not in picked:
            whole = rows == range(len(column.cells))
            picked[id(rows)] = packed if whole else array("I", map(rows.__getitem__, packed))
    return {name: replace(c, rows=picked[id(c.rows)]) for name, c in table.items()}


def stacked(upper: Table, lower: Table) -> Table:
    """The rows of both. They must have the same columns."""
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


class Shelf:
    """Loads each table once, for all episodes, and drops the least used when memory is short."""

    def __init__(self) -> None:
        self._tables: dict[object, Table] = {}
        self._lock = threading.Lock()

    def get(self, database: Database, sql: str, adapt: Callable[[Table], Table]) -> Table:
        key = (database, sql, adapt)
        with self._lock:
            table = self._tables.pop(key, None) or adapt(_load(database, sql))
            while self._tables and _size([table, *self._tables.values()]) > _KEPT_CELLS:
                del self._tables[next(iter(self._tables))]
            self._tables[key] = table
        return table


def _size(tables: Iterable[Table]) -> int:
    return sum(len(table) * length(table) for table in tables)


def _load(database: Database, sql: str) -> Table:
    """Raises `Errored` past a limit, since the size of a table is not the agent's doing."""
    try:
        with database.cursor(sql, seconds=max(_LOAD_SECONDS, database.seconds)) as cursor:
            names = [column[0] for column in cursor.description]
            columns: list[list[Cell]] = [[] for _ in names]
            while batch := cursor.fetchmany(_BATCH):
                for cells, more in zip(columns, zip(*batch, strict=True), strict=True):
                    cells.extend(_compact(more))
                if len(names) * len(columns[0]) > MOST_CELLS:
                    raise Errored(f"the table has more than {MOST_CELLS:,} cells")
    except TimedOut as error:
        raise Errored(f"the table could not be loaded: {error}") from None
    rows = range(len(columns[0]))
    return {n: replace(column_of(c), rows=rows) for n, c in zip(names, columns, strict=True)}


def _compact(cells: Sequence[Cell]) -> Iterable[Cell]:
    """Equal values share one object, which makes most tables several times smaller."""
    types = set(map(type, cells))
    if bytes in types:
        return map(as_cell, cells)
    seen: dict[Cell, Cell] = {}
    return cells if {int, float} <= types else map(seen.setdefault, cells, cells)
