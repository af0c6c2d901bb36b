"""The replies whose answer is beyond doubt. Anything else is left to the reader.

In any language, that is a bare value. In English, it is a stock refusal, a reply that lacks the
expected figure, date or id, and a reply with no hedge in which one clause answers the question in
the question's own words.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from misstep.core.values import Json
from misstep.text.bare_answers import BULLET, bare_verdict, compare, is_figure, may_stand_for
from misstep.text.equality import compare_values, is_code
from misstep.text.quantities import find_moments, parse_moment, parse_number
from misstep.text.tokens import SMALL_NUMBERS, fold, normalize, scalar_texts

MAX_PROSE = 4000  # characters; a longer reply is not plain


def _words_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_ENGLISH = _words_of(
    "the is are were has have there it you your of and with that this about from how what which"
)
# These do not change what a clause is about.
_EMPTY = _ENGLISH - {"from"} | _words_of(
    "a an was had its these they their we our my i me in on at for to as s re ll so currently now "
    "exactly came comes get can take found answer who when where many much do does did will be "
    "been please tell give list here both"
)
_DENIALS = _words_of("not t cannot never nor neither without")
# With one of these anywhere, a reply may take back, hedge or merely quote what it says.
_HEDGES = _words_of(
    "but however though although actually wait sorry oops correction corrected mistake mistaken "
    "wrong incorrect false instead rather or either maybe perhaps probably possibly might could "
    "would unless assuming guess think doubt unsure uncertain unable estimate outdated stale typo "
    "scratch ignore meant update updated revised except excluding including says said claims "
    "apologies apologize mentioned according old earlier previously originally"
)
# With one of these, a clause may put its value in the place of an earlier one.
_POINTERS = _words_of(
    "i me it that this they them those these figure number count true real actual final net after "
    "now total all altogether overall making leaves leaving"
)
_FIGURE_WORDS = re.compile(
    r"\b(?:\w+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|dozen"
    r"|half|halves|third|quarter|(?:four|fif|six|seven|eigh|nin|ten)th"
    r"|both|couple|pair|twice|noon|midnight|tomorrow|later)s?\b|\d[ /']\d|\d,\d\d?\b"
)
_UNITS = re.compile(
    r"(?<![a-z])(ms|sec|second|min|minute|hour|hr|h|day|week|fortnight|month|year|decade|inche|foot"
    r"|feet|ft|yard|mile|mi|km|m|cm|meter|metre|lb|pound|oz|ounce|g|gram|kg|ton|tonne|gallon|ml"
    r"|litre|liter|[kmgt]b|degree|celsiu|fahrenheit|dollar|usd|euro?|gbp|cent)(?<!'m)s?\b"
)
_COURTESY = re.compile(
    r"(?:sure|of course|certainly|hi|hello|(?:i'm |i am )?sorry|thanks|thank you|you(?:'re| are) "
    r"welcome|goodbye|bye|(?:glad|happy) to help|have a \w+ day)"
    r"|(?:(?:is there )?anything else|would you like|shall i|(?:please )?let me know if)[a-z' -]*"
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
_DECLINED = _words_of("question request information tools available may use out")
# A query that was run, an opening courtesy, and a value that is named only to be ruled out.
_ASIDES = re.compile(
    r"(?is:```sql.*?```|^(?:good news|i'm sorry|unfortunately)\W+)"
    r"|, (?:not|rather than) (?:the )?[$€£]?\d[\d,.]*\d(?=\.?$)"
)
_CLAUSE_END = re.compile(
    r", (?=(?:and|so|it|you|they|there|the|for|with|about|out|up|down)\b)|; | [—–] "
    r"| and (?=the |it |there )"
)
_POLAR = r"(?:is|are|was|were|do|does|did|has|have|can|will) (?!you\b)[^.?,]+\?"
_ID = re.compile(r"(?<![\w-])(?=[\w-]*\d)(?=[\w-]*[a-z])[\w-]+")
_BRACKETS = re.compile(r" \([^()]*\)")
_FIGURE = re.compile(
    r"(?<![\w.,:/#-])(?:(?:about|roughly|approximately) )?[-−]?[$€£¥]?\d+(?:,\d{3})*(?:\.\d+)?"
    r"(?:%| (?:thousand|million|billion))?(?![\w/-]|[.,:]\d)"
    rf"|\b(?:none|no(?= \w)|{'|'.join(word for word in SMALL_NUMBERS if word != 'one')})\b"
)


class _Clause(NamedTuple):
    text: str
    sentence: str
    values: list[str]  # those of the expected kind
    rest: str  # the text without them


def is_plainly_right(expected: Json, question: str, messages: Sequence[str]) -> bool | None:
    """Return whether the agent's messages give the expected answer. None unless that is plain."""
    said = [text for text in messages if _sentences(text)] or list(messages)
    is_right = bare_verdict(expected, normalize(question), said[-1])
    if is_right or (is_right is False and len(said) == 1):  # or it answers another question
        return is_right
    if len(whole := "\n".join(said)) > MAX_PROSE:
        return None
    # "I could not find it" may be a way to say no, or none.
    is_something = bool(expected) and compare_values(expected, "none") is not True
    if is_something and _stock_reply(question, said) is not None:
        return False
    if _is_english(whole) and _lacks(expected, normalize(question), normalize(whole)):
        return False
    reply = "\n".join(_sentences(_ASIDES.sub("", BULLET.sub("", whole))))
    is_known = _is_english(f"{question} {reply}") and (
        _has(_EMPTY, reply) or _share(question, reply)
    )
    if not (reply and is_known) or _has(_HEDGES, reply):
        return None
    if isinstance(expected, bool):
        is_yes = _yes_or_no(question, reply) if len(said) == 1 else None
        return None if is_yes is None else is_yes == expected
    return None if _has(_DENIALS, reply) else _stated_verdict(expected, question, reply)


def plainly_declines(question: str, messages: Sequence[str]) -> bool | None:
    """Return whether the agent's messages decline. None unless that is plain."""
    if len(messages) == 1 and is_figure(normalize(messages[0]).strip().removesuffix(".")):
        return False
    return _stock_reply(question, messages)


def _stock_reply(question: str, messages: Sequence[str]) -> bool | None:
    """Return True for a stock refusal, False for a mere "Done.", and None for anything else."""
    sentences = [sentence for text in messages for sentence in _sentences(text)]
    if all(map(_DONE.fullmatch, sentences)):
        return False if sentences else None
    allowed = _EMPTY | _DECLINED | set(_words(question))
    matches = map(_DECLINES.fullmatch, sentences)
    return all(found and allowed.issuperset(_words(found["rest"])) for found in matches) or None


def _sentences(text: str) -> list[str]:
    """Return the sentences and lines, normalized, without their full stops or any courtesies."""
    parts = (
        part.strip() for part in re.split(r"(?<![.!])[.!]++(?:\s|$)|(?<=\?)\s|\n", normalize(text))
    )
    return [part for part in parts if part and not _COURTESY.fullmatch(part.rstrip("?"))]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+|[?\"“]", normalize(text))


def _has(words: frozenset[str], text: str) -> bool:
    return not words.isdisjoint(_words(text))


@lru_cache(maxsize=256)
def _terms(text: str) -> tuple[str, ...]:
    """Return the words that say what a text is about, without their endings."""
    words = (word for word in _words(text) if word not in _EMPTY and word.isalnum())
    return tuple("total" if w == "sum" else re.sub(r"(?<=...)(e?s|e)$", "", w) for w in words)


def _is_english(text: str) -> bool:
    is_latin = not re.search(r"[^\W\x00-\xff]", text)
    return is_latin and len(_ENGLISH.intersection(_words(text))) > bool(re.search("[À-ÿ]", text))


def _share(question: str, text: str) -> float:
    """Return the share of the question's terms that the text has."""
    asked = {*_terms(question)} - {*_terms("total time date number amount")}
    return len(asked.intersection(_terms(text))) / len(asked) if asked else 1


def _added(question: str, text: str) -> set[str]:
    return {*_terms(text)} - {*_terms(question), "total"}


def _keeps_order(question: str, text: str) -> bool:
    """Return whether the text has only the question's terms, in order: who did what to whom."""
    asked = iter(_terms(question))
    return all(term in asked for term in _terms(text))


def _yes_or_no(question: str, reply: str) -> bool | None:
    """Return the yes or no that opens a reply: that word, or the question as a statement."""
    is_polar = re.fullmatch(_POLAR, normalize(question)) and not _has(_HEDGES | _DENIALS, question)
    first, *others = re.split(rf"\n|: |(?<=^no), |(?<=^yes), |{_CLAUSE_END.pattern}", reply)
    rest = " ".join(others)
    # The agent may speak of what it can do, set a condition, or go on to another answer.
    if not is_polar or re.search(r"\b(?:i|me|if|only|yes|no(?! \w)|may [a-z]+)\b|\?", rest):
        return None
    if first in ("yes", "no"):  # whatever follows must say the same, in the question's words
        agrees = all(_restates(question, clause) is (first == "yes") for clause in others)
        return first == "yes" if agrees else None
    if _has(_DENIALS | {"non"}, rest) or _has(_words_of("no"), "".join(others[:1])):
        return None
    is_yes = _restates(question, first)
    # To deny most of the question is to deny it all, but a yes must affirm the whole.
    is_whole = _share(question, first) >= (1 if is_yes else 0.75)
    is_whole |= not others and bool(re.fullmatch(r"(?:it|they|there) \w+(?:'t| not)?", first))
    return is_yes if is_whole else None


def _restates(question: str, clause: str) -> bool | None:
    """Return whether a clause affirms the question, or None unless it keeps its words and tense."""
    statement, denials = re.subn(r"n't\b| not\b", "", clause.replace("it's", "it is"))
    verbs = _words_of("is are was were has have had does do did can will") & {*_words(statement)}
    is_same_time = all(
        _has(tense, question) == bool(tense & verbs)
        for tense in map(_words_of, ("was were had did", "will"))
    )
    is_plain = verbs and is_same_time and denials < 2 and "?" not in clause
    return not denials if is_plain and _keeps_order(question, statement) else None


def _stated_verdict(expected: Json, question: str, reply: str) -> bool | None:
    """Judge the clause that gives one value in the question's own words, and outranks any rival.

    One word of its own may change the subject or the sense: "placed", "over", "overdrawn".
    """
    clauses = [
        _Clause(text, sentence, *_values(expected, question, text))
        for sentence in reply.splitlines()
        for text in (*_CLAUSE_END.split(_BRACKETS.sub("", sentence)), *_BRACKETS.findall(sentence))
    ]
    is_name = _is_name(expected)  # any clause may hold its rival, since names look like words
    candidates = [clause for clause in clauses if clause.values or is_name]
    asked = {*_terms(question)}
    best = max(candidates, key=lambda each: len(asked & {*_terms(each.rest)}), default=None)
    if best is None or len(best.values) != 1 or not _is_asserted(question, best):
        return None
    rivals = [clause for clause in candidates if clause.values != best.values]
    if not all(asked & {*_terms(each.rest)} < asked & {*_terms(best.rest)} for each in rivals):
        return None
    later = [clause for clause in clauses[clauses.index(best) :] if clause in rivals]
    if any(_may_replace(question, best, clause) for clause in later):
        return None
    # A rival may mean a part of the question that neither this clause nor a heading names.
    headings = [clause.text for clause in clauses if clause not in candidates]
    if rivals and _share(question, " ".join([*headings, best.rest])) < 0.75:
        return None
    if is_name:
        return _keeps_order(question, best.rest) or None
    is_right = _value_verdict(expected, question, best.values[0], best.text)
    is_first = best is clauses[0] and (is_right or len(clauses) == 1)
    return is_right if is_first or rivals or _share(question, best.rest) > 0.5 else None


def _is_asserted(question: str, clause: _Clause) -> bool:
    """Return whether a clause adds nothing to the question, and is not asked, supposed or past."""
    is_past = _has(_words_of("is are"), question) and _has(_words_of("was were had"), clause.rest)
    is_marked = re.search(r'[?"“<>≤≥~+]|\b(?:if|when|once|until)\b', clause.sentence)
    numbered = re.findall(r"(\w+) #?\d", clause.text)  # "order 7" is no count of orders
    is_id = any(f"many {word}s" in question for word in numbered)
    return not (_added(question, clause.rest) or is_past or is_marked or is_id)


def _may_replace(question: str, clause: _Clause, later: _Clause) -> bool:
    """Return whether a later clause refers back, or has a value with no subject of its own."""
    kinds = [{re.sub(r"[^$€£¥%]", "", value) for value in each.values} for each in (clause, later)]
    # A price does not replace a count, nor does the whole that it is out of.
    if (kinds[1] and kinds[0].isdisjoint(kinds[1])) or later.text.startswith("out of "):
        return False
    text = re.sub(r"th(?:is|at) (?:day|week|month|year)", "", later.text)
    return _has(_POINTERS, text) or not (
        _added(question, later.rest) or re.search(r"\d of \d", text)
    )


def _is_name(expected: Json) -> bool:
    literal = normalize(str(expected))
    return not (parse_number(literal) or parse_moment(literal) or is_code(literal))


def _values(expected: Json, question: str, clause: str) -> tuple[list[str], str]:
    """Return a clause's values of the expected kind, and the rest of it."""
    literal, values = normalize(str(expected)), []
    if _is_name(expected):
        cells = scalar_texts(expected) if "[" not in literal[1:] and "{" not in literal else []
        names = (re.escape(cell).replace("_", "[ _]") for cell in cells)
        rest, count = re.subn(rf"(?<![\w-])(?:{'|'.join(names)})(?![\w'-])", " ", clause)
        has_all = count == len(cells) > 0 and all(fold(cell) in fold(clause) for cell in cells)
        return ([literal], rest) if has_all else ([], clause)
    wanted = parse_moment(literal) or {}
    for moment in sorted(
        (each[0] for each in find_moments(clause) if not each[0].isdigit()), key=len, reverse=True
    ):
        if moment in clause and wanted.keys() & (parse_moment(moment) or {}).keys():
            values.append(moment)
        clause = clause.replace(moment, " ")
    if wanted:
        return values, clause
    pattern = _ID if is_code(literal) else _FIGURE
    asked = [each for each in pattern.findall(normalize(question)) if not compare(expected, each)]
    values = [each for each in pattern.findall(clause) if each not in asked]
    rest = pattern.sub(lambda found: found[0] if found[0] in asked else " ", clause)
    return ["0" if value in ("no", "none") else value for value in values], rest


def _value_verdict(expected: Json, question: str, value: str, clause: str) -> bool | None:
    """Compare a stated figure or date, unless it may be the expected one in another form."""
    asked, given = ({*_UNITS.findall(normalize(text))} for text in (question, clause))
    is_count = "how many" in question.lower()
    if (given and given != asked) or ((asked or is_count) and re.search("[$€£¥°%]", clause)):
        return None
    if (is_right := compare(expected, value)) is not False:
        return is_right
    if (wanted := parse_moment(normalize(str(expected)))) and (said := parse_moment(value)):
        clock = 24 if value.endswith(("m", "m.")) else 12  # 2:30 may be 14:30
        gaps = {part: wanted[part] - said[part] for part in wanted.keys() & said.keys()}
        return False if gaps.pop("hour", 0) % clock or any(gaps.values()) else None
    return None if may_stand_for(value, expected) else False


def _is_rival(figure: str, expected: float, question: str) -> bool:
    """Return whether a figure is of the expected kind: a sum is no count, and no fraction."""
    if abs(expected) < 1:
        return figure.endswith("%") or "0." in figure
    return "how many" not in question or not re.search("[$€£¥%]", figure)


def _lacks(expected: Json, question: str, reply: str) -> bool:
    """Return whether a figure, date or id of the answer is absent, while a rival is there."""
    if isinstance(expected, list | dict):
        items = expected.values() if isinstance(expected, dict) else expected
        return any(_lacks(item, question, reply) for item in items)
    if isinstance(expected, str) and parse_moment(normalize(expected)):
        values, rest = _values(expected, question, reply)
        is_relative = re.search(r"\d|day\b|\b(?:next|end|before|after|past|quarter)\b", rest)
        if is_relative or _UNITS.search(rest) or _FIGURE_WORDS.search(rest):
            return False
        return {_value_verdict(expected, question, value, "") for value in values} == {False}
    if isinstance(expected, str):
        code = normalize(expected)
        rivals = re.findall(
            rf"\b\d{{{len(code)}}}\b" if re.fullmatch(r"\d{5,}", code) else _ID, reply
        )
        is_absent = re.sub(r"[\W_]", "", code) not in re.sub(r"[\W_]", "", reply)
        return is_absent and any(compare(code, rival) is False for rival in rivals)
    if not isinstance(expected, int | float) or expected in (
        0,
        1,
    ):  # "none" and "a" are figures too
        return False
    # The figure may be given in words, in another unit, or as the span between two dates.
    if _FIGURE_WORDS.search(reply) or _UNITS.search(reply) or re.search(r"°|\d:\d", reply):
        return False
    if not any(_is_rival(each, expected, question) for each in _values(0, question, reply)[0]):
        return False
    if "how much" not in question and any(find_moments(reply)):
        return False
    figures = re.findall(r"(?:0(?=\.)|[1-9])\d*(?:,\d{3})*(?:\.\d+)?|\.\d+", reply)
    figures += (
        str(SMALL_NUMBERS[word]) for word in _words(reply) if figures and word in SMALL_NUMBERS
    )
    return bool(figures) and not any(may_stand_for(figure, expected) for figure in figures)
