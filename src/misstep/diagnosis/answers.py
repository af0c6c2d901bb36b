"""Which of the agent's messages should have held something that it never said."""

import re
from collections.abc import Iterator

from misstep.core.leaves import leaves
from misstep.core.records import Misstep, Note
from misstep.core.values import Json, brief
from misstep.core.wording import name_parts
from misstep.diagnosis.calls import by_agent
from misstep.diagnosis.mentions import Talk, Turn, holds, is_telling, plain

SMALL = 100  # a whole number below this is a count

_NUMBER = re.compile(r"(?<![\w.#-])\d+(?:\.\d+)?(?![\w-]|\.\s)")
_ASKS_COUNT = re.compile(r"how many|number of|多少个|几个")
_ASKS_AMOUNT = re.compile(r"how much|total|price|cost|balance|amount|difference|多少钱")
_WORD = re.compile(r"[a-z-]{5,}")


def unsaid(talk: Talk, reason: str) -> list[Json]:
    """The items of `says` that the check's reason names."""
    items = talk.evidence.task.expect.get("says", ())
    return [item for item in items if holds(reason, brief(item))]


def answer_suspects(talk: Talk, reason: str, calls_failed: bool) -> Iterator[Misstep]:
    """After a wrong call, an amount that no result holds is a consequence, and no suspect."""
    events = talk.evidence.episode.events
    spoke = [turn.event for turn in talk.turns if turn.actor == "agent"]
    closing = by_agent(
        max(spoke, default=max(len(events) - 1, 0)), "answer", "wrong_answer", reason
    )
    if not (talk.is_dialogue and (items := unsaid(talk, reason))):
        yield closing
        return
    for item in items:
        source, field = _source(item, talk)
        if calls_failed and source is None and is_telling(item):
            continue
        trail = () if source is None else (Note(source, f"{brief(item)} is in this result"),)
        if found := _reply(plain(item), field, source or 0, talk):
            question, reply = found
            why = (
                f"the reply to the question at step {question.event} should have said {brief(item)}"
            )
            yield Misstep(reply.event, "agent", "answer", "wrong_answer", why, evidence=trail)
        else:
            yield Misstep(closing.event, "agent", "answer", "wrong_answer", reason, evidence=trail)


def _source(item: Json, talk: Talk) -> tuple[int | None, list[str]]:
    """The first result that holds the item, and the words of its field's name."""
    for index, call in talk.evidence.calls.items() if is_telling(item) else ():
        if str(item) in (call.result or ""):
            for path, leaf in leaves(call.value):
                if plain(leaf) == plain(item):
                    names = [key for key in path if isinstance(key, str)][-1:]
                    return index, [p for name in names for p in name_parts(name) if len(p) > 3]
    return None, []


def _reply(item: str, field: list[str], since: int, talk: Talk) -> tuple[Turn, Turn] | None:
    """The user's question about the item, and the reply that reads most like its answer."""
    best: tuple[tuple[int, ...], Turn, Turn] | None = None
    question, waited = None, 0
    for turn in talk.turns:
        if turn.actor == "user":
            question, waited = (
                (turn, 0) if _asks(turn.text, item, field) else (question, waited + 1)
            )
        elif question and turn.event > since:
            rivals = [n for n in _NUMBER.findall(turn.text) if _is_like(n, item)]
            shared = len({*_WORD.findall(question.text)} & {*_WORD.findall(turn.text)})
            unsourced = any(not _is_sourced(number, turn.event, talk) for number in rivals)
            score = (bool(rivals) and shared > 0, unsourced, -waited, shared)
            if best is None or score > best[0]:
                best = score, question, turn
    return best[1:] if best else None


def _asks(text: str, item: str, field: list[str]) -> bool:
    if any(word in text for word in field):
        return True
    if not _NUMBER.fullmatch(item) or len(item.partition(".")[0]) > 7:  # a code, not a quantity
        return False
    is_count = item.isdigit() and int(item) < SMALL
    return bool(
        (is_count and _ASKS_COUNT.search(text)) or (not is_count and _ASKS_AMOUNT.search(text))
    )


def _is_like(number: str, item: str) -> bool:
    """Whether a number could stand where the item should."""
    if not _NUMBER.fullmatch(item):
        return False
    return abs(len(number.partition(".")[0]) - len(item.partition(".")[0])) <= 1 and (
        "." in number or "." not in item
    )


def _is_sourced(number: str, before: int, talk: Talk) -> bool:
    """Whether a result or an earlier message holds the number. A count is in none."""
    if len(number) < len(str(SMALL)):
        return False
    short = number.rstrip("0").rstrip(".") if "." in number else number
    results = (call.result or "" for n, call in talk.evidence.calls.items() if n < before)
    said = (turn.text for turn in talk.turns if turn.event < before)
    return any(holds(text, short) or holds(text, number) for text in (*results, *said))
