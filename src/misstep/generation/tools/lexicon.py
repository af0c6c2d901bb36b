"""The word lists of `lexicon.yaml`, and the reading of names with them."""

from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import inflection

from misstep.core.values import JsonObject
from misstep.files.documents import read_document
from misstep.generation.english import words

ID_WORDS = ("id", "sid", "uuid", "key", "slug", "reference", "ref", "code", "number", "sku")
PREPOSITIONS = ("by", "for", "in", "to", "from", "with", "of", "on", "as")
_EMPTY = ("all", "detail", "info", "information", "data", "individual", "the", "a", "an")
_NOUNS_TOO = ("book", "file", "issue", "log", "new", "record", "request", "schedule")


@cache
def lexicon() -> JsonObject:
    data: JsonObject = read_document(Path(__file__).with_name("lexicon.yaml")).data
    return data


@cache
def family_of(verb: str) -> str:
    """`read`, `create`, `update`, `end` or `other`; empty for a word that is no known verb."""
    return next((name for name, verbs in lexicon()["verbs"].items() if verb in verbs.split()), "")


def is_one_of(group: str, kind: str) -> bool:
    return kind.rpartition(" ")[2] in lexicon()[group].split()


@cache
def singular(word: str) -> str:
    return word if len(word) < 4 and word != "ids" else str(inflection.singularize(word))


@cache
def terms(name: str) -> tuple[str, ...]:
    """The words of a name, in lower case and in the singular."""
    return tuple(singular(word) for word in words(name).lower().split()) or (name,)


def said(name: str) -> str:
    """A field's or a parameter's name as it stands in a sentence."""
    shown = {"url": "URL", "sid": "SID", "ids": "IDs", "zip": "zip code", "zip code": "zip code"}
    text = words(name)
    return shown.get(text) or " ".join(shown.get(word, word) for word in text.split())


def is_plural(noun: str) -> bool:
    last = noun.rpartition(" ")[2]
    return singular(last) != last


def participle(verb: str) -> str:
    first, space, rest = verb.partition(" ")
    stem = first[:-1] + "i" if first.endswith("y") and first[-2:-1] not in "aeo" else first
    done: str = lexicon()["participles"].get(first) or stem.removesuffix("e") + "ed"
    return done + space + rest


def indefinite(noun: str) -> str:
    return f"an {noun}" if noun[0] in "aeio" or noun.startswith(("up", "un")) else f"a {noun}"


class Name(NamedTuple):
    """A tool's name, read as a verb and what follows it."""

    verb: str  # empty if the name has none
    nouns: tuple[str, ...]  # as written, up to the first preposition

    @property
    def family(self) -> str:
        return family_of(self.verb)

    @property
    def terms(self) -> tuple[str, ...]:
        return tuple(map(singular, self.nouns))


def read_names(names: Sequence[str]) -> dict[str, Name]:
    """A prefix that all share, as in `git_add`, is no part of any."""
    split = [words(name).lower().split() for name in names]
    columns = zip(*(parts[:-1] for parts in split), strict=False) if len(names) > 1 else ()
    shared = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
    skip = next((n for n, word in enumerate(shared) if family_of(word)), len(shared))
    return {name: read_name(parts[skip:]) for name, parts in zip(names, split, strict=True)}


def read_name(parts: Sequence[str]) -> Name:
    if len(parts) > 2 and parts[0] == "post" and family_of(parts[1]) and parts[1] not in _NOUNS_TOO:
        parts = parts[1:]
    place = next((n for n, word in enumerate(parts) if family_of(word)), None)
    rest = [word for n, word in enumerate(parts) if n != place]
    rest = rest[1:] if rest[:1] == ["up"] else rest
    end = next((n for n, word in enumerate(rest) if n and word in PREPOSITIONS), len(rest))
    nouns = tuple(word for word in rest[:end] if singular(word) not in (*_EMPTY, *PREPOSITIONS))
    return Name("" if place is None else parts[place], nouns)
