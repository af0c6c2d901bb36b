"""TRAJECT-Bench's tool catalogues and task files: downloading them, and reading them."""

import re
from collections.abc import Hashable
from typing import Any

from msgspec import Struct, field

from misstep.benchmarks.data import DataFolder
from misstep.benchmarks.download import (
    DataLayout,
    Download,
    RawOptions,
    RemoteFile,
    chosen_domains,
    pinned_files,
)
from misstep.benchmarks.traject import TrajectDownloadOptions
from misstep.core.compare import normalize_text
from misstep.core.values import Json, JsonObject, digest, encode
from misstep.core.world import Tools, ToolSpec

COMMIT = "2723fd890778dbfb6af9e3aa8ee1c22272979468"
CATALOGUES = "tools"

_REPOSITORY = f"https://raw.githubusercontent.com/PengfeiHePower/TRAJECT-Bench/{COMMIT}"
_ROOT = "public_data"

_TYPES = {"NUMBER": "number", "BOOLEAN": "boolean"}  # any other is a string

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?")


def _files_to_fetch(options: RawOptions) -> list[RemoteFile]:
    """Return the chosen domains' tasks, every catalogue, and the licence from above the root."""
    files = [
        file._replace(url=f"{_REPOSITORY}/LICENSE") if file.path == "LICENSE" else file
        for file in pinned_files(__package__)
    ]
    known = {_domain_of(file) for file in files} - {""}
    wanted = chosen_domains(TrajectDownloadOptions.of(options).domain, known)
    return [file for file in files if _domain_of(file) in ("", *wanted)]


def _domain_of(file: RemoteFile) -> str:
    """Return the domain of a task file, which lies at KIND/DOMAIN/FILE; empty for any other."""
    parts = file.path.split("/")
    return parts[1] if len(parts) == 3 else ""


DOWNLOAD = Download(
    name="traject",
    licence="MIT, © 2025 TRAJECT-Bench. Its recorded outputs are excerpts from third parties' APIs",
    base_url=f"{_REPOSITORY}/{_ROOT}/",
    files=_files_to_fetch,
    layout=DataLayout([CATALOGUES], candidates=[_ROOT, "."]),
    options=TrajectDownloadOptions,
)


class CatalogueParameter(Struct):
    """One parameter of a catalogue's tool."""

    name: str
    type: str = "STRING"
    description: str | None = None
    default: Any = None

    def schema(self) -> JsonObject:
        """Return its JSON Schema.

        Defaults are given as examples: required parameters have them too.
        """
        notes = [(self.description or "").strip()]
        if self.type.upper().startswith("DATE"):
            notes.append("Format: YYYY-MM-DD.")
        if self.default not in (None, ""):
            notes.append(f"Example: {self.default}")
        kind = _TYPES.get(self.type.upper(), "string")
        return {"type": kind, "description": " ".join(filter(None, notes))}


class CatalogueTool(Struct):
    """One tool of a domain's catalogue."""

    name: str = field(name="tool name")
    description: str = field(name="tool description")
    provider: str = field(name="parent tool name", default="")
    api: str = field(name="API name", default="")
    domain: str = field(name="domain name", default="")
    required_parameters: list[CatalogueParameter] = []
    optional_parameters: list[CatalogueParameter] = []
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


class GoldArgument(Struct):
    """One argument of a gold call."""

    name: str
    value: Any = None


class TrajectCall(Struct, omit_defaults=True):
    """A gold call, with its recorded output. The files spell its two lists in two ways."""

    tool: str = field(name="tool name")
    description: str | None = field(name="tool description", default=None)
    required: list[GoldArgument] | None = field(name="required parameters", default=None)
    optional: list[GoldArgument] | None = field(name="optional parameters", default=None)
    required_parameters: list[GoldArgument] | None = None
    optional_parameters: list[GoldArgument] | None = None
    executed_output: Any = ""

    def lists(self) -> tuple[list[GoldArgument], list[GoldArgument]]:
        """Return the required arguments and the optional ones."""
        return (
            self.required_parameters or self.required or [],
            self.optional_parameters or self.optional or [],
        )

    def args(self) -> JsonObject:
        return {item.name.strip(): item.value for items in self.lists() for item in items}


class TrajectTask(Struct):
    """One entry of a task file."""

    query: str
    spaced: list[TrajectCall] = field(name="tool list", default_factory=list)
    tool_list: list[TrajectCall] = []
    final_answer: Any = None
    trajectory_type: str | None = None
    sequence_name: str | None = None

    def __post_init__(self) -> None:
        if not self.calls:
            raise ValueError("a task needs calls under `tool list`")

    @property
    def calls(self) -> list[TrajectCall]:
        return self.spaced or self.tool_list


def answer_text(answer: Json) -> str:
    """Return a reference answer's text. Sequential tasks wrap it in an object with its reason."""
    return str((answer.get("answer") if isinstance(answer, dict) else answer) or "")


def read_catalogue(folder: DataFolder, name: str) -> list[CatalogueTool]:
    """Read one domain's catalogue of tools."""
    if not (rows := folder.read(name, list[CatalogueTool])):
        raise folder.unusable(name, "holds no tools")
    return rows


def read_tasks(folder: DataFolder, name: str, sequential: bool) -> list[TrajectTask]:
    """Read a task file, which must hold the kind of task that is expected."""
    if not (entries := folder.read(name, list[TrajectTask])):
        raise folder.unusable(name, "holds no tasks")
    if sequential and entries[0].trajectory_type == "parallel":
        raise folder.unusable(name, "holds parallel tasks, where sequential ones belong")
    if not sequential and entries[0].sequence_name:
        raise folder.unusable(name, "holds sequential tasks, where parallel ones belong")
    return entries


def typed_arguments(tool: str, args: JsonObject, tools: Tools) -> JsonObject:
    """Convert each value to its parameter's type, where it can be, and leave blank ones out.

    Gold values are mostly text, whatever their type.
    """
    known = tools[tool].parameters.get("properties", {}) if tool in tools else {}
    return {
        name: _as_type(known.get(name, {}).get("type", "string"), value)
        for name, value in args.items()
        if value is not None and str(value).strip()
    }


def _as_type(kind: str, value: Json) -> Json:
    if isinstance(value, list | dict):
        return value
    text = value if isinstance(value, str) else encode(value).decode()
    if kind == "number" and (number := _NUMBER.fullmatch(text.strip())):
        return float(text) if number[2] else int(text)
    if kind == "boolean" and text.strip().lower() in ("true", "false"):
        return text.strip().lower() == "true"
    return text


def replay_key(tools: Tools, tool: str, args: JsonObject) -> Hashable:
    """Return a key that is equal for two calls whenever strict grading takes them for the same."""
    return tool, frozenset(
        (name, _value_key(value)) for name, value in typed_arguments(tool, args, tools).items()
    )


def _value_key(value: Json) -> Hashable:
    if isinstance(value, list | dict):
        return ("json", digest(value))
    return normalize_text(value) if isinstance(value, str) else value
