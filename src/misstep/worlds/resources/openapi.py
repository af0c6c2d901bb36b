"""The `openapi` resource: the mock of an API, served on loopback for each episode."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from aiohttp import web

from misstep.core.errors import EpisodeError, Location, describe_exception
from misstep.core.state import Snapshot
from misstep.core.validation import InputRecord, as_list, parse_as
from misstep.core.values import MISSING, JsonObject, decode, encode, shorten
from misstep.core.world import Response, World, WorldStart
from misstep.models.endpoint import is_http_url
from misstep.worlds.config import spec_path
from misstep.worlds.openapi.document import OpenApiDocument
from misstep.worlds.openapi.mock import MAX_ROWS, MockApi
from misstep.worlds.openapi.operations import FORM, MULTIPART, ApiOperation, read_operations
from misstep.worlds.openapi.requests import OperationFinder, RequestParts, arguments_of, base_path
from misstep.worlds.resources.base import Resource, ResourceCopy

MAX_REQUEST_BYTES = 16 * 2**20


class _OpenApiEntry(InputRecord):
    """A suite file's `openapi` entry under `world`."""

    file: str
    env: str
    seed: int = 0
    rows: Annotated[int, msgspec.Meta(ge=0, le=MAX_ROWS)] = 3
    read_only: list[str] | str = []


def read_resource(data: JsonObject, folder: Path, at: Location) -> Resource:
    """Return the resource for a suite file's `openapi` entry."""
    entry = parse_as(data, _OpenApiEntry, at)
    document = OpenApiDocument(spec_path(entry.file, folder, (*at, "file")))
    operations = read_operations(document, as_list(entry.read_only))
    return ServedApi(MockApi(document, operations, entry.seed, entry.rows), entry.env)


class ServedApi:
    """An OpenAPI mock as a resource.

    A copy's address has the path that the variable already had, or else that of the API's server.
    """

    def __init__(self, api: MockApi, variable: str) -> None:
        self.api, self.variable = api, variable
        self.state, self.fingerprint = api.seeded, api.fingerprint
        self._finder, self._base = OperationFinder(api.operations.values()), base_path(api.document)
        held = os.environ.get(variable, "")
        self._path = urlsplit(held).path if is_http_url(held) else self._base

    @asynccontextmanager
    async def open(self, start: WorldStart) -> AsyncIterator[ResourceCopy]:
        async with self.api.open(start) as world:
            copy = _ServedCopy(self, world)
            handler = web.Server(copy.answer, access_log=None)
            server = await asyncio.get_running_loop().create_server(handler, "127.0.0.1", 0)
            origin = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            copy.env, copy.allowed = {self.variable: origin + self._path}, [origin]
            try:
                yield copy
            finally:
                server.close()
                for connection in handler.connections:
                    connection.force_close()

    def fitting(self, path: str) -> list[tuple[ApiOperation, dict[str, str]]]:
        """Return the operations at a path. A client may add the base path itself, or drop it."""
        inner = path.removeprefix(self._path.rstrip("/"))
        paths = (inner, inner.removeprefix(self._base), path.removeprefix(self._base), path)
        return next(filter(None, (list(self._finder.fitting(each)) for each in paths)), [])


class _ServedCopy:
    """One episode's mock, and its answers to requests."""

    protections = ()

    def __init__(self, served: ServedApi, world: World) -> None:
        self._served, self._world = served, world
        self.env: dict[str, str] = {}
        self.allowed: list[str] = []
        self._failure = ""

    async def read(self) -> Snapshot:
        if self._failure:
            raise EpisodeError(self._failure)
        return self._world.state

    async def require_no_bypass(self, pids: Collection[int]) -> None:
        """Do nothing: in Misstep's own runs, it is the guard that keeps them from the real API."""

    async def answer(self, http: web.BaseRequest) -> web.Response:
        document = self._served.api.document
        fitting = self._served.fitting(http.rel_url.raw_path)
        found = next((each for each in fitting if each[0].method == http.method.lower()), None)
        if found is None:
            problem = f"{document.path.name} has no {http.method} {shorten(http.rel_url.raw_path)}"
            _warn_once(problem)
            return _error(
                HTTPStatus.METHOD_NOT_ALLOWED if fitting else HTTPStatus.NOT_FOUND, problem
            )
        operation, parameters = found
        try:
            request = await _read_request(http.clone(client_max_size=MAX_REQUEST_BYTES), parameters)
        except ValueError as error:
            return _error(HTTPStatus.BAD_REQUEST, f"the body cannot be read: {error}")
        try:
            args = arguments_of(request, operation, document)
            return _reply(await self._world.call(operation.spec.name, args), operation)
        except Exception as error:  # it is Misstep's, and must not count against the agent
            self._failure = f"the mock of {document.path.name} raised {describe_exception(error)}"
            return _error(HTTPStatus.INTERNAL_SERVER_ERROR, self._failure)


async def _read_request(http: web.BaseRequest, parameters: dict[str, str]) -> RequestParts:
    parts = RequestParts(parameters, http.query.items(), http.headers, http.cookies)
    if http.content_type in (FORM, MULTIPART):
        fields = (await http.post()).items()
        return parts._replace(form=[(name, _field_text(value)) for name, value in fields])
    text = (await http.read()).decode(errors="replace")
    is_json = "json" in http.content_type or text.startswith(("{", "["))
    return parts._replace(body=MISSING if not text else decode(text) if is_json else text)


def _field_text(value: str | bytes | bytearray | web.FileField) -> str:
    data = value.file.read() if isinstance(value, web.FileField) else value
    return data if isinstance(data, str) else data.decode(errors="replace")


def _reply(response: Response, operation: ApiOperation) -> web.Response:
    if response.error is not None:
        status = re.match(r"HTTP (\d+): ", response.error)
        problem = response.error[status.end() if status else 0 :]
        return _error(int(status[1]) if status else HTTPStatus.BAD_REQUEST, problem)
    if operation.status == HTTPStatus.NO_CONTENT:
        return web.Response(status=operation.status)
    return web.json_response(body=encode(response.value), status=operation.status)


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


@cache
def _warn_once(problem: str) -> None:
    logging.getLogger("misstep").warning(f"{problem}, so its mock refused that request")
