"""Loading a user's own Python files."""

import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from misstep.core.errors import InputError, describe, unknown
from misstep.core.values import digest

_loaded: dict[tuple[Path, str], ModuleType] = {}


def load_module(path: Path) -> ModuleType:
    """Run a file, once for as long as its text stays the same. It can import its neighbours."""
    path = path.resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    key = (path, digest(source))
    if key not in _loaded:
        neighbour = sys.modules.get(path.stem)
        imported = getattr(neighbour, "__file__", None) == str(path)
        is_new = all(known != path for known, _ in _loaded)
        _loaded[key] = neighbour if neighbour and imported and is_new else _run(path, source)
    return _loaded[key]


def _run(path: Path, source: bytes) -> ModuleType:
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    # Under its own name where that is free, so that a neighbour's `import tools` gets this module.
    name = path.stem
    if name in sys.stdlib_module_names or not _is_ours_or_free(name):
        name = f"{name}_{digest(str(path))}"
    spec = spec_from_loader(name, SourceFileLoader(name, str(path)))
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), module.__dict__)
    except SyntaxError as error:
        del sys.modules[name]
        raise InputError(f"{error.filename or path}, line {error.lineno}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise InputError(f"{path} did not load: {describe(error)}") from None
    return module


def _is_ours_or_free(name: str) -> bool:
    return name not in sys.modules or sys.modules[name] in _loaded.values()


def split_reference(reference: str, folder: Path) -> tuple[Path, str]:
    """The file and the function that `FILE:FUNCTION` names."""
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise InputError(f"{reference!r} should be FILE:FUNCTION, as in mine.py:my_function")
    return folder / Path(file).expanduser(), name


def load_function(reference: str, folder: Path) -> Callable[..., Any]:
    path, name = split_reference(reference, folder)
    members = vars(load_module(path))
    function: Callable[..., Any] | None = members.get(name)
    if not callable(function):
        here = members["__name__"]
        own = [key for key, value in members.items() if getattr(value, "__module__", "") == here]
        raise InputError(f"{path}: {unknown('function', name, own)}")
    return function
