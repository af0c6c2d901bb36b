"""Files on their way to and from a server's tools.

The agent only ever handles a file's name. In an argument that takes a file, `EpisodeFiles` puts the
bytes in the name's place. In a result, `ReturnedFiles` puts a name in the place of the bytes.

A name is looked up among the task's files and those that the episode's tools returned. It is never
opened as a path, so no argument can reach any other file.
"""

import base64
import hashlib
import re
from collections.abc import Container, Iterable
from pathlib import Path, PurePosixPath

from misstep.core.errors import EpisodeError, ToolError, unknown
from misstep.core.records import Attachment
from misstep.core.values import Json, JsonObject, brief, decode, encode, shorten
from misstep.core.world import WorldStart
from misstep.worlds.file_fields import BASE64_URL, BINARY, FileField, ValueSchema
from misstep.worlds.file_types import (
    BYTES,
    as_text_file,
    extension_of,
    media_type_of,
    type_by_name,
    viewable_type,
)

MAX_UPLOAD_BYTES = 20 * 2**20
MAX_EPISODE_BYTES = 256 * 2**20  # of the files that its tools return
MIN_UNTYPED_BYTES = 1024  # below it, base64 of no stated type is a token or a hash

_NAME_ARGUMENTS = ("filename", "file_name", "fileName")
_PATH_START = re.compile(r"(~|\.{0,2}|[A-Za-z]:)[/\\]|file:")
_DATA_URL = re.compile(r"data:([\w.+/-]*)[^,]{0,100};base64,")
# A data URL, or the first bytes of a PNG, a JPEG, a PDF or a WebP in base64.
_ENCODED_FILE = re.compile(r"data:[^,]{0,200};base64,|iVBORw0KGg|\\?/9j\\?/|JVBERi0|UklGR")


class BrokenFile(EpisodeError):
    """A server's result does not hold the file that its schema declares."""


class EpisodeFiles:
    """The files that one episode's calls may name. All its tool sources share them."""

    def __init__(self, start: WorldStart) -> None:
        self._own = {file.name: file for file in start.task.attachments} if start.task else {}
        self._added = start.files

    def __contains__(self, name: object) -> bool:
        return name in self._own or name in self._added

    def is_task_file(self, name: str) -> bool:
        """Return whether this is the name of one of the task's own files."""
        return name in self._own or isinstance(self._added.get(name), Path)

    def read(self, name: str) -> Attachment:
        """Return the file of this name. Raises `EpisodeError` if it cannot be sent."""
        file = self._own.get(name) or self._added[name]
        try:
            return read_upload(file, file.name) if isinstance(file, Path) else file
        except ValueError as error:
            raise EpisodeError(str(error)) from None

    def copy_to(self, name: str, scratch: Path) -> Path:
        """Write a copy of the file into a folder, for a server that reads it from disk."""
        file = self.read(name)
        copy = scratch / f"{_short_hash(file.data)}-{_base_name(file.name)}"
        copy.write_bytes(file.data)
        return copy

    def add(self, files: Iterable[Attachment]) -> None:
        """Keep files that a tool returned. One takes the place of an earlier one of its name."""
        self._added.update({file.name: file for file in files if not self.is_task_file(file.name)})
        sizes = (len(file.data) for file in self._added.values() if isinstance(file, Attachment))
        if sum(sizes) > MAX_EPISODE_BYTES:
            raise EpisodeError(f"the tools returned over {MAX_EPISODE_BYTES // 2**20} MB of files")

    def filled(self, args: JsonObject, schema: ValueSchema, raw: Container[str] = ()) -> JsonObject:
        """Return arguments with each file in the place of its name.

        Under the keys in `raw` a file stays an `Attachment`; elsewhere it is text, as JSON needs.
        Raises `ToolError` for the name of a file that the episode does not have.
        """
        return {
            key: self._filled(item, schema.inside(key), key in raw) for key, item in args.items()
        }

    def _filled(self, value: Json, schema: ValueSchema, is_raw: bool) -> Json:
        if isinstance(value, dict):
            return self.filled(value, schema)
        if isinstance(value, list):
            return [self._filled(item, schema.inside(n), is_raw) for n, item in enumerate(value)]
        field = schema.file or (FileField() if is_raw else None)
        if not (field and isinstance(value, str)):
            return value
        if value not in self:
            if _is_meant_as_name(value, field):
                raise ToolError(self._no_such_file(value))
            return value  # the agent wrote the content itself
        file = self.read(value)
        return file if is_raw and field.encoding == BINARY else _as_string(file.data, field)

    def _no_such_file(self, name: str) -> str:
        if known := {*self._own, *self._added}:
            return unknown("file", shorten(name, 200), known)
        return f"there is no file {brief(name)}: the task has none, and no tool has returned one"


class ReturnedFiles:
    """The files in one call's result, as they are found and named."""

    def __init__(self, files: EpisodeFiles, tool: str, args: JsonObject) -> None:
        self._files, self._tool = files, tool
        self._asked = next((args[k] for k in _NAME_ARGUMENTS if isinstance(args.get(k), str)), "")
        self._names: dict[str, str] = {}  # by the base64 that each stands for
        self.found: list[Attachment] = []

    def keep(self, data: bytes, media_type: str = "", name: str = "") -> str:
        """Store a file, and return its name. `name` is the server's for it.

        A name that the call asked for is kept, so that a second version replaces the first. Any
        other holds a hash of the content, and so is the same in every order of calls.
        """
        asked = "" if self.found else _base_name(self._asked)
        name = asked or _base_name(name)
        kind = media_type_of(data, name, media_type)
        stem, suffix = name or self._tool, extension_of(kind) or ".bin"
        if type_by_name(name) == kind or (kind == BYTES and "." in name):
            stem, suffix = PurePosixPath(name).stem, PurePosixPath(name).suffix
        if not asked or self._files.is_task_file(stem + suffix):
            stem += f"-{_short_hash(data)}"
        self.found.append(file := Attachment(stem + suffix, kind, data))
        self._files.add([file])
        return file.name

    def in_text(self, text: str, schema: ValueSchema) -> str:
        """Return a result's text with names for its files. A text with none stays as it is."""
        if not (self._names or _ENCODED_FILE.search(text) or schema.holds_files()):
            return text
        try:
            value = decode(text)
        except ValueError:
            return str(self.in_value(text, schema))
        named = self.in_value(value, schema)
        return text if named == value else encode(named).decode()

    def in_value(self, value: Json, schema: ValueSchema) -> Json:
        """Return a result with a name for each file that it holds in base64."""
        if isinstance(value, dict):
            return {key: self.in_value(item, schema.inside(key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.in_value(item, schema.inside(n)) for n, item in enumerate(value)]
        if not (isinstance(value, str) and value):
            return value
        if value not in self._names and (file := _file_in(value, schema.file)):
            self._names[value] = self.keep(*file)
        return self._names.get(value, value)


def read_upload(path: Path, name: str) -> Attachment:
    """Read a task's file. Raises `ValueError`, with the reason, if it cannot be sent."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_UPLOAD_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_UPLOAD_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_UPLOAD_BYTES // 2**20} MB for a file")
    return Attachment(name, media_type_of(data, name), data)


def from_base64(text: str) -> bytes | None:
    """Return the bytes of base64, also URL-safe, wrapped or unpadded; None for other text."""
    packed = re.sub(r"[\r\n]", "", text.strip()).rstrip("=")
    try:
        return base64.b64decode(packed + "=" * (-len(packed) % 4), altchars=b"-_", validate=True)
    except ValueError:
        return None


def _file_in(text: str, field: FileField | None) -> tuple[bytes, str] | None:
    """Return the bytes and the declared type of the file that a result's string holds, if any."""
    if (url := _DATA_URL.match(text)) and (data := from_base64(text[url.end() :])):
        return data, url[1]
    if field and field.encoding == BINARY:
        field = None
    if not (field or _ENCODED_FILE.match(text)):
        return None
    data = from_base64(text)
    if field and field.media_type:
        if data is None:
            raise BrokenFile(f"the server sent {brief(text, 300)} in place of a file in base64")
        return data, field.media_type
    if data is None:
        return None
    is_bulk = field and len(data) >= MIN_UNTYPED_BYTES and as_text_file(data) is None
    return (data, "") if is_bulk or viewable_type(data) else None


def _is_meant_as_name(text: str, field: FileField) -> bool:
    """Return whether an argument reads as a file's name or path, and not as its content."""
    if "\n" in text or (field.encoding != BINARY and len(text) % 4 == 0 and from_base64(text)):
        return False
    return bool(_PATH_START.match(text) or type_by_name(text))


def _as_string(data: bytes, field: FileField) -> str:
    """Return a file as a JSON string. Bytes that are no text can only go in base64."""
    if field.encoding == BINARY and (text := as_text_file(data)) is not None:
        return text
    return base64.b64encode(data, b"-_" if field.encoding == BASE64_URL else None).decode()


def _short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def _base_name(path: str) -> str:
    """Return the last part of a path, short and with only harmless characters."""
    return re.sub(r"[^\w .()-]", "_", re.split(r"[/\\]", path)[-1])[-80:].strip(" .")
