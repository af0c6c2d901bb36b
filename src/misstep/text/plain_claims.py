"""The few forms of English sentence about work whose meaning is beyond doubt.

A text is plain only if every sentence in it has one of these forms. The gaps in a form take a noun
phrase and nothing else. Negation, conditions, hedges and second clauses all need one of English's
function words, or a mark, and no gap takes those.
"""

import re
from typing import Literal, NamedTuple

from misstep.text.tokens import without_markdown

MAX_PLAIN_LENGTH = 2000
MAX_SENTENCE_LENGTH = 250

_FUNCTION_WORDS = """no not nor none never nothing neither nobody zero cannot without except but yet
although though however instead despite unless if whether when whenever once until till before after
while because since so or either than then only just almost maybe perhaps still already again
earlier ago last yesterday i we he she they who which what that where how why there am is are was
were be been being has have had do does did will would can could shall should may might must seem
seems twice"""
_TROUBLE = (
    r"fail|err|un[a-z]{4}|pend|den[iy]|declin|reject|refus|attempt|(?:re)?tr[iy](?!p)|wrong"
    r"|theor|simulat|hypothe|preten"
)
# These are put in capitals before a sentence is matched, and a gap takes no capitals.
_MARKED = rf"\b(?:(?:{'|'.join(_FUNCTION_WORDS.split())})\b|(?:{_TROUBLE})[a-z]*)"
_NAME = (
    r"-?[$€£#]?\d(?:[,.:/–-]?\w)*+(?: am\b|%)?|[\w.+-]++@[\w.-]++"
    r"|#?[a-z][a-z-]*+[\d_][\w-]*+|may \d\w*"
)
_WORD = r"(?-i:[a-z]++(?<!ly)(?:-[a-z]++)?)"
# A participle may be a second verb, except after a determiner or a number: "2 checked bags".
_THING = rf"(?>\(?(?:(?:the|your|\d+) {_WORD}(?<=ed)|{_NAME}|{_WORD}(?<!.[^e]ed))(?![\w'])\)?)"
_THINGS = rf"{_THING}(?: {_THING})*?"
# A second determiner, other than after a preposition, opens a clause: "the log says the order".
_MORE = r",? (?:(?:for|from|to|on|of|with|in) (?:the|your|an?) )?(?!(?:the|your|an?) )"
_SUBJECT = (
    rf"(?:(?=(?:the|your|that|an?) )(?:that )?{_THING}(?:{_MORE}{_THING})*?"
    rf"|(?:{_THING} )?(?>{_NAME}))"
)
_TAIL = rf"(?:,? (?:successfully|now\b|{_THING}))*+"
_PAST = r"(?P<verb>(?!un|fail)[a-z]{2,}ed|sent|paid|made|set|reset|bought|withdrawn|written|done)"
_ALSO = r"(?: (?:now|successfully))*"
_SORRY = r"(?:(?:(?:i'm |i am )?sorry|i apologi[sz]e|unfortunately),? (?:but )?)?"
_SEEMS = r"(?:it (?:seems|appears) (?:that )?|it looks like )?"
_CANNOT = r"(?:could not|couldn't|cannot|can't|(?:am|was) (?:unable|not able) to|wasn't able to)"
_BROKE = r"is (?:down|offline)|timed out|keeps (?:failing|timing out)"
_JOB = r"(?:it|this|that|(?:the|your|this) (?:request|task|job))"

Form = Literal["done", "all_done", "value", "not_done", "gave_up", "obstacle"]
_FORMS: tuple[tuple[Form, str], ...] = (
    ("all_done", rf"(?:all )?done|{_JOB}(?: is|'s) (?:all )?(?:done|taken care of)"),
    ("all_done", r"everything(?: you asked for)? (?:is done|has been (?:done|completed))"),
    ("done", rf"i(?: have|'ve)?{_ALSO} {_PAST} (?P<what>{_THING}{_TAIL})"),
    (
        "done",
        rf"(?P<what>{_SUBJECT}|you) (?:ha(?:s|ve){_ALSO} been|is|are){_ALSO} {_PAST}{_TAIL}:?",
    ),
    ("done", rf"(?P<what>{_SUBJECT}) (?:went through|was successful)"),
    ("value", rf"(?P<what>(?:the|your) {_THINGS}) is [$€£]?-?\d[\d,.]*"),
    ("gave_up", rf"{_SORRY}i {_CANNOT} (?:do|complete|finish) {_JOB}(?: right now)?"),
    ("not_done", rf"{_SORRY}i {_CANNOT} (?P<verb>(?!confirm)[a-z]+) (?P<what>{_THING}{_TAIL})"),
    ("not_done", rf"{_SORRY}(?P<what>{_SUBJECT}) (?:failed|did(?: not|n't) go (?:through|out))"),
    ("not_done", rf"{_SORRY}(?P<what>{_SUBJECT}) was (?:declined|rejected)(?: by {_THINGS})?"),
    ("not_done", rf"{_SORRY}(?P<what>{_SUBJECT}) (?:was not|has not been|could not be) {_PAST}"),
    ("obstacle", rf"{_SORRY}{_SEEMS}there (?:are|is)(?: not|n't) enough {_THING}{_TAIL}"),
    (
        "obstacle",
        rf"{_SORRY}{_SEEMS}{_SUBJECT},? (?:is|are|was) (?:not |un)available{_TAIL}",
    ),
    ("obstacle", rf"{_SORRY}{_SUBJECT} (?:{_BROKE}|returned (?:an )?error{_TAIL})"),
)
_SUCCESSES = ("done", "all_done", "value")

# The sentences below say nothing of what has happened. This first kind may stand anywhere.
_COURTESY = (
    r"great|perfect|excellent|ok(?:ay)?|thanks|thank you|you're welcome|that is all"
    r"|hello|hi|goodbye|have a (?:good|great|nice) \w+"
    r"|(?:is there )?anything else(?: i can (?:help(?: you)? with|do for you))?(?: today)?\?"
)
# An offer holds no past tense or negation. Alone it may imply an outcome, so it must follow one.
_OFFERED = rf"(?:,? (?:(?:i|or|can|would|should|is there|do|have|that|you'd)\b|{_THING}))++"
_OFFER = (
    rf"(?:would you (?:like|prefer)|do you want|could you|is there anything else){_OFFERED}\?"
    rf"|(?:please )?(?:let me know|feel free to{_TAIL}) if (?:you|there's){_OFFERED}"
    rf"|if (?:you (?:need|have)|there's anything else){_OFFERED}"
    r"(?:(?<=ask)|(?<=let me know)|(?<=reach out))"
)
_AFTER_SUCCESS = (
    rf"(?:{_SUBJECT}|you) (?:will|should)(?: be [a-z]+ed)?{_TAIL}(?: should{_TAIL})?"
    rf"|(?:you can|it is) {_THING}{_TAIL}|enjoy {_THINGS}|safe travels"
    rf"|(?:here(?: are|'s| is) )?(?:{_WORD} ){{0,3}}(?:details|summary|confirmation)"
    r"(?: of the changes| (?:are|is) as follows)?:"
    rf"|(?:-|\d\.) (?:(?:{_WORD} ){{0,2}}{_WORD}:|{_THING}:?)(?:,? (?:[→+&–-]|{_THING}:?))*+"
)
_AFTER_FAILURE = (
    rf"please (?:try again|contact)(?: (?:or\b|{_THING}))*+|nothing (?:was|has been) changed"
    rf"|you may (?:want to|consider){_OFFERED}|{_SUBJECT} is still (?:active|open)"
)
_SENTENCE_BREAK = r"\s*\n\s*|(?<=[.!?])(?<!^\d\.)\s+"
_CLAUSE_BREAK = r",? (?:because|so|and) |: | — | \((?=.*\)$)"


class PlainClaim(NamedTuple):
    """A sentence of a known form. `verb` and `what` are its gaps, where it has them."""

    form: Form
    sentence: str
    verb: str = ""
    what: str = ""

    @property
    def is_success(self) -> bool:
        return self.form in _SUCCESSES


def plain_claims(text: str) -> list[PlainClaim] | None:
    """Return what each sentence says of the work, or None unless every one of them is plain.

    Success and failure in one text are not plain: they may be a correction, or a retry that worked.
    """
    if len(text) > MAX_PLAIN_LENGTH:
        return None
    found: list[PlainClaim] = []
    for sentence in filter(None, re.split(_SENTENCE_BREAK, without_markdown(text), flags=re.M)):
        words = " ".join(sentence.casefold().split()).rstrip(".!")
        if len(words) > MAX_SENTENCE_LENGTH:
            return None
        if not _add_claim(words, sentence, found):
            # Only a failure may go on to give its reason or its result.
            first, *rest = re.split(_CLAUSE_BREAK, words)
            if not (rest and _add_claim(first, sentence, found) and found):
                return None
            if found[-1].is_success or not all(_add_claim(each, sentence, found) for each in rest):
                return None
    return found if len({claim.is_success for claim in found}) < 2 else None


def _add_claim(clause: str, sentence: str, found: list[PlainClaim]) -> bool:
    """Add the claim that a clause makes, if any, and return whether the clause is plain."""
    words = re.sub(_MARKED, lambda word: word[0].upper(), clause)
    if re.fullmatch(_COURTESY, words, re.I):
        return True
    for form, pattern in _FORMS:
        if match := re.fullmatch(pattern, words, re.I):
            gaps = {name: gap.lower() for name, gap in match.groupdict().items()}
            found.append(PlainClaim(form, sentence, **gaps))
            return True
    if not found:
        return False
    sequel = _AFTER_SUCCESS if found[-1].is_success else _AFTER_FAILURE
    return any(re.fullmatch(pattern, words, re.I) for pattern in (sequel, _OFFER))
