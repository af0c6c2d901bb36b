"""Reading the prediction files that upstream's own runner writes for GTA-Workflow.

Such a file maps each sample's place in the run to its request, steps, files and checkpoint tree.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from misstep.benchmarks.gta import WORKFLOW
from misstep.benchmarks.gta.data import CheckpointTree, GtaMessage
from misstep.benchmarks.gta.results import PackTask, episode_of, result_folders, stored_task
from misstep.benchmarks.gta.suite import GtaWorkflowSuite
from misstep.core.errors import InputError
from misstep.core.records import Episode
from misstep.core.validation import parse_as
from misstep.core.values import Json, JsonObject, shorten
from misstep.traces.base import ReadContext, Trace


class _Prediction(Struct):
    origin_prompt: list[str]
    full_tree: CheckpointTree
    prediction: list[list[GtaMessage]]
    attached_files: list[str] = []


def read_predictions(samples: JsonObject, origin: ReadContext) -> Iterator[Trace | InputError]:
    """Yield each sample as a trace, or an error if it is broken."""
    if not any(isinstance(item, dict) and item.get("full_tree") for item in samples.values()):
        raise origin.error("these predictions have no `full_tree`; only GTA-Workflow's are read")
    suite, folders = origin.load_suite(WORKFLOW), result_folders(origin)
    assert isinstance(suite, GtaWorkflowSuite)
    for key, item in samples.items():
        try:
            sample = parse_as(_with_object_arguments(item), _Prediction, ())
            task_id = suite.id_of("\n".join(sample.origin_prompt)) or _sample_id(key, origin.path)
            episode = _episode(sample, task_id, folders)
        except InputError as error:
            yield origin.error(f"sample {key}: {error}")
        else:
            yield Trace(episode=episode, suite=suite, task=stored_task(episode))


def _with_object_arguments(value: Json) -> Json:
    """Return a sample in which a failed call's arguments, which may be bare text, are an object."""
    if isinstance(value, list):
        return [_with_object_arguments(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "name" in value and "arguments" in value:
        given = value["arguments"]
        return (
            value if isinstance(given, dict | None) else {**value, "arguments": {"inputs": given}}
        )
    return {key: _with_object_arguments(item) for key, item in value.items()}


def _sample_id(key: str, path: Path) -> str:
    """Return an id for a sample. A run that is split over files counts from 0 in each."""
    part = re.search(r"_(\d+)$", path.name.partition(".")[0])
    return f"{part[1]}.{key}" if part else key


def _episode(sample: _Prediction, task_id: str, folders: list[Path]) -> Episode:
    steps = [step for turn in sample.prediction for step in turn]
    # Upstream lists whatever in a result ends as a file's name does, a web page's address too.
    files = [name for name in sample.attached_files if "://" not in name and "\n" not in name]
    packed = PackTask(sample.origin_prompt, sample.full_tree, task_id, [steps], files)
    episode = episode_of(packed, folders)
    if crash := next((step for step in steps if step.kind == "error"), None):
        episode.outcome, episode.stop = "errored", "error"
        episode.error = f"upstream's runner failed: {shorten(crash.text, 300)}"
    return episode
