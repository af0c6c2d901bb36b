"""The table tools: their schemas, and running their calls on one episode's tables.

There are two sets. SLOT has a few tools with many parameters, and SEL has one tool for each choice
that SLOT leaves open. Names and parameters are VAKRA's; the descriptions are ours.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import regex

from misstep.core.errors import ToolError, unknown
from misstep.core.schema import SchemaValidator
from misstep.core.values import Json, JsonObject, encode
from misstep.core.world import Response, ResultLayout, ToolSpec, error_response
from misstep.models.portable_tools import LEGAL_NAME
from misstep.worlds.sql.database import Cell, QueryFailed, Table
from misstep.worlds.sql.operations import (
    AGGREGATIONS,
    ARITHMETIC,
    CONDITIONS,
    TableOperations,
    first_positions,
)

_HANDLE = {"type": "string", "description": "A table's handle, from an earlier reply."}
_KEY = {"type": "string", "description": "A column's name."}
_TABLE = {"data_label": _HANDLE}
_COLUMN = {**_TABLE, "key_name": _KEY}
_MAYBE_COLUMN = {**_TABLE, "key_name": {**_KEY, "default": ""}}

_DISTINCT = {"distinct": {"type": "boolean", "default": False}}
_LIMIT = {"limit": {"type": "integer", "default": -1, "description": "Rows to keep; -1 for all."}}

_CONDITION_DESCRIPTIONS = {
    "greater_than_equal_to": "is at least the value",
    "less_than_equal_to": "is at most the value",
    "contains": "contains the value, in any case",
    "like": "matches the pattern, in which % is any text and _ any one character",
}
_AGGREGATION_DESCRIPTIONS = {
    "min": "The smallest value of a column.",
    "max": "The largest value of a column.",
    "sum": "The total of a column.",
    "mean": "The average of a column.",
    "count": "The number of values in a column, or of rows if key_name is left out.",
    "std": "The population standard deviation of a column.",
    "argmin": "The position, from 0, of a column's smallest value.",
    "argmax": "The position, from 0, of a column's largest value.",
}

_TOO_LARGE = (RecursionError, MemoryError)
_UNSUITED_CELLS = (TypeError, ValueError, ArithmeticError)  # such as text to add up
_FAILURES = (ToolError, QueryFailed, regex.error, *_TOO_LARGE, *_UNSUITED_CELLS)


class TableTool(NamedTuple):
    """A table tool's schema, and the `TableSession` method that runs it."""

    spec: ToolSpec
    action: str  # the name of the `TableSession` method
    presets: JsonObject  # what the method is given for arguments that the call leaves out
    validator: SchemaValidator


def table_tool(
    name: str, action: str, about: str, properties: JsonObject, **presets: Json
) -> TableTool:
    """Return a table tool. Its parameters are required unless they have a default."""
    required = [key for key, schema in properties.items() if "default" not in schema]
    schema: JsonObject = {"type": "object", "properties": properties, "required": required}
    schema["additionalProperties"] = False
    defaults = {key: s["default"] for key, s in properties.items() if "default" in s}
    layout = ResultLayout(
        rows="rows",
        handle="handle",
        count="num_records",
        samples="first_3_values",
        max_sampled_rows={"load": 0, "filter": 3}.get(action),
    )
    spec = ToolSpec(name, about, schema, result_layout=layout)
    return TableTool(spec, action, defaults | presets, SchemaValidator(schema))


def _any_of(*schemas: str | JsonObject) -> JsonObject:
    return {"anyOf": [{"type": s} if isinstance(s, str) else s for s in schemas]}


def _array(items: JsonObject) -> JsonObject:
    return {"type": "array", "items": items}


def _choice(choices: Iterable[str]) -> JsonObject:
    return {"type": "string", "enum": list(choices)}


def _fixed(kind: str, value: Json) -> JsonObject:
    return {"type": kind, "const": value, "default": value}


_VALUE = {"value": _any_of("string", "number", "null")}

_RANKING = {
    "ranking_array": {
        **_any_of(_array({"type": "number"}), "null"),
        "default": None,
        "description": "One number for each row, to sort by instead of a column.",
    }
}
_OPERAND = _any_of("number", _array(_any_of("number", "null")))

_SHARED_TOOLS = (
    table_tool(
        "Calculator",
        "calculate",
        "Add, subtract, multiply or divide two numbers, or two lists item by item.",
        {"input_1": _OPERAND, "input_2": _OPERAND, "operation": _choice(ARITHMETIC)},
    ),
    table_tool(
        "concatenate_data",
        "concatenate",
        "Make one table from the rows of two tables that have the same columns.",
        {"data_label_1": _HANDLE, "data_label_2": _HANDLE},
    ),
    table_tool(
        "select_unique_values",
        "unique",
        "Drop the repeats from a list of values. It takes the values, not a handle.",
        {"unique_array": _array({})},
    ),
)

SLOT_TOOLS = (
    *_SHARED_TOOLS,
    table_tool(
        "aggregate_data",
        "aggregate",
        "Reduce a column to one value. To count rows, leave key_name out.",
        {**_MAYBE_COLUMN, "aggregation_operation": _choice(AGGREGATIONS), **_DISTINCT, **_LIMIT},
    ),
    table_tool(
        "filter_data",
        "filter",
        "Keep the rows whose column meets a condition. A null value stands for a missing one. "
        "In like, % is any text and _ any one character.",
        {**_COLUMN, **_VALUE, "condition": _choice(CONDITIONS)},
    ),
    table_tool(
        "retrieve_data",
        "retrieve",
        "Get one column of a table, or several.",
        {**_TABLE, "key_name": _any_of("string", _array({"type": "string"})), **_DISTINCT} | _LIMIT,
    ),
    table_tool(
        "sort_data",
        "sort",
        "Sort the rows by a column, largest first unless ascending. Missing values come last.",
        {**_MAYBE_COLUMN, "ascending": {"type": "boolean", "default": False}, **_RANKING},
    ),
    table_tool(
        "transform_data",
        "transform",
        "Replace a column's values. substring takes operation_args {start_index, end_index}; "
        "datetime takes {pattern}, which is %Y, %m or %d; abs takes none.",
        {
            **_COLUMN,
            "operation_type": _choice(("substring", "abs", "datetime")),
            "operation_args": {**_any_of("object", "null"), "default": None},
        },
    ),
)


def _narrow_tools() -> Iterator[TableTool]:
    for condition in CONDITIONS:
        keeps = _CONDITION_DESCRIPTIONS.get(
            condition, f"is {condition.replace('_', ' ')} the value"
        )
        properties = {**_COLUMN, **_VALUE, "condition": _fixed("string", condition)}
        about = f"Keep the rows whose column {keeps}."
        yield table_tool(f"select_data_{condition}", "filter", about, properties)
    for order, first in (("ascending", "smallest"), ("descending", "largest")):
        properties = {**_MAYBE_COLUMN, "ascending": _fixed("boolean", order == "ascending")}
        about = f"Sort the rows by a column, {first} first."
        yield table_tool(f"sort_data_{order}", "sort", about, properties | _RANKING)
    for how, about in _AGGREGATION_DESCRIPTIONS.items():
        fixed = {"aggregation_operation": _fixed("string", how), "limit": _fixed("integer", -1)}
        properties = {**_MAYBE_COLUMN, **_DISTINCT, **fixed}
        yield table_tool(f"compute_data_{how}", "aggregate", about, properties)


SELECTION_TOOLS = (
    *_SHARED_TOOLS,
    *_narrow_tools(),
    table_tool(
        "transform_data_to_substring",
        "substring",
        "Cut each text in a column from start_index, counted from 0, to just before end_index.",
        {**_COLUMN, "start_index": {"type": "integer"}, "end_index": {"type": "integer"}},
    ),
    table_tool(
        "transform_data_to_absolute_value",
        "transform",
        "Replace each number in a column by its absolute value.",
        _COLUMN,
        operation_type="abs",
        operation_args=None,
    ),
    table_tool(
        "transform_data_to_datetime_part",
        "date_part",
        "Replace each date in a column by its year (%Y), month (%m) or day (%d).",
        {**_COLUMN, "datetime_pattern": {"type": "string"}},
    ),
    table_tool(
        "truncate",
        "truncate",
        "Keep the first n of a list of values. It takes the values, not a handle.",
        {
            "truncate_array": _any_of("object", _array({})),
            "n": {"type": "integer", "minimum": 0},
        },
    ),
)


def getter_name(column: str) -> str:
    return f"get_{column}s"


def getter_tool(column: str) -> TableTool:
    """Return SEL's tool for reading one column."""
    about = f"List the values of the column {column}."
    return table_tool(getter_name(column), "values", about, _TABLE, key_name=column)


def is_tool_name(name: str) -> bool:
    """Return whether every provider takes the name."""
    return LEGAL_NAME.fullmatch(name) is not None


class _NewTable(NamedTuple):
    """A table that an action made, with the verb for its handle."""

    verb: str
    table: Table
    whole: bool = False


def handle_for(verb: str, first_column: str, number: int) -> str:
    """Return the handle of a new table, such as `filtered_data_2`."""
    stem, underscore, _ = first_column.partition("_")
    return f"{verb}_{stem if underscore else 'data'}_{number}"


class TableSession:
    """One episode's tables, each under a handle, and the calls that make more of them.

    Each action is a method that takes its tool's arguments. Stored tables never change.
    """

    def __init__(self, operations: TableOperations, load: Callable[..., Table]) -> None:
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
        text = (
            self._store(result) if isinstance(result, _NewTable) else self.operations.text(result)
        )
        return Response(text)

    def failure(self, problem: str) -> Response:
        return error_response(problem)

    def _store(self, made: _NewTable) -> str:
        self._made[made.verb] += 1
        handle = handle_for(made.verb, next(iter(made.table)), self._made[made.verb])
        self.tables[handle] = made.table
        return self.operations.preview(handle, made.table, made.whole)

    def _table(self, handle: str) -> Table:
        if handle not in self.tables:
            raise ToolError(unknown("handle", handle, self.tables))
        return self.tables[handle]

    def load(self, **which: Json) -> _NewTable:
        return _NewTable("retrieved", self._load(**which))

    def filter(self, data_label: str, key_name: str, value: Cell, condition: str) -> _NewTable:
        table = self._table(data_label)
        return _NewTable("filtered", self.operations.filter(table, key_name, value, condition))

    def sort(
        self, data_label: str, key_name: str, ascending: bool, ranking_array: Json
    ) -> _NewTable:
        table = self._table(data_label)
        return _NewTable("sorted", self.operations.sort(table, key_name, ascending, ranking_array))

    def retrieve(self, data_label: str, key_name: Json, distinct: bool, limit: int) -> _NewTable:
        table = self.operations.retrieve(self._table(data_label), key_name, distinct, int(limit))
        return _NewTable("retrieved", table, whole=True)

    def aggregate(
        self, data_label: str, key_name: str, aggregation_operation: str, distinct: bool, limit: int
    ) -> Cell:
        table, how = self._table(data_label), aggregation_operation
        return self.operations.aggregate(table, key_name, how, distinct, int(limit))

    def transform(
        self, data_label: str, key_name: str, operation_type: str, operation_args: Json
    ) -> _NewTable:
        table, how = self._table(data_label), operation_type
        return _NewTable(
            "transformed", self.operations.transform(table, key_name, how, operation_args)
        )

    def substring(self, data_label: str, key_name: str, **span: int) -> _NewTable:
        return self.transform(data_label, key_name, "substring", span)

    def date_part(self, data_label: str, key_name: str, datetime_pattern: str) -> _NewTable:
        return self.transform(data_label, key_name, "datetime", {"pattern": datetime_pattern})

    def concatenate(self, data_label_1: str, data_label_2: str) -> _NewTable:
        tables = self._table(data_label_1), self._table(data_label_2)
        return _NewTable("concatenated", self.operations.concatenate(*tables))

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
