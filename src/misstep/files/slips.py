"""Finding the slips in JSON and YAML that a parser accepts in silence, or does not name."""

import json
import re

from misstep.core.values import Json, encode

# The keys whose values are words to or from an agent.
_PROSE = frozenset(
    {"prompt", "instructions", "says", "say", "answer", "judge"}
    | {"user", "agent", "goal", "persona", "replies"}
)
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}]')
_COMMENT = re.compile(r"([ \t]+)#(.*)")
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?(?!,?\d)")
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|(?<!\w)'[^']*+'""")


def repeated_key(text: str, data: Json) -> tuple[str, int] | None:
    """The first key that an object of this JSON text has twice, and its line from 0."""
    # A lost key takes a colon with it, and counting those is far quicker than the search.
    if text.count(":") == encode(data).count(b":") and "\\u003" not in text:
        return None
    objects: list[set[str]] = []
    for token in _JSON_TOKEN.finditer(text):
        if token[0] == "{":
            objects.append(set())
        elif token[0] == "}":
            objects.pop()
        elif token[2]:
            if (key := json.loads(token[1])) in objects[-1]:
                return key, text.count("\n", 0, token.start())
            objects[-1].add(key)
    return None


def non_number(text: str) -> re.Match[str] | None:
    """The first NaN or Infinity, which Python writes into JSON though JSON has neither."""
    tokens = re.finditer(r'"(?:[^"\\]++|\\.)*+"|(NaN|-?Infinity)', text)
    return next((token for token in tokens if token[1]), None)


def text_in_comment(text: str, end: int, key: str, value: str) -> str | None:
    """The comment after an unquoted YAML value that ends at `end`, if it reads as more of it."""
    if not (comment := _COMMENT.match(text, end)):
        return None
    gap, words = comment[1], comment[2].rstrip()
    goes_on = re.match(r"[\w-]*\d", words) or (not value and re.fullmatch(r"\w+", words))
    if key in _PROSE and gap == " " and not goes_on:
        # A hashtag, "order # 17", "the # of seats"
        goes_on = re.match(r"\w| \d| of ", words) or re.search(r"(?i)\b(the|my|your)$", value)
    return f"#{words}" if goes_on else None


def split_number(listing: str) -> str | None:
    """A figure such as 1,200 in a YAML list in brackets, where its comma would part two items."""
    found = _THOUSANDS.search(_QUOTED.sub("", listing))
    return found[0] if found else None
