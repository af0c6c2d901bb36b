"""Several runs side by side on the tasks that all share: the cost frontier, and the trend."""

from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

from misstep.analysis.overlap import Overlap
from misstep.analysis.results import Results, mean_of, success
from misstep.core.paired import paired_difference
from misstep.core.statistics import Estimate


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


def standings(runs: Sequence[Results], shared: Overlap, volume: int | None) -> list[Standing]:
    found = []
    for index, run in enumerate(runs):
        tasks = shared.side(index)
        if rate := success(tasks):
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


def trend(shared: Overlap) -> Trend:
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
