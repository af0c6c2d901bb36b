"""VAKRA (IBM Research): table chains, endpoint choice, multi-hop questions and mixed sources."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta

from misstep.benchmarks.vakra.tables import TABLES
from misstep.core.errors import InputError
from misstep.core.options import Options
from misstep.core.settings import Settings
from misstep.core.stats import Metrics, Slices, plain_mean
from misstep.core.values import Json
from misstep.episodes.suite import Suite, SuiteProvider
from misstep.traces.base import ReadContext, Trace, TraceReader

MEMBERS = {
    "vakra/1": "VAKRA: chain table operations.",
    "vakra/2": "VAKRA: choose one endpoint among many.",
    "vakra/3": "VAKRA: 1 to 5 dependent endpoint calls.",
    "vakra/4": "VAKRA: dialogues over endpoints and documents.",
    "vakra/all": "VAKRA: all four capabilities, with the leaderboard's mean.",
}

COMMIT = "a44036ad4e974ce7d0c2cd2179971e2b400dd18f"  # of upstream's code
REVISION = (
    "1388b9f1aaed887a73957eba651a6c2034010476"  # of its data set, which its code does not pin
)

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
    server: Annotated[
        str,
        Meta(
            description="Use upstream's servers for capabilities 2 to 4: docker, podman, a command "
            "or a URL. By default they run in process."
        ),
    ] = ""


class VakraDownloadOptions(VakraDataOptions, frozen=True):
    """The `-o` keys of `misstep fetch vakra`."""

    revision: Annotated[str, Meta(description="The revision of the data set to fetch.")] = REVISION
    documents: Annotated[
        bool, Meta(description="Also fetch capability 4's documents: one file, of over 4 GB.")
    ] = False


class VakraOptions(VakraDataOptions, frozen=True):
    """The `-o` keys of the VAKRA suites."""

    universes: Annotated[
        str | None,
        Meta(description="Upstream's mapping file of starting tables, for the test split."),
    ] = None


def _load(name: str, settings: Settings) -> Suite:
    from misstep.benchmarks.vakra.suite import VakraSuite

    return VakraSuite(name, settings)


def _leaderboard(_metrics: Metrics, slices: Slices) -> Metrics:
    """Compute the plain mean of the four capabilities."""
    by_capability = slices.get("capability", {}).values()
    parts = [m["vakra.weighted_score"] for m in by_capability if "vakra.weighted_score" in m]
    return {"vakra.leaderboard": plain_mean(parts)} if len(parts) >= 4 else {}


PROVIDER = SuiteProvider(MEMBERS, _load, _leaderboard, options=VakraOptions, tables=TABLES)


def _detect(document: Json) -> bool:
    fields = {"uuid", "domain", "status", "error", "duration_s", "output"}
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and len(fields & first.keys()) >= 5


def _read(document: Json, context: ReadContext) -> Iterator[Trace | InputError]:
    from misstep.benchmarks.vakra.results import read_submission

    return read_submission(document, context)


READER = TraceReader("VAKRA submissions", _detect, _read)
