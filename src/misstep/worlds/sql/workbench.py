"""One episode's tables, each under a handle, and the calls that make more of them."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import regex

from misstep.core.errors import ToolError, unknown
from misstep.core.values import Json, JsonObject, encode
from misstep.core.world import Response, failed
from misstep.worlds.sql.database import Cell, QueryFailed
from misstep.worlds.sql.operations import Operations, first_positions
from misstep.worlds.sql.tables import Table
from misstep.worlds.sql.toolsets import TableTool

_TOO_LARGE = (RecursionError, MemoryError)
_UNSUITED_CELLS = (TypeError, ValueError, ArithmeticError)  # such as text to add up
_FAILURES = (ToolError, QueryFailed, regex.error, *_TOO_LARGE, *_UNSUITED_CELLS)


class _Made(NamedTuple):
    verb: str
    table: Table
    whole: bool = False


def handle_for(verb: str, first_column: str, number: int) -> str:
    stem, underscore, _ = first_column.partition("_")
    return f"{verb}_{stem if underscore else 'data'}_{number}"


class Workbench:
    """Each action is a method that takes its tool's arguments. Stored tables never change."""

    def __init__(self, operations: Operations, load: Callable[..., Table]) -> None:
        self.operations, self._load = operations, load
        self.tables: dict[str, Table] = {}
        self._made: Counter[str] = Counter()

    def call(self, tool: TableTool, args: JsonObject) -> Response:
        if refusal := tool.validator.refusal(tool.spec.name, args):
            return refusal
        try:
            result = getattr(self, tool.action)(**(tool.presets | args))
        except TimeoutError:
            limit = self.operations.seconds
            return self.failure(f"the pattern ran past its time limit of {limit:g} s")
        except _FAILURES as error:
            return self.failure(str(error) or type(error).__name__)
        text = self._store(result) if isinstance(result, _Made) else self.operations.text(result)
        return Response(text)

    def failure(self, problem: str) -> Response:
        return failed(problem)

    def _store(self, made: _Made) -> str:
        self._made[made.verb] += 1
        handle = handle_for(made.verb, next(iter(made.table)), self._made[made.verb])
        self.tables[handle] = made.table
        return self.operations.preview(handle, made.table, made.whole)

    def _table(self, handle: str) -> Table:
        if handle not in self.tables:
            raise ToolError(unknown("handle", handle, self.tables))
        return self.tables[handle]

    def load(self, **which: Json) -> _Made:
        return _Made("retrieved", self._load(**which))

    def filter(self, data_label: str, key_name: str, value: Cell, condition: str) -> _Made:
        table = self._table(data_label)
        return _Made("filtered", self.operations.filter(table, key_name, value, condition))

    def sort(self, data_label: str, key_name: str, ascending: bool, ranking_array: Json) -> _Made:
        table = self._table(data_label)
        return _Made("sorted", self.operations.sort(table, key_name, ascending, ranking_array))

    def retrieve(self, data_label: str, key_name: Json, distinct: bool, limit: int) -> _Made:
        table = self.operations.retrieve(self._table(data_label), key_name, distinct, int(limit))
        return _Made("retrieved", table, whole=True)

    def aggregate(
        self, data_label: str, key_name: str, aggregation_operation: str, distinct: bool, limit: int
    ) -> Cell:
        table, how = self._table(data_label), aggregation_operation
        return self.operations.aggregate(table, key_name, how, distinct, int(limit))

    def transform(
        self, data_label: str, key_name: str, operation_type: str, operation_args: Json
    ) -> _Made:
        table, how = self._table(data_label), operation_type
        return _Made("transformed", self.operations.transform(table, key_name, how, operation_args))

    def substring(self, data_label: str, key_name: str, **span: int) -> _Made:
        return self.transform(data_label, key_name, "substring", span)

    def date_part(self, data_label: str, key_name: str, datetime_pattern: str) -> _Made:
        return self.transform(data_label, key_name, "datetime", {"pattern": datetime_pattern})

    def concatenate(self, data_label_1: str, data_label_2: str) -> _Made:
        tables = self._table(data_label_1), self._table(data_label_2)
        return _Made("concatenated", self.operations.concatenate(*tables))

    def calculate(self, input_1: Json, input_2: Json, operation: str) -> Json:
        return self.operations.calculate(input_1, input_2, operation)

    def values(self, data_label: str, key_name: str) -> list[Cell]:
        return self.operations.listed(self.operations.column(self._table(data_label), key_name))

    def unique(self, unique_array: list[Json]) -> list[Json]:
        keys = (encode(item) if isinstance(item, list | dict) else item for item in unique_array)
        return [unique_array[position] for position in first_positions(keys)]

    def truncate(self, truncate_array: Json, n: int) -> list[Json]:
        if not isinstance(truncate_array, list):
            raise ToolError("truncate_array must be a list")
        return truncate_array[: int(n)]
