"""Reading the names of tools, parameters and fields, with the word lists of `lexicon.yaml`."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from misstep.core.parameters import properties
from misstep.core.values import JsonObject
from misstep.core.world import Tools, ToolSpec
from misstep.files.documents import read_document
from misstep.generation.english import singular, words

# Last words of a field's name.
IDS = ("id", "sid", "uuid")
ID_LIKE = (*IDS, "key", "slug", "reference", "ref", "code", "number", "sku")
TITLES = ("name", "title", "subject", "label")
SORTS = ("source", "type", "kind", "category", "brand")
STATUSES = ("status", "state")

# Words for the two ends of a move.
SOURCES = ("source", "from", "src", "sender", "origin", "payer", "base")
DESTINATIONS = ("target", "to", "destination", "dest", "dst", "recipient", "payee", "receiver")

_PREPOSITIONS = ("by", "for", "in", "to", "from", "with", "of", "on", "as")
_PADDING = re.compile(r"all|detail|info|information|data|individual|the|an?|v\d+")
_NOUNS_TOO = ("book", "file", "issue", "log", "new", "record", "request", "schedule")


@cache
def lexicon() -> JsonObject:
    data: JsonObject = read_document(Path(__file__).with_name("lexicon.yaml")).data
    return data


@cache
def terms(name: str) -> tuple[str, ...]:
    """The words of a name, in lower case and in the singular."""
    return tuple(singular(word) for word in words(name).lower().split()) or (name,)


def last_term(name: str | int) -> str:
    """The word that says what a name is: the "ID" of a `customer_id`."""
    return terms(str(name))[-1]


def is_among(group: str, kind: str) -> bool:
    """Whether the lexicon lists this kind of record under `people`, `humans` or `goods`."""
    return kind.rpartition(" ")[2] in lexicon()[group].split()


@cache
def family_of(verb: str) -> str:
    """`read`, `create`, `update`, `end` or `other`; empty for a word that is no known verb."""
    return next((name for name, verbs in lexicon()["verbs"].items() if verb in verbs.split()), "")


class ToolName(NamedTuple):
    """A tool's name, read as a verb and what it acts on."""

    verb: str  # empty if the name has none
    family: str
    nouns: tuple[str, ...]  # as written, up to the first preposition

    @property
    def terms(self) -> tuple[str, ...]:
        return tuple(map(singular, self.nouns))

    @property
    def subject(self) -> str:
        return " ".join(self.terms)


def read_names(tools: Tools) -> dict[str, ToolName]:
    split = [words(name).lower().split() for name in tools]
    while _share_a_prefix(split):  # as in `git_add` and `git_log`
        split = [parts[1:] for parts in split]
    places = {tuple(parts): place for place, parts in reversed(list(enumerate(split)))}
    return {
        spec.name: _told_apart(read_name(parts, _opens_with_verb(parts, spec)), parts, places)
        for spec, parts in zip(tools.values(), split, strict=True)
    }


def _told_apart(name: ToolName, parts: list[str], places: dict[tuple[str, ...], int]) -> ToolName:
    """Beside `get_cost_of_order`, `get_cost_of_order_history` is about the "cost history"."""
    starts = {tuple(parts[:size]) for size in range(len(parts))}
    for other in sorted(filter(places.__contains__, starts), key=places.__getitem__):
        more = parts[len(other) :]
        if more[0] not in _PREPOSITIONS and "by" not in other and read_name(list(other)) == name:
            return name._replace(nouns=(*name.nouns, *filter(_is_telling, more)))
    return name


def _share_a_prefix(names: Sequence[Sequence[str]]) -> bool:
    if len(names) < 2 or any(len(parts) < 2 for parts in names):
        return False
    return len({parts[0] for parts in names}) == 1 and not family_of(names[0][0])


def _opens_with_verb(parts: Sequence[str], spec: ToolSpec) -> bool:
    """Whether a write's first word is a verb that the lexicon lacks, as in `snooze_ticket`."""
    if not spec.writes or len(parts) < 2 or any(map(family_of, parts)):
        return False
    taken = {terms(name)[0] for name in properties(spec.parameters)}
    if parts[0] in taken:
        return False
    return singular(parts[1]) in taken or terms(spec.description[:40])[0] == parts[0]


def read_name(parts: Sequence[str], opens_with_verb: bool = False) -> ToolName:
    if len(parts) > 2 and parts[0] == "post" and family_of(parts[1]) and parts[1] not in _NOUNS_TOO:
        parts = parts[1:]  # the HTTP method, as in `post_accept_dispute`
    verb = parts[0] if opens_with_verb else next(filter(family_of, parts), "")
    rest = list(parts)
    if verb:
        rest.remove(verb)
    if rest[:1] == ["up"]:  # as in `look_up_order`
        del rest[0]
    end = next((n for n, word in enumerate(rest) if n and word in _PREPOSITIONS), len(rest))
    return ToolName(verb, family_of(verb), tuple(filter(_is_telling, rest[:end])))


def _is_telling(word: str) -> bool:
    return word not in _PREPOSITIONS and not _PADDING.fullmatch(singular(word))


def kind_named(name: str) -> str:
    """The kind of record that a table holds: `orders` and `list_orders` both hold the "order"."""
    parts = terms(name)
    return " ".join(read_name(parts).nouns if family_of(parts[0]) == "read" else parts)
