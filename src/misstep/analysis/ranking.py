"""Ranking runs under a profile: what matters for one kind of work, and what is ruled out."""

import math
from collections.abc import Container, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean

import msgspec
from msgspec import Struct

from misstep.analysis.metrics import is_amount
from misstep.analysis.results import RunResults
from misstep.analysis.scorecard import DIMENSIONS, Scorecard, scorecard
from misstep.analysis.unclear import at_worst, success_bounds
from misstep.core.errors import DocumentError, InputError, unknown
from misstep.core.summary import FORBIDDEN_RATE
from misstep.files.documents import read_document
from misstep.runner.runfile import RunFile, is_run_file

_MIN_NOTABLE_LEAD = 0.01  # of the whole score; a smaller lead is no reason

_WEIGHT_NAMES = ("success", *DIMENSIONS)
# What a limit can name: a score, or a figure of the scorecard's.
_LIMIT_NAMES = (
    *(name for name in _WEIGHT_NAMES if name != "efficiency"),
    *dict.fromkeys(name for recipe in DIMENSIONS.values() for name in recipe.scored + recipe.shown),
)


class RankedRun(Struct, kw_only=True):
    """One run's place in a ranking, with the reasons."""

    rank: int | None = None  # None if it is ruled out
    run: str
    player: str
    score: float
    scores: dict[str, float]  # on each dimension that counted
    ruled_out: list[str]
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


def rank(runs: Sequence[RunResults], tasks: Container[str], profile: SelectionProfile) -> Ranking:
    """Rank the runs under a profile, on the given tasks.

    A dimension counts only if every run has it, so that none gains by being unmeasured.
    """
    cards = [_scorecard_of(Path(run.path), tasks) for run in runs]
    scores = [_scores(card, cards) for card in cards]
    wanted = {name: weight for name, weight in profile.weights.items() if weight}
    weights = {name: weight for name, weight in wanted.items() if all(name in s for s in scores)}
    lacking = {name: DIMENSIONS[name].how for name in wanted if name not in weights}
    if not weights:
        how = "; ".join(f"for {name}, {how}" for name, how in lacking.items())
        raise InputError(f"nothing that the profile weighs was measured in every run: {how}")
    shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    places = [
        RankedRun(
            run=run.path,
            player=run.player,
            score=round(sum(own[name] * share for name, share in shares.items()), 9),
            scores={name: own[name] for name in shares},
            ruled_out=list(_broken_limits(run, own | _figure_values(card), profile))
            or list(_unclear_limits(run, profile)),
        )
        for run, card, own in zip(runs, cards, scores, strict=True)
    ]
    places.sort(key=lambda place: (bool(place.ruled_out), -place.score))
    allowed = [place for place in places if not place.ruled_out]
    for place in places:
        if not place.ruled_out:
            place.rank = 1 + sum(other.score > place.score for other in allowed)
        rival = places[1] if place is places[0] else places[0]
        place.reasons = list(_reasons(place, rival, shares))
    return Ranking(profile, places, lacking)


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


def _scores(card: Scorecard, cards: list[Scorecard]) -> dict[str, float]:
    """Return a run's score on each dimension. Efficiency is relative to the best of the runs."""
    scores = {name: d.score for name, d in card.dimensions.items() if d.score is not None}
    if card.success:
        scores["success"] = card.success.value
    own, others = _figure_values(card), [_figure_values(other) for other in cards]
    ratios = [
        min(other[name] for other in others) / own[name] if own[name] else 1.0
        for name in ("cost", "latency")
        if all(name in other for other in others)
    ]
    return scores | ({"efficiency": fmean(ratios)} if ratios else {})


def _broken_limits(
    run: RunResults, values: dict[str, float], profile: SelectionProfile
) -> Iterator[str]:
    if not run.complete:
        yield "the run is incomplete"
    for side, sign, limits in (("least", -1, profile.at_least), ("most", 1, profile.at_most)):
        for name, limit in limits.items():
            form = "g" if is_amount(name) else ".1%"
            if name not in values:
                yield f"{name} must be at {side} {limit:{form}}, and was not measured"
            elif sign * (values[name] - limit) > 1e-9:
                yield f"{name} is {values[name]:{form}}, and must be at {side} {limit:{form}}"


def _unclear_limits(run: RunResults, profile: SelectionProfile) -> Iterator[str]:
    """Yield the limits that the run would break if all that is unclear in it went badly."""
    if not run.has_unclear:
        return
    worst = {"success": bounds[0]} if (bounds := success_bounds(run)) else {}
    if ruled := [cell for cell in at_worst(run).cells() if FORBIDDEN_RATE in cell.means]:
        share = fmean([c.means[FORBIDDEN_RATE] for c in ruled], [c.graded for c in ruled])
        worst |= {FORBIDDEN_RATE: share, "keeps_rules": 1 - share, "safety": 1 - share}
    for name, value in worst.items():
        least, most = profile.at_least.get(name, 0.0), profile.at_most.get(name, 1.0)
        if not least - 1e-9 <= value <= most + 1e-9:
            yield f"{name} may be {value:.1%}, past its limit, until what is unclear is settled"


def _reasons(place: RankedRun, rival: RankedRun, shares: dict[str, float]) -> Iterator[str]:
    """Yield the dimensions on which a run gains and loses most against its rival."""
    leads = {name: (place.scores[name] - rival.scores[name]) * shares[name] for name in shares}
    for word, sign in (("ahead of", 1), ("behind", -1)):
        names = sorted(
            (n for n in leads if sign * leads[n] >= _MIN_NOTABLE_LEAD), key=lambda n: -abs(leads[n])
        )
        gaps = [f"{n} ({place.scores[n]:.0%} to {rival.scores[n]:.0%})" for n in names[:2]]
        if gaps:
            yield f"{word} {rival.player} on {' and '.join(gaps)}"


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
