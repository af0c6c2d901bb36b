"""Ranking for a request that asks for several things, so that each step gets its own tools."""

import re
from collections.abc import Sequence

import numpy as np

from misstep.retrieval.ranking import Scorer, Scores, best, standardized

# docs/large-tool-sets.md says what these were tuned on.
CONTEXT = 0.35  # the whole request's say in each step's scores
LEADERS = 15  # the documents that vote for their group
LEADER_CONTEXT = 0.6
VOTE_WITHIN_STEP = 6.0
VOTE_OVERALL = 4.0
MOST_STEPS = 200

_BREAK = re.compile(r"[.!?;:,](?:\s+|$)|[\n。！？；：，]|\s\(?\d{1,2}\)\s")


def steps_of(request: str) -> list[str]:
    """The request's clauses and list items. A lone word, such as "Then", is not a step."""
    pieces = (piece.strip() for piece in _BREAK.split(request))
    steps = [piece for piece in pieces if " " in piece or (len(piece) > 3 and not piece.isascii())]
    return list(dict.fromkeys(steps))[:MOST_STEPS]


class Stepwise:
    """Documents compete within each step, and each keeps its best showing.

    With `groups`, the leaders also vote, and documents of the winning groups move up.
    """

    def __init__(self, scorer: Scorer, groups: Sequence[str] = ()) -> None:
        self.scorer = scorer
        self.groups = np.unique(groups, return_inverse=True)[1] if len(set(groups)) > 1 else None

    async def search(self, query: str, count: int) -> list[int]:
        scores = standardized(await self.scorer.scores([query, *steps_of(query)]))
        whole, steps = scores[0], scores[1:] if len(scores) > 1 else scores
        votes = self._votes(whole, steps)
        logits = (1 - CONTEXT) * steps + CONTEXT * whole + VOTE_WITHIN_STEP * votes
        shares = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        return best(shares.max(axis=0) + VOTE_OVERALL * votes, count)

    def _votes(self, whole: Scores, steps: Scores) -> Scores:
        """For each document, its group's share of the vote."""
        if self.groups is None:
            return np.zeros_like(whole)
        peaks = standardized(steps.max(axis=0, keepdims=True))[0]
        strength = LEADER_CONTEXT * whole + (1 - LEADER_CONTEXT) * peaks
        leaders = best(strength, LEADERS)
        weights = np.maximum(strength[leaders], 0)
        # Squared, so that a clear winner takes nearly all, and a split vote stays split.
        tally = np.bincount(self.groups[leaders], weights, self.groups.max() + 1) ** 2
        votes: Scores = (tally / (tally.sum() + 1e-9))[self.groups]
        return votes
