"""Finding the item too many in an answer that is laid out as a list."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache
from itertools import groupby

from misstep.core.tokens import Token
from misstep.grading.text import Keys

LIST_MARK = re.compile(r"^[ \t]*(?:\d{1,3}[.)]|[-•*])[ \t]+(?=\S)", re.MULTILINE)

Key = str | Decimal
Read = Callable[[str], list[Token]]

_SUMS = frozenset({"total", "sum", "count", "average", "subtotal", "计", "共"})
_CHATTER = re.compile(
    r"yes|no|sure|ok|okay|well|so|i|in|of|at|as|that|is|are|both|thanks|etc|however|now|today|"
    r"too|just|done|hi|hello|\w+ly"
)


def extra_line(text: str, cells: Sequence[Keys], rows: int, read: Read) -> str | None:
    """A line that is shaped like the lines of the right items beside it, and is one too many."""
    known = {key for cell in cells for key in cell}
    lines = [line for line in text.splitlines() if line.strip()]
    places = cache(lambda: _lines_by_key(lines, read))  # read once, however many blocks ask
    for (marked, shape), block in groupby(lines, lambda line: _shape(line, read)):
        words = {line: _content(read(LIST_MARK.sub("", line))) for line in block}
        items = {line: keys for line, keys in words.items() if _SUMS.isdisjoint(keys)}
        strangers = [line for line, keys in items.items() if not known.issuperset(keys)]
        if "9" in shape and len(strangers) == len(items):
            strangers = _unwanted_rows(items, known, places)
        # Bare lines of words may be a heading and a goodbye.
        if (marked or "9" in shape) and 0 < len(strangers) < len(items) > rows:
            return LIST_MARK.sub("", strangers[0]).strip()
    return None


def _unwanted_rows(
    block: dict[str, list[Key]], known: set[Key], places: Callable[[], dict[Key, set[str]]]
) -> list[str]:
    """Where every line adds figures: those with no right item, unless the prose picks them out."""
    unwanted = [line for line, keys in block.items() if known.isdisjoint(keys)]
    if not (0 < len(unwanted) < len(block) and known <= set().union(*block.values())):
        return []
    return unwanted if any(places()[key] <= block.keys() for key in known) else []


def _lines_by_key(lines: list[str], read: Read) -> dict[Key, set[str]]:
    found = defaultdict[Key, set[str]](set)
    for line in lines:
        for key in _content(read(line)):
            found[key].add(line)
    return found


def _content(words: list[Token]) -> list[Key]:
    return [word.key for word in words if word.text[0].isalnum() or word.text[-1].isdigit()]


def _shape(line: str, read: Read) -> tuple[str, str]:
    """The line's bullet with its indent, and its run of words (a), figures (9) and marks."""
    mark = LIST_MARK.match(line)
    bullet = re.sub(r"\d+", "1", mark[0]) if mark else "|" * line.startswith("|")
    sorts = (
        "9" if word.text[-1].isdigit() else "a" if word.text[0].isalnum() else word.text
        for word in read(LIST_MARK.sub("", line))
    )
    return bullet, re.sub("a+", "a", "".join(sorts).rstrip(".,;"))


def extra_item(text: str, items: Sequence[Keys], read: Read) -> str | None:
    """The odd one out, where a sentence is nothing but a list that holds all the items."""
    longest, wanted = max(map(len, items)), set(items)
    for sentence in re.split(r"[:：\n]|[.!?。](?!\w)", text):
        parts = (part.strip() for part in re.split(r"[,;，；、]|\band\b", sentence))
        listed = {tuple(word.key for word in read(part)): part for part in parts if part}
        if len(items) < 2 or not all(item in listed for item in items):
            continue
        looks = {_look(listed[item]) for item in items}
        for keys, part in listed.items():
            is_alike = 0 < len(keys) <= longest + 1 and _look(part) in looks
            if (
                keys not in wanted
                and is_alike
                and not any(_CHATTER.fullmatch(str(k)) for k in keys)
            ):
                return part
    return None


def _look(part: str) -> tuple[bool, bool]:
    return part[0].isupper(), any(map(str.isdigit, part))
