"""Reading upstream's catalogues and task files."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from misstep.core.errors import InputError
from misstep.core.values import Json, JsonObject, decode
from misstep.core.world import ToolSpec
from misstep.files.text import read_text

T = TypeVar("T")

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


def read_catalogue(path: Path) -> list[Row]:
    return _read(path, list[Row], "tool catalogue")


def read_entries(path: Path, sequential: bool) -> list[Entry]:
    kind = f"file of {'sequential' if sequential else 'parallel'} tasks"
    entries = _read(path, list[Entry], kind)
    if entries[0].trajectory_type == "parallel" if sequential else entries[0].sequence_name:
        raise _unfit(path, kind, "its tasks are of the other kind")
    return entries


def _read(path: Path, shape: type[list[T]], kind: str) -> list[T]:
    try:
        items = msgspec.convert(decode(read_text(path)), shape)
    except ValueError as error:
        raise _unfit(path, kind, error) from None
    if not items:
        raise _unfit(path, kind, "it is empty")
    return items


def _unfit(path: Path, kind: str, problem: object) -> InputError:
    return InputError(
        f"{path} is not a whole TRAJECT-Bench {kind} ({problem}); "
        "`misstep fetch traject` gets upstream's"
    )
