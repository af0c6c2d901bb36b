"""Stored model replies, shared between runs."""

import sqlite3
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from misstep.core.chat import Model, Reply, Request
from misstep.core.errors import InputError
from misstep.core.values import digest
from misstep.home import cache_folder
from misstep.models.endpoint import Endpoint


class Cached:
    """A model that answers a request it has seen before from the store. Failures are not kept."""

    def __init__(self, inner: Model, endpoint: Endpoint, by_default: bool) -> None:
        self.inner, self.by_default = inner, by_default
        self._identity = digest(replace(endpoint, key_env=None, retries=0, timeout=0))
        self._store: sqlite3.Connection | None = None

    async def complete(self, request: Request) -> Reply:
        if not (self.by_default if request.cache is None else request.cache):
            return await self.inner.complete(request)
        store = self._store = self._store or _open_store()
        key = digest([self._identity, _as_key(request)])
        if row := store.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone():
            return msgspec.json.decode(row[0], type=Reply)
        reply = await self.inner.complete(request)
        if request.usable is None or request.usable(reply):
            row = key, msgspec.json.encode(reply)
            with suppress(sqlite3.OperationalError):  # a full disk must not cost a paid reply
                store.execute("REPLACE INTO replies VALUES (?, ?)", row)
        return reply

    def close(self) -> None:
        if self._store:
            self._store.close()


def _as_key(request: Request) -> object:
    """What of a request decides its reply."""
    turns = [(t.text, t.calls, t.echo) if isinstance(t, Reply) else t for t in request.turns]
    own = request.proxied
    written = own and (own.format, own.operation, own.body, own.forward is not None)
    return replace(request, turns=turns, usable=None, proxied=None), written


def _open_store() -> sqlite3.Connection:
    path = cache_folder() / "replies.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        store = sqlite3.connect(path, isolation_level=None, timeout=30)
        store.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply BLOB NOT NULL)"
        )
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"cannot use the cache {path}: {error}. It is safe to delete") from None
    return store
