"""Indexes and embeddings on disk. A store that cannot be used costs time, and nothing else."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from misstep.core.values import encode
from misstep.home import cache_folder

_SET_UP = "PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, value)"
_SELECT = "SELECT key, value FROM entries WHERE key IN (SELECT value FROM json_each(?))"


class Store:
    def __init__(self, name: str) -> None:
        self._path = cache_folder("retrieval", f"{name}.db")

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """The entries that it has."""
        with suppress(OSError, sqlite3.Error), self._open() as db:
            return dict(db.execute(_SELECT, (encode(keys).decode(),)))
        return {}

    def put(self, entries: Mapping[str, bytes]) -> None:
        with suppress(OSError, sqlite3.Error), self._open() as db, db:
            db.executemany("REPLACE INTO entries VALUES (?, ?)", entries.items())

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as db:
            db.executescript(_SET_UP)
            yield db
