"""VAKRA (IBM Research): table chains, endpoint choice, multi-hop questions and mixed sources."""

from collections.abc import Iterator
from statistics import fmean
from typing import Annotated, Literal

from msgspec import Meta

from misstep.core.errors import InputError
from misstep.core.options import Options
from misstep.core.settings import Settings
from misstep.core.stats import Estimate, Metrics, Slices
from misstep.core.values import Json
from misstep.episodes.suite import Suite, SuiteProvider
from misstep.traces.base import ReadContext, Trace, TraceReader

MEMBERS = {
    "vakra/1": "VAKRA: chain table operations. Runs in process.",
    "vakra/2": "VAKRA: choose one endpoint among many. Needs upstream's servers.",
    "vakra/3": "VAKRA: 1 to 5 dependent endpoint calls. Needs upstream's servers.",
    "vakra/4": "VAKRA: dialogues over endpoints and documents. Needs upstream's servers.",
    "vakra/all": "VAKRA: all four capabilities, with the leaderboard's mean.",
}


Split = Literal["train", "test"]


class VakraDataOptions(Options, frozen=True):
    """The `-o` keys that choose a part of the data, to fetch or to run."""

    domain: Annotated[
        tuple[str, ...],
        Meta(description="Only these domains. A run's default is all that are at hand."),
    ] = ()
    split: Annotated[Split, Meta(description="Which split. Only train has published gold.")] = (
        "train"
    )


class VakraDownloadOptions(VakraDataOptions, frozen=True):
    """The `-o` keys of `misstep fetch vakra`."""

    # Upstream's code names no revision of its data.
    revision: Annotated[str, Meta(description="The revision of the data set to fetch.")] = "main"


class VakraOptions(VakraDataOptions, frozen=True):
    """The `-o` keys of the VAKRA suites."""

    server: Annotated[
        str,
        Meta(description="How to reach upstream's servers: docker, podman, a command or a URL."),
    ] = "docker"
    universes: Annotated[
        str | None,
        Meta(description="Upstream's mapping file of starting tables, for the test split."),
    ] = None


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


PROVIDER = SuiteProvider(MEMBERS, _load, _leaderboard, options=VakraOptions)


def _detect(document: Json) -> bool:
    fields = {"uuid", "domain", "status", "error", "duration_s", "output"}
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and len(fields & first.keys()) >= 5


def _read(document: Json, context: ReadContext) -> Iterator[Trace | InputError]:
    from misstep.benchmarks.vakra.results import read_submission

    return read_submission(document, context)


READER = TraceReader("VAKRA submissions", _detect, _read)
