"""Finding words, phrases and numbers in an agent's text, whatever their case or formatting."""

import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

from misstep.core.values import Json

# Scripts without spaces have no word boundaries, so each character stands alone.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_LETTER = rf"[^\W_{_UNSPACED}]"
_MONEY = "[$€£¥₹₩₽]"
_TOKEN = re.compile(
    rf"""
    (?P<dotted>\d+(?:\.\d+){{2,}}(?![,\d]))
    | (?<![^\W\d_{_UNSPACED}]-)
      (?P<sign>(?<![^\s(\[=:*{_UNSPACED}])[-−](?={_MONEY}?\d))?(?P<unit>{_MONEY})?
      (?: (?P<european>\d{{1,3}}(?:\.\d{{3}})+,\d{{1,2}})
        | (?P<number>\d{{1,3}}(?:[,'’]\d{{3}})+(?:\.\d+)? | \d+(?:\.\d+)?(?:e[-+]\d\d)?) )
      (?![^\W\d_{_UNSPACED}]*+\d)
    | {_LETTER}+(?:_{_LETTER}+)*
    | [^\s*_`"'‘’“”] | \n
    """,
    re.VERBOSE,
)

# Other ways to write a figure, where the text leaves no doubt, each with its usual form.
_EUROS = r"(?=[ \u00a0\u202f]?(?:€|eur\b|euros?\b|kr\b|zł))"
_RESPELLINGS = [
    (re.compile(pattern, re.IGNORECASE), usual)
    for pattern, usual in (
        (r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))", ""),  # 1 200, with a fixed space
        (rf"(?<![\w.,#-])(\d{{1,3}}) (\d{{3}}(?:,\d\d)?){_EUROS}", r"\1\2"),  # 1 200 €
        (rf"(?<![\d.,])(\d+),(\d\d?){_EUROS}", r"\1.\2"),  # 40,50 €
        (r"(€ ?\d+),(\d\d)(?!,?\d)", r"\1.\2"),  # €40,50
        (rf"({_MONEY})([-−])(?=\d)", r" \2\1"),  # $-5
        (r"(?<![^\s($€£=])\.(?=\d)", "0."),  # .5
        (r"\b(usd|eur|gbp|cny|rmb|jpy|chf|inr)(?=\d)", r"\1 "),  # USD40
        (r"(?<=\d{4}-\d\d-\d\d)t(?=\d\d:)", " "),  # 2026-01-05T09:00
    )
]
# Every respelling needs one of these, and most texts hold none.
_UNUSUAL = re.compile(r"[^\0-\x7f]|\$-|(?<!\d)\.\d|\d ?[eEkKtT]|[A-Za-z]{3}\d")


class Token(NamedTuple):
    key: str | Decimal  # what it is compared by
    text: str


def tokens(text: str) -> list[Token]:
    for pattern, usual in _RESPELLINGS if _UNUSUAL.search(text) else ():
        text = pattern.sub(usual, text)
    found = []
    for match in _TOKEN.finditer(unicodedata.normalize("NFKC", text)):
        digits = match["number"] or (match["european"] or "").replace(".", "").replace(",", ".")
        if not digits:
            found.append(Token(match[0].casefold(), match[0]))
            continue
        if match["unit"]:
            found.append(Token(match["unit"], match["unit"]))
        number = Decimal(re.sub("[,'’]", "", digits))
        found.append(Token(-number if match["sign"] else number, digits))
    return found


def keys_of(item: Json) -> list[str | Decimal]:
    """The tokens that state a scalar."""
    if isinstance(item, int | float) and not isinstance(item, bool):
        return [Decimal(repr(item))]
    return [token.key for token in tokens(str(item)) if token.key != "\n"]


def places(item: Json, words: list[Token]) -> list[range]:
    """Where the item stands among the tokens, as a whole word, phrase or number."""
    wanted = keys_of(item)
    spots = [index for index, token in enumerate(words) if token.key != "\n"]
    keys = [words[index].key for index in spots]
    found = [
        range(spots[start], spots[start + len(wanted) - 1] + 1)
        for start in range(len(keys) - len(wanted) + 1)
        if wanted and keys[start] == wanted[0] and keys[start : start + len(wanted)] == wanted
    ]
    if isinstance(item, str) and re.fullmatch(r"0\d+", item):  # a code, whose zeros matter
        return [place for place in found if words[place.start].text == item]
    return found


def mentions(text: str, item: Json) -> bool:
    return bool(places(item, tokens(text)))
