"""Tests on paired tasks. Each task gives one difference in success, from -1 to 1."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import NormalDist, fmean, pvariance

from misstep.core.statistics import Estimate, Z, t_coverage, t_critical

LEVEL = 0.05

_EXACT_UP_TO = 60  # tasks that differ; beyond that, the score test needs no help
_GRID = 840  # steps from 0 to 1, which makes rates over up to eight trials exact
_POWER = NormalDist().inv_cdf(0.8)


def paired_difference(differences: Sequence[float]) -> tuple[Estimate, float]:
    """The mean with its 95% interval, and the two-sided p-value of no difference.

    The interval leaves out 0 only if p is under 0.05.
    """
    n, mean = len(differences), round(fmean(differences), 12)
    up, down = Counter(differences), Counter(-each for each in differences)
    low, high = _lower_bound(up, mean), -_lower_bound(down, -mean)
    if (p := paired_p(differences)) >= LEVEL:
        low, high = min(low, 0.0), max(high, 0.0)
    return Estimate(mean, low, high, n, n), p


def paired_p(differences: Sequence[float]) -> float:
    mean = round(fmean(differences), 12)
    leads = Counter(each if mean > 0 else -each for each in differences)
    return max(_p_above_zero(leads, abs(mean)), sign_flip_p(differences))


def _lower_bound(seen: Counter[float], mean: float) -> float:
    """The lowest mean that the score test accepts, or that unseen tasks at -1 could explain."""
    n = seen.total()
    unseen = mean - (1 + mean) * (1 - math.pow(LEVEL, 1 / n))
    if len(seen) == 1:
        return unseen
    critical = t_critical(n - 1) ** 2
    tilt = _boundary(lambda tilt: _tilted(seen, mean, tilt)[1] < critical)
    return min(unseen, _tilted(seen, mean, tilt)[0])


def _p_above_zero(seen: Counter[float], mean: float) -> float:
    n, scored = seen.total(), 0.0
    if mean and min(seen) < 0:
        tilt = _boundary(lambda tilt: _tilted(seen, mean, tilt)[0] > 0)
        scored = 1 - t_coverage(math.sqrt(_tilted(seen, mean, tilt)[1]), n - 1)
    return max(scored, (1 + mean) ** -n)


def _tilted(seen: Counter[float], mean: float, tilt: float) -> tuple[float, float]:
    """A lower mean, and its squared score statistic. A tilt of 1 reaches the lowest value seen.

    The statistic takes its variance from the likeliest reweighting of the tasks that has that mean.
    With one trial a task it is Tango's, and at 0 it is McNemar's.
    """
    shift = (1 - tilt) / tilt - min(seen)
    lower = seen.total() / sum(count / (value + shift) for value, count in seen.items()) - shift
    return lower, seen.total() * max(0.0, mean - lower) / (lower + shift)


def _boundary(holds: Callable[[float], bool]) -> float:
    """Where between 0 and 1 a condition that holds near 0 stops holding."""
    low, high = 0.0, 1.0
    for _ in range(32):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return (low + high) / 2


def sign_flip_p(differences: Iterable[float]) -> float:
    """The exact chance of a sum this far from 0, were each sign a coin toss. 0 for many tasks."""
    steps = [step for each in differences if (step := round(each * _GRID))]
    if len(steps) > _EXACT_UP_TO:
        return 0.0
    ways = Counter({0: 1})
    for step in steps:
        ways.update({total + abs(step): count for total, count in ways.items()})
    whole, seen = sum(map(abs, steps)), abs(sum(steps))
    far = sum(count for rises, count in ways.items() if abs(2 * rises - whole) >= seen)
    return far / ways.total()


def holm(ps: Sequence[float]) -> list[float]:
    """Holm's correction: the chance of any false finding among them stays at the level."""
    adjusted, highest = list(ps), 0.0
    for rank, index in enumerate(sorted(range(len(ps)), key=ps.__getitem__)):
        adjusted[index] = highest = max(highest, min(1.0, ps[index] * (len(ps) - rank)))
    return adjusted


def tasks_needed(differences: Sequence[float], distance: float) -> int:
    """About how many tasks like these tell two means this far apart, four times in five."""
    by_spread = (Z + _POWER) ** 2 * pvariance(differences) / distance**2
    by_rarity = -math.log(LEVEL) / math.log1p(distance)
    return max(math.ceil(by_spread), math.ceil(by_rarity), 6)  # five tasks can never reach 0.05
