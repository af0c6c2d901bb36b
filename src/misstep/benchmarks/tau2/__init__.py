"""τ²-bench (Barres et al., 2025), in text mode."""

from collections.abc import Iterator
from pathlib import Path

from misstep.core.errors import InputError
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import Json
from misstep.episodes.suite import Suite, SuiteProvider
from misstep.traces.base import ReadContext, Trace, TraceReader


def _load(name: str, settings: Settings) -> Suite:
    from misstep.benchmarks.tau2.suite import load

    return load(name.removeprefix("tau2/"), settings)


FAMILY = SuiteProvider(
    {
        "tau2/retail": "τ²-bench: orders, returns and exchanges, with a simulated customer.",
        "tau2/airline": "τ²-bench: booking, changing and cancelling flights.",
        "tau2/telecom": "τ²-bench: phone support, where the customer has tools too.",
        "tau2/telecom-workflow": "τ²-bench: telecom, with the policy written as a workflow.",
        "tau2/mock": "τ²-bench: ten tiny tasks for trying a set-up.",
    },
    _load,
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

    return suite, regrading_task(episode, suite)


READER = TraceReader("τ²-bench results", _detect, _read, _results_file, reference=_reference)
