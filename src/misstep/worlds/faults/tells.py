"""The nine kinds of corruption. Each is an edit that the agent can tell is wrong.

The kinds are ToolMaze's (Zhu et al., arXiv 2606.05806), whose payloads are fixed in advance.
Here they are rules, which give nothing unless the result, the request, the tool's description or
an earlier result holds the proof.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from itertools import combinations, permutations
from random import Random
from typing import NamedTuple

from misstep.core.errors import Location
from misstep.core.leaves import is_number
from misstep.core.paths import dotted
from misstep.core.values import MISSING, Json, brief
from misstep.worlds.faults.sight import Sight, is_solid, words
from misstep.worlds.faults.skew import day_of, quotations, restated, skewed, wrong_value

MOST_SIBLINGS = 12


class Tell(NamedTuple):
    """Wrong values for some fields, and how that shows. `MISSING` drops a field."""

    edits: Mapping[Location, Json]
    why: str
    proof: tuple[Location, ...] = ()  # the fields that give it away, which must stay as they are
    discredits_all: bool = False  # it shows that no part of the result can be trusted


_COUNTS = {"count", "quantity", "qty", "seats", "guests", "passengers", "attendees", "rooms"}
_NEVER_NEGATIVE = _COUNTS | {
    *("price", "cost", "fee", "fare", "subtotal", "salary", "stock", "capacity", "age", "size"),
    *("distance", "duration", "weight", "length", "width", "height", "km", "kg", "nights"),
}
_SIGNED = {"change", "delta", "difference", "diff", "offset", "adjustment", "net", "growth"}
_CEILINGS = {"humidity": 100, "probability": 100, "latitude": 90, "longitude": 180}
_RANGE = r"(?<![\w.-])(-?\d+(?:\.\d+)?) to (-?\d+(?:\.\d+)?)"
_POSITIVE = r"never negative|non-negative|positive|above zero"


def physics_violation(sight: Sight, chance: Random) -> Iterator[Tell]:
    for path, value in sight.fields.items():
        named = set(words(path))
        if not is_number(value) or named & _SIGNED:
            continue
        top = next((_CEILINGS[word] for word in words(path) if word in _CEILINGS), None)
        if stated := sight.stated(path, _RANGE):
            top = math.ceil(float(stated[2])) if float(stated[1]) <= value else None
        if top is not None and value <= top:
            wrong = type(value)(top + abs(top) + chance.randint(11, 99))
            yield Tell({path: wrong}, f"{dotted(path)} cannot be above {top}")
        elif value >= 0 and (named & _NEVER_NEGATIVE or sight.stated(path, _POSITIVE)):
            yield Tell({path: -skewed(value, chance)}, f"{dotted(path)} cannot be negative")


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
            yield Tell({low: skewed(fields[high], chance)}, why, (high,))
    for path, value in fields.items():
        if type(value) is int and _COUNTS.intersection(words(path)[-1:]):
            yield Tell({path: skewed(value, chance) + 0.5}, f"{dotted(path)} must be whole")
        elif (choices := sight.choices(path)) and (wrong := skewed(value, chance)) not in choices:
            yield Tell({path: wrong}, f"{dotted(path)} must be one of {', '.join(choices)}")


_STARTS = {"start", "starts", "departure", "departs", "created", "issued", "in", "opens", "ordered"}
_ENDS = {"end", "ends", "arrival", "arrives", "updated", "expires", "out", "closes", "delivered"}


def temporal_contradiction(sight: Sight, chance: Random) -> Iterator[Tell]:
    fields = sight.fields
    for start, end in _ordered_pairs(sight, _STARTS, _ENDS):
        first, last = day_of(fields[start]), day_of(fields[end])
        if first and last and first <= last:
            why, gap = f"{dotted(end)} is before {dotted(start)}", timedelta(chance.randint(3, 30))
            yield Tell({end: f"{first - gap}{fields[end][10:]}"}, why, (start,))
            yield Tell({start: f"{last + gap}{fields[start][10:]}"}, why, (end,))
    for path, value in fields.items():
        if day_of(value):
            yield Tell({path: f"{value[:4]}-02-31{value[10:]}"}, f"{dotted(path)} is no real date")


def statistical_inconsistency(sight: Sight, chance: Random) -> Iterator[Tell]:
    for record in sight.records:
        numbers = [path for path in record if is_number(sight.fields[path])][:MOST_SIBLINGS]
        for path in numbers:
            if {"total", "sum", "count"} & set(words(path)):
                for why, proof in _derivations(path, numbers, sight):
                    wrong = skewed(sight.fields[path], chance)
                    yield Tell({path: wrong}, f"{dotted(path)} is not {why}", proof)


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
    for path, value in sight.fields.items():
        if len(path) != 1 or not is_solid(value):
            continue
        copies = [p for p, v in sight.fields.items() if len(p) > 1 and (p[-1:], v) == (path, value)]
        if quoted := quotations(path, sight):
            # Both are wrong, so that picking one of the two is no way to recover.
            first = wrong_value(path, sight, chance)
            if (second := skewed(first, chance)) != value:
                why = f"{dotted(path)} disagrees with {dotted(quoted[0])}"
                yield Tell({path: first, **restated({path: second}, sight)}, why)
        elif copies and _is_key(path):
            why = f"{dotted(path)} disagrees with {dotted(copies[0])}"
            yield Tell({path: skewed(value, chance)}, why, tuple(copies))


def _is_key(path: Location) -> bool:
    return len(words(path)) > 1 and words(path)[-1] in ("id", "number", "code", "ref")


def missing_required_fields(sight: Sight, _chance: Random) -> Iterator[Tell]:
    """Without the field that says what it is about, a result could be about anything."""
    for path in sight.fields if len(sight.fields) > 1 else ():
        if len(path) == 1 and isinstance(name := path[0], str) and sight.promises(name):
            why = f"{name}, which the description promises, is missing"
            yield Tell({path: MISSING}, why, discredits_all=path in sight.echoes)


def irrelevant_response(sight: Sight, chance: Random) -> Iterator[Tell]:
    for path in sight.echoes:
        asked, wrong = sight.fields[path], wrong_value(path, sight, chance)
        why = f"it is about {brief(wrong)}, and the call was for {brief(asked)}"
        yield Tell({path: wrong}, why, discredits_all=True)


def fact_contradiction(sight: Sight, chance: Random) -> Iterator[Tell]:
    """An earlier result about the same thing gave this field another value."""
    own = {path: value for path, value in sight.fields.items() if len(path) == 1}
    for tool, known in sight.earlier:
        if not isinstance(known, dict):
            continue
        shared = [p for p, value in own.items() if is_solid(value) and known.get(p[0]) == value]
        subject = next((path for path in shared if path in sight.echoes or _is_key(path)), None)
        for path in shared:
            if subject and path != subject:
                why = f"{tool} gave {dotted(path)} as {brief(own[path])}"
                yield Tell({path: wrong_value(path, sight, chance)}, why, (subject,), True)


def tool_leakage(sight: Sight, _chance: Random) -> Iterator[Tell]:
    """Another tool's fields stand in place of those that say what this result is about."""
    if not (sight.earlier and isinstance(sight.result, dict)):
        return
    tool, other = sight.earlier[-1]
    if isinstance(other, dict) and (foreign := other.keys() - sight.result.keys()):
        lost = [path for path in sight.echoes if len(path) == 1 and path[0] not in other]
        leaked: dict[Location, Json] = {(key,): other[key] for key in other if key in foreign}
        if lost and len(lost) < len(sight.result):
            why = f"it holds fields of {tool}'s earlier result, and no {lost[0][0]}"
            yield Tell(leaked | dict.fromkeys(lost, MISSING), why, discredits_all=True)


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
