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
from misstep.analysis.gate import Gate, check_bounds, check_gates
from misstep.analysis.ranking import Ranking, SelectionProfile, rank, share_too_few
from misstep.analysis.results import RunResults, mean_of, results_of, success_rate
from misstep.analysis.unclear import at_best, at_worst
from misstep.core.errors import InputError
from misstep.core.stats import ALPHA, Estimate, paired_difference
from misstep.core.tables import ScoreTable
from misstep.core.values import counted
from misstep.runner.runfile import RunFile


class ComparisonConfig(NamedTuple):
    """What a comparison is asked to check and to report."""

    gate: Gate = Gate()
    keep_changed: bool = False
    strict: bool = False
    trend: bool = False
    profile: SelectionProfile | None = None
    volume: int | None = None
    base_is_new: bool = False  # so that floors and ceilings bind it too


class Standing(Struct, kw_only=True):
    """One run's success and cost, on the tasks that every run has."""

    run: str
    player: str
    created: str
    success: Estimate
    cost: Estimate | None  # US dollars for each episode
    latency: Estimate | None
    frontier: bool | None = None  # no other run is as cheap and as good; None without a cost
    monthly_cost: Estimate | None = None


class Trend(Struct):
    """The slope of success over a series of runs."""

    slope: Estimate  # the change in success from one run to the next
    p: float


class Decision(Comparison, kw_only=True):
    """A comparison with its gates, standings, trend and ranking."""

    standings: list[Standing] = []  # on the tasks that every run has
    trend: Trend | None = None
    ranking: Ranking | None = None
    tables: list[ScoreTable] = []  # each figure over its own whole run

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


def decide(runs: Sequence[RunResults], config: ComparisonConfig) -> Decision:
    """Compare the runs with the first, and apply the gate."""
    runs = _with_distinct_names(runs)
    base, *others = runs
    require_comparable(base, others, config)
    pairs = compare(base, others, config.keep_changed)
    if config.gate.is_set:
        gates = check_gates(config.gate, pairs.candidates, base, others, config.keep_changed)
        for found, gate in zip(pairs.candidates, gates, strict=True):
            found.gate = gate
    shared = overlap(runs, config.keep_changed)
    if not shared.tasks and (config.trend or config.profile):
        raise InputError("no task was graded in every one of these runs")
    if config.base_is_new and base.complete and config.gate.bounds.are_set:
        pairs.base.gate = check_bounds(config.gate, base)
    return Decision(
        base=pairs.base,
        candidates=pairs.candidates,
        standings=_standings(runs, shared, config.volume),
        trend=_trend(shared) if config.trend else None,
        ranking=rank(runs, config.profile, config.keep_changed) if config.profile else None,
    )


def require_comparable(
    base: RunResults, others: Sequence[RunResults], config: ComparisonConfig
) -> None:
    """Raise `InputError` if a run cannot be compared with the base.

    It needs no episode, so a run can be refused before it spends.
    """
    for run in others:
        if config.strict and (differing := list(differing_conditions(base, run))):
            raise InputError(f"{run.path} is not set up as {base.path} is: {'; '.join(differing)}")
        pair = overlap([base, run], config.keep_changed)
        if not pair.tasks and "unmatched" not in pair.set_aside.values():
            raise no_shared_tasks(base, run, pair.counts())


def _with_distinct_names(runs: Sequence[RunResults]) -> list[RunResults]:
    """Add its file's name to each run whose agent's name another run has too."""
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
    # A few tasks that large runs happen to share would put any of them there.
    if not share_too_few(shared.tasks, (run.tasks for run in runs)):
        _mark_frontier(found)
    return found


def _mark_frontier(runs: list[Standing]) -> None:
    priced = [(run, (run.cost.value, round(run.success.value, 9))) for run in runs if run.cost]
    for run, (cost, rate) in priced:
        others = (point for _, point in priced if point != (cost, rate))
        run.frontier = not any(price <= cost and score >= rate for price, score in others)


def scaled(estimate: Estimate, factor: float) -> Estimate:
    """Return the estimate and its interval multiplied by a factor."""
    value, low, high = (x * factor for x in (estimate.value, estimate.low, estimate.high))
    return Estimate(value, low, high, estimate.n, estimate.tasks)


def _trend(shared: Overlap) -> Trend:
    """Return the mean of each task's least-squares slope, tested as a paired difference is."""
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
    baseline: RunResults | None, config: ComparisonConfig, runs: Sequence[RunFile]
) -> list[str | None]:
    """Return, for each run, why it should stop now, or None.

    Against a baseline, only a loser stops, since a gate needs the whole of a run that is to pass.
    Without one, the runs face each other, and the last one left has nothing more to prove, unless a
    profile or a floor is to judge it.
    """
    results = [results_of(run) for run in runs]
    rivals = [baseline] if baseline else results
    reasons = [_reason_lost(run, rivals, config.keep_changed) for run in results]
    must_finish = baseline or config.profile or config.gate.bounds.are_set
    if not must_finish and reasons.count(None) == 1:
        return [reason or "every rival has clearly lost or stopped" for reason in reasons]
    return reasons


def _reason_lost(run: RunResults, results: list[RunResults], keep_changed: bool) -> str | None:
    """Return which rival the run is clearly worse than by the sequential test, if any.

    It must lose even if its unclear episodes pass, and the rival's fail.
    """
    for other in results:
        if other is run or run.episodes.errored or other.episodes.errored:
            continue  # an outage may hit the hard tasks most
        shared = overlap([at_worst(other), at_best(run)], keep_changed)
        if run.lap and sequential_p_values(shared, run.lap, run.conditions["seed"])[1] < ALPHA:
            return (
                f"it is clearly worse than {other.player} on {counted(len(shared.tasks), 'task')}"
            )
    return None
