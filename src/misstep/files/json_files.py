"""Reading JSON and JSON Lines files, gzipped or not, within limits of size and nesting.

What a person wrote is parsed strictly, with advice on a mistake (`parse_json`). What a program
logged is parsed leniently (`parse_lenient`), and streamed (`read_documents`).
"""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec

from misstep.core.errors import InputError
from misstep.core.values import Json, decode, encode, well_formed
from misstep.files.disk import detect_encoding

MB = 2**20
MAX_DOCUMENT_BYTES = 256 * MB  # in one document, or one line of JSON Lines
MAX_DOCUMENT_VALUES = 20_000_000  # in memory, each takes some 70 bytes however small
MAX_DEPTH = 100
MAX_TRACE_DEPTH = 200  # a trace wraps its tools' values in levels of its own
MAX_EXPANSION = 500  # times the packed size, once more than `FREE_BYTES` has come out
FREE_BYTES = 64 * MB

NOT_JSON = "this is not valid JSON"
TOO_LARGE = f"it is over the limit of {MAX_DOCUMENT_BYTES // MB} MB for one document"
TOO_MANY = f"it is over the limit of {MAX_DOCUMENT_VALUES:,} values for one document"
FENCE_ADVICE = "remove the ``` lines of the code fence"
SPACE_ADVICE = "replace the no-break space with a plain one"
READ_ERRORS = (OSError, EOFError, zlib.error, UnicodeError)

_TOO_DEEP = "it is nested more than the limit of {} levels deep"
_ADVICE: dict[str | tuple[str, ...], str] = {
    "```": FENCE_ADVICE,
    "\xa0": SPACE_ADVICE,
    ("//", "/*", "#"): "remove the comment",
    ("'", "“"): 'put text in straight double quotes (")',
}
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_UNINDENTED = re.compile(rb"\n(?=[\[{])")  # a line on which another document may begin
# Python writes NaN and Infinity, which JSON lacks; they are read as null.
_lenient = json.JSONDecoder(parse_constant=lambda _: None, strict=False)


class JsonDocument(NamedTuple):
    """One document of a file, or one line of JSON Lines."""

    data: Json
    line: int
    text: bytes = b""
    alone: bool = False  # it is all that its file holds


class LimitExceeded(ValueError):
    """A document is past a limit of size or nesting."""


# Opening files


@contextmanager
def open_unpacked(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """Open a file for reading, through gzip if it is packed. Reading raises `READ_ERRORS`."""
    with path.open("rb") as file:
        yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file


def read_lines(path: Path, *, any_encoding: bool = False) -> Iterator[tuple[int, bytes]]:
    """Yield each line of a JSON file in UTF-8, with its number, holding one at a time.

    JSON is in UTF-8, UTF-16 or UTF-32; a file that a person saved may be in `any_encoding`.
    Raises `InputError` at the line where the file cannot be read on.
    """
    number = 1
    try:
        with open_unpacked(path) as stream:
            if isinstance(stream, gzip.GzipFile):
                _check_gzip(stream, path.stat().st_size)
            encoding: str = json.detect_encoding(stream.peek(4)[:4])
            if any_encoding:
                encoding = detect_encoding(stream, path)
                stream.seek(0)
            # A stray byte is passed on, so that it spoils its own line and no other.
            text = io.TextIOWrapper(stream, encoding, "surrogateescape")
            while line := text.readline(MAX_DOCUMENT_BYTES + 1).encode(errors="surrogateescape"):
                if len(line) > MAX_DOCUMENT_BYTES:
                    raise LimitExceeded(TOO_LARGE)
                yield number, line
                number += 1
    except LimitExceeded as error:
        raise InputError(f"{path}, line {number}: {error}") from None
    except READ_ERRORS as error:
        problem = getattr(error, "strerror", None) or error
        raise InputError(f"{path}, line {number}: cannot read on: {problem}") from None


def _is_blank(line: bytes) -> bool:
    return not line.strip(b" \t\r\n\x1a")


def begins_with(path: Path, mark: bytes) -> bool:
    """Return whether a file starts with these bytes; False for a pipe, which reads only once."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(mark)) == mark
    return False


def _check_gzip(stream: gzip.GzipFile, packed_size: int) -> None:
    """Refuse a decompression bomb before any of it is used. Counting is far quicker than lines."""
    with suppress(*READ_ERRORS):
        while stream.read(MB):
            check_expansion(stream.tell(), packed_size)
    stream.seek(0)


# Limits


def check_expansion(unpacked: int, packed: int) -> None:
    """Raise `LimitExceeded` if data of these sizes is a decompression bomb."""
    if unpacked > max(FREE_BYTES, MAX_EXPANSION * packed):
        raise LimitExceeded(
            f"it unpacks to over the limit of {MAX_EXPANSION} times its size, as a "
            "decompression bomb does; if you trust it, unpack it first"
        )


def exceeded_limit(size: int, values: int) -> str | None:
    """Return which limit a document of this many bytes and values is past, if any."""
    if size > MAX_DOCUMENT_BYTES:
        return TOO_LARGE
    return TOO_MANY if values > MAX_DOCUMENT_VALUES else None


def count_values(text: bytes | str) -> int:
    """Return at most how many values the text holds, without parsing it."""
    if isinstance(text, str):
        return sum(map(text.count, ",[{"))
    return sum(map(text.count, b",[{"))


def _check_depth(data: Json, text: bytes | str, limit: int) -> None:
    if len(text) <= 2 * limit:
        return
    level: list[Json] = [[data]]
    for _ in range(limit + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise LimitExceeded(_TOO_DEEP.format(limit))


# JSON that a person wrote


def parse_json(text: str, path: Path, first_line: int = 1, *, unique_keys: bool = False) -> Json:
    """Parse JSON that begins at `first_line` of a file, or raise `InputError` with the fix.

    `unique_keys` refuses a repeated key. It is for the user's own files, which they can mend.
    """
    try:
        data = decode(text)
        _check_depth(data, text, MAX_DEPTH)
    except LimitExceeded as error:
        raise InputError(f"{path}, line {first_line}: {error}") from None
    except ValueError as error:
        line, problem = _find_mistake(text) or (0, str(error))
        raise InputError(f"{path}, line {first_line + line}: not JSON: {problem}") from None
    if unique_keys and (repeated := _find_repeated_key(text, data)):
        raise InputError(f"{path}, line {first_line + repeated[0]}: {key_twice(repeated[1])}")
    return data


def key_twice(key: str) -> str:
    """Return the message for a repeated key."""
    return f"the key {key!r} appears twice; remove one"


def _find_mistake(text: str) -> tuple[int, str] | None:
    """Return the line, from 0, of the first syntax error, and advice on it."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return _explain_syntax_error(error)
    except (RecursionError, ValueError):
        return None
    for token in re.finditer(f"{_STRING}|(NaN|-?Infinity)", text):
        if token[1]:
            advice = f"write a number or null in place of {token[1]}"
            return text.count("\n", 0, token.start()), advice
    return None


def _explain_syntax_error(error: json.JSONDecodeError) -> tuple[int, str]:
    text = error.doc
    # Python 3.13 points at a trailing comma, and older ones at the bracket after it.
    comma = text.rfind(",", 0, error.pos + 1)
    trailing = re.compile(r",\s*[]}]").match(text, comma) if comma >= 0 else None
    if trailing and error.pos < trailing.end():
        return text.count("\n", 0, comma), "remove the comma after the last item"
    for opening, advice in _ADVICE.items():
        if text.startswith(opening, error.pos):
            return error.lineno - 1, advice
    if not text.strip():
        return 0, "the file is empty"
    return error.lineno - 1, f"{error.msg} (column {error.colno})"


def _find_repeated_key(text: str, data: Json) -> tuple[int, str] | None:
    """Return the line, from 0, and the name of the first key that an object has twice."""
    # A lost key takes a colon with it, and counting those is far quicker than the search.
    if text.count(":") == encode(data).count(b":") and "\\u003" not in text:
        return None
    objects: list[set[str]] = []
    for token in re.finditer(rf"({_STRING})(\s*:)?|[{{}}]", text):
        if token[0] == "{":
            objects.append(set())
        elif token[0] == "}":
            objects.pop()
        elif token[2]:
            if (key := json.loads(token[1])) in objects[-1]:
                return text.count("\n", 0, token.start()), key
            objects[-1].add(key)
    return None


# JSON that a program logged


def parse_lenient(text: bytes | str) -> Json:
    """Parse JSON that may hold NaN, control characters or half a surrogate pair.

    Raises ValueError, which is `LimitExceeded` if the text is past a limit.
    """
    if len(text) > MAX_DOCUMENT_VALUES and count_values(text) > MAX_DOCUMENT_VALUES:
        raise LimitExceeded(TOO_MANY)
    try:
        try:
            data = msgspec.json.decode(text)
        except (msgspec.DecodeError, UnicodeError):
            source = text if isinstance(text, str) else text.decode()
            data = _lenient.decode(source.strip("\ufeff\x1a\r\n"))
            data = json.loads(well_formed(json.dumps(data, ensure_ascii=False)))
    except UnicodeDecodeError:
        raise ValueError(f"{NOT_JSON}, or not saved as UTF-8") from None
    except RecursionError:
        raise LimitExceeded(_TOO_DEEP.format(MAX_TRACE_DEPTH)) from None
    _check_depth(data, text, MAX_TRACE_DEPTH)
    return data


def read_documents(path: Path) -> Iterator[JsonDocument | InputError]:
    """Yield each line of JSON Lines, or else each document. A broken one yields an error."""
    lines = read_lines(path)
    filled = (pair for pair in lines if not _is_blank(pair[1]))
    try:
        head = list(islice(filled, 2))
        if not head:
            yield InputError(f"{path} is empty")
        elif len(head) == 1 or not _opens_a_document(head[0][1], head[1][1]):
            for number, line in chain(head, filled):
                yield _parse_document(line, number, path, alone=len(head) == 1)
        else:
            gap = (head[0][0], b"\n" * (head[1][0] - head[0][0] - 1))
            text = _join_lines(chain([head[0], gap, head[1]], lines), path)
            yield from _parse_whole(text, head[0][0], path)
    except InputError as error:
        yield error


def items_of(document: JsonDocument) -> Iterator[JsonDocument]:
    """Yield the items of a document that is a list, each with its own line where that is known."""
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


def _opens_a_document(first: bytes, second: bytes) -> bool:
    """Return whether these lines begin a document, and not JSON Lines with a broken first one."""
    first = first.strip()
    if not first.startswith((b"{", b"[")) or _is_json(first):
        return False
    return first.endswith(b"[") or second[:1].isspace() or not _is_json(second)


def _is_json(text: bytes) -> bool:
    try:
        parse_lenient(text)
    except ValueError as error:
        return isinstance(error, LimitExceeded)
    return True


def _join_lines(lines: Iterable[tuple[int, bytes]], path: Path) -> bytes:
    text = io.BytesIO()
    for number, line in lines:
        text.write(line)
        if text.tell() > MAX_DOCUMENT_BYTES:
            advice = "write one trace on each line, as JSON Lines"
            raise InputError(f"{path}, line {number}: {TOO_LARGE}; {advice}")
    return text.getvalue()


def _parse_document(
    text: bytes, line: int, path: Path, alone: bool = False
) -> JsonDocument | InputError:
    try:
        return JsonDocument(parse_lenient(text), line, text, alone)
    except json.JSONDecodeError as error:
        line += min(error.lineno - 1, text.rstrip().count(b"\n"))
        return InputError(f"{path}, line {line}: {NOT_JSON}: {error.msg}")
    except ValueError as error:
        return InputError(f"{path}, line {line}: {error}")


def _parse_whole(text: bytes, line: int, path: Path) -> Iterator[JsonDocument | InputError]:
    """Yield one document; or several in a row, as console exporters print spans.

    They are cut apart before they are parsed, so that a broken one does not lose the rest.
    """
    whole = _parse_document(text, line, path, alone=True)
    second = None if isinstance(whole, JsonDocument) else _UNINDENTED.search(text)
    if second is None or text[: second.start()].rstrip().endswith(b"["):
        yield whole
        return
    starts = (match.end() for match in _UNINDENTED.finditer(text))
    for start, end in pairwise(chain([0], starts, [len(text)])):
        yield _parse_document(text[start:end], line, path)
        line += text.count(b"\n", start, end)
