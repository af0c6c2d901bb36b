"""The exact test of whether these very tasks got worse, by more than their trials vary.

Were the two agents alike, any way of dealing a task's trials between the two runs would be as
likely as any other. So the candidate's passes on a task are hypergeometric, and the test is on
their sum over the tasks (the exact form of the Cochran–Mantel–Haenszel test).
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from statistics import NormalDist, fmean
from typing import NamedTuple

# One-sided. It leaves the rest of the gate's 5% of false alarms to the test across tasks.
WITHIN_LEVEL = 0.04
MAX_EXACT_VARIANCE = 900  # some 2,000 noisy tasks; beyond it, the normal curve is as good
_NEGLIGIBLE = 1e-30
_DISTANCE = NormalDist().inv_cdf(1 - WITHIN_LEVEL) + NormalDist().inv_cdf(0.8)


class Trials(NamedTuple):
    """One task's trials under one condition, in the base and in the candidate."""

    base_passed: int
    base_trials: int
    passed: int
    trials: int

    @property
    def margins(self) -> tuple[int, int, int]:
        """All that the test takes as given: the two runs' trials, and their passes together."""
        return self.base_trials, self.trials, self.base_passed + self.passed

    @property
    def spread(self) -> float:
        """The variance of one trial, were both runs of one agent."""
        total, passes = self.base_trials + self.trials, self.base_passed + self.passed
        return passes * (total - passes) / (total * (total - 1))


class _Chances(NamedTuple):
    """A distribution over whole numbers from `least` up."""

    least: int
    chances: list[float]


def within_tasks(tasks: Sequence[Trials]) -> tuple[float, float]:
    """The candidate's passes less those that chance would give it, and the p-value on that side."""
    varied = [task for task in tasks if task.spread]
    passed = sum(task.passed for task in varied)
    expected = sum(n * passes / (m + n) for m, n, passes in (task.margins for task in varied))
    lead = round(passed - expected, 9)
    variance = sum(t.spread * t.trials * t.base_trials / (t.trials + t.base_trials) for t in varied)
    if variance > MAX_EXACT_VARIANCE:
        return lead, math.erfc((abs(lead) - 0.5) / math.sqrt(2 * variance)) / 2
    groups = Counter(task.margins for task in varied)
    least, chances = _sum_of(_repeated(*group) for group in groups.items())
    tail = (
        chance
        for total, chance in enumerate(chances, least)
        if (total <= passed if lead < 0 else total >= passed)
    )
    return lead, min(1.0, sum(tail))


@lru_cache(maxsize=4096)
def _repeated(margins: tuple[int, int, int], count: int) -> _Chances:
    """The candidate's passes on this many tasks with the same margins."""
    if count > 1:
        return _sum_of([_repeated(margins, count // 2), _repeated(margins, count - count // 2)])
    base_trials, trials, passes = margins
    possible = range(max(0, passes - base_trials), min(trials, passes) + 1)
    ways = [math.comb(trials, own) * math.comb(base_trials, passes - own) for own in possible]
    total = sum(ways)
    return _Chances(possible.start, [each / total for each in ways])


def _sum_of(parts: Iterable[_Chances]) -> _Chances:
    least, chances = 0, [1.0]
    for part in parts:
        summed = [0.0] * (len(chances) + len(part.chances) - 1)
        for start, weight in enumerate(part.chances):
            for place, chance in enumerate(chances, start):
                summed[place] += weight * chance
        kept = [place for place, chance in enumerate(summed) if chance > _NEGLIGIBLE]
        least, chances = least + part.least + kept[0], summed[kept[0] : kept[-1] + 1]
    return _Chances(least, chances)


def trials_needed(tasks: Sequence[Trials], drop: float) -> int:
    """About how many trials of each task, in each run, show such a drop four times in five."""
    spread = fmean(task.spread for task in tasks)
    needed = _DISTANCE**2 * 2 * spread / (len(tasks) * drop**2)
    return max(math.ceil(needed), min(min(t.trials, t.base_trials) for t in tasks) + 1)
