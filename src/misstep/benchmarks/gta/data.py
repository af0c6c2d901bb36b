"""GTA's own files: `dataset.json`, `end.json` and `toolmeta.json`."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from misstep.benchmarks.gta.files import file_inside, inside, read_file, viewable_type
from misstep.core.errors import InputError
from misstep.core.expressions import as_text
from misstep.core.records import Attachment
from misstep.core.settings import Settings
from misstep.core.values import JsonObject
from misstep.core.world import ToolSpec
from misstep.suites.published.folder import DataFolder, supplied_folder
from misstep.suites.published.layout import DataLayout

T = TypeVar("T")

TOOLS_FILE = "toolmeta.json"

_JSON_TYPES = {"int": "integer", "float": "number", "bool": "boolean"}


class Resource(Struct):
    path: str | None = None
    url: str | None = None


class Function(Struct):
    name: str
    arguments: JsonObject | None = None


class Requested(Struct):
    function: Function


class Turn(Struct):
    role: str
    content: Any = None
    tool_calls: list[Requested] | None = None
    resources: list[Resource] | None = None
    error: Any = None

    @property
    def call(self) -> Function | None:
        """Only a turn's first call counts."""
        return self.tool_calls[0].function if self.tool_calls else None

    @property
    def text(self) -> str:
        content = self.content
        if isinstance(content, dict) and "content" in content:
            content = content["content"]
        return "" if content is None else as_text(content)


class Named(Struct):
    name: str


class Entry(Struct, kw_only=True):
    """What the tasks of both suites have."""

    dialogs: Annotated[list[Turn], Meta(min_length=1)]
    tools: list[Named | str] | None = None
    files: list[Resource] | None = None

    @property
    def tool_names(self) -> tuple[str, ...]:
        """Those that it lists, and any other that its reference calls."""
        listed = [tool if isinstance(tool, str) else tool.name for tool in self.tools or ()]
        return tuple(dict.fromkeys(listed + [t.call.name for t in self.dialogs if t.call]))

    @property
    def resources(self) -> list[Resource]:
        return self.files or self.dialogs[0].resources or []


class Aliases(Struct):
    whitelist: list[list[str]] | None = None
    blacklist: list[list[str]] | None = None


class AtomicEntry(Entry):
    gt_answer: Aliases | list[str] | str | None = None

    @property
    def answer(self) -> Aliases | list[str] | None:
        """None for a task whose outcome is an image."""
        given = self.gt_answer
        if not given or given == Aliases():
            return None
        return [given] if isinstance(given, str) else given


class Checkpoint(Struct):
    id: str | int = ""
    requirements: str = ""
    weight: Annotated[float, Meta(ge=0, le=1e9)] = 1.0
    sub_tasks: "list[Checkpoint] | None" = None


Tree = Annotated[list[Checkpoint], Meta(min_length=1)] | Checkpoint


class WorkflowEntry(Entry):
    sub_tasks: Tree


class _Parameter(Struct):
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
    inputs: list[_Parameter] = []


class Archive(NamedTuple):
    """One of upstream's two releases."""

    name: str  # without `.zip`, and so of the folder that it unpacks to
    tasks: str  # the file in it

    @property
    def layout(self) -> DataLayout:
        return DataLayout([self.tasks], places=[".", self.name])

    def folder(self, settings: Settings) -> DataFolder:
        contents = f"what {self.name}.zip, from GTA's releases, unpacks to"
        found = supplied_folder(self.layout, settings, contents)
        return found._replace(root=found.root.resolve())  # tools are given absolute paths


def read_entries(folder: DataFolder, name: str, shape: type[T]) -> dict[str, T]:
    entries = {}
    for key, entry in folder.read(name, JsonObject).items():
        with folder.checking(name, f"entry {key}"):
            entries[key] = msgspec.convert(entry, shape)
    return entries


def read_tools(folder: DataFolder) -> dict[str, ToolSpec]:
    specs = {}
    for name, meta in read_entries(folder, TOOLS_FILE, _ToolMeta).items():
        parameters = {
            "type": "object",
            "properties": {given.name: given.schema() for given in meta.inputs},
            "required": [given.name for given in meta.inputs if not given.optional],
        }
        specs[name] = ToolSpec(name, meta.description or "", parameters)
    return specs


def input_paths(entry: Entry, folder: Path, task_id: str) -> dict[str, Path]:
    """Each of a task's files as the data names it, with its absolute path."""
    paths = {}
    for name in filter(None, (resource.path for resource in entry.resources)):
        if (path := inside(folder, name)) is None:
            raise InputError(f"task {task_id} names the file {name!r}, which is outside {folder}")
        paths[name] = path
    return paths


def prompt_of(entry: Entry, paths: dict[str, Path]) -> str:
    """The request, and where its files are. An address is passed on, and never fetched."""
    places = [*map(str, paths.values()), *(r.url for r in entry.resources if r.url and not r.path)]
    listing = "\n".join(["\n\nFiles:", *places]) if places else ""
    return entry.dialogs[0].text + listing


def viewable_inputs(paths: dict[str, Path], folder: Path) -> tuple[Attachment, ...]:
    """The images and PDFs among them. The others are for tools to read."""
    try:
        files = [read_file(p, p.name) for name, p in paths.items() if file_inside(folder, name)]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    return tuple(file for file in files if viewable_type(file.data))
