"""Other names for tools and parameters. The same seed gives the same names."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import chain, count
from random import Random

from misstep.core.values import digest

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\da-zA-Z_]+")
_TOKEN = re.compile(r"[\w-]+")

# A new name keeps its meaning, as the names in another vendor's API would.
_ALIKE = """
get fetch retrieve obtain | find locate lookup | search seek | list enumerate | read load
create make | add append | update amend modify | set assign | delete erase remove | send dispatch
post publish | cancel revoke | book reserve | check inspect | close shut | restart reboot
calculate compute | convert transform | refund reimburse | transfer move | write save
id ref identifier | user member | customer client | order purchase | account acct | product article
item entry | name label | title heading | text content | message msg | note remark comment
amount sum | quantity qty | price cost | date day | start begin | end finish | limit cap
query terms | status state | type kind | path location | reason cause | email mail | city town
details info | owner holder | issue ticket | file document | host machine | page sheet
"""
_GROUPS = [group.split() for group in re.split(r"[|\n]", _ALIKE)]
_SYNONYMS = {word: [other for other in g if other != word] for g in _GROUPS for word in g}
_FIRST = {word: group[0] for group in _GROUPS for word in group}
_VENDORS = ("arlo", "brix", "corvo", "dyne", "eska", "fenn", "gavo", "hux")


def words_in(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def stems(name: str) -> frozenset[str]:
    """A name's words, with synonyms and plurals made alike."""
    singular = (word if word in _FIRST else word.rstrip("s") for word in words_in(name))
    return frozenset(_FIRST.get(word, word) for word in singular)


def _reworded(name: str, seed: str) -> list[str]:
    words = words_in(name) or ["it"]
    return [Random(f"{seed}/{w}").choice(_SYNONYMS[w]) if w in _SYNONYMS else w for w in words]


def tool_alias(name: str, opaque: bool, seed: str) -> str:
    if opaque:
        return f"op_{digest([seed, name])[:6]}"
    first, *rest = _reworded(name, seed)
    return "_".join([Random(seed).choice(_VENDORS), *rest, first])


def parameter_alias(name: str, seed: str) -> str:
    first, *rest = _reworded(name, seed)
    alias = first + "".join(word.capitalize() for word in rest)
    return f"{alias}Value" if alias.lower() == name.lower() else alias


def distinct(alias: str, *taken: Collection[str]) -> str:
    numbered = chain([alias], (f"{alias}{number}" for number in count(2)))
    return next(name for name in numbered if not any(name in names for names in taken))


def renamed_in(text: str, aliases: Mapping[str, str]) -> str:
    """The text with new names for old. A name that is also a plain word must stand in quotes."""

    def swap(token: re.Match[str]) -> str:
        name, (start, end) = token[0], token.span()
        if name not in aliases:
            return name
        marked = text[start - 1 : start] in ("`", "'", '"') or text[end : end + 1] == "("
        return aliases[name] if marked or len(words_in(name)) > 1 else name

    return _TOKEN.sub(swap, text)
