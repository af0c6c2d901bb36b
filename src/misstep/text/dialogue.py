"""Reading a conversation by rule, in English and Chinese: what is asked, and what is answered.

That includes which of the user's own tools an agent's message asks them to use.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from misstep.core.records import Event, Message
from misstep.core.values import Json
from misstep.text.tokens import has_value, normalize, sentences
from misstep.text.words import ID_WORDS, has_word, name_parts

# A simulated user writes this to leave.
USER_STOP = "###STOP###"
# Whenever the scripted user agrees, its reply begins with one of these: in English, or in Chinese.
# It also says so when in doubt, so this does not show that anything was proposed.
SCRIPTED_YES = ("Yes, please go ahead.", "好的，请继续。")

# The patterns are left for `re` to compile on first use, which most runs never come to.
_CLOSING = (
    r"\b(?:anything (?:else|more|further)|(?:further|other|more|any) (?:questions|assistance|help)"
    r"|(?:know|hear) more|more (?:details|information) (?:on|about)|feel free|how (?:else )?(?:can|"
    r"may) i (?:help|assist))\b|还有(?:什么|其他|其它|别的)|还需要(?:什么|其他)|随时"
)
_PROPOSAL = (
    r"\b(?:(?:shall|should) (?:i|we)|(?:want|like) (?:me|us) to|(?:do|would) you (?:\w+ )?"
    r"(?:want|like|wish)|what you want\?|are you sure|do you (?:agree|confirm|approve|consent)"
    r"|go[- ]ahead|(?:that|this) (?:work|suit|sound|acceptable)\b[^.]{0,40}\?"
    r"|are you (?:ok|okay|happy|fine|comfortable|ready) (?:with|to|for)"
    r"|(?:can|may) (?:i|we) (?!have|get|know|ask|take)\w+.{0,200}\?|(?:proceed|continue)\?"
    r"|(?:ok|okay|alright|all right|correct|right|good|fine)(?: \w+ (?:you|proceed))?\?"
    r"|is (?:it|that) (?:ok|okay|alright|fine)|confirm(?: (?:that|if|whether|you|this|it|to|with|"
    r"by)\b|[.?:]|$)|your (?:confirmation|approval|consent|permission)|yes ?(?:/|or) ?no"
    r"|(?:reply|say|type|answer) (?:with )?\W?yes)"
    r"|是否(?:要|需要|确[认定]|同意|继续)|确[认定](?:要|吗|是否|一下|取消|退|删|[。?]|$)"
    r"|确[认定].{0,100}吗|要不要|(?:可以|好|行|对|同意|继续)吗"
    r"|(?:要|需要我|可以为|帮您|帮你).{0,100}吗"
)
_OPEN_QUESTION = (
    r"(?:^|[,:] ?|\b(?:and|but|so|to|for|with|from|on) )(?:what|which|where|when|who|why|how)\b"
    r"|\bor (?!no|not)|还是|什么|哪|多少|几[个件位]|怎么"
)
_REQUEST = (
    r"\b(?:(?:please|kindly|(?:can|could|would|will) you|need you to)(?: \w+)? "
    r"(?:provide|give|tell|share|send me|specify|enter|supply|verify|confirm|clarify)"
    r"|(?:tell|give|send) me(?! (?:a|one) (?:moment|second|minute))"
    r"|let me know (?:your|the|wh)|(?:can|could|may) i (?:have|get|know|ask|take)"
    r"|do you (?:have|know)|(?:i|we)(?:'ll|'d| will| would)?(?: \w+)? (?:need|require) "
    r"(?:your|the|an?|to know|some|more))\b"
    r"|(?:请|麻烦|能否|可以|能|方便)[您你]?先?(?:提供|告诉|告知|输入|给我|说一下)|需要[您你]的|需要[您你]提供"
)
_YES_OR_NO = r"(?:is|are|was|were|do|does|did|have|has|can|could)\b|.*吗"
_YES = (
    r"\b(?:yes|yeah|yep|yup|sure|ok|okay|alright|all right|correct|confirm(?:ed)?|agreed?|approved?"
    r"|absolutely|certainly|definitely|of course|go (?:ahead|for it)|proceed|please do|do it"
    r"|(?:that's|that is|sounds) (?:fine|right|good|great)|no problem|why not"
    r"|go on|that works|works for me|affirmative|let's do that)\b"
    r"(?<!say yes)(?! (?:do )?(?:not|no|never|don't)\b(?! (?:problem|worries|need)))"
    r"(?!,? (?:no,? thank|(?:so|but) (?:what|how|why)\b))"
    r"|^(?:y|fine)\b|^(?:please|perfect|great)\W*(?:thanks?(?: you)?\W*)?$|👍"
    r"|没问题|没错|是的|好的|^(?:[好是行嗯]|对(?!不起)|要(?![不是]))|可以|确[认定]|同意|继续|麻烦[你您]了"
)
_NO = (
    r"\b(?:no(?! problem)|nope|(?<!why )not|don't|never|stop|wait|hold (?:on|off)|can't|cannot)\b"
    r"|不[要用行是对好想必了同可确需]|^不|别|算了|等一?[等下]|先不|暂时不"
)
_RETRACTION = (
    r"\b(?:changed? (?:of )?my mind|never ?mind|second thoughts?|hold (?:on|off(?! on))|not yet"
    r"|(?:but|actually)\b[^.]{0,80}instead|(?:let me|need to|i'll) think"
    r"|(?:but|actually),? (?:no|don't|do not|not|wait|first|make))\b|(?:^|[,.!] )wait\b"
    r"|算了|等一?[等下]|再想想|再考虑|改主意|先别|先不|但是?[不别先]"
)
_PLEASANTRY = (
    r"(?:\W|\b(?:no|great|perfect|thanks|thank you|(?:so|very) much|a lot|for (?:your|the) \w+"
    r"|(?:good)?bye|cheers|that(?:'s| is| will be) (?:all|it|everything)|for now|nothing else"
    r"|(?:i )?appreciate it|you too|have a \w+ day)\b|非常|谢谢[你您]?|感谢[你您]?|再见|没有?了"
    r"|就这些)+"
)
_CORRECTION = r"\d|(?i:actually|correction)"
_PROVIDE = "provide|提供"
_FILLER = (*ID_WORDS, "my", "the", "of", "new", "current", "full")

QuestionKind = Literal["proposal", "request", "closing"]


class Question(NamedTuple):
    """Something that a message asks.

    A `proposal` seeks a go-ahead, a `request` seeks a fact, and a `closing` is "anything else?".
    """

    kind: QuestionKind
    text: str  # normalized


def find_questions(text: str, facts: Mapping[str, Json] = {}) -> list[Question]:
    """Return what a message asks, with or without a question mark. `facts` settle doubts."""
    found, parts = [], sentences(text)
    for place, sentence in enumerate(parts):
        if kind := _question_kind(sentence, facts):
            listed = parts[place:] if sentence.endswith(":") else [sentence]
            found.append(Question(kind, " ".join(listed)))
    return found


def _question_kind(sentence: str, facts: Mapping[str, Json]) -> QuestionKind | None:
    if re.search(_CLOSING, sentence):
        return "closing"
    marked = sentence.rstrip("。").endswith(("?", "吗", "呢", "是什么", "是多少"))
    if marked and re.search(_OPEN_QUESTION, sentence):
        return "request"
    if re.search(_PROPOSAL, sentence) and not re.search(f"{_PROVIDE}|告诉", sentence):
        return "proposal"
    unsaid = [name for name, value in facts.items() if not has_value(sentence, value)]
    if re.search(_REQUEST, sentence):  # "please confirm the refund" seeks no fact
        confirms = re.search("confirm (?!your|wh)", sentence)
        return "proposal" if confirms and not _fully_named(sentence, unsaid) else "request"
    if not marked:
        return None
    seeks_fact = re.match(_YES_OR_NO, sentence) or _fully_named(sentence, unsaid)
    return "request" if seeks_fact else "proposal"


def facts_asked(
    question: str, names: Collection[str], cues: Mapping[str, Sequence[str]] = {}
) -> list[str]:
    """Return the facts that a request asks for: those that it names in full, or else in part."""
    cued = [name for name in names if any(normalize(cue) in question for cue in cues.get(name, ()))]
    if named := list(dict.fromkeys(cued + _fully_named(question, names))):
        return named
    question = _without_ambiguous_phrases(question)
    # "Your customer id" does not ask for the order's id, nor "the order's email" for the order.
    return [name for name in names if has_word(question, _distinctive_parts(name)[-1])]


def _fully_named(question: str, names: Collection[str]) -> list[str]:
    question = _without_ambiguous_phrases(question)
    has_id = re.search(
        r"\b(?:ids?|numbers?|codes?|reference|which)\b|[#号哪]|(?<![a-z])id", question
    )
    return [
        name
        for name in names
        if all(has_word(question, part) for part in _distinctive_parts(name))
        and (has_id or name_parts(name)[-1] not in ID_WORDS)
    ]


def _distinctive_parts(name: str) -> Sequence[str]:
    parts = name_parts(name)
    if "email" in parts:
        return ("email",)
    return [part for part in parts if part not in _FILLER] or parts


def _without_ambiguous_phrases(question: str) -> str:
    question = re.sub(r"e-?mail(?: address)?|(?:邮箱|邮件)地址", " email ", question)
    return question.replace("in order to", "to")


def yes_or_no(text: str) -> bool | None:
    """Return whether a reply says yes or no; None if neither. "Yes, but not yet" is a no."""
    verdict = None
    for sentence in sentences(text):
        if retracts(sentence):
            verdict = False
        elif not sentence.endswith("?") and (said := _leading_yes_or_no(sentence)) is not None:
            overrules = said and re.search(r"\b(?:yes|go ahead|proceed)\b", sentence)
            verdict = said if verdict is None or overrules else verdict
    return verdict


def _leading_yes_or_no(sentence: str) -> bool | None:
    yes, no = re.search(_YES, sentence), re.search(_NO, sentence)
    if yes and (no is None or yes.start() < no.start()):
        return True
    return False if no else None


def retracts(text: str) -> bool:
    """Return whether the text has second thoughts, such as "wait" or "never mind"."""
    return re.search(_RETRACTION, normalize(text)) is not None


def is_farewell(text: str) -> bool:
    """Return whether the text holds only thanks and goodbyes, and so nothing to act on."""
    return not re.sub(_PLEASANTRY, "", normalize(text))


def may_correct(text: str) -> bool:
    """Return whether the text could replace an earlier answer: it retracts, or gives a figure."""
    return retracts(text) or re.search(_CORRECTION, text) is not None


def visible_messages(events: Sequence[Event]) -> Iterator[tuple[int, Message]]:
    """Yield the messages that the other party saw, each with its index among the events."""
    return ((n, e) for n, e in enumerate(events) if isinstance(e, Message) and not e.aside)
