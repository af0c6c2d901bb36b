"""From what the user named to the part of a suite file that offers those tools."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from misstep import plugins
from misstep.authoring.generate_order import Order
from misstep.core.errors import InputError, unknown
from misstep.core.leaves import scalars
from misstep.core.shapes import as_list
from misstep.core.values import Json, JsonObject
from misstep.suites.find import suite_file
from misstep.worlds.spec_files import read_spec

_STATE_FILES = ("state.json", "state.yaml", "state.yml")
# A commit's hash depends on when it was made, so without these no commit could be repeated.
_FIXED_COMMITS = dict.fromkeys(
    ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-05T09:00:00+0000"
)
_KINDS = (
    "a suite, a Python file, an OpenAPI file, a SQLite database, or an MCP server's command or URL"
)


@dataclass
class Origin:
    name: str
    entry: Json  # the one item of `tools`. Files in it are absolute paths
    state: Path | None = None
    places: list[str] = field(default_factory=lambda: ["."])  # folders that the tools may work in
    is_server: bool = False

    @property
    def lacks_state(self) -> bool:
        """Whether it is a server that starts afresh, but whose state nothing reads yet."""
        entry = self.entry if isinstance(self.entry, dict) else {}
        return bool(entry.get("sandbox") or entry.get("reset")) and not entry.get("state")

    def keys(self, folder: Path | None) -> JsonObject:
        """For a suite file in that folder; without one, every path is absolute."""
        state = {"state": self.state} if self.state else {}
        keys: JsonObject = _rebased({"tools": [self.entry], **state}, folder)
        return keys


def _rebased(data: Json, folder: Path | None) -> Json:
    if isinstance(data, dict):
        return {key: _rebased(value, folder) for key, value in data.items()}
    if isinstance(data, list):
        return [_rebased(item, folder) for item in data]
    if not isinstance(data, Path):
        return data
    is_near = folder and folder.resolve().parts[:2] == data.parts[:2]
    return (
        Path(os.path.relpath(data, folder.resolve())).as_posix()
        if folder and is_near
        else str(data)
    )


def find_origin(order: Order) -> Origin:
    origin = _origin(order, order.source)
    if order.state and not isinstance(origin.entry, Path) and "openapi" not in origin.entry:
        raise InputError("--state goes with a Python file or an OpenAPI file")
    if (order.sandbox or order.reset) and not (origin.is_server and "mcp" in origin.entry):
        raise InputError("--sandbox and --reset go with an MCP server's command or URL")
    origin.state = order.state.resolve() if order.state else origin.state
    return origin


def _origin(order: Order, source: str) -> Origin:
    if path := suite_file(source):
        return _from_file(path.resolve(), order)
    if source.startswith(("http://", "https://")):
        return _server({"mcp": source}, Path.cwd(), order)
    if plugins.find("suites", source.partition("/")[0]):
        data = (
            {"data": Path(order.settings.data).expanduser().resolve()}
            if order.settings.data
            else {}
        )
        options = {"options": order.settings.options} if order.settings.options else {}
        return Origin(source.replace("/", "-"), {"suite": source, **data, **options})
    if Path(source).is_dir():
        raise InputError(f"{source} holds no suite.yaml; name {_KINDS}")
    return _server({"mcp": _command(source)}, Path.cwd(), order)


def _command(source: str) -> list[str]:
    try:
        words = shlex.split(source)
    except ValueError:
        words = []
    if words and (
        shutil.which(words[0]) or shutil.which(words[0], path=Path(sys.executable).parent)
    ):
        return words
    if Path(source).suffix and len(words) == 1:
        raise InputError(f"cannot read {source}: there is no such file")
    raise InputError(
        f"name {_KINDS}: {unknown('suite or command', source, plugins.names('suites'))}"
    )


def _from_file(path: Path, order: Order) -> Origin:
    name = path.parent.name if path.stem in ("suite", "tools") else path.name.partition(".")[0]
    if path.suffix == ".py":
        beside = (path.with_name(each) for each in _STATE_FILES)
        return Origin(name, path, next(filter(Path.is_file, beside), None))
    if not {".json", ".yaml", ".yml"} & {suffix.lower() for suffix in path.suffixes}:
        raise InputError(f"{order.source} is not {_KINDS}")
    data = read_spec(path)
    if isinstance(data, dict) and ("openapi" in data or "swagger" in data):
        return Origin(name, {"openapi": path})
    if not isinstance(data, dict) or "tasks" not in data:
        raise InputError(
            f"{order.source} is neither an OpenAPI file nor a suite with `tasks`. "
            "A saved list of MCP tools cannot be probed: name the server's command"
        )
    servers = [e for e in as_list(data.get("tools")) if isinstance(e, dict) and "mcp" in e]
    if servers and as_list(data["tools"]) == servers[:1] and Origin(name, servers[0]).lacks_state:
        return _server(servers[0], path.parent, order)
    places = list(_places(sorted(map(str, scalars(servers))), path.parent))
    return Origin(str(data.get("name", name)), {"suite": path}, None, [*places, "."], bool(servers))


def _places(words: list[str], folder: Path) -> Iterator[str]:
    return (word for word in words if word and len(word) < 250 and (folder / word).is_dir())


def _server(entry: JsonObject, folder: Path, order: Order) -> Origin:
    """The suite will lie elsewhere, so each file that the server is given is named anew."""
    entry, name, places = dict(entry), "mcp", list[str]()
    if sandbox := (order.sandbox.resolve() if order.sandbox else entry.get("sandbox")):
        entry["sandbox"] = sandbox = (folder / sandbox).resolve()
        if (sandbox / ".git").exists():
            entry["env"] = {**_FIXED_COMMITS, **entry.get("env", {})}
    if order.reset:
        entry["reset"] = order.reset
    if isinstance(entry["mcp"], list):
        words = [str(word) for word in entry["mcp"]]
        name = Path(next((w for w in words if w.endswith((".py", ".js"))), words[0])).stem
        entry["mcp"] = [_word(word, folder, sandbox) for word in words]
        places = [] if sandbox else [str((folder / p).resolve()) for p in _places(words, folder)]
    return Origin(name, entry, None, places or ["."], is_server=True)


def _word(word: str, folder: Path, sandbox: Path | None) -> Path | str:
    flag, equals, value = word.partition("=")
    if equals and flag.startswith("-"):
        inner = _word(value, folder, sandbox)
        return f"{flag}={inner}"
    path = Path(os.path.abspath(folder / word))  # noqa: PTH100 (a link, such as a venv's python, stays)
    if not word or len(word) > 250 or not path.exists():
        return word
    if sandbox and path.is_dir():
        if word != "." and path.resolve().is_relative_to(sandbox):
            return path.resolve().relative_to(sandbox).as_posix()  # the copy, never the original
        return word
    return word if Path(word).is_absolute() else path
