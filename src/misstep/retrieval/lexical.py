"""BM25 over an inverted index. Large indexes are kept on disk."""

import math
import struct
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import msgspec

from misstep.core.values import digest, encode
from misstep.retrieval.ranking import Scores
from misstep.retrieval.store import Store
from misstep.retrieval.words import loose_terms, terms

_VERSION = 1  # of the terms and of `_build`; stored indexes of another are not used
_WORTH_STORING = 50_000  # characters; a smaller index is quick to build
_PACKED_BYTES = 16 * 2**20  # of recent terms' weights, kept ready
_UNIT = 2**14  # weights are whole numbers, and this stands for 1
_POSTING = struct.Struct("<II")  # a text's position, and the term's weight in it

_Index = dict[str, bytes]  # each term's postings, packed


class Weighting(NamedTuple):
    terms_of: Callable[[str], list[str]]
    k1: float  # how long repeats of a term keep counting
    b: float  # how much length is held against a text


USUAL = Weighting(terms, k1=1.5, b=0.75)
# A tool's name is repeated in its text, and a high k1 lets the repeats count.
FOR_TOOLS = Weighting(loose_terms, k1=5, b=0.6)


class Bm25:
    """Each term's weights are packed into one long integer, 32 bits to a text. Adding two such
    integers adds all their weights at once, many times faster than a loop does."""

    def __init__(self, texts: Sequence[str], weighting: Weighting = USUAL) -> None:
        large = sum(map(len, texts)) >= _WORTH_STORING
        self._index = (_stored if large else _build)(texts, weighting)
        self._terms_of, self._width = weighting.terms_of, 4 * len(texts)
        self._weights = lru_cache(_PACKED_BYTES // self._width)(self._pack)

    async def scores(self, queries: Sequence[str]) -> list[Scores]:
        return [self._score(query) for query in queries]

    def _score(self, query: str) -> Scores:
        total = sum(map(self._weights, self._index.keys() & self._terms_of(query)))
        return list(array("I", total.to_bytes(self._width, sys.byteorder)))

    def _pack(self, term: str) -> int:
        weights = array("I", bytes(self._width))
        for position, weight in _POSTING.iter_unpack(self._index[term]):
            weights[position] = weight
        return int.from_bytes(weights, sys.byteorder)


def _build(texts: Sequence[str], weighting: Weighting) -> _Index:
    terms_of, k1, b = weighting
    counted = [Counter(terms_of(text)) for text in texts]
    average_length = fmean(counts.total() for counts in counted) or 1
    texts_with = Counter(term for counts in counted for term in counts)
    rarity = {term: math.log((len(texts) + 1) / (n + 0.5)) for term, n in texts_with.items()}
    postings: defaultdict[str, bytearray] = defaultdict(bytearray)
    for position, counts in enumerate(counted):
        damping = k1 * (1 - b + b * counts.total() / average_length)
        for term, count in counts.items():
            weight = rarity[term] * count / (count + damping)
            postings[term] += _POSTING.pack(position, round(weight * _UNIT))
    return {term: bytes(packed) for term, packed in postings.items()}


def _stored(texts: Sequence[str], weighting: Weighting) -> _Index:
    terms_of, k1, b = weighting
    key = digest(encode([_VERSION, terms_of.__name__, k1, b, texts]))
    store = Store(f"bm25-{key}")
    with suppress(KeyError, ValueError):
        return msgspec.msgpack.decode(store.get([key])[key], type=_Index)
    index = _build(texts, weighting)
    store.put({key: msgspec.msgpack.encode(index)})
    return index
