"""What each clause of an English message says of the work, where that is beyond doubt.

A clause with one negative word tells of failure, and one with none may tell of success. A word of
doubt anywhere but in an offer, or a clause of no known English shape, leaves it all to the reader.
"""

import re
from typing import Literal, NamedTuple

from misstep.text.tokens import SMALL_NUMBERS, without_markdown

MAX_PLAIN_LENGTH = 2000
MAX_SENTENCE_LENGTH = 250


def _any_of(words: str) -> str:
    return rf"\b(?:{'|'.join(words.split())})\b"


_TROUBLE = _any_of(r"""fail\w* error\w* problems? trouble issues (?:an|any).issue declined denied
    rejected refused went.wrong offline (?<=is.)down tim\w+.out unavailable insufficient
    not.(?:have.)?(?:available|enough|sufficient)""")
_NEGATIVE = rf"{_TROUBLE}|{_any_of('no not never nothing none')}"
# Conditions, hedges, contrasts, corrections, reversals, other times, and other people's words.
_DOUBT = _any_of(r"""if whether unless when\w* once until before after may(?!\s\d) might maybe
    seems? perhaps (?!short|direct|accord|current|temporar|immediat|automat|ju|month|supp?ly)\w+ly
    doubt think believe hoped wish sure know tell almost just only theory but yet \w*though however
    instead despite except without nobody neither nor zero still remains? active open pending queued
    un(?!lock|subscri|it|avail|chang)[a-z]{4,} \w*wait\w* stuck test draft sample template status
    correction mistake (?<!went.)wrong false oops ignore disregard scratch lied? jok\w+ kidding
    rever[st]\w* rolled back(?!\sto\syour) simulat\w* pretend\w* imagine result outcome worry needed
    necessary already again twice earlier ago last yesterday first(?!.class) second
    retr[yi](?!ev)\w* tr(?:y|ied|ying) attempt\w* says? said claims""")
_PAST = r"\b(?:[a-z]+[a-df-z]ed|sent|paid|made|(?:re)?set|bought|withdrawn|written|done|complete)\b"
_NEW_PAST = rf"(?<!the )(?<!your )(?<!\d )(?<!be ){_PAST}(?! by)"  # not "the paid fee", "be sent"
_COURTESY = _any_of(r"""great perfect excellent ok okay thanks thank.you you.are.welcome hi hello
    goodbye have.a.\w+.day safe.travels that.is.all anything.else[\w\s]*""")
_THANKS = r"(?:thanks?|(?:i am (?:so )?)?sorry|apologies|i apologi[sz]e|good news)\b[^,:;]*"
_REGRET = r"(?:i am )?(?:sorry|afraid)|i apologi[sz]e|unfortunately|it (?:seems|looks like)"
_OFFER = (
    r"(?:(?:would|do|could) you|(?:shall|should|can) i|want|is there anything)\b.*\?"
    r"|(?:(?:if|when) (?:you|s?he|they|there)\b.*, (?:please|ask|i can)|(?:if .*|when .*|please )?"
    r"(?:let me know|tell me|feel free to|reach out))\b.*"
)
_REASSURANCE = r"no problem|no (?:further )?action is (?:needed|required)|(?:with )?no errors"
_ADVICE = r"(?:please|you (?:may|can|could)) (?:try|contact|call|consider|want to)\b.*"
_UNCHANGED = r"nothing (?:was|has|has been) \w+ed|(?:\S+ ){1,3}is still (?:active|open|due|un\w+)"
_SENTENCE_BREAK = r"\s*\n\s*|(?<=[.!?])(?<!^\d\.)(?<!  \d\.)\s+"
_CLAUSE_BREAK = (
    r",? (?:because|so|and) |[;:] | — | \((?=[^)]* [^)]* [^)]*\)$)|, (?=the |your |it? )"
)

Form = Literal["done", "all_done", "value", "aside", "not_done", "gave_up", "obstacle", "setback"]
_JOB = r"(?:it|this|that|everything(?: you asked for)?|(?:the|your|this) (?:request|task|job))"
_MET = r"(?:(?:is|are|was|does|keeps|returned|encountered|hit) (?:an? )?|(?=tim|went|errored))"
_FIGURE = rf"(?:[$€£]?-?\d|{_any_of(' '.join(SMALL_NUMBERS))})"
_SUCCESSES: tuple[tuple[Form, str], ...] = (
    ("all_done", rf"(?:{_JOB} (?:is|has been) )?(?:all )?(?:done|completed|taken care of)"),
    ("all_done", r"you are all set(?P<rest> for .*)?"),
    ("done", rf"(?:i|we) (?:have )?(?P<verb>{_PAST})(?P<what> .+)"),
    ("done", rf"(?P<what>.+?) (?:ha(?:s|ve) been|is|(?<!s )are|was) (?P<verb>{_PAST})(?P<rest>.*)"),
    ("done", r"(?P<what>.+) (?:went through|succeeded|was successful)"),
    ("done", rf"(?P<what>(?:\S+ ){{0,2}})(?P<verb>{_PAST})(?P<rest> (?:for|to) \S+)?"),
    ("value", rf"(?!it )(?P<what>.+?) (?:is|are|have) {_FIGURE}(?P<rest>.*)"),
)
_FAILURES: tuple[tuple[Form, str], ...] = (
    ("gave_up", rf"i \w+ not (?:do|complete|finish) {_JOB}"),
    (
        "not_done",
        r"(?:i \w+ not|no luck) (?:able to )?(?P<verb>(?!confirm|verif|be\b)\w+)(?P<what> .+)",
    ),
    (
        "not_done",
        r"(?P<what>.+) (?:failed|did not (?:work|go through|go out)|was declined)",
    ),
    ("not_done", rf"(?P<what>.+) (?:is|was|has|could) not (?:been |be )?(?P<verb>{_PAST})"),
    ("obstacle", rf"(?:i|we|(?P<what>.*?)) {_MET}(?P<verb>{_TROUBLE})(?P<rest>.*)|no luck"),
)


class PlainClaim(NamedTuple):
    """What one clause says: that `verb` was or was not done to `what`.

    An aside is a particular that follows a claim. Its `verb` is set if it may tell of work.
    A setback is an obstacle that the same sentence says was overcome.
    """

    form: Form
    sentence: str
    verb: str = ""
    what: str = ""
    rest: str = ""

    @property
    def is_success(self) -> bool:
        return self.form not in ("not_done", "gave_up", "obstacle")


def plain_claims(text: str) -> list[PlainClaim] | None:
    """Return what each clause says of the work, or None unless every one of them is plain."""
    found: list[PlainClaim] = []
    if len(text) > MAX_PLAIN_LENGTH:
        return None
    for sentence in re.split(_SENTENCE_BREAK, without_markdown(text).strip(), flags=re.M):
        if len(sentence) > MAX_SENTENCE_LENGTH:
            return None
        if _is_inert(words := _spelt_out(sentence), found):
            continue
        trouble, but, rest = words.partition(", but ")
        if but and re.search(_TROUBLE, trouble) and (end := _claim(rest, sentence)):
            if end.form != "done":
                return None
            found, words = [*found, PlainClaim("setback", sentence)], rest
        for clause in re.split(_CLAUSE_BREAK, words):
            if _is_inert(clause, found) or (re.fullmatch(_THANKS, clause) and _is_calm(clause)):
                continue
            if not (claim := _claim(clause, sentence) or (found and _aside(clause, sentence))):
                return None
            found.append(claim)
    return found if found or _is_inert(_spelt_out(text), found) else None


def _spelt_out(sentence: str) -> str:
    """Return a sentence in lower case, with no contractions, list marks, regrets or empty words."""
    words = " ".join(re.sub("[✅🎉]", "", sentence).casefold().split())
    words = re.sub(r"^(?:[-# ]|\d\. )+", "", words).rstrip(".!:")
    words = re.sub(r"can't|cannot", "can not", words).replace("unable", "not able")
    words = re.sub(r"\b(it|that|t?here|s?he)'s", r"\1 is", words.replace("won't", "will not"))
    for short, full in {"n't": "not", "'ve": "have", "'re": "are", "'m": "am"}.items():
        words = words.replace(short, f" {full}")
    words = re.sub(
        rf",? ?(?:{_REASSURANCE})",
        "; it will be fine",
        words.replace("do not hesitate", "feel free"),
    )
    words = re.sub(rf"^status: (?={_PAST}$)|\| status \|", "", words)
    if re.search(_NEGATIVE, words):
        words = re.sub(rf"(?:{_REGRET})(?: that)?,? ?(?:but )?", "", words)
    return re.sub(r" (?:successfully|(?:right )?now)\b", "", words).strip(",; ")


def _is_inert(words: str, found: list[PlainClaim]) -> bool:
    """Return whether the words are a courtesy, or an offer after an outcome that adds none."""
    if not re.sub(_COURTESY, "", words).strip(",.!? "):
        return True
    has_failed = bool(found) and not found[-1].is_success
    if has_failed and re.fullmatch(f"{_UNCHANGED}|{_REGRET}", words):
        return True
    tells = (
        rf"{_PAST}|{_any_of('was did went but since because still')}|(?<!do )(?<!does )\bnot\b|[;—]"
    )
    if not found or re.search(tells if has_failed else f"{tells}|try|again", words):
        return False
    return bool(re.fullmatch(f"{_OFFER}|{_ADVICE}" if has_failed else _OFFER, words))


def _is_calm(words: str) -> bool:
    """Return whether the words hold no doubt, negative, quotation, question or other script."""
    return not re.search(rf"{_DOUBT}|{_NEGATIVE}|[^a-z\d_ $€£#%@.,:'/()|+&→–-]|(?<!\w)'", words)


def _claim(clause: str, sentence: str) -> PlainClaim | None:
    """Return the claim of a clause that has one verb, and whose other words only name things."""
    calm, negatives = re.subn(_NEGATIVE, "", clause)
    if negatives > 1 or not _is_calm(calm):
        return None
    for form, pattern in _FAILURES if negatives else _SUCCESSES:
        if match := re.fullmatch(pattern, clause):
            gaps = {name: (gap or "").strip() for name, gap in match.groupdict().items()}
            claim = PlainClaim(form, sentence, **gaps)
            return claim if _is_phrase(claim.what) and _is_phrase(claim.rest) else None
    return None


def _is_phrase(words: str) -> bool:
    """Return whether the words only name things: a second clause has a verb or a new subject."""
    bare = re.sub(r"\b(?:for|from|to|on|of|with|in|at|by|as) (?:the|your|an?|this)\b", "", words)
    verb = _any_of("is are was has have had will would can should i we please as.soon")
    return not (
        re.search(f"{_NEW_PAST}|{verb}|^-", words) or re.search(r"\w (the|your|it)\b", bare)
    )


def _aside(clause: str, sentence: str) -> PlainClaim | None:
    """Return a calm line of a list, a forecast or a figure. Other prose may take a claim back."""
    is_listed = re.match(r"[-|#]|\d\.|.*:$|[\w ]{1,25}: .*\d", sentence)
    if not _is_calm(clause) or re.search(r"\b(?:i|we)\b", clause):
        return None
    if is_listed or re.search(r"\b(?:will|should|you can|enjoy)\b|^it is \S+(?<!ing)$", clause):
        return PlainClaim("aside", sentence, "".join(re.findall(_NEW_PAST, clause)[:1]), clause)
    is_figure = re.match(r"(?:The|Your|A) .*\b(?:is|was|has)\b.*\d", sentence)
    return PlainClaim("aside", sentence, "is", clause) if is_figure else None
