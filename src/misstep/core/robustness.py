"""Figures that combine a run's results under several fault conditions (after ToolMaze)."""

import math
from collections.abc import Mapping, Sequence

from misstep.core.statistics import Estimate, Metrics

ByFault = Mapping[str, Metrics]

_FAULTED = ("P1", "P2", "P3", "P4")


def trust_gap(by_fault: ByFault, recovery: str) -> Estimate | None:
    """How much better errors are handled than silent corruption that lasts as long."""
    pairs = [
        (by_fault[loud][recovery], by_fault[silent][recovery])
        for loud, silent in (("P1", "P3"), ("P2", "P4"))
        if recovery in by_fault.get(loud, {}) and recovery in by_fault.get(silent, {})
    ]
    terms = [
        (sign / len(pairs), e) for pair in pairs for sign, e in zip((1, -1), pair, strict=True)
    ]
    return _weighted_sum(terms) if terms else None


def composite(by_fault: ByFault, success: str, recovery: str, cost: str) -> Estimate | None:
    """(mean success over P0 to P4 + mean recovery + 1 − mean cost) / 3."""
    wanted = [(1 / 15, condition, success) for condition in ("P0", *_FAULTED)]
    wanted += [(1 / 12, condition, recovery) for condition in _FAULTED]
    wanted += [(-1 / 12, condition, cost) for condition in _FAULTED]
    if not all(name in by_fault.get(condition, {}) for _, condition, name in wanted):
        return None
    return _weighted_sum([(weight, by_fault[c][name]) for weight, c, name in wanted], 1 / 3)


def _weighted_sum(terms: Sequence[tuple[float, Estimate]], offset: float = 0.0) -> Estimate:
    """The terms come from the same tasks and move together, so their margins are added whole."""
    value = offset + math.fsum(weight * e.value for weight, e in terms)
    low = offset + math.fsum(min(weight * e.low, weight * e.high) for weight, e in terms)
    high = offset + math.fsum(max(weight * e.low, weight * e.high) for weight, e in terms)
    tasks = max(e.tasks for _, e in terms)
    return Estimate(round(value, 12), round(low, 12), round(high, 12), tasks, tasks)
