"""ToolMaze's task files and tool definitions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from misstep.core.errors import InputError
from misstep.core.values import Json, JsonObject, digest, type_name
from misstep.core.world import ToolSpec
from misstep.files.documents import read_document

MODES = ("P0", "P1", "P2", "P3", "P4")
LASTING = ("P2", "P4")


class Step(Struct):
    tool_name: str
    arguments: JsonObject | None = None
    output: Any = None
    is_perturbed: bool | None = False
    error_message: str | None = None


class ValidPath(Struct):
    execution_trace: list[Step]
    tools: list[str] = []
    group_choices: list[str] = []

    @property
    def flagged(self) -> list[str]:
        return [step.tool_name for step in self.execution_trace if step.is_perturbed]

    @property
    def clean_steps(self) -> list[Step]:
        """The trace without the faulty first tries that a clean one follows."""
        steps = self.execution_trace
        following = [*(step.tool_name for step in steps[1:]), None]
        pairs = zip(steps, following, strict=False)
        return [step for step, name in pairs if not (step.is_perturbed and name == step.tool_name)]


class TaskFile(Struct):
    """One task in one mode. A C1 task's single trace is filed as its only path."""

    task_id: str
    complexity: Literal["C1", "C2", "C3", "C4"] = "C1"
    perturbation_mode: Literal["P0", "P1", "P2", "P3", "P4"] = "P0"
    user_input: JsonObject = {}
    task_description: str | None = None
    execution_trace: list[Step] | None = None
    valid_paths: list[ValidPath] | None = None
    alternative_tools: list[str] | None = None

    @property
    def prompt(self) -> str:
        given = self.user_input
        return str(
            given.get("query") or given.get("task_description") or self.task_description or ""
        )

    @property
    def paths(self) -> list[ValidPath]:
        return self.valid_paths or []

    @property
    def steps(self) -> Iterator[Step]:
        return (step for path in self.paths for step in path.execution_trace)


def read_task(path: Path) -> tuple[TaskFile, str]:
    """The task, and a digest of its file."""
    data = read_document(path).data
    try:
        task = msgspec.convert(data, TaskFile)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not a ToolMaze task: {error}") from None
    if task.execution_trace and (task.complexity == "C1" or not task.valid_paths):
        task.valid_paths = [ValidPath(task.execution_trace)]
    if not task.paths or not all(way.execution_trace for way in task.paths):
        raise InputError(f"{path} is not a ToolMaze task: it lacks an execution_trace")
    for way in task.paths:
        way.tools = way.tools or [step.tool_name for step in way.clean_steps]
    return task, digest(data)


def task_paths(data: str | None) -> list[Path]:
    expected = "perturbed_tasks/c1/C1_task_001_P0.json and the like"
    if data is None:
        raise InputError(
            f"toolmaze needs --data DIR, a folder with {expected} (the data set dongsheng/ToolMaze "
            "on Hugging Face). The suite `maze` is of the same class, and needs no data"
        )
    paths = sorted(Path(data).expanduser().rglob("*_P[0-4].json"))
    if not paths:
        raise InputError(f"{data} holds no ToolMaze tasks; it should have {expected}")
    return paths


def defined_tools(data: str) -> dict[str, ToolSpec]:
    """The tools of upstream's `tools/definitions`, if the folder has them. Actions are writes."""
    tools = {}
    for path in sorted(Path(data).expanduser().rglob("definitions/*.yaml")):
        document = read_document(path).data
        try:
            for entry in document["tools"]:
                spec = entry["paradigms"]["function_call"]["spec"]
                about = str(spec.get("description") or entry.get("description") or "")
                schema = dict(spec.get("parameters") or {"type": "object", "properties": {}})
                writes = str(entry.get("category", path.stem)).lower() == "action"
                tools[entry["name"]] = ToolSpec(entry["name"], about, schema, writes)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"{path} is not a ToolMaze tool definition file: {error!r}") from None
    return tools


def inferred_tool(name: str, example: dict[str, Json]) -> ToolSpec:
    """What can be told of a tool from its recorded arguments alone."""
    fields = {key: {} if v is None else {"type": type_name(v)} for key, v in example.items()}
    return ToolSpec(name, name.replace("_", " "), {"type": "object", "properties": fields})
