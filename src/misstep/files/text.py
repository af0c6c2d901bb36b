"""Reading text as people really save it."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from misstep.core.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """A file's text, with plain newlines, from any usual encoding."""
    return decode_text(read_bytes(path), path)


def decode_text(data: bytes, path: Path) -> str:
    try:
        text = data.decode(_marked_encoding(data))
    except UnicodeDecodeError as error:
        text = _legacy_text(data, path, error.start)
    if "\0" in text:
        raise InputError(f"{path} is not a text file; save it as UTF-8 text")
    if "\r" in text:
        text = re.sub(r"\r+\n|\r", "\n", text)
    return text.removesuffix("\x1a")


def _marked_encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[0:200:2].count(0), data[1:200:2].count(0)
    if max(even, odd) > 4 * min(even, odd) + 2:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def _legacy_text(data: bytes, path: Path, offset: int) -> str:
    """What Chinese or Western Windows saves, where the bytes leave no doubt which it is."""
    runs = re.findall(rb"[\x80-\xff]+", data)
    # Mostly valid UTF-8 is damaged UTF-8, not another encoding.
    as_utf8 = sum(len(run) for run in runs if run.decode(errors="ignore").encode() == run)
    if as_utf8 < sum(map(len, runs)) / 2:
        with suppress(UnicodeDecodeError):
            text = data.decode("gb18030")
            if re.search("[\u4e00-\u9fff]{2}", text):
                return text
        if all(len(run) < 3 for run in runs) and not re.search(rb"[\xc2\xc3][\x80-\xbf]", data):
            with suppress(UnicodeDecodeError):
                return data.decode("cp1252")
    line = data.count(b"\n", 0, offset) + 1
    raise InputError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8")


def read_lines(path: Path) -> Iterator[str]:
    """A file's lines. A UTF-8 file is never held in memory whole."""
    try:
        with path.open(encoding="utf-8") as file:
            streamable = not any("\0" in line or "\x1a" in line for line in file)
    except (OSError, UnicodeDecodeError):
        streamable = False
    if not streamable:
        yield from read_text(path).split("\n")
        return
    with path.open(encoding="utf-8-sig") as file:
        yield from file
