"""What the table tools compute. It follows SQL wherever SQL has a rule."""

import fnmatch
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import compress, count, islice
from types import NoneType

from misstep.core.errors import ToolError, unknown
from misstep.core.values import Json, JsonObject, encode
from misstep.worlds.sql.database import (
    MAX_CELLS,
    Cell,
    Table,
    TableColumn,
    column_of,
    concatenate_tables,
    row_count,
    rows_of,
    take_rows,
)

MAX_REPLY_ROWS = 1000  # in one reply
MAX_LIKE_PATTERN = 2000

COMPARISONS: dict[str, Callable[[Cell, Cell], bool]] = {
    "equal_to": operator.eq,
    "not_equal_to": operator.ne,
    "greater_than": operator.gt,
    "less_than": operator.lt,
    "greater_than_equal_to": operator.ge,
    "less_than_equal_to": operator.le,
}
CONDITIONS = (*COMPARISONS, "contains", "like")
AGGREGATIONS = ("min", "max", "sum", "mean", "count", "std", "argmin", "argmax")
ARITHMETIC: dict[str, Callable[[Cell, Cell], Cell]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
DATE_PARTS = {"%Y": "year", "%m": "month", "%d": "day"}

_TYPE_NAMES = {int: "integer", float: "real", str: "text"}


def sort_key(cell: Cell) -> tuple[bool, Cell]:
    """Return a key for SQLite's order: numbers, then text."""
    return isinstance(cell, str), cell


def first_positions(keys: Iterable[object]) -> list[int]:
    """Return the position at which each distinct key first occurs."""
    firsts: dict[object, int] = {}
    for position, key in enumerate(keys):
        firsts.setdefault(key, position)
    return list(firsts.values())


def like_predicate(pattern: str, flags: int = 0) -> Callable[[Cell], bool]:
    """Return a test for SQL's LIKE. fnmatch never backtracks, so no pattern can run away."""
    if len(pattern) > MAX_LIKE_PATTERN:
        raise ToolError("the pattern is too large")
    glob = re.sub(r"[*?\[]", r"[\g<0>]", pattern).replace("%", "*").replace("_", "?")
    match = re.compile(fnmatch.translate(glob), flags).match
    return lambda cell: cell is not None and match(str(cell)) is not None


def date_of(cell: Cell) -> datetime | None:
    try:
        return datetime.fromisoformat(cell)
    except (TypeError, ValueError):
        return None


class TableOperations:
    """The operations behind the table tools. A benchmark may subclass it to match its own.

    Each method raises `ToolError` for a call that cannot be carried out.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds  # for one regular expression, over a whole column

    @staticmethod
    def adapt(table: Table) -> Table:
        """Return a newly loaded table as these operations hold it."""
        return table

    def column(self, table: Table, key: str) -> TableColumn:
        if key not in table:
            raise ToolError(unknown("column", key, table))
        return table[key]

    def filter(self, table: Table, key: str, value: Cell, condition: str) -> Table:
        column = self.column(table, key)
        passes = self.predicate(column, value, condition)
        return take_rows(table, list(compress(count(), map(passes, column.values()))))

    def predicate(self, column: TableColumn, value: Cell, condition: str) -> Callable[[Cell], bool]:
        if value is None:
            return self.null_predicate(condition)
        if condition == "contains":
            part = str(value).casefold()
            return lambda cell: cell is not None and part in str(cell).casefold()
        if condition == "like":
            return like_predicate(str(value), re.IGNORECASE)
        compare, value = COMPARISONS[condition], _comparable(value, column)
        kinds = column.types | {type(value)}
        if str in kinds and kinds & {int, float, bool}:
            return lambda cell: cell is not None and compare(sort_key(cell), sort_key(value))
        return lambda cell: cell is not None and compare(cell, value)

    def null_predicate(self, condition: str) -> Callable[[Cell], bool]:
        if condition in ("equal_to", "not_equal_to"):
            return lambda cell: (cell is None) == (condition == "equal_to")
        return lambda _: False

    def sort(self, table: Table, key: str, ascending: bool, ranking: list[Cell] | None) -> Table:
        if ranking is None and not key:
            raise ToolError("give key_name or ranking_array")
        if ranking is not None and len(ranking) != row_count(table):
            raise ToolError(f"ranking_array needs {row_count(table)} numbers, one for each row")
        column = self.column(table, key) if ranking is None else column_of(ranking)
        cells = list(column.values())
        present = [position for position, cell in enumerate(cells) if cell is not None]
        missing = [position for position, cell in enumerate(cells) if cell is None]
        keys = cells if len(column.types - {NoneType}) < 2 else list(map(self.rank, cells))
        return take_rows(
            table, sorted(present, key=keys.__getitem__, reverse=not ascending) + missing
        )

    def rank(self, cell: Cell) -> Cell:
        return sort_key(cell)

    def retrieve(self, table: Table, keys: str | list[str], distinct: bool, limit: int) -> Table:
        if not keys:
            raise ToolError("key_name names no column")
        table = {k: self.column(table, k) for k in ([keys] if isinstance(keys, str) else keys)}
        positions = first_positions(rows_of(table)) if distinct else range(row_count(table))
        return take_rows(table, positions[:limit] if limit >= 0 else positions)

    def aggregate(self, table: Table, key: str, how: str, distinct: bool, limit: int) -> Cell:
        if not key:
            if how != "count":
                raise ToolError(f"{how} needs key_name")
            return row_count(self.retrieve(table, list(table), distinct, limit))
        cells = list(self.retrieve(table, key, distinct, limit)[key].values())
        present = [cell for cell in cells if cell is not None]
        if how == "count" or not present:
            return len(present) if how == "count" else None
        if how in ("sum", "mean", "std"):
            return _statistic(how, present if table[key].numeric else list(map(_number, present)))
        pick = min if how.endswith("min") else max
        best = pick(present) if table[key].numeric else pick(present, key=sort_key)
        return cells.index(best) if how.startswith("arg") else best

    def transform(self, table: Table, key: str, how: str, args: JsonObject | None) -> Table:
        change, cells = self.cell_transform(how, args), self.column(table, key).values()
        return {**table, key: column_of([None if c is None else change(c) for c in cells])}

    def cell_transform(self, how: str, args: JsonObject | None) -> Callable[[Cell], Cell]:
        args = args or {}
        if how == "abs":
            return lambda cell: abs(_number(cell))
        if how == "substring":
            return lambda cell: str(cell)[args.get("start_index", 0) : args.get("end_index")]
        if (pattern := args.get("pattern", "%Y")) not in DATE_PARTS:
            raise ToolError(unknown("pattern", str(pattern), DATE_PARTS))
        return lambda cell: getattr(date_of(cell), DATE_PARTS[pattern], None)

    def concatenate(self, upper: Table, lower: Table) -> Table:
        if upper.keys() != lower.keys():
            raise ToolError("the two tables must have the same columns")
        if (row_count(upper) + row_count(lower)) * len(upper) > MAX_CELLS:
            raise ToolError(f"the result would have more than {MAX_CELLS:,} cells")
        return concatenate_tables(upper, lower)

    def calculate(self, left: Json, right: Json, how: str) -> Json:
        sides = [side if isinstance(side, list) else [side] for side in (left, right)]
        size = next((len(side) for side in sides if len(side) != 1), 1)
        if any(len(side) not in (1, size) for side in sides):
            raise ToolError("the two lists differ in length")
        pairs = zip(*(side * size if len(side) == 1 else side for side in sides), strict=True)
        results = self.arithmetic(how, list(pairs))
        return results if isinstance(left, list) or isinstance(right, list) else results[0]

    def arithmetic(self, how: str, pairs: list[tuple[Cell, ...]]) -> list[Cell]:
        return [
            None if a is None or b is None or (how == "divide" and not b) else ARITHMETIC[how](a, b)
            for a, b in pairs
        ]

    def listed(self, column: TableColumn) -> list[Cell]:
        if len(column.rows) > MAX_REPLY_ROWS:
            problem = (
                f"the column has {len(column.rows):,} values, and a reply holds {MAX_REPLY_ROWS:,}"
            )
            raise ToolError(f"{problem}; filter the table first")
        return list(column.values())

    def preview(self, handle: str, table: Table, whole: bool) -> str:
        """Return the reply for a new table. `whole` adds its rows to the three sample values."""
        details = [
            {"name": name, "dtype": _type_name(column), "first_3_values": column.head(3)}
            for name, column in table.items()
        ]
        reply: JsonObject = {
            "handle": handle,
            "num_records": row_count(table),
            "key_details": details,
        }
        if whole:
            reply["rows"] = list(islice(rows_of(table), MAX_REPLY_ROWS))
        return self.text(reply)

    def text(self, value: Json) -> str:
        return encode(value).decode()


def _type_name(column: TableColumn) -> str:
    names = sorted(name for kind, name in _TYPE_NAMES.items() if kind in column.types)
    return " or ".join(names) or "null"


def _number(cell: Cell) -> Cell:
    if not isinstance(cell, str):
        return cell
    try:
        return int(cell) if cell.strip().lstrip("+-").isdecimal() else float(cell)
    except ValueError:
        raise ToolError(f"{cell!r} is not a number") from None


def _comparable(value: Cell, column: TableColumn) -> Cell:
    if column.numeric:
        return _number(value)
    return value if column.types & {int, float} else str(value)


def _statistic(how: str, numbers: Sequence[Cell]) -> Cell:
    if how == "sum" and isinstance(whole := sum(numbers), int):
        return whole
    total = math.fsum(numbers)
    mean = total / len(numbers)
    if how == "std":
        return math.sqrt(math.fsum((n - mean) ** 2 for n in numbers) / len(numbers))
    return total if how == "sum" else mean
