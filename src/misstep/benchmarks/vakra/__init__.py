"""VAKRA (IBM Research): table chains, endpoint choice, multi-hop questions and mixed sources."""

from statistics import fmean

from misstep.core.settings import Settings
from misstep.core.stats import Estimate, Metrics, Slices
from misstep.episodes.suite import Suite, SuiteProvider

MEMBERS = {
    "vakra/1": "VAKRA: chain table operations. Runs in process.",
    "vakra/2": "VAKRA: choose one endpoint among many. Needs upstream's servers.",
    "vakra/3": "VAKRA: 1 to 5 dependent endpoint calls. Needs upstream's servers.",
    "vakra/4": "VAKRA: dialogues over endpoints and documents. Needs upstream's servers.",
    "vakra/all": "VAKRA: all four capabilities, with the leaderboard's mean.",
}


def _load(name: str, settings: Settings) -> Suite:
    from misstep.benchmarks.vakra.suite import VakraSuite

    return VakraSuite(name, settings)


def _leaderboard(_metrics: Metrics, slices: Slices) -> Metrics:
    """Compute the plain mean of the four capabilities. Its bounds are the means of theirs."""
    by_capability = slices.get("capability", {}).values()
    parts = [m["vakra.weighted_score"] for m in by_capability if "vakra.weighted_score" in m]
    if len(parts) < 4:
        return {}
    mean = Estimate(
        fmean(part.value for part in parts),
        fmean(part.low for part in parts),
        fmean(part.high for part in parts),
        sum(part.n for part in parts),
        sum(part.tasks for part in parts),
    )
    return {"vakra.leaderboard": mean}


FAMILY = SuiteProvider(MEMBERS, _load, _leaderboard)
