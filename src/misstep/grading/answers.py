"""Whether a final answer states a typed value: a scalar, a set or rows."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

from misstep.core.values import Json, brief, decode
from misstep.grading.text import Token, keys_of, places, tokens

_YES = ("yes", "true", "是", "对")
_NO = ("no", "false", "不是", "不对", "否")
_NOTHING = ("none", "no", "nothing", "null", "empty", "not", "nobody", "没有", "无")
_JOINS = frozenset({",", ";", "and", "or", "、"})
_LIST_MARK = re.compile(r"^[ \t]*(?:\d{1,3}[.)]|[-•])[ \t]+(?=\S)", re.MULTILINE)


def answer_problem(expected: Json, text: str) -> str | None:
    """What is wrong with the answer, or None."""
    words = tokens(_LIST_MARK.sub("", text) if "\n" in text.strip() else text)
    if isinstance(expected, dict):
        expected = [expected]
    words = _unrounded(words, answer_cells(expected))
    if expected is None or expected == []:
        stated = text.strip() == "[]" or any(places(word, words) for word in _NOTHING)
        return None if stated else "does not say that there is none"
    if isinstance(expected, bool):
        return (
            None
            if _polarity(words) is expected
            else f"does not say {_YES[0] if expected else _NO[0]}"
        )
    if not isinstance(expected, list):
        return _set_problem([expected], words, frozenset({"or"}))
    rows = [_cells(item) for item in expected]
    if (count := _json_length(text)) is not None and count > len(rows):
        return f"lists {count} items, not {len(rows)}"
    if all(len(row) == 1 for row in rows):
        return _set_problem([row[0] for row in rows], words, _JOINS)
    return _rows_problem(rows, words)


def answer_cells(expected: Json) -> list[Json]:
    """Every value that an answer has to state."""
    items = expected if isinstance(expected, list) else [expected]
    return [cell for item in items for cell in _cells(item)]


def _unrounded(words: list[Token], cells: list[Json]) -> list[Token]:
    """Nobody writes out 5.666666667, so a long fraction may be rounded to two places or more."""
    exact = {key for cell in cells for key in keys_of(cell)}
    fractions = [cell for cell in cells if isinstance(cell, float) and math.isfinite(cell)]

    def meant(token: Token) -> Token:
        if not isinstance(stated := token.key, Decimal) or stated in exact:
            return token
        half_unit = 0.5 * 10.0 ** min(int(stated.as_tuple().exponent), -2)
        for number in fractions:
            slack = min(half_unit, abs(number) / 20) if round(number, 4) != number else 0
            if math.isclose(float(stated), number, rel_tol=1e-11, abs_tol=slack):
                return Token(Decimal(repr(number)), token.text)
        return token

    return list(map(meant, words)) if fractions else words


def _cells(item: Json) -> list[Json]:
    cells = item.values() if isinstance(item, dict) else item if isinstance(item, list) else [item]
    return [cell for cell in cells if cell is not None and keys_of(cell)]


def _json_length(text: str) -> int | None:
    try:
        value = decode(text)
    except ValueError:
        return None
    return len(value) if isinstance(value, list) else None


def _polarity(words: list[Token]) -> bool | None:
    """The first yes or no in the text."""
    said = [(p.start, -len(p), word in _YES) for word in _YES + _NO for p in places(word, words)]
    return min(said)[2] if said else None


def _set_problem(items: list[Json], words: list[Token], joins: frozenset[str]) -> str | None:
    found = _places_of(items, words)
    if absent := [item for item, spots in zip(items, found, strict=True) if not spots]:
        return f"does not state {', '.join(map(brief, absent[:5]))}"
    spots = [spot for spots in found for spot in spots]
    covered = {index for spot in spots for index in spot}
    for spot in spots:
        for edge, direction in ((spot[-1], 1), (spot[0], -1)):
            rival = _listed_beside(words, edge, direction, joins)
            if rival is not None and rival not in covered:
                return f"also gives {words[rival].text}"
    return None


def _places_of(items: list[Json], words: list[Token]) -> list[list[range]]:
    """`places` for each item, looking only where its first token stands: answers can be long."""
    starts: dict[object, list[int]] = {}
    for index, word in enumerate(words):
        starts.setdefault(word.key, []).append(index)

    def find(item: Json) -> Iterator[range]:
        keys = keys_of(item)
        for start in starts.get(keys[0], ()) if keys else ():
            window = words[start : start + 3 * len(keys)]  # with room for line breaks
            yield from (range(start, start + p.stop) for p in places(item, window) if not p.start)

    return [list(find(item)) for item in items]


def _listed_beside(words: list[Token], edge: int, step: int, joins: frozenset[str]) -> int | None:
    """A lone token of the same sort that is joined to this one as an item of the same list."""
    index = edge + step
    while 0 <= index < len(words) and words[index].key in joins:
        index += step
    if index == edge + step or not 0 <= index < len(words):
        return None
    rival, beyond = words[index], words[index + step] if 0 <= index + step < len(words) else None
    if _sort_of(rival) is None or _sort_of(rival) != _sort_of(words[edge]):
        return None
    if step > 0:  # "Oslo, Norway has…" goes on as a sentence; a list item ends
        return index if beyond is None or beyond.key in _JOINS | {".", "\n", "]"} else None
    opens_sentence = beyond is None or beyond.key in (".", "!", "?", "\n")
    return None if opens_sentence and _sort_of(rival) == "name" else index


def _sort_of(token: Token) -> str | None:
    if isinstance(token.key, Decimal):
        return "number"
    if any(char.isdigit() for char in token.text):
        return "code"
    return "name" if token.text[:1].isupper() else None


def _rows_problem(rows: list[list[Json]], words: list[Token]) -> str | None:
    """Each row's cells must stand together, with no cell of another row among them."""
    stated = _cells_in_order([cell for row in rows for cell in row], words)
    unstated = Counter(_bag(row) for row in rows if row)
    sizes, start = sorted({len(row) for row in rows if row}, reverse=True), 0
    while start < len(stated):
        runs = (stated[start : start + size] for size in sizes)
        run = next((run for run in runs if unstated[_bag(run)] > 0), stated[start : start + 1])
        unstated[_bag(run)] -= 1
        start += len(run)
    absent = next((row for row in rows if unstated[_bag(row)] > 0), None)
    return None if absent is None else f"does not state the row {brief(absent)}"


def _cells_in_order(cells: list[Json], words: list[Token]) -> list[Json]:
    """The cells as the text gives them. Of two that overlap, the longer counts."""
    distinct = list({tuple(keys_of(cell)): cell for cell in cells}.values())
    found = zip(distinct, _places_of(distinct, words), strict=True)
    spots = [(spot, cell) for cell, spots in found for spot in spots]
    stated, end = [], 0
    for spot, cell in sorted(spots, key=lambda pair: (pair[0].start, -len(pair[0]))):
        if spot.start >= end:
            stated.append(cell)
            end = spot.stop
    return stated


def _bag(cells: list[Json]) -> frozenset[object]:
    return frozenset(Counter(tuple(keys_of(cell)) for cell in cells).items())
