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
