"""Splitting text into sentences, words and numbers, and finding a value in it.

There are two ways to find a value. `mentions` asks whether a reader would take the text to state
it: "$1,200.00" states 1200, and "2026-01-05" does not state 2026. `has_value` asks whether its
characters stand there, even as part of a date or an id, which is enough for someone to have seen
it.
"""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from string import digits
from typing import NamedTuple

from misstep.core.values import Json

_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
SMALL_NUMBERS = {word: Decimal(number) for number, word in enumerate(_NUMBER_WORDS.split())}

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

_MONTH = (
    r"(?i:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_DAY = r"(?:[0-2]?\d|3[01])(?:st|nd|rd|th)?\b"
# Dates, times, versions and ids. Ranges (30-40), scores (4/5) and "5-star" are not among them.
_COMPOUND = rf"""(?ax)
    (?<![A-Za-z0-9])
    (?: \d++(?:[-/]\d++){{2,}}+                          # 2026-01-05, 5/1/26, 212-555-1234
      | (?<![.,]) (?:\d++[-/]0\d++ | 0\d++[-/]\d++)      # 555-0142, 05/12
      | (?:19|20)\d\d-1[0-2]\b                           # 2026-11
      | \d\d?(?::[0-5]\d){{1,2}}\b (?:\.\d++)? (?:\+\d\d:\d\d)?  # 5:30, 09:05:00.5+01:00
      | [A-Za-z]++-\d++(?:[-/]\d++)++                    # INV-2026-5
      | \d*+[A-Za-z]++\d[A-Za-z0-9]*+ (?:[-./][A-Za-z0-9]++)++  # v2.5, A17-5, a UUID
      | (?<![Ii]n\ ) {_MONTH}\.?\ {_DAY}(?![.,]\d)       # March 5, but not "in March 5 came"
      | (?<![.,]) {_DAY}\ (?:of\ )?(?!may){_MONTH}       # 5th of March
      | \d{{4}}年\d\d?月(?:\d\d?[日号])? | \d\d?月\d\d?[日号] | \d\d?[点时]\d\d?分
    )
"""

TokenKeys = tuple[str | Decimal, ...]

_SENTENCE = re.compile(r"(?:[^.!?。\n]++|\.(?=\w))++[.!?。]*")
_ID = re.compile(r"(?<![a-z\d])[a-z]+[-_]?\d+(?![a-z\d])")
_FILLER = r"[\s_~|\\\u00ad\u200b-\u200d\u2060\u2010-\u2015-]"  # spaces, dashes and Markdown
_MIN_SPACED_LENGTH = 4  # fewer characters, spaced out, turn up by chance
# Neither 12 nor 50 stands in 12.50, but 12 does in 12.00.
_LEFT_EDGE = re.compile(r"(?<![A-Za-z0-9])(?!(?<=\d\.)\d)")
_RIGHT_EDGE = re.compile(r"(?![A-Za-z0-9])(?!(?<=\d)\.0*[1-9])")


class Token(NamedTuple):
    """A word, a number or a punctuation mark."""

    key: str | Decimal  # what it is compared by
    text: str
    is_part: bool = False  # of a date, a time, a version or an id, and so no number by itself


def tokenize(text: str) -> list[Token]:
    """Return the text's tokens. A number has the same key however it is written."""
    for pattern, usual in _RESPELLINGS if _UNUSUAL.search(text) else ():
        text = pattern.sub(usual, text)
    text, found = unicodedata.normalize("NFKC", text), []
    in_compounds: set[int] | None = None  # the offsets, found only once there is a number
    for match in _TOKEN.finditer(text):
        digits = match["number"] or (match["european"] or "").replace(".", "").replace(",", ".")
        if not digits:
            found.append(Token(match[0].casefold(), match[0]))
            continue
        if match["unit"]:
            found.append(Token(match["unit"], match["unit"]))
        number = Decimal(re.sub("[,'’]", "", digits))
        if in_compounds is None:
            in_compounds = {n for m in re.finditer(_COMPOUND, text) for n in range(*m.span())}
        is_part = match.end() - 1 in in_compounds
        found.append(Token(-number if match["sign"] else number, digits, is_part))
    return found


def without_compounds(text: str) -> str:
    """Return the text without its dates, times, versions and ids of several parts."""
    return re.sub(_COMPOUND, " ", text)


def token_keys(item: Json) -> TokenKeys:
    """Return the keys of the tokens that state a scalar."""
    if isinstance(item, int | float) and not isinstance(item, bool):
        return (Decimal(repr(item)),)
    return _text_keys(str(item))


@lru_cache(maxsize=4096)
def _text_keys(text: str) -> TokenKeys:
    return tuple(token.key for token in tokenize(text) if token.key != "\n")


def find_spans(item: Json, words: list[Token]) -> list[range]:
    """Return where the item stands among the tokens, as a whole word, phrase or number."""
    wanted = token_keys(item)
    if len(wanted) == 1:
        found = [n for n, word in enumerate(words) if word.key == wanted[0] and not word.is_part]
        is_code = isinstance(item, str) and re.fullmatch(r"0\d+", item)  # its zeros matter
        return [range(n, n + 1) for n in found if not is_code or words[n].text == item]
    spots = [index for index, word in enumerate(words) if word.key != "\n"]
    keys = tuple(words[index].key for index in spots)
    return [
        range(spots[start], spots[start + len(wanted) - 1] + 1)
        for start in range(len(keys) - len(wanted) + 1)
        if wanted and keys[start] == wanted[0] and keys[start : start + len(wanted)] == wanted
    ]


def mentions(text: str, item: Json) -> bool:
    """Return whether the text states the scalar, in any case or number format."""
    return bool(find_spans(item, tokenize(text)))


def gives_away(text: str, item: Json) -> bool:
    """Return whether the text states the scalar, even broken up or joined to other letters."""
    if mentions(text, item):
        return True
    written = normalize(_as_text(item))
    if len(kept := re.sub(_FILLER, "", written)) < _MIN_SPACED_LENGTH:
        return False
    left = r"(?<!\d)(?<!\d\.)" if kept[0].isdecimal() else ""
    right = r"(?!\d|\.0*[1-9])" if kept[-1].isdecimal() else ""
    # Letters that are broken up must fill whole words, or "the menu" would give away "theme".
    start = rf"(?<!{_LETTER})" if not left and re.match(_LETTER, kept[0]) else ""
    end = rf"(?!{_LETTER})" if not right and re.match(_LETTER, kept[-1]) else ""
    spaced = f"{_FILLER}*+".join(map(re.escape, kept))
    forms = f"{re.escape(written)}|{re.escape(kept)}|{start}{spaced}{end}"
    return re.search(f"{left}(?:{forms}){right}", normalize(text)) is not None


def normalize(text: str) -> str:
    """Return the text in lower case, with plain punctuation and no Markdown."""
    return without_markdown(text).casefold()


def without_markdown(text: str) -> str:
    """Return the text with plain punctuation, and no marks for emphasis or code."""
    return unicodedata.normalize("NFKC", text).replace("’", "'").replace("*", "").replace("`", "")


def fold(value: Json) -> str:
    """Return a scalar normalized, and without underscores or commas: `Gift_Card` is "gift card"."""
    return normalize(_as_text(value)).replace("_", " ").replace(",", "")


def _as_text(value: Json) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_chinese(text: str) -> bool:
    return re.search("[\u4e00-\u9fff]", text) is not None


def sentences(text: str) -> list[str]:
    """Return the text's sentences, normalized, each with its closing mark."""
    return [found for match in _SENTENCE.finditer(normalize(text)) if (found := match[0].strip())]


def scalar_texts(value: Json) -> list[str]:
    """Return the strings and numbers in a value, as normalized text."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [found for item in items for found in scalar_texts(item)]
    if value is None or isinstance(value, bool) or value == "":
        return []
    return [normalize(_as_text(value))]


def has_value(normalized: str, value: Json) -> bool:
    """Return whether every scalar of the value stands whole in the normalized text."""
    wanted = scalar_texts(value)
    return bool(wanted) and all(has_literal(normalized, item) for item in wanted)


def has_literal(text: str, literal: str) -> bool:
    """Return whether these exact characters stand in the text, in no longer word or number."""
    start = -1
    while literal and (start := text.find(literal, start + 1)) >= 0:
        if _LEFT_EDGE.match(text, start) and _RIGHT_EDGE.match(text, start + len(literal)):
            return True
    return False


def ids_in(value: Json) -> list[str]:
    """Return the strings in a value that look like A12 or #W-12, normalized."""
    return [text for text in scalar_texts(value) if _ID.fullmatch(text.lstrip("#"))]


def mentions_other_id(normalized: str, value: Json) -> bool:
    """Return whether the text names A12 where the value has A14."""
    prefixes = {found.rstrip(digits) for found in _ID.findall(normalized)}
    own = (text.lstrip("#") for text in ids_in(value))
    return any(id_.rstrip(digits) in prefixes and not has_value(normalized, id_) for id_ in own)
