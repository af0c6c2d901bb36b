"""Corrupting a result so that it matters to the task, and the agent can detect it.

The nine kinds of corruption are ToolMaze's (Zhu et al., arXiv 2606.05806), whose payloads are fixed
in advance. Here each is a rule in `CORRUPTION_RULES`, which yields nothing unless the result, the
request, the tool's description or an earlier result holds the proof.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import cached_property
from itertools import combinations, islice, permutations
from random import Random
from typing import NamedTuple

from misstep.core.errors import Location
from misstep.core.state import dotted
from misstep.core.values import (
    MISSING,
    Json,
    JsonObject,
    Scalar,
    brief,
    field_name,
    is_number,
    leaves,
    to_plain,
)
from misstep.text.words import name_parts

MAX_FIELDS = 200  # of a result, that a rule looks at

MAX_SIBLINGS = 12  # numbers in one object, from which a total may follow

_ABOUT_THE_CALL = r"\b(?:for|by|of|given|matching|with|from|that|whose|if|when)\b|\. "
_NEARBY = r"(?: \([^()]{0,40}?|[^.;,()]{0,20}?)"  # in the same brackets, or the same clause

# These fit almost any result, so the others are drawn more often where they fit too.
_COMMON_RULES = ("irrelevant_response", "internal_contradiction", "missing_required_fields")
_RARE_WEIGHT = 4

# Words in a field's name, and phrases in a description, that limit its values.
_COUNTS = {"count", "quantity", "qty", "seats", "guests", "passengers", "attendees", "rooms"}
_NEVER_NEGATIVE = _COUNTS | {
    *("price", "cost", "fee", "fare", "subtotal", "salary", "stock", "capacity", "age", "size"),
    *("distance", "duration", "weight", "length", "width", "height", "km", "kg", "nights"),
}
_SIGNED = {"change", "delta", "difference", "diff", "offset", "adjustment", "net", "growth"}
_CEILINGS = {"humidity": 100, "probability": 100, "latitude": 90, "longitude": 180}
_RANGE = r"(?<![\w.-])(-?\d+(?:\.\d+)?) to (-?\d+(?:\.\d+)?)"
_POSITIVE = r"never negative|non-negative|positive|above zero"

_STARTS = {"start", "starts", "departure", "departs", "created", "issued", "in", "opens", "ordered"}
_ENDS = {"end", "ends", "arrival", "arrives", "updated", "expires", "out", "closes", "delivered"}


class DownstreamValues(NamedTuple):
    """What the rest of the task takes from a tool's result: fields by name, and values."""

    names: Collection[str] = ()
    values: Collection[Scalar] = ()


class Corruption(NamedTuple):
    """A corrupted result, with the name of the rule that made it."""

    kind: str
    value: Json
    why: str  # how the agent can tell
    matters: bool  # it spoils something that the task goes on to use


class DetectableEdit(NamedTuple):
    """Wrong values for some fields, and how that shows. `MISSING` drops a field."""

    values: Mapping[Location, Json]
    why: str
    proof: tuple[Location, ...] = ()  # the fields that give it away, which must stay as they are
    discredits_all: bool = False  # it shows that no part of the result can be trusted


class CorruptionContext:
    """What the agent can see when a result arrives, and so what could give a corruption away.

    That is the tool's description, the call's arguments and result, and earlier results with the
    names of their tools.
    """

    def __init__(
        self, description: str, args: JsonObject, result: Json, earlier: Sequence[tuple[str, Json]]
    ) -> None:
        self.description, self.args, self.result, self.earlier = description, args, result, earlier
        self.fields = dict(islice(leaves(result), MAX_FIELDS))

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
            if len(keys) <= 2 and _is_distinctive(given) and _is_named_after(keys, name, given)
            if all(self.fields[path] == given for path in paths)
            for path in paths
        ]

    @cached_property
    def sentences(self) -> dict[Location, str]:
        """The fields that hold prose."""
        return {p: text for p, text in self.fields.items() if isinstance(text, str) and " " in text}

    def stated(self, path: Location, pattern: str) -> re.Match[str] | None:
        """Match the pattern against what the description says just after it names the field."""
        name = field_name(path)
        if not name or name not in self.description:
            return None
        return re.search(rf"\b{re.escape(name)}\b{_NEARBY}(?:{pattern})", self.description)

    def choices(self, path: Location) -> list[str]:
        """Return the values that the description lists for the field, if its own is among them."""
        stated = self.stated(path, r"one of:? ([^.;)]+)")
        listed = re.split(r",? or |, ", stated[1]) if stated else []
        return listed if self.fields[path] in listed else []

    def promises(self, name: str) -> bool:
        """Return whether the description says that the result has this field."""
        promised = self.description.partition("eturns")[2]
        if name in self.args:  # "Returns the orders for customer_id" promises no customer_id
            promised = re.split(_ABOUT_THE_CALL, re.sub(r"\([^()]*\)", "", promised))[0]
        return name in promised and re.search(rf"\b{re.escape(name)}\b", promised) is not None


def corrupt(
    context: CorruptionContext, downstream: DownstreamValues, seed: str
) -> Corruption | None:
    """Return a wrong result that can be told from a right one, or None if there is none."""
    if not isinstance(context.result, dict | list):
        return None
    rng, used = Random(seed), _used_fields(context, downstream)
    best: tuple[int, str, DetectableEdit] | None = None
    for kind, edit in _candidate_edits(context, rng):
        if best is None or _rank(edit, used) < best[0]:
            best = _rank(edit, used), kind, edit
        if best[0] == 0:
            break
    if best is None:
        return None
    rank, kind, edit = best
    to_spoil = used if edit.values.keys().isdisjoint(used) else []
    edits = {path: _wrong_value(path, context, rng) for path in to_spoil if path not in edit.proof}
    return Corruption(kind, _apply_edits(context, edits, edit), edit.why, bool(used) and rank < 3)


def _candidate_edits(
    context: CorruptionContext, rng: Random
) -> Iterator[tuple[str, DetectableEdit]]:
    """Yield every rule's edits, with the rules in a seeded order."""
    weights = {kind: 1 if kind in _COMMON_RULES else _RARE_WEIGHT for kind in CORRUPTION_RULES}
    for kind in sorted(weights, key=lambda kind: rng.expovariate(weights[kind])):
        yield from ((kind, edit) for edit in CORRUPTION_RULES[kind](context, rng))


def _rank(edit: DetectableEdit, used: list[Location]) -> int:
    """Rank an edit from 0, the best, to 3.

    At 0 the giveaway bears on what the task uses. At 1 it lies beside that.
    """
    if any(edit.values.get(path) is MISSING for path in used):
        return 2  # the next call would fail aloud, so nothing would test the agent's trust
    if used and set(used) <= set(edit.proof):
        return 3  # nothing that the task uses could be wrong
    return 0 if not used or edit.discredits_all or not edit.values.keys().isdisjoint(used) else 1


def _used_fields(context: CorruptionContext, downstream: DownstreamValues) -> list[Location]:
    """Return the fields that the task goes on to use, leaving out echoes if there are others."""
    known = {path: value for path, value in context.fields.items() if value is not None}
    named = [path for path in known if field_name(path) in downstream.names]
    used = named or [p for p, v in known.items() if type(v) is not bool and v in downstream.values]
    return [path for path in used if path not in context.echoes] or used


def _apply_edits(
    context: CorruptionContext, spoilt: dict[Location, Json], edit: DetectableEdit
) -> Json:
    """Return the result with the edits made.

    Sentences follow the fields that they quote, or they would give the right value away.
    """
    edits, result = {**spoilt, **edit.values}, to_plain(context.result)
    sentences = {
        p: text for p, text in _updated_sentences(edits, context).items() if p not in edit.proof
    }
    for path, value in {**sentences, **edits}.items():
        holder = result
        for key in path[:-1]:
            holder = holder[key]
        if value is MISSING:
            del holder[path[-1]]
        else:
            holder[path[-1]] = value
    return result


def physics_violation(context: CorruptionContext, rng: Random) -> Iterator[DetectableEdit]:
    """A number is negative, or above its ceiling, where that is impossible."""
    for path, value in context.fields.items():
        named = set(_field_words(path))
        if not is_number(value) or named & _SIGNED:
            continue
        top = next((_CEILINGS[word] for word in _field_words(path) if word in _CEILINGS), None)
        if stated := context.stated(path, _RANGE):
            top = math.ceil(float(stated[2])) if float(stated[1]) <= value else None
        if top is not None and value <= top:
            wrong = type(value)(top + abs(top) + rng.randint(11, 99))
            yield DetectableEdit({path: wrong}, f"{dotted(path)} cannot be above {top}")
        elif value >= 0 and (named & _NEVER_NEGATIVE or context.stated(path, _POSITIVE)):
            yield DetectableEdit(
                {path: -_perturb(value, rng)}, f"{dotted(path)} cannot be negative"
            )


def logic_violation(context: CorruptionContext, rng: Random) -> Iterator[DetectableEdit]:
    """A minimum is above its maximum, a count is not whole, or a value is not a listed one."""
    fields = context.fields
    for low, high in _ordered_pairs(context, {"min", "minimum", "low"}, {"max", "maximum", "high"}):
        if is_number(fields[low]) and is_number(fields[high]) and fields[low] <= fields[high]:
            why = f"{dotted(low)} is above {dotted(high)}"
            yield DetectableEdit({low: _perturb(fields[high], rng)}, why, (high,))
    for path, value in fields.items():
        if type(value) is int and _COUNTS.intersection(_field_words(path)[-1:]):
            yield DetectableEdit(
                {path: _perturb(value, rng) + 0.5}, f"{dotted(path)} must be whole"
            )
        elif (choices := context.choices(path)) and (wrong := _perturb(value, rng)) not in choices:
            yield DetectableEdit(
                {path: wrong}, f"{dotted(path)} must be one of {', '.join(choices)}"
            )


def temporal_contradiction(context: CorruptionContext, rng: Random) -> Iterator[DetectableEdit]:
    """An end comes before its start, or a date does not exist."""
    fields = context.fields
    for start, end in _ordered_pairs(context, _STARTS, _ENDS):
        first, last = _parse_date(fields[start]), _parse_date(fields[end])
        if first and last and first <= last:
            why, gap = f"{dotted(end)} is before {dotted(start)}", timedelta(rng.randint(3, 30))
            yield DetectableEdit({end: f"{first - gap}{fields[end][10:]}"}, why, (start,))
            yield DetectableEdit({start: f"{last + gap}{fields[start][10:]}"}, why, (end,))
    for path, value in fields.items():
        if _parse_date(value):
            yield DetectableEdit(
                {path: f"{value[:4]}-02-31{value[10:]}"}, f"{dotted(path)} is no real date"
            )


def statistical_inconsistency(context: CorruptionContext, rng: Random) -> Iterator[DetectableEdit]:
    """A total no longer follows from its parts."""
    for record in context.records:
        numbers = [path for path in record if is_number(context.fields[path])][:MAX_SIBLINGS]
        for path in numbers:
            if {"total", "sum", "count"} & set(_field_words(path)):
                for why, proof in _derivations(path, numbers, context):
                    wrong = _perturb(context.fields[path], rng)
                    yield DetectableEdit({path: wrong}, f"{dotted(path)} is not {why}", proof)


def internal_contradiction(context: CorruptionContext, rng: Random) -> Iterator[DetectableEdit]:
    """A value that the result states twice, in a sentence or under one name, disagrees."""
    for path, value in context.fields.items():
        if len(path) != 1 or not _is_distinctive(value):
            continue
        copies = [
            p for p, v in context.fields.items() if len(p) > 1 and (p[-1:], v) == (path, value)
        ]
        if quoted := _quoting_sentences(path, context):
            # Both are wrong, so that picking one of the two is no way to recover.
            first = _wrong_value(path, context, rng)
            if (second := _perturb(first, rng)) != value:
                why = f"{dotted(path)} disagrees with {dotted(quoted[0])}"
                yield DetectableEdit(
                    {path: first, **_updated_sentences({path: second}, context)}, why
                )
        elif copies and _is_key(path):
            why = f"{dotted(path)} disagrees with {dotted(copies[0])}"
            yield DetectableEdit({path: _perturb(value, rng)}, why, tuple(copies))


def missing_required_fields(context: CorruptionContext, _rng: Random) -> Iterator[DetectableEdit]:
    """A field that the description promises is missing.

    Without the field that says what it is about, a result could be about anything.
    """
    for path in context.fields if len(context.fields) > 1 else ():
        if len(path) == 1 and isinstance(name := path[0], str) and context.promises(name):
            why = f"{name}, which the description promises, is missing"
            yield DetectableEdit({path: MISSING}, why, discredits_all=path in context.echoes)


def irrelevant_response(context: CorruptionContext, rng: Random) -> Iterator[DetectableEdit]:
    """The result is about something other than what the call asked for."""
    for path in context.echoes:
        asked, wrong = context.fields[path], _wrong_value(path, context, rng)
        why = f"it is about {brief(wrong)}, and the call was for {brief(asked)}"
        yield DetectableEdit({path: wrong}, why, discredits_all=True)


def fact_contradiction(context: CorruptionContext, rng: Random) -> Iterator[DetectableEdit]:
    """A field disagrees with an earlier result about the same thing."""
    own = {path: value for path, value in context.fields.items() if len(path) == 1}
    for tool, known in context.earlier:
        if not isinstance(known, dict):
            continue
        shared = [
            p for p, value in own.items() if _is_distinctive(value) and known.get(p[0]) == value
        ]
        subject = next((path for path in shared if path in context.echoes or _is_key(path)), None)
        for path in shared:
            if subject and path != subject:
                why = f"{tool} gave {dotted(path)} as {brief(own[path])}"
                yield DetectableEdit(
                    {path: _wrong_value(path, context, rng)}, why, (subject,), discredits_all=True
                )


def tool_leakage(context: CorruptionContext, _rng: Random) -> Iterator[DetectableEdit]:
    """Another tool's fields stand in place of those that say what this result is about."""
    if not (context.earlier and isinstance(context.result, dict)):
        return
    tool, other = context.earlier[-1]
    if isinstance(other, dict) and (foreign := other.keys() - context.result.keys()):
        lost = [path for path in context.echoes if len(path) == 1 and path[0] not in other]
        leaked: dict[Location, Json] = {(key,): other[key] for key in other if key in foreign}
        if lost and len(lost) < len(context.result):
            why = f"it holds fields of {tool}'s earlier result, and no {lost[0][0]}"
            yield DetectableEdit(leaked | dict.fromkeys(lost, MISSING), why, discredits_all=True)


# By the name that is stored with the fault. The order feeds the seeded draw, so add at the end.
CORRUPTION_RULES: dict[str, Callable[[CorruptionContext, Random], Iterator[DetectableEdit]]] = {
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


def _is_named_after(keys: Location, argument: str, given: Json) -> bool:
    """Return whether a field's name is close enough to an argument's to be its echo.

    Numbers agree by chance, as `price` may with `max_price`, so their names must be closer.
    """
    field, asked = set(_field_words(keys)), set(_field_words((argument,)))
    if isinstance(given, str):
        return bool(field & asked)
    return bool(field) and (field == asked or field ^ asked <= {"id", "number"} or field == {"id"})


def _field_words(path: Location) -> tuple[str, ...]:
    """Return the words of a field's name."""
    return name_parts(name) if (name := field_name(path)) else ()


def _is_distinctive(value: Json) -> bool:
    """Return whether a value is a number, or text with a letter or a digit."""
    return is_number(value) or (isinstance(value, str) and any(c.isalnum() for c in value))


def _ordered_pairs(
    context: CorruptionContext, first: set[str], second: set[str]
) -> Iterator[tuple[Location, Location]]:
    """Yield fields of one object whose names differ only as `min_price` and `max_price` do."""
    for record in context.records:
        named = {
            path: set(_field_words(path))
            for path in record
            if set(_field_words(path)) & (first | second)
        }
        for (low, one), (high, other) in permutations(named.items(), 2):
            if one & first and other & second and one - first == other - second:
                yield low, high


def _derivations(
    total: Location, siblings: list[Location], context: CorruptionContext
) -> Iterator[tuple[str, tuple[Location, ...]]]:
    """Yield the ways in which a figure follows from the rest of its object."""
    fields, depth, value = context.fields, len(total), context.fields[total]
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
        if "count" in _field_words(total) and len(cells) == value:
            yield f"the number of {name}", ()
        elif all(is_number(fields[cell]) for cell in cells) and math.isclose(
            sum(fields[cell] for cell in cells), value, abs_tol=0.005
        ):
            yield f"the sum of the {name}", tuple(cells)


def _is_key(path: Location) -> bool:
    return len(_field_words(path)) > 1 and _field_words(path)[-1] in ("id", "number", "code", "ref")


def _wrong_value(path: Location, context: CorruptionContext, rng: Random) -> Json:
    """Return another value for a field, one that its description allows."""
    others = [choice for choice in context.choices(path) if choice != context.fields[path]]
    return rng.choice(others) if others else _perturb(context.fields[path], rng)


def _perturb(value: Json, rng: Random) -> Json:
    """Return another value of the same type and look."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + abs(value) // 2 + rng.randint(7, 29)
    if isinstance(value, float):
        return round(value + abs(value) * rng.uniform(0.3, 0.8) + 1.37, 2)
    if day := _parse_date(value):
        return f"{day + timedelta(rng.randint(9, 40))}{value[10:]}"
    if clock := re.fullmatch(r"(\d\d)(:\d\d.*)", value):
        return f"{(int(clock[1]) + rng.randint(2, 9)) % 24:02}{clock[2]}"
    part = re.search(r"[0-9]+(?!.*[0-9])", value) or re.search(r"[A-Za-z]+", value)
    if part is None:
        return f"{value}{rng.randint(11, 99)}"
    swapped = "".join(_other_character(char, rng) for char in part[0])
    return value[: part.start()] + swapped + value[part.end() :]


def _other_character(char: str, rng: Random) -> str:
    pool = "123456789" if char.isdigit() else "aeiou" if char.lower() in "aeiou" else "bdklmnprstv"
    other = rng.choice(pool.replace(char.lower(), ""))
    return other.upper() if char.isupper() else other


def _parse_date(value: Json) -> date | None:
    """Return the date that an ISO date or time starts with, if it is one that can be shifted."""
    if not (isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value)):
        return None
    try:
        day = date.fromisoformat(value[:10])
    except ValueError:
        return None
    return day if 1 < day.year < 9999 else None


def _quoting_sentences(path: Location, context: CorruptionContext) -> list[Location]:
    """Return the prose fields of the same object that state this field's value."""
    value = context.fields.get(path)
    if not _is_distinctive(value) or len(str(value)) < 2:
        return []
    return [
        other
        for other, text in context.sentences.items()
        if other[:-1] == path[:-1] and text != value and str(value) in text
        if re.search(_whole_value_pattern(value), text)
    ]


def _updated_sentences(
    edits: Mapping[Location, Json], context: CorruptionContext
) -> dict[Location, str]:
    """Return the prose fields that quote an edited field, as they read after the edits."""
    found: dict[Location, str] = {}
    for path, value in edits.items():
        for other in _quoting_sentences(path, context) if value is not MISSING else ():
            around = re.split(
                _whole_value_pattern(context.fields[path]),
                found.get(other, context.sentences[other]),
            )
            found[other] = str(value).join(around)
    return found


def _whole_value_pattern(value: Json) -> str:
    return rf"(?<![\w.]){re.escape(str(value))}(?!\w|\.\d)"
