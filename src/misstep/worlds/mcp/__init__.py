"""The `mcp` tool source: a server's command, its URL, or a file of its tools."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any, Literal

from misstep.core.errors import InputError, Invalid, Location, unknown
from misstep.core.expressions import as_text
from misstep.core.shapes import Shape, check_keys, read
from misstep.core.values import Json, JsonObject
from misstep.core.world import WorldKind
from misstep.files.paths import beside
from misstep.worlds.environment import filled_command, filled_headers, filled_url, filled_values
from misstep.worlds.mcp.saved import SavedTools
from misstep.worlds.mcp.server import Server
from misstep.worlds.mcp.source import Handling, McpSource, OwnCall
from misstep.worlds.source import ToolSource
from misstep.worlds.spec_files import spec_path

_Scalar = str | int | float | bool
_RESTART = "restart"


class _Entry(Shape):
    mcp: str | list[_Scalar]
    env: dict[str, _Scalar] = {}
    headers: dict[str, str] = {}
    transport: Literal["http", "sse"] = "http"
    sandbox: str | None = None
    reset: Any = None
    state: dict[str, Any] | str = {}


def read_source(data: JsonObject, folder: Path, at: Location) -> ToolSource:
    entry = read(data, _Entry, at)
    if isinstance(entry.mcp, list):
        check_keys(data, ["mcp", "env", "sandbox", "reset", "state"], at)
        server = _launched(entry, folder, at)
    elif "://" in entry.mcp or entry.mcp.startswith("${"):
        check_keys(data, ["mcp", "headers", "transport", "reset", "state"], at)
        server = _remote(entry.mcp, entry, at)
    elif {".json", ".yaml", ".yml"} & set(Path(entry.mcp.lower()).suffixes):
        check_keys(data, ["mcp"], at)
        return SavedTools(spec_path(entry.mcp, folder, (*at, "mcp")))
    else:
        raise Invalid((*at, "mcp"), "write [COMMAND, ARG…] as a list, a URL, or a .json file")
    handling = _handling(entry, folder, at)
    try:
        source = McpSource(server, handling)
    except InputError as error:
        raise Invalid((*at, "mcp"), str(error)) from None
    for call in handling.state.values():
        if call.tool not in source.tools:
            raise Invalid((*at, "state"), unknown("tool", call.tool, source.tools))
    return source


def _launched(entry: _Entry, folder: Path, at: Location) -> Server:
    folder = folder.resolve()
    words = filled_command([as_text(word) for word in entry.mcp], (*at, "mcp"))
    if not words:
        raise Invalid((*at, "mcp"), "the command is empty")
    if entry.sandbox:  # the server runs elsewhere, but its own files stay beside the suite
        words = [str(folder / word) if os.path.isfile(folder / word) else word for word in words]  # noqa: PTH113
    # A server installed beside Misstep is found even when that environment is not activated.
    program = shutil.which(words[0]) or shutil.which(words[0], path=Path(sys.executable).parent)
    if program and os.sep not in words[0]:
        words[0] = program
    env = filled_values({k: as_text(v) for k, v in entry.env.items()}, (*at, "env"))
    return Server(command=words, env=env, cwd=folder)


def _remote(url: str, entry: _Entry, at: Location) -> Server:
    return Server(
        url=filled_url(url, (*at, "mcp")),
        headers=filled_headers(entry.headers, (*at, "headers")),
        sse=entry.transport == "sse",
    )


def _handling(entry: _Entry, folder: Path, at: Location) -> Handling:
    sandbox = beside(folder.resolve(), entry.sandbox) if entry.sandbox else None
    if sandbox and not sandbox.is_dir():
        raise Invalid((*at, "sandbox"), f"there is no folder {sandbox}")
    if entry.reset == _RESTART and isinstance(entry.mcp, str):
        raise Invalid((*at, "reset"), "a server at a URL cannot be restarted; name a tool")
    reset = None if entry.reset in (None, _RESTART) else _call(entry.reset, (*at, "reset"))
    named = {entry.state: entry.state} if isinstance(entry.state, str) else entry.state
    state = {name: _call(call, (*at, "state", name)) for name, call in named.items()}
    if state and not (sandbox or entry.reset):
        raise Invalid(
            (*at, "state"),
            "state can be compared only if every episode starts from the same one; "
            "add `reset: restart`, `reset: TOOL` or `sandbox: FOLDER`",
        )
    kind: WorldKind = "live"
    if state:  # without a reset tool, each episode has a process, and so a state, of its own
        kind = "resettable" if reset else "forkable"
    is_private = bool(sandbox) or entry.reset == _RESTART
    return Handling(kind=kind, sandbox=sandbox, is_private=is_private, reset=reset, state=state)


def _call(data: Json, at: Location) -> OwnCall:
    return OwnCall(data) if isinstance(data, str) else read(data, OwnCall, at)
