"""Cosine similarity between embeddings, which are kept on disk."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Protocol

import numpy as np

from misstep.core.values import digest, encode
from misstep.home import cache_folder
from misstep.retrieval.ranking import Scores

_BATCH = 64


class Embedder(Protocol):
    identity: str  # changes whenever the vectors might

    async def embed(self, texts: Sequence[str]) -> Scores: ...


class Dense:
    def __init__(self, model: Embedder, vectors: Scores) -> None:
        self.model, self.vectors = model, vectors

    async def scores(self, queries: Sequence[str]) -> Scores:
        return await unit_vectors(self.model, queries) @ self.vectors.T


async def unit_vectors(model: Embedder, texts: Sequence[str]) -> Scores:
    """Each text's vector. Only those that the cache lacks are computed."""
    keys = [digest(encode(text)) for text in texts]
    with closing(_open_cache(model.identity)) as db:
        query = "SELECT key, vector FROM vectors WHERE key IN (SELECT value FROM json_each(?))"
        found: dict[str, bytes] = dict(db.execute(query, (encode(keys).decode(),)))
        new = list({k: t for k, t in zip(keys, texts, strict=True) if k not in found}.items())
        for start in range(0, len(new), _BATCH):
            batch = dict(new[start : start + _BATCH])
            vectors = (await model.embed(list(batch.values()))).astype(np.float32)
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
            rows = [(key, vector.tobytes()) for key, vector in zip(batch, vectors, strict=True)]
            found.update(rows)
            with suppress(sqlite3.Error), db:
                db.executemany("REPLACE INTO vectors VALUES (?, ?)", rows)
    return np.array([np.frombuffer(found[key], np.float32) for key in keys])


def _open_cache(identity: str) -> sqlite3.Connection:
    """A cache that cannot be used costs time, and nothing else."""
    schema = (
        "PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS vectors (key PRIMARY KEY, vector)"
    )
    with suppress(OSError, sqlite3.Error):
        (folder := cache_folder("retrieval")).mkdir(parents=True, exist_ok=True)
        return sqlite3.connect(folder / f"{identity}.db").executescript(schema).connection
    return sqlite3.connect(":memory:").executescript(schema).connection
