"""Statistics: means and rates with 95% intervals, and significance tests for comparing two runs.

The task is the unit, since trials of one task tend to agree and so are worth less than as many
independent episodes. Two runs are compared in three ways:

- across tasks (`paired_difference`), where each task gives one difference in success, from -1 to 1;
- within tasks (`within_tasks_test`), on whether these very tasks got worse;
- while they go on (`sequential_p`), which may be read after every task.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from statistics import NormalDist, fmean, pvariance
from typing import NamedTuple

from msgspec import Struct

_Z = NormalDist().inv_cdf(0.975)

ALPHA = 0.05

_MAX_EXACT_TASKS = 60  # tasks that differ; beyond that, the score test needs no help
_GRID = 840  # steps from 0 to 1, which makes rates over up to eight trials exact
_POWER = NormalDist().inv_cdf(0.8)

# One-sided. It leaves the rest of the gate's 5% of false alarms to the test across tasks.
WITHIN_TASKS_ALPHA = 0.04
MAX_EXACT_VARIANCE = 900  # some 2,000 noisy tasks; beyond it, the normal curve is as good
_NEGLIGIBLE = 1e-30
_WITHIN_TASKS_Z = NormalDist().inv_cdf(1 - WITHIN_TASKS_ALPHA) + NormalDist().inv_cdf(0.8)

# The shares of its wealth that the sequential test bets on each task, and each one's weight.
_BETS = {0.95: 0.5, 0.65: 0.3, 0.25: 0.2}


# Means and rates


class Estimate(Struct, frozen=True):
    """A mean or a rate with its 95% interval, from `n` episodes of `tasks` tasks."""

    value: float
    low: float
    high: float
    n: int
    tasks: int


Metrics = dict[str, Estimate]
Slices = dict[str, dict[str, Metrics]]  # by tag, then by its value


def wilson(rate: float, n: float) -> tuple[float, float]:
    """Return Wilson's score interval. `n` need not be whole."""
    pull = _Z * _Z / n
    centre = (rate + pull / 2) / (1 + pull)
    spread = _Z * math.sqrt(rate * (1 - rate) / n + pull / (4 * n)) / (1 + pull)
    return (0.0 if rate <= 0 else centre - spread), (1.0 if rate >= 1 else centre + spread)


def _t_coverage(t: float, degrees: int) -> float:
    """Return the chance that Student's t is within ±t (Abramowitz and Stegun 26.7.3, 26.7.4)."""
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
    """Return the 97.5th percentile of Student's t."""
    if degrees > 300:
        return (
            _Z
            + (_Z**3 + _Z) / (4 * degrees)
            + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * degrees**2)
        )
    low, high = _Z, 13.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_coverage(middle, degrees) < 0.95 else (low, middle)
    return high


def pass_hat(trials: int, passes: int, k: int) -> float:
    """Return pass^k: the chance that k trials, drawn from those made, all pass."""
    return math.comb(passes, k) / math.comb(trials, k)


class MetricAccumulator:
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

    def rate(self, paired: int = 1) -> Estimate:
        """Return the mean as a rate, with Wilson's interval on the effective sample size.

        That size lies between the number of tasks and the number of episodes. Up to `paired`
        episodes share their luck, which the variance shows unless every task agrees.
        """
        mean, size = min(1.0, max(0.0, self.mean)), float(self.tasks)
        if self.variance:
            effective = mean * (1 - mean) / self.variance * (_Z / t_critical(self.tasks - 1)) ** 2
            size = max(size, min(effective, self.n))
        elif 0 < mean < 1 < self.tasks:
            size = max(size, self.n / paired)
        return Estimate(mean, *wilson(mean, size), self.n, self.tasks)

    def amount(self) -> Estimate:
        """Return the mean with Student's interval. With no spread, it allows for unseen tasks."""
        mean = self.mean
        if self.variance:
            spread = t_critical(self.tasks - 1) * math.sqrt(self.variance)
        else:
            spread = (abs(mean) or 1.0) * wilson(0, self.tasks)[1]
        low = max(0.0, mean - spread) if mean >= 0 else mean - spread
        return Estimate(mean, low, mean + spread, self.n, self.tasks)


def rate_of(shares: Iterable[float]) -> Estimate:
    """Return the rate over tasks, given each task's share of successes."""
    tally = MetricAccumulator()
    for share in shares:
        tally.add(share)
    return tally.rate()


def plain_mean(parts: Sequence[Estimate]) -> Estimate:
    """Return the mean of estimates from separate tasks. Its bounds are the means of theirs."""
    return Estimate(
        fmean(part.value for part in parts),
        fmean(part.low for part in parts),
        fmean(part.high for part in parts),
        sum(part.n for part in parts),
        sum(part.tasks for part in parts),
    )


# Across tasks


def paired_difference(differences: Sequence[float]) -> tuple[Estimate, float]:
    """Return the mean difference with its 95% interval, and the two-sided p-value of none.

    The interval leaves out 0 only if p is under 0.05.
    """
    n, mean = len(differences), round(fmean(differences), 12)
    up, down = Counter(differences), Counter(-each for each in differences)
    low, high = _lower_bound(up, mean), -_lower_bound(down, -mean)
    if (p := paired_p(differences)) >= ALPHA:
        low, high = min(low, 0.0), max(high, 0.0)
    return Estimate(mean, low, high, n, n), p


def paired_p(differences: Sequence[float]) -> float:
    """Return the two-sided p-value of no difference, by a score test and a sign-flip test."""
    mean = round(fmean(differences), 12)
    leads = Counter(each if mean > 0 else -each for each in differences)
    return max(_p_above_zero(leads, abs(mean)), sign_flip_p(differences))


def _lower_bound(seen: Counter[float], mean: float) -> float:
    """Return the lowest mean that the score test accepts, or that unseen tasks at -1 explain."""
    n = seen.total()
    unseen = mean - (1 + mean) * (1 - math.pow(ALPHA, 1 / n))
    if len(seen) == 1:
        return unseen
    critical = t_critical(n - 1) ** 2
    tilt = _bisect(lambda tilt: _score_statistic(seen, mean, tilt)[1] < critical)
    return min(unseen, _score_statistic(seen, mean, tilt)[0])


def _p_above_zero(seen: Counter[float], mean: float) -> float:
    n, scored = seen.total(), 0.0
    if mean and min(seen) < 0:
        tilt = _bisect(lambda tilt: _score_statistic(seen, mean, tilt)[0] > 0)
        scored = 1 - _t_coverage(math.sqrt(_score_statistic(seen, mean, tilt)[1]), n - 1)
    return max(scored, (1 + mean) ** -n)


def _score_statistic(seen: Counter[float], mean: float, tilt: float) -> tuple[float, float]:
    """Return a lower mean and its squared score statistic. A tilt of 1 reaches the lowest value.

    The statistic takes its variance from the likeliest reweighting of the tasks that has that mean.
    With one trial a task it is Tango's, and at 0 it is McNemar's.
    """
    shift = (1 - tilt) / tilt - min(seen)
    lower = seen.total() / sum(count / (value + shift) for value, count in seen.items()) - shift
    return lower, seen.total() * max(0.0, mean - lower) / (lower + shift)


def _bisect(holds: Callable[[float], bool]) -> float:
    """Return where between 0 and 1 a condition that holds near 0 stops holding."""
    low, high = 0.0, 1.0
    for _ in range(32):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return (low + high) / 2


def sign_flip_p(differences: Iterable[float]) -> float:
    """Return the exact chance of a sum this far from 0 under random signs; 0 for many tasks."""
    steps = [step for each in differences if (step := round(each * _GRID))]
    if len(steps) > _MAX_EXACT_TASKS:
        return 0.0
    ways = Counter({0: 1})
    for step in steps:
        ways.update({total + abs(step): count for total, count in ways.items()})
    whole, seen = sum(map(abs, steps)), abs(sum(steps))
    far = sum(count for rises, count in ways.items() if abs(2 * rises - whole) >= seen)
    return far / ways.total()


def holm(ps: Sequence[float]) -> list[float]:
    """Return p-values with Holm's correction, which bounds the chance of any false finding."""
    adjusted, highest = list(ps), 0.0
    for rank, index in enumerate(sorted(range(len(ps)), key=ps.__getitem__)):
        adjusted[index] = highest = max(highest, min(1.0, ps[index] * (len(ps) - rank)))
    return adjusted


def tasks_needed(differences: Sequence[float], distance: float) -> int:
    """Return about how many such tasks detect a difference of `distance` with 80% power."""
    by_spread = (_Z + _POWER) ** 2 * pvariance(differences) / distance**2
    by_rarity = -math.log(ALPHA) / math.log1p(distance)
    return max(math.ceil(by_spread), math.ceil(by_rarity), 6)  # five tasks can never reach 0.05


# Within tasks


class PairedTrials(NamedTuple):
    """One task's trials under one condition, in the base and in the candidate."""

    base_passed: int
    base_trials: int
    passed: int
    trials: int
    group: str = ""  # the same for the conditions whose trials shared their models' replies

    @property
    def margins(self) -> tuple[int, int, int]:
        """What the test takes as given: the two runs' trials, and their passes together."""
        return self.base_trials, self.trials, self.base_passed + self.passed

    @property
    def spread(self) -> float:
        """The variance of one trial, were both runs of one agent."""
        total, passes = self.base_trials + self.trials, self.base_passed + self.passed
        return passes * (total - passes) / (total * (total - 1))


class _Distribution(NamedTuple):
    """A distribution over whole numbers from `least` up."""

    least: int
    chances: list[float]


def within_tasks_test(tasks: Sequence[PairedTrials]) -> tuple[float, float]:
    """Return the candidate's passes less those expected by chance, and the p-value on that side.

    Were the two agents alike, any way of dealing a task's trials between the two runs would be as
    likely as any other. So the candidate's passes on a task are hypergeometric, and the test is on
    their sum over the tasks (the exact form of the Cochran–Mantel–Haenszel test). Conditions that
    shared their replies are no separate evidence, so their luck is taken to be one and the same.
    """
    varied = [task for task in tasks if task.spread]
    passed = sum(task.passed for task in varied)
    expected = sum(n * passes / (m + n) for m, n, passes in (task.margins for task in varied))
    lead = round(passed - expected, 9)
    variance = _variance_of_sum(
        varied, lambda t: t.spread * t.trials * t.base_trials / (t.trials + t.base_trials)
    )
    if variance > MAX_EXACT_VARIANCE:
        return lead, math.erfc((abs(lead) - 0.5) / math.sqrt(2 * variance)) / 2
    groups = Counter(tuple(sorted(t.margins for t in group)) for group in _groups(varied))
    least, chances = _convolve(_passes_distribution(*group) for group in groups.items())
    tail = (
        chance
        for total, chance in enumerate(chances, least)
        if (total <= passed if lead < 0 else total >= passed)
    )
    return lead, min(1.0, sum(tail))


def _groups(tasks: Sequence[PairedTrials]) -> Iterable[list[PairedTrials]]:
    """Return the trials in groups that are independent of each other."""
    groups: dict[str | int, list[PairedTrials]] = {}
    for place, task in enumerate(tasks):
        groups.setdefault(task.group or place, []).append(task)
    return groups.values()


def _variance_of_sum(
    tasks: Sequence[PairedTrials], variance: Callable[[PairedTrials], float]
) -> float:
    return sum(sum(math.sqrt(variance(task)) for task in group) ** 2 for group in _groups(tasks))


@lru_cache(maxsize=4096)
def _passes_distribution(margins: tuple[tuple[int, int, int], ...], count: int) -> _Distribution:
    """Return the distribution of the candidate's passes in `count` groups with these margins."""
    if count > 1:
        return _convolve(
            [
                _passes_distribution(margins, count // 2),
                _passes_distribution(margins, count - count // 2),
            ]
        )
    parts = [_hypergeometric(*each) for each in margins]
    return parts[0] if len(parts) == 1 else _sum_in_step(parts)


def _hypergeometric(base_trials: int, trials: int, passes: int) -> _Distribution:
    possible = range(max(0, passes - base_trials), min(trials, passes) + 1)
    ways = [math.comb(trials, own) * math.comb(base_trials, passes - own) for own in possible]
    total = sum(ways)
    return _Distribution(possible.start, [each / total for each in ways])


def _sum_in_step(parts: Sequence[_Distribution]) -> _Distribution:
    """Return the distribution of the sum of variables that rise and fall together."""
    rises = sorted(min(share, 1.0) for part in parts for share in accumulate(part.chances[:-1]))
    chances = [high - low for low, high in pairwise([0.0, *rises, 1.0])]
    return _Distribution(sum(part.least for part in parts), chances)


def _convolve(parts: Iterable[_Distribution]) -> _Distribution:
    """Return the distribution of the sum of independent variables."""
    least, chances = 0, [1.0]
    for part in parts:
        summed = [0.0] * (len(chances) + len(part.chances) - 1)
        for start, weight in enumerate(part.chances):
            for place, chance in enumerate(chances, start):
                summed[place] += weight * chance
        kept = [place for place, chance in enumerate(summed) if chance > _NEGLIGIBLE]
        least, chances = least + part.least + kept[0], summed[kept[0] : kept[-1] + 1]
    return _Distribution(least, chances)


def trials_needed(tasks: Sequence[PairedTrials], drop: float) -> int:
    """Return about how many trials of each task, in each run, detect a drop with 80% power."""
    spread = _variance_of_sum(tasks, lambda task: task.spread) / len(tasks)
    needed = _WITHIN_TASKS_Z**2 * 2 * spread / (len(tasks) * drop**2)
    return max(math.ceil(needed), min(min(t.trials, t.base_trials) for t in tasks) + 1)


# While the runs go on


class RunProgress(Struct, frozen=True):
    """How far an unfinished run has got. A sweep is one trial of every task."""

    sweeps: float
    tests: int  # that it could lose: one for each trial and each rival


def shuffled_tasks(tasks: Iterable[str], seed: int) -> list[str]:
    """Return the tasks shuffled, so that the first ones stand for all. A subset keeps the order."""
    return sorted(tasks, key=lambda task: hashlib.sha256(f"{seed}/{task}".encode()).digest())


def sequential_p(leads: Sequence[float], progress: RunProgress) -> float:
    """Return the p-value of a lead in unfinished runs. `leads` are in `shuffled_tasks` order.

    The runs finish one sweep before any second trial, as a new task tells more than a repeat. The
    first sweep is tested task by task, and each sweep but the last ends in the usual paired test.
    That makes one test for each trial and rival, and they share the level equally (Bonferroni). The
    result is doubled, as a two-sided p is.
    """
    by_betting = 2 / _peak_wealth(leads) if progress.sweeps <= 1 else 1.0
    by_sweep = paired_p(leads) if progress.sweeps % 1 == 0 and sum(leads) > 0 else 1.0
    return min(1.0, progress.tests * min(by_betting, by_sweep))


def _peak_wealth(leads: Iterable[float]) -> float:
    """Return the highest wealth reached by betting on the lead, task by task.

    If the side is no better, Ville's inequality says that the wealth reaches w with a chance of at
    most 1/w, however long the betting goes on.
    """
    peak, wealth = 1.0, _BETS
    for lead in leads:
        wealth = {bet: min(held * (1 + bet * lead), 1e100) for bet, held in wealth.items()}
        peak = max(peak, sum(wealth.values()))
    return peak
