"""τ²-bench (Barres et al., 2025), in text mode."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from misstep.benchmarks.tau2.tables import TABLES
from misstep.core.errors import InputError
from misstep.core.options import Options
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import Json
from misstep.episodes.suite import Suite, SuiteProvider
from misstep.traces.base import ReadContext, Trace, TraceReader

Evaluation = Literal[
    "all",
    "all_with_nl_assertions",
    "all_ignore_basis",
    "all_with_nl_assertions_ignore_basis",
    "env",
    "action",
    "communicate",
    "nl_assertions",
]


class Tau2Options(Options, frozen=True):
    """The `-o` keys of the τ² suites."""

    mode: Annotated[
        Literal["dual", "solo", "oracle", "both", "conversation"],
        Meta(description="With a simulated user, alone, told the gold actions, or dual and solo."),
    ] = "dual"
    split: Annotated[str, Meta(description="Which of upstream's task splits to run.")] = "base"
    domain: Annotated[
        tuple[str, ...],
        Meta(description="For tau2/all: these domains, in place of retail, airline and telecom."),
    ] = ()
    steps: Annotated[int, Meta(ge=1, description="The most steps in an episode.")] = 200
    errors: Annotated[int, Meta(ge=1, description="The failed calls that end an episode.")] = 10
    protocol: Annotated[
        Literal["lenient", "strict"],
        Meta(description="Strict ends an episode at a message with both text and calls."),
    ] = "lenient"
    judge: Annotated[
        Literal["ask", "skip"],
        Meta(description="Skip takes natural-language assertions as met, with no judge."),
    ] = "ask"
    evaluation: Annotated[Evaluation, Meta(description="Upstream's evaluation type.")] = "all"
    wording: Annotated[
        Literal["found", "misstep"],
        Meta(description="Use the prompts found in the data folder, or Misstep's own."),
    ] = "found"
    verify: Annotated[bool, Meta(description="Refuse data files that are not the pinned ones.")] = (
        True
    )
    tasks: Annotated[
        Literal["embedded", "current"],
        Meta(description="For grade: use the tasks in the results file, or today's."),
    ] = "embedded"
    replay: Annotated[
        Literal["lenient", "strict"],
        Meta(description="For grade: strict refuses an episode whose writes do not reproduce."),
    ] = "lenient"

    @property
    def strict_replay(self) -> bool:
        return self.replay == "strict" or self.evaluation.endswith("ignore_basis")


class Tau2DownloadOptions(Options, frozen=True):
    """The `-o` keys of `misstep fetch tau2`."""

    domain: Annotated[tuple[str, ...], Meta(description="Fetch only these domains.")] = ()


def _load(name: str, settings: Settings) -> Suite:
    from misstep.benchmarks.tau2.all_domains import AllDomainsSuite
    from misstep.benchmarks.tau2.suite import load

    if name == AllDomainsSuite.name:
        return AllDomainsSuite(settings)
    return load(name.removeprefix("tau2/"), settings)


PROVIDER = SuiteProvider(
    {
        "tau2/retail": "τ²-bench: orders, returns and exchanges, with a simulated customer.",
        "tau2/airline": "τ²-bench: booking, changing and cancelling flights.",
        "tau2/telecom": "τ²-bench: phone support, where the customer has tools too.",
        "tau2/telecom-workflow": "τ²-bench: telecom, with the policy written as a workflow.",
        "tau2/all": "τ²-bench: retail, airline and telecom in one run, sliced by domain.",
        "tau2/mock": "τ²-bench: ten tiny tasks for trying a set-up.",
    },
    _load,
    options=Tau2Options,
    tables=TABLES,
)


def _detect(document: Json) -> bool:
    info = document.get("info") if isinstance(document, dict) else None
    return isinstance(info, dict) and "environment_info" in info and "tasks" in document


def _read(document: Json, origin: ReadContext) -> Iterator[Trace | InputError]:
    from misstep.benchmarks.tau2.results import read_results

    return read_results(document, origin)


def _results_file(folder: Path) -> Path | None:
    entry = folder / "results.json"
    return entry if entry.is_file() and (folder / "simulations").is_dir() else None


def _reference(episode: Episode, suite: Suite) -> tuple[Suite, Task]:
    from misstep.benchmarks.tau2.results import regrading_task

    task = regrading_task(episode, suite)
    episode.task = task.id  # in tau2/all, it begins with the domain
    return suite, task


READER = TraceReader("τ²-bench results", _detect, _read, _results_file, reference=_reference)
