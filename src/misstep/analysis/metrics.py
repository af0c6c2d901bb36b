"""A run's metrics with their intervals, as a whole and by slice."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache

from misstep.analysis.savings import paired_conditions
from misstep.core.stats import MetricAccumulator, Metrics, Slices, pass_hat
from misstep.core.summary import Row
from misstep.suites import SUITES

MAX_K = 64  # pass^k stops here, however many trials a task has
_MAX_PENDING = 1000

# One metric over one task's episodes: its name, its weighted sum, the weight, and how many.
_Sum = tuple[str, float, float, int]
_Slice = tuple[str, str]  # a tag and its value

_COUNTS = ("turns", "calls", "redundant_calls", "replay_misses")
_ENGINE_AMOUNTS = (
    *_COUNTS,
    "latency",
    "cost",
    "tokens",
    "input_tokens",
    "output_tokens",
    "satisfaction",
)


class MetricAggregator:
    """Accumulates a run's metrics and slices, one task at a time so that memory stays flat."""

    def __init__(self) -> None:
        self._whole = _Tallies()
        self._slices: dict[_Slice, _Tallies] = defaultdict(_Tallies)

    def add(self, rows: list[Row]) -> None:
        """Add all the episodes of one task."""
        finished = [row for row in rows if row.outcome != "errored"]
        sums = _task_sums(finished)
        paired = paired_conditions(finished)
        self._whole.add(sums, paired)
        for key, members in _by_slice(finished).items():
            if len(members) == len(finished):
                self._slices[key].add(sums, paired)
            else:
                self._slices[key].add(_task_sums(members), paired_conditions(members))

    def metrics(self) -> Metrics:
        return self._whole.estimates()

    def slices(self) -> Slices:
        nested: Slices = {}
        for tag, value in sorted(self._slices, key=natural_order):
            nested.setdefault(tag, {})[value] = self._slices[tag, value].estimates()
        return nested


def _by_slice(rows: list[Row]) -> dict[_Slice, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        for key in {**row.scores.tags, "faults": row.faults}.items():
            groups[key].append(row)
    return groups


def natural_order(key: Iterable[str]) -> list[str]:
    """Return a sort key under which `2` comes before `10`."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), text) for text in key]


def _task_sums(rows: list[Row]) -> list[_Sum]:
    """Return each metric's weighted sum over one task's episodes."""
    parts = _outcome_sums(rows)
    for row in rows:
        metrics, weights = row.scores.metrics, row.scores.weights
        for name, value in metrics.items():
            weight = weights.get(name, 1.0)
            parts.append((name, value * weight, weight, 1))
    if len(rows) == 1:
        return parts
    merged: dict[str, _Sum] = {}
    for name, total, weight, n in parts:
        _, totals, weighed, count = merged.get(name, (name, 0.0, 0.0, 0))
        merged[name] = (name, totals + total, weighed + weight, count + n)
    return list(merged.values())


def _outcome_sums(rows: list[Row]) -> list[_Sum]:
    """Return the sums of success, and of pass^k under each fault condition."""
    by_condition: dict[str, list[bool]] = {}
    for row in rows:
        if row.outcome != "ungraded":
            by_condition.setdefault(row.faults, []).append(row.outcome == "passed")
    sums: list[_Sum] = []
    for passes in by_condition.values():
        trials, passed = len(passes), sum(passes)
        sums.append(("success", passed, trials, trials))
        for k in range(1, min(trials, MAX_K) + 1):
            sums.append((f"pass^{k}", pass_hat(trials, passed, k), 1.0, 1))
    return sums


class _Tallies:
    """A tally for each metric. Most tasks give the same few sums, so those are counted first."""

    def __init__(self) -> None:
        self._pending = Counter[_Sum]()
        self._by_name: dict[str, MetricAccumulator] = defaultdict(MetricAccumulator)
        self._out_of_range: set[str] = set()
        self._paired = 1  # the most conditions that shared a trial's replies

    def add(self, sums: list[_Sum], paired: int) -> None:
        self._paired = max(self._paired, paired)
        self._pending.update(sums)
        if len(self._pending) > _MAX_PENDING:
            self._tally_pending()

    def _tally_pending(self) -> None:
        for (name, total, weight, n), tasks in self._pending.items():
            if weight:
                self._by_name[name].add(total, weight, n, tasks)
                if not 0 <= total <= weight * (1 + 1e-9):
                    self._out_of_range.add(name)
        self._pending.clear()

    def estimates(self) -> Metrics:
        self._tally_pending()
        return {
            name: tally.amount()
            if name in self._out_of_range or is_amount(name)
            else tally.rate(self._paired)
            for name, tally in self._by_name.items()
            if name != "pass^1" or "pass^2" in self._by_name  # alone, it only repeats success
        }


@cache
def is_amount(metric: str) -> bool:
    """Return whether a metric is an amount, such as a cost, and not a rate.

    A benchmark's own metrics carry its name as a prefix, so no other benchmark is loaded.
    """
    prefix, dot, _ = metric.partition(".")
    provider = SUITES.find(prefix) if dot else None
    return metric in (provider.amounts if provider else _ENGINE_AMOUNTS)


def all_amounts() -> list[str]:
    """Return every metric that is an amount, the benchmarks' included."""
    providers = filter(None, (SUITES.find(name) for name in SUITES.names()))
    return [*_ENGINE_AMOUNTS, *(metric for provider in providers for metric in provider.amounts)]
