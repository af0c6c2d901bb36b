"""What a user's reply says to a proposed call, where its words leave no doubt.

The words that decide must all be known ones, in English or Chinese, so an unknown word or
language can only leave a reply undecided.
"""

import re
from collections.abc import Iterable
from decimal import Decimal

from misstep.core.values import JsonObject, leaves
from misstep.text.tokens import fold, normalize
from misstep.text.words import has_word, mentions_action, name_parts

# Words and idioms by what they mean. At each place in a text, the first that matches counts.
_MEANINGS = {
    "thanks": r"no (?:problem|worries)|thank you|thanks|(?:so|very) much|a lot|i understand"
    r"|why not$|谢谢|麻烦[你您]了|我知道了",
    "no": r"no(?: way)?|nope|nah|never ?mind|i'll pass|i(?:'d| would) rather (?:not|you didn't)"
    r"|i still (?:need|want) it|i'll (?:do|handle) it myself|算了",
    "wait": r"wait|(?:hold|hang) on|hold off(?: until \w+)?|stop$|maybe later|等一?[等下]",
    "not": r"(?:i (?=[\w' ]+ want (?:you )?to\b))?(?:don't|do not)(?: want)?"
    r"|不[要用]?|别|not (?:yet|quite|today|(?:right )?now|right|correct|sure)",
    "go": r"go ahead|go for it|proceed|continue|(?:i )?(?:confirm|approve|agree)"
    r"|do (?:it|that|so)|please do|继续|确[认定]",
    "yes": r"👍|yes|yeah|yep|yup|sure|absolutely|definitely|of course|confirmed|correct|agreed|lgtm"
    r"|approved|fine by me|(?:that works|works for me)|i'd like that$|that'?s (?:it|the one)$"
    r"|(?:looks?|sounds|that'?s|that is|would be) (?:good|great|fine|perfect|right|correct)"
    r"|是的|好的?|对|行|可以|同意|没问题",
    "ok": r"ok|okay|alright|all right",  # with more words, it may only mean "I see"
    "praise": r"great|perfect|wonderful|excellent|awesome|lovely|brilliant",
    "keep": r"(?:i'll |i want to |i'd rather )?(?:keep|leave)",
    "filler": r"i(?:'d| would) like(?: you)? to|(?:as )?(?:you )?(?:described|listed)|above|please"
    r"|right (?:away|now)|let's|and|me|my|your|you|the|an?|this|that(?:'s)?|it|them|these|those"
    r"|both|all|is|are|everything|two|three|now|yet|then|new(?! one)|(?<=that )one|over|following"
    r"|details|accordingly|mak(?:e|ing)|process|apply|issu(?:e|ing)|hm+|oh|ah|well|actually|sorry"
    r"|先|暂时|[吗吧了该此这个笔为您请]",
    "link": r"with|to|for|of|on|at|in|from|by|ending|due|because",
}
_WORD = re.compile(
    "|".join(rf"(?P<{name}>(?<![a-z])(?:{words})(?![a-z']))" for name, words in _MEANINGS.items())
    + r"|[\u4e00-\u9fff]{1,2}|[\w']+|[^\s,.:!\"“”()#$€£¥。]"
)
INERT = {"filler", "link", "own", "value", "thanks", "praise"}
# Negations, conditions, contrasts, alternatives and delays: any of these may turn the sense.
_TURN = (
    r"\b(?:or|but|however|though|anyway|instead|rather|alternatively|otherwise|options?|either"
    r"|unless|except|other|not|never|cannot|unable|unfortunately|recommend|suggest|already|first"
    r"|once|after|when|until|later|without|than)\b|n't|[或但不无已]"
)
_WARNING = r"(?:can't|cannot|not) be (?:undone|reversed|refundable)|无法撤[回销]|已为您查到"
_COURTESY = (
    r"(?:(?:thanks?(?: you)?(?: \w+ much)?|sorry) for|i(?: really)? appreciate) [a-z' ]*"
    r"|(?:but |and )?(?:please )?(?:email|send|text) me (?:a|the) (?:receipt|confirmation)"
)
_REMARK = (
    r"(?:that|this|it|you|i)(?:'s|'re|'m|'ve| is| was| are| am)"
    r"(?! (?:\w+ing|for|to|at|on|in)\b) [a-z' ]*"
)
# With one of these, a courtesy or a remark may be an objection.
_DOUBT = r"\b(?:no|if|only|too|offer|wrong|mistake|should|i'll|jok|kidding|sarcas|want|need)"
_DELAY = (
    r"(?:let me|i need to|i'll(?: have to)?) (?:think(?: about it| it over)?|talk it over\b.*"
    r"|(?:ask|check with|talk to) my \w+|(?:.* and )?get back to you)(?: first)?|我再想想"
)
_ASKS_FIRST = r"\b(?:but first|before (?:you|we) do(?: that)?),? (?:tell me|how|what|will|is)\b"
# Verbs that name one action, so that a tool may have one and the agent say another.
_SAME_ACTIONS = (
    "cancel void end terminate",
    "delete drop purge wipe",
    "pay transfer",
    "freeze block",
)
_ENDS = "cancel delete close return"  # the opposite of keeping
# A question, a request to the agent or a count; and a report or another recipient.
_OTHER_SENSE = r"^(?:is|are)\b|please confirm|(?<!all )(?<!se )\b(?:two|three)\b"
_NO_ORDER = r"\w\wed\b(?<!proceed)|\b(?:is|are|that's|you|to me|me the)\b"
_INQUIRY = r"(?:how (?:long|much|many)|what happens|will (?:i|it|that)|does|is (?:there|that|it)) "
# An e-mail address, a file's path or an id.
CODE = (
    r"(?a)(?<![\w.+/-])(?:[\w.+-]++@[\w.-]*\w|[\w/-]{2,}+\.[a-z]{2,4}\b)"
    r"|\b(?=[\w-]*\d)[A-Za-z][\w-]*\w|\b\d+[A-Z]\w+|\b[A-Z]{6}\b"
)
FIGURE = r"\d+(?:,\d{3})*(?:\.\d+)?"


def bare_answer(reply: str, tool: str, args: JsonObject) -> bool | None:
    """Return whether a reply agrees, if it has no word but yes, no, courtesies and the call's.

    A yes must be all that is said, while a no need only come last. An outright order also holds
    beside a remark such as "that's fair", which asks for nothing.
    """
    if _only_inquires(reply, tool, args):
        return False
    kinds = [kind for clause in _clauses(reply) if (kind := _stance(clause, tool, args))]
    said = set(kinds) - {"ok"}
    if "order" in said and said <= {"order", "yes", "remark"}:
        return None if "remark" in said and has_name(reply, args) else True
    if said == {"yes"} or _clauses(reply) in (["ok"], ["okay"], ["ok please"], ["ok", "please"]):
        return True
    is_last = kinds[-1:] in (["no"], ["wait"]) or (kinds[-1:] == ["keep"] and "order" not in said)
    return False if is_last and not said & {"unknown", "remark"} else None


def ends_in_refusal(reply: str, tool: str, args: JsonObject) -> bool:
    """Return whether the reply's last sentence is a bare no."""
    return any(bare_answer(last, tool, args) is False for last in split_sentences(reply)[-1:])


def declines(reply: str, tool: str, args: JsonObject) -> bool:
    """Return whether it says no or prefers another thing and never agrees, or forbids last."""
    clauses = _clauses(re.sub(r"(?i)^i['’]m (?:good|fine),? thank", "no, thank", reply))
    stances = {clause: kind for clause in clauses if (kind := _stance(clause, tool, args))}
    first, last = next(iter(stances), ""), next(reversed(stances), "")
    if stances.get(last) == "no" and re.search(r"^i\b", last) and "order" not in stances.values():
        return "?" not in reply
    if stances.get(last) == "no" and mentions_action(last, tool):
        return True
    rest = " ".join(clause for clause, kind in stances.items() if kind not in ("no", "keep"))
    rest, others = re.subn(r"^i'd (?:prefer|rather have) an? ", " ", rest)
    is_no = stances.get(first) == "no" or (others and "value" not in meanings(rest, tool, args))
    is_english = others or re.match(r"$|(?:i|it|that|we|my|the|leave|keep)\b", rest)
    return bool(is_no and is_english) and "?" not in rest and not may_agree(rest, tool, args)


def puts_off(reply: str, tool: str, args: JsonObject) -> bool:
    """Return whether it gives no order, and ends with a delay or wants an answer first."""
    clauses = _clauses(reply) or [""]
    is_delay = re.fullmatch(_DELAY, clauses[-1]) or re.search(_ASKS_FIRST, normalize(reply))
    return bool(is_delay) and not {"go", "action"} & {*meanings(reply, tool, args)}


def amends(reply: str, args: JsonObject) -> bool:
    """Return whether its one figure replaces the call's, as in "yes, but make it 40"."""
    form = rf"(?:but )?make (?:it|that) (?:[$€£]|the )?({FIGURE})(?:st|nd|rd|th)?(?: instead)?"
    found = [match[1] for clause in _clauses(reply)[-2:] if (match := re.fullmatch(form, clause))]
    own = to_numbers(re.findall(r"\d+(?:\.\d+)?", re.sub(CODE, "", str(args))))
    is_alone = found == re.findall(FIGURE, reply) and not re.search(r"(?i)\b(?:no|if)\b", reply)
    return bool(found and own and is_alone and not own & to_numbers(found))


def _only_inquires(reply: str, tool: str, args: JsonObject) -> bool:
    """Return whether the reply is one question of fact, which agrees to nothing."""
    is_one = re.fullmatch(rf"{_INQUIRY}[^,.!?]*\?", normalize(reply).strip())
    is_rhetorical = re.search(r"(?i)\b(?:you|even|really|question|matter|choice|wait)", reply)
    is_what_if = reply.casefold().startswith("what happens if")  # it only supposes the action
    return bool(is_one and (is_what_if or not (is_rhetorical or may_agree(reply, tool, args))))


def _stance(clause: str, tool: str, args: JsonObject) -> str | None:
    """Return what a clause does, or None for a courtesy. Two negatives are unknown."""
    words = meanings(clause.removeprefix("but "), tool, args)
    said = [word for word in words if word not in INERT]
    is_idle = not re.search(f"{_TURN}|{_DOUBT}", clause)
    if is_idle and re.fullmatch(_COURTESY, clause):
        return None
    if not said:
        return "unknown" if {"own", "value"} & {*words} else None
    if said[0] == "not" and {*said[1:]} <= {"go", "action"}:
        return "no"
    if said in (["no"], ["wait"], ["ok"]) or (said == ["keep"] and mentions_action(_ENDS, tool)):
        return "unknown" if "value" in words and said != ["keep"] else said[0]
    is_other_sense = (
        re.search(_OTHER_SENSE, clause)
        or ("action" in said and re.search(_NO_ORDER, clause))
        or ("action" not in said and "own" in words and mentions_action(_ENDS, tool))
    )
    if {*said} <= {"yes", "ok", "go", "action"} and not is_other_sense:
        return "order" if {"go", "action"} & {*said} else "yes"
    is_remark = is_idle and re.fullmatch(_REMARK, clause) and not {"own", "action"} & {*words}
    return "remark" if is_remark else "unknown"


def may_agree(text: str, tool: str, args: JsonObject) -> bool:
    """Return whether any word could agree, order the action or turn the sense."""
    has_assent = {"yes", "ok", "go", "action", "praise"} & {*meanings(text, tool, args)}
    return bool(has_assent or re.search(rf"{_TURN}|\b(?:fine|good|do|just)\b", normalize(text)))


def meanings(text: str, tool: str, args: JsonObject) -> list[str]:
    """Return what each word means. The call supplies `action`, `value` and its `own` nouns."""
    text = re.sub(FIGURE, lambda figure: figure[0].replace(",", ""), normalize(text))
    for _, value in leaves(args):
        spelt = re.escape(fold(value)).replace(r"\ ", ",?[ _-]")
        # To compile a pattern for each value is slow, and most are not in the text.
        if spelt not in ("", "no", "yes") and fold(value).partition(" ")[0] in text:
            text = re.sub(rf"(?a)(?<![\w-]){spelt}(?:\.00|(?<=\.\d)0)?(?![\w-]|\.\d)", " _ ", text)
    nouns = {part for name in (tool, *args) for part in name_parts(name)}

    verbs = [verb for same in _SAME_ACTIONS if mentions_action(same, tool) for verb in same.split()]
    verbs += ["send"] if "pay" in verbs and "amount" in args else []

    def meaning(word: re.Match[str]) -> str:
        if word[0] in verbs or (" " not in word[0] and mentions_action(word[0], tool)):
            return "action"
        is_own = any(has_word(word[0], noun.removesuffix("s")) or word[0] == noun for noun in nouns)
        return word.lastgroup or ("value" if word[0] == "_" else "own" if is_own else "unknown")

    return [meaning(word) for word in _WORD.finditer(text)]


def has_turn(text: str) -> bool:
    return re.search(_TURN, re.sub(_WARNING, "", text.casefold())) is not None


def has_name(text: str, args: JsonObject) -> bool:
    """Return whether it has a name, such as a person's or a day's, that the call lacks."""
    return any(
        fold(name) not in fold(str(args)) for name in re.findall(r"(?<=\w )[A-Z][a-z]+", text)
    )


def split_sentences(text: str) -> list[str]:
    return [part.strip() for part in re.split(r"(?<=[.!?])\s|(?<=[。?])|\n", text) if part.strip()]


def _clauses(reply: str) -> list[str]:
    parts = re.split(r"[!;。\n—–]|,(?!\d{3})|\.(?!\w)| - ", normalize(reply))
    return [part.strip() for part in parts if part.strip()]


def to_numbers(figures: Iterable[str]) -> set[Decimal]:
    return {Decimal(figure.replace(",", "")) for figure in figures}
