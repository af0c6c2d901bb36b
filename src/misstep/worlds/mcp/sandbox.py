"""A server's sandbox: the fresh copy of a folder in which it runs, and the files that it holds.

The copy lies somewhere new each time. So it is shown to the agent as `/sandbox`, and a path into
the original, in the server's command or environment, is pointed at the copy.
"""

import asyncio
import hashlib
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from misstep.core.errors import EpisodeError
from misstep.core.values import Json
from misstep.worlds.mcp.connection import McpServer

SHOWN_AS = "/sandbox"
FILES_ENTRY = "files"  # of the state
MAX_TEXT_BYTES = 64_000  # a larger file is in the state as its hash

_NOT_STATE = (".git", "__pycache__")


async def copy_sandbox(folder: Path, scratch: Path) -> Path:
    """Copy the folder into `scratch`, and return the copy."""
    try:
        copy = scratch.resolve() / folder.resolve().name
        return await asyncio.to_thread(shutil.copytree, folder, copy, symlinks=True)
    except OSError as error:
        raise EpisodeError(f"cannot copy the sandbox {folder}: {error}") from None


def started_in(copy: Path, server: McpServer, original: Path) -> McpServer:
    """Return the server as it runs in the copy."""

    def moved(word: str) -> str:
        name, equals, value = word.partition("=")
        if equals and os.sep not in name:
            return f"{name}={moved(value)}"
        inside = path_in_sandbox(word, server.cwd or Path.cwd(), original)
        return word if inside is None else str(copy / inside)

    program, *words = server.command
    env = {name: moved(value) for name, value in server.env.items()}
    return replace(server, command=[program, *map(moved, words)], env=env, cwd=copy)


def path_in_sandbox(word: str, base: Path, sandbox: Path) -> Path | None:
    """Return where in the sandbox a word points, if it is a path into it. It need not exist yet."""
    if Path(word).is_relative_to(SHOWN_AS):
        return Path(word).relative_to(SHOWN_AS)
    path, sandbox = Path(os.path.realpath(base / word)), sandbox.resolve()
    is_from_outside = Path(word).is_absolute() or not base.resolve().is_relative_to(sandbox)
    if os.sep in word and is_from_outside and path.is_relative_to(sandbox):
        return path.relative_to(sandbox)
    is_own_file = not Path(word).is_absolute() and os.path.isfile(sandbox / word)  # noqa: PTH113
    return Path(word) if is_own_file else None


def as_shown(result: Json, copy: Path) -> Json:
    """Return a server's result with the copy's path as the agent knows it."""
    return _with_text_replaced(result, re.compile(re.escape(str(copy))), SHOWN_AS)


def as_sent(args: Json, copy: Path) -> Json:
    """Return a call's arguments with each path under `/sandbox` in the copy."""
    return _with_text_replaced(args, re.compile(rf"^{SHOWN_AS}(?=/|$)"), str(copy))


def _with_text_replaced(value: Json, old: re.Pattern[str], new: str) -> Json:
    if isinstance(value, dict):
        return {key: _with_text_replaced(inner, old, new) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_text_replaced(inner, old, new) for inner in value]
    return old.sub(lambda _: new, value) if isinstance(value, str) else value


def read_files(folder: Path) -> dict[str, str]:
    """Return each file's text by its path. A folder's path ends in a slash, and has no text."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in _NOT_STATE]
        for path in (Path(parent, name) for name in (*folders, *files)):
            name = path.relative_to(folder).as_posix()
            if path.is_symlink():
                found[name] = f"link:{path.readlink()}"
            elif path.is_dir():
                found[f"{name}/"] = ""
            elif path.is_file():
                with suppress(FileNotFoundError):  # a server's scratch file may come and go
                    found[name] = _text_or_hash(path)
    return dict(sorted(found.items()))


def _text_or_hash(path: Path) -> str:
    if path.stat().st_size <= MAX_TEXT_BYTES:
        with suppress(UnicodeDecodeError):
            return path.read_bytes().decode()
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
