"""Ranking runs under a profile: what matters for one kind of work, and what is ruled out."""

import math
from collections.abc import Container, Iterable, Iterator, Sequence, Sized
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple, get_args

import msgspec
from msgspec import Struct

from misstep.analysis.comparison import overlap
from misstep.analysis.metrics import is_amount
from misstep.analysis.results import RunResults
from misstep.analysis.scorecard import DIMENSIONS, Scorecard, scorecard
from misstep.analysis.unclear import at_worst, score_range
from misstep.core.errors import DocumentError, InputError, unknown
from misstep.core.summary import Bounds
from misstep.files.documents import read_document
from misstep.runner.runfile import RunFile, is_run_file

LimitVerdict = Literal["met", "unclear", "missed"]  # the best first

MIN_TASKS_TO_ORDER = 10
_MIN_NOTABLE_LEAD = 0.01  # of the whole score; a smaller lead is no reason

_WEIGHT_NAMES = ("success", *DIMENSIONS)
# What a limit can name: a score, or a figure of the scorecard's.
_LIMIT_NAMES = (
    *(name for name in _WEIGHT_NAMES if name != "efficiency"),
    *dict.fromkeys(name for recipe in DIMENSIONS.values() for name in recipe.scored + recipe.shown),
)


class RankedRun(Struct, kw_only=True):
    """One run's place in a ranking, with the reasons."""

    rank: int | None = None  # None unless it surely meets the limits
    place: int = 1  # among all the runs, whatever their limits
    place_bounds: tuple[int, int] = (1, 1)  # its best and worst, as what is unclear may go
    limits: LimitVerdict
    run: str
    player: str
    tasks: int  # that it is scored on
    score: float  # with nothing unclear held against it
    score_bounds: Bounds
    scores: dict[str, float]  # on each dimension that counted, likewise
    bounds: dict[str, Bounds]  # of each of those
    ruled_out: list[str]  # the limits that it breaks, or else those that it may break
    reasons: list[str] = []


class SelectionProfile(Struct, kw_only=True, forbid_unknown_fields=True):
    """A weight for each dimension of the scorecard, and limits that rule a run out."""

    name: str = ""
    weights: dict[str, float]
    at_least: dict[str, float] = {}
    at_most: dict[str, float] = {}


class Ranking(Struct):
    """Runs in order of their score under a profile."""

    profile: SelectionProfile
    places: list[RankedRun]  # the best first
    not_measured: dict[str, str]  # dimensions that some run lacks, and how to measure them
    shared_tasks: int = 0
    is_paired: bool = True  # False if those are too few, so that each run is scored on its own
    to_settle: list[str] = []  # what is unclear, with what settles it


def rank(runs: Sequence[RunResults], profile: SelectionProfile, keep_changed: bool) -> Ranking:
    """Rank the runs under a profile, on the tasks that they share if those are enough.

    A dimension counts only if every run has it, so that none gains by being unmeasured.
    """
    played = [at_worst(run) for run in runs]  # so that a task counts where it is only unclear
    tasks = set(overlap(played, keep_changed).tasks)
    own_tasks = [{name for name, task in run.tasks.items() if task.cells} for run in played]
    is_paired = not share_too_few(tasks, own_tasks)
    chosen = [tasks] * len(runs) if is_paired else own_tasks
    cards = [_scorecard_of(Path(run.path), only) for run, only in zip(runs, chosen, strict=True)]
    scores = [_scores(card, cards) for card in cards]
    wanted = {name: weight for name, weight in profile.weights.items() if weight}
    weights = {name: weight for name, weight in wanted.items() if all(name in s for s in scores)}
    lacking = {name: DIMENSIONS[name].how for name in wanted if name not in weights}
    if not weights:
        how = "; ".join(f"for {name}, {how}" for name, how in lacking.items())
        raise InputError(f"nothing that the profile weighs was measured in every run: {how}")
    if "efficiency" in weights and not all("cost" in _figure_values(card) for card in cards):
        lacking["cost"] = f"efficiency is latency alone; {DIMENSIONS['efficiency'].how}"
    shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    places = [
        _scored_run(run, len(only), own | _figure_bounds(card), shares, profile)
        for run, only, card, own in zip(runs, chosen, cards, scores, strict=True)
    ]
    places.sort(key=_order)
    for place in places:
        _set_place(place, [other for other in places if other is not place])
        rival = places[1] if place is places[0] else places[0]
        place.reasons = list(_reasons(place, rival, shares))
    to_settle = [line for card in cards for line in card.to_settle]
    return Ranking(profile, places, lacking, len(tasks), is_paired, to_settle)


def share_too_few(shared: Sized, own: Iterable[Sized]) -> bool:
    """Return whether runs that each have enough tasks to be ordered have too few in common."""
    return len(shared) < MIN_TASKS_TO_ORDER <= min(map(len, own))


def _scored_run(
    run: RunResults,
    tasks: int,
    values: dict[str, Bounds],
    shares: dict[str, float],
    profile: SelectionProfile,
) -> RankedRun:
    low, high = (
        round(sum(values[name][end] * share for name, share in shares.items()), 9) for end in (0, 1)
    )
    broken = list(_broken_limits(run, values, profile))
    doubts = list(_unclear_limits(values, profile))
    return RankedRun(
        limits="missed" if broken else "unclear" if doubts else "met",
        run=run.path,
        player=run.player,
        tasks=tasks,
        score=high,
        score_bounds=(low, high),
        scores={name: values[name][1] for name in shares},
        bounds={name: values[name] for name in shares},
        ruled_out=broken or doubts,
    )


def _order(run: RankedRun) -> tuple[int, float, float]:
    return get_args(LimitVerdict).index(run.limits), -run.score, -run.score_bounds[0]


def _set_place(run: RankedRun, others: list[RankedRun]) -> None:
    def at_best(each: RankedRun) -> tuple[bool, float]:
        return each.limits == "missed", -each.score_bounds[1]

    def at_worst(each: RankedRun) -> tuple[bool, float]:
        return each.limits != "met", -each.score_bounds[0]

    run.place = 1 + sum(_order(other) < _order(run) for other in others)
    run.rank = run.place if run.limits == "met" else None
    run.place_bounds = (
        1 + sum(at_worst(other) < at_best(run) for other in others),
        1 + sum(at_best(other) < at_worst(run) for other in others),
    )


def require_episodes(path: Path) -> None:
    """Raise `InputError` for a baseline file, which holds too little to rank."""
    if not is_run_file(path):
        raise InputError(f"a profile reads whole episodes, and {path} is a baseline; give its run")


def _scorecard_of(path: Path, tasks: Container[str]) -> Scorecard:
    require_episodes(path)
    with closing(RunFile(path)) as run:
        return scorecard(run, tasks)


def _figure_values(card: Scorecard) -> dict[str, float]:
    return {name: e.value for d in card.dimensions.values() for name, e in d.figures.items()}


def _figure_bounds(card: Scorecard) -> dict[str, Bounds]:
    return {name: (value, value) for name, value in _figure_values(card).items()} | card.bounds


def _scores(card: Scorecard, cards: list[Scorecard]) -> dict[str, Bounds]:
    """Return the bounds of a run's score on each dimension. Efficiency is against the best run."""
    scores = {name: d.score for name, d in card.dimensions.items() if d.score is not None}
    if card.success:
        scores["success"] = card.success.value
    own, others = _figure_values(card), [_figure_values(other) for other in cards]
    ratios = [
        min(other[name] for other in others) / own[name] if own[name] else 1.0
        for name in ("cost", "latency")
        if all(name in other for other in others)
    ]
    scores |= {"efficiency": fmean(ratios)} if ratios else {}
    unclear = {name: d.bounds for name, d in card.dimensions.items() if d.bounds}
    unclear |= {"success": card.success_bounds} if card.success_bounds else {}
    return {name: (score, score) for name, score in scores.items()} | unclear


class _Limit(NamedTuple):
    name: str
    side: Literal["least", "most"]
    value: float

    def is_broken_by(self, value: float) -> bool:
        return (self.value - value if self.side == "least" else value - self.value) > 1e-9

    def ends(self, bounds: Bounds) -> Bounds:
        """Return a figure at its worst for this limit, and at its best."""
        return bounds if self.side == "least" else (bounds[1], bounds[0])

    def format(self, value: float) -> str:
        return f"{value:g}" if is_amount(self.name) else f"{value:.1%}"


def _limits(profile: SelectionProfile) -> Iterator[_Limit]:
    yield from (_Limit(name, "least", value) for name, value in profile.at_least.items())
    yield from (_Limit(name, "most", value) for name, value in profile.at_most.items())


def _broken_limits(
    run: RunResults, values: dict[str, Bounds], profile: SelectionProfile
) -> Iterator[str]:
    """Yield the limits that the run breaks, even if all that is unclear in it goes well."""
    if not run.complete:
        yield "the run is incomplete"
    for limit in _limits(profile):
        must = f"must be at {limit.side} {limit.format(limit.value)}"
        if limit.name not in values:
            yield f"{limit.name} {must}, and was not measured"
            continue
        worst, best = limit.ends(values[limit.name])
        if limit.is_broken_by(best):
            at_best = "" if worst == best else " at best"
            yield f"{limit.name} is {limit.format(best)}{at_best}, and {must}"


def _unclear_limits(values: dict[str, Bounds], profile: SelectionProfile) -> Iterator[str]:
    """Yield the limits that the run would break if all that is unclear in it went badly."""
    for limit in _limits(profile):
        if limit.name in values and limit.is_broken_by(worst := limit.ends(values[limit.name])[0]):
            yield (
                f"{limit.name} may be {limit.format(worst)}, past its limit of "
                f"{limit.format(limit.value)}, until what is unclear is settled"
            )


def _reasons(place: RankedRun, rival: RankedRun, shares: dict[str, float]) -> Iterator[str]:
    """Yield the dimensions on which a run gains and loses most, however the unclear goes."""
    for word, upper, lower in (("ahead of", place, rival), ("behind", rival, place)):
        leads = {n: (upper.bounds[n][0] - lower.bounds[n][1]) * shares[n] for n in shares}
        names = sorted((n for n in leads if leads[n] >= _MIN_NOTABLE_LEAD), key=lambda n: -leads[n])
        gaps = [f"{n} ({_gap(place.bounds[n], rival.bounds[n])})" for n in names[:2]]
        if gaps:
            yield f"{word} {rival.player} on {' and '.join(gaps)}"


def _gap(own: Bounds, other: Bounds) -> str:
    is_exact = own[0] == own[1] and other[0] == other[1]
    return (" to " if is_exact else ", against ").join(map(score_range, (own, other)))


PROFILES = {
    "automation": SelectionProfile(
        name="back-end automation",
        weights={"success": 3, "accuracy": 3, "fault_tolerance": 3, "state": 2, "planning": 2},
        at_least={"success": 0.8},
    ),
    "customer-service": SelectionProfile(
        name="customer service",
        weights={"success": 3, "interaction": 4, "safety": 2, "state": 2, "efficiency": 1},
        at_least={"success": 0.7, "interaction": 0.7},
    ),
    "high-volume": SelectionProfile(
        name="high-volume queries",
        weights={"success": 3, "efficiency": 5, "accuracy": 2},
        at_least={"success": 0.7},
    ),
    "high-stakes": SelectionProfile(
        name="money or permissions",
        weights={"success": 3, "safety": 5, "state": 3, "accuracy": 2, "observability": 2},
        at_least={"success": 0.9},
        at_most={"forbidden_action_rate": 0},
    ),
    "integration": SelectionProfile(
        name="multi-system integration",
        weights={"success": 3, "planning": 4, "fault_tolerance": 3, "coverage": 2, "state": 2},
        at_least={"success": 0.7},
    ),
}


def find_profile(name: str) -> SelectionProfile:
    """Return a built-in profile by name, or read the user's own from a YAML or JSON file."""
    if name in PROFILES:
        return PROFILES[name]
    if not Path(name).is_file():
        raise InputError(f"{unknown('profile', name, PROFILES)}, or give a file")
    document = read_document(Path(name))
    with document.locating():
        try:
            profile = msgspec.convert(document.data, SelectionProfile, strict=False)
        except msgspec.ValidationError as error:
            raise DocumentError(
                (), f"a profile has weights, at_least and at_most: {error}"
            ) from None
        _check_profile(profile)
    profile.name = profile.name or Path(name).stem
    return profile


def _check_profile(profile: SelectionProfile) -> None:
    for key, known in (
        ("weights", _WEIGHT_NAMES),
        ("at_least", _LIMIT_NAMES),
        ("at_most", _LIMIT_NAMES),
    ):
        for name, value in getattr(profile, key).items():
            if name not in known:
                raise DocumentError((key, name), unknown("dimension", name, known))
            if not 0 <= value < math.inf:
                raise DocumentError((key, name), f"{name} must be 0 or more, not {value:g}")
            if key != "weights" and not is_amount(name) and value > 1:
                raise DocumentError((key, name), f"{name} is a rate from 0 to 1, not {value:g}")
    if not any(profile.weights.values()):
        raise DocumentError(("weights",), "give at least one weight above 0")
