"""The header of a spreadsheet of tasks: which key of a task each column sets."""

import difflib
import re
from collections.abc import Iterable
from itertools import combinations

from misstep import plugins
from misstep.core.errors import InputError
from misstep.files.tables import Row
from misstep.grading.checks import BUILT_IN
from misstep.suites.task_parser import TASK_KEYS

# The keys down to a column's value, as in ("expect", "state", "orders.A1.paid").
Keys = tuple[str, ...]

_NOTE_WORDS = frozenset({"note", "notes", "comment", "comments", "remark", "remarks"})
_LABELS = frozenset({"id", "description", "tags", "state"})  # other tables have these too


class Header:
    """A row, read as the names of columns. A column that sets nothing has no keys."""

    def __init__(self, row: Row, checks: frozenset[str]) -> None:
        self.line, self.checks = row.line, checks
        self.names = [cell.text for cell in row.cells]
        self.keys = [self.keys_of(name) for name in self.names]
        self.known = {keys[0] for keys in self.keys if keys}

    @property
    def is_of_tasks(self) -> bool:
        return bool(self.known - _LABELS)

    def keys_of(self, name: str) -> Keys:
        head, rest = _first_key(name)
        if head == "expect" and rest:
            head, rest = _first_key(rest)
        elif head in TASK_KEYS:
            return (head, rest) if rest else (head,)
        elif head not in self.checks:
            return ()
        if head in ("calls", "never") and rest.startswith("args."):
            return ("expect", head, *rest.split(".", 1))
        return ("expect", head, rest) if rest else ("expect", head)

    def notes(self, place: str) -> list[str]:
        """The names of the columns of notes. Mistyped, repeated and clashing ones are refused."""
        named = list(zip(self.names, self.keys, strict=True))
        for (name, keys), (other, more) in combinations([n for n in named if n[1]], 2):
            if keys == more:
                both = repr(name) if name == other else f"{name!r} and {other!r}"
                raise InputError(f"{place}: two columns are named {both}; remove one")
        notes = [name for name, keys in named if name and not keys and name[:2].lower() != "x-"]
        for name in notes:
            if meant := self._meant(name):
                raise InputError(
                    f"{place}: unknown column {name!r}. Did you mean {meant!r}? "
                    f"If it holds notes, name it {'x-' + name!r}"
                )
        return notes

    def _meant(self, name: str) -> str | None:
        """The key that an unknown name is close to, or holds as one of its words."""
        head, rest = _first_key(name)
        words, keys = re.findall(r"[^\W_]+", head), sorted({*TASK_KEYS, *self.checks})
        if _NOTE_WORDS.intersection(words):
            return None
        for word in (head, *reversed(words)):
            if close := difflib.get_close_matches(word, keys, n=1, cutoff=0.75):
                return f"{close[0]}.{rest}" if rest else close[0]
        return f"expect.state.{name}" if rest and " " not in name else None


def _first_key(name: str) -> tuple[str, str]:
    head, _, rest = name.partition(".")
    return "_".join(head.lower().split()), rest.strip()


def check_names() -> frozenset[str]:
    return frozenset({"match", *BUILT_IN, *plugins.names("checks")})


def find_header(rows: Iterable[Row], checks: frozenset[str]) -> Header | None:
    """The first row that names two keys, or else the first with `id` or `prompt` among others."""
    doubtful = None
    for row in rows:
        header = Header(row, checks)
        if len(header.known) > 1:
            return header
        if not doubtful and len(header.names) > 1 and header.known & {"id", "prompt"}:
            doubtful = header
    return doubtful
