"""Comparing values as JSON does, with rules that loosen chosen paths."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from misstep.core.errors import Invalid, Location, unknown
from misstep.core.frozen import Rows
from misstep.core.matching import maximum_matching
from misstep.core.paths import dotted
from misstep.core.shapes import as_mapping
from misstep.core.user_patterns import is_found, pattern_problem
from misstep.core.values import MISSING, Json, brief, encode, type_name


class Loosen(Struct, frozen=True):
    """How the values under one path are compared. `*` in the path stands for any key."""

    path: tuple[str, ...]
    how: Literal["any", "unordered", "text", "near", "regex"]
    setting: Any = None


Rules = tuple[Loosen, ...]


class Change(Struct, frozen=True, omit_defaults=True):
    """One place where two values differ. An absent side is MISSING."""

    path: Location
    before: Any = MISSING
    after: Any = MISSING

    def as_change(self) -> str:
        return f"{dotted(self.path)}: {brief(self.before)} → {brief(self.after)}"

    def as_mismatch(self) -> str:
        return f"{dotted(self.path)}: expected {brief(self.before)}, found {brief(self.after)}"


def parse_rules(data: Json, at: Location) -> Rules:
    """Read a `compare` mapping."""
    if data is None:
        return ()
    entries = as_mapping(data, "compare", at).items()
    return tuple(_parse_rule(tuple(path.split(".")), how, (*at, path)) for path, how in entries)


def _parse_rule(path: tuple[str, ...], how: Json, at: Location) -> Loosen:
    match how:
        case "any" | "unordered" | "text":
            return Loosen(path, how)
        case {"near": margin} if len(how) == 1:
            if type_name(margin) != "number" or margin < 0:
                raise Invalid(at, "near takes a margin of 0 or more, as in {near: 0.01}")
            return Loosen(path, "near", margin)
        case {"regex": str(pattern)} if len(how) == 1:
            if problem := pattern_problem(pattern):
                raise Invalid(at, f"the pattern {pattern!r} {problem}")
            return Loosen(path, "regex", pattern)
    name = how if isinstance(how, str) else brief(how)
    choices = ["any", "unordered", "text", "{near: x}", "{regex: r}"]
    raise Invalid(at, unknown("comparison", name, choices))


def below(rules: Rules, key: str | int) -> Rules:
    """The rules that apply inside one key."""
    name = str(key)
    span = name.count(".") + 1
    found = []
    for rule in rules:
        if rule.path[:1] == ("*",):
            found.append(Loosen(rule.path[1:], rule.how, rule.setting))
        elif rule.path and ".".join(rule.path[:span]) == name:
            found.append(Loosen(rule.path[span:], rule.how, rule.setting))
    return tuple(found)


def same(expected: Json, actual: Json, rules: Rules = ()) -> bool:
    """JSON equality: 1 equals 1.0, and differs from true and "1"."""
    if not rules:
        if expected != actual:
            return False
        if type(expected) is str or expected is MISSING or encode(expected) == encode(actual):
            return True
    return next(differences(expected, actual, rules), None) is None


def differences(
    expected: Json, actual: Json, rules: Rules = (), at: Location = ()
) -> Iterator[Change]:
    """Every place where two values differ. Parts that they share are not visited."""
    if expected is actual:
        return
    verdicts = [_loosely(rule, expected, actual, rules) for rule in rules if not rule.path]
    if any(verdicts):
        return
    if False in verdicts:
        yield Change(at, expected, actual)
    elif isinstance(expected, dict | Rows) and isinstance(actual, dict | Rows):
        for key in keys_to_compare(expected, actual):
            left, right = expected.get(key, MISSING), actual.get(key, MISSING)
            if left is not right:
                yield from differences(left, right, rules and below(rules, key), (*at, key))
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) <= len(actual):
        for index, right in enumerate(actual):
            left = expected[index] if index < len(expected) else MISSING
            yield from differences(left, right, rules and below(rules, index), (*at, index))
    elif expected != actual or isinstance(expected, bool) != isinstance(actual, bool):
        yield Change(at, expected, actual)


def state_differences(
    expected: Json, actual: Json, rules: Rules = (), at: Location = ()
) -> Iterator[Change]:
    """Those beyond binary rounding: a balance must not depend on the order of its payments."""
    return (found for found in differences(expected, actual, rules, at) if not _is_rounding(found))


def _is_rounding(change: Change) -> bool:
    pair = change.before, change.after
    if {type(side) for side in pair} not in ({float}, {float, int}):
        return False
    return max(map(abs, pair)) < 2**40 and math.isclose(*pair, rel_tol=1e-14, abs_tol=1e-12)


def keys_to_compare(left: Mapping[Any, Any], right: Mapping[Any, Any]) -> Iterable[Any]:
    """The keys of both, less the rows that two forks of one table share."""
    if isinstance(left, Rows) and isinstance(right, Rows) and left.base is right.base:
        return left.edited_apart(right)
    return [*left, *(key for key in right if key not in left)]


def _loosely(rule: Loosen, expected: Json, actual: Json, rules: Rules) -> bool | None:
    """Whether the values are equal under the rule; None if it does not apply to them."""
    if rule.how == "any":
        return True
    if rule.how == "regex" and isinstance(actual, str):
        return is_found(rule.setting, actual)
    kinds = {type_name(expected), type_name(actual)}
    if expected is MISSING or actual is MISSING:
        return None
    if rule.how == "text" and kinds == {"string"}:
        return normalized(expected) == normalized(actual)
    if rule.how == "near" and kinds == {"number"}:
        return bool(abs(expected - actual) <= rule.setting * (1 + 1e-9))
    if rule.how == "unordered" and kinds == {"array"}:
        return same_items(expected, actual, rules)
    return None


def same_items(expected: Sequence[Json], actual: Sequence[Json], rules: Rules = ()) -> bool:
    """Whether two lists hold the same items, as often, in any order."""
    if len(expected) != len(actual):
        return False
    fits = [
        [place for place, right in enumerate(actual) if same(left, right, below(rules, index))]
        for index, left in enumerate(expected)
    ]
    return len(maximum_matching(fits)) == len(expected)


def normalized(text: str) -> str:
    """Text with case, width and spacing evened out."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
