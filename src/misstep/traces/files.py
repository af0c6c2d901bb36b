"""Reading other tools' JSON: a file as a stream of documents, and lenient getters for their fields.

Anything in a trace may be absent or renamed, so each `get_…` takes several keys, and reads the
first whose value is not null.
"""

import codecs
import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from misstep.core.errors import InputError
from misstep.core.values import Json, JsonObject, encode, well_formed

MB = 2**20
MAX_DOCUMENT_BYTES = 256 * MB  # in one document, or one line of JSON Lines
MAX_DOCUMENT_VALUES = (
    20_000_000  # in one document; in memory, each takes some 70 bytes however small
)
MAX_DEPTH = 200
MAX_EXPANSION = 500  # times the packed size, once more than `FREE_BYTES` has come out
FREE_BYTES = 64 * MB

NOT_JSON = "this is not valid JSON"
TOO_LARGE = f"it is over the limit of {MAX_DOCUMENT_BYTES // MB} MB for one document"
TOO_MANY = f"it is over the limit of {MAX_DOCUMENT_VALUES:,} values for one document"
TOO_DEEP = f"it is nested more than the limit of {MAX_DEPTH} levels deep"

_GZIP = b"\x1f\x8b"
_UNINDENTED = re.compile(rb"\n(?=[\[{])")  # a line on which another document may begin
_READ_ERRORS = (OSError, EOFError, zlib.error, UnicodeError)
# Python writes NaN and Infinity, which JSON lacks; they are read as null.
_lenient = json.JSONDecoder(parse_constant=lambda _: None, strict=False)

MAX_COUNT = 2**53


class JsonDocument(NamedTuple):
    data: Json
    line: int
    text: bytes = b""
    alone: bool = False  # it is all that its file holds


class LimitExceeded(ValueError):
    """A limit was passed."""


class TextBudget:
    """The text that one trace may hold, once what it shares is written out each time."""

    left = MAX_DOCUMENT_BYTES

    def take(self, text: str) -> str:
        self.left -= len(text)
        if self.left < 0:
            raise LimitExceeded(f"written out, {TOO_LARGE}")
        return text


def read_documents(path: Path) -> Iterator[JsonDocument | InputError]:
    """Each line of JSON Lines, or else each whole document. What cannot be read is an error."""
    lines = _LineReader()
    try:
        with _opened(path) as stream:
            yield from _split(lines.of(stream), path)
    except LimitExceeded as error:
        yield InputError(f"{path}, line {lines.number + 1}: {error}")
    except _READ_ERRORS as error:
        problem = getattr(error, "strerror", None) or error
        yield InputError(f"{path}, line {lines.number + 1}: cannot read on: {problem}")


def begins_with(path: Path, mark: bytes) -> bool:
    """False for a pipe, which can be read only once."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(mark)) == mark
    return False


def parse_json(text: bytes | str) -> Json:
    """Raises ValueError, which is `LimitExceeded` if the text is past a limit."""
    if len(text) > MAX_DOCUMENT_VALUES and count_values(text) > MAX_DOCUMENT_VALUES:
        raise LimitExceeded(TOO_MANY)
    try:
        try:
            data = msgspec.json.decode(text)
        except (msgspec.DecodeError, UnicodeError):
            data = _tidied(_lenient.decode(_as_text(text).strip("\ufeff\x1a\r\n")))
    except RecursionError:
        raise LimitExceeded(TOO_DEEP) from None
    if len(text) > 2 * MAX_DEPTH:
        _check_depth(data)
    return data


def count_values(text: bytes | str) -> int:
    """At most how many values the text holds, told without parsing it."""
    if isinstance(text, str):
        return sum(map(text.count, ",[{"))
    return sum(map(text.count, b",[{"))


def exceeded_limit(size: int, values: int) -> str | None:
    """Why a document that is gathered from pieces can take no more."""
    if size > MAX_DOCUMENT_BYTES:
        return TOO_LARGE
    return TOO_MANY if values > MAX_DOCUMENT_VALUES else None


def items_of(document: JsonDocument) -> Iterator[JsonDocument]:
    """The items of a list, each with its own line where that can be told."""
    try:
        texts = msgspec.json.decode(document.text, type=list[msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError):
        yield from (JsonDocument(item, document.line) for item in document.data)
        return
    line, last, end = document.line, 0, 0
    for item, text in zip(document.data, map(bytes, texts), strict=True):
        start = document.text.index(text, end)
        line += document.text.count(b"\n", last, start)
        last, end = start, start + len(text)
        yield JsonDocument(item, line, text)


def check_expansion(unpacked: int, packed: int) -> None:
    if unpacked > max(FREE_BYTES, MAX_EXPANSION * packed):
        raise LimitExceeded(
            f"it unpacks to over the limit of {MAX_EXPANSION} times its size, as a "
            "decompression bomb does; if you trust it, unpack it first"
        )


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        if file.peek(2)[:2] != _GZIP:
            yield file
            return
        _refuse_bomb(file)
        with gzip.open(file) as unpacked:
            yield unpacked  # type: ignore[misc]


def _refuse_bomb(file: IO[bytes]) -> None:
    """Unpack once without keeping anything, which is far quicker than reading the lines."""
    with suppress(*_READ_ERRORS), gzip.open(file) as unpacked:
        while unpacked.read(MB):
            check_expansion(unpacked.tell(), file.tell())
    file.seek(0)


class _LineReader:
    """Numbered lines, in UTF-8, none over the limit."""

    number = 0

    def of(self, stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
        start = stream.peek(4)[:4]  # type: ignore[attr-defined]
        encoding = json.detect_encoding(start)
        source = stream if encoding.startswith("utf-8") else io.TextIOWrapper(stream, encoding)
        if start.startswith(codecs.BOM_UTF8):
            stream.read(len(codecs.BOM_UTF8))
        while line := source.readline(MAX_DOCUMENT_BYTES + 1):
            if len(line) > MAX_DOCUMENT_BYTES:
                raise LimitExceeded(TOO_LARGE)
            self.number += 1
            yield self.number, line if isinstance(line, bytes) else line.encode()


def _split(lines: Iterator[tuple[int, bytes]], path: Path) -> Iterator[JsonDocument | InputError]:
    filled = (pair for pair in lines if pair[1].strip(b" \t\r\n\x1a"))
    head = list(islice(filled, 2))
    if not head:
        yield InputError(f"{path} is empty")
    elif len(head) == 1 or not _opens_a_document(head[0][1], head[1][1]):
        for number, line in chain(head, filled):
            yield _document(line, number, path, alone=len(head) == 1)
    else:
        gap = b"\n" * (head[1][0] - head[0][0] - 1)
        text = _joined(chain([head[0][1], gap, head[1][1]], (line for _, line in lines)))
        yield from _whole(text, head[0][0], path)


def _opens_a_document(first: bytes, second: bytes) -> bool:
    """Whether these lines begin one document, rather than JSON Lines whose first may be broken."""
    first = first.strip()
    if not first.startswith((b"{", b"[")) or _is_json(first):
        return False
    return first.endswith(b"[") or second[:1].isspace() or not _is_json(second)


def _is_json(text: bytes) -> bool:
    try:
        parse_json(text)
    except ValueError as error:
        return isinstance(error, LimitExceeded)
    return True


def _joined(lines: Iterable[bytes]) -> bytes:
    text = io.BytesIO()
    for line in lines:
        text.write(line)
        if text.tell() > MAX_DOCUMENT_BYTES:
            raise LimitExceeded(f"{TOO_LARGE}; write one trace on each line, as JSON Lines")
    return text.getvalue()


def _document(text: bytes, line: int, path: Path, alone: bool = False) -> JsonDocument | InputError:
    try:
        return JsonDocument(parse_json(text), line, text, alone)
    except ValueError as error:
        if isinstance(error, json.JSONDecodeError):
            line += min(error.lineno - 1, text.rstrip().count(b"\n"))
            return InputError(f"{path}, line {line}: {NOT_JSON}: {error.msg}")
        return InputError(f"{path}, line {line}: {error}")


def _whole(text: bytes, line: int, path: Path) -> Iterator[JsonDocument | InputError]:
    """One document; or several in a row, as console exporters print spans."""
    whole = _document(text, line, path, alone=True)
    second = None if isinstance(whole, JsonDocument) else _UNINDENTED.search(text)
    if second is None or text[: second.start()].rstrip().endswith(b"["):
        yield whole
        return
    starts = (match.end() for match in _UNINDENTED.finditer(text))
    for start, end in pairwise(chain([0], starts, [len(text)])):
        yield _document(text[start:end], line, path)
        line += text.count(b"\n", start, end)


def _as_text(text: bytes | str) -> str:
    if isinstance(text, str):
        return text
    try:
        return text.decode()
    except UnicodeDecodeError:
        raise ValueError(f"{NOT_JSON}, or not saved as UTF-8") from None


def _tidied(data: Json) -> Json:
    """The data without halves of surrogate pairs, which cannot be stored."""
    return json.loads(well_formed(json.dumps(data, ensure_ascii=False)))


def _check_depth(data: Json) -> None:
    level: list[Json] = [[data]]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise LimitExceeded(TOO_DEEP)


def get_first(data: Json, *keys: str) -> Json:
    """Return the value of the first of these keys that has one, or None."""
    if isinstance(data, dict):
        for key in keys:
            if (value := data.get(key)) is not None:
                return value
    return None


def get_object(data: Json, *keys: str) -> JsonObject:
    """Return the value if it is an object, and `{}` otherwise."""
    value = get_first(data, *keys)
    return value if isinstance(value, dict) else {}


def get_list(data: Json, *keys: str) -> list[Json]:
    """Return the value if it is a list, and `[]` otherwise."""
    value = get_first(data, *keys)
    return value if isinstance(value, list) else []


def get_text(data: Json, *keys: str) -> str:
    """Return the value as text if it is a string or an integer, and empty text otherwise."""
    if isinstance(data, dict):
        for key in keys:
            if (value := data.get(key)) is not None:
                return str(value) if isinstance(value, (str, int)) else ""
    return ""


def as_number(value: Json) -> float | None:
    """Return the value as a finite float, or None if it is no number."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def get_count(data: Json, *keys: str) -> int:
    """Return the value as an integer from 0 to `MAX_COUNT`, and 0 if it is no number."""
    value = get_first(data, *keys)
    return 0 if value is None else min(max(0, int(as_number(value) or 0)), MAX_COUNT)


def as_text(value: Json) -> str:
    """Return text as it is, null as empty text, and anything else as JSON."""
    return value if isinstance(value, str) else "" if value is None else encode(value).decode()


def parse_if_json(value: Json) -> Json:
    """Return the object or list that a text holds, if it holds one, and otherwise the value."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parse_json(value)
        except ValueError:
            return value
    return value
