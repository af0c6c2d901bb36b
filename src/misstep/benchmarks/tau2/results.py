"""Reading τ²-bench's results files, in their single-file and folder forms."""

from collections.abc import Iterator
from pathlib import Path

from misstep.core.errors import InputError
from misstep.core.records import Episode
from misstep.core.tasks import Task
from misstep.core.values import Json
from misstep.episodes.suite import Suite
from misstep.traces.formats import Origin, Reader, Trace


def _detect(document: Json) -> bool:
    info = document.get("info") if isinstance(document, dict) else None
    return isinstance(info, dict) and "environment_info" in info and "tasks" in document


def _read(document: Json, origin: Origin) -> Iterator[Trace | InputError]:
    from misstep.benchmarks.tau2.importing import read_results

    return read_results(document, origin)


def _entry_file(folder: Path) -> Path | None:
    entry = folder / "results.json"
    return entry if entry.is_file() and (folder / "simulations").is_dir() else None


def _reference(episode: Episode, suite: Suite) -> tuple[Suite, Task]:
    from misstep.benchmarks.tau2.importing import regrading_task

    return suite, regrading_task(episode, suite)


READER = Reader("τ²-bench results", _detect, _read, _entry_file, reference=_reference)
