"""The source that the user named, as the generated suite refers to it: its tools and its policy.

The generated suite will lie elsewhere, so every path is made absolute here, and relative again when
the suite is written.

A policy in prose cannot be read without a model. So it is kept, and the tasks are made fair under
it in two ways: the agent is told that the checks which it asks for have been made, and a write that
it restricts is asked for only where the source's own tasks show that it is allowed.
"""

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from misstep.core.errors import InputError, unknown
from misstep.core.task import Task
from misstep.core.validation import as_list
from misstep.core.values import Json, JsonObject, encode, scalars
from misstep.episodes.suite import Suite
from misstep.files.documents import read_document
from misstep.generate.draft import GenerateRequest, refuse_flags
from misstep.generate.tools.probing import LiveWorldCache
from misstep.suites import SUITES
from misstep.suites.loader import BorrowedSource, find_suite_file
from misstep.suites.suite_file import FileSuite
from misstep.worlds.cache import WorldCache
from misstep.worlds.config import read_spec
from misstep.worlds.mcp.sandbox import SHOWN_AS, path_in_sandbox

_LEADING_VARIABLES = re.compile(r"""(?:[A-Za-z_]\w*=(?:[^\s'"\\]|'[^']*'|"[^"\\]*")*\s+)*""")
_STATE_FILES = ("state.json", "state.yaml", "state.yml")
_SOURCE_KINDS = (
    "a suite, a Python file, an OpenAPI file, a SQLite database, or an MCP server's command or URL"
)

# A commit's hash depends on when it was made, so without these no commit could be repeated.
_FIXED_COMMIT_DATES = dict.fromkeys(
    ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-05T09:00:00+0000"
)

_ROLE = "You are an assistant who acts through tools."
_USER_IS_VERIFIED = (
    "In this conversation, take it that the user has been identified, and that they qualify for "
    "what they ask wherever the tools allow it."
)
_CONSENT = (
    "Their request is their consent, so ask a question only if you lack something that no tool can "
    "tell you."
)
_CONDUCT = (
    "Never guess an id. If a thing cannot be done as asked, change nothing, and say that you "
    "cannot do it. Give names and figures exactly as the tools give them."
)


@dataclass
class ToolsEntry:
    """The keys of a suite file that offer the source's tools, with what else is known of it."""

    name: str
    tools: Json  # the suite file's one item under that key. Files in it are absolute paths
    state: Path | None = None
    places: list[str] = field(default_factory=lambda: ["."])  # folders that the tools may work in
    is_server: bool = False
    suite_file: Path | None = None  # the user's, if that is what they named
    rules: Json = None  # of that file

    def suite_keys(self, folder: Path | None) -> JsonObject:
        """Return the keys for a suite file in that folder. Without one, every path is absolute."""
        keys = {"tools": [self.tools], "state": self.state, "rules": self.rules}
        return {key: _with_relative_paths(value, folder) for key, value in keys.items() if value}

    def load(self) -> FileSuite:
        """Return a suite with these tools and no tasks."""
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
        if isinstance(suite.source, BorrowedSource):
            suite.compare, suite.now = suite.source.suite.compare, suite.source.suite.now
        return suite

    def hidden_tools(self) -> dict[str, str]:
        """Return the tools that nothing tells an agent how to reach, each with who has it."""
        return {}

    def source_suite(self, suite: Suite) -> Suite | None:
        """Return the suite that the user named, if they named one. `suite` is the loaded one."""
        if isinstance(suite.source, BorrowedSource):
            return suite.source.suite
        return FileSuite(self.suite_file) if self.suite_file else None

    def instructions(self, policy: str, fixed: Mapping[str, Json]) -> str:
        """Return the generated suite's instructions."""
        return build_instructions(policy, self.rules, fixed)

    async def discover_tools(self) -> None:
        """Learn the tools, if only running them shows what they are."""

    def new_cache(self, suite: Suite) -> WorldCache:
        """Return the cache through which the loaded suite's tools are probed."""
        kind, opener = suite.source.kind, partial(suite.open, Task(id="probe"), 0)
        worlds_at_once = 3 if kind == "forkable" else 1
        return (LiveWorldCache if kind == "live" else WorldCache)(opener, worlds_at_once)


def resolve_source(request: GenerateRequest) -> ToolsEntry:
    """Return the entry for a suite's name or file, a Python or OpenAPI file, or an MCP server."""
    source, settings, path = request.source, request.settings, find_suite_file(request.source)
    is_named_suite = not path and source.partition("/")[0] in SUITES
    if not is_named_suite:
        refuse_flags({"--data": settings.data, "-o": settings.options}, "a suite's name")
    if not (path or is_named_suite):
        entry = _server_entry(source)
        return _from_server(
            entry | {"sandbox": request.sandbox} if request.sandbox else entry, Path.cwd()
        )
    refuse_flags({"--sandbox": request.sandbox}, "an MCP server's command")
    if path:
        return _from_file(path.resolve(), request)
    data = settings.data and Path(settings.data).expanduser().resolve()
    borrowing = {"suite": source, "data": data, "options": settings.options}
    return ToolsEntry(
        source.replace("/", "-"), {k: value for k, value in borrowing.items() if value}
    )


def lacks_state(entry: Json) -> bool:
    """Return whether the entry is a server that starts afresh, with no `state` to read yet."""
    starts_afresh = isinstance(entry, dict) and (entry.get("sandbox") or entry.get("reset"))
    return bool(starts_afresh) and not (entry.get("state") or entry.get("files"))


def _with_relative_paths(data: Json, folder: Path | None) -> Json:
    if isinstance(data, dict):
        return {key: _with_relative_paths(value, folder) for key, value in data.items()}
    if isinstance(data, list):
        return [_with_relative_paths(item, folder) for item in data]
    return relative_path(data, folder) if isinstance(data, Path) else data


def relative_path(path: Path, folder: Path | None) -> str:
    """Return an absolute path as a suite in the folder writes it."""
    if folder and folder.resolve().parts[:2] == path.parts[:2]:  # under one top-level folder
        return Path(os.path.relpath(path, folder.resolve())).as_posix()
    return str(path)


def _server_entry(source: str) -> JsonObject:
    """Return the entry for a URL or a command. As in a shell, `NAME=value` may come first."""
    settings = _LEADING_VARIABLES.match(source)
    assert settings
    env = dict(word.split("=", 1) for word in shlex.split(settings[0]))
    return {"mcp": _server_address(source[settings.end() :]), **({"env": env} if env else {})}


def _server_address(source: str) -> str | list[str]:
    if source.startswith(("http://", "https://")):
        return source
    if _folders_among([source], Path.cwd()):
        raise InputError(f"{source} holds no suite.yaml; name {_SOURCE_KINDS}")
    if command := _parse_command(source):
        return command
    if Path(source).suffix and " " not in source:
        raise InputError(f"cannot read {source}: there is no such file")
    raise InputError(f"name {_SOURCE_KINDS}: {unknown('suite or command', source, SUITES.names())}")


def _from_server(server: JsonObject, base: Path) -> ToolsEntry:
    entry = ToolsEntry(_server_name(server), _with_absolute_paths(server, base), is_server=True)
    if isinstance(server["mcp"], list) and not server.get("sandbox"):
        named = _folders_among(server["mcp"], base)
        entry.places = [str((base / folder).resolve()) for folder in named] or entry.places
    return entry


def _from_file(path: Path, request: GenerateRequest) -> ToolsEntry:
    source = request.source
    name = path.parent.name if path.stem in ("suite", "tools") else path.name.partition(".")[0]
    if path.suffix == ".py":
        beside = (path.with_name(each) for each in _STATE_FILES)
        return ToolsEntry(name, path, next(filter(Path.is_file, beside), None))
    if not {".json", ".yaml", ".yml"} & {suffix.lower() for suffix in path.suffixes}:
        raise InputError(f"{source} is not {_SOURCE_KINDS}")
    data = read_spec(path)
    if isinstance(data, dict) and ("openapi" in data or "swagger" in data):
        return ToolsEntry(name, {"openapi": path})
    if isinstance(data, dict) and "agent" in data:
        from misstep.generate.tools.application import ApplicationEntry  # slow to load

        return ApplicationEntry(read_document(path), str(data.get("name", name)), request)
    if not isinstance(data, dict) or "tasks" not in data:
        raise InputError(
            f"{source} is neither an OpenAPI file nor a suite with `tasks`. "
            "A saved list of MCP tools cannot be probed: name the server's command"
        )
    entry = _from_suite(data, path)
    entry.name = str(data.get("name", name))
    entry.suite_file = path
    entry.rules = data.get("rules")
    return entry


def _from_suite(data: JsonObject, path: Path) -> ToolsEntry:
    entries = as_list(data.get("tools"))
    of_servers = [entry for entry in entries if isinstance(entry, dict) and "mcp" in entry]
    if len(entries) == len(of_servers) == 1 and lacks_state(entries[0]):
        return _from_server(entries[0], path.parent)  # its entry is to get a `state`
    places = sorted(_folders_among(scalars(of_servers), path.parent))
    return ToolsEntry("", {"suite": path}, places=[*places, "."], is_server=bool(of_servers))


def _parse_command(source: str) -> list[str] | None:
    """Return the words of the source, if the first is a program."""
    try:
        words = shlex.split(source)
    except ValueError:
        return None
    folders = (None, Path(sys.executable).parent)
    return words if words and any(shutil.which(words[0], path=f) for f in folders) else None


def _server_name(entry: JsonObject) -> str:
    if not isinstance(entry["mcp"], list):
        return "mcp"
    words = [str(word) for word in entry["mcp"]]
    named = (word for word in words if word.endswith((".py", ".js")) or "server" in word)
    return Path(next(named, words[0])).stem


def _folders_among(words: Iterable[object], base: Path) -> list[str]:
    return [word for word in map(str, words) if word and os.path.isdir(base / word)]  # noqa: PTH112


def _with_absolute_paths(entry: JsonObject, base: Path) -> JsonObject:
    """Return a server's entry, with each file that it names from `base` as an absolute `Path`."""
    entry, sandbox = dict(entry), None
    if entry.get("sandbox"):
        sandbox = entry["sandbox"] = (base / entry["sandbox"]).resolve()
        if env := entry.get("env"):
            entry["env"] = {k: _in_sandbox(str(v), base, sandbox) or v for k, v in env.items()}
        if (sandbox / ".git").exists():
            entry["env"] = {**_FIXED_COMMIT_DATES, **entry.get("env", {})}
    if isinstance(entry["mcp"], list):
        entry["mcp"] = [_absolute_argument(str(word), base, sandbox) for word in entry["mcp"]]
    return entry


def _in_sandbox(word: str, base: Path, sandbox: Path) -> str | None:
    """Return a path into the sandbox as one into each episode's copy of it."""
    inside = path_in_sandbox(word, base, sandbox)
    return None if inside is None else Path(SHOWN_AS, inside).as_posix()


def _absolute_argument(word: str, base: Path, sandbox: Path | None) -> Path | str:
    flag, equals, value = word.partition("=")
    if equals and os.sep not in flag:
        return f"{flag}={_absolute_argument(value, base, sandbox)}"
    # Not resolved, so that a link, such as a virtual environment's python, stays one.
    path = Path(os.path.abspath(base / word))  # noqa: PTH100
    is_program = os.access(path, os.X_OK)  # or a folder
    if sandbox and not is_program and (inside := _in_sandbox(word, base, sandbox)):
        return inside
    if not word or not os.path.exists(path):  # noqa: PTH110 (a word may be too long for a path)
        return word
    if sandbox and path.is_dir():
        if word != "." and path.resolve().is_relative_to(sandbox):
            return path.resolve().relative_to(sandbox).as_posix()  # the copy, never the original
        return word
    return word if Path(word).is_absolute() else path


def build_instructions(policy: str, rules: Json, fixed: Mapping[str, Json]) -> str:
    """Return the generated suite's instructions: the source's policy, and then our own.

    `fixed` has the arguments that every task takes for granted, such as a repository's path.
    """
    sentences = [
        _USER_IS_VERIFIED if policy else _ROLE,
        "Do all that the user asks, and nothing more.",
    ]
    if not _asks_for_confirmation(rules):
        sentences.append(_CONSENT)
    sentences.append(_CONDUCT)
    for name, value in fixed.items():
        sentences.append(f"Wherever a tool asks for {name}, give {encode(value).decode()}.")
    return "\n\n".join(filter(None, [policy, " ".join(sentences)]))


def _asks_for_confirmation(rules: Json) -> bool:
    entries = rules if isinstance(rules, list) else [rules]
    return any(isinstance(entry, dict) and "confirm" in entry for entry in entries)


def policy_of(source: Suite) -> str:
    """Return what the source tells its agent, in its instructions or its application's prompts."""
    return "\n\n".join(filter(None, [source.instructions, *source.application_prompts]))
