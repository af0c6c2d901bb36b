"""TRAJECT-Bench (He et al., arXiv:2510.04550), replayed offline."""

from misstep.core.settings import Settings
from misstep.episodes.suite import Family, Suite


def _load(name: str, settings: Settings) -> Suite:
    from misstep.benchmarks.traject.suite import TrajectSuite

    return TrajectSuite(name, settings)


FAMILY = Family(
    {
        "traject/parallel-simple": "TRAJECT-Bench: independent calls, asked for outright",
        "traject/parallel-hard": "TRAJECT-Bench: the same calls, only implied",
        "traject/parallel": "TRAJECT-Bench: simple and hard together, compared pair by pair",
        "traject/sequential": "TRAJECT-Bench: chains of calls",
    },
    _load,
    amounts=("traject.satisfy",),
)
