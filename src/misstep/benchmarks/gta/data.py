"""GTA's data: its tool categories, its task and tool files, and the input files that they name.

An input file is read only from inside the data folder, and only up to a size.
"""

from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from misstep.benchmarks.data import DataFolder, supplied_folder
from misstep.benchmarks.download import DataLayout
from misstep.core.errors import InputError
from misstep.core.records import Attachment
from misstep.core.settings import Settings
from misstep.core.values import JsonObject
from misstep.core.world import ToolSpec
from misstep.plans.expressions import as_text
from misstep.worlds.file_types import media_type_of, viewable_type

T = TypeVar("T")

TOOLS_FILE = "toolmeta.json"
_DATA_FOLDERS = ("", "data/", "opencompass/data/")  # where a checkout of upstream keeps a release

MAX_FILE_BYTES = 20 * 2**20
TOO_LARGE = "application/x-too-large"  # the type of a file whose name alone was kept

_JSON_TYPES = {"int": "integer", "float": "number", "bool": "boolean"}

PERCEPTION, OPERATION, LOGIC, CREATIVITY = "p", "o", "l", "c"  # as the metrics' names have them

# For each category, Atomic's tools and then those that Workflow adds.
_NAMES = {
    PERCEPTION: (
        "OCR ImageDescription RegionAttributeDescription TextToBbox",
        "ImageQualityTest SoundCharacteristicExtraction VideoDescription VideoObjectDetection "
        "VideoOCR SpeechToText",
    ),
    OPERATION: (
        "DrawBox AddText GoogleSearch",
        "AudioClipTool CsvFileGenerator DocxFileGenerator PdfFileGenerator PptxFileGenerator "
        "XlsxFileGenerator HtmlFileGenerator NoiseReduction PitchShifting ReadCSV ReadDOCX "
        "ReadPDF ReadPPTX ReadXLSX VideoClip AddTextVideoTool",
    ),
    LOGIC: (
        "Calculator Solver Plot MathOCR CountGivenObject",
        "Prover",
    ),
    CREATIVITY: (
        "TextToImage ImageStylization",
        "TextToVideoTool",
    ),
}

CATEGORIES = tuple(_NAMES)
ATOMIC_CATEGORY = {name: key for key, (own, _) in _NAMES.items() for name in own.split()}
CATEGORY = {name: key for key, groups in _NAMES.items() for name in " ".join(groups).split()}
WORKFLOW_TOOLS = tuple(name for name in CATEGORY if name != "TextToBbox")
IMAGE_MAKERS = frozenset({"DrawBox", "AddText", "Plot", "TextToImage", "ImageStylization"})


def makes_file(tool: str) -> bool:
    """Return whether the result of one of GTA's tools is a file, and not text."""
    reads = tool.startswith("Read") or tool == "GoogleSearch"
    return tool == "Plot" or (CATEGORY.get(tool) in (OPERATION, CREATIVITY) and not reads)


class GtaResource(Struct):
    """An input file, by path or by address."""

    path: str | None = None
    url: str | None = None


class GtaCall(Struct):
    """A tool's name and arguments."""

    name: str
    arguments: JsonObject | None = None


class GtaToolCall(Struct):
    """An entry of a message's `tool_calls`."""

    function: GtaCall


class GtaMessage(Struct):
    """One message of a dialog."""

    role: str
    content: Any = None
    tool_calls: list[GtaToolCall] | None = None
    resources: list[GtaResource] | None = None
    error: Any = None
    meta: Any = None

    @property
    def kind(self) -> str | None:
        """What upstream's runner marks a step as: a `thought`, or its own `error`."""
        return self.meta.get("type") if isinstance(self.meta, dict) else None

    @property
    def call(self) -> GtaCall | None:
        """The message's first call, which is the only one that counts."""
        return self.tool_calls[0].function if self.tool_calls else None

    @property
    def text(self) -> str:
        content = self.content
        if isinstance(content, list) and len(content) == 1:
            content = content[0]
        if isinstance(content, dict) and "content" in content:
            content = content["content"]
        return "" if content is None else as_text(content)


class _ToolName(Struct):
    name: str


class GtaTask(Struct, kw_only=True):
    """The fields that the tasks of both suites have."""

    dialogs: Annotated[list[GtaMessage], Meta(min_length=1)]
    tools: list[_ToolName | str] | None = None
    files: list[GtaResource] | None = None

    @property
    def tool_names(self) -> tuple[str, ...]:
        """The tools that the task lists, and any other that its reference calls."""
        listed = [tool if isinstance(tool, str) else tool.name for tool in self.tools or ()]
        return tuple(dict.fromkeys(listed + [t.call.name for t in self.dialogs if t.call]))

    @property
    def resources(self) -> list[GtaResource]:
        return self.files or self.dialogs[0].resources or []


class AnswerAliases(Struct):
    """An exact answer: it must hold a word of each `whitelist` group, and none of `blacklist`."""

    whitelist: list[list[str]] | None = None
    blacklist: list[list[str]] | None = None


class AtomicTask(GtaTask):
    """One entry of `dataset.json`."""

    gt_answer: AnswerAliases | list[str] | str | None = None

    @property
    def answer(self) -> AnswerAliases | list[str] | None:
        """The aliases, or the reference answers; None for a task whose outcome is an image."""
        given = self.gt_answer
        if not given or given == AnswerAliases():
            return None
        return [given] if isinstance(given, str) else given


class GtaCheckpoint(Struct):
    """A node of a task's rubric. Only leaves are judged."""

    id: str | int = ""
    requirements: str = ""
    weight: Annotated[float, Meta(ge=0, le=1e9)] = 1.0
    sub_tasks: "list[GtaCheckpoint] | None" = None


CheckpointTree = Annotated[list[GtaCheckpoint], Meta(min_length=1)] | GtaCheckpoint


class WorkflowTask(GtaTask):
    """One entry of `end.json`."""

    sub_tasks: CheckpointTree


class _ToolInput(Struct):
    name: str
    type: str = "text"
    description: str | None = None
    optional: bool | None = False
    default: Any = None

    def schema(self) -> JsonObject:
        schema: JsonObject = {"type": _JSON_TYPES.get(self.type, "string")}
        if self.description or self.type in ("image", "file"):
            schema["description"] = self.description or "A path."
        if self.default is not None:
            schema["default"] = self.default
        return schema


class _ToolMeta(Struct):
    description: str | None = None
    inputs: list[_ToolInput] = []


class GtaRelease(NamedTuple):
    """One of upstream's two releases."""

    name: str  # without `.zip`, and so of the folder that it unpacks to
    tasks: str  # the file in it
    other_names: tuple[str, ...] = ()  # that upstream has given the folder

    @property
    def layout(self) -> DataLayout:
        names = (self.name, *self.other_names)
        places = [f"{above}{name}" for above in _DATA_FOLDERS for name in names]
        return DataLayout([self.tasks], candidates=[".", *places])

    def folder(self, settings: Settings) -> DataFolder:
        """Return the `--data` folder, which must hold this release."""
        contents = f"what {self.name}.zip, from GTA's releases, unpacks to"
        found = supplied_folder(self.layout, settings, contents)
        return found._replace(root=found.root.resolve())  # tools are given absolute paths


def read_entries(folder: DataFolder, name: str, shape: type[T]) -> dict[str, T]:
    """Read a JSON object of records. An error names the entry that is broken."""
    entries = {}
    for key, entry in folder.read(name, JsonObject).items():
        with folder.checking(name, f"entry {key}"):
            entries[key] = msgspec.convert(entry, shape)
    return entries


def read_tools(folder: DataFolder) -> dict[str, ToolSpec]:
    """Read the tools' descriptions from `toolmeta.json`."""
    specs = {}
    for name, meta in read_entries(folder, TOOLS_FILE, _ToolMeta).items():
        parameters = {
            "type": "object",
            "properties": {given.name: given.schema() for given in meta.inputs},
            "required": [given.name for given in meta.inputs if not given.optional],
        }
        specs[name] = ToolSpec(name, meta.description or "", parameters)
    return specs


def input_paths(entry: GtaTask, folder: Path, task_id: str) -> dict[str, Path]:
    """Map each of a task's files, as the data names it, to its absolute path."""
    paths = {}
    for name in filter(None, (resource.path for resource in entry.resources)):
        if (path := _path_inside(folder, name)) is None:
            raise InputError(f"task {task_id} names the file {name!r}, which is outside {folder}")
        paths[name] = path
    return paths


def prompt_of(entry: GtaTask, paths: dict[str, Path]) -> str:
    """Return the request, and where its files are. An address is passed on, and never fetched."""
    places = [*map(str, paths.values()), *(r.url for r in entry.resources if r.url and not r.path)]
    listing = "\n".join(["\n\nFiles:", *places]) if places else ""
    return entry.dialogs[0].text + listing


def viewable_inputs(paths: dict[str, Path], folder: Path) -> tuple[Attachment, ...]:
    """Read the images and PDFs among a task's files. The others are for tools to read."""
    try:
        files = [
            read_attachment(p, p.name) for name, p in paths.items() if file_inside(folder, name)
        ]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    return tuple(file for file in files if viewable_type(file.data))


def _path_inside(folder: Path, name: str) -> Path | None:
    """Return where the name leads, links followed; None if that is outside the folder."""
    try:
        path = (folder / name.replace("\\", "/")).resolve()
        return path if path.is_relative_to(folder.resolve()) else None
    except (OSError, ValueError, RuntimeError):
        return None


def file_inside(folder: Path, name: str) -> Path | None:
    """Return the ordinary file that the name leads to inside the folder; no pipe or device."""
    try:
        return path if (path := _path_inside(folder, name)) and path.is_file() else None
    except OSError:
        return None


def read_attachment(path: Path, name: str, max_bytes: int = MAX_FILE_BYTES) -> Attachment:
    """Read a file. One that is over the limit keeps only its name. Raises `OSError`."""
    limit = min(max_bytes, MAX_FILE_BYTES)
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        return Attachment(name, TOO_LARGE, b"")
    return Attachment(name, media_type_of(data, path.name), data)
