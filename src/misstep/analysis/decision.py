"""All that `misstep compare` concludes, and when a comparison's runs may stop early."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from misstep.analysis.comparison import (
    ComparedRun,
    Comparison,
    Overlap,
    compare,
    differing_conditions,
    no_shared_tasks,
    overlap,
    sequential_p_values,
)
from misstep.analysis.gate import Gate, check_bounds, check_gate
from misstep.analysis.ranking import Ranking, SelectionProfile, rank
from misstep.analysis.results import RunResults, mean_of, results_of, success_rate
from misstep.core.errors import InputError
from misstep.core.stats import ALPHA, Estimate, paired_difference
from misstep.core.values import counted
from misstep.runner.runfile import RunFile


class ComparisonConfig(NamedTuple):
    gate: Gate = Gate()
    keep_changed: bool = False
    strict: bool = False
    trend: bool = False
    profile: SelectionProfile | None = None
    volume: int | None = None
    base_is_new: bool = False  # so that floors and ceilings bind it too


class Standing(Struct, kw_only=True):
    run: str
    player: str
    created: str
    success: Estimate
    cost: Estimate | None  # US dollars for each episode
    latency: Estimate | None
    frontier: bool | None = None  # no other run is as cheap and as good; None without a cost
    monthly_cost: Estimate | None = None


class Trend(Struct):
    slope: Estimate  # the change in success from one run to the next
    p: float


class Decision(Comparison, kw_only=True):
    standings: list[Standing] = []  # on the tasks that every run has
    trend: Trend | None = None
    ranking: Ranking | None = None

    @property
    def sides(self) -> list[ComparedRun]:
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


def decide(runs: Sequence[RunResults], question: ComparisonConfig) -> Decision:
    """The first run is the base."""
    runs = _with_distinct_names(runs)
    base, *others = runs
    require_comparable(base, others, question)
    pairs = compare(base, others, question.keep_changed)
    if question.gate.is_set:
        for found, run in zip(pairs.candidates, others, strict=True):
            found.gate = check_gate(question.gate, found, base, run, question.keep_changed)
    shared = overlap(runs, question.keep_changed)
    if not shared.tasks and (question.trend or question.profile):
        raise InputError("no task was graded in every one of these runs")
    if question.base_is_new and base.complete and question.gate.bounds.are_set:
        pairs.base.gate = check_bounds(question.gate, base)
    return Decision(
        base=pairs.base,
        candidates=pairs.candidates,
        standings=_standings(runs, shared, question.volume),
        trend=_trend(shared) if question.trend else None,
        ranking=rank(runs, shared.tasks, question.profile) if question.profile else None,
    )


def require_comparable(
    base: RunResults, others: Sequence[RunResults], question: ComparisonConfig
) -> None:
    """It needs no episode, so a run can be refused before it spends."""
    for run in others:
        if question.strict and (differing := list(differing_conditions(base, run))):
            raise InputError(f"{run.path} is not set up as {base.path} is: {'; '.join(differing)}")
        pair = overlap([base, run], question.keep_changed)
        if not pair.tasks and "unmatched" not in pair.set_aside.values():
            raise no_shared_tasks(base, run, pair.counts())


def _with_distinct_names(runs: Sequence[RunResults]) -> list[RunResults]:
    """Two versions of one agent have one name, so each takes its file's as well."""
    uses = Counter(run.player for run in runs)
    return [
        replace(run, player=f"{run.player} ({run.path})") if uses[run.player] > 1 else run
        for run in runs
    ]


def _standings(runs: Sequence[RunResults], shared: Overlap, volume: int | None) -> list[Standing]:
    found = []
    for index, run in enumerate(runs):
        tasks = shared.side(index)
        if rate := success_rate(tasks):
            cost = mean_of("cost", tasks)
            standing = Standing(
                run=run.path,
                player=run.player,
                created=run.created,
                success=rate,
                cost=cost,
                latency=mean_of("latency", tasks),
                monthly_cost=scaled(cost, volume) if cost and volume else None,
            )
            found.append(standing)
    _mark_frontier(found)
    return found


def _mark_frontier(runs: list[Standing]) -> None:
    priced = [(run, (run.cost.value, round(run.success.value, 9))) for run in runs if run.cost]
    for run, (cost, rate) in priced:
        others = (point for _, point in priced if point != (cost, rate))
        run.frontier = not any(price <= cost and score >= rate for price, score in others)


def scaled(estimate: Estimate, factor: float) -> Estimate:
    value, low, high = (x * factor for x in (estimate.value, estimate.low, estimate.high))
    return Estimate(value, low, high, estimate.n, estimate.tasks)


def _trend(shared: Overlap) -> Trend:
    """The mean of each task's least-squares slope, tested as a paired difference is."""
    series = list(shared.rates().values())
    steps = range(len(series[0]))
    offsets = [step - fmean(steps) for step in steps]
    steepest = sum(offset for offset in offsets if offset > 0)
    shares = [
        round(sum(offset * rate for offset, rate in zip(offsets, rates, strict=True)) / steepest, 9)
        for rates in series
    ]
    share, p = paired_difference(shares)
    return Trend(scaled(share, steepest / sum(offset**2 for offset in offsets)), p)


def early_stopping(
    baseline: RunResults | None, question: ComparisonConfig, runs: Sequence[RunFile]
) -> list[str | None]:
    """For each run, why it should stop, if it should.

    Against a baseline, only a loser stops, since a gate needs the whole of a run that is to pass.
    Without one, the runs face each other, and the last one left has nothing more to prove,
    unless a profile or a floor is to judge it.
    """
    field = [results_of(run) for run in runs]
    rivals = [baseline] if baseline else field
    reasons = [_reason_lost(run, rivals, question.keep_changed) for run in field]
    must_finish = baseline or question.profile or question.gate.bounds.are_set
    if not must_finish and reasons.count(None) == 1:
        return [reason or "every rival has clearly lost or stopped" for reason in reasons]
    return reasons


def _reason_lost(run: RunResults, field: list[RunResults], keep_changed: bool) -> str | None:
    for other in field:
        if other is run or run.episodes.errored or other.episodes.errored:
            continue  # an outage may hit the hard tasks most
        shared = overlap([other, run], keep_changed)
        if run.lap and sequential_p_values(shared, run.lap, run.conditions["seed"])[1] < ALPHA:
            return (
                f"it is clearly worse than {other.player} on {counted(len(shared.tasks), 'task')}"
            )
    return None
