"""Judging a reply that is a value and nothing else, in any language."""

import re
from contextlib import suppress

from misstep.core.values import Json, decode, encode
from misstep.text.equality import compare_values, is_code
from misstep.text.quantities import Number, is_same_number, parse_moment, parse_number
from misstep.text.tokens import normalize

MAX_NAMES = 100  # in a list that is searched item by item
_SCALES = (0, 2, -2, 3, -3, 6, -6, 9, -9)  # powers of ten: per cent, cents, thousands and so on

_MARKER = re.compile(
    r"(?:^|(?<=[.!] ))[#> ]*(?:final )?answer ?:|\Athe (?:final )?answer is\b:?", re.MULTILINE
)
BULLET = re.compile(r"^ *(?:\d{1,3}[.)]|[-•]) +", re.MULTILINE)


def bare_verdict(expected: Json, question: str, reply: str) -> bool | None:
    """Judge a reply that is a value and nothing else, or that ends with "Answer:" and a value."""
    *before, text = _MARKER.split(normalize(reply))
    if len(before) > 1:
        return None
    text = text.strip().removeprefix("json\n").removesuffix(".")
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text) and not question.isascii():
        return None  # it may be thousands
    with suppress(ValueError):
        if text.startswith(("[", "{")):
            return _json_verdict(expected, decode(text))
    if text in ("none", "null", "nothing"):
        return (
            True
            if expected in (None, [], {}, 0) and expected is not False
            else compare(expected, text)
        )
    if not isinstance(expected, list | dict):
        is_right = compare(expected, text)
        is_value = text in ("yes", "no", "true", "false") or is_code(text) or parse_moment(text)
        if is_right and (not parse_number(text) or _is_in_asked_unit(text, expected, question)):
            return True
        is_wrong = is_right is False and (text.isdigit() or not may_stand_for(text, expected))
        return False if is_wrong and (is_value or is_figure(text)) else None
    return _list_verdict([expected] if isinstance(expected, dict) else expected, text)


def compare(expected: Json, given: Json) -> bool | None:
    """Compare by code. Only the reader can tell whether a whole number may be rounded."""
    exactly, rounded = (compare_values(expected, given, rounding=how) for how in (False, True))
    return rounded if exactly == rounded or isinstance(expected, float) else None


def is_figure(text: str) -> bool:
    return (number := parse_number(text)) is not None and len(number.unit) < 2


def _is_in_asked_unit(text: str, expected: Json, question: str) -> bool:
    number = parse_number(text)
    unit = number.unit if number else ""
    asked = {
        word.removesuffix("s") for word in re.findall(r"\w+", f"{question} {expected}".lower())
    }
    return is_figure(text) or all(word.removesuffix("s") in asked for word in unit.split())


def _json_verdict(expected: Json, given: Json) -> bool | None:
    wanted = decode(normalize(encode(expected).decode()))
    if isinstance(given, dict) and given.keys() == {"answer"}:
        given = given["answer"]
    if isinstance(given, dict):
        is_alike = isinstance(wanted, dict) and wanted.keys() == given.keys()
        return compare(wanted, given) if is_alike else None
    if isinstance(given, list) and any(isinstance(item, dict | list) for item in given):
        return compare(wanted, given) or None  # its rows may be laid out in another way
    return compare(wanted, given) if not _has_rows(wanted) else None


def _has_rows(expected: Json) -> bool:
    rows = expected if isinstance(expected, list) else [expected]
    return any(isinstance(row, list | dict) and len(row) > 1 for row in rows)


def _list_verdict(expected: list[Json], text: str) -> bool | None:
    """Judge a list, or rows one to a line, whose every item is a figure, an id or expected."""
    text = BULLET.sub("", text)
    if _has_rows(expected):
        lines = (line.strip(" |") for line in text.splitlines() if line.strip())
        rows = [re.split(r" ?[|;] ?|[:,] ", line) for line in lines]
        widths = {len(row) for row in [*rows, *expected] if isinstance(row, list | dict)}
        is_unnamed = not any(isinstance(row, dict) for row in expected)
        return (is_unnamed and len(widths) == 1 and compare(expected, rows)) or None
    items = [item.strip() for item in re.split(r",? and |, |[;\n]", text) if item.strip()]
    if not all(is_figure(item) or is_code(item) for item in items):
        is_right = compare(expected, items)
        if is_right or len(items) > MAX_NAMES:
            return is_right or None
        if not all(any(compare(one, item) for one in expected) for item in items):
            return None
    return compare(expected, items) if items and expected else None


def may_stand_for(text: str, expected: Json) -> bool:
    """Return whether a text is the expected figure, but for rounding, its sign or its scale."""
    given, wanted = parse_number(text), parse_number(normalize(str(expected)))
    if not (given and wanted):
        return False
    scaled = (Number(abs(given.value).scaleb(scale), is_rough=True) for scale in _SCALES)
    return any(is_same_number(Number(abs(wanted.value)), each, rounding=True) for each in scaled)
