"""What a trace's tokens cost, where the trace does not say."""

from functools import lru_cache

from msgspec.structs import replace

from misstep.models.price_list import named_model
from misstep.models.prices import Price, price_of
from misstep.traces.formats import Trace


def add_costs(trace: Trace, stated: Price | None) -> None:
    for event in trace.episode.events:
        usage = event.usage
        if usage and usage.cost is None and event.actor == "agent":
            price = stated or (trace.model and _listed(trace.model))
            if price:
                event.usage = replace(usage, cost=price(usage))


@lru_cache(maxsize=256)
def _listed(name: str) -> Price | None:
    model = named_model(name)
    return None if model is None else price_of(model)
