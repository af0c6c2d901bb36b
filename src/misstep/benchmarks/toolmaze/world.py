"""ToolMaze's tools, replayed from the task files, and its rules for when a fault fires."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from misstep.benchmarks.toolmaze.data import PERMANENT_MODES, ToolMazeTask, TraceStep
from misstep.core.records import Actor, Fault
from misstep.core.values import Json, JsonObject, encode, type_name
from misstep.core.world import Response, Tools, World, WorldStart, WorldWrapper

Recordings = dict[str, list[TraceStep]]


class ToolMazeWorld:
    """Replays recorded outputs, for any arguments that fit the tool's schema."""

    def __init__(self, tools: Tools, recordings: Recordings, start: WorldStart) -> None:
        self.tools, self.state, self.clock = tools, start.state, start.clock
        self._recordings = recordings

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        if tool not in self.tools:
            unknown = as_response({"error": f"there is no tool named {tool!r}"})
            return replace(unknown, refusal="unknown_tool")
        if problem := _argument_problem(args, self.tools[tool].parameters):
            return replace(as_response({"error": problem}), refusal="invalid_arguments")
        return as_response(clean_output(tool, args, self._recordings))


class PerturbedWorld(WorldWrapper):
    """Injects a task file's faults.

    A slot is a group of alternative tools. The first of them to be called uses the slot up, and
    gets its recorded fault, if it has one.
    """

    def __init__(self, inner: World, file: ToolMazeTask, recordings: Recordings) -> None:
        super().__init__(inner)
        self._mode, self._recordings = file.perturbation_mode, recordings
        flagged = reversed([step for step in file.steps if step.is_perturbed])
        self._faulty_steps = {step.tool_name: step for step in flagged}
        self._slots = _slots(file) or [set(self._faulty_steps)]
        self._faulted_tools: set[str] = set()

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        fires = self._mode in PERMANENT_MODES and tool in self._faulted_tools
        if any(tool in slot for slot in self._slots):
            self._slots = [slot for slot in self._slots if tool not in slot]
            fires = tool in self._faulty_steps
        if not fires:
            return await self.inner.call(tool, args, actor)
        self._faulted_tools.add(tool)
        step = self._faulty_steps[tool]
        output = {"error": step.error_message or "failed"} if step.output is None else step.output
        return as_faulted(output, self._mode, clean_output(tool, args, self._recordings))


def recordings_in(files: Iterable[ToolMazeTask]) -> Recordings:
    """Return each tool's clean steps from all modes, since one mode may have only a faulty one."""
    recorded = defaultdict(list)
    for step in (step for file in files for step in file.steps if not step.is_perturbed):
        recorded[step.tool_name].append(step)
    return dict(recorded)


def clean_output(tool: str, args: JsonObject, recordings: Recordings) -> Json:
    """Return the tool's recorded output for these arguments, or else its first."""
    steps = recordings.get(tool, [])
    step = next((step for step in steps if step.arguments == args), steps[0] if steps else None)
    return step.output if step else {"status": "success"}


def as_response(output: Json) -> Response:
    """Return an output as a response. As upstream, any object with an `error` key is a failure."""
    has_failed = isinstance(output, dict) and "error" in output
    return Response(encode(output).decode(), str(output["error"]) if has_failed else None)


def as_faulted(output: Json, mode: str, clean: Json) -> Response:
    """Return a perturbed output as a response that is marked with its fault."""
    response = as_response(output)
    return replace(response, fault=Fault(mode, None if response.error else encode(clean).decode()))


def _argument_problem(args: JsonObject, schema: JsonObject) -> str | None:
    for name in schema.get("required") or ():
        if name not in args:
            return f"the required parameter {name} is missing"
    for name, field in (schema.get("properties") or {}).items():
        wanted = field.get("type") if isinstance(field, dict) else None
        if name in args and isinstance(wanted, str) and not _has_type(args[name], wanted):
            return f"the parameter {name} must be of type {wanted}"
    return None


def _has_type(value: Json, wanted: str) -> bool:
    """Return whether a value fits a JSON type.

    As upstream, numbers and text stand in for each other.
    """
    if type_name(value) in ("number", "string") and wanted in ("number", "integer", "string"):
        with suppress(ValueError, OverflowError):
            return wanted == "string" or float(value).is_integer() or wanted == "number"
    return type_name(value) == wanted


def _slots(file: ToolMazeTask) -> list[set[str]]:
    """Return a C4 task's slots. Each holds the tools that come with one of its choices."""
    if file.complexity != "C4":
        return []
    shared = set.intersection(*(set(path.tools) for path in file.paths))
    slots: dict[str, set[str]] = defaultdict(set)
    for choice in {choice for path in file.paths for choice in path.group_choices}:
        takers = (set(path.tools) for path in file.paths if choice in path.group_choices)
        slots[choice.partition(":")[0]] |= set.intersection(*takers) - shared
    return list(slots.values())
