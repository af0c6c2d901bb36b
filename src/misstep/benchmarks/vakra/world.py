"""Capability 1's worlds. A universe is one task's starting table, with one of the two tool sets."""

import asyncio
import json
from collections.abc import Iterator
from functools import partial
from typing import Literal

from msgspec import Struct

from misstep.benchmarks.vakra.table_operations import VakraOperations
from misstep.core.errors import EpisodeError, ToolError, unknown
from misstep.core.records import Actor
from misstep.core.values import JsonObject
from misstep.core.world import Response, WorldStart, no_such_tool
from misstep.worlds.sql.database import QueryFailed, SqliteDatabase, Table, TableCache, quoted
from misstep.worlds.sql.table_tools import (
    SELECTION_TOOLS,
    SLOT_TOOLS,
    TableSession,
    TableTool,
    getter_tool,
    table_tool,
)
from misstep.worlds.threads import run_in_thread

GET_DATA = table_tool(
    "get_data",
    "load",
    "Load the task's table again, under a new handle.",
    {"tool_universe_id": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None}},
)
del GET_DATA.spec.parameters["additionalProperties"]  # upstream lets this one tool take extras

_CLEANING = str.maketrans(" /-", "___", "()")


class TableAlias(Struct, frozen=True):
    """A database table, and the prefix that its columns get."""

    original_table_name: str
    modified_table_name: str


class UniverseJoins(Struct, frozen=True):
    """The tables and join conditions that make a starting table."""

    alias_to_table_dict: dict[str, TableAlias]
    condition_sequence: list[list[str]] = []


class Universe(Struct, frozen=True):
    """A starting table and a tool set, as upstream's mapping file gives them."""

    init_args: UniverseJoins
    server_type: Literal["slot_filling", "selection"] = "slot_filling"


def clean_column_name(column: str) -> str:
    """Return a column's name as upstream's tools spell it."""
    return column.strip().translate(_CLEANING)


class UniverseLayout:
    """A universe's query, columns and tools. Raises `EpisodeError` if its table is missing."""

    def __init__(self, universe: Universe, database: SqliteDatabase) -> None:
        self.database, self._joins = database, universe.init_args
        self._tables = self._joins.alias_to_table_dict
        try:
            self._columns = {
                alias: database.columns(f"SELECT * FROM {quoted(named.original_table_name)}")
                for alias, named in self._tables.items()
            }
            selected, self.sql = self._query()
        except (QueryFailed, LookupError, ValueError) as error:
            raise EpisodeError(
                f"the task's table is not in {database.path.name}: {error}"
            ) from None
        self.columns = list(selected)
        tools = SLOT_TOOLS if universe.server_type == "slot_filling" else self._selection()
        self.by_name = {tool.spec.name: tool for tool in (*tools, GET_DATA)}
        self.tools = {name: tool.spec for name, tool in self.by_name.items()}

    def _selection(self) -> tuple[TableTool, ...]:
        return (*map(getter_tool, self.columns), *SELECTION_TOOLS)

    def _query(self) -> tuple[dict[str, str], str]:
        joined = bool(self._joins.condition_sequence)
        aliases = list(self._tables) if joined else list(self._tables)[-1:]
        selected = {}
        for alias in aliases:
            prefix = f"{self._tables[alias].modified_table_name}_" if alias or joined else ""
            for column in self._columns[alias]:
                selected[prefix + clean_column_name(column)] = f"{_alias(alias)}.{quoted(column)}"
        outputs = ", ".join(f"{source} AS {quoted(name)}" for name, source in selected.items())
        sources = " ".join([self._source(aliases[0]), *self._join_clauses(aliases[0])])
        return selected, f"SELECT {outputs} FROM {sources}"

    def _source(self, alias: str) -> str:
        return f"{quoted(self._tables[alias].original_table_name)} AS {_alias(alias)}"

    def _join_clauses(self, first: str) -> Iterator[str]:
        """Yield the joins.

        All are inner ones, and a condition between two joined tables is dropped.
        """
        joined = {first}
        for left, right, *_ in self._joins.condition_sequence:
            sides = [side.partition(".")[0] for side in (right, left)]
            if new := next((alias for alias in sides if alias not in joined), None):
                joined.add(new)
                yield f"JOIN {self._source(new)} ON {self._column(left)} = {self._column(right)}"

    def _column(self, reference: str) -> str:
        alias, _, name = reference.partition(".")
        known = {clean_column_name(column).lower(): column for column in self._columns[alias]}
        return f"{_alias(alias)}.{quoted(known[clean_column_name(name).lower()])}"


def _alias(alias: str) -> str:
    return quoted(alias or "T")


class _UniverseSession(TableSession):
    def failure(self, problem: str) -> Response:
        return Response(f"Input validation error: {problem}", problem, plain=True)


def _rejected(problem: str) -> Response:
    return Response(json.dumps({"error": problem}), problem)


class UniverseWorld:
    """One episode's table tools.

    Unlike upstream's, its `get_data` cannot load another task's table.
    """

    def __init__(
        self, uuid: str, layout: UniverseLayout, cache: TableCache, start: WorldStart
    ) -> None:
        self.tools, self.state, self.clock = layout.tools, start.state, start.clock
        self._uuid, self._layout, self._table_cache = uuid, layout, cache
        self.session = _UniverseSession(VakraOperations(layout.database.seconds), self._load)
        self._lock = asyncio.Lock()

    def _load(self, **_: object) -> Table:
        try:
            return self._table_cache.get(
                self._layout.database, self._layout.sql, VakraOperations.adapt
            )
        except QueryFailed as error:
            raise ToolError(f"the table could not be loaded: {error}") from None

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        found = self._layout.by_name.get(tool)
        if found is None or actor != "agent":
            return no_such_tool(tool)
        if not found.validator.problem(args) and (problem := self._unknown_name(args)):
            return _rejected(problem)
        async with self._lock:
            return await run_in_thread(partial(self.session.call, found, args))

    def _unknown_name(self, args: JsonObject) -> str | None:
        if (universe := args.get("tool_universe_id")) not in (None, self._uuid):
            return f"unknown universe {universe!r}"
        keys, columns = args.get("key_name", []), self._layout.columns
        unknown_keys = [
            key for key in (keys if isinstance(keys, list) else [keys]) if key not in columns
        ]
        return unknown("column", str(unknown_keys[0]), columns) if unknown_keys else None
