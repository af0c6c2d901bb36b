"""What a request costs, in US dollars."""

import math
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from misstep.core.errors import InputError
from misstep.core.identity import by_identity
from misstep.core.records import Usage
from misstep.models.endpoint import Endpoint

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

Price = Callable[[Usage], float]

_VENDORS = {"openai-responses": "openai", "gemini": "google"}


class _Rates(NamedTuple):
    """For one token of each kind, and for the request itself."""

    fresh: float
    cached: float
    output: float
    request: float = 0.0

    def cost(self, usage: Usage) -> float:
        cached = min(usage.cached_tokens, usage.input_tokens)
        reading = (usage.input_tokens - cached) * self.fresh + cached * self.cached
        return self.request + reading + usage.output_tokens * self.output


def stated_price(text: str) -> Price:
    try:
        read, written = (float(part) for part in text.split(","))
    except ValueError:
        read = written = -1.0
    if not (0 <= read < math.inf and 0 <= written < math.inf):
        raise InputError(f"--price takes IN,OUT in dollars for a million tokens, not {text!r}")
    return lambda usage: (usage.input_tokens * read + usage.output_tokens * written) / 1e6


def listed_price(endpoint: Endpoint) -> Price | None:
    """The price in genai-prices' bundled list, if the model is there. Nothing is fetched."""
    if endpoint.provider == "local":
        return lambda _: 0.0
    model = _listed_model(endpoint)
    return None if model is None else price_of(model)


def _listed_model(endpoint: Endpoint) -> "ModelInfo | None":
    from genai_prices import Usage, calc_price

    if endpoint.base_url:
        with suppress(LookupError):
            return calc_price(Usage(), endpoint.name, provider_api_url=endpoint.base_url).model
    with suppress(LookupError):
        vendor = _VENDORS.get(endpoint.provider, endpoint.provider)
        return calc_price(Usage(), endpoint.name, provider_id=vendor).model
    return None


def price_of(model: "ModelInfo") -> Price:
    """genai-prices' own sum takes as long as a whole request, so it is asked only for rates."""

    def price(usage: Usage) -> float:
        starts, rates = _tiers(model.get_prices(datetime.now(UTC)))  # some change by the hour
        return rates[bisect_left(starts, usage.input_tokens)].cost(usage)

    return price


@by_identity
def _tiers(prices: "ModelPrice") -> tuple[list[int], list[_Rates]]:
    """The input lengths past which rates change, and the rates below, between and above them."""
    tiers = (tier for price in vars(prices).values() for tier in getattr(price, "tiers", ()))
    starts = sorted({tier.start for tier in tiers})
    return starts, [_rates_at(prices, start + 1) for start in (0, *starts)]


def _rates_at(prices: "ModelPrice", length: int) -> _Rates:
    from genai_prices import Usage

    def total(**tokens: int) -> Decimal:
        return prices.calc_price(Usage(**tokens))["total_price"]

    fee, fresh = total(), total(input_tokens=length)
    cached = total(input_tokens=length, cache_read_tokens=length)
    output = total(input_tokens=length, output_tokens=1) - fresh
    return _Rates(*map(float, ((fresh - fee) / length, (cached - fee) / length, output, fee)))
