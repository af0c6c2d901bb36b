"""A database's tools as one source: table tools, endpoints and document search."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from typing import Literal

from msgspec import Struct

from misstep.core.errors import InputError
from misstep.core.records import Actor
from misstep.core.values import JsonObject, digest
from misstep.core.world import Response, ToolSpec, World, WorldKind
from misstep.worlds.source import Start, no_such_tool
from misstep.worlds.sql.database import Database, QueryFailed, quoted, subquery
from misstep.worlds.sql.documents import Search, Text
from misstep.worlds.sql.endpoints import Endpoint, EndpointTool
from misstep.worlds.sql.operations import Operations
from misstep.worlds.sql.tables import Shelf, Table
from misstep.worlds.sql.toolsets import (
    SELECTION,
    SLOT,
    TableTool,
    getter,
    getter_name,
    is_tool_name,
    table_tool,
)
from misstep.worlds.sql.workbench import Workbench
from misstep.worlds.threads import in_thread

Toolset = Literal["slot", "selection"]


class Offer(Struct, frozen=True, kw_only=True):
    """What to offer of a database."""

    table_tools: Sequence[Toolset] = ("slot",)
    tables: Mapping[str, str] = {}  # more tables, each as a query
    endpoints: Mapping[str, Endpoint] = {}
    documents: Mapping[str, Sequence[Text]] = {}


class SqlSource:
    kind: WorldKind = "forkable"  # nothing can change, so every world starts alike

    def __init__(self, database: Database, offer: Offer, shelf: Shelf | None = None) -> None:
        self.database, self.operations = database, Operations(database.seconds)
        self.fingerprint = digest([database.fingerprint, offer])
        self._shelf = shelf or Shelf()
        self._queries = {name: f"SELECT * FROM {quoted(name)}" for name in database.relations}
        self._queries |= {name: subquery(sql) for name, sql in offer.tables.items()}
        self.by_name: dict[str, TableTool | EndpointTool | Search] = {}
        self.tools: dict[str, ToolSpec] = {}
        for tool in {t.spec.name: t for t in self._table_tools(offer.table_tools)}.values():
            self.add(tool)
        for name, endpoint in offer.endpoints.items():
            self.add(EndpointTool(name, endpoint, database))
        for name, documents in offer.documents.items():
            self.add(Search(name, documents))

    def add(self, tool: TableTool | EndpointTool | Search) -> None:
        if self.by_name.setdefault(tool.spec.name, tool) is not tool:
            raise InputError(f"two tools of {self.database.path.name} are named {tool.spec.name}")
        self.tools[tool.spec.name] = tool.spec

    def _table_tools(self, toolsets: Sequence[Toolset]) -> Iterator[TableTool]:
        if toolsets:
            about = "Load a table. Gives its handle, which the other tools take, and a preview."
            table = {"type": "string", "enum": list(self._queries)}
            yield table_tool("get_data", "load", about, {"table": table})
        if "slot" in toolsets:
            yield from SLOT
        if "selection" in toolsets:
            yield from SELECTION
            for sql in self._queries.values():
                with suppress(QueryFailed):  # a broken view only fails when it is asked for
                    columns = self.database.columns(sql)
                    yield from (getter(c) for c in columns if is_tool_name(getter_name(c)))

    def load(self, table: str) -> Table:
        return self._shelf.get(self.database, self._queries[table], Operations.adapt)

    def open(self, start: Start) -> AbstractAsyncContextManager[World]:
        return nullcontext(SqlWorld(self, start))


class SqlWorld:
    def __init__(self, source: SqlSource, start: Start) -> None:
        self.tools, self.state, self.clock = source.tools, start.state, start.clock
        self._by_name = source.by_name
        self._workbench = Workbench(source.operations, source.load)
        self._turnstile = asyncio.Lock()  # handles are numbered in the order of the calls

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        found = self._by_name.get(tool)
        if found is None or actor != "agent":
            return no_such_tool(tool)
        if isinstance(found, Search):
            return await found.call(args)
        if isinstance(found, EndpointTool):
            return await in_thread(partial(found.call, args))
        async with self._turnstile:
            return await in_thread(partial(self._workbench.call, found, args))
