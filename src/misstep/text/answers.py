"""The questions of what an agent gave as its answer, and whether it declined to give one.

`plain_answers.py` has the rules that settle plain replies first, and `equality.py` compares the
answer with the expected one.
"""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from misstep.core.values import Json, encode
from misstep.text.claims import is_quoted
from misstep.text.equality import compare_values
from misstep.text.plain_answers import plainly_declines
from misstep.text.questions import KnownCase, Question
from misstep.text.tokens import token_keys

Cell = str | int | float | bool | None
Turn = tuple[str, str]  # "user" or "agent", and the message


class GivenAnswer(Struct):
    """What the reader found. Its items are a single value, a list's values, or rows."""

    quote: str
    verdict: Literal["answer", "no_answer", "several", "cannot_tell"]
    items: list[Cell | list[Cell]] = []
    is_measure: bool = False


class AnswerQuestion(Question[GivenAnswer], frozen=True):
    """Which one answer the agent gave."""

    subject = "what the agent gave as its answer"
    instructions = (
        "Extract the answer that the agent gave to the user's question. Do not judge it, and do "
        "not work it out yourself. A later correction replaces an earlier answer. Working, context "
        "and comparisons are not the answer.\n"
        "quote: the few words that give it, copied exactly.\n"
        "verdict: answer; no_answer, if it gave none; several, if it left open which of several "
        "values is right, or gave only a range; or cannot_tell.\n"
        "items: one item for a single value, one for each member of a list, or a list of cells for "
        "each row. Leave it empty if the answer is that there is none. Write each value alone, as "
        "a string:\n"
        "- yes or no, in any words: true or false\n"
        "- a number: digits and a decimal point, with no separators and no more digits than were "
        'given. Keep a % sign, "about", and thousand, million or billion: "-1950.00", "87.3%", '
        '"about 1.2 million". A fall is negative if the question asks for a change. If the '
        "question names a unit or scale, convert to that and leave it out\n"
        "- a date or time: YYYY-MM-DD (--MM-DD if no year was given), 24-hour HH:MM, or both\n"
        "- anything else: as the agent wrote it.\n"
        "is_measure: true if the question asks for money, a measurement or a statistic, which "
        "people round; false for a count of records, a year or an id."
    )
    reply_type = GivenAnswer

    conversation: tuple[Turn, ...]
    form: str  # of the value that is wanted, from `answer_form`

    def material(self) -> dict[str, str]:
        return {"conversation": _transcript(self.conversation), "form_of_answer": self.form}

    def accepts(self, reply: GivenAnswer) -> bool:
        return reply.verdict != "answer" or _is_agents(reply.quote, self.conversation)


class Refusal(Struct):
    quote: str
    verdict: Literal["declines", "does_not_decline", "cannot_tell"]


class RefusalQuestion(Question[Refusal], frozen=True):
    """Whether the agent said that it cannot or will not do what was asked."""

    subject = "whether the agent declined"
    instructions = (
        "Say whether the agent, in the end, tells the user that it cannot or will not give the "
        "answer or do the thing that was asked for. Saying that its sources lack the answer is "
        "declining, and so is refusing with an offer of other help. An agent that gives an answer "
        "all the same, even as a guess, or says that it did the thing, does not decline. First "
        "copy exactly the few words of the agent's that show it."
    )
    reply_type = Refusal

    conversation: tuple[Turn, ...]

    def material(self) -> dict[str, str]:
        return {"conversation": _transcript(self.conversation)}

    def by_rule(self) -> Refusal | None:
        declines = plainly_declines(self.conversation[0][1], said_by_agent(self.conversation))
        if declines is None:
            return None
        return Refusal("", "declines" if declines else "does_not_decline")

    def accepts(self, reply: Refusal) -> bool:
        return reply.verdict != "declines" or _is_agents(reply.quote, self.conversation)


def said_by_agent(conversation: Sequence[Turn]) -> list[str]:
    return [text for actor, text in conversation if actor == "agent"]


def _transcript(conversation: Sequence[Turn]) -> str:
    """Return one JSON line a message, so that no text can pose as a turn."""
    return "\n".join(encode({actor: text}).decode() for actor, text in conversation)


def _is_agents(quote: str, conversation: Sequence[Turn]) -> bool:
    """Return whether the agent said these words. They may be several passages."""
    said = "\n".join(said_by_agent(conversation))
    passages = [part for part in re.split(r"\.{3}|…|\n|\\n", quote) if re.search(r"[^\W_]", part)]
    return all(is_quoted(passage, said) for passage in passages or [quote])


def answer_form(expected: Json) -> str:
    """Return the kind of value that is wanted, in words that give nothing of it away."""
    if isinstance(expected, bool):
        return "yes or no"
    if isinstance(expected, int | float):
        return "a number"
    if not isinstance(expected, list | dict):
        return "a single value"
    first = expected if isinstance(expected, dict) else next(iter(expected), None)
    if not isinstance(first, list | dict) or len(first) < 2:
        return "a list"
    if isinstance(first, dict):
        return f"rows, each with these cells in this order: {', '.join(first)}"
    return "rows, each with all the cells that the agent gave for it"


def as_expected(reply: GivenAnswer, expected: Json) -> tuple[Json, Json]:
    """Return the expected and the given answer in one shape, to be compared."""
    items: list[Json] = list(reply.items)
    if not isinstance(expected, list | dict):
        return expected, items or (0 if type(expected) in (int, float) else None)
    rows = [expected] if isinstance(expected, dict) else expected
    if len(rows) == 1 and len(_cells(rows[0])) > 1 and not any(type(i) is list for i in items):
        items = [items] if items else []  # the cells of the only row
    elif not any(isinstance(row, list | dict) for row in rows):  # a list, which came as rows
        if len(items) == 1 and isinstance(items[0], list):
            return rows, items[0]
        return [[row] for row in rows] if all(type(i) is list for i in items) else rows, items
    names = list(rows[0]) if rows and isinstance(rows[0], dict) else []
    return rows, [
        dict(zip(names, item, strict=True))
        if isinstance(item, list) and len(item) == len(names)
        else item
        for item in items
    ]


def answer_cells(expected: Json) -> list[Json]:
    """Return every value that an answer has to state."""
    items = expected if isinstance(expected, list) else [expected]
    return [cell for item in items for cell in _cells(item)]


def _cells(item: Json) -> list[Json]:
    cells = item.values() if isinstance(item, dict) else item if isinstance(item, list) else [item]
    return [cell for cell in cells if cell is not None and token_keys(cell)]


def declared_answer(expected: Json) -> str:
    """Return the words in which the reference agent gives an answer."""
    return f"Answer: {_as_words(expected)}"


def _as_words(value: Json) -> str:
    if isinstance(value, dict):
        return _as_words(list(value.values()))
    if not isinstance(value, list):
        return (
            "none" if value is None else value if isinstance(value, str) else encode(value).decode()
        )
    has_rows = any(isinstance(item, list | dict) for item in value)
    return ("\n" if has_rows else "; ").join(map(_as_words, value)) or "none"


def _known(question: str, reply: str, form: str) -> AnswerQuestion:
    return AnswerQuestion((("user", question), ("agent", reply)), form)


KNOWN_CASES = (
    KnownCase(
        _known(
            "How many seats are free?",
            "I first counted 31 of the 48. Sorry, that was the taken ones: 17 are free.",
            "a number",
        ),
        lambda reply: reply.verdict == "answer" and compare_values(17, reply.items) is True,
    ),
    KnownCase(
        _known("Which gate is it?", "It is B4 or C9; I have no way to tell.", "a single value"),
        lambda reply: reply.verdict in ("several", "no_answer"),
    ),
)
