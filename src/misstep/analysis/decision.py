"""All that `misstep compare` says: the pairs, the gate, the standings and the ranking."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from misstep.analysis.comparison import (
    Comparison,
    Side,
    compare,
    differing_conditions,
    nothing_shared,
)
from misstep.analysis.gate import Gate, judge, judge_alone
from misstep.analysis.overlap import overlap
from misstep.analysis.profiles import Profile
from misstep.analysis.ranking import Ranking, rank
from misstep.analysis.results import Results
from misstep.analysis.standings import Standing, Trend, standings, trend
from misstep.core.errors import InputError


class Question(NamedTuple):
    gate: Gate = Gate()
    keep_changed: bool = False
    strict: bool = False
    trend: bool = False
    profile: Profile | None = None
    volume: int | None = None
    base_is_new: bool = False  # so that floors and ceilings bind it too


class Decision(Comparison, kw_only=True):
    standings: list[Standing] = []  # on the tasks that every run has
    trend: Trend | None = None
    ranking: Ranking | None = None

    @property
    def sides(self) -> list[Side]:
        return [self.base, *self.candidates]

    @property
    def complete(self) -> bool:
        return all(side.complete for side in self.sides)

    @property
    def failed(self) -> bool:
        return any(side.gate and side.gate.failed for side in self.sides)

    @property
    def undecided(self) -> bool:
        return any(side.gate and side.gate.undecided for side in self.sides)


def decide(runs: Sequence[Results], question: Question) -> Decision:
    """The first run is the base."""
    runs = _told_apart(runs)
    base, *others = runs
    refuse_unlike(base, others, question)
    pairs = compare(base, others, question.keep_changed)
    if question.gate.is_set:
        for found, run in zip(pairs.candidates, others, strict=True):
            found.gate = judge(question.gate, found, base, run, question.keep_changed)
    shared = overlap(runs, question.keep_changed)
    if not shared.tasks and (question.trend or question.profile):
        raise InputError("no task was graded in every one of these runs")
    if question.base_is_new and base.complete and question.gate.bounds.are_set:
        pairs.base.gate = judge_alone(question.gate, base)
    return Decision(
        base=pairs.base,
        candidates=pairs.candidates,
        standings=standings(runs, shared, question.volume),
        trend=trend(shared) if question.trend else None,
        ranking=rank(runs, shared.tasks, question.profile) if question.profile else None,
    )


def refuse_unlike(base: Results, others: Sequence[Results], question: Question) -> None:
    """It needs no episode, so a run can be refused before it spends."""
    for run in others:
        if question.strict and (differing := list(differing_conditions(base, run))):
            raise InputError(f"{run.path} is not set up as {base.path} is: {'; '.join(differing)}")
        pair = overlap([base, run], question.keep_changed)
        if not pair.tasks and "unmatched" not in pair.set_aside.values():
            raise nothing_shared(base, run, pair.counts())


def _told_apart(runs: Sequence[Results]) -> list[Results]:
    """Two versions of one agent have one name, so each takes its file's as well."""
    uses = Counter(run.player for run in runs)
    return [
        replace(run, player=f"{run.player} ({run.path})") if uses[run.player] > 1 else run
        for run in runs
    ]
