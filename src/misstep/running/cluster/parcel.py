"""A suite with its files, packed for workers that share no disk with us."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from misstep import plugins
from misstep.core.errors import InputError
from misstep.core.settings import Settings
from misstep.core.shapes import as_list
from misstep.core.values import Json
from misstep.files.documents import read_document
from misstep.files.paths import beside
from misstep.files.text import read_text
from misstep.running.runfile import is_run_file
from misstep.suites.find import suite_file
from misstep.suites.task_files import WORKBOOKS, file_records
from misstep.worlds.user_code import split_reference

MOST_BYTES = 500_000_000

_NEVER_SENT = frozenset({"__pycache__", "node_modules"})
_KEY_FILES = frozenset({".pem", ".key", ".env"})
_FOLDER_KEYS = ("documents", "sandbox", "data")  # of a tool source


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
        source, paths = str(file), [*_suite_files(file, set())]
    if agent.startswith("python:"):
        script, function = split_reference(agent.removeprefix("python:"), Path.cwd())
        script = _absolute(script)
        agent = f"python:{script}:{function}"
        paths += _tree(script.parent, ".py")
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


def _tree(folder: Path, suffix: str = "") -> Iterator[Path]:
    """A folder's files, without hidden ones, key files, environments and run files."""
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if _is_withheld(path) or (path.is_dir() and (path / "pyvenv.cfg").exists()):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _tree(path, suffix)
        elif path.is_dir() and any(path.glob(f"*{suffix}")):
            # It could lead anywhere, and leaving it out in silence would spoil the episodes.
            raise InputError(
                f"{path} is a link to a folder, which workers are not sent; "
                "put a copy in its place, or remove it and name the real folder as ../…"
            )
        elif path.is_file() and path.name.endswith(suffix) and not is_run_file(path):
            yield path


def _is_withheld(path: Path) -> bool:
    return path.name.startswith(".") or path.name in _NEVER_SENT or path.suffix in _KEY_FILES


def _suite_files(suite: Path, seen: set[Path]) -> Iterator[Path]:
    """A suite's folder, and what the suite names outside it."""
    seen.add(suite)
    folder, top = suite.parent, read_document(suite).data
    yield from (suite, *_tree(folder))
    names = {*_strings(top), *_task_checks(top, folder)}
    names |= {name.rpartition(":")[0] for name in names}
    files = {path for path in _outside(folder, names) if os.path.isfile(path)}  # noqa: PTH113
    yield from files
    for code in {path.parent for path in files if path.suffix == ".py"}:
        yield from _tree(code, ".py")
    # Only where a folder is meant: a prompt or a row of state may well say `..`.
    for source in as_list(top.get("tools")) if isinstance(top, dict) else ():
        if isinstance(source, dict):
            for path in _outside(folder, _strings([source.get(key) for key in _FOLDER_KEYS])):
                yield from _tree(path)
            for path in _outside(folder, _strings(source.get("suite"))):
                if (lender := suite_file(str(path))) and lender not in seen:
                    yield from _suite_files(lender, seen)


def _outside(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    for name in names:
        if ".." in name and not Path(name).is_absolute():
            path = _absolute(beside(folder, name))
            if not name.startswith("~") and not path.is_relative_to(folder):
                yield path


def _task_checks(top: Json, folder: Path) -> Iterator[str]:
    """What the `python` checks of a separate tasks file name."""
    if isinstance(top, dict) and isinstance(name := top.get("tasks"), str):
        path = beside(folder, name)
        # Parsing many tasks again is slow.
        if path.suffix.lower() in WORKBOOKS or ".." in read_text(path):
            for record in file_records(path):
                yield from _strings(record.data, under="python")


def _strings(value: Json, under: str | None = None) -> Iterator[str]:
    """All the text in some data, or only that below one key."""
    if isinstance(value, str) and under is None:
        yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(item, None if key == under else under)
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, under)
