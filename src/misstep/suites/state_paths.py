"""Telling a mistyped path into the state from one that a task or a tool may add."""

import difflib
import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from misstep.core.errors import Invalid, Location
from misstep.core.frozen import Snapshot
from misstep.core.paths import walk, why_absent
from misstep.core.values import Json

_SIBLINGS = 1000


def starting_change(state: Snapshot, path: str, value: Json, words: str, at: Location) -> Location:
    """The keys that a task's `state` entry sets. It may add a row, or a field that tools know."""
    taken, holder, left = walk(state, path)
    if not left:
        return taken
    key = ".".join(left) if "@" in left[0] and isinstance(value, dict) else left[0]
    if key == ".".join(left):
        if isinstance(holder, list) and key == str(len(holder)):
            return (*taken, len(holder))
        is_row = len(taken) == 1 or (len(taken) > 1 and isinstance(value, dict))
        if isinstance(holder, Mapping) and (
            _is_known(state, taken, key, words) or (is_row and not _is_typo(key, holder))
        ):
            return (*taken, key)
    raise Invalid(at, f"the path {path} is not in the state: {why_absent(state, path)}")


def may_appear(state: Snapshot, path: str, words: str) -> bool:
    """Whether a tool might create this path. `words` is the tools' code and the task's prompt."""
    taken, holder, left = walk(state, path)
    if not left or (holder is None and taken):
        return True
    if isinstance(holder, list):
        return left[0].removeprefix("-").isdecimal()
    if not isinstance(holder, Mapping):
        return False
    is_empty_table = not holder and bool(taken)
    return is_empty_table or _is_known(state, taken, left[0], words) or _is_next(left[0], holder)


def _is_known(state: Snapshot, taken: Location, key: str, words: str) -> bool:
    if re.search(rf"(?<!\w){re.escape(key)}(?!\w)", words):
        return True
    parent: Any = state
    for part in taken[:-1]:
        parent = parent[part]
    rows = parent.values() if isinstance(parent, Mapping) else parent
    return len(taken) > 1 and any(isinstance(r, dict) and key in r for r in islice(rows, _SIBLINGS))


def _is_typo(key: str, holder: Mapping[Any, Any]) -> bool:
    keys = [str(name) for name in islice(holder, _SIBLINGS)]
    return not re.search(r"\d", key) and bool(difflib.get_close_matches(key, keys, cutoff=0.8))


def _is_next(key: str, holder: Mapping[Any, Any]) -> bool:
    """Whether the key is one of the next few ids in a numbered table."""
    if not (parts := re.fullmatch(r"(\D*)(\d{1,18})", key)):
        return False
    numbered = (re.fullmatch(rf"{re.escape(parts[1])}(\d{{1,18}})", str(name)) for name in holder)
    highest = max((int(match[1]) for match in numbered if match), default=0)
    return any(0 <= int(parts[2]) - last <= 3 for last in (highest, len(holder)))
