"""Loading a user's own Python files."""

import os
from asyncio import CancelledError
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from types import ModuleType
from typing import Any

from misstep.core.errors import InputError, describe, unknown
from misstep.worlds.neighbours import Folder, expect_edits, folder_at, renewed, unload

_suites: dict[Path, list[Path]] = {}  # the folders of each suite's code; the latest suite is last
_files: list[Path] = []  # the latest suite's
_loaded: dict[Path, tuple[Folder, ModuleType]] = {}


def begin_suite(suite: Path) -> None:
    """Edits are looked for once, when a suite is read, so that no episode pays for it."""
    _suites.pop(suite.resolve(), None)
    _suites[suite.resolve()] = []
    _files.clear()
    expect_edits()


def latest_suite_files() -> list[Path]:
    """The Python files that the suite which was read last has loaded."""
    return list(_files)


def load_module(path: Path, suite: Path) -> ModuleType:
    """Run a file of the suite in that folder, once for as long as its code stays the same.

    It can import its neighbours, and failing that those of the suite's other files.
    """
    path, peers = path.resolve(), _suites.setdefault(suite.resolve(), [])
    if path.parent not in peers:
        peers.append(path.parent)
    if path not in _files:
        _files.append(path)
    return _load(path, peers)


def _load(path: Path, peers: list[Path]) -> ModuleType:
    folder = renewed(path.parent)
    if not folder.lenders.issubset(peers):  # it holds modules of another suite
        folder = folder_at(path.parent, afresh=True)
    folder.peers = peers
    if path not in _loaded or _loaded[path][0] is not folder:
        _loaded[path] = folder, _run(path, folder)
    return _loaded[path][1]


def _run(path: Path, folder: Folder) -> ModuleType:
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    try:
        with chdir(os.curdir):  # the module may change the working folder
            return folder.load(path)
    except SyntaxError as error:
        raise InputError(f"{error.filename or path}, line {error.lineno}: {error.msg}") from None
    except (Exception, SystemExit, CancelledError) as error:
        raise InputError(f"{path} did not load: {describe(error)}") from None


def forget(root: Path) -> None:
    """Let go of all the code below a temporary folder."""
    root = root.resolve()
    for known in (_suites, _loaded):
        for path in [path for path in [*known] if path.is_relative_to(root)]:
            del known[path]
    unload(root)


def split_reference(reference: str, folder: Path) -> tuple[Path, str]:
    """The file and the function that `FILE:FUNCTION` names."""
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise InputError(f"{reference!r} should be FILE:FUNCTION, as in mine.py:my_function")
    return folder / Path(file).expanduser(), name


def load_function(reference: str, suite: Path) -> Callable[..., Any]:
    path, name = split_reference(reference, suite)
    return _function(load_module(path, suite), path, name)


def load_agent(reference: str) -> Callable[..., Any]:
    """An agent can import from the suite that was last read, but never from another agent."""
    path, name = split_reference(reference, Path.cwd())
    peers = next(reversed(_suites.values()), [])
    return _function(_load(path.resolve(), peers), path, name)


def _function(module: ModuleType, path: Path, name: str) -> Callable[..., Any]:
    members = vars(module)
    function: Callable[..., Any] | None = members.get(name)
    if not callable(function):
        here = members["__name__"]
        own = [key for key, value in members.items() if getattr(value, "__module__", "") == here]
        raise InputError(f"{path}: {unknown('function', name, own)}")
    return function
