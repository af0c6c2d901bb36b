"""Language models. `ModelPool` gives a run the model for each role.

A request passes through `CachedModel`, `pricing.MeteredModel` (the spending cap) and the provider's
model. For a built-in provider that is `client.HttpModel`, which writes the request in one of
`formats/` and posts it through `http.Transport`. To add a provider, see `providers/__init__.py`.
For an application, `routing.ModelRouter` comes first, and chooses among several such models.
"""

import asyncio
import dataclasses
import sqlite3
from contextlib import AsyncExitStack, suppress

import msgspec
from msgspec.structs import replace

from misstep.core.chat import AssistantMessage, Model, ModelRequest, OwnCredentials, Role
from misstep.core.errors import InputError, ModelUnreachable
from misstep.core.secrets import holds_secret
from misstep.core.settings import OWN_MODELS, Settings
from misstep.core.values import digest, encode
from misstep.files.disk import cache_folder
from misstep.models.endpoint import Endpoint, endpoint_for, provider_and_name
from misstep.models.pricing import Budget, MeteredModel, Price, check_prices, price_for
from misstep.models.providers import PROVIDERS, Provider


class ModelPool(AsyncExitStack):
    """A run's models by role, which share one budget. Closing the pool closes them all."""

    def __init__(self, settings: Settings, spent: float = 0.0) -> None:
        super().__init__()
        check_prices(settings)
        if settings.judge:  # a reader that cannot be named would only leave episodes unclear
            provider_and_name(settings.judge)
        self.settings = settings
        self.budget = Budget(settings.max_cost, spent)
        self._models: dict[Role, Model] = {}
        self._starting = asyncio.Lock()

    async def get(self, role: Role) -> Model:
        """Return the role's model, connecting to it on first use."""
        if role not in self._models:
            async with self._starting:
                if role not in self._models:
                    self._models[role] = await self._start(role)
        return self._models[role]

    async def _start(self, role: Role) -> Model:
        settings = self.settings
        if role == "agent" and settings.is_routed:
            from misstep.models.routing import ModelRouter

            await (router := ModelRouter(settings, self._connect)).start()
            return router
        if role == "reader":  # it takes the judge's flags, whichever model it is
            role, settings = "judge", _with_reader_as_judge(settings)
        endpoint = endpoint_for(role, settings)
        connect = PROVIDERS.require(endpoint.provider, "provider")
        return await self._connect(endpoint, price_for(endpoint, settings), connect)

    async def _connect(self, endpoint: Endpoint, price: Price | None, connect: Provider) -> Model:
        settings = self.settings
        if price is None and settings.max_cost is not None:
            raise InputError(
                f"--max-cost needs a price for {endpoint.label}, and none is listed; "
                f"give it with {endpoint.flag('price')} IN,OUT"
            )
        model = await self.enter_async_context(connect(endpoint))
        cached = CachedModel(MeteredModel(model, price, self.budget), endpoint, settings.cache)
        self.callback(cached.close)
        return NamedModel(cached, endpoint)


def _with_reader_as_judge(settings: Settings) -> Settings:
    if settings.default_reader and settings.default_reader[0] == settings.reader:  # as in its run
        model, price = settings.default_reader
        settings = dataclasses.replace(settings, model=model, price=price)
    return dataclasses.replace(settings, judge_model=settings.reader)


class NamedModel:
    """A model that puts its name on its replies to an external agent.

    It is given the agent's credentials only if it is the agent's own model.
    """

    def __init__(self, inner: Model, endpoint: Endpoint) -> None:
        self.inner, self.name = inner, endpoint.name or endpoint.provider
        self._is_own = endpoint.provider == OWN_MODELS

    async def complete(self, request: ModelRequest) -> AssistantMessage:
        if not request.proxied:
            return await self.inner.complete(request)
        if not self._is_own:
            proxied = replace(request.proxied, credentials=OwnCredentials())
            request = replace(request, proxied=proxied)
        reply = await self.inner.complete(request)
        calls = tuple(replace(call, model=self.name) for call in reply.calls)
        return replace(reply, model=self.name, calls=calls)


class CachedModel:
    """A model that answers repeated requests from a cache shared between runs.

    Failures are not cached. A judge's or reader's request that is under way is waited for, since
    the fault conditions of a trial often come to the same question at the same moment.
    """

    def __init__(self, inner: Model, endpoint: Endpoint, by_default: bool) -> None:
        self.inner, self.by_default = inner, by_default
        self._identity = digest(replace(endpoint, key_env=None, retries=0, timeout=0))
        self._store: sqlite3.Connection | None = None
        self._under_way: dict[str, asyncio.Future[ModelUnreachable | None]] = {}

    async def complete(self, request: ModelRequest) -> AssistantMessage:
        if not (self.by_default if request.cache is None else request.cache):
            return await self.inner.complete(request)
        store = self._store = self._store or _open_cache()
        key = digest([self._identity, _cache_key(request)])
        while earlier := self._under_way.get(key):
            if outage := await asyncio.shield(earlier):
                raise outage
        if row := store.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone():
            return replace(msgspec.json.decode(row[0], type=AssistantMessage), is_cached=True)
        reply = await (self._ask(request, key) if request.cache else self.inner.complete(request))
        if (request.usable is None or request.usable(reply)) and not _holds_secret(reply):
            row = key, msgspec.json.encode(reply)
            with suppress(sqlite3.OperationalError):  # a full disk must not cost a paid reply
                store.execute("REPLACE INTO replies VALUES (?, ?)", row)
        return reply

    async def _ask(self, request: ModelRequest, key: str) -> AssistantMessage:
        """Ask the model. Those who wait share an outage, rather than each retrying in turn."""
        outage, ended = None, self._under_way.setdefault(key, asyncio.Future())
        try:
            return await self.inner.complete(request)
        except ModelUnreachable as error:
            outage = error
            raise
        finally:
            del self._under_way[key]
            ended.set_result(outage)

    def close(self) -> None:
        if self._store:
            self._store.close()


def _holds_secret(reply: AssistantMessage) -> bool:
    """Return whether the reply holds a secret. Masking it would change what the model said."""
    return holds_secret(encode(reply).decode())


def _cache_key(request: ModelRequest) -> object:
    """Return the parts of a request that decide its reply."""
    turns = [
        (t.text, t.calls, t.echo) if isinstance(t, AssistantMessage) else t for t in request.turns
    ]
    own = request.proxied
    written = own and (own.format, own.operation, own.body, own.stream)
    return replace(request, turns=turns, usable=None, proxied=None), written


def _open_cache() -> sqlite3.Connection:
    path = cache_folder() / "replies.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # SQLite gives its other files the same mode
        path.chmod(0o600)
        store = sqlite3.connect(path, isolation_level=None, timeout=30)
        store.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply BLOB NOT NULL)"
        )
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"cannot use the cache {path}: {error}. It is safe to delete") from None
    return store
