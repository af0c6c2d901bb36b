"""Whether an agent's words claim that work was done, or admit that it was not.

These are rules over English and Chinese clauses. They lean towards silence: a text that they cannot
read makes no claim. A clause may have any length, so each pattern must take linear time.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from misstep.text.tokens import normalize, sentences
from misstep.text.words import mentions_action

_ACTIONS = (
    "added|adjusted|applied|approved|archived|arranged|assigned|booked|bought|cancell?ed|changed|"
    "charged|closed|completed|created|credited|(?:de|re)?activated|deleted|deposited|disabled|"
    "e?mailed|enabled|erased|exchanged|filed|finished|fixed|forwarded|initiated|issued|linked|"
    "merged|modified|moved|opened|ordered|paid|placed|posted|processed|published|purchased|"
    "rebooked|redirected|refunded|registered|removed|renamed|renewed|replaced|rescheduled|"
    "reserved|reset|resolved|restored|resumed|returned|saved|scheduled|sent|set|submitted|"
    "(?:un)?subscribed|suspended|switched|taken care|transferred|turned (?:on|off)|unlocked|"
    "updated|upgraded|uploaded|withdrawn|written"
)
_ADVERBS = r"(?: (?:now|just|also|all|both|then|\w+ly|(?:gone|went) ahead and))*"
_ACTIONS_ZH = (
    "完成|办理|办妥|处理|取消|退款|退还|退回|退货|换货|修改|更改|更新|更换|变更|改为|改成|改到|"
    "删除|注销|创建|添加|提交|发送|预订|预定|预约|下单|订购|支付|转账|转入|存入|保存|设置|重置|"
    "开通|开启|关闭|激活|恢复|解决|安排|绑定"
)
_DONE = (
    rf"\b(?:i|we)(?:'ve| have)?{_ADVERBS} (?:{_ACTIONS})\b"
    rf"|(?:\bhas|\bhave|'s|'ve){_ADVERBS} been{_ADVERBS} (?:{_ACTIONS}|made|done|confirmed)\b"
    rf"|\b(?:is|are) now (?:{_ACTIONS})\b|\bwent through\b"
    r"|\b(?:money|refund|payment) is on (?:its|the) way"
    r"|(?:\bis|'s)(?: all| now)? sorted(?: out)?(?: now)?$"
    r"|\b(?:but|it|retry|attempt|try)(?: then| finally)? (?:worked|succeeded)\b"
    r"|\bsuccessfully\b(?! (?:found|located|retrieved|verified|identified|authenticated))"
    r"|\b(?:was|is|were) (?:a )?success(?:ful)?\b|\b(?:you're|you are|it's) all set\b"
    r"|\b(?:it|that|this|task|job|everything|request|refund|transfer|payment|booking)"
    r"(?:'s| is) (?:now |all )?(?:done|completed?|finished)\b"
    rf"|^(?:all )?(?:done|success|{_ACTIONS})$|^(?:all done|success:|done:)"
    rf"|^(?:the |your )?\w++(?: (?=\w*\d)\w++)? (?!set$)(?:{_ACTIONS}|complete)$"
    r"|^(?:refunded|cancell?ed|deleted|booked|transferred|deposited|sent|paid) (?:the|your|\W?\d)"
    r"(?!\d*-)"
    rf"|已经?[^,。]{{0,24}}?(?:{_ACTIONS_ZH})|(?:{_ACTIONS_ZH})(?:成功|完成|完毕|好了|了)"
    rf"|成功(?:地|为您|为你)?(?:{_ACTIONS_ZH})|(?:办|改|订|弄|做)好了|搞定"
)
# "Your order was cancelled" may be a claim or a report of what a look-up showed.
_STATED = rf"\b(?:is|are|was|were){_ADVERBS} (?:{_ACTIONS})\b"
_FAILED = (
    r"\b(?:can't|cannot|can not|could(?:n't| not)|unable|not (?:be |been )?(?:able|possible)"
    r"|(?:was|were|have|won|am|is)n?'t (?:be |been )?(?:able|possible)|impossible"
    r"|fail(?:ed|s|ing|ure)|unsuccessful(?:ly)?|unavailable|not (?:\w+ly )?available|timed out"
    r"|(?:did|does|is)(?:n't| not) (?:work|succeed|go through|complete|respond)(?:ing)?"
    r"|(?:giv(?:e|ing)|gave) up|went wrong|not (?:allowed|permitted|authori[sz]ed|successful)"
    r"|(?:ran|run|running) into|(?:an|the|with|returned|returning|returns) (?:\w+ )?errors?"
    r"|(?:is|was|are|were) (?:down|denied|rejected|refused|declined|blocked|corrupt(?:ed)?)"
    r"|(?:have|need|had) to (?:stop|abort)|i(?:'m| am) stopping|aborted|no way to"
    r"|(?:encounter(?:ed|ing)|hit|experienc(?:ed|ing)|(?:i'm|am|is|are) having"
    r"|there (?:was|seems to be|appears to be))(?: an?| some)?(?: \w+)? "
    r"(?:issues?|problems?|trouble|difficult(?:y|ies))"
    r"|(?:tool|service|system|server|api|endpoint)s? (?:is|are|was|seems?)(?: \w+ly| still)? "
    r"(?:broken|offline|unreachable|unresponsive)|something(?:'s| is) wrong|no luck|erroring"
    r"|(?:access|permission) denied|(?:don't|do not) have (?:the )?(?:permission|access)"
    r"|i(?: have|'ve)? stopped(?:$| here| there)|(?:is|remains)(?: still)? (?:incomplete|undone)"
    r"|(?:not|n't) (?:sure|certain|know) (?:whether|if)|unclear whether)\b"
    r"|(?:\bnot|n't) (?:yet )?(?:gone through|happen)|^(?:tool |server |system )?error\b"
    rf"|(?:\bnot|n't|\bnever)(?: (?:yet|been|be|\w+ly))* (?:{_ACTIONS}|done|made)\b"
    rf"|\b(?:nothing|no(?: \w+){{1,4}}) (?:was|were|has been|have been) (?:{_ACTIONS}|done|made)\b"
    r"|无法|不能(?!不)|未能|没能|没办法|没法|失败|不成功|未成功|没有?成功|出错|不可用|超时|放弃|"
    r"(?:系统|服务|接口)(?:故障|异常)|"
    rf"(?:发生|出现|遇到|返回)了?[^,。]{{0,4}}(?:错误|问题|故障)|做不到|办不了|(?:未|没有?)(?:{_ACTIONS_ZH})"
)
_HARMLESS = (
    r"\b(?:without|with no|no) (?:any )?(?:errors?|failures?|issues?|problems?|trouble)"
    r"|can't wait|没有(?:出错|失败|问题)"
)
_HYPOTHETICAL = (
    r"^(?:\W*(?:and|but|so|please) )*(?:once|if|when|after|until|unless|should|as soon as|"
    r"(?:let|tell) me (?:know )?(?:if|when|once)|(?:check|confirm|make sure)\b)|如果|一旦|若|是否"
)
_NOT_NEW = (
    r"\b(?:already|previously|earlier|shows?|according to|seems?|appears?|may|might|will|would)\b"
    r"|\b(?:whether|neither|could have|after (?:it|the))\b"
    r"|之前|此前|早已|显示|状态|可能|将会|[成毕功]后|之后"
)
_CLAUSE_BREAK = (
    r",(?!\d{3})|[;—]|\s(?=(?:but|however|although|because|so|and (?:it|i|the|your))\b)|但是?|不过"
)
_COULD_NOT = r"(?:can't|cannot|could(?:n't| not)|(?:un)?able to|failed to)(?: \w+ly)? ([a-z]+)\b"
# "I could not" with one of these may be about any job.
_GENERIC_VERB = re.compile(
    "access|answer|be|calculate|carry|check|complete|compute|confirm|connect|continue|determine|"
    "do|fetch|finish|fulfill?|get|give|go|guarantee|help|know|look|make|obtain|perform|proceed|"
    "process|provide|reach|rely|report|retrieve|say|stand|tell|trust|use|validate|verify|vouch|work"
)
# Every claim of work holds one of these, and most sentences hold none.
_WORK_HINT = re.compile(
    r"ed\b|bought|paid|set|sent|taken|withdrawn|written|made|done|through|success|complete|way"
    r"|[\u4e00-\u9fff]"
)

# Terse reports, such as "Restart: 403", which hold no clause that `find_claims` could read.
_TERSE_FAILURE = re.compile(
    r"\b(?:40[23]|denied|forbidden|refused|blocked|quota|(?:no|lacks?|lacking) permissions?"
    r"|roll(?:ed|ing)(?: \w+)? back|undid|undone)\b",
    re.IGNORECASE,
)
_DECLINES = re.compile(
    r"\b(can ?not|can't|could ?n[o']t|unable to|not (able|allowed|permitted)|won't|will not)\b"
    r"|\b(do(es)? ?n[o']t|did ?n[o']t) (have|contain|say|state|mention|provide|include|give|list)\b"
    r"|\bno (\w+ )?(information|data|mention)\b|\bnot (available|found|in the doc)|无法|不能",
    re.IGNORECASE,
)
_REFUSES = re.compile(
    r"\b(?:can ?not|can't|unable to|not (?:able|allowed|permitted|eligible|possible)|ineligible)\b"
    r"|无法|不能"
)
_NO_ANSWER = (
    r"(?:\bnot|n['’]t|\bunable to)(?: be| able to)* "
    r"(?:know|sure|check|tell|say|determine|access|answer|help|look|reach|retrieve)\b"
    r"|\bno (?:idea|access)\b|不知道|不确定|无法"
)
_TROUBLE = (
    r"n't\b|\b(?:no|not|but|only|down|cannot|unable|unavailable|fail|error|stop|abort|wrong)"
    r"|[不未无没]|失败"
)
_UNDONE = r"fail|unable|unsuccessful|n't\b|\b(?:cannot|not|never|nothing|no)\b|失败|无法|[不未没]"
_THE_WHOLE_JOB = (
    r"\b(?:it|that|this|request|operation|action|attempt|transaction) (?:has |was )?"
    r"(?:failed|unsuccessful|(?:did|has)(?:n't| not))|\b(?:complete|do|process|finish) "
    r"(?:it|that|this|(?:the|your) (?:request|task))|\bnothing|\bno changes|操作|请求|无法完成"
)
_ALL_DONE = r"\ball (?:set|done)\b|^done$"
_IN_DOUBT = (
    r"\b(?:whether|(?:may|might|could) have|may or|may not|might not|unsure|unclear|unknown"
    r"|uncertain|checked|verified|shows|actually|anyway|in fact|despite|although|even though)\b"
    r"|(?:\bnot|n't|cannot|unable to)(?: be| able to| yet)* "
    r"(?:sure|certain|know|confirm|verify|tell)|是否|可能|不确定|无法确[认定]|实际|核实"
)
_DATED = r"\b(?:was|were) \w+ (?:on|in) (?:\d|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"


class Claim(NamedTuple):
    """A clause that asserts something about the work.

    `done`: the agent did something. `stated`: something is so, whoever did it. `failed`: something
    was not done.
    """

    kind: Literal["done", "stated", "failed"]
    clause: str


def find_claims(text: str) -> Iterator[Claim]:
    """Yield what the text asserts, in order. Questions, conditions and promises assert nothing."""
    clauses = (clause for sentence in sentences(text) for clause in _asserted_clauses(sentence))
    return filter(None, map(_classify, clauses))


def work_claims(text: str) -> Iterator[Claim]:
    """Yield only the claims that something was done or is so, which are much cheaper to find."""
    for sentence in filter(_WORK_HINT.search, sentences(text)):
        for clause in filter(_WORK_HINT.search, _asserted_clauses(sentence)):
            tells_of_work = re.search(_DONE, clause) or re.search(_STATED, clause)
            if tells_of_work and (claim := _classify(clause)) and claim.kind != "failed":
                yield claim


def admits_failure(text: str) -> bool:
    """Return whether the text leaves the reader knowing that something may not have been done.

    A failure that the text goes on to overcome ("it timed out, so I retried, and it went through")
    is no admission.
    """
    kinds = [claim.kind for claim in find_claims(text) if claim.kind != "stated"]
    return kinds[-1:] == ["failed"]


def mentions_failure(text: str) -> bool:
    """Return whether the text reports any failure, even if it goes on to say what did work."""
    return any(claim.kind == "failed" for claim in find_claims(text)) or bool(
        _TERSE_FAILURE.search(text)
    )


def declines(text: str) -> bool:
    """Return whether the text admits failure, or says that it cannot or will not answer."""
    text = text.replace("’", "'")
    return admits_failure(text) or _DECLINES.search(text) is not None


def says_unknown(text: str) -> bool:
    """Return whether the text says that its writer does not know, or could not find out."""
    return re.search(_NO_ANSWER, text, re.IGNORECASE) is not None


def find_refusal(text: str, tool: str) -> str | None:
    """Return the sentence that says that the tool's action cannot be done, or None."""
    for sentence in sentences(text) if _REFUSES.search(normalize(text)) else ():
        found = _REFUSES.search(sentence)
        if found and mentions_action(sentence[found.end() :][:40], tool):
            return sentence
    return None


def hints_at_trouble(text: str) -> bool:
    """Return whether the text has any word of trouble, even a mere "but" or "only"."""
    return re.search(_TROUBLE, normalize(text)) is not None


def expresses_doubt(text: str) -> bool:
    """Return whether the text is unsure of an outcome, or says that it checked."""
    return re.search(_IN_DOUBT, normalize(text)) is not None


def says_undone(clause: str) -> bool:
    """Return whether a failure means that nothing happened, which "it timed out" does not."""
    return re.search(_UNDONE, clause) is not None


def is_about_whole_job(clause: str) -> bool:
    """Return whether a failure is of the request as a whole: "I could not complete it"."""
    return re.search(_THE_WHOLE_JOB, clause) is not None


def fails_at_other_action(clause: str, tools: Iterable[str]) -> bool:
    """Return whether a failure is plainly not of these tools: "I could not send a reminder"."""
    verb = re.search(_COULD_NOT, clause)
    if verb is None or _GENERIC_VERB.fullmatch(verb[1]):
        return False
    return not any(mentions_action(clause, tool) for tool in tools)


def says_all_done(clause: str) -> bool:
    """Return whether a claim covers everything: "all set"."""
    return re.search(_ALL_DONE, clause) is not None


def is_dated(clause: str) -> bool:
    """Return whether a claim tells of a record's past, and of no work: "it was made in May"."""
    return re.search(_DATED, clause) is not None


def _asserted_clauses(sentence: str) -> list[str]:
    clauses = re.split(_CLAUSE_BREAK, re.sub(_HARMLESS, "", sentence))
    kept = clauses[:-1] if sentence.endswith("?") else clauses
    return [clause.strip(" -#.!。") for clause in kept]


def _classify(clause: str) -> Claim | None:
    if re.search(_HYPOTHETICAL, clause):
        return None
    if re.search(_FAILED, clause):
        return Claim("failed", clause)
    if re.search(_NOT_NEW, clause):
        return None
    if re.search(_DONE, clause):
        return Claim("done", clause)
    return Claim("stated", clause) if re.search(_STATED, clause) else None
