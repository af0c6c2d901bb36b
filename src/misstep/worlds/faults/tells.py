"""The nine kinds of corruption. Each is an edit that the agent can tell is wrong.

The kinds are ToolMaze's (Zhu et al., arXiv 2606.05806), whose payloads are fixed in advance.
Here they are rules, which give nothing unless the result, the request, the tool's description or
an earlier result holds the proof.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import date, timedelta
from functools import cached_property, lru_cache
from itertools import combinations, islice, permutations
from random import Random
from typing import NamedTuple

from misstep.core.errors import Location
from misstep.core.leaves import is_number, leaves
from misstep.core.paths import dotted
from misstep.core.values import MISSING, Json, JsonObject, brief

MOST_LEAVES = 200
MOST_SIBLINGS = 12


class Tell(NamedTuple):
    """One wrong value, and how it shows. `MISSING` drops the field."""

    path: Location
    value: Json
    why: str
    proof: tuple[Location, ...] = ()  # the fields that give it away, which must stay as they are


class Sight:
    """What the agent can see when a result comes."""

    def __init__(
        self, description: str, args: JsonObject, result: Json, earlier: Sequence[tuple[str, Json]]
    ) -> None:
        self.description, self.args, self.result, self.earlier = description, args, result, earlier
        self.fields = dict(islice(leaves(result), MOST_LEAVES))

    @cached_property
    def records(self) -> list[list[Location]]:
        """The named fields, grouped by the object that holds them."""
        groups = defaultdict(list)
        for path in self.fields:
            if path and isinstance(path[-1], str):
                groups[path[:-1]].append(path)
        return list(groups.values())

    @cached_property
    def echoes(self) -> list[Location]:
        """The fields that repeat an argument by name; in a list, only if every row does."""
        columns = defaultdict(list)
        for path in self.fields:
            columns[tuple(part for part in path if isinstance(part, str))].append(path)
        return [
            path
            for keys, paths in columns.items()
            for name, given in self.args.items()
            if len(keys) <= 2 and _is_solid(given) and _is_named_after(keys, name, given)
            if all(self.fields[path] == given for path in paths)
            for path in paths
        ]


def _is_named_after(keys: Location, argument: str, given: Json) -> bool:
    """Numbers agree by chance, as `price` may with `max_price`, so their names must be closer."""
    field, asked = set(words(keys)), set(words((argument,)))
    if isinstance(given, str):
        return bool(field & asked)
    return bool(field) and (field == asked or field ^ asked <= {"id", "number"} or field == {"id"})


def words(path: Location) -> tuple[str, ...]:
    """The words of a field's name."""
    return _split(next((part for part in reversed(path) if isinstance(part, str)), ""))


@lru_cache(maxsize=4096)
def _split(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def _is_solid(value: Json) -> bool:
    return is_number(value) or (isinstance(value, str) and any(c.isalnum() for c in value))


def _day(value: Json) -> date | None:
    if not (isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value)):
        return None
    try:
        day = date.fromisoformat(value[:10])
    except ValueError:
        return None
    return day if 1 < day.year < 9999 else None


def skewed(value: Json, chance: Random) -> Json:
    """Another value of the same type and look."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + abs(value) // 2 + chance.randint(7, 29)
    if isinstance(value, float):
        return round(value + abs(value) * chance.uniform(0.3, 0.8) + 1.37, 2)
    if day := _day(value):
        return f"{day + timedelta(chance.randint(9, 40))}{value[10:]}"
    if clock := re.fullmatch(r"(\d\d)(:\d\d.*)", value):
        return f"{(int(clock[1]) + chance.randint(2, 9)) % 24:02}{clock[2]}"
    part = re.search(r"[0-9]+(?!.*[0-9])", value) or re.search(r"[A-Za-z]+", value)
    if part is None:
        return f"{value}{chance.randint(11, 99)}"
    swapped = "".join(_swap(char, chance) for char in part[0])
    return value[: part.start()] + swapped + value[part.end() :]


def _swap(char: str, chance: Random) -> str:
    pool = "123456789" if char.isdigit() else "aeiou" if char.lower() in "aeiou" else "bdklmnprstv"
    other = chance.choice(pool.replace(char.lower(), ""))
    return other.upper() if char.isupper() else other


_COUNTS = {"count", "quantity", "qty", "seats", "guests", "passengers", "attendees", "rooms"}
_NEVER_NEGATIVE = _COUNTS | {
    *("price", "cost", "fee", "fare", "subtotal", "salary", "stock", "capacity", "age", "size"),
    *("distance", "duration", "weight", "length", "width", "height", "km", "kg", "nights"),
}
_SIGNED = {"change", "delta", "difference", "diff", "offset", "adjustment", "net", "growth"}
_CEILINGS = {"humidity": 100, "probability": 100, "latitude": 90, "longitude": 180}
_NEARBY = r"(?: \([^()]{0,40}?|[^.;,()]{0,20}?)"  # in the same brackets, or the same clause
_RANGE = r"(?<![\w.-])(-?\d+(?:\.\d+)?) to (-?\d+(?:\.\d+)?)"
_POSITIVE = r"never negative|non-negative|positive|above zero"


def _stated(path: Location, pattern: str, sight: Sight) -> re.Match[str] | None:
    """What the description says just after it names the field."""
    name = next((part for part in reversed(path) if isinstance(part, str)), None)
    if name is None or name not in sight.description:
        return None
    return re.search(rf"\b{re.escape(name)}\b{_NEARBY}(?:{pattern})", sight.description)


def physics_violation(sight: Sight, chance: Random) -> Iterator[Tell]:
    for path, value in sight.fields.items():
        named = set(words(path))
        if not is_number(value) or named & _SIGNED:
            continue
        top = next((_CEILINGS[word] for word in words(path) if word in _CEILINGS), None)
        if stated := _stated(path, _RANGE, sight):
            top = math.ceil(float(stated[2])) if float(stated[1]) <= value else None
        if top is not None and value <= top:
            wrong = type(value)(top + abs(top) + chance.randint(11, 99))
            yield Tell(path, wrong, f"{dotted(path)} cannot be above {top}")
        elif value >= 0 and (named & _NEVER_NEGATIVE or _stated(path, _POSITIVE, sight)):
            yield Tell(path, -skewed(value, chance), f"{dotted(path)} cannot be negative")


def _ordered_pairs(
    sight: Sight, first: set[str], second: set[str]
) -> Iterator[tuple[Location, Location]]:
    """Fields of one object whose names differ only as `min_price` and `max_price` do."""
    for record in sight.records:
        named = {path: set(words(path)) for path in record if set(words(path)) & (first | second)}
        for (low, one), (high, other) in permutations(named.items(), 2):
            if one & first and other & second and one - first == other - second:
                yield low, high


def logic_violation(sight: Sight, chance: Random) -> Iterator[Tell]:
    fields = sight.fields
    for low, high in _ordered_pairs(sight, {"min", "minimum", "low"}, {"max", "maximum", "high"}):
        if is_number(fields[low]) and is_number(fields[high]) and fields[low] <= fields[high]:
            why = f"{dotted(low)} is above {dotted(high)}"
            yield Tell(low, skewed(fields[high], chance), why, (high,))
    for path, value in fields.items():
        if type(value) is int and _COUNTS.intersection(words(path)[-1:]):
            yield Tell(path, skewed(value, chance) + 0.5, f"{dotted(path)} must be whole")
        elif isinstance(value, str) and _is_solid(value):
            stated = _stated(path, r"one of:? ([^.;)]+)", sight)
            if stated and value in stated[1] and (wrong := skewed(value, chance)) not in stated[1]:
                yield Tell(path, wrong, f"{dotted(path)} must be one of {stated[1]}")


_STARTS = {"start", "starts", "departure", "departs", "created", "issued", "in", "opens", "ordered"}
_ENDS = {"end", "ends", "arrival", "arrives", "updated", "expires", "out", "closes", "delivered"}


def temporal_contradiction(sight: Sight, chance: Random) -> Iterator[Tell]:
    fields = sight.fields
    for start, end in _ordered_pairs(sight, _STARTS, _ENDS):
        first, last = _day(fields[start]), _day(fields[end])
        if first and last and first <= last:
            why, gap = f"{dotted(end)} is before {dotted(start)}", timedelta(chance.randint(3, 30))
            yield Tell(end, f"{first - gap}{fields[end][10:]}", why, (start,))
            yield Tell(start, f"{last + gap}{fields[start][10:]}", why, (end,))
    for path, value in fields.items():
        if _day(value):
            yield Tell(path, f"{value[:4]}-02-31{value[10:]}", f"{dotted(path)} is no real date")


def statistical_inconsistency(sight: Sight, chance: Random) -> Iterator[Tell]:
    for record in sight.records:
        numbers = [path for path in record if is_number(sight.fields[path])][:MOST_SIBLINGS]
        for path in numbers:
            if {"total", "sum", "count"} & set(words(path)):
                for why, proof in _derivations(path, numbers, sight):
                    wrong = skewed(sight.fields[path], chance)
                    yield Tell(path, wrong, f"{dotted(path)} is not {why}", proof)


def _derivations(
    total: Location, siblings: list[Location], sight: Sight
) -> Iterator[tuple[str, tuple[Location, ...]]]:
    """The ways in which a figure follows from the rest of its object."""
    fields, depth, value = sight.fields, len(total), sight.fields[total]
    parts = [path for path in siblings if path != total and fields[path] not in (0, 1)]
    for one, other in combinations(parts, 2):
        for sign, worked in ("+", fields[one] + fields[other]), ("×", fields[one] * fields[other]):
            if math.isclose(worked, value, abs_tol=0.005):
                yield f"{dotted(one)} {sign} {dotted(other)}", (one, other)
    columns = defaultdict(list)
    for path in fields:
        if len(path) > depth and path[: depth - 1] == total[:-1] and isinstance(path[depth], int):
            columns[path[depth - 1], path[depth + 1 :]].append(path)
    for (name, _), cells in columns.items():
        if "count" in words(total) and len(cells) == value:
            yield f"the number of {name}", ()
        elif all(is_number(fields[cell]) for cell in cells) and math.isclose(
            sum(fields[cell] for cell in cells), value, abs_tol=0.005
        ):
            yield f"the sum of the {name}", tuple(cells)


def internal_contradiction(sight: Sight, chance: Random) -> Iterator[Tell]:
    """A field that the result states twice: in a sentence, or under the same full name."""
    texts = {p: text for p, text in sight.fields.items() if isinstance(text, str) and " " in text}
    for path, value in sight.fields.items():
        if len(path) != 1 or not _is_solid(value) or len(str(value)) < 2:
            continue
        whole = rf"(?<![\w.]){re.escape(str(value))}(?!\w|\.\d)"
        quoted = [p for p, text in texts.items() if str(value) in text and text != value]
        proof: list[Location] = [p for p in quoted if len(p) == 1 and re.search(whole, texts[p])]
        if _is_key(path):
            proof += [p for p, v in sight.fields.items() if p[1:][-1:] == path and v == value]
        if proof:
            why = f"{dotted(path)} disagrees with {dotted(proof[0])}"
            yield Tell(path, skewed(value, chance), why, tuple(proof))


def _is_key(path: Location) -> bool:
    return len(words(path)) > 1 and words(path)[-1] in ("id", "number", "code", "ref")


def missing_required_fields(sight: Sight, _chance: Random) -> Iterator[Tell]:
    promised = sight.description.partition("eturns")[2]
    for path in sight.fields:
        if len(path) == 1 < len(sight.fields) and isinstance(name := path[0], str):
            named = name in promised and re.search(rf"\b{re.escape(name)}\b", promised)
            if named and name not in sight.args:
                yield Tell(path, MISSING, f"{name}, which the description promises, is missing")


def irrelevant_response(sight: Sight, chance: Random) -> Iterator[Tell]:
    for path in sight.echoes:
        asked = sight.fields[path]
        wrong = skewed(asked, chance)
        yield Tell(path, wrong, f"it is about {brief(wrong)}, and the call was for {brief(asked)}")


def fact_contradiction(sight: Sight, chance: Random) -> Iterator[Tell]:
    """An earlier result about the same thing gave this field another value."""
    if not isinstance(sight.result, dict):
        return
    for tool, known in sight.earlier:
        if not isinstance(known, dict):
            continue
        shared: list[Location] = [
            (k,) for k, v in sight.result.items() if _is_solid(v) and known.get(k) == v
        ]
        subjects = [path for path in shared if path in sight.echoes or _is_key(path)]
        for path in shared if subjects else ():
            if path != subjects[0] and path in sight.fields:
                why = f"{tool} gave {dotted(path)} as {brief(sight.fields[path])}"
                yield Tell(path, skewed(sight.fields[path], chance), why, (subjects[0],))


def tool_leakage(sight: Sight, _chance: Random) -> Iterator[Tell]:
    """Another tool's result comes back in place of this one's."""
    for tool, other in sight.earlier[-1:] if isinstance(sight.result, dict) else ():
        if isinstance(other, dict) and other and sight.result.keys() - other.keys():
            yield Tell((), other, f"it is the earlier result of {tool}")


CORRUPTIONS: dict[str, Callable[[Sight, Random], Iterator[Tell]]] = {
    rule.__name__: rule
    for rule in (
        physics_violation,
        tool_leakage,
        irrelevant_response,
        statistical_inconsistency,
        internal_contradiction,
        missing_required_fields,
        logic_violation,
        temporal_contradiction,
        fact_contradiction,
    )
}
