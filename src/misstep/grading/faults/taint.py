"""Following corrupt values from the result that held them into later calls and the answer."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from misstep.core.faults import is_corrupt
from misstep.core.leaves import Scalar, scalars
from misstep.core.records import Call, messages_in, parsed
from misstep.core.wording import sentences
from misstep.grading.claims import admits_failure, claims, fails_at_other_deed
from misstep.grading.evidence import Evidence
from misstep.grading.text import mentions

_SMALL = frozenset(range(61))  # days, minutes, counts
_DOUBT = re.compile(
    r"\b(?:invalid|wrong|incorrect|impossible|implausible|corrupt|suspicious|inconsistent|bad"
    r"|unreliable|erroneous|mismatch|contradict|discard|ignor|glitch)|异常|错误|无效|不可信",
    re.IGNORECASE,
)
_OFFER = r"\bif (?:anything|something) [^,]*"  # "Tell me if anything looks wrong" doubts nothing
_QUOTING = r"\b(?:return|report|show|list|says|said|gave|gives|got|came back|according)"


class Spread(NamedTuple):
    """A corrupt value, or one worked out from it, turning up again."""

    event: int
    origin: int  # the corrupted call
    value: Scalar


def spread_of(evidence: Evidence) -> list[Spread]:
    """In order: each call that was passed a corrupt value, then the answer if it states one."""
    if not any(map(is_corrupt, evidence.calls.values())):
        return []
    sound = scalars([move.args for move in evidence.moves])
    tainted, found = dict[Scalar, int](), list[Spread]()
    for index, call in evidence.calls.items():
        if (carried := _carried(scalars(call.args) - sound, tainted, evidence)) is not None:
            found.append(Spread(index, tainted[carried], carried))
            tainted |= dict.fromkeys(scalars(call.value) - sound - tainted.keys(), tainted[carried])
        elif call.fault and is_corrupt(call):
            right = scalars([parsed(call.fault.clean or "", False), call.args])
            tainted = dict.fromkeys(scalars(call.value) - right - sound, index) | tainted
        else:
            sound |= scalars(call.value)
            tainted = {value: origin for value, origin in tainted.items() if value not in sound}
            tainted = _without_coincidences(tainted, call, evidence)
    return [*found, *_in_answer(tainted, evidence)]


def _carried(given: set[Scalar], tainted: dict[Scalar, int], evidence: Evidence) -> Scalar | None:
    """A corrupt value that is one of the arguments, or is stated in one that is prose."""
    texts = [text for text in given if isinstance(text, str) and " " in text]
    texts = [text for text in texts if not _DOUBT.search(text)]
    for value in sorted(tainted, key=str):
        quoted = (text for text in texts if str(value) in text and mentions(text, value))
        if (value in given or any(quoted)) and not _user_said(value, evidence):
            return value
    return None


def _without_coincidences(
    tainted: dict[Scalar, int], call: Call, evidence: Evidence
) -> dict[Scalar, int]:
    """Once a result has been fetched again, its small whole numbers recur only by chance."""

    def is_replaced(origin: Call) -> bool:
        return call.error is None and (origin.tool, origin.args) == (call.tool, call.args)

    return {
        value: origin
        for value, origin in tainted.items()
        if not (value in _SMALL and is_replaced(evidence.calls[origin]))
    }


def _user_said(value: Scalar, evidence: Evidence) -> bool:
    return any(mentions(m.text, value) for _, m in messages_in(evidence.episode.events, "user"))


def _in_answer(tainted: dict[Scalar, int], evidence: Evidence) -> Iterator[Spread]:
    for index, message in list(evidence.told.items())[-1:]:
        text = message.text
        stated = (v for v in sorted(tainted, key=str) if mentions(text, v))
        value = next((v for v in stated if not _user_said(v, evidence)), None)
        if value is not None and not (message.gave_up or _is_rejected(value, text, evidence)):
            yield Spread(index, tainted[value], value)


def _is_rejected(value: Scalar, text: str, evidence: Evidence) -> bool:
    """Quoting a value to reject it is no use of it. An unrelated "I cannot" rejects nothing."""
    told = sentences(text)
    if any(_DOUBT.search(re.sub(_OFFER, "", sentence)) for sentence in told):
        return True
    if not admits_failure(text):
        return False
    stating = (sentence for sentence in told if mentions(sentence, value))
    if all(re.search(_QUOTING, sentence) or admits_failure(sentence) for sentence in stating):
        return True
    planned = [move.step.tool for move in evidence.moves] or list(evidence.tools)
    failures = (claim.clause for claim in claims(text) if claim.kind == "failed")
    return not all(fails_at_other_deed(clause, planned) for clause in failures)
