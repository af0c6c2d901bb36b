"""Whether a value that someone gave in words is the expected one.

Code compares numbers, dates, times, booleans, ids, sets and rows. Where only spelling may differ,
as with "USA" and "United States", the reader is shown the two values and nothing else.
"""

import math
import re
from collections import defaultdict
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from misstep.core.values import Json, encode
from misstep.text.quantities import (
    Number,
    is_same_moment,
    is_same_number,
    parse_moment,
    parse_number,
)
from misstep.text.questions import KnownCase, Question, Readings
from misstep.text.tokens import SMALL_NUMBERS, normalize

_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_NULLS = ("", "null", "none")
_CODE = re.compile(r"(?=.*\d)(?=.*[a-z])[a-z\d]+(?:[-_][a-z\d]+)*")


class Spelling(Struct):
    reason: str
    verdict: Literal["same", "different", "cannot_tell"]


class SpellingQuestion(Question[Spelling], frozen=True):
    """Whether two values that code cannot compare are one thing, spelt in two ways."""

    subject = "whether two spellings name the same thing"
    instructions = (
        "Say whether the two values name the same thing. They do if they differ only in spelling, "
        "format, language or script, or if one is an abbreviation, a code or a usual shorter name "
        "for the other, or only adds a title, a unit or a word for what it is. They do not if they "
        "are merely alike or related, or if a digit or letter of an id differs. Two lists are the "
        "same if their items pair off in this way, in any order."
    )
    reply_type = Spelling

    first: str
    second: str

    def material(self) -> dict[str, str]:
        return {"first": self.first, "second": self.second}


# What is left to ask before two values are known to be the same. None if they surely differ.
_Open = list[SpellingQuestion] | None


def is_same_value(
    expected: Json, given: Json, readings: Readings, *, rounding: bool = False
) -> bool:
    """Return False if the values differ. Where that cannot be told, `readings` gets a doubt.

    With `rounding`, a number may be given with fewer digits.
    """
    if (questions := _compare(expected, given, rounding)) is None:
        return False
    verdicts = {reply.verdict for reply in map(readings.read, questions) if reply}
    if "cannot_tell" in verdicts:
        readings.doubt(SpellingQuestion.subject)
    return "different" not in verdicts


def compare_values(expected: Json, given: Json, *, rounding: bool = False) -> bool | None:
    """Return whether the values are the same, by code alone. None if only spelling may differ."""
    questions = _compare(expected, given, rounding)
    return None if questions else questions is not None


def _compare(expected: Json, given: Json, rounding: bool) -> _Open:
    if isinstance(expected, dict) and isinstance(given, dict):
        return _all_of([_compare(v, given.get(key), rounding) for key, v in expected.items()])
    if isinstance(expected, dict | list):
        return _compare_sets(_items(expected), _items(given), rounding)
    if isinstance(given, dict | list):
        items = _items(given)
        return _compare(expected, items[0] if items else None, rounding) if len(items) < 2 else None
    is_same = _compare_scalars(expected, given, rounding)
    return _ask(expected, given) if is_same is None else [] if is_same else None


def _items(value: Json) -> list[Json]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else [] if value is None else [value]


def _all_of(parts: list[_Open]) -> _Open:
    return None if None in parts else [question for part in parts for question in part or ()]


def _ask(expected: Json, given: Json) -> _Open:
    """Return the question, with its values sorted so that it does not show which is expected."""
    texts = (
        value if isinstance(value, str) else encode(value).decode() for value in (expected, given)
    )
    return [SpellingQuestion(*sorted(texts))]


def _compare_sets(expected: list[Json], given: list[Json], rounding: bool) -> _Open:
    """Pair the items off, in any order, with none left over."""
    if len(expected) != len(given):  # a repeated item need not be said again
        expected, given = (
            list({_key(i): i for i in items}.values()) for items in (expected, given)
        )
    questions = _pair_off(expected, given, rounding) if len(expected) == len(given) else None
    if not questions:
        return questions
    own = {_plain(cell) for item in expected for cell in _items(item)}  # no two are one thing
    is_mixed_up = any({_plain(each.first), _plain(each.second)} <= own for each in questions)
    return None if is_mixed_up else questions


def _compare_items(expected: Json, given: Json, rounding: bool) -> _Open:
    """Compare two items of sets. A row may have cells to spare, such as its rank."""
    is_keyed = isinstance(expected, dict) and isinstance(given, dict)
    if is_keyed or not isinstance(expected, dict | list):
        return _compare(expected, given, rounding)
    cells = [cell for cell in _items(expected) if cell not in (None, "")]
    if not cells:
        return _compare(None, given, rounding)
    # A name must not stand in for a wrong figure, as another spelling of it.
    figures = [cell for cell in _items(given) if _number(_plain(cell))]
    for cell in (cell for cell in cells if figures and type(cell) in (int, float)):
        if all(_compare(cell, figure, rounding) is None for figure in figures):
            return None
    return _pair_off(cells, _items(given), rounding)


def _pair_off(expected: list[Json], given: list[Json], rounding: bool) -> _Open:
    """Find each expected item a given one of its own."""
    by_key, unpaired = defaultdict[object, list[Json]](list), []
    for item in given:
        by_key[_key(item)].append(item)
    for item in expected:
        if twins := by_key[_key(item)]:
            twins.pop()
        else:
            unpaired.append(item)
    spare = [item for items in by_key.values() for item in items]
    doubtful = []
    for item in unpaired:
        found = (n for n, other in enumerate(spare) if _compare_items(item, other, rounding) == [])
        if (place := next(found, None)) is not None:
            del spare[place]
        elif all(_compare_items(item, other, rounding) is None for other in spare):
            return None
        else:
            doubtful.append(item)
    return _pair_by_spelling(doubtful, spare, rounding)


def _pair_by_spelling(expected: list[Json], given: list[Json], rounding: bool) -> _Open:
    """Ask about each pair where code leaves only one way to pair them, or else about the lists."""
    options = [
        {
            n: asks
            for n, other in enumerate(given)
            if (asks := _compare_items(item, other, rounding))
        }
        for item in expected
    ]
    places = sorted({place for each in options for place in each})
    if not all(options) or len(places) < len(expected):
        return None
    if all(len(each) == 1 for each in options):
        return _all_of([asks for each in options for asks in each.values()])
    return _ask(expected, [given[place] for place in places])


def _key(value: Json) -> object:
    """Return a key that two values share only if they are the same."""
    if isinstance(value, dict):
        return frozenset((name, _key(item)) for name, item in value.items())
    return tuple(map(_key, value)) if isinstance(value, list) else _plain(value)


def _plain(value: Json) -> str:
    """Return a scalar as normalized text."""
    if isinstance(value, float) and math.isfinite(value):
        value = int(value) if value.is_integer() else float(f"{value:.14g}")  # without float noise
    return _plain_text("" if value is None else str(value))


@lru_cache(maxsize=4096)
def _plain_text(text: str) -> str:
    return " ".join(normalize(text).split()) or text.strip()


def _compare_scalars(expected: Json, given: Json, rounding: bool) -> bool | None:
    wanted, said = _plain(expected), _plain(given)
    if _without_marks(wanted) == _without_marks(said):
        return True
    if not wanted or not said:
        return wanted in _NULLS and said in _NULLS
    if wanted in _BOOLEANS and said in _BOOLEANS:
        return _BOOLEANS[wanted] == _BOOLEANS[said]
    moment, other_moment = _moment(wanted), _moment(said)
    if moment and other_moment:
        return is_same_moment(moment, other_moment)
    number, other = _number(wanted), _number(said)
    if number and other and not (moment or other_moment):
        return _compare_numbers(number, other, rounding)
    if is_code(wanted) and is_code(said):  # "2h" and "120m" start with a figure, and may be equal
        return False if _shape(wanted) == _shape(said) != "9a" else None
    return None


_moment = lru_cache(maxsize=4096)(parse_moment)


@lru_cache(maxsize=4096)
def _number(text: str) -> Number | None:
    return Number(SMALL_NUMBERS[text]) if text in SMALL_NUMBERS else parse_number(text)


def _compare_numbers(expected: Number, given: Number, rounding: bool) -> bool | None:
    if expected.unit and given.unit and expected.unit != given.unit:
        return None  # "2 hours" and "120 minutes"
    if not is_same_number(expected, given, rounding):
        return False
    return None if len(expected.unit) > 3 and not given.unit else True  # "5 Elm Street" and 5


def _without_marks(text: str) -> str:
    """Return the text without what cannot change its meaning: `in_progress` is "in progress"."""
    return (
        re.sub(r"(?<=[^\W\d])[-_](?=[^\W\d])|_", " ", text).strip("\"'“”").lstrip("#").rstrip(".")
    )


def is_code(text: str) -> bool:
    """Return whether a normalized text is an id of letters and digits, such as a17 or #w-12."""
    return _CODE.fullmatch(text.lstrip("#")) is not None


def _shape(code: str) -> str:
    return re.sub(r"\d+", "9", re.sub("[a-z]", "a", code.lstrip("#")))


KNOWN_CASES = (
    KnownCase(SpellingQuestion("Deutschland", "Germany"), lambda reply: reply.verdict == "same"),
    KnownCase(SpellingQuestion("Australia", "Austria"), lambda reply: reply.verdict == "different"),
)
