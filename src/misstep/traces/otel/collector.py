"""Receiving OTLP over HTTP, with the statuses and bodies that its specification gives.

An exporter sends a request again after 503, and drops it after any status from 400 to 415.
"""

import asyncio
import gzip
import io
import re
import zlib
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from misstep.agents.bridge.connection import MAX_REQUEST_BYTES
from misstep.core.values import JsonObject, encode
from misstep.files.json_files import (
    MB,
    READ_ERRORS,
    TOO_MANY,
    count_values,
    exceeded_limit,
    parse_lenient,
)
from misstep.traces.otel.collected import CollectedFile, line_of
from misstep.traces.otel.protobuf import Signal, decode_request, encode_status

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
_RETRY_SECONDS = 2
_MAX_DISCARDED_BYTES = 1024 * MB
_TOO_LARGE = (
    f"the request is over the limit of {MAX_REQUEST_BYTES // MB} MB, unpacked; "
    "lower the exporter's OTEL_BSP_MAX_EXPORT_BATCH_SIZE"
)


class _Scope(msgspec.Struct, rename="camel"):
    spans: list[JsonObject] | None = None
    log_records: list[JsonObject] | None = None


class _Resource(msgspec.Struct, rename="camel"):
    scope_spans: list[_Scope] | None = None
    scope_logs: list[_Scope] | None = None


class _ExportRequest(msgspec.Struct, rename="camel"):
    """The outline that a request in JSON must have."""

    resource_spans: list[_Resource] | None = None
    resource_logs: list[_Resource] | None = None


class Collector:
    """The routes of an OTLP receiver, which stores each request before it answers."""

    def __init__(self, file: CollectedFile, warn: Callable[[str], None]) -> None:
        self.file, self._warn = file, warn
        self.stored = 0  # requests
        self._last_problem = ""
        self._lock = asyncio.Lock()  # one request at a time is unpacked, which bounds the memory
        self.routes = [
            Route("/v1/traces", partial(self._respond, "traces"), methods=["POST"]),
            Route("/v1/logs", partial(self._respond, "logs"), methods=["POST"]),
        ]

    async def _respond(self, signal: Signal, request: Request) -> Response:
        kind = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        try:
            _check_sender(request)
            if kind not in (_PROTOBUF, _JSON):
                problem = f"the Content-Type must be {_PROTOBUF} or {_JSON}"
                raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, problem)
            body = await _read_body(request)
            encoding = request.headers.get("Content-Encoding", "").strip().lower()
            async with self._lock:
                await asyncio.to_thread(self._store, body, encoding, kind, signal)
        except HTTPException as refusal:
            return self._refuse(refusal, kind)
        return Response(b"" if kind == _PROTOBUF else b"{}", media_type=kind)

    def _store(self, body: bytes, encoding: str, kind: str, signal: Signal) -> None:
        body = _decompress(body, encoding)
        try:
            request = decode_request(body, signal) if kind == _PROTOBUF else _parse_json(body)
        except ValueError as error:
            is_large = str(error) == TOO_MANY
            status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE if is_large else HTTPStatus.BAD_REQUEST
            raise HTTPException(status, str(error)) from None
        if not request:
            return
        line = line_of(request)
        if excess := exceeded_limit(len(line), count_values(line)):  # `grade` would refuse it
            raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"as JSON, {excess}")
        try:
            self.file.append(line)
        except OSError as error:
            problem = f"cannot write to {self.file.path.name}: {error.strerror or error}"
            retry = {"Retry-After": str(_RETRY_SECONDS)}
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, problem, retry) from None
        self.stored, self._last_problem = self.stored + 1, ""

    def _refuse(self, refusal: HTTPException, kind: str) -> Response:
        status, problem = int(refusal.status_code), refusal.detail
        if problem != self._last_problem:  # an exporter may drop its spans without a word
            self._last_problem = problem
            self._warn(f"Refused a request ({status}): {problem}")
        if kind == _PROTOBUF:
            return Response(encode_status(problem), status, refusal.headers, _PROTOBUF)
        return Response(encode({"message": problem}), status, refusal.headers, _JSON)


def _check_sender(request: Request) -> None:
    """Refuse a web page, which gives itself away by its Origin, or a rebound name by its Host."""
    if "Origin" in request.headers or not _LOOPBACK.fullmatch(request.headers.get("Host", "")):
        problem = "only programs that address 127.0.0.1 or localhost are answered, and no web page"
        raise HTTPException(HTTPStatus.FORBIDDEN, problem)


async def _read_body(request: Request) -> bytes:
    """Return the body. A larger one is read on and let go, so that its sender hears the answer."""
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            if size <= MAX_REQUEST_BYTES:
                chunks.append(chunk)
            elif size > _MAX_DISCARDED_BYTES:
                break
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "the sender hung up") from None
    if size > MAX_REQUEST_BYTES:
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, _TOO_LARGE)
    return b"".join(chunks)


def _decompress(body: bytes, encoding: str) -> bytes:
    """Return the body without its Content-Encoding. It stops decompressing at the limit."""
    try:
        if encoding == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_REQUEST_BYTES + 1)
        elif encoding == "deflate":
            inflater = zlib.decompressobj()
            body = inflater.decompress(body, MAX_REQUEST_BYTES + 1)
            if not inflater.eof and len(body) <= MAX_REQUEST_BYTES:
                raise EOFError
        elif encoding not in ("", "identity"):
            problem = "the Content-Encoding must be gzip or deflate, or absent"
            raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, problem)
    except READ_ERRORS:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"the body is not whole {encoding}") from None
    if len(body) > MAX_REQUEST_BYTES:
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, _TOO_LARGE)
    return body


def _parse_json(body: bytes) -> JsonObject:
    request: JsonObject = parse_lenient(body)
    outline = msgspec.convert(request, _ExportRequest)
    if outline.resource_spans or outline.resource_logs or request.get("resource_spans"):
        return request
    if any(request.values()):
        raise ValueError("this is not OTLP: it has no resourceSpans or resourceLogs")
    return {}
