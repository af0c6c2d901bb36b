"""GTA and GTA-2 (Wang et al., arXiv 2407.08713 and 2604.15715), run from the user's copy."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from misstep.benchmarks.gta.tables import TABLES
from misstep.core.errors import InputError
from misstep.core.options import Options
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.stats import Metrics, Slices
from misstep.core.task import Task
from misstep.core.values import Json, JsonObject
from misstep.episodes.suite import Suite, SuiteProvider
from misstep.traces.base import ReadContext, Trace, TraceReader

ATOMIC, WORKFLOW = "gta/atomic", "gta/workflow"
MEMBERS = {
    ATOMIC: "GTA-Atomic: short tasks on images, step by step or end to end (needs --data)",
    WORKFLOW: "GTA-Workflow: long tasks, judged on what they deliver (needs --data)",
}

_PREDICTION_KEYS = {"origin_prompt", "prediction", "steps"}


class GtaOptions(Options, frozen=True):
    """The `-o` keys of the GTA suites. Each suite refuses those that it has no use for."""

    mode: Annotated[
        Literal["step-by-step", "end-to-end"],
        Meta(description="Atomic: grade each step of the reference alone, or whole tasks."),
    ] = "step-by-step"
    tools: Annotated[
        str | None,
        Meta(description="A file that binds GTA's tools to your servers, or an MCP URL."),
    ] = None
    similarity: Annotated[
        str, Meta(description="Atomic: the embedding model that compares open answers.")
    ] = "sentence-transformers/all-mpnet-base-v2"
    unbound: Annotated[
        Literal["skip", "omit"],
        Meta(description="Workflow: skip a task that lacks a tool, or omit the tool and run."),
    ] = "skip"
    office: Annotated[
        bool, Meta(description="Workflow: show the judge DOCX, PPTX, XLSX and CSV files.")
    ] = True


def _load(name: str, settings: Settings) -> Suite:
    from misstep.benchmarks.gta.atomic import EndToEndSuite, StepByStepSuite
    from misstep.benchmarks.gta.suite import GtaWorkflowSuite

    if name == WORKFLOW:
        return GtaWorkflowSuite(name, settings)
    if GtaOptions.of(settings.options).mode == "end-to-end":
        return EndToEndSuite(name, settings)
    return StepByStepSuite(name, settings)


def _derive(metrics: Metrics, _slices: Slices) -> Metrics:
    """Compute InstAcc. It credits steps that its denominator leaves out, so it is no plain rate."""
    aligned, counted = metrics.get("gta.aligned_steps"), metrics.get("gta.counted_steps")
    if not (aligned and counted and counted.value):
        return {}
    value, low, high = (n / counted.value for n in (aligned.value, aligned.low, aligned.high))
    return {"gta.inst_acc": replace(aligned, value=value, low=low, high=high)}


PROVIDER = SuiteProvider(
    MEMBERS,
    _load,
    _derive,
    amounts=("gta.root_score", "gta.inst_acc"),
    options=GtaOptions,
    tables=TABLES,
)


def _is_pack(document: JsonObject) -> bool:
    tasks = document.get("tasks")
    return isinstance(tasks, list) and any(isinstance(t, dict) and "full_tree" in t for t in tasks)


def _detect(document: Json) -> bool:
    if not isinstance(document, dict):
        return False
    return _is_pack(document) or any(
        key.isdecimal() and isinstance(sample, dict) and sample.keys() >= _PREDICTION_KEYS
        for key, sample in document.items()
    )


def _read(document: Json, origin: ReadContext) -> Iterable[Trace | InputError]:
    from misstep.benchmarks.gta.predictions import read_predictions
    from misstep.benchmarks.gta.results import read_pack

    return (read_pack if _is_pack(document) else read_predictions)(document, origin)


def _reference(episode: Episode, suite: Suite) -> tuple[Suite, Task]:
    from misstep.benchmarks.gta.results import stored_task

    return suite, stored_task(episode)


READER = TraceReader(
    "GTA-Workflow eval packs and predictions", _detect, _read, reference=_reference
)
