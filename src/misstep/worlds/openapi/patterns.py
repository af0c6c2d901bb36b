"""A string that matches a regular expression, since ids often have to."""

import re
import string
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from random import Random
from re import _parser  # type: ignore[attr-defined]  # the standard library has no public parser
from typing import Any

_LONGEST = 1000
_ALPHABET = string.ascii_letters + string.digits + "-_ ."
_CATEGORIES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}


def matching(pattern: str, random: Random) -> str | None:
    """None if the pattern cannot be read. Look-arounds and back-references are ignored."""
    try:
        with warnings.catch_warnings(action="ignore"):
            pieces = _pieces(_parser.parse(pattern), random)
        return "".join(islice(pieces, _LONGEST))
    except (re.error, RecursionError, OverflowError):
        return None


def _pieces(nodes: Any, random: Random) -> Iterator[str]:
    """It yields at every step, if only an empty string, so that the caller can cut it short."""
    for code, value in nodes:
        if code.name.endswith("REPEAT"):
            least, most, inner = value
            for _ in range(max(least, min(most, 4))):
                yield ""
                yield from _pieces(inner, random)
        elif code.name in ("SUBPATTERN", "BRANCH"):
            inner = random.choice(value[1]) if code.name == "BRANCH" else value[-1]
            yield from _pieces(inner, random)
        elif code.name in ("IN", "ANY", "NOT_LITERAL"):
            yield _one_of(value if code.name == "IN" else [], random)
        else:
            yield chr(value) if code.name == "LITERAL" else ""


def _one_of(members: Any, random: Random) -> str:
    if not members:
        return random.choice(string.ascii_lowercase)
    return random.choice(_fitting(tuple(members)))


@lru_cache(maxsize=256)
def _fitting(members: Any) -> list[str]:
    negated = members[0][0].name == "NEGATE"
    fitting = [c for c in _ALPHABET if any(_holds(member, c) for member in members) != negated]
    literals = [chr(value) for code, value in members if code.name == "LITERAL"]
    return fitting or literals or ["x"]


def _holds(member: Any, character: str) -> bool:
    code, value = member
    if code.name == "CATEGORY":
        found = re.match(_CATEGORIES[value.name.rpartition("_")[2]], character)
        return bool(found) != ("NOT" in value.name)
    low, high = value if code.name == "RANGE" else (value, value)
    return code.name != "NEGATE" and bool(low <= ord(character) <= high)
