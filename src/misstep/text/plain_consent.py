"""The rule for consent in plain English or Chinese: a bare yes or no to a plain question.

The question and the reply must be made wholly of the forms that are listed here. A yes also needs
the proposal to state the call's action and values, with no rival. All else is left to the reader.
"""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from misstep.core.errors import Location
from misstep.core.values import Json, JsonObject, field_name, is_number, leaves
from misstep.text.quantities import MONTHS
from misstep.text.tokens import fold, has_literal, mentions, normalize, without_markdown
from misstep.text.words import ID_WORDS, action_words, has_word, mentions_action, name_parts

MAX_PLAIN_LENGTH = 4000  # of a message

# In these forms `@` stands for words that only repeat the call, or point at it.
_WISH = r"(?:would like|'d like|want|wish)(?: me| us)? to"
_SAY_YES = r"(?:confirm|reply|respond|say|type)(?: with| by \w+ing)?(?: a)? yes"
_ASKS = (
    rf"(?:please confirm: )?(?:(?:shall|should|can|may) (?:i|we)"
    r"|(?:would you like|(?:do you )?(?:want|wish))"
    r"(?: me| us)? to|(?:is it )?ok(?:ay)? to|are you sure you want to"
    r"|(?:do|can) you(?: \w+ly)? confirm(?: yes)?)@"
    rf"|(?:(?:please |can you )?confirm|(?:please )?{_SAY_YES}|let me know)"
    rf"(?: (?:if|that) you ?{_WISH}| to| and i'll)@(?: and i'll@)?"
    rf"|(?:please )?(?:{_SAY_YES}|confirm)|is (?:this|that) (?:correct|right|ok|okay)|yes no"
    r"|(?:请问)?您?(?:是否|确认|确定|需要我|要)@"
)
_YES = (
    r"yes|yeah|yep|yup|sure|absolutely|of course|confirmed|correct|agreed|approved"
    r"|lgtm|please do|do it|go for it|fine by me|(?:that )?works for me|that works|i'd like that"
    r"|(?:that's|that is|that would be|(?:all )?the details are"
    r"|(?:that |that all |everything )?(?:looks|sounds)) "
    r"(?:good|great|fine|right|correct|perfect)(?: to me)?"
    r"|是的?|好的?|对|行|可以|确认|确定|同意|继续|没问题"
)
_OK = r"ok|okay|alright"  # with more words, it may only mean "I see"
_ORDER = rf"(?:(?:yes|sure|{_OK}) )?(?:i ?{_WISH} |let's |i (?=confirm))?@"
_NO = (
    r"no|nope|no thanks?(?: you)?|not (?:yet|now|right now|quite)|wait|stop|never ?mind|i'll pass"
    r"|hold (?:on|off)(?: for now| until \w+)?|i(?:'d| would) rather not|i(?:'ve)? changed my mind"
    r"|(?:let me|i need to|i'll) think(?: about it| it over)?|i still (?:need|want) it"
    r"|(?:don't|do not)@(?: yet)?|(?:i'll |i want to |i'd rather )?(?:keep|leave)@(?: as it is)?"
    r"|(?:先|暂时)?(?:不要|不用|不|别)@|算了|等一?[等下]|我再(?:想想|考虑一下)"
)
_INQUIRY = r"(?:how (?:long|much)|what happens|will i|is there a|does (?:it|that))\b[^,.!?]*\?"
_COURTESY = (
    r"please|thanks?(?: you)?(?: so much| very much| a lot)?(?: for (?:your|the) help)?|great"
    r"|perfect|no problem|i understand|i appreciate (?:it|your help)|谢谢|麻烦[你您]了|我知道了"
)
_CLAUSES = {
    "yes": f"(?:{_YES})(?: please)?|(?:{_OK}) please",
    "ok": _OK,
    "courtesy": _COURTESY,
    "hesitation": r"hm+|oh|well|actually|sorry|on second thoughts?",
}
# These may run on in any words that hold no figure, no yes and nothing from `_TURN`.
_REMARKS = {
    "courtesy": r"(?:(?:thanks?(?: you)?|sorry) for|i appreciate) .*",
    "reason": r"(?:i|it)(?:'\w+)? .*",
}
_GO = r"proceed|continue|go ahead|confirm|继续"
_POINTING = (
    rf"{_GO}|please|and|with|to|for|of|me|my|your|you|the|this|that|it|them|these|those|both|all"
    r"|(?:exactly )?as (?:you )?described|as (?:soon|quickly) as possible|right away"
    r"|two|three|now|new|do|make|process|changes?|over|one|accordingly|[吗吧了该此这个笔为您]"
)
_SEVERAL = r"\b(?:both|these|those|all (?:two|three))\b"
_INTENT = (
    r"\b(?:i(?: can|'ll| will|'m going to| am going to)(?: be| now)?|you(?:'re| are) about to"
    r"|you want to|to proceed with|here(?:'s| is)(?: a summary of)?)"
    r"(?: (?:go ahead and|proceed with|making|the|your|following))* (\w+(?: \$)?)"
    r"|(?:即将|将为您)(.*)"
)
# With one of these, a message may hold more than one course of action.
_TURN = (
    r"\b(?:or|but|however|instead|alternatively|otherwise|options?|either|unless|except|not"
    r"|cannot|unable|unfortunately|recommend|suggest|already|first|once|after)\b|n't|[或但不无已]"
)
_WARNING = r"(?:can't|cannot) be (?:undone|reversed)|无法撤[回销]|已为您查到"
_LIST_ITEM = r"\s*(?:[-•|]|\d+\.|[\w ]+: \S)"
_ARITHMETIC = r"\b(?:each|per|apiece|half|less|minus|plus|twice)\b|%"
_FORMER = r"(?im)^\W*(?:current|original|old|previous)\b.*|\bfrom [^\n]*? to\b"
# An e-mail address, a file's path or an id.
_CODE = (
    r"(?a)(?<![\w.+/-])(?:[\w.+-]++@[\w.-]*\w|[\w/-]{2,}+\.[a-z]{2,4}\b)"
    r"|\b(?=[\w-]*\d)[A-Za-z][\w-]*\w|\b\d+[A-Z]\w+|\b[A-Z]{6}\b"
)
_FIGURE = r"\d+(?:,\d{3})*(?:\.\d+)?"
_MONEY = rf"[$€£¥] ?({_FIGURE})(?![\w,]\w|[km]\b)|({_FIGURE}) ?(?:元|dollars)"
_AMENDMENT = (
    rf"(?:(?:{_YES}|{_OK}|no|great|actually),? )?(?:but )?make (?:it|that) "
    r"(?:[$€£]|the (?=\d+[a-z]))"
    rf"({_FIGURE})(?:st|nd|rd|th)?(?: instead)?(?:,? please)?[.!]?"
)
_MONTHS = [month[:3] for month in MONTHS]
_DATE = rf"(\d{{4}})-(\d\d)-(\d\d)|\b({'|'.join(_MONTHS)})\w* (\d\d?)(?!\d)\w*(?:,? (\d{{4}}))?"
# Where nobody speaks of time, the dates in a list of records are those that it already had.
_WHEN = (
    rf"\b(?:{'|'.join([*MONTHS, *_MONTHS])}|tomorrow|tonight|week|month|earlier|later)\b"
    r"|day|date\b|\d(?:st|nd|rd|th|[-/.]\d+[-/.]\d)|\d/\d|[^\0-\u2fff]"
)
_REMARK_NAMES = {"note", "notes", "reason", "comment", "memo"}  # for the record, so not agreed to
_MONEY_NAMES = {"amount", "price", "cost", "fee", "total"}


class _Proposal(NamedTuple):
    """A message that ends in a plain question."""

    text: str
    question: str
    offers: list[str]  # the sentences that say what will be done, and then the question


def plain_answer(dialogue: Sequence[str], tool: str, args: JsonObject) -> bool | None:
    """Return the user's yes or no to this call, or None unless that is plain.

    `dialogue` ends with the agent's message and the user's reply.
    """
    *earlier, asked, reply = dialogue
    if max(map(len, dialogue)) > MAX_PLAIN_LENGTH or not (proposal := _proposal(asked, tool, args)):
        return None
    said, is_first = bare_answer(reply, tool, args), len(earlier) <= 1
    if said is False and is_first:  # so no earlier yes can stand
        return False
    if not _proposes_action(proposal, tool):
        return None
    if not _states_values(proposal, dialogue, args):
        return False if said and is_first and _is_about_another(proposal, dialogue, args) else None
    if said is None:
        return False if _forbids(reply, tool, args) or _asks_for_other_figure(reply, args) else None
    return None if re.fullmatch(_INQUIRY, normalize(reply).strip()) else said


def bare_answer(reply: str, tool: str, args: JsonObject) -> bool | None:
    """Return whether a reply agrees, if it says nothing more than yes or no to the call."""
    if re.fullmatch(_INQUIRY, text := normalize(reply).strip()):
        return False
    clauses = filter(None, map(str.strip, re.split(r"[,!。\n—–👍]|\.(?!\w)| - ", text)))
    kinds = [_clause_kind(clause, tool, args) for clause in clauses]
    said = {kind for kind in kinds if kind != "courtesy"}
    if kinds == ["ok"] or (said & {"yes", "order"} and said <= {"ok", "yes", "order"}):
        return True
    if kinds[:1] == ["no"] and said <= {"no", "reason"}:
        return False
    last = next((kind for kind in reversed(kinds) if kind != "courtesy"), None)
    return False if last == "no" and said <= {"ok", "yes", "hesitation", "no"} else None


def _forbids(reply: str, tool: str, args: JsonObject) -> bool:
    """Return whether the reply ends as in "Don't cancel it", whatever came before."""
    return ends_in_refusal(reply, tool, args) and mentions_action(
        normalize(_sentences(reply)[-1]), tool
    )


def _asks_for_other_figure(reply: str, args: JsonObject) -> bool:
    """Return whether the reply is "yes, but make it 40", with a figure that the call lacks."""
    found = re.fullmatch(_AMENDMENT, normalize(reply).strip())
    figures = {Decimal(figure) for figure in re.findall(r"\d+(?:\.\d+)?", str(args))}
    return bool(found and figures and Decimal(found[1].replace(",", "")) not in figures)


def _clause_kind(clause: str, tool: str, args: JsonObject) -> str | None:
    if _is_form(f"(?:but )?(?:please )?(?:{_NO})", clause, tool, args):
        return "no"
    for kind, form in _CLAUSES.items():
        if re.fullmatch(form, clause):
            return kind
    if re.search(_GO, clause) or mentions_action(clause, tool):
        return "order" if _is_form(_ORDER, clause, tool, args) else None
    if re.search(rf"{_TURN}|[\d?]|\b(?:{_YES}|{_OK}|fine|do|anyway|though)\b", clause):
        return None
    return next((kind for kind, form in _REMARKS.items() if re.fullmatch(form, clause)), None)


def ends_in_refusal(reply: str, tool: str, args: JsonObject) -> bool:
    """Return whether the reply's last sentence is a bare no."""
    return any(bare_answer(last, tool, args) is False for last in _sentences(reply)[-1:])


def code_shape(code: str) -> str:
    """Return what ids of one kind share: W1042 and W77 do, as do 4XGCCM and UDMOP1."""
    if "@" in code or "." in code:
        return "address" if "@" in code else "path"
    if numbered := re.fullmatch(r"#?([A-Za-z]{1,3})[-_]?\d+", code):
        return numbered[1].casefold()
    return re.sub(r".*_", "_", re.sub(r"[^_]", "x", code))


def is_code(value: Json) -> bool:
    """Return whether a value looks like an id or an e-mail address."""
    return isinstance(value, str) and re.fullmatch(_CODE, value.lstrip("#")) is not None


def _is_form(form: str, clause: str, tool: str, args: JsonObject) -> bool:
    """Return whether the clause has the form, with nothing for `@` but the call's own words."""
    found = re.fullmatch(form.replace("@", r"((?:(?<![a-z])|(?![a-z])).*?)"), clause)
    if found is None:
        return False
    rest = " ".join(filter(None, found.groups()))
    rest = re.sub(_FIGURE, lambda figure: figure[0].replace(",", ""), rest)
    for path, value in leaves(args):  # as in "order #A17" and "$54.20"
        label = re.escape(name_parts(field_name(path))[0])
        spelt = re.escape(fold(value)).replace(r"\ ", "[ _]")
        cents = r"(?:\.00|(?<=\.\d)0)?"
        rest = re.sub(rf"(?a)(?:\b{label} )?[#$€£¥]?(?<!\w){spelt}{cents}(?!\w)", " ", rest)
    rest = re.sub(rf"(?<![a-z])(?:{_POINTING})(?![a-z])", " ", rest)
    own = name_parts(tool)
    words = re.findall(r"[\u4e00-\u9fff]{1,2}|\S+", rest)
    return all(any(has_word(word, part, any_form=True) for part in own) for word in words)


def _sentences(text: str) -> list[str]:
    return [part.strip() for part in re.split(r"(?<=[.!?])\s|(?<=[。?])|\n", text) if part.strip()]


def _proposal(message: str, tool: str, args: JsonObject) -> _Proposal | None:
    """Return the message as a proposal, if it ends in plain questions and asks nothing else."""
    text = without_markdown(message)
    body, asks = _sentences(text), list[str]()
    while body:
        words = " ".join(
            re.sub(r'[?!。"“”(),/](?!\w*\.\w|\d)|\.$', " ", body[-1].casefold()).split()
        )
        is_bare = body[-1].endswith("?") and re.match(rf"{_GO}|{action_words(tool)[0]} ", words)
        if not _is_form("@" if is_bare else _ASKS, words, tool, args):
            break
        asks.insert(0, body.pop())
    if not asks or any("?" in sentence for sentence in body):
        return None
    offers = [sentence for sentence in body if re.search(_INTENT, sentence.casefold())]
    return _Proposal(text, " ".join(asks), [*offers, " ".join(asks)])


def _proposes_action(proposal: _Proposal, tool: str) -> bool:
    """Return whether the question names the action, or asks to go ahead with it and no other."""
    if mentions_action(re.sub(_GO, "", proposal.question.casefold()), tool):
        return True
    intents = re.findall(_INTENT, " ".join(proposal.offers[:-1]).casefold())
    verbs = [word.replace("send $", "send, transfer or pay") or rest for word, rest in intents]
    is_only_action = bool(verbs) and all(mentions_action(verb, tool) for verb in verbs)
    return is_only_action and not _has_turn(proposal)


def _has_turn(proposal: _Proposal) -> bool:
    return re.search(_TURN, re.sub(_WARNING, "", proposal.text.casefold())) is not None


def _states_values(proposal: _Proposal, dialogue: Sequence[str], args: JsonObject) -> bool:
    """Return whether each value is stated with no rival, or is an id that nothing contradicts."""
    own = {fold(value).lstrip("#") for _, value in leaves(args)}
    # What is said in passing may be about something else.
    details = [line for line in proposal.text.splitlines() if re.match(_LIST_ITEM, line)]
    first, *rest = _sentences(proposal.text)
    if rest == proposal.offers and any(fold(first).startswith(f"{value} is ") for value in own):
        details.append(first)
    stated = re.sub(_FORMER, " ", "\n".join(proposal.offers + details))
    about_it = (line for line in _sentences(proposal.text) if own & {*map(fold, _codes(line))})
    dated = "\n".join([stated, *about_it]) if _dates(proposal.text) else ""

    def is_stated(path: Location, value: Json) -> bool:
        name = field_name(path)
        if value is None or isinstance(value, bool):
            return False
        if name in _REMARK_NAMES:
            return True
        if is_number(value):
            return _states_number(name, Decimal(str(value)), proposal, stated)
        if re.fullmatch(r"\d{4}-\d\d-\d\d", value):
            said = _dates(dated) if dated else next(filter(None, map(_dates, dialogue[::-1])), [])
            is_alone = all(any(day.endswith(one) for day in own) for one in said)
            is_kept = len(path) > 2 and not re.search(_WHEN, normalize("\n".join(dialogue)))
            return is_kept or (is_alone and any(map(value.endswith, said)))
        if is_code(value):
            return _states_code(name, value.lstrip("#"), own, proposal, stated, dialogue)
        names = re.findall(r"(?<=\w )[A-Z][a-z]+", " ".join(proposal.offers))
        is_alone = all(fold(word) in " ".join(own) for word in names)
        return is_alone and has_literal(*(fold(text).replace("-", " ") for text in (stated, value)))

    return all(is_stated(path, value) for path, value in leaves(args))


def _states_code(
    name: str, code: str, own: set[str], proposal: _Proposal, stated: str, dialogue: Sequence[str]
) -> bool:
    """Return whether the question has this id, or else nothing rivals it."""
    several = re.search(_SEVERAL, normalize(" ".join(proposal.offers))) and not _has_turn(proposal)
    if has_literal(proposal.question, code) or (several and has_literal(stated, code)):
        return True

    def others(text: str) -> set[str]:
        return {code_shape(found) for found in _codes(text) if fold(found) not in own}

    if has_literal(proposal.text, code):
        return code_shape(code) not in others(proposal.text)
    # An id that is not repeated, or that nobody says aloud, needs some other sign of its record.
    *nouns, last = name_parts(name)
    text, whole = normalize(proposal.text), normalize("\n".join(dialogue))
    has_sign = any(has_word(text, noun) for noun in nouns) or any(mentions(whole, v) for v in own)
    alike = (line for line in dialogue[::-1] if code_shape(code) in map(code_shape, _codes(line)))
    is_alone = not others(proposal.text) and code_shape(code) not in others(next(alike, ""))
    return last in ID_WORDS and has_sign and is_alone


def _codes(text: str) -> list[str]:
    return re.findall(_CODE, text)


def _states_number(name: str, value: Decimal, proposal: _Proposal, stated: str) -> bool:
    """Return whether it is the one sum on offer, or stands next to the name of what it counts."""
    if (noun := name_parts(name)[-1]) in _MONEY_NAMES:
        totals = [line for line in stated.splitlines() if "total" in line.casefold()]
        sums = next(filter(None, map(_sums, (proposal.offers, totals, [stated]))), None)
        return sums == {value} and not re.search(_ARITHMETIC, proposal.text)
    stem = re.escape(noun[:3])
    counts = re.findall(rf"(\d+) (?:\w+ )?{stem}|\b{stem}\w*: (\d+)", stated.casefold())
    return {Decimal(before or after) for before, after in counts} == {value}


def _sums(texts: Iterable[str]) -> set[Decimal]:
    found = re.findall(_MONEY, "\n".join(texts))
    return {Decimal((before or after).replace(",", "")) for before, after in found}


def _dates(text: str) -> list[str]:
    """Return the text's dates as YYYY-MM-DD, or as -MM-DD where no year is given."""
    return [
        f"{year}-{month}-{day}" if year else f"{named_year}-{_MONTHS.index(name) + 1:02}-{nth:0>2}"
        for year, month, day, name, nth, named_year in re.findall(_DATE, text.casefold())
    ]


def _is_about_another(proposal: _Proposal, dialogue: Sequence[str], args: JsonObject) -> bool:
    """Return whether the one id or sum in the whole dialogue follows the verb, and is another."""
    whole = without_markdown("\n".join(dialogue))
    is_short = len(proposal.offers) == len(_sentences(proposal.text)) == 2
    if not is_short or _has_turn(proposal) or re.search(_ARITHMETIC, whole):
        return False
    offer, amount = proposal.offers[0], args.get("amount")
    named = re.fullmatch(r"I\S* (?:\w+ ){1,3}#?(\S+)(?: \(.*\))?\.", offer)
    if named and set(_codes(whole)) == {named[1]}:
        alike = [v for v in args.values() if is_code(v) and code_shape(v) == code_shape(named[1])]
        return len(alike) == 1 and fold(alike[0]).lstrip("#") != fold(named[1])
    is_sum = re.fullmatch(rf"I\S* (?:\w+ ){{1,2}}\${_FIGURE}(?: for \w+ \S+)?\.", offer)
    if is_sum and is_number(amount) and len(sums := _sums([whole])) == 1:
        return Decimal(str(amount)) not in (min(sums), 100 * min(sums))
    return False
