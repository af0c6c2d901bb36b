"""Importing a user's Python files: tools, hooks, checks and agents."""

import builtins
import importlib
import os
import sys
from asyncio import CancelledError
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import chdir, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from itertools import count
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from misstep.core.errors import InputError, describe_exception, unknown
from misstep.core.values import digest

_NEVER_SHADOWED = sys.stdlib_module_names | {"misstep", "__main__"}
_INSTALLED = frozenset({"site-packages", "dist-packages"})

_folders: dict[Path, "CodeFolder"] = {}

_offers: Counter[str] = Counter()  # how many folders may hold a module of this name
_our_entries: set[str] = set()  # of `sys.path`
_seen_entries: list[str] = []
_renewed: set[Path] = set()
_numbers = count(1)

_suites: dict[Path, list[Path]] = {}  # the folders of each suite's code; the latest suite is last
_files: list[Path] = []  # the latest suite's


class _ModuleClaim(NamedTuple):
    folder: "CodeFolder"
    found: ModuleSpec


_claims: dict[str, _ModuleClaim] = {}  # by the top-level name in `sys.modules`


class CodeFolder:
    """One version of the code in a folder."""

    def __init__(self, path: Path, earlier: "CodeFolder | None" = None) -> None:
        self.path, self.number, self.names = path, next(_numbers), _names_in(path)
        self.peers: list[Path] = earlier.peers if earlier else []  # the rest of its suite's code
        self.added: list[Path] = earlier.added if earlier else []  # what its code put on `sys.path`
        self.lenders: set[Path] = set()  # the peers that it has imported from
        self.uses: set[CodeFolder] = {self}
        self.texts: dict[Path, str | None] = {}
        self.aliases: dict[str, str] = {}
        self.builtins: dict[str, Any] = {}
        # What the calling program imported from here is shared with it, until it is edited.
        self.shared: dict[Path, str | None] = earlier.shared if earlier else {}
        self.shares = _unchanged(self.shared)
        self._note_shared()
        _offers.update(self.names)
        for module in _modules_under(self.names & _claims.keys()).values():
            _guard(module)

    def is_current(self) -> bool:
        """Whether loading it again would run the same code."""
        reached = [self]
        for folder in reached:
            if _folders.get(folder.path) is not folder or not _unchanged(folder.texts):
                return False
            if any(map(folder.find, _names_in(folder.path) - folder.names)):
                return False
            reached += folder.uses.difference(reached)
        return True

    def find(self, name: str) -> ModuleSpec | None:
        found = PathFinder.find_spec(name, [str(self.path)])
        if found and not found.origin:  # a plain folder counts only if it holds code
            found = ModuleSpec(name, None, is_package=True)
            found.submodule_search_locations = [str(self.path / name)]
            return found if any((self.path / name).rglob("*.py")) else None
        return found

    def load(self, file: Path) -> ModuleType:
        """Import a file of this folder, whatever it is called."""
        _note_entries(None)
        if (entry := f"{self.path}{os.sep}") not in _our_entries:  # for processes that it spawns
            _our_entries.add(entry)
            sys.path.append(entry)
            _note_entries(None)
        found = self.find(file.stem) if file.stem.isidentifier() else None
        if found and found.origin == str(file):
            return importlib.import_module(self.claim(found))
        alias = f"file_{digest(file.name)}__{self.number}"
        _claims[alias] = _ModuleClaim(self, ModuleSpec(alias, None, origin=str(file)))
        return importlib.import_module(alias)

    def claim(self, found: ModuleSpec) -> str:
        """The name that one of its modules has in `sys.modules`."""
        name, mine = found.name, _ModuleClaim(self, found)
        alias = f"{name}__{self.number}"
        if alias not in _claims:
            if name in sys.modules and name not in _claims:
                if self.shares and _home_of_module(sys.modules[name]) == self.path:
                    self._note_shared()
                    return name
            elif self._may_take(name) and _claims.setdefault(name, mine).folder is self:
                return name
        _claims.setdefault(alias, mine)
        return alias

    def _may_take(self, name: str) -> bool:
        return name in _claims or (usual := _usual(name)) is None or _home(usual) == self.path

    def resolve(self, name: str) -> str:
        """What its code means by a top-level name."""
        if name not in self.aliases:
            _note_entries(self)
            if name in _NEVER_SHADOWED or not (_offers[name] or name in _claims):
                return name
            if (owner := self._owner(name)) is None or (found := owner.find(name)) is None:
                return name
            self.uses.add(owner)
            self.aliases[name] = owner.claim(found)
        return self.aliases[name]

    def _owner(self, name: str) -> "CodeFolder | None":
        """The folder to take a module from, or None to leave it to Python."""
        usual = _usual(name)
        home = usual and _home(usual)
        peers = [_folders[path] for path in self.peers if path in _folders]
        near = [self.path]
        if home in _folders:  # `sys.path` leads to a user's code, but perhaps to another version
            near = sorted([self.path, *self.added], key=_place_on_path)
            near += [path for peer in peers for path in peer.added]
        offers = [(path, found) for path in near if (found := _folder_at(path).find(name))]
        for path, found in offers:
            if found.origin or not usual or (not usual.origin and home in _folders):
                return renewed(path)
        if home and (home in _folders or name in _claims):
            return renewed(home)
        if usual:
            return None
        for peer in peers:
            if peer.find(name):
                self.lenders.add(peer.path)
                return renewed(peer.path)
        if name in _claims or (name not in sys.modules and PathFinder.find_spec(name)):
            raise ModuleNotFoundError(f"No module named {name!r} in {self.path}", name=name)
        return None

    def import_(
        self,
        name: str,
        globals: dict[str, Any] | None = None,
        locals: dict[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        top, dot, rest = name.partition(".")
        if not level and (alias := self.resolve(top)) != top:
            # A file named after the library that it imports means the library.
            itself = (globals or {}).get("__name__") == alias and "__path__" not in (globals or {})
            name = name if itself and _usual(top) else alias + dot + rest
        return builtins.__import__(name, globals, locals, fromlist or (), level)

    def _note_shared(self) -> None:
        names = (self.names & sys.modules.keys()) - _claims.keys()
        here = {name for name in names if _home_of_module(sys.modules[name]) == self.path}
        for module in _modules_under(here).values():
            if self.shares and (name := getattr(module, "__file__", None)):
                file = Path(name)
                self.texts[file] = self.shared.setdefault(file, _text(file))


def _folder_at(path: Path, afresh: bool = False) -> CodeFolder:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if afresh or path not in _folders:
        sys.path_importer_cache.pop(str(path), None)
        _folders[path] = CodeFolder(path, _folders.get(path))
    return _folders[path]


def _expect_edits() -> None:
    _renewed.clear()


def renewed(path: Path) -> CodeFolder:
    """The folder, started again if its code was edited. It looks once after `_expect_edits`."""
    if path not in _renewed:
        _renewed.add(path)
        _folder_at(path, afresh=not _folder_at(path).is_current())
    return _folder_at(path)


def unload(root: Path) -> None:
    """Drop the modules that were loaded from below a folder which is about to be deleted."""
    names = {name for name, claim in [*_claims.items()] if claim.folder.path.is_relative_to(root)}
    for name in _modules_under(names):
        del sys.modules[name]
    for name in names:
        del _claims[name]
    for path in [path for path in [*_folders] if path.is_relative_to(root)]:
        _offers.subtract(_folders.pop(path).names)
        _renewed.discard(path)
    cached = [entry for entry in [*sys.path_importer_cache] if root.name in entry]
    for entry in [*sys.path, *cached]:
        if Path(entry).resolve().is_relative_to(root):
            _our_entries.discard(entry)
            sys.path_importer_cache.pop(entry, None)
            with suppress(ValueError):
                sys.path.remove(entry)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if path is None and top not in _claims and (asking := _running_folder()):
            _note_entries(asking)
            # Asked for by name, as by `import_module`. A library's own imports are left alone.
            is_users = _offers[top] and (not (usual := _usual(top)) or _home(usual) in _folders)
            if is_users and asking.resolve(top) != top:
                raise _ambiguous(top, asking)
        if top not in _claims:
            return None
        folder, claimed = _claims[top]
        found = claimed if path is None else PathFinder.find_spec(name, path)
        if found is None or not (found.origin or path is None):
            return found
        below = found.submodule_search_locations
        if not found.origin:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = list(below or ())
            return spec
        if found.loader and not isinstance(found.loader, SourceFileLoader):  # compiled
            return spec_from_file_location(name, found.origin)
        loader = _SourceLoader(name, found.origin, folder)
        return spec_from_file_location(
            name, found.origin, loader=loader, submodule_search_locations=below and list(below)
        )


class _SourceLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, folder: CodeFolder) -> None:
        super().__init__(name, path)
        self.folder = folder

    def get_code(self, fullname: str | None) -> CodeType:
        """From the source, since cached bytecode misses an edit made within the same second."""
        source = Path(self.path).read_bytes()
        self.folder.texts[Path(self.path)] = digest(source)
        return compile(source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        self.folder.builtins.update(vars(builtins), __import__=self.folder.import_)
        vars(module)["__builtins__"] = self.folder.builtins
        if _offers[self.name.partition(".")[0]] > 1:
            _guard(module)
        try:
            exec(self.get_code(self.name), vars(module))
        finally:
            _note_entries(self.folder)


class _Contested(ModuleType):
    """A module whose name another folder uses too. A lookup by name could hand it to that one."""

    def __getattribute__(self, key: str) -> Any:
        if not key.startswith("__"):
            _refuse_strangers(self)
        return super().__getattribute__(key)

    def __setattr__(self, key: str, value: Any) -> None:
        if not key.startswith("__"):
            _refuse_strangers(self)
        super().__setattr__(key, value)


def _guard(module: ModuleType) -> None:
    if type(module) is ModuleType:
        module.__class__ = _Contested


def _refuse_strangers(module: ModuleType) -> None:
    name = module.__name__.partition(".")[0]
    asking, claim = _running_folder(), _claims.get(name)
    if not asking or not claim or asking is claim.folder:
        return
    with suppress(ModuleNotFoundError):
        if asking.resolve(name) != name:
            raise _ambiguous(name, asking)


def _ambiguous(name: str, asking: CodeFolder) -> InputError:
    return InputError(
        f"code in {asking.path} looks up the module {name!r} by name, and this process has "
        "another of that name; use an import statement, or run each version in its own process"
    )


def _running_folder() -> CodeFolder | None:
    """The folder of the nearest user's code on the stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if isinstance(
            folder := getattr(frame.f_builtins.get("__import__"), "__self__", 0), CodeFolder
        ):
            return folder
        frame = frame.f_back
    return None


def _note_entries(author: CodeFolder | None) -> None:
    """Put down what is new on `sys.path` to the code that has just run."""
    if sys.path == _seen_entries:
        return
    new = Counter(sys.path) - Counter(_seen_entries)
    _seen_entries[:] = sys.path
    for path in (Path(entry).resolve() for entry in new):
        if author and path != author.path and _INSTALLED.isdisjoint(path.parts):
            if path not in author.added:
                author.added.append(path)
            added = _folder_at(path)
            added.peers = added.peers or [author.path]


def _place_on_path(path: Path) -> int:
    places = (n for n, entry in enumerate(sys.path) if Path(entry).resolve() == path)
    return next(places, len(sys.path))


def _usual(name: str) -> ModuleSpec | None:
    """What Python would find, had we added nothing."""
    entries = [entry for entry in sys.path if entry not in _our_entries]
    for finder in sys.meta_path:
        if finder is not _Finder and (
            found := finder.find_spec(name, entries if finder is PathFinder else None)
        ):
            return found
    return None


def _home(found: ModuleSpec) -> Path | None:
    """The folder that holds a top-level module or package."""
    # A namespace package's own list would search `sys.path` again.
    below = found.submodule_search_locations
    place = next(iter(getattr(below, "_path", below) or ()), found.has_location and found.origin)
    return Path(place).parent.resolve() if place else None


def _home_of_module(module: ModuleType) -> Path | None:
    found = getattr(module, "__spec__", None)
    return _home(found) if found else None


def _modules_under(names: set[str]) -> dict[str, ModuleType]:
    loaded = sys.modules.copy() if names else {}
    return {name: module for name, module in loaded.items() if name.partition(".")[0] in names}


def _names_in(path: Path) -> set[str]:
    try:
        return {entry.name.partition(".")[0] for entry in path.iterdir()}
    except OSError:
        return set()


def _text(file: Path) -> str | None:
    try:
        return digest(file.read_bytes())
    except OSError:
        return None


def _unchanged(texts: dict[Path, str | None]) -> bool:
    return all(_text(file) == text for file, text in [*texts.items()])


_loaded: dict[Path, tuple[CodeFolder, ModuleType]] = {}


def begin_suite(suite: Path) -> None:
    """Edits are looked for once, when a suite is read, so that no episode pays for it."""
    _suites.pop(suite.resolve(), None)
    _suites[suite.resolve()] = []
    _files.clear()
    _expect_edits()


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
        folder = _folder_at(path.parent, afresh=True)
    folder.peers = peers
    if path not in _loaded or _loaded[path][0] is not folder:
        _loaded[path] = folder, _run(path, folder)
    return _loaded[path][1]


def _run(path: Path, folder: CodeFolder) -> ModuleType:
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
        raise InputError(f"{path} did not load: {describe_exception(error)}") from None


def unload_folder(root: Path) -> None:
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
