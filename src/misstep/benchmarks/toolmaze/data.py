"""ToolMaze's task files and tool definitions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from misstep.benchmarks.data import DataFolder, supplied_folder
from misstep.benchmarks.download import DataLayout
from misstep.core.settings import Settings
from misstep.core.values import JsonObject, type_name
from misstep.core.world import ToolSpec

PERMANENT_MODES = ("P2", "P4")


class TraceStep(Struct):
    """One recorded call. A perturbed one holds the fault's payload."""

    tool_name: str
    arguments: JsonObject | None = None
    output: Any = None
    is_perturbed: bool | None = False
    error_message: str | None = None


class ValidPath(Struct):
    """One way to solve a task."""

    execution_trace: list[TraceStep]
    tools: list[str] = []
    group_choices: list[str] = []

    @property
    def flagged(self) -> list[str]:
        """The tools whose steps are perturbed."""
        return [step.tool_name for step in self.execution_trace if step.is_perturbed]

    @property
    def clean_steps(self) -> list[TraceStep]:
        """The trace without the faulty first tries that a clean one follows."""
        steps = self.execution_trace
        following = [*(step.tool_name for step in steps[1:]), None]
        pairs = zip(steps, following, strict=False)
        return [step for step, name in pairs if not (step.is_perturbed and name == step.tool_name)]


class ToolMazeTask(Struct):
    """One task in one mode. A C1 task's single trace is filed as its only path."""

    task_id: str
    complexity: Literal["C1", "C2", "C3", "C4"] = "C1"
    perturbation_mode: Literal["P0", "P1", "P2", "P3", "P4"] = "P0"
    user_input: JsonObject = {}
    task_description: str | None = None
    execution_trace: list[TraceStep] | None = None
    valid_paths: list[ValidPath] | None = None
    alternative_tools: list[str] | None = None

    @property
    def prompt(self) -> str:
        given = self.user_input.get("query") or self.user_input.get("task_description")
        return str(given or self.task_description or "")

    @property
    def paths(self) -> list[ValidPath]:
        return self.valid_paths or []

    @property
    def steps(self) -> Iterator[TraceStep]:
        return (step for path in self.paths for step in path.execution_trace)


class _FunctionSpec(Struct):
    description: str | None = None
    parameters: JsonObject | None = None


class _FunctionCallParadigm(Struct):
    spec: _FunctionSpec


class _Paradigms(Struct):
    function_call: _FunctionCallParadigm


class _ToolDefinition(Struct):
    name: str
    paradigms: _Paradigms
    description: str | None = None
    category: str | None = None


class _DefinitionsFile(Struct):
    tools: list[_ToolDefinition]


def data_folder(settings: Settings) -> DataFolder:
    """Return the `--data` folder."""
    contents = (
        "perturbed_tasks/c1/C1_task_001_P0.json and the like, from the data set "
        "dongsheng/ToolMaze on Hugging Face. The suite `maze` is of its class, and needs no data"
    )
    return supplied_folder(DataLayout(), settings, contents)


def task_file_names(folder: DataFolder) -> list[str]:
    """Return the names of all task files, wherever they lie in the folder."""
    if not (names := folder.glob("**/*_P[0-4].json")):
        raise folder.unusable("", "holds no ToolMaze tasks")
    return names


def read_task(folder: DataFolder, name: str) -> ToolMazeTask:
    """Read a task file, and give it `valid_paths` whatever its level."""
    task = folder.read(name, ToolMazeTask)
    if task.execution_trace and (task.complexity == "C1" or not task.valid_paths):
        task.valid_paths = [ValidPath(task.execution_trace)]
    if not task.paths or not all(path.execution_trace for path in task.paths):
        raise folder.unusable(name, "lacks an execution_trace")
    for path in task.paths:
        path.tools = path.tools or [step.tool_name for step in path.clean_steps]
    return task


def defined_tools(folder: DataFolder) -> dict[str, ToolSpec]:
    """Return the tools in upstream's `tools/definitions`, if it is there. Actions are writes."""
    tools = {}
    for name in folder.glob("**/definitions/*.yaml"):
        for entry in folder.read(name, _DefinitionsFile).tools:
            spec = entry.paradigms.function_call.spec
            about = spec.description or entry.description or ""
            schema = spec.parameters or {"type": "object", "properties": {}}
            writes = (entry.category or Path(name).stem).lower() == "action"
            tools[entry.name] = ToolSpec(entry.name, about, schema, writes)
    return tools


class RecordedArgumentTypes:
    """Infers tools' schemas from their recorded arguments, for when there are no definitions."""

    def __init__(self) -> None:
        self._types: dict[str, dict[str, set[str]]] = {}

    def add(self, file: ToolMazeTask) -> None:
        for step in file.steps:
            parameters = self._types.setdefault(step.tool_name, {})
            for key, value in (step.arguments or {}).items():
                parameters.setdefault(key, set()).add(type_name(value))

    def tools(self) -> dict[str, ToolSpec]:
        specs = {}
        for name, parameters in self._types.items():
            fields = {key: _schema_of(types) for key, types in parameters.items()}
            schema = {"type": "object", "properties": fields}
            specs[name] = ToolSpec(name, name.replace("_", " "), schema)
        return specs


def _schema_of(types: set[str]) -> JsonObject:
    """Return a parameter's schema. It has a type only where all its recorded values agree."""
    kind, *others = types
    return {} if others or kind == "null" else {"type": kind}
