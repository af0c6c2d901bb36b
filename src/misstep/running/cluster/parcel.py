"""A suite with its files, packed for workers that share no disk with us."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from misstep import plugins
from misstep.core.errors import InputError
from misstep.core.settings import Settings
from misstep.core.values import Json
from misstep.files.documents import read_document
from misstep.running.runfile import is_run_file
from misstep.suites.find import suite_file
from misstep.worlds.user_code import split_reference

MOST_BYTES = 500_000_000

_NEVER_SENT = frozenset({"__pycache__", "node_modules"})
_KEY_FILES = frozenset({".pem", ".key", ".env"})


class Parcel(NamedTuple):
    """Paths in it are the sender's absolute ones, so that `../` still works once unpacked."""

    source: str
    settings: Settings
    files: dict[str, tuple[bytes, int]] | None = None  # content and mode; None on a shared disk

    def unpack(self, root: Path) -> tuple[str, Settings]:
        """Write the files under `root`, and return the source and settings that point there."""
        if self.files is None:
            return self.source, self.settings

        def moved(path: str) -> Path:
            return root.joinpath(*Path(path).parts[1:])

        for name, (content, mode) in self.files.items():
            moved(name).parent.mkdir(parents=True, exist_ok=True)
            moved(name).write_bytes(content)
            moved(name).chmod(mode | 0o600)
        agent, data = self.settings.agent, self.settings.data
        if agent.startswith("python:"):
            agent = f"python:{moved(agent.removeprefix('python:'))}"
        settings = dataclasses.replace(self.settings, agent=agent, data=data and str(moved(data)))
        return str(moved(self.source)) if self.source in self.files else self.source, settings


def pack(source: str, settings: Settings) -> Parcel:
    paths: list[Path] = []
    agent, data = settings.agent, _data_folder(source, settings)
    if file := suite_file(source):
        file = _absolute(file)
        source, paths = str(file), [file, *_tree(file.parent), *_named_in(file)]
    if agent.startswith("python:"):
        script, function = split_reference(agent.removeprefix("python:"), Path.cwd())
        script = _absolute(script)
        agent = f"python:{script}:{function}"
        paths += [path for path in _tree(script.parent) if path.suffix == ".py"]
    if data:
        paths += _tree(data)
    if (size := sum(path.stat().st_size for path in set(paths))) > MOST_BYTES:
        raise InputError(
            f"the suite's files come to {size / 1e6:,.0f} MB, and workers are sent at most "
            f"{MOST_BYTES / 1e6:.0f} MB; give the suite a folder of its own, or use less data"
        )
    files = {str(path): (path.read_bytes(), path.stat().st_mode & 0o777) for path in set(paths)}
    moved = dataclasses.replace(settings, agent=agent, data=str(data) if data else None)
    return Parcel(source, moved, files)


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _data_folder(source: str, settings: Settings) -> Path | None:
    if settings.data:
        return _absolute(Path(settings.data).expanduser())
    download = None if suite_file(source) else plugins.find("downloads", source.partition("/")[0])
    return _absolute(download.folder) if download and download.folder.is_dir() else None


def _tree(folder: Path) -> Iterator[Path]:
    """A folder's files, without hidden ones, key files, environments and run files."""
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.name.startswith(".") or path.name in _NEVER_SENT or path.suffix in _KEY_FILES:
            continue
        if path.is_dir() and not path.is_symlink() and not (path / "pyvenv.cfg").exists():
            yield from _tree(path)
        elif path.is_file() and not is_run_file(path):
            yield path


def _named_in(suite: Path) -> Iterator[Path]:
    """The files outside its folder that a suite names, with the neighbours of Python ones."""
    for text in _strings(read_document(suite).data):
        for name in (text, text.rpartition(":")[0]):
            with suppress(OSError, ValueError):
                if name.startswith("..") and (path := _absolute(suite.parent / name)).is_file():
                    yield path
                    yield from path.parent.glob("*.py") if path.suffix == ".py" else ()


def _strings(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
