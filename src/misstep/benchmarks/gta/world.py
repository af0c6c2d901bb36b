"""GTA's tools, bound by `-o tools=` to the user's own servers. No result is ever made up."""

import asyncio
import re
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from misstep.benchmarks.gta.data import (
    CATEGORY,
    TOO_LARGE,
    file_inside,
    makes_file,
    read_attachment,
)
from misstep.benchmarks.gta.deliverables import MAX_FILES, MAX_TOTAL_BYTES
from misstep.core.errors import DocumentError, EpisodeError, InputError, unknown
from misstep.core.faults import DoesNotApply
from misstep.core.records import Actor, Attachment
from misstep.core.validation import InputRecord, as_list, as_mapping, parse_as
from misstep.core.values import Json, JsonObject, digest
from misstep.core.world import (
    Response,
    Tools,
    ToolSource,
    World,
    WorldKind,
    WorldStart,
    WorldWrapper,
    no_such_tool,
)
from misstep.files.documents import read_document
from misstep.suites.tool_sources import read_source
from misstep.worlds.config import spec_path
from misstep.worlds.file_fields import ValueSchema
from misstep.worlds.file_types import is_textual
from misstep.worlds.files import EpisodeFiles
from misstep.worlds.openapi.document import OpenApiDocument
from misstep.worlds.openapi.operations import read_operations
from misstep.worlds.outages import raise_on_lasting_outage

MAX_PATH_CANDIDATES = 500

HOW_TO_BIND = "bind them with -o tools=FILE.yaml, or -o tools=URL for an MCP server"

_PATH_ARGUMENT = re.compile(r"(?!out|save)\w*(paths?|image|audio|video|file)")
_WORD = re.compile(r"[^\s\"'`<>()\[\],;]+")

# Upstream's server answers every exception with a 400, those of its own set-up too.
_SERVER_FAULT = re.compile(
    r'HTTP 400: \{"detail": ?"(Name|ModuleNotFound|Import|OutOfMemory|Memory|Connection)Error\('
)
_RUN_CODE = ("Calculator", "Plot", "Solver")  # there, the agent's own code can raise any of them


class _BindingsFile(InputRecord):
    tools: Any
    names: dict[str, str] = {}
    outputs: str | None = None


class _ToolServers(NamedTuple):
    """The user's tool servers, as `-o tools=` describes them."""

    source: ToolSource
    names: dict[str, str]  # GTA's name for a tool, then the server's
    outputs: Path | None = None  # where the servers write files
    sends_files: bool = True  # in their results


class BoundTools:
    """GTA's tools on the user's servers. It connects on first use, so that grading needs none."""

    kind: WorldKind = "live"

    def __init__(self, where: str | None, tool_specs: Tools) -> None:
        self._where, self._tool_specs = where, tool_specs
        self.fingerprint = digest(dict(tool_specs))
        self._locks = defaultdict[str, asyncio.Lock](asyncio.Lock)

    @cached_property
    def servers(self) -> _ToolServers:
        return _connect(self._where)

    @cached_property
    def tools(self) -> Tools:
        """The bound tools, with the data set's own descriptions where it has them."""
        source, names = self.servers.source, self.servers.names
        return {
            name: self._tool_specs.get(name) or replace(served, name=name)
            for name in {**CATEGORY, **self._tool_specs}
            if (served := source.tools.get(names.get(name, name)))
        }

    def unbound(self, needed: Sequence[str]) -> list[str]:
        """Return those of the needed tools that no server has."""
        return [name for name in needed if name not in self.tools]

    def require_some(self, needs: Sequence[Sequence[str]], advice: str = "") -> None:
        """Refuse a run in which every task needs a tool that is not bound."""
        if needs and all(map(self.unbound, needs)):
            names = ", ".join(sorted({name for needed in needs for name in self.unbound(needed)}))
            raise InputError(f"no task is runnable without {names}; {HOW_TO_BIND}{advice}")

    def require_files(self) -> None:
        """Refuse a run whose files could never reach the judge, as it would score them all 0."""
        can_deliver = self.servers.outputs or self.servers.sends_files
        if not can_deliver and any(map(makes_file, self.tools)):
            raise InputError(f"{self._where}: add `outputs`, the folder that the tools write to")

    @asynccontextmanager
    async def open(
        self, start: WorldStart, needed: Sequence[str] = (), offered: Sequence[str] | None = None
    ) -> AsyncIterator[World]:
        if names := ", ".join(self.unbound(needed)):
            raise DoesNotApply(f"Not runnable: the task does not apply with no server for {names}")
        tools = {n: spec for n, spec in self.tools.items() if offered is None or n in offered}
        async with self.servers.source.open(start) as world:
            with tempfile.TemporaryDirectory(prefix="misstep-") as scratch:
                bound = _BoundWorld(world, tools, self, EpisodeFiles(start), Path(scratch))
                with raise_on_lasting_outage(bound, "the tool server") as served:
                    yield served

    def turn_at(self, tool: str, args: JsonObject) -> AbstractAsyncContextManager[None]:
        """Return what a call holds, so that the server does not mix two episodes' files.

        Upstream's writes each to its `filename` and reads it back, and plots on one shared figure.
        """
        if tool == "Plot" or args.get("filename") or args.get("output_dir"):
            return self._locks[str(args.get("filename") or "")]
        return nullcontext()


class _BoundWorld(WorldWrapper):
    """Calls tools by the server's names, and keeps each file that they write with its call."""

    def __init__(
        self, inner: World, tools: Tools, bound: BoundTools, files: EpisodeFiles, scratch: Path
    ) -> None:
        super().__init__(inner)
        self._tools, self._bound, self._servers = tools, bound, bound.servers
        self._files, self._scratch, self._bytes_left = files, scratch, MAX_TOTAL_BYTES

    @property
    def tools(self) -> Tools:
        return self._tools

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        if tool not in self._bound.tools:  # a pool may offer more than the task's own
            return no_such_tool(tool)
        served = self._servers.names.get(tool, tool)
        async with self._bound.turn_at(tool, args):
            response = await self.inner.call(served, self._with_paths(served, args), actor)
            if tool not in _RUN_CODE and _SERVER_FAULT.match(response.error or ""):
                return replace(response, outage=True)
            # A tool that only gives text may echo the path of another episode's file.
            if (folder := self._servers.outputs) is None or not makes_file(tool):
                return response
            held = {file.name for file in response.attachments}
            written = islice(self._written(response.value, folder, held), MAX_FILES)
            return replace(response, attachments=(*response.attachments, *written))

    def _with_paths(self, served: str, args: JsonObject) -> JsonObject:
        """Return the arguments with a path for each file that the server reads from disk.

        Upstream's document tools take their pictures so, as in `image_paths: "a.png, b.png"`.
        """
        parameters = self._servers.source.tools[served].parameters
        schema, sent = ValueSchema.of(parameters), dict(args)
        # Upstream's server offers this argument as optional, and crashes without it.
        if "output_dir" in parameters.get("properties", {}) and args.get("filename"):
            sent["output_dir"] = args.get("output_dir") or str(self._servers.outputs or "generated")
        for key, value in args.items():
            if (
                isinstance(value, str)
                and _PATH_ARGUMENT.fullmatch(key)
                and not schema.inside(key).file
            ):
                names = [value] if value in self._files else list(map(str.strip, value.split(",")))
                if any(name in self._files for name in names):
                    sent[key] = ",".join(map(self._path_of, names))
        return sent

    def _path_of(self, name: str) -> str:
        if name not in self._files or Path(name).is_absolute():
            return name
        return str(self._files.copy_to(name, self._scratch))

    def _written(self, result: Json, folder: Path, held: set[str]) -> Iterator[Attachment]:
        names = (n for n in islice(_path_candidates(result), MAX_PATH_CANDIDATES) if n not in held)
        for path in dict.fromkeys(filter(None, (file_inside(folder, name) for name in names))):
            try:
                file = read_attachment(path, path.relative_to(folder).as_posix(), self._bytes_left)
            except OSError as error:
                raise EpisodeError(f"cannot read {path}: {error.strerror}") from None
            self._bytes_left -= len(file.data)
            if file.media_type != TOO_LARGE:
                self._files.add([file, replace(file, name=str(path))])
            yield replace(file, collected=True)


def _connect(where: str | None) -> _ToolServers:
    if not where:
        return _ToolServers(read_source(None, None, Path.cwd())[0], {})
    if "://" in where:
        return _ToolServers(read_source([{"mcp": where}], None, Path.cwd())[0], {})
    path = Path(where).expanduser()
    document = read_document(path)
    with document.locating():
        file = parse_as(as_mapping(document.data, "a file of bindings", ()), _BindingsFile, ())
        _refuse_mocks(file.tools)
        source, _ = read_source(file.tools, None, path.parent)
        for name, served in file.names.items():
            if name not in CATEGORY:
                raise DocumentError(("names", name), unknown("GTA tool", name, CATEGORY))
            if served not in source.tools:
                raise DocumentError(("names", name), unknown("tool", served, source.tools))
        outputs = (path.parent / Path(file.outputs).expanduser()) if file.outputs else None
        if outputs and not outputs.is_dir():
            raise DocumentError(("outputs",), f"there is no folder {outputs}")
    sends_files = any(_may_send_files(entry, path.parent) for entry in as_list(file.tools))
    return _ToolServers(source, file.names, outputs and outputs.resolve(), sends_files)


def _may_send_files(entry: Json, folder: Path) -> bool:
    """Return whether a source's results can hold files. An OpenAPI spec must declare one."""
    if not isinstance(entry, dict):
        return False
    if "openapi" not in entry or "replay" in entry:
        return True
    document = OpenApiDocument(spec_path(entry["openapi"], folder, ()))
    return any(
        not is_textual(operation.returns_type)
        or ValueSchema([operation.returns], document.target).holds_files()
        for operation in read_operations(document).values()
    )


def _refuse_mocks(tools: Json) -> None:
    for index, entry in enumerate(as_list(tools)):
        if not isinstance(entry, dict):
            continue
        if "openapi" in entry and not entry.get("base_url"):
            raise DocumentError(("tools", index), "a mock would make up results; add `base_url`")
        if isinstance(mcp := entry.get("mcp"), str) and "://" not in mcp and mcp[:2] != "${":
            raise DocumentError(
                ("tools", index), "a saved list runs no tool; give a [COMMAND] or a URL"
            )


def _path_candidates(value: Json) -> Iterator[str]:
    """Yield what could be a path in a result: a string, the end of one of its lines, or a word."""
    if isinstance(value, str):
        yield value.strip()
        for line in value.splitlines():
            yield line[max(line.find("/"), 0) :].strip().rstrip(".")
            yield from (word.rstrip(".") for word in _WORD.findall(line) if "." in word)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _path_candidates(item)
