"""Files on disk: finding them, reading their text in any encoding, and writing them safely."""

import codecs
import errno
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

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def path_in_folder(folder: Path, name: str) -> Path:
    """A name written with either kind of slash, or with `~`, relative to the suite's folder."""
    return folder / os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111 (Path's raises)


def existing_file(name: str, folder: Path, at: Location) -> Path:
    path = path_in_folder(folder, name)
    neighbours = []
    with suppress(OSError, ValueError):  # a name that no file can have
        if path.is_file():
            return path
        neighbours = [other.name for other in path.parent.iterdir() if other.suffix == path.suffix]
    problem = unknown("file", shorten(path.name), neighbours)
    raise DocumentError(at, f"in {shorten(str(path.parent), 300)}: {problem}")


def cache_folder(*parts: str) -> Path:
    """A folder under `MISSTEP_CACHE`, else under the platform's cache. It may not exist yet."""
    return Path(os.environ.get("MISSTEP_CACHE") or platformdirs.user_cache_dir("misstep"), *parts)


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


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """A file that replaces the target if all goes well, and is otherwise removed.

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
