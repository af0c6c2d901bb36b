"""Which metrics are amounts. Any other is a rate, as long as its values lie between 0 and 1."""

from functools import cache

from misstep import plugins

_COUNTS = ("turns", "calls", "redundant_calls", "replay_misses")
_ENGINES = (*_COUNTS, "latency", "cost", "tokens", "input_tokens", "output_tokens", "satisfaction")


@cache
def is_amount(metric: str) -> bool:
    """A benchmark's own metrics carry its name as a prefix, so no other benchmark is loaded."""
    prefix, dot, _ = metric.partition(".")
    family = plugins.find("suites", prefix) if dot else None
    return metric in (family.amounts if family else _ENGINES)


def all_amounts() -> list[str]:
    families = filter(None, (plugins.find("suites", name) for name in plugins.names("suites")))
    return [*_ENGINES, *(metric for family in families for metric in family.amounts)]
