"""Searching documents: scoring them by BM25, and ranking them for a request."""

import heapq
import math
import re
import sqlite3
import struct
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from itertools import pairwise
from operator import add
from statistics import fmean
from typing import NamedTuple, Protocol

import msgspec
import Stemmer
from msgspec import Struct

from misstep.core.values import Json, digest, encode
from misstep.core.world import ToolSpec
from misstep.files.disk import cache_folder

NAME_WEIGHT = 5  # how often a tool's name is repeated in its text

DocumentScores = list[float]  # one for each document

# For ranking step by step. docs/measurements.md says what these were tuned on.
CONTEXT_WEIGHT = 0.35  # the whole request's say in each step's scores
VOTERS = 15  # the documents that vote for their group
VOTER_CONTEXT_WEIGHT = 0.6
VOTE_WITHIN_STEP = 6.0
VOTE_OVERALL = 4.0
MAX_STEPS = 200

MAX_EXPONENT = 600  # past it `exp` may overflow, and the leader has nearly the whole step
_STEP_BREAK = re.compile(r"[.!?;:,](?:\s+|$)|[\n。！？；：，]|\s\(?\d{1,2}\)\s")

_VERSION = 1  # of the terms and of `_build_index`; stored indexes of another are not used
MIN_CACHED_CHARACTERS = 50_000  # a smaller index is quick to build
MAX_PACKED_BYTES = 16 * 2**20  # of recent terms' weights, kept ready
_UNIT = 2**14  # weights are whole numbers, and this stands for 1
_POSTING = struct.Struct("<II")  # a text's position, and the term's weight in it

_Index = dict[str, bytes]  # each term's postings, packed

# Unlike `name_parts`, this is for prose too, and so keeps "APIs" and "mp3" whole.
_CAMEL_CASE_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Chinese and Japanese put no spaces between words, so each character counts as one.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W_\u3040-\u30ff\u4e00-\u9fff]{2,}")
_COMMON = (
    "about after again all am an and any are as at be because been before being between both but "
    "by can could did do does don during each few for from had has have he her here him his how "
    "if in into is it its just ll me more most my no nor not now of on once only or other our out "
    "over own re same she should so some such than that the their them then there these they this "
    "those through to too until up ve very was we were what when where which while who why will "
    "with would you your"
)
_STOPWORDS = frozenset(_COMMON.split())
_PREFIX = 4
_stemmer = Stemmer.Stemmer("english")

_CREATE_TABLE = (
    "PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, value)"
)
_SELECT = "SELECT key, value FROM entries WHERE key IN (SELECT value FROM json_each(?))"


class SearchDocument(Struct, frozen=True):
    """A text to search for. `text` is matched word by word; `gist`, if any, is embedded."""

    text: str
    gist: str = ""
    group: str = ""  # documents of one group tend to be wanted together
    aspects: tuple[str, ...] = ()  # more texts, whose embeddings are averaged with the gist's


class Retriever(Protocol):
    """Finds the documents that best fit a query.

    For example:

        retriever = WholeQueryRetriever(Bm25(["cancel an order", "track a parcel"]))
        await retriever.search("Where is my parcel?", 1)  # [1]
    """

    async def search(self, query: str, count: int) -> list[int]:
        """Return the positions of the best documents, best first. Ties keep their order."""


class DocumentScorer(Protocol):
    """Scores every document against each query. A retriever turns the scores into a ranking.

    For example:

        scorer = Bm25(["cancel an order", "track a parcel"])
        ((order, parcel),) = await scorer.scores(["parcel"])  # order == 0 < parcel
    """

    async def scores(self, queries: Sequence[str]) -> list[DocumentScores]:
        """Return a row of scores for each query."""


def tool_document(spec: ToolSpec) -> SearchDocument:
    """Return the document by which a tool is found."""
    parts = [*[spec.name] * NAME_WEIGHT, spec.description, spec.notes]
    parts += _schema_words(spec.parameters)
    aspects = (spec.name, spec.notes) if spec.notes else (spec.name,)
    return SearchDocument(" ".join(parts), f"{spec.name}. {spec.description}", spec.group, aspects)


def _schema_words(schema: Json) -> Iterator[str]:
    """Yield the names, descriptions and sample values of a schema's properties, at any depth."""
    if not isinstance(schema, dict):
        return
    for key in ("description", "enum", "examples", "default"):
        if schema.get(key) is not None:
            yield str(schema[key])
    yield from _schema_words(schema.get("items"))
    if isinstance(properties := schema.get("properties"), dict):
        for name, inner in properties.items():
            yield name
            yield from _schema_words(inner)


class WholeQueryRetriever:
    """Ranks by the request as a whole."""

    def __init__(self, scorer: DocumentScorer) -> None:
        self.scorer = scorer

    async def search(self, query: str, count: int) -> list[int]:
        (scores,) = await self.scorer.scores([query])
        return _top_k(scores, count)


class StepwiseRetriever:
    """Ranks for a request that asks for several things, so that each step gets its own tools.

    Documents compete within each step, and each keeps its best showing. With `groups`, the leading
    documents also vote, and documents of the winning groups move up.
    """

    def __init__(self, scorer: DocumentScorer, groups: Sequence[str] = ()) -> None:
        self.scorer = scorer
        self.groups = groups if len(set(groups)) > 1 else ()

    async def search(self, query: str, count: int) -> list[int]:
        rows = await self.scorer.scores([query, *split_steps(query)])
        (whole,) = _standardized(rows[:1])
        steps = _standardized(rows[1:] or rows, 1 - CONTEXT_WEIGHT)
        votes = self._votes(whole, steps)
        prior = [
            CONTEXT_WEIGHT * x + VOTE_WITHIN_STEP * v for x, v in zip(whole, votes, strict=True)
        ]
        shares = _best_shares(steps, prior)
        return _top_k([x + VOTE_OVERALL * v for x, v in zip(shares, votes, strict=True)], count)

    def _votes(self, whole: DocumentScores, steps: list[DocumentScores]) -> DocumentScores:
        """Return, for each document, its group's share of the vote."""
        if not self.groups:
            return [0.0] * len(whole)
        (peaks,) = _standardized([list(map(max, zip(*steps, strict=True)))])
        strength = _blend(whole, peaks, VOTER_CONTEXT_WEIGHT)
        tally: defaultdict[str, float] = defaultdict(float)
        for voter in _top_k(strength, VOTERS):
            tally[self.groups[voter]] += max(strength[voter], 0)
        # Squared, so that a clear winner takes nearly all, and a split vote stays split.
        total = sum(votes**2 for votes in tally.values()) or 1
        return [tally[group] ** 2 / total for group in self.groups]


def split_steps(request: str) -> list[str]:
    """Return the request's clauses and list items. A lone word, such as "Then", is not a step."""
    pieces = (piece.strip() for piece in _STEP_BREAK.split(request))
    steps = [piece for piece in pieces if " " in piece or (len(piece) > 3 and not piece.isascii())]
    return list(dict.fromkeys(steps))[:MAX_STEPS]


def _best_shares(steps: list[DocumentScores], prior: DocumentScores) -> DocumentScores:
    """Return the log of each document's largest share of any step, by a softmax."""
    shares = [-math.inf] * len(prior)
    for step in steps:
        logits = list(map(add, step, prior))
        top = max(logits)
        total = top if top > MAX_EXPONENT else math.log(sum(map(math.exp, logits)))
        for place, logit in enumerate(logits):
            if logit - total > shares[place]:
                shares[place] = logit - total
    return shares


class FusedScorer:
    """The mean of two scorers. The first query is the request, and the rest are its steps."""

    def __init__(self, one: DocumentScorer, other: DocumentScorer) -> None:
        self.scorers = one, other

    async def scores(self, queries: Sequence[str]) -> list[DocumentScores]:
        raw = [await scorer.scores(queries) for scorer in self.scorers]
        ones, others = (_standardized(rows[:1]) + _standardized(rows[1:]) for rows in raw)
        return [_blend(one, other, 0.5) for one, other in zip(ones, others, strict=True)]


def _top_k(scores: DocumentScores, count: int) -> list[int]:
    """Return the positions of the highest scores, highest first."""
    return heapq.nlargest(count, range(len(scores)), key=scores.__getitem__)


def _standardized(rows: Sequence[DocumentScores], spread: float = 1) -> list[DocumentScores]:
    """Return each row around a mean of 0, so that scores of different kinds can be added.

    The rows share one scale, on which their spreads average `spread`. So a row that matches nothing
    well stays weak.
    """
    if not rows:
        return []
    size, means = len(rows[0]), [sum(row) / len(row) for row in rows]
    distance = fmean(math.dist(row, [mean] * size) for row, mean in zip(rows, means, strict=True))
    scale = spread / (distance / math.sqrt(size) + 1e-9)
    return [[(x - mean) * scale for x in row] for row, mean in zip(rows, means, strict=True)]


def _blend(one: DocumentScores, other: DocumentScores, weight: float) -> DocumentScores:
    """Return a weighted mean, in which `one` has the given weight."""
    return [weight * a + (1 - weight) * b for a, b in zip(one, other, strict=True)]


def stems(text: str) -> list[str]:
    """Return the stems of a text's words, without stop words."""
    words = _WORD.findall(_CAMEL_CASE_BREAK.sub(" ", text).lower())
    return list(_stemmer.stemWords([word for word in words if word not in _STOPWORDS]))


def _terms(text: str) -> list[str]:
    """Return the stems and each pair of neighbours, so that a phrase counts for more."""
    return _with_pairs(stems(text))


def _loose_terms(text: str) -> list[str]:
    """Return the terms and each stem's first letters, so that "precip" finds "precipitation"."""
    single = stems(text)
    return _with_pairs(single) + [f"{stem[:_PREFIX]}*" for stem in single if len(stem) >= _PREFIX]


def _with_pairs(single: list[str]) -> list[str]:
    return single + [f"{first} {second}" for first, second in pairwise(single)]


class Bm25Parameters(NamedTuple):
    """How text is cut into terms, and BM25's two constants."""

    terms_of: Callable[[str], list[str]]
    k1: float  # how long repeats of a term keep counting
    b: float  # how much length is held against a text


STANDARD = Bm25Parameters(_terms, k1=1.5, b=0.75)


# A tool's name is repeated in its text, and a high k1 lets the repeats count.
FOR_TOOLS = Bm25Parameters(_loose_terms, k1=5, b=0.6)


class Bm25:
    """Scores texts by BM25.

    Each term's weights are packed into one long integer, 32 bits to a text. Adding two such
    integers adds all their weights at once, many times faster than a loop does.
    """

    def __init__(self, texts: Sequence[str], parameters: Bm25Parameters = STANDARD) -> None:
        large = sum(map(len, texts)) >= MIN_CACHED_CHARACTERS
        self._index = (_cached_index if large else _build_index)(texts, parameters)
        self._terms_of, self._width = parameters.terms_of, 4 * len(texts)
        self._weights = lru_cache(MAX_PACKED_BYTES // self._width)(self._pack)

    async def scores(self, queries: Sequence[str]) -> list[DocumentScores]:
        return [self._score(query) for query in queries]

    def _score(self, query: str) -> DocumentScores:
        total = sum(map(self._weights, self._index.keys() & self._terms_of(query)))
        return list(array("I", total.to_bytes(self._width, sys.byteorder)))

    def _pack(self, term: str) -> int:
        weights = array("I", bytes(self._width))
        for position, weight in _POSTING.iter_unpack(self._index[term]):
            weights[position] = weight
        return int.from_bytes(weights, sys.byteorder)


def _build_index(texts: Sequence[str], parameters: Bm25Parameters) -> _Index:
    terms_of, k1, b = parameters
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


def _cached_index(texts: Sequence[str], parameters: Bm25Parameters) -> _Index:
    """Return the index from the cache on disk, or build it and put it there."""
    terms_of, k1, b = parameters
    key = digest(encode([_VERSION, terms_of.__name__, k1, b, texts]))
    cache = DiskCache(f"bm25-{key}")
    with suppress(KeyError, ValueError):
        return msgspec.msgpack.decode(cache.get([key])[key], type=_Index)
    index = _build_index(texts, parameters)
    cache.put({key: msgspec.msgpack.encode(index)})
    return index


class DiskCache:
    """Bytes by key, in one SQLite file. A cache that cannot be used only costs time."""

    def __init__(self, name: str) -> None:
        self._path = cache_folder("retrieval", f"{name}.db")

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Return those of the entries that it has."""
        with suppress(OSError, sqlite3.Error), self._open() as db:
            return dict(db.execute(_SELECT, (encode(keys).decode(),)))
        return {}

    def put(self, entries: Mapping[str, bytes]) -> None:
        """Store the entries, if that can be done."""
        with suppress(OSError, sqlite3.Error), self._open() as db, db:
            db.executemany("REPLACE INTO entries VALUES (?, ?)", entries.items())

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as db:
            db.executescript(_CREATE_TABLE)
            yield db
