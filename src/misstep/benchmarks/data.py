"""Finding and reading a benchmark's files. Each error names the file, and says how to get it."""

import glob
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from misstep.benchmarks.download import DataLayout, Download, RawOptions, fetch, may_fetch
from misstep.core.errors import InputError
from misstep.core.records import parse_result
from misstep.core.settings import Settings
from misstep.core.values import Json
from misstep.files.disk import read_text
from misstep.files.documents import parse_yaml
from misstep.files.json_files import parse_json

T = TypeVar("T")


class DataFolder(NamedTuple):
    """The root of a benchmark's data. Files are named from `root`, with forward slashes."""

    root: Path
    remedy: str  # what to do about a missing or broken file

    def glob(self, pattern: str) -> list[str]:
        """Return the names that match, sorted. Hidden files, which archivers add, never match."""
        names = glob.glob(pattern, root_dir=self.root, recursive=True)  # noqa: PTH207
        return sorted(Path(name).as_posix() for name in names)

    def read(self, name: str, shape: type[T], strict: bool = True) -> T:
        """Read a JSON or YAML file as a type. Unless `strict`, numbers may be written as text."""
        with self.checking(name):
            return msgspec.convert(self.document(name), shape, strict=strict)

    def document(self, name: str) -> Json:
        """Read a JSON or YAML file as plain data."""
        path = self.root / name
        try:
            text = read_text(path)
            return (
                _parse_python_json(text, path) if path.suffix == ".json" else parse_yaml(text, path)
            )
        except InputError as error:
            raise InputError(f"{error}; {self.remedy}") from None

    def read_bytes(self, name: str) -> bytes:
        try:
            return (self.root / name).read_bytes()
        except OSError as error:
            raise self.unusable(name, f"cannot be read: {error.strerror}") from None

    @contextmanager
    def checking(self, name: str, part: str = "") -> Iterator[None]:
        """Report a `ValueError` in the block as a fault of the file, or of that part of it."""
        try:
            yield
        except ValueError as error:
            where = f" ({part})" if part else ""
            raise self.unusable(name, f"is not in upstream's format{where}: {error}") from None

    def unusable(self, name: str, problem: str) -> InputError:
        """Return the error for a file that has this problem."""
        return InputError(f"{self.root / name} {problem}; {self.remedy}")


def supplied_folder(layout: DataLayout, settings: Settings, contents: str) -> DataFolder:
    """Return the `--data` of a benchmark with no download. `contents` says what it must hold."""
    remedy = f"--data must be a folder with {contents}"
    if not settings.data:
        raise InputError(f"this benchmark cannot be fetched; {remedy}")
    folder = Path(settings.data).expanduser()
    if (root := layout.find(folder)) is None:
        raise InputError(f"there is no {layout.root_in(folder) / layout.markers[0]}; {remedy}")
    return DataFolder(root, remedy)


def fetched_folder(
    download: Download, settings: Settings, needs: Iterable[str], part: RawOptions | None = None
) -> DataFolder:
    """Return the folder that holds `needs`: `--data` as it is, else the cache, filled if need be.

    Each need is a glob pattern. `part` overrides the settings' options, to narrow the download.
    """
    keys = download.options.__struct_fields__
    given = {key: value for key, value in settings.options.items() if key in keys}
    options = {**given, **(part or {})}
    top = Path(settings.data).expanduser() if settings.data else download.folder
    remedy = f"`{download.command(options, top)}` gets upstream's"
    folder = DataFolder(download.layout.root_in(top), remedy)
    missing = [need for need in needs if not folder.glob(need)]
    if missing and (settings.data or not may_fetch(download, options)):
        raise folder.unusable(missing[0], "is missing")
    if missing:
        fetch(download, options, top)
    for need in missing:
        if not folder.glob(need):
            raise InputError(f"{download.name} was fetched, and upstream has no {need}")
    return folder


def _parse_python_json(text: str, path: Path) -> Json:
    """Parse JSON that Python wrote, in which a bare NaN is read as null."""
    try:
        return parse_json(text, path)
    except InputError:
        if "NaN" not in text or isinstance(data := parse_result(text.strip(), plain=False), str):
            raise
    return parse_json(msgspec.json.encode(data).decode(), path)
