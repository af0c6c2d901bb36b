"""The table tools as VAKRA's server has them, faults included, so that submissions replay alike.

Its tables go through pandas, so types are inferred here as pandas 3 infers them.
"""

import json
import math
import time
from collections.abc import Callable
from functools import cache
from types import NoneType

import regex
from msgspec.structs import replace

from misstep.core.errors import ToolError
from misstep.core.values import Json, JsonObject
from misstep.worlds.sql.database import Cell
from misstep.worlds.sql.floats import float_statistic
from misstep.worlds.sql.operations import (
    ARITHMETIC,
    COMPARISONS,
    DATE_PARTS,
    LONGEST_PATTERN,
    Operations,
    date_of,
    first_positions,
    like_test,
)
from misstep.worlds.sql.tables import Column, Table, column_of, length, take

_LONGEST_UNROLLED = 100_000


def _inferred(column: Column) -> Column:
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
        column = column_of([None if cell is None else float(cell) for cell in column.values()])
    return replace(column, dtype="float64", nan=True)


def _shown(column: Column, cell: Cell) -> Cell:
    return math.nan if cell is None and column.nan else cell


def _untyped(table: Table) -> Table:
    return {name: replace(column, dtype="") for name, column in table.items()}


def _distinct(column: Column) -> list[int]:
    """One NaN never equals another, so each missing number stays."""
    apart = column.nan and column.numeric
    return first_positions(object() if apart and c is None else c for c in column.values())


def _require_rows(table: Table) -> None:
    if not length(table):
        raise ToolError("the table is empty")


class UpstreamOperations(Operations):
    @staticmethod
    def adapt(table: Table) -> Table:
        return {name: _inferred(column) for name, column in table.items()}

    def filter(self, table: Table, key: str, value: Cell, condition: str) -> Table:
        _require_rows(table)
        return super().filter(self.adapt(table), key, value, condition)

    def test(self, column: Column, value: Cell, condition: str) -> Callable[[Cell], bool]:
        if isinstance(value, int) and isinstance(column.head(1)[0], str):
            value = str(value)
        elif value is not None and column.dtype in ("int64", "float64"):
            value = int(value) if column.dtype == "int64" else float(value)
        if condition not in COMPARISONS:
            if column.dtype != "str" or not isinstance(value, str):
                raise ToolError(f"{condition} needs a text column and a text value")
            if condition == "like":
                return like_test(value.replace(".*", "%").replace(".", "_"))
            return self._search_test(value)
        if value is None:
            return self.null_test(condition)
        compare, keeps_missing = COMPARISONS[condition], condition == "not_equal_to"
        return lambda cell: keeps_missing if cell is None else compare(cell, value)

    def _search_test(self, pattern: str) -> Callable[[Cell], bool]:
        if len(pattern) > LONGEST_PATTERN or _unrolled(pattern) > _LONGEST_UNROLLED:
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
            table = take(table, _distinct(self.column(table, keys)))
        picked = super().retrieve(table, keys, False, limit)
        return {name: replace(column, dtype="", nan=False) for name, column in picked.items()}

    def aggregate(self, table: Table, key: str, how: str, distinct: bool, limit: int) -> Cell:
        if not key:
            return super().aggregate(table, key, how, False, -1)
        _require_rows(table)
        picked = self.retrieve(table, key, distinct, limit)[key]
        if how == "count":
            return len(picked.rows)
        cells = [_shown(table[key], cell) for cell in picked.values()]
        if all(isinstance(cell, str) for cell in cells) and how.startswith("arg"):
            return cells.index(min(cells) if how == "argmin" else max(cells))
        if any(cell is None or isinstance(cell, str) for cell in cells):
            raise ToolError(f"{how} needs a column of numbers")
        return float_statistic(how, list(map(float, cells)))

    def transform(self, table: Table, key: str, how: str, args: JsonObject | None) -> Table:
        column, change = self.column(table, key), self.changer(how, args)
        cells = [change(_shown(column, cell)) for cell in column.values()]
        changed = column_of([None if cell != cell else cell for cell in cells])
        return _untyped({**table, key: replace(changed, nan=None not in cells)})

    def changer(self, how: str, args: JsonObject | None) -> Callable[[Cell], Cell]:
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

    def listed(self, column: Column) -> list[Cell]:
        return list(column.values())

    def preview(self, handle: str, table: Table, whole: bool) -> str:
        details = []
        for name, column in table.items():
            head = [_shown(column, cell) for cell in column.head(3)]
            dtype = column.dtype or (type(head[0]).__name__ if head else "unknown")
            details.append({"name": name, "dtype": dtype, "first_3_values": head})
        return self.text({"handle": handle, "num_records": length(table), "key_details": details})

    def text(self, value: Json) -> str:
        return json.dumps(value) if isinstance(value, dict | list) else str(value)


def _unrolled(pattern: str) -> int:
    """Compiling writes counted repeats out, with no time limit. At worst they are all nested."""
    counts = (regex.sub(r"\D", "", least) for least in regex.findall(r"\{([^,}]*)", pattern))
    doublings = 1 << pattern.count(")+")
    return len(pattern) * doublings * math.prod(int(count or 0) + 1 for count in counts)
