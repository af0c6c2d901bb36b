"""Parsing a text that is one number, date or time and nothing else, and comparing two of them."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

_SCALES = {
    "thousand": 3,
    "k": 3,
    "万": 4,
    "million": 6,
    "亿": 8,
    "億": 8,
    "billion": 9,
    "trillion": 12,
}
_NUMBER = re.compile(
    rf"""(?P<about>(?:about|around|roughly|approximately)\ |[~≈]\ ?)?
    (?P<sign>[-+−])? (?P<money>[$€£¥₹₩₽]\ ?)? (?P<late_sign>[-−])?
    (?: (?P<point>(?:[1-9]\d{{0,2}}(?:[,'\ ]\d{{3}})+|[1-9]\d*|0|(?=\.))(?:\.\d+)?(?:e[-+]?\d\d?)?)
      | (?P<comma>[1-9]\d{{0,2}}(?:(?:[.\ ]\d{{3}})+,\d+|(?:\.\d{{3}}){{2,}})|\d+,\d\d?) )
    (?:\ ?(?P<scale>{"|".join(_SCALES)}))?
    (?: (?P<percent>\ ?(?:%|per\ ?cent))
      | (?P<unit>\ ?[$€£¥₹₩₽元円] | \ ?°[cf]? | \ [^\W\d][^\d]{{0,30}}) )?
    """,
    re.VERBOSE,
)
MAX_LENGTH = 80  # of a text that may be a number or a date

MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_MONTH_NUMBERS = {form: n for n, name in enumerate(MONTHS, 1) for form in (name, name[:3])}
_MONTH = rf"(?P<month>{'|'.join(_MONTH_NUMBERS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?:,? (?P<year>\d{4}))?"
_TIME = (
    r"(?P<hour>\d\d?)(?=:| ?[ap]\.?m)(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
)
_DATES = (
    r"(?P<year>\d{4})[-/年](?P<month>\d\d?)[-/月](?P<day>\d\d?)[日号]?",
    r"(?P<year>\d{4})-(?P<month>0\d|1[0-2])",
    r"--(?P<month>\d\d)-(?P<day>\d\d)",
    rf"{_MONTH} {_DAY}{_YEAR}",
    rf"(?:the )?{_DAY} (?:of )?{_MONTH}{_YEAR}",
    rf"{_MONTH} (?P<year>\d{{4}})",
)
_MOMENTS = (_TIME, *(rf"{date}(?:(?:t|,? (?:at )?){_TIME})?" for date in _DATES))


class Number(NamedTuple):
    """A number as it was written. The last digit of `value` is the last that was given."""

    value: Decimal
    unit: str = ""  # "%" for a percentage
    is_rough: bool = False  # it came with "about", or with a word such as "million"


Moment = dict[str, int]  # those of year, month, day, hour, minute and second that were given


def parse_number(text: str) -> Number | None:
    """Return the number that a normalized text is: "$1,200", "1.950,00 €", "about 1.2 million"."""
    found = _NUMBER.fullmatch(text) if len(text) <= MAX_LENGTH else None
    if not found or not (found["point"] or found["comma"]):
        return None
    digits = found["point"] or found["comma"].replace(".", "").replace(",", ".")
    sign = "-" if found["late_sign"] or found["sign"] in ("-", "−") else ""
    scale = _SCALES.get(found["scale"], 0)
    value = Decimal(sign + re.sub("[,' ]", "", digits))
    unit = "%" if found["percent"] else (found["money"] or found["unit"] or "").strip()
    return Number(value.scaleb(scale) if scale else value, unit, bool(found["about"] or scale))


def is_same_number(expected: Number, given: Number, rounding: bool) -> bool:
    """Return whether two numbers are equal. 87.3% is both 87.3 and 0.873."""
    pairs = [(expected.value, given.value)]
    if given.unit == "%" and not expected.unit:
        pairs.append((expected.value, given.value.scaleb(-2)))
    if expected.unit == "%" and not given.unit:
        pairs.append((expected.value.scaleb(-2), given.value))
    return any(
        exact == said or (rounding and _is_rounding(exact, said, given)) for exact, said in pairs
    )


def _is_rounding(exact: Decimal, said: Decimal, given: Number) -> bool:
    """Return whether one number is the other rounded, with enough digits left to tell."""
    error = abs(exact - said)
    if given.is_rough and _step(said) >= _step(exact):  # the zeros of "about 1,200" are no digits
        shown = said.normalize() if _step(said) == 0 else said
        return error <= min(_half_step(shown), abs(exact) / 20)
    if _step(said) > _step(exact):
        has_enough_digits = len(said.as_tuple().digits) >= (2 if _step(said) < 0 else 3)
        return has_enough_digits and error <= _half_step(said)
    # The expected value may be the rounded one, but 48.72 is another price than 48.7.
    is_finer = _step(said) < -2 or given.unit == "%"
    return is_finer and _step(exact.normalize()) < 0 and error <= _half_step(exact)


def _step(number: Decimal) -> int:
    """Return the power of ten of the last digit."""
    return int(number.as_tuple().exponent)


def _half_step(number: Decimal) -> Decimal:
    return Decimal(5).scaleb(_step(number) - 1)


def parse_moment(text: str) -> Moment | None:
    """Return the date or time that a normalized text is. 03/04/2025 is two dates, and so none."""
    matches = (re.fullmatch(form, text) for form in _MOMENTS if len(text) <= MAX_LENGTH)
    if not (found := next(filter(None, matches), None)):
        return None
    parts = {name: part for name, part in found.groupdict().items() if part}
    half = parts.pop("half", None)
    moment = {name: _MONTH_NUMBERS.get(part) or int(part) for name, part in parts.items()}
    if half:
        moment["hour"] = moment["hour"] % 12 + 12 * (half == "p")
    return {"minute": 0, **moment} if "hour" in moment else moment


def find_moments(text: str) -> Iterator[re.Match[str]]:
    """Yield the dates and times in a normalized text. They may overlap."""
    return (found for form in _MOMENTS for found in re.finditer(rf"(?<!\w){form}(?!\w)", text))


def is_same_moment(expected: Moment, given: Moment) -> bool:
    """Return whether two dates or times agree. A day needs no year, and a time no seconds."""
    optional = {"second", "year"} if "day" in expected else {"second"}
    if "day" in expected and not any(map(expected.get, ("hour", "minute", "second"))):
        optional |= {"hour", "minute"}  # as databases store a date
    return all(
        given[name] == part if name in given else name in optional
        for name, part in expected.items()
    )
