"""Answering calls in process, with the replies and error strings of upstream's servers.

Those are an MCP server, which checks the arguments' JSON types, in front of a FastAPI application.
"""

import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from pydantic import TypeAdapter, ValidationError

from misstep.benchmarks.vakra.endpoints import Endpoint, EndpointQuery
from misstep.benchmarks.vakra.templates import MISFITS
from misstep.core.errors import EpisodeError
from misstep.core.records import Refusal
from misstep.core.values import Json, JsonObject, type_name, well_formed
from misstep.core.world import Response, ToolSpec
from misstep.worlds.sql.database import DatabaseFailed, QueryFailed, QueryTimedOut, SqliteDatabase

MAX_QUERY_SECONDS = 30.0  # as long as upstream's MCP server waits
MAX_REPLY_BYTES = 16 * 2**20  # as for any MCP server

_ENDPOINTS_HOST = "http://localhost:8000"  # only named in errors; nothing is sent there
_STATUSES = {
    422: "Client error '422 Unprocessable Entity'",
    500: "Server error '500 Internal Server Error'",
}
_PARSERS: dict[str, TypeAdapter[Any]] = {
    "string": TypeAdapter(str),
    "integer": TypeAdapter(int),
    "number": TypeAdapter(float),
    "boolean": TypeAdapter(bool),
}


class EndpointDatabase(SqliteDatabase):
    """A domain's database as upstream opens it, so that text which is not UTF-8 fails a query."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, MAX_QUERY_SECONDS)

    def connect(self) -> sqlite3.Connection:
        connection = super().connect()
        connection.text_factory = str
        return connection


def failure(text: str, refusal: Refusal | None = None) -> Response:
    """Return a failed call's response, in exactly these words."""
    return Response(well_formed(text), well_formed(text), plain=True, refusal=refusal)


def status_failure(status: int, url: str) -> Response:
    """Return the response to a call that the application answered with an error status."""
    return failure(
        f"Error calling API: {_STATUSES[status]} for url '{url}'\nFor more information check: "
        f"https://developer.mozilla.org/en-US/docs/Web/HTTP/Status/{status}"
    )


def json_reply(value: Json) -> Response:
    """Return a successful call's response. A BLOB is read as UTF-8."""
    text = json.dumps(value, indent=2, allow_nan=False, default=bytes.decode)
    if len(text) > MAX_REPLY_BYTES:
        raise EpisodeError(f"a tool's reply is over {MAX_REPLY_BYTES >> 20} MB")
    return Response(text)


def argument_refusal(spec: ToolSpec, args: JsonObject) -> Response | None:
    """Return the MCP server's refusal of arguments that do not fit the schema, or None."""
    problem = next(_argument_problems(spec.parameters, args), None)
    return failure(f"Input validation error: {problem}", "invalid_arguments") if problem else None


def _argument_problems(schema: JsonObject, args: JsonObject) -> Iterator[str]:
    """Yield the problems in the words of the `jsonschema` package, its best match first."""
    yield from (f"{key!r} is a required property" for key in schema["required"] if key not in args)
    for key in sorted(schema["properties"].keys() & args.keys(), reverse=True):
        value, wanted = args[key], schema["properties"][key]["type"]
        kind = type_name(value)
        if kind != wanted and not (wanted == "integer" and kind == "number" and value % 1 == 0):
            yield f"{value!r} is not of type {wanted!r}"


def call_endpoint(endpoint: Endpoint, database: EndpointDatabase, args: JsonObject) -> Response:
    """Return an endpoint's response to arguments that fit its schema."""
    if endpoint.query is None:
        raise EpisodeError(
            f"the agent called {endpoint.spec.name}, which could not be derived from upstream's "
            "source; -o server=docker has it"
        )
    # Arguments travel as the texts of a query string.
    sent = {p.name: well_formed(str(args[p.name])) for p in endpoint.parameters if p.name in args}
    url = f"{_ENDPOINTS_HOST}{endpoint.path}?{urlencode(sent)}".removesuffix("?")
    try:
        values = {
            p.name: _PARSERS[p.kind].validate_python(sent[p.name]) if p.name in sent else p.default
            for p in endpoint.parameters
        }
    except ValidationError:
        return status_failure(422, url)
    try:
        return json_reply(_reply(endpoint.query, database, values))
    except (QueryTimedOut, DatabaseFailed) as error:  # another machine might have answered
        raise EpisodeError(f"{endpoint.spec.name}, on {database.path.name}: {error}") from None
    except (QueryFailed, *MISFITS):
        return status_failure(500, url)


def _reply(query: EndpointQuery, database: EndpointDatabase, values: dict[str, Any]) -> Json:
    for name, template in query.before:
        values[name] = template(values)
    with database.cursor(query.sql, query.bindings(values)) as cursor:
        values[query.rows_name] = cursor.fetchone() if query.reads_one_row else cursor.fetchall()
    if not values[query.rows_name]:
        return query.empty_reply(values)
    for name, template in query.after:
        values[name] = template(values)
    return query.reply(values)
