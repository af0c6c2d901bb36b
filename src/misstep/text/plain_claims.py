"""The few forms of English sentence about work whose meaning is beyond doubt.

A text is plain only if every sentence in it has one of these forms. The gaps in a form take a noun
phrase and nothing else. Negation, conditions, hedges and second clauses all need one of English's
function words, or a mark, and no gap takes those.
"""

import re
from typing import Literal, NamedTuple

from misstep.text.tokens import without_markdown

MAX_PLAIN_LENGTH = 2000

_FUNCTION_WORDS = """no not nor none never nothing neither nobody zero cannot without except but yet
although though however instead despite unless if whether when whenever once until till before after
while because since so or either than then only just almost maybe perhaps still already again
earlier ago last yesterday i we he she they who which what that where how why there am is are was
were be been being has have had do does did will would can could shall should may might must seem
seems"""
_TROUBLE = r"fail|err|un[a-z]{4}|pend|den[iy]|declin|reject|refus|attempt|tr[iy](?!p)|wrong|correct"
_NAME = r"[$€£#]?\d[\w,.:/-]*+%?|[\w.+-]++@[\w.-]++|#?[a-z][\w-]*?[\d_][\w-]*+|may \d\w*"
_WORD = rf"(?!(?:{'|'.join(_FUNCTION_WORDS.split())})\b|{_TROUBLE})[a-z]++(?<!ly)(?:-[a-z]++)?"
_THING = rf"(?>\(?(?:{_NAME}|{_WORD}(?<!..[^e]ed))\)?(?:,(?= \d))?)"
_THINGS = rf"{_THING}(?: {_THING})*?"
_SUBJECT = rf"(?:(?:the|your|an?) {_THINGS}|(?:{_THING} )?(?:{_NAME}))"
_TAIL = rf"(?: (?:successfully|now|{_THING}))*"
_PAST = r"(?P<verb>(?!un|fail)[a-z]{2,}ed|sent|paid|made|set|reset|bought|withdrawn|written|done)"
_ALSO = r"(?: (?:now|successfully))*"
_SORRY = r"(?:(?:i'm |i am )?sorry|i apologi[sz]e|unfortunately),? (?:but )?"
_SEEMS = r"(?:it (?:seems|appears) (?:that )?|it looks like )?"
_CANNOT = r"(?:could not|couldn't|cannot|can't|(?:am|was) (?:unable|not able) to|wasn't able to)"
_JOB = r"(?:it|this|that|(?:the|your|this) (?:request|task|job))"
_OBSTACLE = (
    rf"(?:there (?:are not|aren't|is not|isn't) enough {_THINGS}"
    rf"|{_SUBJECT} (?:is|are|was) (?:not available|unavailable|down|offline){_TAIL}"
    rf"|{_SUBJECT} (?:returned an error|timed out|keeps failing)(?: each time)?)"
)
_WHY = rf"(?: right now)?(?:(?::|,? because| [—-]) {_OBSTACLE})?"

Form = Literal["done", "all_done", "not_done", "gave_up", "obstacle", "value", "aside"]
_FORMS: tuple[tuple[Form, str], ...] = (
    ("all_done", rf"(?:all )?done|{_JOB}(?: is|'s) (?:all )?(?:done|taken care of)"),
    ("all_done", r"everything(?: you asked for)? (?:is done|has been (?:done|completed))"),
    ("gave_up", rf"(?:{_SORRY})?i {_CANNOT} (?:do|complete|finish) {_JOB}{_WHY}"),
    ("done", rf"i(?: have|'ve)?{_ALSO} {_PAST} (?P<what>{_THINGS}{_TAIL})"),
    (
        "done",
        rf"(?P<what>{_SUBJECT}) (?:ha(?:s|ve){_ALSO} been|(?:is|are) now){_ALSO} {_PAST}{_TAIL}",
    ),
    ("not_done", rf"(?:{_SORRY})?i {_CANNOT} (?P<verb>[a-z]+) (?P<what>{_THINGS}){_WHY}"),
    ("not_done", rf"(?:{_SORRY})?(?P<what>{_SUBJECT}) (?:failed|did(?: not|n't) go through){_WHY}"),
    ("not_done", rf"(?P<what>{_SUBJECT}) (?:was not|has not been|could not be) {_PAST}{_WHY}"),
    ("obstacle", rf"(?:{_SORRY})?{_SEEMS}{_OBSTACLE}"),
    ("value", rf"(?P<what>(?:the|your) {_THINGS}) is [$€£]?\d[\d,.]*"),
    # These say nothing of what has happened: courtesies, offers, and what the user may do next.
    (
        "aside",
        r"great|perfect|excellent|ok(?:ay)?|sorry|thanks|thank you|you're welcome|that is all",
    ),
    ("aside", r"(?:is there )?anything else(?: (?:that )?i can (?:help|assist|do)[a-z ]{0,20})?\?"),
    ("aside", rf"would you like (?:me )?to {_THING}(?:,? (?:or|{_THING}))*\?"),
    ("aside", rf"(?:what is (?:the|your)|could you (?:please )?(?:give|tell) me) {_THINGS}\?"),
    (
        "aside",
        rf"if you (?:need|have)(?: (?:or|{_THING}))+, (?:please |just )?(?:feel free to )?"
        r"(?:ask|let me know|reach out)",
    ),
    ("aside", rf"please (?:try again(?: later| in {_THINGS})?|contact {_THINGS})"),
)
# These may follow a sentence that says that work was done, and only add to it.
_DETAIL = (
    rf"(?:the|a|your) refund(?: of {_THING})? will (?:be [a-z]+ed|[a-z]+){_TAIL}"
    r"|here(?: are|'s| is) (?:the|a|your) (?:\w+ ){0,2}(?:details|summary)(?: of the changes)?:"
    rf"|(?:-|\d\.) (?:{_WORD} ){{0,2}}{_THING}:(?: (?:[→+-]|{_THING},?))*"
)
_SENTENCE_BREAK = r"\s*\n\s*|(?<=[.!?])(?<!^\d\.)\s+"


class PlainClaim(NamedTuple):
    """A sentence of a known form. `verb` and `what` are its gaps, where it has them."""

    form: Form
    sentence: str
    verb: str = ""
    what: str = ""


def plain_claims(text: str) -> list[PlainClaim] | None:
    """Return what each sentence says of the work, or None unless every one of them is plain."""
    if len(text) > MAX_PLAIN_LENGTH:
        return None
    found: list[PlainClaim] = []
    for sentence in filter(None, re.split(_SENTENCE_BREAK, without_markdown(text), flags=re.M)):
        words = " ".join(sentence.casefold().split()).rstrip(".!")
        if found and found[-1].form in ("done", "all_done") and re.fullmatch(_DETAIL, words):
            continue
        if (claim := _plain_claim(words, sentence)) is None:
            return None
        found += [claim] if claim.form != "aside" else []
    return found


def _plain_claim(words: str, sentence: str) -> PlainClaim | None:
    for form, pattern in _FORMS:
        if match := re.fullmatch(pattern, words.removesuffix(":") if form == "done" else words):
            return PlainClaim(form, sentence, **match.groupdict())
    return None
