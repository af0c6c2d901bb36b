"""Reading text as people really save it."""

import re
from collections.abc import Iterator
from pathlib import Path

from misstep.core.errors import InputError

# What editors and spreadsheets save, other than UTF-8.
_ENCODINGS = (
    *(f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1258))),
    *("gb18030", "big5hkscs", "euc_jis_2004"),
)
# "£25" and "crème" are valid in other code pages too, which must fit clearly better to win.
_WEIGHTS = {"cp1252": 1.8}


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
        text = data.decode(_encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = "this is not UTF-8 text, or not a text file; save the file as UTF-8"
        raise InputError(f"{path}, line {line}: {problem}") from None
    if "\0" in text:
        raise InputError(f"{path} is not a text file; save it as UTF-8 text")
    if "\r" in text:
        text = re.sub(r"\r+\n|\r", "\n", text)
    return text.removesuffix("\x1a")


def _encoding_of(data: bytes) -> str:
    """UTF-8 for a file that is so wholly or mostly, and otherwise what chardet finds."""
    if b"\0" not in data:
        # Keys and punctuation would drown the few words that show the encoding.
        words = [] if _is_utf8(data) else re.split(rb'[\s",;:]+', data)
        words = [word for word in words if not word.isascii()]
        if 2 * sum(map(_is_utf8, words)) >= len(words):
            return "utf-8-sig"
        data = b" ".join(words) + b"\n"
    import chardet  # its models take longer to load than most suites

    found = chardet.detect_all(
        data, ignore_threshold=True, include_encodings=_ENCODINGS, compat_names=False
    )
    best = max(found, key=lambda one: one["confidence"] * _WEIGHTS.get(str(one["encoding"]), 1))
    return best["encoding"] or "utf-8"


def _is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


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
