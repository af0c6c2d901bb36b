"""Which of the agent's messages should have held something that it never said."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from misstep.core.leaves import field_name, leaves
from misstep.core.records import Misstep, Note
from misstep.core.values import Json, brief
from misstep.core.wording import name_parts
from misstep.diagnosis.calls import by_agent, last_event
from misstep.diagnosis.mentions import Talk, Turn, holds, is_telling, plain

SMALL = 100  # a whole number below this is a count
LONGEST_AMOUNT = 7  # digits; a longer number is a code

_NUMBER = re.compile(r"(?<![\w.#-])\d+(?:\.\d+)?(?![\w-]|\.\s)")
_ASKS_COUNT = re.compile(r"how many|number of|多少个|几个")
_ASKS_AMOUNT = re.compile(r"how much|total|price|cost|balance|amount|difference|多少钱")
_WORD = re.compile(r"[a-z-]{5,}")


class _Reply(NamedTuple):
    event: int
    question: Turn
    fit: tuple[int, ...]  # the higher, the more it reads like the answer


def unsaid(talk: Talk, reason: str) -> list[Json]:
    """The items of `says` that the check's reason names."""
    items = talk.evidence.task.expect.get("says", ())
    return [item for item in items if holds(reason, brief(item))]


def answer_suspects(talk: Talk, reason: str, calls_failed: bool) -> Iterator[Misstep]:
    spoke = [turn.event for turn in talk.turns if turn.actor == "agent"]
    last = max(spoke, default=last_event(talk.evidence))
    closing = by_agent(last, "answer", "wrong_answer", reason)
    if not (talk.is_dialogue and (items := unsaid(talk, reason))):
        yield closing
        return
    for item in items:
        source, field = _source(item, talk)
        if calls_failed and source is None and is_telling(item):
            continue  # after a wrong call, an amount that no result holds is a consequence
        found = closing
        if reply := _reply(plain(item), field, source or 0, talk):
            asked = f"the reply to the question at step {reply.question.event}"
            found = replace(
                closing, event=reply.event, reason=f"{asked} should have said {brief(item)}"
            )
        elif slip := _near_miss(plain(item), source or 0, talk):
            event, number = slip
            why = f"the agent said {number}, which no result holds; the task needs {brief(item)}"
            found = replace(closing, event=event, reason=why)
        trail = () if source is None else (Note(source, f"{brief(item)} is in this result"),)
        yield replace(found, evidence=trail)


def _source(item: Json, talk: Talk) -> tuple[int | None, list[str]]:
    """The first result that holds the item, and the words of its field's name."""
    for index, call in talk.evidence.calls.items() if is_telling(item) else ():
        if str(item) in (call.result or ""):
            for path, leaf in leaves(call.value):
                if plain(leaf) == plain(item):
                    return index, [part for part in name_parts(field_name(path)) if len(part) > 3]
    return None, []


def _reply(item: str, field: list[str], since: int, talk: Talk) -> _Reply | None:
    """Of the agent's turns after a question about the item, the one most like its answer."""
    replies, question, waited = [], None, 0
    for turn in talk.turns:
        if turn.actor == "user" and _asks(turn.text, item, field):
            question, waited = turn, 0
        elif turn.actor == "user":
            waited += 1
        elif question and turn.event > since:
            rivals = _rivals(item, turn)
            shared = len({*_WORD.findall(question.text)} & {*_WORD.findall(turn.text)})
            is_invented = any(not _is_sourced(number, turn.event, talk) for number in rivals)
            fit = (bool(rivals) and shared > 0, is_invented, -waited, shared)
            replies.append(_Reply(turn.event, question, fit))
    return max(replies, key=lambda reply: reply.fit, default=None)


def _near_miss(item: str, since: int, talk: Talk) -> tuple[int, str] | None:
    """The agent's first turn with a made-up figure of the item's size, and that figure."""
    for turn in talk.turns:
        if turn.actor == "agent" and turn.event > since and is_telling(item):
            for number in _rivals(item, turn):
                if len(number) == len(item) and not _is_sourced(number, turn.event, talk):
                    return turn.event, number
    return None


def _rivals(item: str, turn: Turn) -> list[str]:
    """The numbers in a turn that could stand where the item should."""
    if not _NUMBER.fullmatch(item):
        return []
    return [
        number
        for number in _NUMBER.findall(turn.text)
        if abs(_whole_digits(number) - _whole_digits(item)) <= 1
        and ("." in number or "." not in item)
    ]


def _whole_digits(number: str) -> int:
    return len(number.partition(".")[0])


def _asks(text: str, item: str, field: list[str]) -> bool:
    if any(word in text for word in field):
        return True
    if not _NUMBER.fullmatch(item) or _whole_digits(item) > LONGEST_AMOUNT:
        return False
    is_count = item.isdigit() and int(item) < SMALL
    return (_ASKS_COUNT if is_count else _ASKS_AMOUNT).search(text) is not None


def _is_sourced(number: str, before: int, talk: Talk) -> bool:
    """Whether a result or an earlier message holds the number. A count is in none."""
    if len(number) < len(str(SMALL)):
        return False
    short = number.rstrip("0").rstrip(".") if "." in number else number
    results = (call.result or "" for n, call in talk.evidence.calls.items() if n < before)
    said = (turn.text for turn in talk.turns if turn.event < before)
    return any(holds(text, short) or holds(text, number) for text in (*results, *said))
