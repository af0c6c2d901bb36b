"""What a request costs, in US dollars."""

import math
from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from misstep.core.errors import InputError
from misstep.core.identity import by_identity
from misstep.core.records import Usage
from misstep.core.settings import Settings
from misstep.models.endpoint import Endpoint
from misstep.models.price_list import served_model

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

Price = Callable[[Usage], float]


class _Rates(NamedTuple):
    """For one token of each kind, and for the request itself."""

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


def price_for(endpoint: Endpoint, settings: Settings) -> Price | None:
    """A role's price: as stated for it, or for the agent if it is the same model, or as listed."""
    own = {"user": settings.user_price, "judge": settings.judge_price}.get(endpoint.role)
    if own:
        return stated_price(own, endpoint.flag("price"))
    if settings.price and (endpoint.role == "agent" or endpoint.label == settings.model):
        return stated_price(settings.price)
    return listed_price(endpoint)


def check_prices(settings: Settings) -> None:
    """Refuse a mistyped price for the user or the judge, who are first needed after spending."""
    for flag, text in (
        ("--user-price", settings.user_price),
        ("--judge-price", settings.judge_price),
    ):
        if text:
            stated_price(text, flag)


def stated_price(text: str, flag: str = "--price") -> Price:
    """The price that a flag gives. A cache rate that is left out is the input's."""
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
    return _Rates(fresh, output, read, written, written).cost


def listed_price(endpoint: Endpoint) -> Price | None:
    """The price in genai-prices' bundled list, if the model is there."""
    if endpoint.provider == "local":
        return lambda _: 0.0
    model = served_model(endpoint)
    return None if model is None else price_of(model)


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

    def per_input_token(*kinds: str) -> float:
        return float(
            (total(input_tokens=length, **dict.fromkeys(kinds, length)) - total()) / length
        )

    return _Rates(
        fresh=per_input_token(),
        output=float(total(input_tokens=length, output_tokens=1) - total(input_tokens=length)),
        cache_read=per_input_token("cache_read_tokens"),
        cache_write=per_input_token("cache_write_tokens"),
        cache_write_1h=per_input_token("cache_write_tokens", "cache_write_1h_tokens"),
        request=float(total()),
    )
