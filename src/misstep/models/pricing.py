"""What requests cost in US dollars, and the cap on a run's spending.

A price comes from a flag such as `--price`, or else from the list that ships with genai-prices.
Nothing is fetched.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from misstep.core.chat import AssistantMessage, Model, ModelRequest
from misstep.core.errors import InputError, RunStopped, SpendingCapReached
from misstep.core.records import Event, Usage
from misstep.core.settings import Settings
from misstep.core.values import cache_by_identity, digest
from misstep.files.disk import cache_folder
from misstep.models.endpoint import Endpoint
from misstep.models.providers import provider_info

if TYPE_CHECKING:
    from genai_prices.types import MatchLogic, ModelInfo, ModelPrice, Provider


Price = Callable[[Usage], float]

# The makers that keep their weights, apart from those that `_has_open_weights` finds.
_CLOSED_MAKERS = ("openai", "anthropic", "google", "x-ai")

_NAMESPACE = re.compile(r"^(.*/)?([a-z-]+\.(?=[a-z]))*")  # models/, us.anthropic.
_RELEASE = re.compile(  # -20250929-v1:0, @001, -preview-05-06
    r"([-@](\d{3,8}(-\d\d){0,2}|\d\d-\d\d(\d\d)?|v\d(:\d)?|latest|preview|exp)){1,3}$"
)

_UNCOUNTED = "the server reports no token counts"


class _TokenRates(NamedTuple):
    """Dollars for one token of each kind, and for the request itself."""

    fresh: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    request: float = 0.0

    def cost(self, usage: Usage) -> float:
        read = min(usage.cached_tokens, usage.input_tokens)
        written = min(usage.cache_write_tokens, usage.input_tokens - read)
        for_an_hour = min(usage.cache_write_1h_tokens, written)
        return (
            self.request
            + (usage.input_tokens - read - written) * self.fresh
            + read * self.cache_read
            + (written - for_an_hour) * self.cache_write
            + for_an_hour * self.cache_write_1h
            + usage.output_tokens * self.output
        )


class _TieredRates(NamedTuple):
    """The input lengths past which rates change, and the rates below, between and above them."""

    starts: list[int]
    rates: list[_TokenRates]

    def cost(self, usage: Usage) -> float:
        return self.rates[bisect_left(self.starts, usage.input_tokens)].cost(usage)


_SAVED_RATES = msgspec.json.Decoder(_TieredRates | None)


# Spending


class Budget:
    """The US dollars spent by all of a run's models, and the cap on them."""

    def __init__(self, cap: float | None, spent: float = 0.0) -> None:
        self.cap, self.spent = cap, spent

    def check(self) -> None:
        """Raise `RunStopped` if the cap is reached."""
        if self.cap is not None and self.spent >= self.cap:
            raise SpendingCapReached(
                f"the spending cap of ${self.cap:g} is reached (${self.spent:.4f} spent); "
                "resume with a higher --max-cost"
            )


class MeteredModel:
    """A model whose replies are priced and charged to the budget."""

    def __init__(self, inner: Model, price: Price | None, budget: Budget) -> None:
        self.inner, self.price, self.budget = inner, price, budget

    async def complete(self, request: ModelRequest) -> AssistantMessage:
        self.budget.check()
        tries = _RequestMeter(self)
        reply = await self.inner.complete(replace(request, meter=tries))
        if self._is_uncounted(reply.usage):
            if self.budget.cap is not None:
                raise RunStopped(f"{_UNCOUNTED}, so --max-cost cannot be enforced")
            reply.notes += (f"For some replies {_UNCOUNTED}, so the cost is too low.",)
            return reply
        reply.usage = self.charge(reply.usage)
        if tries.cost:
            reply.usage = replace(reply.usage, cost=(reply.usage.cost or 0.0) + tries.cost)
        return reply

    def charge(self, usage: Usage) -> Usage:
        """Add the usage's cost to the budget, and return the usage with that cost.

        A stated cost of 0 gives way to a known price, since gateways state only their own fee.
        """
        if self.price and not usage.cost:
            usage = replace(usage, cost=self.price(usage))
        self.budget.spent += usage.cost or 0.0
        return usage

    def _is_uncounted(self, usage: Usage) -> bool:
        is_counted = usage.input_tokens or usage.output_tokens or usage.cost is not None
        return bool(not is_counted and self.price and self.price(Usage(1, 1)))


class _RequestMeter:
    """The `UsageMeter` of one request. What its failed tries cost is added to the reply's cost."""

    def __init__(self, model: MeteredModel) -> None:
        self.model, self.cost = model, 0.0

    def charge(self, usage: Usage) -> Usage:
        usage = self.model.charge(usage)
        self.cost += usage.cost or 0.0
        return usage

    def reserve(self, estimate: Usage) -> None:
        self.model.charge(estimate)

    def check(self) -> None:
        self.model.budget.check()


# Finding a price


def price_for(endpoint: Endpoint, settings: Settings) -> Price | None:
    """Return a role's price, or None if it is unknown.

    The role's own flag comes first, then `--price` if this is the agent's model, then the list.
    """
    own = {"user": settings.user_price, "judge": settings.judge_price}.get(endpoint.role)
    if own:
        return parse_price(own, endpoint.flag("price"))
    if settings.price and (endpoint.role == "agent" or endpoint.label == settings.model):
        return parse_price(settings.price)
    return listed_price(endpoint)


def check_prices(settings: Settings) -> None:
    """Raise `InputError` for a mistyped price of the user's or the judge's model.

    Those models may first be needed after money has been spent.
    """
    for flag, text in (
        ("--user-price", settings.user_price),
        ("--judge-price", settings.judge_price),
    ):
        if text:
            parse_price(text, flag)


def parse_price(text: str, flag: str = "--price") -> Price:
    """Parse a flag such as `--price 3,15`. A cache rate that is left out is the input's."""
    try:
        rates = [float(part) / 1e6 for part in text.split(",")]
    except ValueError:
        rates = []
    if not (2 <= len(rates) <= 4 and all(0 <= rate < math.inf for rate in rates)):
        raise InputError(
            f"{flag} takes IN,OUT[,CACHE_READ[,CACHE_WRITE]] in dollars for a million tokens, "
            f"not {text!r}"
        )
    fresh, output, read, written = [*rates, rates[0], rates[0]][:4]
    return _TokenRates(fresh, output, read, written, written).cost


def add_costs(events: Iterable[Event], model: str | None, stated: Price | None) -> None:
    """Price the agent's turns in a trace that gives no costs: as `stated`, or else as listed."""
    for event in events:
        usage = event.usage
        if usage and usage.cost is None and event.actor == "agent":
            price = stated or (model and _price_by_name(model))
            if price:
                event.usage = replace(usage, cost=price(usage))


# The price list


def listed_price(endpoint: Endpoint) -> Price | None:
    """Return the price of an endpoint's model in the list, if it is there.

    Loading the list takes a quarter of a second, so the answer is saved in the cache folder, unless
    it changes with the date or the hour.
    """
    if endpoint.provider == "local":
        return lambda _: 0.0
    with suppress(OSError, msgspec.DecodeError):
        rates = _SAVED_RATES.decode(_saved_rates_path(endpoint).read_bytes())
        return rates.cost if rates else None
    model = _entry_for_endpoint(endpoint)
    if model and isinstance(model.prices, list):
        return price_of_entry(model)
    rates = _tiers(model.get_prices(datetime.now(UTC))) if model else None
    with suppress(OSError):
        (path := _saved_rates_path(endpoint)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.encode(rates))
    return rates.cost if rates else None


def _saved_rates_path(endpoint: Endpoint) -> Path:
    """Return a path that changes with the model, its address, the list and this module's rules."""
    spec = find_spec("genai_prices")
    assert spec and spec.origin
    sources = Path(spec.origin).with_name("data.py"), Path(__file__)
    model = provider_info(endpoint.provider), endpoint.name, endpoint.base_url
    return cache_folder("prices", digest([model, *(digest(s.read_bytes()) for s in sources)]))


@lru_cache(maxsize=256)
def _price_by_name(name: str) -> Price | None:
    """Return the maker's price for a model that is known only by name, as in a trace."""
    model = _entry_for_name(name)
    return None if model is None else price_of_entry(model)


def price_of_entry(model: "ModelInfo") -> Price:
    """Return the price of one of the list's entries, at the time of each request."""
    return lambda usage: _tiers(model.get_prices(datetime.now(UTC))).cost(usage)


@cache_by_identity
def _tiers(prices: "ModelPrice") -> _TieredRates:
    """Return an entry's prices as rates. genai-prices' own sum takes as long as a request."""
    tiers = (tier for price in vars(prices).values() for tier in getattr(price, "tiers", ()))
    starts = sorted({tier.start for tier in tiers})
    return _TieredRates(starts, [_rates_at(prices, start + 1) for start in (0, *starts)])


def _rates_at(prices: "ModelPrice", length: int) -> _TokenRates:
    from genai_prices import Usage

    def total(**tokens: int) -> Decimal:
        return prices.calc_price(Usage(**tokens))["total_price"]

    def per_input_token(*kinds: str) -> float:
        return float(
            (total(input_tokens=length, **dict.fromkeys(kinds, length)) - total()) / length
        )

    return _TokenRates(
        fresh=per_input_token(),
        output=float(total(input_tokens=length, output_tokens=1) - total(input_tokens=length)),
        cache_read=per_input_token("cache_read_tokens"),
        cache_write=per_input_token("cache_write_tokens"),
        cache_write_1h=per_input_token("cache_write_tokens", "cache_write_1h_tokens"),
        request=float(total()),
    )


def _entry_for_endpoint(endpoint: Endpoint) -> "ModelInfo | None":
    """Return the list's entry for a model at its address.

    An address that the list does not know is a gateway or the user's own server. Only the maker can
    be serving a closed model there, so that keeps the maker's price, and no other has one.
    """
    name, provider = endpoint.name.lower(), provider_info(endpoint.provider)
    if endpoint.base_url is None or provider.is_cloud:
        return _find_entry(_sellers().get(provider.seller), name)
    hosts = (p for p in _sellers().values() if re.match(p.api_pattern, endpoint.base_url))
    if model := _find_entry(next(hosts, None), name):
        return model
    return _entry_for_name(name) if _maker(name).id in _CLOSED_MAKERS else None


def _entry_for_name(name: str) -> "ModelInfo | None":
    """Return the maker's entry for a model, unless anyone may be serving it.

    Bedrock has its own names, and its own prices.
    """
    name = name.lower()
    if _has_open_weights(name):
        return None
    on_bedrock = _NAMESPACE.sub("", name) != name.rpartition("/")[2]
    return _find_entry(_sellers()["aws"] if on_bedrock else _maker(name), name)


@cache
def _sellers() -> dict[str, "Provider"]:
    from genai_prices.data import providers

    return {provider.id: provider for provider in providers}


def _maker(name: str) -> "Provider":
    """Return who makes models with such a name. OpenAI is the default, as its names vary most."""
    bare = _NAMESPACE.sub("", name)
    makers = (p for p in _sellers().values() if p.model_match and p.model_match.is_match(bare))
    return next(makers, _sellers()["openai"])


def _has_open_weights(name: str) -> bool:
    """Return whether the list has the model at Hugging Face or Groq, which serve open weights."""
    hosts = (p for p in _sellers().values() if p.id.startswith(("huggingface", "groq")))
    return _stem(name) in {_stem(model.id) for host in hosts for model in host.models}


def _find_entry(seller: "Provider | None", name: str) -> "ModelInfo | None":
    """Return the seller's entry for exactly this model.

    The list matches by prefix, so it would take `claude-opus-4-10` for `claude-opus-4-1`. A match
    counts only if the names differ by no more than a namespace and a release's tag.
    """
    if seller is None:
        return None
    is_tuned = name.startswith("ft:") or ".ft-" in name  # the rest of its name is its owner's
    for spelling in (name, name.rpartition("/")[2]):
        model = seller.find_model(spelling, all_providers=list(_sellers().values()))
        if model and (
            is_tuned or _stem(name) in map(_stem, [model.id, *_matched_names(model.match)])
        ):
            return model
    return None


def _matched_names(match: "MatchLogic") -> Iterator[str]:
    for part in vars(match).values():
        if isinstance(part, str):
            yield part
        else:
            for clause in part:
                yield from _matched_names(clause)


def _stem(name: str) -> str:
    """Return a model's name without its namespace, date and version, and with dashes for dots."""
    stem = _RELEASE.sub("", _NAMESPACE.sub("", name.lower()))
    return stem.replace(".", "-").rstrip("-@")
