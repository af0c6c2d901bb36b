"""The `sqlite` tool source: table tools, endpoints and document search over a SQLite database."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from misstep.core.errors import DocumentError, InputError, Location
from misstep.core.records import Actor
from misstep.core.schema import SchemaValidator
from misstep.core.validation import InputRecord, as_list, as_mapping, parse_as
from misstep.core.values import Json, JsonObject, digest, encode
from misstep.core.world import (
    Response,
    ResultLayout,
    ToolSource,
    ToolSpec,
    World,
    WorldKind,
    WorldStart,
    error_response,
    no_such_tool,
)
from misstep.files.disk import existing_file, path_in_folder
from misstep.files.documents import read_document
from misstep.worlds.sql.database import (
    DEFAULT_TIMEOUT_SECONDS,
    QueryFailed,
    SqliteDatabase,
    Table,
    TableCache,
    quoted,
    subquery,
)
from misstep.worlds.sql.documents import DocumentSearch, TitledText, read_collection
from misstep.worlds.sql.operations import MAX_REPLY_ROWS, TableOperations
from misstep.worlds.sql.table_tools import (
    SELECTION_TOOLS,
    SLOT_TOOLS,
    TableSession,
    TableTool,
    getter_name,
    getter_tool,
    is_tool_name,
    table_tool,
)
from misstep.worlds.threads import run_in_thread

Toolset = Literal["slot", "selection"]

ParameterType = Literal["string", "integer", "number"]


class _SqliteEntry(InputRecord):
    """A suite file's `{sqlite: …}` entry."""

    sqlite: str
    table_tools: list[Toolset]
    tables: dict[str, str] = {}
    endpoints: str | dict[str, Any] = {}
    documents: dict[str, str] = {}
    timeout: Annotated[float, Meta(gt=0, le=1e6)] = DEFAULT_TIMEOUT_SECONDS


class SqlEndpoint(InputRecord, omit_defaults=True):
    """A named query whose parameters are bound, as a suite file gives it."""

    description: str
    sql: str  # with `:name` for each parameter
    parameters: dict[str, ParameterType] = {}


class SqlToolConfig(Struct, frozen=True, kw_only=True):
    """Which tools to offer over a database."""

    table_tools: Sequence[Toolset] = ("slot",)
    tables: Mapping[str, str] = {}  # more tables, each as a query
    endpoints: Mapping[str, SqlEndpoint] = {}
    documents: Mapping[str, Sequence[TitledText]] = {}


def read_source(data: JsonObject, folder: Path, at: Location) -> ToolSource:
    """Return the tool source for a suite file's `{sqlite: …}` entry."""
    entry = parse_as(
        {**data, "table_tools": as_list(data.get("table_tools", "slot"))}, _SqliteEntry, at
    )
    path = existing_file(entry.sqlite, folder, (*at, "sqlite"))
    try:
        database = SqliteDatabase(path, entry.timeout)
    except InputError as error:
        raise DocumentError((*at, "sqlite"), str(error)) from None
    for name, sql in entry.tables.items():
        _check_query(sql, {}, database, (*at, "tables", name))
    if isinstance(entry.endpoints, str):
        document = read_document(existing_file(entry.endpoints, folder, (*at, "endpoints")))
        with document.locating():
            endpoints = _read_endpoints(document.data, database, ())
    else:
        endpoints = _read_endpoints(entry.endpoints, database, (*at, "endpoints"))
    documents = _read_collections(entry.documents, folder, (*at, "documents"))
    config = SqlToolConfig(
        table_tools=entry.table_tools, tables=entry.tables, endpoints=endpoints, documents=documents
    )
    return SqlSource(database, config)


class EndpointTool:
    """The tool that runs one `SqlEndpoint`."""

    def __init__(self, name: str, endpoint: SqlEndpoint, database: SqliteDatabase) -> None:
        schema = {
            "type": "object",
            "properties": {key: {"type": kind} for key, kind in endpoint.parameters.items()},
            "required": list(endpoint.parameters),
            "additionalProperties": False,
        }
        self.spec = ToolSpec(name, endpoint.description, schema, result_layout=ResultLayout("rows"))
        self._sql, self._database, self._validator = endpoint.sql, database, SchemaValidator(schema)

    def call(self, args: JsonObject) -> Response:
        if refusal := self._validator.refusal(self.spec.name, args):
            return refusal
        try:
            columns, rows = self._database.query(self._sql, args, MAX_REPLY_ROWS + 1)
        except QueryFailed as error:
            return error_response(str(error))
        reply: JsonObject = {"columns": columns, "rows": rows[:MAX_REPLY_ROWS]}
        if len(rows) > MAX_REPLY_ROWS:
            reply["truncated"] = True
        return Response(encode(reply).decode())


class SqlSource:
    """A SQLite database as a tool source, which can only be read."""

    kind: WorldKind = "forkable"  # nothing can change, so every world starts alike

    def __init__(
        self, database: SqliteDatabase, config: SqlToolConfig, cache: TableCache | None = None
    ) -> None:
        self.database, self.operations = database, TableOperations(database.seconds)
        self.fingerprint = digest([database.fingerprint, config])
        self._cache = cache or TableCache()
        self._queries = {name: f"SELECT * FROM {quoted(name)}" for name in database.relations}
        self._queries |= {name: subquery(sql) for name, sql in config.tables.items()}
        self.by_name: dict[str, TableTool | EndpointTool | DocumentSearch] = {}
        self.tools: dict[str, ToolSpec] = {}
        for tool in {t.spec.name: t for t in self._table_tools(config.table_tools)}.values():
            self.add(tool)
        for name, endpoint in config.endpoints.items():
            self.add(EndpointTool(name, endpoint, database))
        for name, documents in config.documents.items():
            self.add(DocumentSearch(name, documents))

    def add(self, tool: TableTool | EndpointTool | DocumentSearch) -> None:
        if self.by_name.setdefault(tool.spec.name, tool) is not tool:
            raise InputError(f"two tools of {self.database.path.name} are named {tool.spec.name}")
        self.tools[tool.spec.name] = tool.spec

    def _table_tools(self, toolsets: Sequence[Toolset]) -> Iterator[TableTool]:
        if toolsets:
            about = "Load a table. Gives its handle, which the other tools take, and a preview."
            table = {"type": "string", "enum": list(self._queries)}
            yield table_tool("get_data", "load", about, {"table": table})
        if "slot" in toolsets:
            yield from SLOT_TOOLS
        if "selection" in toolsets:
            yield from SELECTION_TOOLS
            for sql in self._queries.values():
                with suppress(QueryFailed):  # a broken view only fails when it is asked for
                    columns = self.database.columns(sql)
                    yield from (getter_tool(c) for c in columns if is_tool_name(getter_name(c)))

    def load(self, table: str) -> Table:
        return self._cache.get(self.database, self._queries[table], TableOperations.adapt)

    def open(self, start: WorldStart) -> AbstractAsyncContextManager[World]:
        return nullcontext(SqlWorld(self, start))


class SqlWorld:
    """One episode's view of a database, with the tables that its calls have made."""

    def __init__(self, source: SqlSource, start: WorldStart) -> None:
        self.tools, self.state, self.clock = source.tools, start.state, start.clock
        self._by_name = source.by_name
        self._session = TableSession(source.operations, source.load)
        self._lock = asyncio.Lock()  # handles are numbered in the order of the calls

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        found = self._by_name.get(tool)
        if found is None or actor != "agent":
            return no_such_tool(tool)
        if isinstance(found, DocumentSearch):
            return await found.call(args)
        if isinstance(found, EndpointTool):
            return await run_in_thread(partial(found.call, args))
        async with self._lock:
            return await run_in_thread(partial(self._session.call, found, args))


def _read_endpoints(data: Json, database: SqliteDatabase, at: Location) -> dict[str, SqlEndpoint]:
    endpoints = {}
    for name, item in as_mapping(data, "endpoints", at).items():
        _check_name(name, (*at, name))
        endpoint = endpoints[name] = parse_as(item, SqlEndpoint, (*at, name))
        _check_query(endpoint.sql, dict.fromkeys(endpoint.parameters), database, (*at, name, "sql"))
    return endpoints


def _read_collections(
    files: dict[str, str], folder: Path, at: Location
) -> dict[str, list[TitledText]]:
    for name in files:
        _check_name(f"query_{name}", (*at, name))
    return {name: read_collection(path_in_folder(folder, file)) for name, file in files.items()}


def _check_name(name: str, at: Location) -> None:
    if not is_tool_name(name):
        raise DocumentError(
            at, f"{name!r} cannot name a tool; use up to 64 letters, digits, _ and -"
        )


def _check_query(sql: str, values: JsonObject, database: SqliteDatabase, at: Location) -> None:
    try:
        database.columns(sql, values)
    except QueryFailed as error:
        raise DocumentError(
            at, f"this must be one SELECT that the database can run: {error}"
        ) from None
