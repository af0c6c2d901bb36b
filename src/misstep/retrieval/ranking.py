"""From scores to an order."""

import heapq
import math
from collections.abc import Sequence
from statistics import fmean
from typing import Protocol

Scores = list[float]  # one for each document


class Scorer(Protocol):
    async def scores(self, queries: Sequence[str]) -> list[Scores]:
        """A row of scores for each query."""


def best(scores: Scores, count: int) -> list[int]:
    return heapq.nlargest(count, range(len(scores)), key=scores.__getitem__)


class Whole:
    """Ranks by the request as a whole."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer

    async def search(self, query: str, count: int) -> list[int]:
        (scores,) = await self.scorer.scores([query])
        return best(scores, count)


def standardized(rows: Sequence[Scores], spread: float = 1) -> list[Scores]:
    """Each row around a mean of 0, so that scores of different kinds can be added.

    The rows share one scale, on which their spreads average `spread`. So a row that matches
    nothing well stays weak.
    """
    if not rows:
        return []
    size, means = len(rows[0]), [sum(row) / len(row) for row in rows]
    distance = fmean(math.dist(row, [mean] * size) for row, mean in zip(rows, means, strict=True))
    scale = spread / (distance / math.sqrt(size) + 1e-9)
    return [[(x - mean) * scale for x in row] for row, mean in zip(rows, means, strict=True)]


class Fused:
    """Two scorers with an equal say. The first query is the request, and the rest are its steps."""

    def __init__(self, one: Scorer, other: Scorer) -> None:
        self.scorers = one, other

    async def scores(self, queries: Sequence[str]) -> list[Scores]:
        raw = [await scorer.scores(queries) for scorer in self.scorers]
        ones, others = (standardized(rows[:1]) + standardized(rows[1:]) for rows in raw)
        return [blend(one, other, 0.5) for one, other in zip(ones, others, strict=True)]


def blend(one: Scores, other: Scores, weight: float) -> Scores:
    """A weighted mean, in which `one` has the given weight."""
    return [weight * a + (1 - weight) * b for a, b in zip(one, other, strict=True)]
