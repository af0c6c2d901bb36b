"""From scores to an order."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float32]


class Scorer(Protocol):
    async def scores(self, queries: Sequence[str]) -> Scores:
        """A row for each query and a column for each document."""


def best(scores: Scores, count: int) -> list[int]:
    return [int(place) for place in np.argsort(-scores, kind="stable")[:count]]


class Whole:
    """Ranks by the request as a whole."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer

    async def search(self, query: str, count: int) -> list[int]:
        return best((await self.scorer.scores([query]))[0], count)


def standardized(scores: Scores) -> Scores:
    """Each row around a mean of 0, so that scores of different kinds can be added.

    The first row, the whole request's, gets a spread of 1. The others are its steps, and share
    one scale, so that a step that matches nothing well stays weak.
    """
    spreads = scores.std(axis=1, keepdims=True)
    if len(scores) > 1:
        spreads[1:] = spreads[1:].mean()
    result: Scores = (scores - scores.mean(axis=1, keepdims=True)) / (spreads + 1e-9)
    return result


class Fused:
    """Several scorers, with an equal say."""

    def __init__(self, *scorers: Scorer) -> None:
        self.scorers = scorers

    async def scores(self, queries: Sequence[str]) -> Scores:
        each = [standardized(await scorer.scores(queries)) for scorer in self.scorers]
        fused: Scores = np.mean(each, axis=0)
        return fused
