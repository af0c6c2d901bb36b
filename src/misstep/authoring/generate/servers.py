"""An MCP server's entry in the generated suite.

That suite will lie elsewhere, so each file that the server is given has to be named anew.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from misstep.core.values import JsonObject

# A commit's hash depends on when it was made, so without these no commit could be repeated.
_FIXED_COMMITS = dict.fromkeys(
    ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-05T09:00:00+0000"
)


def command_in(source: str) -> list[str] | None:
    """The words of the source, if the first is a program."""
    try:
        words = shlex.split(source)
    except ValueError:
        return None
    folders = (None, Path(sys.executable).parent)
    return words if words and any(shutil.which(words[0], path=f) for f in folders) else None


def name_of(entry: JsonObject) -> str:
    if not isinstance(entry["mcp"], list):
        return "mcp"
    words = [str(word) for word in entry["mcp"]]
    return Path(next((word for word in words if word.endswith((".py", ".js"))), words[0])).stem


def folders_among(words: Iterable[object], base: Path) -> list[str]:
    return [word for word in map(str, words) if word and os.path.isdir(base / word)]  # noqa: PTH112


def anchored(entry: JsonObject, base: Path) -> JsonObject:
    """The entry, with each file that it names from `base` as an absolute `Path`."""
    entry, sandbox = dict(entry), None
    if entry.get("sandbox"):
        sandbox = entry["sandbox"] = (base / entry["sandbox"]).resolve()
        if (sandbox / ".git").exists():
            entry["env"] = {**_FIXED_COMMITS, **entry.get("env", {})}
    if isinstance(entry["mcp"], list):
        entry["mcp"] = [_anchored_word(str(word), base, sandbox) for word in entry["mcp"]]
    return entry


def _anchored_word(word: str, base: Path, sandbox: Path | None) -> Path | str:
    flag, equals, value = word.partition("=")
    if equals and flag.startswith("-"):
        return f"{flag}={_anchored_word(value, base, sandbox)}"
    # Not resolved, so that a link, such as a virtual environment's python, stays one.
    path = Path(os.path.abspath(base / word))  # noqa: PTH100
    if not word or not os.path.exists(path):  # noqa: PTH110 (a word may be too long for a path)
        return word
    if sandbox and path.is_dir():
        if word != "." and path.resolve().is_relative_to(sandbox):
            return path.resolve().relative_to(sandbox).as_posix()  # the copy, never the original
        return word
    return word if Path(word).is_absolute() else path
