"""The table operations as VAKRA's server has them, bugs included, so that submissions replay alike.

Its tables go through pandas, so types are inferred here as pandas 3 infers them. Its replies are
compared as text, so statistics equal NumPy's to the last digit.
"""

import json
import math
import time
from collections.abc import Callable
from functools import cache, reduce
from operator import add
from types import NoneType

import regex
from msgspec.structs import replace

from misstep.core.errors import ToolError
from misstep.core.values import Json, JsonObject
from misstep.worlds.sql.database import Cell, Table, TableColumn, column_of, row_count, take_rows
from misstep.worlds.sql.operations import (
    ARITHMETIC,
    COMPARISONS,
    DATE_PARTS,
    MAX_LIKE_PATTERN,
    TableOperations,
    date_of,
    first_positions,
    like_predicate,
)

MAX_UNROLLED_CHARS = 100_000

# NumPy sums a block of up to 128 numbers in 8 interleaved parts.
_LANES = 8
_BLOCK = 128


class _PandasColumn(TableColumn, frozen=True):
    """A column, with what pandas would know of it."""

    dtype: str = ""  # pandas' name for the type; empty until it is inferred
    nan: bool = False  # whether the missing values are held as NaN


class VakraOperations(TableOperations):
    """Overrides each table operation in which upstream's server differs from Misstep's own."""

    @staticmethod
    def adapt(table: Table) -> Table:
        return {name: _infer_dtype(column) for name, column in table.items()}

    def filter(self, table: Table, key: str, value: Cell, condition: str) -> Table:
        _require_rows(table)
        return super().filter(self.adapt(table), key, value, condition)

    def predicate(self, column: TableColumn, value: Cell, condition: str) -> Callable[[Cell], bool]:
        column = _pandas(column)
        if isinstance(value, int) and isinstance(column.head(1)[0], str):
            value = str(value)
        elif value is not None and column.dtype in ("int64", "float64"):
            value = int(value) if column.dtype == "int64" else float(value)
        if condition not in COMPARISONS:
            if column.dtype != "str" or not isinstance(value, str):
                raise ToolError(f"{condition} needs a text column and a text value")
            if condition == "like":
                return like_predicate(value.replace(".*", "%").replace(".", "_"))
            return self._search_test(value)
        if value is None:
            return self.null_predicate(condition)
        compare, keeps_missing = COMPARISONS[condition], condition == "not_equal_to"
        return lambda cell: keeps_missing if cell is None else compare(cell, value)

    def _search_test(self, pattern: str) -> Callable[[Cell], bool]:
        if len(pattern) > MAX_LIKE_PATTERN or _unrolled_length(pattern) > MAX_UNROLLED_CHARS:
            raise ToolError("the pattern is too large")
        if regex.fullmatch(r"[\w ,'-]*", pattern):  # plain text needs no clock, which is slow
            return lambda cell: cell is not None and pattern.lower() in cell.lower()
        search = regex.compile(pattern, regex.IGNORECASE).search
        deadline = time.monotonic() + self.seconds

        @cache
        def matches(cell: Cell) -> bool:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            return cell is not None and search(str(cell), timeout=left) is not None

        return matches

    def sort(self, table: Table, key: str, ascending: bool, ranking: list[Cell] | None) -> Table:
        if ranking is None:
            _require_rows(table)
        return super().sort(self.adapt(table), key, ascending, ranking)

    def rank(self, cell: Cell) -> Cell:
        return cell

    def retrieve(self, table: Table, keys: str | list[str], distinct: bool, limit: int) -> Table:
        if distinct and isinstance(keys, str):
            table = take_rows(table, _distinct_positions(self.column(table, keys)))
        picked = super().retrieve(table, keys, False, limit)
        return {
            name: replace(_pandas(column), dtype="", nan=False) for name, column in picked.items()
        }

    def aggregate(self, table: Table, key: str, how: str, distinct: bool, limit: int) -> Cell:
        if not key:
            return super().aggregate(table, key, how, False, -1)
        _require_rows(table)
        picked = self.retrieve(table, key, distinct, limit)[key]
        if how == "count":
            return len(picked.rows)
        cells = [_cell_or_nan(table[key], cell) for cell in picked.values()]
        if all(isinstance(cell, str) for cell in cells) and how.startswith("arg"):
            return cells.index(min(cells) if how == "argmin" else max(cells))
        if any(cell is None or isinstance(cell, str) for cell in cells):
            raise ToolError(f"{how} needs a column of numbers")
        return float_statistic(how, list(map(float, cells)))

    def transform(self, table: Table, key: str, how: str, args: JsonObject | None) -> Table:
        column, change = self.column(table, key), self.cell_transform(how, args)
        cells = [change(_cell_or_nan(column, cell)) for cell in column.values()]
        changed = column_of([None if cell != cell else cell for cell in cells])
        return _untyped({**table, key: replace(_pandas(changed), nan=None not in cells)})

    def cell_transform(self, how: str, args: JsonObject | None) -> Callable[[Cell], Cell]:
        if how == "abs":
            return abs
        if how == "substring":
            span = slice((args or {}).get("start_index", 0), (args or {}).get("end_index", -1))
            return lambda cell: cell[span]
        if args is not None and "pattern" not in args:
            raise ToolError("operation_args needs a pattern")
        part = DATE_PARTS.get(args["pattern"] if args else "%Y", "")
        return lambda cell: getattr(date, part, None) if (date := date_of(cell)) else cell

    def concatenate(self, upper: Table, lower: Table) -> Table:
        return self.adapt(_untyped(super().concatenate(self.adapt(upper), self.adapt(lower))))

    def arithmetic(self, how: str, pairs: list[tuple[Cell, ...]]) -> list[Cell]:
        if any(not isinstance(cell, int) for pair in pairs for cell in pair):
            pairs = [tuple(math.nan if c is None else float(c) for c in pair) for pair in pairs]
        return [math.nan if how == "divide" and b <= 0 else ARITHMETIC[how](a, b) for a, b in pairs]

    def listed(self, column: TableColumn) -> list[Cell]:
        return list(column.values())

    def preview(self, handle: str, table: Table, whole: bool) -> str:
        details = []
        for name, column in table.items():
            head = [_cell_or_nan(column, cell) for cell in column.head(3)]
            dtype = _pandas(column).dtype or (type(head[0]).__name__ if head else "unknown")
            details.append({"name": name, "dtype": dtype, "first_3_values": head})
        return self.text(
            {"handle": handle, "num_records": row_count(table), "key_details": details}
        )

    def text(self, value: Json) -> str:
        return json.dumps(value) if isinstance(value, dict | list) else str(value)


def _pandas(column: TableColumn) -> _PandasColumn:
    if isinstance(column, _PandasColumn):
        return column
    return _PandasColumn(column.cells, column.rows, column.types)


def _infer_dtype(column: TableColumn) -> TableColumn:
    """Return the column with the type that pandas would infer for it."""
    column = _pandas(column)
    if column.rows and column.dtype in ("int64", "float64"):
        return column
    if column.dtype == "str" and any(cell is not None for cell in column.values()):
        return column
    types = set(map(type, column.values()))
    present = types - {NoneType}
    if types == {int}:
        return replace(column, dtype="int64", nan=False)
    if present == {str}:
        return replace(column, dtype="str", nan=True)
    if str in present or not types or not (present or column.nan):
        return replace(column, dtype="object")
    if int in present:
        floats = [None if cell is None else float(cell) for cell in column.values()]
        column = _pandas(column_of(floats))
    return replace(column, dtype="float64", nan=True)


def _cell_or_nan(column: TableColumn, cell: Cell) -> Cell:
    return math.nan if cell is None and _pandas(column).nan else cell


def _untyped(table: Table) -> Table:
    return {name: replace(_pandas(column), dtype="") for name, column in table.items()}


def _distinct_positions(column: TableColumn) -> list[int]:
    """Return the first position of each value. No NaN equals another, so all of those stay."""
    apart = _pandas(column).nan and column.numeric
    return first_positions(object() if apart and c is None else c for c in column.values())


def _require_rows(table: Table) -> None:
    if not row_count(table):
        raise ToolError("the table is empty")


def _unrolled_length(pattern: str) -> int:
    """Return an upper bound on a pattern's length once its counted repeats are written out.

    Compiling writes them out, with no time limit. At worst they are all nested.
    """
    counts = (regex.sub(r"\D", "", least) for least in regex.findall(r"\{([^,}]*)", pattern))
    doublings = 1 << pattern.count(")+")
    return len(pattern) * doublings * math.prod(int(count or 0) + 1 for count in counts)


def float_statistic(how: str, numbers: list[float]) -> float:
    """Return what `numpy.nan<how>` gives."""
    present = [x for x in numbers if not math.isnan(x)]
    if how in ("argmin", "argmax"):
        pick, worst = (min, math.inf) if how == "argmin" else (max, -math.inf)
        return _fill_nan(numbers, worst).index(pick(present))
    if how in ("min", "max"):
        return (min if how == "min" else max)(present, default=math.nan)
    total = _pairwise_sum(_fill_nan(numbers, 0.0))
    if how == "sum":
        return total
    if not present:
        return math.nan
    mean = total / len(present)
    if how == "mean":
        return mean
    squares = [0.0 if math.isnan(x) else (x - mean) * (x - mean) for x in numbers]
    return math.sqrt(_pairwise_sum(squares) / len(present))


def _fill_nan(numbers: list[float], filler: float) -> list[float]:
    return [filler if math.isnan(x) else x for x in numbers]


def _pairwise_sum(numbers: list[float]) -> float:
    """Add in NumPy's order. The built-in `sum` would correct the rounding from Python 3.12 on."""
    if len(numbers) > _BLOCK:
        half = len(numbers) // (2 * _LANES) * _LANES
        return _pairwise_sum(numbers[:half]) + _pairwise_sum(numbers[half:])
    end = len(numbers) // _LANES * _LANES
    a, b, c, d, e, f, g, h = (reduce(add, numbers[n:end:_LANES], 0.0) for n in range(_LANES))
    return reduce(add, numbers[end:], ((a + b) + (c + d)) + ((e + f) + (g + h)))
