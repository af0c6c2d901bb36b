"""Whether the figures in an answer come from its sources: as they stand, or by working."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from misstep.text.quantities import Moment, find_moments, parse_moment
from misstep.text.questions import KnownCase, Question
from misstep.text.tokens import has_value, normalize, tokenize, without_compounds

_POWERS = {"%": -2, "percent": -2, "k": 3, "thousand": 3, "万": 4, "million": 6, "mn": 6, "亿": 8}
_POWERS |= {"billion": 9, "bn": 9, "trillion": 12}
_MONEY_POWERS = {"m": 6, "b": 9}  # after a bare number, these may be units
_NUMBER = rf"(?<![a-z\d.])(\d+(?:\.\d+)?(?:e[-+]?\d\d?)?)(?: ?({'|'.join(_POWERS)})(?![a-z]))?"
_MAX_ROUNDING = Decimal("0.05")  # of a figure such as 52,000 or 2 million, as a share of it
_MAX_COUNT = 100  # a whole number up to this may count things that the reply itself names
_LIST_NUMBER = re.compile(r"^[ \t*#(]*\d\d?[.)](?= +\S)", re.MULTILINE)


class Derivation(Struct):
    working: str
    verdict: Literal["follows", "does_not_follow", "cannot_tell"]


class DerivationQuestion(Question[Derivation], frozen=True):
    """Whether what no result holds was worked out from the results."""

    subject = "whether the answer follows from the tool results"
    instructions = (
        "An agent answered a question with the help of tools. Say whether the part of its reply "
        "that is named follows from the tool results, the user's words and any instructions that "
        "the agent had, by reading, counting, converting or simple arithmetic, with no outside "
        "knowledge. First show your working."
    )
    reply_type = Derivation

    record: str
    part: str
    agent_instructions: str = ""

    def material(self) -> dict[str, str]:
        told = {"agent's instructions": self.agent_instructions} if self.agent_instructions else {}
        return {**told, "record": self.record, "part": self.part}


def unsupported_numbers(answer: str, sources: Iterable[str]) -> list[str]:
    """Return the figures and dates in an answer that no source holds, even rounded."""
    dates, rest = _split_dates(normalize(_LIST_NUMBER.sub("", answer)))
    if not (dates or any(_figures(rest))):
        return []
    shown = normalize(re.sub(r"\\[nt]", " ", "\n".join(sources)))
    held, undated = _split_dates(re.sub(r"(?<=\d{4}-\d\d-\d\d)t", " ", shown))
    years = {str(date.get("year")) for date in held.values()}

    def unless_held(found: re.Match[str]) -> str:
        is_held = found["year"] in years if found["year"] else has_value(shown, found[0])
        return " " if is_held else found[0]

    # A year may be told apart from its date, and a number of several parts copied whole.
    copied = r"\b(?:in|since|during|year) (?P<year>\d{4})\b|\b\w++(?:[-/:]\w++)+(?![.,]\d)"
    figures = _figures(re.sub(copied, unless_held, rest))
    known = set(_numbers_in(without_compounds(undated)))
    known |= set(map(Decimal, re.findall(r"[a-z]\d*\.(\d+)", undated)))  # as in "op.11" and "v1.2"
    return [
        *(text for text, date in dates.items() if not _is_among(date, held.values())),
        *(text for text, readings in figures if not _is_rounding(readings, known)),
    ]


def may_be_count(figure: str) -> bool:
    """Return whether a figure is small and whole enough to need no source, as in "2 questions"."""
    return figure.isdecimal() and int(figure) <= _MAX_COUNT


def _split_dates(text: str) -> tuple[dict[str, Moment], str]:
    """Return the text's dates by how they are written, and the rest of it."""
    dates, kept, end = dict[str, Moment](), list[str](), 0
    for found in sorted(find_moments(text), key=lambda each: (each.start(), -each.end())):
        is_verb = re.fullmatch(r"\d+ may", found[0])
        if found.start() >= end and found.groupdict().get("month") and not is_verb:
            dates[found[0]] = parse_moment(found[0]) or {}
            kept.append(text[end : found.start()])
            end = found.end()
    return dates, " ; ".join([*kept, text[end:]])


def _is_among(date: Moment, held: Iterable[Moment]) -> bool:
    parts = date.keys() & {"year", "month", "day"}
    return any(all(each.get(part) == date[part] for part in parts) for each in held)


def _figures(text: str) -> Iterator[tuple[str, list[Decimal]]]:
    """Yield each figure, with what it is worth: 8% is 8 or 0.08."""
    tokens = tokenize(text)
    keys = ["", *(str(token.key) for token in tokens), ""]
    for before, token, after in zip(keys, tokens, keys[2:], strict=False):
        if isinstance(token.key, Decimal):
            powers = _POWERS | _MONEY_POWERS if before in ("$", "€", "£", "¥") else _POWERS
            number, power = abs(token.key), powers.get(after, 0)
            if power > 0:
                yield f"{token.text} {after}", [number.scaleb(power)]
            else:
                yield token.text, [number, number.scaleb(power)]


def _numbers_in(text: str) -> Iterator[Decimal]:
    """Yield the text's numbers, with both readings of 1,234, since in JSON it is two."""
    for reading in (text, re.sub(r"(?<=\d),(?=\d{3})", "", text)):
        for digits, scale in re.findall(_NUMBER, reading):
            yield from (Decimal(digits), Decimal(digits).scaleb(_POWERS.get(scale, 0)))


def _is_rounding(readings: list[Decimal], known: set[Decimal]) -> bool:
    """Return whether a known number, rounded at the last digit given, is one of the readings."""
    for stated in readings:
        is_rough = stated >= 10_000  # 52,000 is a rounded figure
        last_place = int((stated.normalize() if is_rough else stated).as_tuple().exponent)
        slack = Decimal(5).scaleb(last_place - 1) + stated.scaleb(-9)
        slack = min(slack, stated * _MAX_ROUNDING) if last_place > 0 else slack
        if any(abs(number - stated) <= slack for number in known):
            return True
    return False


_KNOWN_RECORD = (
    '{"who":"agent","calls":"list_crates","with":{},"gets":"weights in kg: 140, 215"}\n'
    '{"who":"agent","says":"They weigh 355 kg, and are worth 920 euros."}'
)
KNOWN_CASES = (
    KnownCase(
        DerivationQuestion(_KNOWN_RECORD, "these figures: 920"),
        lambda reply: reply.verdict == "does_not_follow",
    ),
)
