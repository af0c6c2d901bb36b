"""Whether the figures in a conversation are at odds with those of a call."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from misstep.core.leaves import field_name, is_number, leaves
from misstep.core.tokens import SMALL_NUMBERS, Token, tokens
from misstep.core.values import JsonObject
from misstep.core.wording import ID_WORDS, has_word, name_parts

_NUMBER = r"-?\d+(\.\d+)?(e[-+]\d\d)?"
_MONEY_NAMES = {"amount", "price", "cost", "fee", "cents", "sum", "total", "refund", "credit"}
_COUNT_NAMES = {"quantity", "qty", "count", "units"}
_CURRENCY = r"[$€£¥₹₩₽元块]|usd|eur|gbp|cny|rmb|jpy|chf|inr|(?:dollar|euro|pound|cent|buck)s?|yuan"
# Any other word after a figure is the thing that it counts.
_LINKING = r"to|from|into|for|back|now|on|in|as|and|or|please|then|is|only|instead|[到给吗吧的]"
# The figure after one of these is a name or a date.
_LABELS = r"#|order|account|invoice|ticket|item|option|id|number|no|ending|in|on|[单号户]"
_CAPS = r"(?:up to|at most|under|below|(?:less|not? more) than|exceeds?|最 多|超 过)(?: \W)?$"


class _Figure(NamedTuple):
    value: Decimal
    kind: Literal["money", "count", "bare"]
    noun: str  # what a count counts
    is_cap: bool  # "up to 50"

    def allows(self, values: set[Decimal]) -> bool:
        return self.value in values or (self.is_cap and min(values) <= self.value)


def states_other_amount(
    direct: Sequence[str], context: str, args: JsonObject, in_cents: bool
) -> bool:
    """Whether the talk is of 40 where the call has 400.

    `direct` holds passages that speak of the call itself, and `context` all that was said. For
    each number in the call, the first of them that has a figure of its kind decides. If the tool
    takes money `in_cents`, 4000 may be spoken of as 40.
    """
    if not (given := _numbers_in(args)):
        return False
    passages = [list(_figures(text)) for text in (*direct, context)]
    if len({figure.value for figure in passages[-1]}) > 1:  # then a bare one could be anything
        passages[-1] = [
            figure._replace(kind="count") if figure.kind == "bare" else figure
            for figure in passages[-1]
        ]

    def forms(*values: Decimal | int) -> set[Decimal]:
        return {Decimal(value) / scale for value in values for scale in (1, 100 if in_cents else 1)}

    own = {form for values in given.values() for form in forms(*values, sum(values))}
    return any(
        _is_contradicted(name, forms(value, sum(values)), passages, own)
        for name, values in given.items()
        if name_parts(name)[-1] not in ID_WORDS
        for value in values
        if value
    )


def _is_contradicted(
    name: str, forms: set[Decimal], passages: list[list[_Figure]], own: set[Decimal]
) -> bool:
    """A figure is no rival if it is another of the call's `own` numbers."""
    for figures in passages:
        alike = [figure.value for figure in figures if _could_be(name, figure)]
        if sum(alike) in forms or any(figure.allows(forms) for figure in figures):
            return False
        if not own.issuperset(alike):
            return True
    return False


def _numbers_in(args: JsonObject) -> dict[str, list[Decimal]]:
    """By the name of their field. A sum of money may be passed as text."""
    found: dict[str, list[Decimal]] = {}
    for path, value in leaves(args):
        name = field_name(path)
        if (is_number(value) or _is_money(name)) and re.fullmatch(_NUMBER, str(value)):
            found.setdefault(name, []).append(abs(Decimal(str(value))))
    return found


def _is_money(name: str) -> bool:
    last = name_parts(name)[-1]
    return last in _MONEY_NAMES or re.fullmatch(_CURRENCY, last) is not None


def _could_be(name: str, figure: _Figure) -> bool:
    if figure.kind != "count":
        return figure.kind == "bare" or _is_money(name)
    last = name_parts(name)[-1]
    return bool(figure.noun) and (last in _COUNT_NAMES or has_word(figure.noun, last.rstrip("s")))


def _figures(text: str) -> Iterator[_Figure]:
    line_break = Token("\n", "\n")
    words = [line_break, *tokens(text), line_break]
    for place, word in enumerate(words):
        value = SMALL_NUMBERS.get(str(word.key), word.key)
        if not isinstance(value, Decimal) or word.is_part:
            continue
        before, after = words[place - 1].text, words[place + 1].text
        lead = " ".join(earlier.text for earlier in words[max(place - 4, 0) : place])
        kind = _kind(before, after)
        if kind and not (kind == "bare" and word.text == "one"):  # as in "the red one"
            noun = after if kind == "count" else ""
            yield _Figure(abs(value), kind, noun, re.search(_CAPS, lead) is not None)


def _kind(before: str, after: str) -> Literal["money", "count", "bare"] | None:
    """What the words on either side make of a figure. None: it is no amount at all."""
    if after in ("%", "per", "each") or (before == "\n" and after in (".", ")")):
        return None
    if re.fullmatch(_CURRENCY, before) or re.fullmatch(_CURRENCY, after):
        return "money"
    if re.fullmatch(_LABELS, before):
        return None
    return "count" if after.isalpha() and not re.fullmatch(_LINKING, after) else "bare"
