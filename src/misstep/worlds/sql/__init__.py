"""`{sqlite: FILE}` in a suite file: tools that read a SQLite database."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from misstep.core.errors import InputError, Invalid, Location
from misstep.core.shapes import Shape, as_list, as_mapping, read
from misstep.core.values import Json, JsonObject
from misstep.files.documents import read_document
from misstep.files.paths import beside, existing_file
from misstep.worlds.source import ToolSource
from misstep.worlds.sql.database import SECONDS, Database, QueryFailed
from misstep.worlds.sql.documents import Text, read_collection
from misstep.worlds.sql.endpoints import Endpoint
from misstep.worlds.sql.source import Offer, SqlSource, Toolset
from misstep.worlds.sql.toolsets import is_tool_name


class _Entry(Shape):
    sqlite: str
    table_tools: list[Toolset]
    tables: dict[str, str] = {}
    endpoints: str | dict[str, Any] = {}
    documents: dict[str, str] = {}
    timeout: Annotated[float, Meta(gt=0, le=1e6)] = SECONDS


def read_source(data: JsonObject, folder: Path, at: Location) -> ToolSource:
    entry = read({**data, "table_tools": as_list(data.get("table_tools", "slot"))}, _Entry, at)
    path = existing_file(entry.sqlite, folder, (*at, "sqlite"))
    try:
        database = Database(path, entry.timeout)
    except InputError as error:
        raise Invalid((*at, "sqlite"), str(error)) from None
    for name, sql in entry.tables.items():
        _check_query(sql, {}, database, (*at, "tables", name))
    if isinstance(entry.endpoints, str):
        document = read_document(existing_file(entry.endpoints, folder, (*at, "endpoints")))
        with document.locating():
            endpoints = _endpoints(document.data, database, ())
    else:
        endpoints = _endpoints(entry.endpoints, database, (*at, "endpoints"))
    documents = _collections(entry.documents, folder, (*at, "documents"))
    offer = Offer(
        table_tools=entry.table_tools, tables=entry.tables, endpoints=endpoints, documents=documents
    )
    return SqlSource(database, offer)


def _endpoints(data: Json, database: Database, at: Location) -> dict[str, Endpoint]:
    endpoints = {}
    for name, item in as_mapping(data, "endpoints", at).items():
        _check_name(name, (*at, name))
        endpoint = endpoints[name] = read(item, Endpoint, (*at, name))
        _check_query(endpoint.sql, dict.fromkeys(endpoint.parameters), database, (*at, name, "sql"))
    return endpoints


def _collections(files: dict[str, str], folder: Path, at: Location) -> dict[str, list[Text]]:
    for name in files:
        _check_name(f"query_{name}", (*at, name))
    return {name: read_collection(beside(folder, file)) for name, file in files.items()}


def _check_name(name: str, at: Location) -> None:
    if not is_tool_name(name):
        raise Invalid(at, f"{name!r} cannot name a tool; use up to 64 letters, digits, _ and -")


def _check_query(sql: str, values: JsonObject, database: Database, at: Location) -> None:
    try:
        database.columns(sql, values)
    except QueryFailed as error:
        raise Invalid(at, f"this must be one SELECT that the database can run: {error}") from None
