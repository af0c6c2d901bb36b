"""Files on disk: finding them, reading their text in any encoding, and writing them safely."""

import codecs
import errno
import io
import logging
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import platformdirs

from misstep.core.errors import DocumentError, InputError, Location, unknown
from misstep.core.values import Json, encode, shorten

# What editors and spreadsheets save today. Each further candidate makes chardet misread more short
# Western files: the DOS, Mac and Baltic code pages spoil "José", "don’t" and "très".
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp932", "euc-jp", "cp949", "big5", "gb18030", "cp874", "iso8859-2", "koi8-r"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1258"),
)
_MIN_CONFIDENCE = 0.01  # UTF-8 with a stray byte scores lower in any of them
_PRIORS: dict[str | None, int] = {"Windows-1252": 2}  # or a lone "£5" is taken for Polish "Ł5"


# Finding


def path_in_folder(folder: Path, name: str) -> Path:
    """Return the path of a name in a suite's folder. It may use either slash, or `~`."""
    return folder / os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111 (Path's raises)


def existing_file(name: str, folder: Path, at: Location) -> Path:
    """Return the file that a suite names, or raise `DocumentError` with the likeliest one."""
    path = path_in_folder(folder, name)
    neighbours = []
    with suppress(OSError, ValueError):  # a name that no file can have
        if path.is_file():
            return path
        neighbours = [other.name for other in path.parent.iterdir() if other.suffix == path.suffix]
    problem = unknown("file", shorten(path.name), neighbours)
    raise DocumentError(at, f"in {shorten(str(path.parent), 300)}: {problem}")


def cache_folder(*parts: str) -> Path:
    """Return a folder under `MISSTEP_CACHE`, else the platform's cache. It may not exist yet."""
    return Path(os.environ.get("MISSTEP_CACHE") or platformdirs.user_cache_dir("misstep"), *parts)


# Reading


def read_bytes(path: Path) -> bytes:
    """Return a file's content, or raise `InputError`."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """Return a file's text, with plain newlines."""
    return decode_text(read_bytes(path), path)


def decode_text(data: bytes, path: Path) -> str:
    """Return the text in the content of the file at `path`, with plain newlines."""
    try:
        text = data.decode(detect_encoding(io.BytesIO(data), path))
    except UnicodeDecodeError:
        raise _not_text(path) from None
    if "\r" in text:
        text = re.sub(r"\r+\n|\r", "\n", text)
    return text.removesuffix("\x1a")


def detect_encoding(file: io.BufferedIOBase, path: Path) -> str:
    """Return the encoding of a file: UTF-8 if it is valid as that, and otherwise chardet's choice.

    chardet is not asked about UTF-8, since it obeys a `charset=` that a prompt merely quotes.
    """
    with suppress(UnicodeDecodeError):
        chunks = codecs.iterdecode(iter(lambda: file.read(2**20), b""), "utf-8")
        if not any("\0" in chunk for chunk in chunks):
            return "utf-8-sig"
    import chardet  # slow to load

    file.seek(0)
    data = file.read()
    if b"\0" not in data:  # many lines of ASCII would outvote the few that tell
        first, *rest = data.splitlines(keepends=True)
        data = b"".join([first, *(line for line in rest if not line.isascii())])
    candidates = chardet.detect_all(
        data, True, max_bytes=len(data), include_encodings=_ENCODINGS, no_match_encoding=None
    )
    found = max(candidates, key=lambda each: each["confidence"] * _PRIORS.get(each["encoding"], 1))
    if (encoding := found["encoding"]) is None or found["confidence"] < _MIN_CONFIDENCE:
        raise _not_text(path)
    if not encoding.lower().startswith("utf"):
        note = "Note: %s is not UTF-8, and was read as %s. If that is wrong, save it as UTF-8."
        logging.getLogger("misstep").warning(note, path, encoding)
    return encoding


def _not_text(path: Path) -> InputError:
    return InputError(f"{path} is not a text file in a known encoding; save it as UTF-8 text")


# Writing


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces the target if all goes well, and is otherwise removed.

    The target keeps its mode, and a link keeps pointing at it. Raises `OSError`.
    """
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        yield target
        return
    target = Path(os.path.realpath(target))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as folder:
        draft = Path(folder, target.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        draft.replace(target)


def write_file(target: Path, data: bytes) -> None:
    """Replace a file's content, or raise `InputError` and leave it as it was."""
    try:
        with atomic_write(target) as draft:
            draft.write_bytes(data)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None


def append_lines(target: Path, lines: bytes, header: bytes = b"") -> None:
    """Add lines to a log, or raise `OSError` and leave it as it was. A new log gets the header."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("a+b", buffering=0) as file:
        size = file.tell()
        file.seek(max(size - 1, 0))
        lead = {b"": header, b"\n": b""}.get(file.read(1), b"\n")  # a crash may have torn a line
        rest = lead + lines
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            if not size:
                target.resolve().unlink()
            raise


class JsonSpool:
    """JSON values by key, in a temporary file so that memory does not grow with their number."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spool)
        weakref.finalize(self, self._file.close)
        self._spans: dict[str, tuple[int, int]] = {}
        self._end = 0

    def __setitem__(self, key: str, value: Json) -> None:
        self._file.seek(self._end)
        size = self._file.write(encode(value))
        self._spans[key] = self._end, size
        self._end += size

    def __getitem__(self, key: str) -> Json:
        offset, size = self._spans[key]
        self._file.seek(offset)
        return msgspec.json.decode(self._file.read(size))
