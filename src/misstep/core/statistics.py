"""Means and rates with 95% intervals, taking the task as the unit.

Trials of one task tend to agree, so they are worth less than as many independent episodes.
"""

import math
from collections.abc import Iterable
from functools import cache
from statistics import NormalDist

from msgspec import Struct

Z = NormalDist().inv_cdf(0.975)


class Estimate(Struct, frozen=True):
    value: float
    low: float
    high: float
    n: int
    tasks: int


Metrics = dict[str, Estimate]
Slices = dict[str, dict[str, Metrics]]  # by tag, then by its value


def wilson(rate: float, n: float) -> tuple[float, float]:
    """Wilson's score interval. `n` need not be whole."""
    pull = Z * Z / n
    centre = (rate + pull / 2) / (1 + pull)
    spread = Z * math.sqrt(rate * (1 - rate) / n + pull / (4 * n)) / (1 + pull)
    return (0.0 if rate <= 0 else centre - spread), (1.0 if rate >= 1 else centre + spread)


def t_coverage(t: float, degrees: int) -> float:
    """The chance that Student's t lies within ±t (Abramowitz and Stegun 26.7.3 and 26.7.4)."""
    angle = math.atan(t / math.sqrt(degrees))
    odd = degrees % 2
    term, total = math.cos(angle) if odd else 1.0, 0.0
    for power in range(odd, degrees - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if odd else series


@cache
def t_critical(degrees: int) -> float:
    """The 97.5th percentile of Student's t."""
    if degrees > 300:
        return Z + (Z**3 + Z) / (4 * degrees) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * degrees**2)
    low, high = Z, 13.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if t_coverage(middle, degrees) < 0.95 else (low, middle)
    return high


def pass_hat(trials: int, passes: int, k: int) -> float:
    """The chance that k trials, drawn from those made, all pass."""
    return math.comb(passes, k) / math.comb(trials, k)


class Tally:
    """Running sums for one metric, fed one task at a time."""

    __slots__ = ("cross", "n", "tasks", "total", "total_squares", "weight", "weight_squares")

    def __init__(self) -> None:
        self.n = self.tasks = 0
        self.total = self.weight = self.total_squares = self.weight_squares = self.cross = 0.0

    def add(self, total: float, weight: float = 1.0, n: int = 1, tasks: int = 1) -> None:
        """Add a task, or several alike, whose `n` episodes sum to `total` out of `weight`."""
        self.n += tasks * n
        self.tasks += tasks
        self.total += tasks * total
        self.weight += tasks * weight
        self.total_squares += tasks * total * total
        self.weight_squares += tasks * weight * weight
        self.cross += tasks * total * weight

    @property
    def mean(self) -> float:
        return self.total / self.weight

    @property
    def variance(self) -> float:
        """The cluster-robust variance of the mean; 0 where the tasks show no spread."""
        mean = self.mean
        residual = self.total_squares - 2 * mean * self.cross + mean * mean * self.weight_squares
        if self.tasks < 2 or residual <= 1e-12 * self.total_squares:
            return 0.0
        return residual / self.weight**2 * self.tasks / (self.tasks - 1)

    def rate(self) -> Estimate:
        """Wilson's interval on the effective sample size, between the tasks and the episodes."""
        mean, size = min(1.0, max(0.0, self.mean)), float(self.tasks)
        if self.variance:
            effective = mean * (1 - mean) / self.variance * (Z / t_critical(self.tasks - 1)) ** 2
            size = max(size, min(effective, self.n))
        elif 0 < mean < 1 < self.tasks:
            size = self.n
        return Estimate(mean, *wilson(mean, size), self.n, self.tasks)

    def amount(self) -> Estimate:
        """Student's interval. With no spread, it allows for the tasks that could differ."""
        mean = self.mean
        if self.variance:
            spread = t_critical(self.tasks - 1) * math.sqrt(self.variance)
        else:
            spread = (abs(mean) or 1.0) * wilson(0, self.tasks)[1]
        low = max(0.0, mean - spread) if mean >= 0 else mean - spread
        return Estimate(mean, low, mean + spread, self.n, self.tasks)


def rate_of(shares: Iterable[float]) -> Estimate:
    """The mean of one share for each task."""
    tally = Tally()
    for share in shares:
        tally.add(share)
    return tally.rate()
