"""Whether a final answer states a typed value (a scalar, a set or rows), and nothing besides."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cache
from itertools import groupby, takewhile

from misstep.core.values import Json, brief, decode, type_name
from misstep.text.claims import says_unknown
from misstep.text.tokens import (
    SMALL_NUMBERS,
    Token,
    TokenKeys,
    find_spans,
    is_currency,
    token_keys,
    tokenize,
)

_YES = ("yes", "true", "是", "对")
_NO = ("no", "false", "不是", "不对", "否")
_NOTHING = ("none", "no", "nothing", "null", "empty", "not", "nobody", "没有", "无")
_JOINS = frozenset({",", ";", "and", "or", "、"})
_PREPOSITIONS = frozenset({"in", "for", "at", "on", "from", "by", "within"})
_MARKER = re.compile(
    r"(?:^|(?<=[.!] ))\W{0,4}(?:final )?answer\W{0,2}:", re.IGNORECASE | re.MULTILINE
)
_GREETINGS = frozenset({"hi", "hello", "hey", "dear", "thanks", "sorry"})
_CONTRACTED = r"(?:ai|is|are|was|were|has|have|had|do|does|did|ca|could|wo|would|should|must)n t"
_DENIAL = re.compile(  # over tokens, where "isn't" is two
    rf"(?:\b(?:not|never|cannot|no longer|{_CONTRACTED})|不 是)(?: (?:yet|been|be))*$",
    re.IGNORECASE,
)
_POLITE_NO = r"\bno (?:problem|worries|doubt)\b"

_LIST_MARK = re.compile(r"^[ \t]*(?:\d{1,3}[.)]|[-•*])[ \t]+(?=\S)", re.MULTILINE)

_TokenKey = str | Decimal
_Tokenizer = Callable[[str], list[Token]]

_TOTAL_WORDS = frozenset({"total", "sum", "count", "average", "subtotal", "计", "共"})
_FILLER_WORDS = re.compile(
    r"yes|no|sure|ok|okay|well|so|i|in|of|at|as|that|is|are|both|thanks|etc|however|now|today|"
    r"too|just|done|hi|hello|\w+ly"
)
_SCALES = (1, 100, 10**-3, 10**-6, 10**-9)  # as it is, in per cent, in thousands, and so on
_MAX_COUNT = 100  # whole numbers up to this count items and number lists


def answer_problem(expected: Json, text: str) -> str | None:
    """Return what is wrong with the answer, or None. What follows "Answer:" can settle it alone."""
    *before, marked = _MARKER.split(text)
    if before and _value_problem(expected, marked) is None:
        return None
    is_count = isinstance(expected, int | float) and re.match(r"\W*\d", marked)
    return _value_problem(expected, marked if is_count else text)


def _value_problem(expected: Json, text: str) -> str | None:
    if isinstance(expected, dict):
        expected = [expected]
    if expected is None or expected == []:
        return None if _says_none(text) else "does not say that there is none"
    if isinstance(expected, bool):
        is_right = (
            _first_yes_or_no(tokenize(re.sub(_POLITE_NO, "", text, flags=re.IGNORECASE)))
            is expected
        )
        return None if is_right else f"does not say {_YES[0] if expected else _NO[0]}"
    cells = answer_cells(expected)
    read = _rounding_tokenizer(cells)
    words = read(_LIST_MARK.sub("", text) if "\n" in text.strip() else text)
    if not isinstance(expected, list):
        return _scalar_problem(expected, words)
    rows = [_row_cells(item) for item in expected]
    if (count := _json_length(text)) is not None and count > len(rows):
        return f"lists {count} items, not {len(rows)}"
    is_set = all(len(row) == 1 for row in rows)
    if problem := _set_problem(cells, words, _JOINS) if is_set else _rows_problem(rows, words):
        return problem
    keys = [token_keys(cell) for cell in cells]
    extra = _extra_line(text, keys, len(rows), read) or (is_set and _extra_item(text, keys, read))
    return f"also gives {extra}" if extra else None


def _says_none(text: str) -> bool:
    """Return whether the text says that there is none, as against not knowing."""
    words = tokenize(re.sub(_POLITE_NO, "", text, flags=re.IGNORECASE))
    stated = text.strip() == "[]" or any(find_spans(word, words) for word in _NOTHING)
    return stated and not says_unknown(text)


def _scalar_problem(expected: Json, words: list[Token]) -> str | None:
    if isinstance(expected, int) and not any(_token_type(word) == "number" for word in words):
        words = _with_digits(words)
    if problem := _set_problem([expected], words, frozenset({"or"})):
        return problem
    if all(_is_one_of_many(spot, words) for spot in find_spans(expected, words)):
        return f"gives {brief(expected)} only as one number among others"
    return None


def _with_digits(words: list[Token]) -> list[Token]:
    """Return the tokens with spelt-out counts as numbers. "One" counts only as in "just one"."""
    counts = SMALL_NUMBERS | {"none": Decimal(0)}
    leads = (None, "only", "just", "exactly", "is", "has", "have", "found", ":")
    befores = [None, *(word.key for word in words)]
    return [
        Token(counts[str(word.key)], word.text)
        if word.key in counts and (word.key != "one" or before in leads)
        else word
        for before, word in zip(befores, words, strict=False)
    ]


def _is_one_of_many(spot: range, words: list[Token]) -> bool:
    """Return whether a number is in a run of three or more, or ends "between a and b"."""
    if len(spot) > 1 or _token_type(words[spot.start]) != "number":
        return False

    def is_in_run(word: Token) -> bool:
        return word.key in _JOINS or isinstance(word.key, Decimal)

    before = list(takewhile(is_in_run, reversed(words[max(spot.start - 9, 0) : spot.start])))
    run = [*before, *takewhile(is_in_run, words[spot.start : spot.start + 9])]
    numbers = len({word.key for word in run if isinstance(word.key, Decimal)})
    lead = spot.start - len(before) - 1
    is_range = lead >= 0 and words[lead].key == "between" and len(run) == 3
    return numbers > 2 or (numbers == 2 and is_range)


def answer_cells(expected: Json) -> list[Json]:
    """Return every value that an answer has to state."""
    items = expected if isinstance(expected, list) else [expected]
    return [cell for item in items for cell in _row_cells(item)]


def _rounding_tokenizer(cells: list[Json]) -> _Tokenizer:
    """Return a tokenizer that reads a rounded figure as the expected value that it stands for.

    Nobody writes out 5.666666667, so a long fraction may be rounded to two places or more.
    """
    exact = {key for cell in cells for key in token_keys(cell)}
    fractions = [cell for cell in cells if isinstance(cell, float) and math.isfinite(cell)]

    @cache
    def meant(token: Token) -> Token:
        if not isinstance(stated := token.key, Decimal) or stated in exact:
            return token
        half_unit = 0.5 * 10.0 ** min(int(stated.as_tuple().exponent), -2)
        for number in fractions:
            slack = min(half_unit, abs(number) / 20) if round(number, 4) != number else 0
            if math.isclose(float(stated), number, rel_tol=1e-11, abs_tol=slack):
                return token._replace(key=Decimal(repr(number)))
        return token

    return (lambda text: list(map(meant, tokenize(text)))) if fractions else tokenize


def _row_cells(item: Json) -> list[Json]:
    cells = item.values() if isinstance(item, dict) else item if isinstance(item, list) else [item]
    return [cell for cell in cells if cell is not None and token_keys(cell)]


def _json_length(text: str) -> int | None:
    try:
        value = decode(text)
    except ValueError:
        return None
    return len(value) if isinstance(value, list) else None


def _first_yes_or_no(words: list[Token]) -> bool | None:
    """Return the first yes or no in the text, or None."""
    said = [
        (p.start, -len(p), word in _YES) for word in _YES + _NO for p in find_spans(word, words)
    ]
    return min(said)[2] if said else None


def _set_problem(items: list[Json], words: list[Token], joins: frozenset[str]) -> str | None:
    """Return which items are missing, or which other item is listed beside them."""
    if all(type_name(item) == "number" for item in items):
        words = _without_units(words)
    found = [
        [s for s in spots if not _is_denied(s, words)] for spots in _spans_of_each(items, words)
    ]
    if absent := [item for item, spots in zip(items, found, strict=True) if not spots]:
        return f"does not state {', '.join(map(brief, absent[:5]))}"
    spots = [spot for spots in found for spot in spots]
    covered = {index for spot in spots for index in spot}
    for spot in spots:
        for edge, direction in ((spot[-1], 1), (spot[0], -1)):
            other = _adjacent_item(words, edge, direction, joins)
            if other is not None and other not in covered:
                return f"also gives {words[other].text}"
    return None


def _without_units(words: list[Token]) -> list[Token]:
    """Return the tokens without a shared unit, so that "$41 or $42" reads as "41 or 42".

    Two different units stay, since "$42 or €39" is no hedge.
    """
    currencies = {word.key for word in words if is_currency(word)}
    if len(currencies) == 1:
        words = [word for word in words if word.key not in currencies]
    units = {
        place
        for n in range(2, len(words) - 2)
        if words[n].key == "or" and words[n - 1].key == words[n + 2].key
        if _token_type(words[n - 2]) == _token_type(words[n + 1]) == "number"
        for place in (n - 1, n + 2)
    }
    return [word for place, word in enumerate(words) if place not in units]


def _is_denied(spot: range, words: list[Token]) -> bool:
    before = " ".join(word.text for word in words[max(spot.start - 4, 0) : spot.start])
    return _DENIAL.search(before) is not None


def _spans_of_each(items: list[Json], words: list[Token]) -> list[list[range]]:
    """Return `find_spans` for each item, by way of an index, since answers can be long."""
    starts: dict[object, list[int]] = {}
    for index, word in enumerate(words):
        starts.setdefault(word.key, []).append(index)

    def find(item: Json) -> Iterator[range]:
        keys = token_keys(item)
        for start in starts.get(keys[0], ()) if keys else ():
            window = words[start : start + 3 * len(keys)]  # with room for line breaks
            yield from (
                range(start, start + p.stop) for p in find_spans(item, window) if not p.start
            )

    return [list(find(item)) for item in items]


def _adjacent_item(words: list[Token], edge: int, step: int, joins: frozenset[str]) -> int | None:
    """Return the index of a lone token of the same type that is listed next to this one."""
    index = edge + step
    while 0 <= index < len(words) and words[index].key in joins:
        index += step
    if index == edge + step or not 0 <= index < len(words):
        return None
    if step > 0 and words[index - 1].key == "or":  # the other name may have several words
        while [_token_type(word) for word in words[index : index + 2]] == ["name", "name"]:
            index += 1
    other, beyond = words[index], words[index + step] if 0 <= index + step < len(words) else None
    if _token_type(other) is None or _token_type(other) != _token_type(words[edge]):
        return None
    if step > 0:  # "Oslo, Norway has…" goes on as a sentence; a list item ends
        return index if beyond is None or beyond.key in _JOINS | {".", "\n", "]"} else None
    opens_sentence = beyond is None or beyond.key in (".", "!", "?", "\n", *_GREETINGS)
    if beyond and beyond.text.istitle() and beyond.key in _PREPOSITIONS and "," in joins:
        return None  # "In Norway, Oslo and Bergen are…"
    return None if opens_sentence and _token_type(other) == "name" else index


def _token_type(token: Token) -> str | None:
    if isinstance(token.key, Decimal):
        return None if token.is_part else "number"
    if any(char.isdigit() for char in token.text):
        return "code"
    return "name" if token.text[:1].isupper() else None


def _rows_problem(rows: list[list[Json]], words: list[Token]) -> str | None:
    """Return the first row whose cells do not stand together, apart from other rows' cells."""
    words = [Token(word.key, word.text) for word in words]  # here "Jan 5" may be two cells
    stated = _cells_in_order([cell for row in rows for cell in row], words)
    unstated = Counter(_multiset(row) for row in rows if row)
    sizes, start = sorted({len(row) for row in rows if row}, reverse=True), 0
    while start < len(stated):
        runs = (stated[start : start + size] for size in sizes)
        run = next((run for run in runs if unstated[_multiset(run)] > 0), stated[start : start + 1])
        unstated[_multiset(run)] -= 1
        start += len(run)
    absent = next((row for row in rows if unstated[_multiset(row)] > 0), None)
    return None if absent is None else f"does not state the row {brief(absent)}"


def _cells_in_order(cells: list[Json], words: list[Token]) -> list[Json]:
    """Return the cells as the text gives them. Of two that overlap, the longer counts."""
    distinct = list({token_keys(cell): cell for cell in cells}.values())
    found = zip(distinct, _spans_of_each(distinct, words), strict=True)
    spots = [(spot, cell) for cell, spots in found for spot in spots]
    stated, end = [], 0
    for spot, cell in sorted(spots, key=lambda pair: (pair[0].start, -len(pair[0]))):
        if spot.start >= end:
            stated.append(cell)
            end = spot.stop
    return stated


def _multiset(cells: list[Json]) -> frozenset[object]:
    return frozenset(Counter(map(token_keys, cells)).items())


def _extra_line(text: str, cells: Sequence[TokenKeys], rows: int, read: _Tokenizer) -> str | None:
    """Return a line that is shaped like those of the expected items, and is one too many."""
    known = {key for cell in cells for key in cell}
    lines = [line for line in text.splitlines() if line.strip()]
    places = cache(lambda: _lines_by_key(lines, read))  # read once, however many blocks ask
    for (marked, shape), block in groupby(lines, lambda line: _line_shape(line, read)):
        words = {line: _content_keys(read(_LIST_MARK.sub("", line))) for line in block}
        items = {line: keys for line, keys in words.items() if _TOTAL_WORDS.isdisjoint(keys)}
        strangers = [line for line, keys in items.items() if not known.issuperset(keys)]
        if "9" in shape and len(strangers) == len(items):
            strangers = _unwanted_rows(items, known, places)
        # Bare lines of words may be a heading and a goodbye.
        if (marked or "9" in shape) and 0 < len(strangers) < len(items) > rows:
            return _LIST_MARK.sub("", strangers[0]).strip()
    return None


def _unwanted_rows(
    block: dict[str, list[_TokenKey]],
    known: set[_TokenKey],
    places: Callable[[], dict[_TokenKey, set[str]]],
) -> list[str]:
    """Return the lines with no expected item, in a block where every line adds figures.

    None is unwanted if the prose around the block picks out the expected items.
    """
    unwanted = [line for line, keys in block.items() if known.isdisjoint(keys)]
    if not (0 < len(unwanted) < len(block) and known <= set().union(*block.values())):
        return []
    return unwanted if any(places()[key] <= block.keys() for key in known) else []


def _lines_by_key(lines: list[str], read: _Tokenizer) -> dict[_TokenKey, set[str]]:
    found = defaultdict[_TokenKey, set[str]](set)
    for line in lines:
        for key in _content_keys(read(line)):
            found[key].add(line)
    return found


def _content_keys(words: list[Token]) -> list[_TokenKey]:
    return [word.key for word in words if word.text[0].isalnum() or word.text[-1].isdigit()]


def _line_shape(line: str, read: _Tokenizer) -> tuple[str, str]:
    """Return the line's bullet with its indent, and its run of words (a), figures (9) and marks."""
    mark = _LIST_MARK.match(line)
    bullet = re.sub(r"\d+", "1", mark[0]) if mark else "|" * line.startswith("|")
    sorts = (
        "9" if word.text[-1].isdigit() else "a" if word.text[0].isalnum() else word.text
        for word in read(_LIST_MARK.sub("", line))
    )
    return bullet, re.sub("a+", "a", "".join(sorts).rstrip(".,;"))


def _extra_item(text: str, items: Sequence[TokenKeys], read: _Tokenizer) -> str | None:
    """Return the unexpected item, where a sentence is only a list and holds all those expected."""
    longest, wanted = max(map(len, items)), set(items)
    for sentence in re.split(r"[:：\n]|[.!?。](?!\w)", text):
        parts = (part.strip() for part in re.split(r"[,;，；、]|\band\b", sentence))
        listed = {tuple(word.key for word in read(part)): part for part in parts if part}
        if len(items) < 2 or not all(item in listed for item in items):
            continue
        looks = {_item_style(listed[item]) for item in items}
        for keys, part in listed.items():
            is_alike = 0 < len(keys) <= longest + 1 and _item_style(part) in looks
            if (
                keys not in wanted
                and is_alike
                and not any(_FILLER_WORDS.fullmatch(str(k)) for k in keys)
            ):
                return part
    return None


def _item_style(part: str) -> tuple[bool, bool]:
    return part[0].isupper(), any(map(str.isdigit, part))


def unsupported_numbers(answer: str, sources: Iterable[str]) -> list[str]:
    """Return the figures in an answer that no source holds, even rounded or scaled."""
    stated = [
        (abs(token.key), token.text)
        for token in tokenize(answer)
        if isinstance(token.key, Decimal) and (abs(token.key) > _MAX_COUNT or token.key % 1)
    ]
    if not stated:
        return []
    known = {float(n) for source in sources for n in _numbers_in(source)}
    return [text for number, text in stated if not any(_rounds_to(n, number) for n in known)]


def _numbers_in(text: str) -> Iterator[str]:
    """Yield the text's numbers, with both readings of 1,234, since in JSON it is two."""
    for reading in (text, re.sub(r"(?<=\d),(?=\d{3})", "", text)):
        yield from re.findall(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?", reading)


def _rounds_to(source: float, stated: Decimal) -> bool:
    last_place = stated.normalize() if stated >= 10_000 else stated  # 52,000 is a rounded figure
    slack = 0.5000001 * 10 ** int(last_place.as_tuple().exponent) + float(stated) * 1e-9
    return any(abs(source * scale - float(stated)) <= slack for scale in _SCALES)
