"""The test that may be read while a race goes on.

A race plays one trial of every task, a sweep, before any second trial: a new task tells more than
a repeat. The first sweep is watched task by task, and each sweep but the last ends in the usual
paired test. That makes one test for each trial, and they share the level equally (Bonferroni).
"""

import hashlib
from collections.abc import Iterable, Sequence

from msgspec import Struct

from misstep.core.paired import paired_p

# The shares of its wealth that the first sweep's test stakes on each task, and each one's weight.
_BETS = {0.95: 0.5, 0.65: 0.3, 0.25: 0.2}


class Lap(Struct, frozen=True):
    """How far an unfinished run has got in a race."""

    sweeps: float
    tests: int  # that it could lose: one for each trial and each rival


def racing_order(tasks: Iterable[str], seed: int) -> list[str]:
    """The tasks shuffled, so that those run first stand for all. A subset keeps the order."""
    return sorted(tasks, key=lambda task: hashlib.sha256(f"{seed}/{task}".encode()).digest())


def early_p(leads: Sequence[float], lap: Lap) -> float:
    """How likely a side that is no better is to lead like this. `leads` are in racing order.

    It is doubled, as a two-sided p is, and corrected for every test of the race.
    """
    by_betting = 2 / _peak_wealth(leads) if lap.sweeps <= 1 else 1.0
    by_sweep = paired_p(leads) if lap.sweeps % 1 == 0 and sum(leads) > 0 else 1.0
    return min(1.0, lap.tests * min(by_betting, by_sweep))


def _peak_wealth(leads: Iterable[float]) -> float:
    """Bet on the lead, task by task.

    If the side is no better, Ville's inequality says that the wealth reaches w with a chance of
    at most 1/w, however long the betting goes on.
    """
    peak, wealth = 1.0, _BETS
    for lead in leads:
        wealth = {bet: min(held * (1 + bet * lead), 1e100) for bet, held in wealth.items()}
        peak = max(peak, sum(wealth.values()))
    return peak
