"""What requests cost, and the cap on a run's spending."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from misstep.core.chat import Model, Reply, Request
from misstep.core.errors import InputError, RunStopped
from misstep.core.records import Usage
from misstep.models.endpoint import Endpoint

Price = Callable[[Usage], float]

_VENDORS = {"openai-responses": "openai", "gemini": "google"}


class Budget:
    """US dollars spent by all of a run's models."""

    def __init__(self, cap: float | None, spent: float = 0.0) -> None:
        self.cap, self.spent = cap, spent

    def check(self) -> None:
        if self.cap is not None and self.spent >= self.cap:
            raise RunStopped(
                f"the spending cap of ${self.cap:g} is reached (${self.spent:.4f} spent); "
                "resume with a higher --max-cost"
            )


class Metered:
    """A model whose replies are priced and charged to the budget."""

    def __init__(self, inner: Model, price: Price | None, budget: Budget) -> None:
        self.inner, self.price, self.budget = inner, price, budget

    async def complete(self, request: Request) -> Reply:
        self.budget.check()
        reply = await self.inner.complete(request)
        if self.price and reply.usage.cost is None:
            reply.usage = replace(reply.usage, cost=self.price(reply.usage))
        self.budget.spent += reply.usage.cost or 0.0
        return reply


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
    import genai_prices

    vendor = _VENDORS.get(endpoint.provider, endpoint.provider)
    places: list[dict[str, str]] = [{"provider_id": vendor}]
    if endpoint.base_url:
        places.insert(0, {"provider_api_url": endpoint.base_url})

    def price(usage: Usage) -> float:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=min(usage.cached_tokens, usage.input_tokens),
        )
        return float(genai_prices.calc_price(counts, endpoint.name, **places[0]).total_price)  # type: ignore[call-overload]

    while places:
        try:
            price(Usage(1, 1))
        except LookupError:
            places.pop(0)
        else:
            return price
    return None
