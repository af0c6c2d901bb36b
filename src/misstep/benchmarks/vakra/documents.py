"""Capability 4's documents: upstream's chunks, read from its Chroma store and searched by BM25."""

import heapq
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from misstep.benchmarks.vakra.rest import json_reply, status_failure
from misstep.core.errors import InputError
from misstep.core.values import JsonObject
from misstep.core.world import Response, ToolSpec
from misstep.retrieval.search import Bm25
from misstep.worlds.sql.database import MAX_LOAD_SECONDS, QueryFailed, Row, SqliteDatabase

DEFAULT_RESULTS = 10
MAX_LOADED_COLLECTIONS = 8  # the others' indexes wait on disk

_RETRIEVERS_HOST = "http://localhost:8001"  # only named in errors; nothing is sent there
_SCHEMA = {
    "type": "object",
    "properties": {
        "question": {"type": "string", "title": "Question"},
        "n_results": {"type": "integer", "title": "N Results", "default": DEFAULT_RESULTS},
    },
    "required": ["question"],
}
_CHUNKS = """
    SELECT chunk.embedding_id, body.string_value, document.string_value, origin.bool_value
    FROM collections
    CROSS JOIN segments ON segments.collection = collections.id
    CROSS JOIN embeddings AS chunk ON chunk.segment_id = segments.id
    CROSS JOIN embedding_metadata AS body ON body.id = chunk.id AND body.key = 'chroma:document'
    LEFT JOIN embedding_metadata AS document ON document.id = chunk.id AND document.key = 'doc_id'
    LEFT JOIN embedding_metadata AS origin ON origin.id = chunk.id AND origin.key = 'from_clapnq'
    WHERE collections.name = ? ORDER BY chunk.id
"""


class Chunk(NamedTuple):
    """A passage as upstream indexed it."""

    id: str
    text: str
    doc_id: str
    from_clapnq: int | None


class ChromaStore:
    """The SQLite file of a Chroma store, which holds every collection's texts but no vectors."""

    def __init__(self, path: Path) -> None:
        self._database = SqliteDatabase(path, MAX_LOAD_SECONDS)
        names = self._rows("SELECT name FROM collections ORDER BY name")
        self.collections = {name: ChunkSearch(name, self) for (name,) in names}
        self.indexed = lru_cache(MAX_LOADED_COLLECTIONS)(self._indexed)

    def _indexed(self, collection: str) -> tuple[list[Chunk], Bm25]:
        chunks = [Chunk(*row) for row in self._rows(_CHUNKS, collection)]
        return chunks, Bm25([chunk.text for chunk in chunks] or [""])

    def _rows(self, sql: str, *values: str) -> list[Row]:
        try:
            return self._database.query(sql, values).rows
        except QueryFailed as error:
            raise InputError(
                f"{self._database.path} cannot be read as a Chroma store: {error}"
            ) from None


class ChunkSearch:
    """The `query_<domain>` tool over one collection, which is loaded when it is first needed."""

    def __init__(self, name: str, store: ChromaStore) -> None:
        self.name, self._store = name, store

    def spec(self, description: str | None) -> ToolSpec:
        about = description or f"Search the {self.name.replace('_', ' ')} documents."
        return ToolSpec(f"query_{self.name}", about, _SCHEMA)

    def load(self) -> None:
        """Build the index now, so that no agent's time goes on it."""
        self._store.indexed(self.name)

    async def call(self, args: JsonObject) -> Response:
        """Return the best chunks. A distance is 0 for the best, and 1 if no word is shared."""
        if (count := int(args.get("n_results", DEFAULT_RESULTS))) < 1:
            return status_failure(500, f"{_RETRIEVERS_HOST}/{self.name}/query")
        chunks, scorer = self._store.indexed(self.name)
        (scores,) = await scorer.scores([args["question"]])
        best, top = heapq.nlargest(count, range(len(chunks)), scores.__getitem__), max(scores) or 1
        return json_reply({"results": [_result(chunks[n], 1 - scores[n] / top) for n in best]})


def _result(chunk: Chunk, distance: float) -> JsonObject:
    metadata = {"doc_id": chunk.doc_id, "from_clapnq": bool(chunk.from_clapnq)}
    return {"id": chunk.id, "text": chunk.text, "distance": distance, "metadata": metadata}
