"""From what the user named to the part of a suite file that offers those tools."""

import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from misstep import plugins
from misstep.authoring.generate import servers
from misstep.authoring.generate.order import Order, refuse_flags
from misstep.core.errors import InputError, unknown
from misstep.core.leaves import scalars
from misstep.core.shapes import as_list
from misstep.core.values import Json, JsonObject, encode
from misstep.suites.borrowed import Borrowed
from misstep.suites.file_suite import FileSuite
from misstep.suites.find import suite_file
from misstep.worlds.spec_files import read_spec

_STATE_FILES = ("state.json", "state.yaml", "state.yml")
_SOURCES = (
    "a suite, a Python file, an OpenAPI file, a SQLite database, or an MCP server's command or URL"
)


@dataclass
class Origin:
    name: str
    entry: Json  # the one item of `tools`. Files in it are absolute paths
    state: Path | None = None
    places: list[str] = field(default_factory=lambda: ["."])  # folders that the tools may work in
    is_server: bool = False
    suite_file: Path | None = None  # the user's, if that is what they named
    rules: Json = None  # of that file

    def suite_keys(self, folder: Path | None) -> JsonObject:
        """For a suite file in that folder; without one, every path is absolute."""
        keys = {"tools": [self.entry], "state": self.state, "rules": self.rules}
        return {key: _rebased(value, folder) for key, value in keys.items() if value}

    def load(self) -> FileSuite:
        """A suite with these tools and no tasks."""
        with tempfile.NamedTemporaryFile(suffix=".json") as file:
            file.write(encode({**self.suite_keys(None), "tasks": []}))
            file.flush()
            try:
                suite = FileSuite(Path(file.name))
            except InputError as error:
                place, _, problem = str(error).partition(": ")
                if place.startswith(file.name):  # which would mean nothing to the user
                    raise InputError(problem) from None
                raise
        if isinstance(suite.source, Borrowed):
            suite.compare, suite.now = suite.source.suite.compare, suite.source.suite.now
        return suite


def lacks_state(entry: Json) -> bool:
    """Whether it is a server that starts afresh, but whose state nothing reads yet."""
    starts_afresh = isinstance(entry, dict) and (entry.get("sandbox") or entry.get("reset"))
    return bool(starts_afresh) and not entry.get("state")


def _rebased(data: Json, folder: Path | None) -> Json:
    if isinstance(data, dict):
        return {key: _rebased(value, folder) for key, value in data.items()}
    if isinstance(data, list):
        return [_rebased(item, folder) for item in data]
    if not isinstance(data, Path):
        return data
    if folder and folder.resolve().parts[:2] == data.parts[:2]:  # under one top-level folder
        return Path(os.path.relpath(data, folder.resolve())).as_posix()
    return str(data)


def find_origin(order: Order) -> Origin:
    source, settings, path = order.source, order.settings, suite_file(order.source)
    is_named_suite = not path and plugins.find("suites", source.partition("/")[0]) is not None
    if not is_named_suite:
        refuse_flags({"--data": settings.data, "-o": settings.options}, "a suite's name")
    if not (path or is_named_suite):
        entry = {"mcp": _server_address(source)}
        return _from_server(
            entry | {"sandbox": order.sandbox} if order.sandbox else entry, Path.cwd()
        )
    refuse_flags({"--sandbox": order.sandbox}, "an MCP server's command")
    if path:
        return _from_file(path.resolve(), source)
    data = settings.data and Path(settings.data).expanduser().resolve()
    borrowing = {"suite": source, "data": data, "options": settings.options}
    return Origin(source.replace("/", "-"), {k: value for k, value in borrowing.items() if value})


def _server_address(source: str) -> str | list[str]:
    if source.startswith(("http://", "https://")):
        return source
    if servers.folders_among([source], Path.cwd()):
        raise InputError(f"{source} holds no suite.yaml; name {_SOURCES}")
    if command := servers.command_in(source):
        return command
    if Path(source).suffix and " " not in source:
        raise InputError(f"cannot read {source}: there is no such file")
    raise InputError(
        f"name {_SOURCES}: {unknown('suite or command', source, plugins.names('suites'))}"
    )


def _from_server(entry: JsonObject, base: Path) -> Origin:
    origin = Origin(servers.name_of(entry), servers.anchored(entry, base), is_server=True)
    if isinstance(entry["mcp"], list) and not entry.get("sandbox"):
        named = servers.folders_among(entry["mcp"], base)
        origin.places = [str((base / folder).resolve()) for folder in named] or origin.places
    return origin


def _from_file(path: Path, source: str) -> Origin:
    name = path.parent.name if path.stem in ("suite", "tools") else path.name.partition(".")[0]
    if path.suffix == ".py":
        beside = (path.with_name(each) for each in _STATE_FILES)
        return Origin(name, path, next(filter(Path.is_file, beside), None))
    if not {".json", ".yaml", ".yml"} & {suffix.lower() for suffix in path.suffixes}:
        raise InputError(f"{source} is not {_SOURCES}")
    data = read_spec(path)
    if isinstance(data, dict) and ("openapi" in data or "swagger" in data):
        return Origin(name, {"openapi": path})
    if not isinstance(data, dict) or "tasks" not in data:
        raise InputError(
            f"{source} is neither an OpenAPI file nor a suite with `tasks`. "
            "A saved list of MCP tools cannot be probed: name the server's command"
        )
    origin = _from_suite(data, path)
    origin.name, origin.suite_file, origin.rules = (
        str(data.get("name", name)),
        path,
        data.get("rules"),
    )
    return origin


def _from_suite(data: JsonObject, path: Path) -> Origin:
    entries = as_list(data.get("tools"))
    of_servers = [entry for entry in entries if isinstance(entry, dict) and "mcp" in entry]
    if len(entries) == len(of_servers) == 1 and lacks_state(entries[0]):
        return _from_server(entries[0], path.parent)  # its entry is to get a `state`
    places = sorted(servers.folders_among(scalars(of_servers), path.parent))
    return Origin("", {"suite": path}, places=[*places, "."], is_server=bool(of_servers))
