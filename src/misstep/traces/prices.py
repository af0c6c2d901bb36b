"""What a trace's tokens cost, where the trace does not say."""

from functools import lru_cache

from msgspec.structs import replace

from misstep.core.records import Usage
from misstep.models.prices import Price
from misstep.traces.formats import Trace

# Some models charge more for a long prompt, but none below this many tokens.
_FLAT_UP_TO = 30_000


def add_costs(trace: Trace, stated: Price | None) -> None:
    for event in trace.episode.events:
        usage = event.usage
        if usage and usage.cost is None and event.actor == "agent":
            price = stated or (trace.model and _listed(trace.model))
            if price:
                event.usage = replace(usage, cost=price(usage))


@lru_cache(maxsize=256)
def _listed(model: str) -> Price | None:
    """From genai-prices' bundled list, by the model's name alone. Nothing is fetched."""
    import genai_prices

    def exact(read: int, written: int, cached: int) -> float:
        usage = genai_prices.Usage(
            input_tokens=read, output_tokens=written, cache_read_tokens=cached
        )
        return float(genai_prices.calc_price(usage, model.rpartition("/")[2]).total_price)

    try:
        rates = exact(1, 0, 0), exact(0, 1, 0), exact(1, 0, 1)
    except (LookupError, ValueError):
        return None

    def price(usage: Usage) -> float:
        read, written = usage.input_tokens, usage.output_tokens
        cached = min(usage.cached_tokens, read)
        if read > _FLAT_UP_TO:
            return exact(read, written, cached)
        return (read - cached) * rates[0] + written * rates[1] + cached * rates[2]

    return price
