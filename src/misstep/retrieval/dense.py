"""Cosine similarity between embeddings, which are kept on disk."""

import math
from array import array
from collections.abc import Sequence
from typing import Protocol

from misstep.core.values import digest, encode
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


async def unit_vectors(model: Embedder, texts: Sequence[str]) -> list[Vector]:
    """Each text's vector. Only those that the store lacks are computed."""
    store, keys = Store(model.identity), [digest(encode(text)) for text in texts]
    found = store.get(keys)
    new = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
    missing = list(new)
    for start in range(0, len(missing), _BATCH):
        batch = missing[start : start + _BATCH]
        vectors = await model.embed([new[key] for key in batch])
        entries = dict(zip(batch, map(_packed_unit, vectors), strict=True))
        store.put(entries)
        found |= entries
    return [tuple(array("f", found[key])) for key in keys]


def _packed_unit(vector: Sequence[float]) -> bytes:
    length = math.hypot(*vector) or 1
    return array("f", [x / length for x in vector]).tobytes()
