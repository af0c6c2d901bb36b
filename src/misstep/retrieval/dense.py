"""Cosine similarity between embeddings, which are kept on disk."""

import math
from array import array
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Protocol

from misstep.core.values import digest, encode
from misstep.retrieval.documents import Document
from misstep.retrieval.ranking import Scores
from misstep.retrieval.store import Store

_BATCH = 64

Vector = tuple[float, ...]


class Embedder(Protocol):
    identity: str  # changes whenever the vectors might

    async def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]: ...


class Dense:
    def __init__(self, model: Embedder, vectors: Sequence[Vector]) -> None:
        self.model, self.vectors = model, vectors

    async def scores(self, queries: Sequence[str]) -> list[Scores]:
        asked = await unit_vectors(self.model, queries)
        return [[cosine(query, vector) for vector in self.vectors] for query in asked]


def cosine(one: Vector, other: Vector) -> float:
    """Between unit vectors. `math.dist` is several times faster than a dot product in Python."""
    return 1 - math.dist(one, other) ** 2 / 2 if any(one) and any(other) else 0.0


async def document_vectors(model: Embedder, documents: Sequence[Document]) -> list[Vector]:
    views = [(document.gist or document.text, *document.aspects) for document in documents]
    vectors = iter(await unit_vectors(model, [text for texts in views for text in texts]))
    return [_unit(_sum(islice(vectors, len(texts)))) for texts in views]


async def unit_vectors(model: Embedder, texts: Sequence[str]) -> list[Vector]:
    """Each text's vector. Only those that the store lacks are computed."""
    store, keys = Store(model.identity), [digest(encode(text)) for text in texts]
    found = store.get(keys)
    new = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
    missing = list(new)
    for start in range(0, len(missing), _BATCH):
        batch = missing[start : start + _BATCH]
        vectors = await model.embed([new[key] for key in batch])
        entries = {k: array("f", _unit(v)).tobytes() for k, v in zip(batch, vectors, strict=True)}
        store.put(entries)
        found |= entries
    return [tuple(array("f", found[key])) for key in keys]


def _sum(vectors: Iterable[Vector]) -> list[float]:
    return list(map(sum, zip(*vectors, strict=True)))


def _unit(vector: Sequence[float]) -> Vector:
    length = math.hypot(*vector) or 1
    return tuple([x / length for x in vector])
