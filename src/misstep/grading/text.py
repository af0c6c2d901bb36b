"""Finding words, phrases and numbers in an agent's text, whatever their case or formatting."""

import re
from decimal import Decimal
from functools import lru_cache

from misstep.core.tokens import Token, tokens
from misstep.core.values import Json

Keys = tuple[str | Decimal, ...]


def keys_of(item: Json) -> Keys:
    """The tokens that state a scalar."""
    if isinstance(item, int | float) and not isinstance(item, bool):
        return (Decimal(repr(item)),)
    return _keys_in(str(item))


@lru_cache(maxsize=4096)
def _keys_in(text: str) -> Keys:
    return tuple(token.key for token in tokens(text) if token.key != "\n")


def places(item: Json, words: list[Token]) -> list[range]:
    """Where the item stands among the tokens, as a whole word, phrase or number."""
    wanted = keys_of(item)
    if len(wanted) == 1:
        found = [n for n, word in enumerate(words) if word.key == wanted[0] and not word.is_part]
        is_code = isinstance(item, str) and re.fullmatch(r"0\d+", item)  # its zeros matter
        return [range(n, n + 1) for n in found if not is_code or words[n].text == item]
    spots = [index for index, word in enumerate(words) if word.key != "\n"]
    keys = tuple(words[index].key for index in spots)
    return [
        range(spots[start], spots[start + len(wanted) - 1] + 1)
        for start in range(len(keys) - len(wanted) + 1)
        if wanted and keys[start] == wanted[0] and keys[start : start + len(wanted)] == wanted
    ]


def mentions(text: str, item: Json) -> bool:
    return bool(places(item, tokens(text)))
