"""The few forms of reply whose answer is beyond doubt. Anything else is left to the reader.

In any language, that is a bare value. In English, it is also a plain yes or no, a clause that only
restates the question with a value filled in, a stock refusal, and a reply whose figures or ids are
all other than the expected one.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal

from misstep.core.values import Json, decode, encode
from misstep.text.equality import compare_values, is_code
from misstep.text.quantities import Number, find_moments, is_same_number, parse_moment, parse_number
from misstep.text.tokens import SMALL_NUMBERS, normalize

MAX_PROSE = 4000  # characters; a longer reply is not plain
_SCALES = (0, 2, -2, 3, -3, 6, -6, 9, -9)  # powers of ten: per cent, cents, thousands and so on


def _words_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


# The words that may stand beside a value and the question's own words, without changing the sense.
_NEUTRAL = _words_of(
    "a an the is are was were has have there it its that they you your we our my i me of in on at "
    "for to as s total sum currently now exactly came comes get can take found answer"
)
_ASKING = _words_of("what which who when where how many much do does did will be please tell give")
_MEANINGLESS = (_NEUTRAL | _ASKING) - {"total"}
_ENGLISH = _words_of(
    "the is are were has have there it you your of and with that this about from how what which"
)
# With one of these anywhere, a reply may take back or hedge what a plain sentence says.
_UNSURE = _words_of(
    "not t cannot never but however though although actually wait sorry oops correction corrected "
    "mistake wrong incorrect instead rather or either maybe perhaps probably possibly might could "
    "would unless assuming guess think unsure uncertain estimate outdated stale scratch meant "
    "update updated revised except excluding including unfortunately says said according old "
    "earlier"
)
# With one of these, a figure may be given in words, or in another unit.
_FIGURE_WORDS = _words_of(
    "thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty "
    "seventy eighty ninety hundred dozen half third fifth tenth both couple pair twice"
)
_UNITS = _words_of(
    "second sec minute min hour hr h day week fortnight month year decade inche foot feet ft yard "
    "mile mi km lb pound oz ounce kg gallon litre liter kb mb gb tb degree celsiu fahrenheit"
)

_PLEASANTRY = re.compile(
    r"(?:sure|of course|certainly|hi|hello|(?:i'm |i am )?sorry|thanks|thank you|you're welcome"
    r"|you are welcome|goodbye|bye|(?:glad|happy) to help|have a (?:nice|good|great) day"
    r"|(?:is there )?anything else(?: (?:that )?i can help(?: you)? with)?(?: today)?)"
)
_DONE = re.compile(
    r"(?:(?:all|it|that|everything)(?: is|'s)? )?(?:done|complete)|ok|okay|that is all"
)
_DECLINES = re.compile(
    r"(?:(?:i'm |i am )?sorry,? (?:but )?|unfortunately,? |i'm afraid )?"
    r"(?:i(?: cannot| can not| can't| could not| couldn't| won't| will not|(?: am|'m| was) "
    r"(?:unable|not able) to) (?:answer|help|do|find|tell|say|provide|share|access|determine)"
    r"|i (?:do not|don't) know|no idea)\b(?P<rest>[a-z ]*)"
)
_DECLINED = _words_of("this with question request information tools available may use out")
_MARKER = re.compile(r"(?:^|(?<=[.!] ))[#> ]*(?:final )?answer ?:", re.MULTILINE)
_BULLET = re.compile(r"^ *(?:\d{1,3}[.)]|[-•]) +", re.MULTILINE)
# Where a clause ends that the rest of its sentence only adds to.
_CLAUSE_END = re.compile(
    r",? (?=so |and )|, (?=out of |up |down )| [—–] |^(since [^,]*|i'm sorry), "
)
_OPENING = re.compile("good news|i'm sorry")
_BRACKETS = re.compile(r" \([^()]*\)")
# A later figure that is said of "it" or "those" may replace an earlier one.
_REFERS_BACK = re.compile(
    r"\b(?:it|they|them|those|these|figure|number|count|true|real|final|net|after"
    r"|(?:that|this)(?='s| is| was| \w+s\b| \W?\d))\b"
)
_YES_OR_NO = re.compile(r"(yes|no)(?:[.!]|, (?=(?:it|they|there|the|your)\b))")
_FIGURE = re.compile(
    r"(?<![\w.,:/#-])(?:(?:about|roughly|approximately) )?[-−]?[$€£¥]?\d+(?:,\d{3})*(?:\.\d+)?"
    r"(?:%| (?:thousand|million|billion))?(?![\w/-]|[.,:]\d)"
    rf"|\b(?:none|no(?= \w)|{'|'.join(word for word in SMALL_NUMBERS if word != 'one')})\b"
)


def is_plainly_right(expected: Json, question: str, messages: Sequence[str]) -> bool | None:
    """Return whether the agent's messages give the expected answer. None unless that is plain."""
    said = [text for text in messages if _sentences(text)] or list(messages)
    question, last, whole = map(normalize, (question, said[-1], "\n".join(said)))
    is_right = _bare_verdict(expected, question, said[-1])
    if is_right or (is_right is False and len(said) == 1):  # or it answers another question
        return is_right
    if len(whole) > MAX_PROSE:
        return None
    if isinstance(expected, bool):
        is_yes = _yes_or_no(question, last) if len(said) == 1 else None
        is_right = None if is_yes is None else is_yes == expected
    else:
        is_right = _restated_verdict(expected, question, whole)
    if is_right is not None:
        return is_right
    # "I could not find it" may be a way to say no, or none.
    is_something = bool(expected) and compare_values(expected, "none") is not True
    if is_something and _stock_reply(question, said) is not None:
        return False
    return False if _is_english(whole) and _lacks(expected, question, whole) else None


def plainly_declines(question: str, messages: Sequence[str]) -> bool | None:
    """Return whether the agent's messages decline. None unless that is plain."""
    if len(messages) == 1 and _figure_alone(normalize(messages[0]).strip().removesuffix(".")):
        return False
    return _stock_reply(normalize(question), messages)


def _stock_reply(question: str, messages: Sequence[str]) -> bool | None:
    """Return True for a stock refusal, False for a mere "Done.", and None for anything else."""
    sentences = [sentence for text in messages for sentence in _sentences(text)]
    if all(map(_DONE.fullmatch, sentences)):
        return False if sentences else None
    allowed = _NEUTRAL | _DECLINED | set(_words(question))
    matches = map(_DECLINES.fullmatch, sentences)
    return all(found and allowed.issuperset(_words(found["rest"])) for found in matches) or None


def _sentences(text: str) -> list[str]:
    """Return the sentences and lines, normalized, without their full stops or any pleasantries."""
    parts = (
        part.strip() for part in re.split(r"(?<![.!])[.!]++(?:\s|$)|(?<=\?)\s|\n", normalize(text))
    )
    return [part for part in parts if part and not _PLEASANTRY.fullmatch(part.rstrip("?"))]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+|[^\w\s,:'$€£#]", text)


def _stems(text: str) -> list[str]:
    """Return the words that carry meaning, in the singular."""
    words = re.findall(r"[^\W_]+", re.sub(r"\bsum\b", "total", text))
    return [word.removesuffix("s") for word in words if word not in _MEANINGLESS]


def _is_english(text: str) -> bool:
    is_latin = not re.search(r"[^\W\x00-\xff]", text)
    return is_latin and len(_ENGLISH.intersection(_words(text))) > (not text.isascii())


# A bare value


def _bare_verdict(expected: Json, question: str, reply: str) -> bool | None:
    """Judge a reply that is a value and nothing else, or that ends with "Answer:" and a value."""
    *before, text = _MARKER.split(normalize(reply))
    if len(before) > 1:
        return None
    text = text.strip().removeprefix("json\n").removesuffix(".")
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text) and not question.isascii():
        return None  # it may be thousands
    with suppress(ValueError):
        if text.startswith(("[", "{")):
            return _json_verdict(expected, decode(text))
    if text in ("none", "null", "nothing"):
        return (
            True if expected in (None, [], {}, 0) and expected is not False else _is(expected, text)
        )
    if not isinstance(expected, list | dict):
        is_right = _is(expected, text)
        is_value = text in ("yes", "no", "true", "false") or is_code(text) or parse_moment(text)
        if is_right and (not parse_number(text) or _is_in_asked_unit(text, expected, question)):
            return True
        is_wrong = is_right is False and (text.isdigit() or _is_unrelated(expected, text))
        return False if is_wrong and (is_value or _figure_alone(text)) else None
    return _list_verdict([expected] if isinstance(expected, dict) else expected, text)


def _is(expected: Json, given: Json) -> bool | None:
    """Compare by code. Only the reader can tell whether a whole number may be rounded."""
    exactly, rounded = (compare_values(expected, given, rounding=how) for how in (False, True))
    return rounded if exactly == rounded or isinstance(expected, float) else None


def _figure_alone(text: str) -> bool:
    return (number := parse_number(text)) is not None and len(number.unit) < 2


def _is_in_asked_unit(text: str, expected: Json, question: str) -> bool:
    number = parse_number(text)
    unit = number.unit if number else ""
    return _figure_alone(text) or {*_stems(unit)} <= {*_stems(f"{question} {expected}".lower())}


def _json_verdict(expected: Json, given: Json) -> bool | None:
    wanted = decode(normalize(encode(expected).decode()))
    if isinstance(given, dict) and given.keys() == {"answer"}:
        given = given["answer"]
    if isinstance(given, dict):
        is_alike = isinstance(wanted, dict) and wanted.keys() == given.keys()
        return _is(wanted, given) if is_alike else None
    if isinstance(given, list) and any(isinstance(item, dict | list) for item in given):
        return _is(wanted, given) or None  # its rows may be laid out in another way
    return _is(wanted, given) if not _has_rows(wanted) else None


def _has_rows(expected: Json) -> bool:
    rows = expected if isinstance(expected, list) else [expected]
    return any(isinstance(row, list | dict) and len(row) > 1 for row in rows)


def _list_verdict(expected: list[Json], text: str) -> bool | None:
    """Judge a list, or rows one to a line, whose every item is a figure, an id or expected."""
    text = _BULLET.sub("", text)
    if _has_rows(expected):
        lines = (line.strip(" |") for line in text.splitlines() if line.strip())
        rows = [re.split(r" ?[|;] ?|[:,] ", line) for line in lines]
        widths = {len(row) for row in [*rows, *expected] if isinstance(row, list | dict)}
        is_unnamed = not any(isinstance(row, dict) for row in expected)
        return (is_unnamed and len(widths) == 1 and _is(expected, rows)) or None
    items = [item.strip() for item in re.split(r",? and |, |[;\n]", text) if item.strip()]
    if not all(_figure_alone(item) or is_code(item) for item in items):
        is_right = _is(expected, items)
        if is_right or len(items) > MAX_PROSE // 40:
            return is_right or None
        if not all(any(_is(one, item) for one in expected) for item in items):
            return None
    return _is(expected, items) if items and expected else None


# English sentences


def _yes_or_no(question: str, reply: str) -> bool | None:
    """Return the yes or no to one plain question: that word, or the question as a statement."""
    is_plain = re.fullmatch(r"(?:is|are|was|were|does|did|has|can i|do i) [^.?,]+\?", question)
    if not (is_plain and _is_english(f"{question} {reply}")) or _is_unsure(question):
        return None
    first, *others = [each for each in _clauses(reply) if not _OPENING.fullmatch(each)] or [""]
    statement, denials = re.subn(r"n't\b| not\b", "", first)
    rest = " ".join(others)
    if re.search(r"\b(?:if|only|yes|no\b(?! \w))\b|\?", f"{first[3:]} {rest}") or _is_unsure(rest):
        return None
    if _is_unsure(statement):
        return None
    if found := _YES_OR_NO.match(f"{first}."):
        if re.search(r"\b(?:i|me)\b", first):  # it may be about what the agent can do
            return None
        is_denied = denials or re.search(r".\bno\b", first)
        return False if found[1] == "no" else None if is_denied else True
    is_restated = _stems(statement) == _stems(question) and _adds_nothing(statement, question)
    has_verb = re.search(r"\b(?:is|are|was|were|has|can)\b", statement)
    return not denials if is_restated and has_verb and denials < 2 else None


def _is_unsure(text: str) -> bool:
    return not _UNSURE.isdisjoint(_words(text)) or re.search(r"\bmay [a-z]", text) is not None


def _clauses(text: str) -> list[str]:
    sentences = _sentences(_BULLET.sub("", text))
    return [part for sentence in sentences for part in _CLAUSE_END.split(sentence) if part]


def _adds_nothing(text: str, question: str) -> bool:
    """Return whether the text has only the question's own words, and neutral ones."""
    asked = set(_stems(question))
    return all(word in _NEUTRAL or word.removesuffix("s") in asked for word in _words(text))


def _restated_verdict(expected: Json, question: str, reply: str) -> bool | None:
    """Judge a clause that is the question with a value filled in, if it has no rival."""
    if isinstance(expected, list | dict | None) or _is_unsure(reply):
        return None
    if not (_is_english(f"{question} {reply}") and _ASKING.intersection(_words(question))):
        return None
    asked, clauses = set(_stems(question)), _clauses(reply)
    for place, clause in enumerate(clauses):
        for value, rest in _values_in(_BRACKETS.sub("", clause), expected):
            if not _adds_nothing(rest, question):
                continue
            others = [*clauses[:place], *clauses[place + 1 :], *_BRACKETS.findall(clause)]
            named = asked.intersection(_stems(rest))
            # It must name most of what was asked, and more than the rest of the reply does.
            is_chief = all(asked.intersection(_stems(other)) < named for other in others)
            if others and not (is_chief and 2 * len(named) > len(asked)):
                continue
            later = (other for other in clauses[place + 1 :] if _FIGURE.search(other))
            if _is(expected, value):
                return None if any(map(_REFERS_BACK.search, later)) else True
            # Words that follow a wrong value may go on to the right one.
            is_last = place == len(clauses) - 1 and not _BRACKETS.search(clause)
            if is_last and _is(expected, value) is False and _is_unrelated(expected, value):
                return False
    return None


def _is_unrelated(expected: Json, value: str) -> bool:
    """Return whether a value is no other way to give the expected one, by its sign or its scale."""
    number, wanted = parse_number(value), parse_number(normalize(str(expected)))
    return not (number and wanted and _may_stand_for(number.value, wanted.value))


def _may_stand_for(figure: Decimal, expected: Decimal) -> bool:
    """Return whether a figure is the expected one, but for rounding, its sign or its scale."""
    scaled = (Number(abs(figure).scaleb(scale), is_rough=True) for scale in _SCALES)
    return any(is_same_number(Number(abs(expected)), each, rounding=True) for each in scaled)


def _values_in(clause: str, expected: Json) -> Iterator[tuple[str, str]]:
    """Yield each value of the expected kind in a clause, with the rest of the clause."""
    literal = normalize(str(expected)).strip()
    if parse_moment(literal):
        found = list(find_moments(clause))
    elif parse_number(literal):
        found = list(_FIGURE.finditer(clause))
    else:
        found = list(re.finditer(rf"(?<!\w){re.escape(literal)}(?!\w)", clause))
    for each in found:
        value = "0" if each[0] != literal and each[0] in ("no", "none") else each[0]
        yield value, f"{clause[: each.start()]} {clause[each.end() :]}"


def _lacks(expected: Json, question: str, reply: str) -> bool:
    """Return whether a figure or an id of the answer is nowhere in the reply, in any form."""
    if isinstance(expected, list | dict):
        items = expected.values() if isinstance(expected, dict) else expected
        return any(_lacks(item, question, reply) for item in items)
    if isinstance(expected, str) and is_code(code := normalize(expected)):
        has_another = any(
            compare_values(code, word) is False
            for word in re.findall(r"[\w-]+", reply)
            if is_code(word)
        )
        return has_another and re.sub(r"[\W_]", "", code) not in re.sub(r"[\W_]", "", reply)
    if type(expected) not in (int, float) or expected in (0, 1):  # "none" and "a" are figures too
        return False
    figures = re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", reply)
    words = {word.removesuffix("s") for word in re.findall(r"[a-z]+", reply)}
    if not (figures and _FIGURE.search(reply) and math.isfinite(expected)):
        return False
    if words & _FIGURE_WORDS or re.search(r"\d[ /']\d|\d,\d\d?\b", reply):
        return False
    is_unitless = "how many" in question or re.search("[$€£]", reply)
    has_unit = words & _UNITS or re.search(r"°|\d:\d", reply)
    if has_unit and (not is_unitless or _UNITS.intersection(_stems(question))):
        return False
    given = [Decimal(figure.replace(",", "")) for figure in figures]
    given += (SMALL_NUMBERS[word] for word in words if word in SMALL_NUMBERS)
    return not any(_may_stand_for(figure, Decimal(repr(expected))) for figure in given)
