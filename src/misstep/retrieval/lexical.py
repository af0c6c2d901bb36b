"""BM25 over an inverted index. Large indexes are kept on disk."""

import math
import struct
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

import msgspec

from misstep.core.values import digest, encode
from misstep.retrieval.ranking import Scores
from misstep.retrieval.store import Store
from misstep.retrieval.words import terms

_VERSION = 1  # of `terms` and `_build`; stored indexes of another are not used
_WORTH_STORING = 50_000  # characters; a smaller index is quick to build
_POSTING = struct.Struct("<If")  # a text's position, and the term's weight in it

_Index = dict[str, bytes]  # each term's postings, packed


class Bm25:
    """`k1` says how long repeats of a term keep counting, and `b` how much length is held against
    a text."""

    def __init__(self, texts: Sequence[str], k1: float = 1.5, b: float = 0.75) -> None:
        large = sum(map(len, texts)) >= _WORTH_STORING
        self._index = (_stored if large else _build)(texts, k1, b)
        self._size = len(texts)

    async def scores(self, queries: Sequence[str]) -> list[Scores]:
        return [self._score(query) for query in queries]

    def _score(self, query: str) -> Scores:
        scores = [0.0] * self._size
        for term in dict.fromkeys(terms(query)):
            for position, weight in _POSTING.iter_unpack(self._index.get(term, b"")):
                scores[position] += weight
        return scores


def _build(texts: Sequence[str], k1: float, b: float) -> _Index:
    counted = [Counter(terms(text)) for text in texts]
    average_length = fmean(counts.total() for counts in counted) or 1
    texts_with = Counter(term for counts in counted for term in counts)
    rarity = {term: math.log((len(texts) + 1) / (n + 0.5)) for term, n in texts_with.items()}
    postings: defaultdict[str, bytearray] = defaultdict(bytearray)
    for position, counts in enumerate(counted):
        damping = k1 * (1 - b + b * counts.total() / average_length)
        for term, count in counts.items():
            postings[term] += _POSTING.pack(position, rarity[term] * count / (count + damping))
    return {term: bytes(packed) for term, packed in postings.items()}


def _stored(texts: Sequence[str], k1: float, b: float) -> _Index:
    key = digest(encode([_VERSION, k1, b, texts]))
    store = Store(f"bm25-{key}")
    with suppress(KeyError, ValueError):
        return msgspec.msgpack.decode(store.get([key])[key], type=_Index)
    index = _build(texts, k1, b)
    store.put({key: msgspec.msgpack.encode(index)})
    return index
