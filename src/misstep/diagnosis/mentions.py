"""Which values a conversation speaks of. People say "the black one", and seldom its id."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable
from unicodedata import normalize

from msgspec.structs import replace

from misstep.core.dialogue import spoken
from misstep.core.leaves import leaves, scalars
from misstep.core.records import Actor, Message, Misstep
from misstep.core.values import Json, JsonObject, encode
from misstep.grading.evidence import Evidence

SHORTEST_WORD = 3  # anything shorter turns up by chance
MOST_TRAITS = 12  # a record with more is a container, and its parts do not describe it

_ID = re.compile(r"#?([a-z]+-?)(\d+)")


@runtime_checkable
class Briefed(Protocol):
    """A task's `data`, where it holds more of the simulated user's brief than the prompt does."""

    @property
    def scenario(self) -> str: ...


class Turn(NamedTuple):
    event: int
    actor: Actor
    text: str  # as `plain` gives it
    message: Message

    def quote(self, part: str) -> str:
        """A part of the message that was found in lower case, as it was written."""
        written = re.sub("[*`]", "", normalize("NFKC", self.message.text)).replace("’", "'")
        found = re.search(re.escape(part), written, re.IGNORECASE)
        return found[0] if found else part


def by_user(misstep: Misstep, turn: Turn, kind: str, reason: str) -> Misstep:
    """The misstep, laid at a turn of the simulated user's."""
    return replace(
        misstep, event=turn.event, blame="user", category="interaction", kind=kind, reason=reason
    )


class Portrait(NamedTuple):
    """The words for a value: itself, and the other fields of the record that it names."""

    traits: frozenset[str]
    rivals: tuple[frozenset[str], ...] = ()  # those of the records that it was listed with


def plain(value: Json) -> str:
    """A value or a text in lower case, without Markdown, underscores or separators in numbers."""
    is_whole = isinstance(value, float) and value.is_integer()
    text = str(int(value) if is_whole else value).casefold().replace("_", " ").replace("’", "'")
    return text.replace("*", "").replace("`", "").replace(",", "")


def holds(text: str, word: str) -> bool:
    """Whether the word stands whole in the plain text."""
    start = -1
    while word and (start := text.find(word, start + 1)) >= 0:
        end = start + len(word)
        edges = text[max(start - 1, 0) : start] + text[end : end + 1]
        in_a_decimal = text[end : end + 1] == "." and text[end + 1 : end + 3].strip("0").isdigit()
        if not in_a_decimal and not any(edge.isascii() and edge.isalnum() for edge in edges):
            return True
    return False


def names_another(text: str, args: JsonObject) -> bool:
    """Whether the plain text names a record like the call's, but not that one: R72 for R71."""
    for value in map(plain, scalars(args)):
        if (found := _ID.fullmatch(value)) and not holds(text, value.lstrip("#")):
            alike = rf"(?<![a-z\d]){re.escape(found[1])}\d{{{len(found[2])}}}(?![a-z\d])"
            if re.search(alike, text):
                return True
    return False


def hits(text: str, traits: frozenset[str]) -> int:
    """How many of the traits the text holds."""
    return sum(holds(text, trait) for trait in traits if trait in text)


def is_telling(value: Json) -> bool:
    """Whether finding the value in a text means anything."""
    is_scalar = isinstance(value, str | int | float) and not isinstance(value, bool)
    return is_scalar and len(plain(value)) >= SHORTEST_WORD


class Talk:
    """What was said in an episode, and what its results tell of each value."""

    def __init__(self, evidence: Evidence, instructions: str = "") -> None:
        self.evidence, self.instructions = evidence, instructions
        self._portraits: dict[Json, Portrait] = {}

    @cached_property
    def turns(self) -> list[Turn]:
        said = spoken(self.evidence.episode.events)
        return [Turn(n, m.actor, plain(m.text), m) for n, m in said if m.text.strip()]

    @cached_property
    def is_dialogue(self) -> bool:
        """Whether the user spoke again after the opening."""
        said = spoken(self.evidence.episode.events[self.evidence.opening :])
        return sum(message.actor == "user" for _, message in said) > 1

    @cached_property
    def scenario(self) -> str | None:
        """The brief of a user who chose their own words; None if the task's author chose them."""
        task = self.evidence.task
        if isinstance(task.data, Briefed):
            return plain(task.data.scenario)
        if user := task.user:
            improvises = user.replies is None and self.evidence.settings.user_model
            known = f"{task.prompt} {user.goal} {user.persona} {encode(user.knows).decode()}"
            return plain(known) if improvises else None
        # A brief is addressed to whoever plays the user; a prompt is the user's own words.
        brief = plain(task.prompt)
        is_brief = brief.startswith("you") and all(turn.text != brief for turn in self.turns)
        return brief if is_brief else None

    def portrait(self, value: Json) -> Portrait:
        if not is_telling(value):
            return Portrait(frozenset())
        if value not in self._portraits:
            self._portraits[value] = next(self._drawn(value), Portrait(frozenset([plain(value)])))
        return self._portraits[value]

    def _drawn(self, value: Json) -> Iterator[Portrait]:
        """An id's portraits, from each result that lists its record."""
        if not (isinstance(value, str) and any(map(str.isdigit, value))):
            return
        for call in self.evidence.calls.values():
            if not call.writes and call.result and f'"{value}"' in call.result:
                for record, others in _records_named(call.value, value, []):
                    if traits := _traits(record):
                        rivals = (_traits(other) for other in others if other is not record)
                        yield Portrait(traits | {plain(value)}, tuple(rivals))


def _records_named(holder: Json, key: str, others: list[Json]) -> Iterator[tuple[Json, list[Json]]]:
    """Each record whose id is the key, with the records beside it."""
    if isinstance(holder, dict) and any(
        item == key and name.casefold().endswith(("id", "number", "code", "sku"))
        for name, item in holder.items()
    ):
        yield holder, others
    elif isinstance(holder, dict | list):
        items = holder.values() if isinstance(holder, dict) else holder
        nested = [item for item in items if isinstance(item, dict | list)]
        for item in nested:
            yield from _records_named(item, key, nested)


def _traits(record: Json) -> frozenset[str]:
    found = [leaf for _, leaf in leaves(record) if is_telling(leaf)]
    return frozenset(map(plain, found) if len(found) <= MOST_TRAITS else ())
