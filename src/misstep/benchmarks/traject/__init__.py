"""TRAJECT-Bench (He et al., arXiv:2510.04550), replayed offline."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from misstep.benchmarks.traject.tables import TABLES
from misstep.core.errors import InputError
from misstep.core.options import Options
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import Json
from misstep.episodes.suite import Suite, SuiteProvider
from misstep.traces.base import ReadContext, Trace, TraceReader


class TrajectDownloadOptions(Options, frozen=True):
    """The `-o` keys of `misstep fetch traject`, which a run takes too."""

    domain: Annotated[tuple[str, ...], Meta(description="Only these domains' tasks.")] = ()


class TrajectOptions(TrajectDownloadOptions, frozen=True):
    """The `-o` keys of the TRAJECT-Bench suites."""

    extra: Annotated[
        bool, Meta(description="Add the sequential tasks that are not in the paper.")
    ] = False
    gateway: Annotated[
        str | None,
        Meta(description="The URL of a ToolBench gateway, for calls that have no recording."),
    ] = None
    replay: Annotated[
        bool, Meta(description="Answer calls from recordings. If not, all go to the gateway.")
    ] = True

    def __post_init__(self) -> None:
        if not self.replay and not self.gateway:
            raise InputError("with -o replay=off, calls need somewhere to go: add -o gateway=URL")


def _load(name: str, settings: Settings) -> Suite:
    from misstep.benchmarks.traject.suite import TrajectSuite

    return TrajectSuite(name, settings)


PROVIDER = SuiteProvider(
    {
        "traject/parallel-simple": "TRAJECT-Bench: independent calls, asked for outright",
        "traject/parallel-hard": "TRAJECT-Bench: the same calls, only implied",
        "traject/parallel": "TRAJECT-Bench: simple and hard together, compared pair by pair",
        "traject/sequential": "TRAJECT-Bench: chains of calls",
    },
    _load,
    amounts=("traject.satisfy",),
    options=TrajectOptions,
    tables=TABLES,
)


def _detect(document: Json) -> bool:
    return isinstance(document, dict) and "pred tool list" in document


def _read(document: Json, origin: ReadContext) -> Iterator[Trace | InputError]:
    from misstep.benchmarks.traject.results import read_prediction

    try:
        yield read_prediction(document, origin)
    except ValueError as error:
        yield origin.error(f"not a TRAJECT-Bench prediction: {error}")


def _reference(episode: Episode, suite: Suite) -> tuple[Suite, Task]:
    from misstep.benchmarks.traject.results import reference_of

    return reference_of(episode, suite)


READER = TraceReader("TRAJECT-Bench predictions", _detect, _read, reference=_reference)
