"""Reading upstream's catalogues and task files."""

from typing import Any

from msgspec import Struct, field

from misstep.core.values import Json, JsonObject
from misstep.core.world import ToolSpec
from misstep.suites.published.folder import DataFolder

_TYPES = {"NUMBER": "number", "BOOLEAN": "boolean"}  # any other is a string


class Parameter(Struct):
    name: str
    type: str = "STRING"
    description: str | None = None
    default: Any = None

    def schema(self) -> JsonObject:
        """The catalogue's defaults are really examples: required parameters have them too."""
        notes = [(self.description or "").strip()]
        if self.type.upper().startswith("DATE"):
            notes.append("Format: YYYY-MM-DD.")
        if self.default not in (None, ""):
            notes.append(f"Example: {self.default}")
        kind = _TYPES.get(self.type.upper(), "string")
        return {"type": kind, "description": " ".join(filter(None, notes))}


class Row(Struct):
    """One entry of a catalogue."""

    name: str = field(name="tool name")
    description: str = field(name="tool description")
    provider: str = field(name="parent tool name", default="")
    api: str = field(name="API name", default="")
    domain: str = field(name="domain name", default="")
    required_parameters: list[Parameter] = []
    optional_parameters: list[Parameter] = []
    output_info: Any = None

    def spec(self) -> ToolSpec:
        parameters = [*self.required_parameters, *self.optional_parameters]
        schema = {
            "type": "object",
            "properties": {parameter.name: parameter.schema() for parameter in parameters},
            "required": list(dict.fromkeys(p.name for p in self.required_parameters)),
        }
        output = self.output_info if isinstance(self.output_info, dict) else {}
        notes = str(output.get("output_info_summary") or "")
        return ToolSpec(self.name, self.description, schema, group=self.domain, notes=notes)


class Argument(Struct):
    name: str
    value: Any = None


class GoldCall(Struct, omit_defaults=True):
    tool: str = field(name="tool name")
    description: str | None = field(name="tool description", default=None)
    required: list[Argument] | None = field(name="required parameters", default=None)
    optional: list[Argument] | None = field(name="optional parameters", default=None)
    required_parameters: list[Argument] | None = None
    optional_parameters: list[Argument] | None = None
    executed_output: Any = ""

    def lists(self) -> tuple[list[Argument], list[Argument]]:
        return (
            self.required_parameters or self.required or [],
            self.optional_parameters or self.optional or [],
        )

    def args(self) -> JsonObject:
        return {item.name.strip(): item.value for items in self.lists() for item in items}


class Entry(Struct):
    """One task."""

    query: str
    spaced: list[GoldCall] = field(name="tool list", default_factory=list)
    tool_list: list[GoldCall] = []
    final_answer: Any = None
    trajectory_type: str | None = None
    sequence_name: str | None = None

    def __post_init__(self) -> None:
        if not self.calls:
            raise ValueError("a task needs calls under `tool list`")

    @property
    def calls(self) -> list[GoldCall]:
        return self.spaced or self.tool_list


def answer_text(answer: Json) -> str:
    """A reference answer, which sequential tasks wrap in an object with its reason."""
    return str((answer.get("answer") if isinstance(answer, dict) else answer) or "")


def read_catalogue(folder: DataFolder, name: str) -> list[Row]:
    if not (rows := folder.read(name, list[Row])):
        raise folder.unusable(name, "holds no tools")
    return rows


def read_entries(folder: DataFolder, name: str, sequential: bool) -> list[Entry]:
    if not (entries := folder.read(name, list[Entry])):
        raise folder.unusable(name, "holds no tasks")
    if sequential and entries[0].trajectory_type == "parallel":
        raise folder.unusable(name, "holds parallel tasks, where sequential ones belong")
    if not sequential and entries[0].sequence_name:
        raise folder.unusable(name, "holds sequential tasks, where parallel ones belong")
    return entries
