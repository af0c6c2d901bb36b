"""Ranking for a request that asks for several things, so that each step gets its own tools."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from operator import add

from misstep.retrieval.ranking import Scorer, Scores, best, blend, standardized

# docs/large-tool-sets.md says what these were tuned on.
CONTEXT = 0.35  # the whole request's say in each step's scores
LEADERS = 15  # the documents that vote for their group
LEADER_CONTEXT = 0.6
VOTE_WITHIN_STEP = 6.0
VOTE_OVERALL = 4.0
MOST_STEPS = 200

_EXP_LIMIT = 600  # past it `exp` may overflow, and the leader has nearly the whole step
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
        self.groups = groups if len(set(groups)) > 1 else ()

    async def search(self, query: str, count: int) -> list[int]:
        rows = await self.scorer.scores([query, *steps_of(query)])
        (whole,), steps = standardized(rows[:1]), standardized(rows[1:] or rows, 1 - CONTEXT)
        votes = self._votes(whole, steps)
        prior = [CONTEXT * x + VOTE_WITHIN_STEP * v for x, v in zip(whole, votes, strict=True)]
        shares = _best_shares(steps, prior)
        return best([x + VOTE_OVERALL * v for x, v in zip(shares, votes, strict=True)], count)

    def _votes(self, whole: Scores, steps: list[Scores]) -> Scores:
        """For each document, its group's share of the vote."""
        if not self.groups:
            return [0.0] * len(whole)
        (peaks,) = standardized([list(map(max, zip(*steps, strict=True)))])
        strength = blend(whole, peaks, LEADER_CONTEXT)
        tally: defaultdict[str, float] = defaultdict(float)
        for leader in best(strength, LEADERS):
            tally[self.groups[leader]] += max(strength[leader], 0)
        # Squared, so that a clear winner takes nearly all, and a split vote stays split.
        total = sum(votes**2 for votes in tally.values()) or 1
        return [tally[group] ** 2 / total for group in self.groups]


def _best_shares(steps: list[Scores], prior: Scores) -> Scores:
    """The log of each document's largest share of any step, by a softmax."""
    shares = [-math.inf] * len(prior)
    for step in steps:
        logits = list(map(add, step, prior))
        top = max(logits)
        total = top if top > _EXP_LIMIT else math.log(sum(map(math.exp, logits)))
        for place, logit in enumerate(logits):
            if logit - total > shares[place]:
                shares[place] = logit - total
    return shares
