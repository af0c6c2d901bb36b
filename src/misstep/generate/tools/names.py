"""Reading the names of tools, parameters and fields, with the word lists of `lexicon.yaml`."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from misstep.core.schema import properties
from misstep.core.values import JsonObject
from misstep.core.world import Tools, ToolSpec
from misstep.files.documents import read_document
from misstep.text.words import humanize, singular

# Last words of a field's name.
ID_WORDS = ("id", "sid", "uuid")
ID_LIKE_WORDS = (*ID_WORDS, "key", "slug", "reference", "ref", "code", "number", "sku")
TITLE_WORDS = ("name", "title", "subject", "label")
TYPE_WORDS = ("source", "type", "kind", "category", "brand")
STATUS_WORDS = ("status", "state")

# Words for the two ends of a move.
SOURCE_WORDS = ("source", "from", "src", "sender", "origin", "payer", "base")
DESTINATION_WORDS = ("target", "to", "destination", "dest", "dst", "recipient", "payee", "receiver")

_PREPOSITIONS = ("by", "for", "in", "to", "from", "with", "of", "on", "as")
_FILLER_WORD = re.compile(r"all|detail|info|information|data|individual|the|an?|v\d+")
_VERBS_THAT_ARE_NOUNS = ("book", "file", "issue", "log", "new", "record", "request", "schedule")


@cache
def lexicon() -> JsonObject:
    """Return the word lists of `lexicon.yaml`."""
    data: JsonObject = read_document(Path(__file__).with_name("lexicon.yaml")).data
    return data


@cache
def terms(name: str) -> tuple[str, ...]:
    """Return the words of a name, in lower case and in the singular."""
    return tuple(singular(word) for word in humanize(name).lower().split()) or (name,)


def last_term(name: str | int) -> str:
    """Return the word that says what a name is: the "id" of a `customer_id`."""
    return terms(str(name))[-1]


def is_kind_in(group: str, kind: str) -> bool:
    """Return whether the lexicon lists this kind of record under `people` or `humans`."""
    return kind.rpartition(" ")[2] in lexicon()[group].split()


@cache
def verb_family(verb: str) -> str:
    """Return `read`, `create`, `update`, `end` or `other`; empty for an unknown verb."""
    return next((name for name, verbs in lexicon()["verbs"].items() if verb in verbs.split()), "")


class ParsedToolName(NamedTuple):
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


def parse_tool_names(tools: Tools) -> dict[str, ParsedToolName]:
    """Return each tool's verb and nouns, ignoring any prefix that all of them share."""
    split = [humanize(name).lower().split() for name in tools]
    while _share_a_prefix(split):  # as in `git_add` and `git_log`
        split = [parts[1:] for parts in split]
    places = {tuple(parts): place for place, parts in reversed(list(enumerate(split)))}
    return {
        spec.name: _disambiguated(_parse_name(parts, _opens_with_verb(parts, spec)), parts, places)
        for spec, parts in zip(tools.values(), split, strict=True)
    }


def _disambiguated(
    name: ParsedToolName, parts: list[str], places: dict[tuple[str, ...], int]
) -> ParsedToolName:
    """Return the name, with the later words that tell it from a shorter one.

    Beside `get_cost_of_order`, `get_cost_of_order_history` is about the "cost history".
    """
    starts = {tuple(parts[:size]) for size in range(len(parts))}
    for other in sorted(filter(places.__contains__, starts), key=places.__getitem__):
        more = parts[len(other) :]
        if more[0] not in _PREPOSITIONS and "by" not in other and _parse_name(list(other)) == name:
            return name._replace(nouns=(*name.nouns, *filter(_is_content_word, more)))
    return name


def _share_a_prefix(names: Sequence[Sequence[str]]) -> bool:
    if len(names) < 2 or any(len(parts) < 2 for parts in names):
        return False
    return len({parts[0] for parts in names}) == 1 and not verb_family(names[0][0])


def _opens_with_verb(parts: Sequence[str], spec: ToolSpec) -> bool:
    """Return whether a write opens with a verb that the lexicon lacks, as `snooze_ticket` does."""
    if not spec.writes or len(parts) < 2 or any(map(verb_family, parts)):
        return False
    taken = {terms(name)[0] for name in properties(spec.parameters)}
    if parts[0] in taken:
        return False
    return singular(parts[1]) in taken or terms(spec.description[:40])[0] == parts[0]


def _parse_name(parts: Sequence[str], opens_with_verb: bool = False) -> ParsedToolName:
    if (
        len(parts) > 2
        and parts[0] == "post"
        and verb_family(parts[1])
        and parts[1] not in _VERBS_THAT_ARE_NOUNS
    ):
        parts = parts[1:]  # the HTTP method, as in `post_accept_dispute`
    verb = parts[0] if opens_with_verb else next(filter(verb_family, parts), "")
    rest = list(parts)
    if verb:
        rest.remove(verb)
    if rest[:1] == ["up"]:  # as in `look_up_order`
        del rest[0]
    end = next((n for n, word in enumerate(rest) if n and word in _PREPOSITIONS), len(rest))
    return ParsedToolName(verb, verb_family(verb), tuple(filter(_is_content_word, rest[:end])))


def _is_content_word(word: str) -> bool:
    return word not in _PREPOSITIONS and not _FILLER_WORD.fullmatch(singular(word))


def record_kind(name: str) -> str:
    """Return the kind of record that a table holds: "order", for `orders` and `list_orders`."""
    parts = terms(name)
    return " ".join(_parse_name(parts).nouns if verb_family(parts[0]) == "read" else parts)
