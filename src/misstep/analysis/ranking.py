"""Ranking runs under a profile, with the reasons."""

from collections.abc import Container, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean

from msgspec import Struct

from misstep.analysis.amounts import is_amount
from misstep.analysis.profiles import Profile
from misstep.analysis.results import Results
from misstep.analysis.scorecard import RECIPES, Scorecard, scorecard
from misstep.core.errors import InputError
from misstep.running.runfile import RunFile, is_run_file

_NOTABLE = 0.01  # of the whole score; a smaller lead is no reason


class Place(Struct, kw_only=True):
    rank: int | None = None  # None if it is ruled out
    run: str
    player: str
    score: float
    scores: dict[str, float]  # on each dimension that counted
    ruled_out: list[str]
    reasons: list[str] = []


class Ranking(Struct):
    profile: Profile
    places: list[Place]  # the best first
    not_measured: dict[str, str]  # dimensions that some run lacks, and how to measure them


def rank(runs: Sequence[Results], tasks: Container[str], profile: Profile) -> Ranking:
    """A dimension counts only if every run has it, so that none gains by being unmeasured."""
    cards = [_card(Path(run.path), tasks) for run in runs]
    scores = [_scores(card, cards) for card in cards]
    wanted = {name: weight for name, weight in profile.weights.items() if weight}
    weights = {name: weight for name, weight in wanted.items() if all(name in s for s in scores)}
    lacking = {name: RECIPES[name].how for name in wanted if name not in weights}
    if not weights:
        how = "; ".join(f"for {name}, {how}" for name, how in lacking.items())
        raise InputError(f"nothing that the profile weighs was measured in every run: {how}")
    shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    places = [
        Place(
            run=run.path,
            player=run.player,
            score=round(sum(own[name] * share for name, share in shares.items()), 9),
            scores={name: own[name] for name in shares},
            ruled_out=list(_broken_limits(run, own | _figures(card), profile)),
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
    if not is_run_file(path):
        raise InputError(f"a profile reads whole episodes, and {path} is a baseline; give its run")


def _card(path: Path, tasks: Container[str]) -> Scorecard:
    require_episodes(path)
    with closing(RunFile(path)) as run:
        return scorecard(run, tasks)


def _figures(card: Scorecard) -> dict[str, float]:
    return {name: e.value for d in card.dimensions.values() for name, e in d.figures.items()}


def _scores(card: Scorecard, field: list[Scorecard]) -> dict[str, float]:
    scores = {name: d.score for name, d in card.dimensions.items() if d.score is not None}
    if card.success:
        scores["success"] = card.success.value
    own, others = _figures(card), [_figures(other) for other in field]
    ratios = [
        min(other[name] for other in others) / own[name] if own[name] else 1.0
        for name in ("cost", "latency")
        if all(name in other for other in others)
    ]
    return scores | ({"efficiency": fmean(ratios)} if ratios else {})


def _broken_limits(run: Results, values: dict[str, float], profile: Profile) -> Iterator[str]:
    if not run.complete:
        yield "the run is incomplete"
    for side, sign, limits in (("least", -1, profile.at_least), ("most", 1, profile.at_most)):
        for name, limit in limits.items():
            form = "g" if is_amount(name) else ".1%"
            if name not in values:
                yield f"{name} must be at {side} {limit:{form}}, and was not measured"
            elif sign * (values[name] - limit) > 1e-9:
                yield f"{name} is {values[name]:{form}}, and must be at {side} {limit:{form}}"


def _reasons(place: Place, rival: Place, shares: dict[str, float]) -> Iterator[str]:
    """What it gains and loses most by, against the first; for the first, against the second."""
    leads = {name: (place.scores[name] - rival.scores[name]) * shares[name] for name in shares}
    for word, sign in (("ahead of", 1), ("behind", -1)):
        names = sorted(
            (n for n in leads if sign * leads[n] >= _NOTABLE), key=lambda n: -abs(leads[n])
        )
        gaps = [f"{n} ({place.scores[n]:.0%} to {rival.scores[n]:.0%})" for n in names[:2]]
        if gaps:
            yield f"{word} {rival.player} on {' and '.join(gaps)}"
