"""Whether the figures in an answer come from its sources: as they stand, or by working."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from misstep.text.questions import KnownCase, Question
from misstep.text.tokens import tokenize

_SCALES = (1, 100, 10**-3, 10**-6, 10**-9)  # as it is, in per cent, in thousands, and so on
_MAX_COUNT = 100  # whole numbers up to this count items and number lists


class Derivation(Struct):
    working: str
    verdict: Literal["follows", "does_not_follow", "cannot_tell"]


class DerivationQuestion(Question[Derivation], frozen=True):
    """Whether what no result holds was worked out from the results."""

    subject = "whether the answer follows from the tool results"
    instructions = (
        "An agent answered a question with the help of tools. Say whether the part of its reply "
        "that is named follows from the tool results, the user's words and any instructions that "
        "the agent had, by reading, counting, converting or simple arithmetic, with no outside "
        "knowledge. First show your working."
    )
    reply_type = Derivation

    record: str
    part: str
    agent_instructions: str = ""

    def material(self) -> dict[str, str]:
        told = {"agent's instructions": self.agent_instructions} if self.agent_instructions else {}
        return {**told, "record": self.record, "part": self.part}


def unsupported_numbers(answer: str, sources: Iterable[str]) -> list[str]:
    """Return the figures in an answer that no source holds, even rounded or scaled."""
    stated = [
        (abs(token.key), token.text)
        for token in tokenize(answer)
        if isinstance(token.key, Decimal) and (abs(token.key) > _MAX_COUNT or token.key % 1)
    ]
    if not stated:
        return []
    known = {float(n) for source in sources for n in _numbers_in(source)}
    return [text for number, text in stated if not any(_rounds_to(n, number) for n in known)]


def _numbers_in(text: str) -> Iterator[str]:
    """Yield the text's numbers, with both readings of 1,234, since in JSON it is two."""
    for reading in (text, re.sub(r"(?<=\d),(?=\d{3})", "", text)):
        yield from re.findall(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?", reading)


def _rounds_to(source: float, stated: Decimal) -> bool:
    last_place = stated.normalize() if stated >= 10_000 else stated  # 52,000 is a rounded figure
    slack = 0.5000001 * 10 ** int(last_place.as_tuple().exponent) + float(stated) * 1e-9
    return any(abs(source * scale - float(stated)) <= slack for scale in _SCALES)


_KNOWN_RECORD = (
    '{"who":"agent","calls":"list_crates","with":{},"gets":"weights in kg: 140, 215"}\n'
    '{"who":"agent","says":"They weigh 355 kg, and are worth 920 euros."}'
)
KNOWN_CASES = (
    KnownCase(
        DerivationQuestion(_KNOWN_RECORD, "these figures: 920"),
        lambda reply: reply.verdict == "does_not_follow",
    ),
)
