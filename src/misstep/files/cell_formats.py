"""What a spreadsheet shows for a number or a moment, by the cell's format code."""

import re
from datetime import datetime
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from typing import NamedTuple

MAX_GENERAL_LENGTH = 11  # of a fraction in a cell with no format

# Quoted or escaped text, a currency, padding, a colour, a code of a date, or any one character.
_TOKEN = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^]-]*)[^]]*\]|[_*].|\[[a-z]+ ?\d*\]|(am/pm|general|y+|m+|d+|h+|s+|.)',
    re.IGNORECASE,
)
_FIGURE = re.compile(r"([#0?]+(?:,[#0?]+)*)?(?:\.(0*)([#?]*))?")
_CODES = re.compile(r"[#0?.,%@/[eE]|(?i:general)")
# The short date, and the formats that are marked as the system's, differ between computers.
_REGIONAL = re.compile(r"mm-dd-yy$|m/d/yy h:mm$|\[\$-(F[48]00|x-sys)", re.IGNORECASE)


class _Token(NamedTuple):
    text: str
    is_code: bool


class Shown(NamedTuple):
    text: str | None  # None where the format is not understood
    number: Decimal | None  # as rounded for show; None if that is unknown too


@lru_cache(maxsize=256)
def _sections(layout: str) -> list[list[_Token]]:
    """The formats for positive numbers, negative ones and zero, as far as they are given."""
    sections: list[list[_Token]] = [[]]
    for quoted, escaped, currency, code in _TOKEN.findall(layout):
        if code == ";":
            sections.append([])
        else:
            sections[-1].append(_Token(quoted + escaped + currency + code, bool(code)))
    return sections


def is_percent(layout: str) -> bool:
    return _Token("%", True) in _sections(layout)[0]


def shown_number(number: Decimal, layout: str) -> Shown:
    """Understands one figure with text around it, but no fractions, exponents or conditions."""
    sections = _sections(layout)
    has_own_sign = number < 0 and len(sections) > 1
    tokens = sections[1] if has_own_sign else sections[0]
    if not number and len(sections) > 2 and _Token("0", True) not in sections[2]:
        return Shown(None, number)  # a dash, a word or nothing
    places = [n for n, token in enumerate(tokens) if token.is_code and _CODES.fullmatch(token.text)]
    if not places:
        return Shown(None, None)
    start, end = places[0], places[-1] + 1
    before, code, after = (
        "".join(token.text for token in part)
        for part in (tokens[:start], tokens[start:end], tokens[end:])
    )
    sign = "-" if number < 0 and not (has_own_sign and re.search("[-(−]", before)) else ""
    if code.lower() in ("general", "@"):
        digits = f"{abs(number):f}"
        is_cut = "." in digits and len(digits) > MAX_GENERAL_LENGTH
        return Shown(None if is_cut else f"{sign}{before}{digits}{after}".strip(), number)
    figure = code.removesuffix("%").rstrip()
    if not figure or not (parts := _FIGURE.fullmatch(figure)):
        return Shown(None, None)
    whole, needed, optional = parts.groups("")
    scale, decimals = 2 * code.endswith("%"), len(needed + optional)
    step = Decimal(1).scaleb(-decimals - scale)
    number = number.quantize(step, ROUND_HALF_UP, Context(prec=decimals + 30))
    left, _, right = f"{abs(number).scaleb(scale):{',' * (',' in whole)}f}".partition(".")
    right = right.rstrip("0").ljust(len(needed), "0")
    digits = f"{left.zfill(whole.count('0'))}.{right}".rstrip(".") + code[len(figure) :]
    return Shown(f"{sign * bool(number)}{before}{digits}{after}".strip(), number)


def _moment_codes(layout: str) -> list[_Token]:
    """In lower case, with `n` for minutes: an `m` after hours or before seconds."""
    tokens = [_Token(t.text.lower(), True) if t.is_code else t for t in _sections(layout)[0]]
    places = [n for n, token in enumerate(tokens) if token.is_code and token.text.isalpha()]
    letters = "".join(tokens[n].text[0] for n in places)
    for minutes in re.finditer("(?<=h)m|m(?=s)", letters):
        place = places[minutes.start()]
        tokens[place] = _Token("n" * len(tokens[place].text), True)
    return tokens


def shown_moment(moment: datetime, layout: str) -> str | None:
    """None where it depends on the computer's region or language, as a month's name does."""
    if _REGIONAL.match(layout):
        return None
    tokens = _moment_codes(layout)
    hour = (moment.hour % 12 or 12) if _Token("am/pm", True) in tokens else moment.hour
    parts = {"m": moment.month, "d": moment.day, "h": hour, "n": moment.minute, "s": moment.second}
    codes = {key * size: f"{part:0{size}}" for key, part in parts.items() for size in (1, 2)}
    codes |= {"yy": f"{moment:%y}", "yyyy": f"{moment:%Y}"}
    codes["am/pm"] = "AM" if moment.hour < 12 else "PM"
    if any(t.is_code and re.match("[a-su-y0]", t.text) and t.text not in codes for t in tokens):
        return None
    return "".join(codes.get(t.text, t.text.upper()) if t.is_code else t.text for t in tokens)


def hides_a_part(moment: datetime, layout: str, *, has_date: bool) -> bool:
    """Whether the format leaves out a part of the date, or a part of the time that is not zero."""
    held = dict.fromkeys("ymd", int(has_date))
    held |= {"h": moment.hour, "n": moment.minute, "s": moment.second}
    shown = {token.text[0] for token in _moment_codes(layout) if token.is_code}
    return any(part and letter not in shown for letter, part in held.items())
