"""OTLP in protobuf, turned into OTLP JSON: from a request's body, or from a file."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from misstep.core.errors import InputError
from misstep.core.values import Json, JsonObject
from misstep.files.json_files import (
    MAX_DOCUMENT_BYTES,
    READ_ERRORS,
    TOO_LARGE,
    JsonDocument,
    check_expansion,
    open_unpacked,
)
from misstep.traces.json_access import get_list

Signal = Literal["traces", "logs"]

SUFFIXES = (".pb", ".binpb")
_ID_BYTES = {"traceId": 16, "spanId": 8, "parentSpanId": 8}
# A request opens with field 1 and its length, then field 1 or 2. The OpenTelemetry Collector's
# file exporter puts four bytes of length before each request.
_OPENING = re.compile(rb"([\0-\x09]...)?\n[\x80-\xff]{0,4}[\x01-\x7f][\n\x12]", re.DOTALL)
_FIELD_2 = b"\x12"  # every request has one, and no JSON text does


def decode_request(body: bytes, signal: Signal) -> JsonObject:
    """Return an export request as OTLP JSON, or raise ValueError."""
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    try:
        message = (TracesData if signal == "traces" else LogsData).FromString(body)
    except DecodeError:
        raise ValueError("this is not OTLP in protobuf, or it was cut short") from None
    request: JsonObject = MessageToDict(message, use_integers_for_enums=True)
    for resource in get_list(request, "resourceSpans", "resourceLogs"):
        for scope in get_list(resource, "scopeSpans", "scopeLogs"):
            for record in get_list(scope, "spans", "logRecords"):
                if signal == "traces" and "spanId" not in record:
                    raise ValueError("a span has no id")
                _ids_to_hex(record)
    return request


def encode_status(message: str) -> bytes:
    """Return the body of an error, a `google.rpc.Status`. A span's status has the same field."""
    from opentelemetry.proto.trace.v1.trace_pb2 import Status

    return bytes(Status(message=message).SerializeToString())


def _ids_to_hex(record: Json) -> None:
    """Rewrite the ids, since OTLP JSON has them in hex where protobuf's own JSON has base64."""
    for key, size in _ID_BYTES.items():
        if key in record:
            if len(raw := base64.b64decode(record[key])) != size:
                raise ValueError(f"a {key} has {len(raw)} bytes, and must have {size}")
            record[key] = raw.hex()
    for link in get_list(record, "links"):
        _ids_to_hex(link)


def is_protobuf(path: Path) -> bool:
    """Return whether a file, gzipped or not, begins as OTLP in protobuf does."""
    with suppress(*READ_ERRORS):
        if path.is_file():  # a pipe reads only once
            with open_unpacked(path) as stream:
                head = stream.read(4096)
            return bool(_OPENING.match(head)) and _FIELD_2 in head
    return False


def protobuf_documents(path: Path) -> Iterator[JsonDocument | InputError]:
    """Yield each request in a file as OTLP JSON. Its number stands for its line."""
    number = 0
    try:
        for number, body in enumerate(_requests(path), 1):
            try:
                yield JsonDocument(_decode_either(body), number)
            except ValueError as error:
                yield InputError(f"{path}, line {number}: {error}")
    except (ValueError, *READ_ERRORS) as error:
        yield InputError(f"{path}, line {number + 1}: cannot read on: {error}")


def _requests(path: Path) -> Iterator[bytes]:
    with open_unpacked(path) as stream:
        is_framed = stream.peek(1)[:1] != b"\n"
        while stream.peek(1):
            size = int.from_bytes(stream.read(4)) if is_framed else MAX_DOCUMENT_BYTES + 1
            body = stream.read(min(size, MAX_DOCUMENT_BYTES + 1))
            if len(body) > MAX_DOCUMENT_BYTES:
                raise ValueError(TOO_LARGE)
            if is_framed and len(body) < size:
                raise ValueError("the file was cut short")
            check_expansion(stream.tell(), path.stat().st_size)
            yield body


def _decode_either(body: bytes) -> JsonObject:
    """Return a request of spans or of log records. A file does not say which it holds."""
    try:
        return decode_request(body, "traces")
    except ValueError:
        return decode_request(body, "logs")
