"""Recording a tool source to a file, and replaying that file without the source."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from misstep.core import secrets
from misstep.core.errors import Errored, InputError
from misstep.core.records import Actor
from misstep.core.values import JsonObject, digest, encode
from misstep.core.world import Response, ToolSpec, World, WorldKind, Wrapper
from misstep.files.atomic import append_lines
from misstep.worlds.recorded import MISS, RecordedTools, Recording
from misstep.worlds.source import Start, ToolSource, instructions_of, shared_tools

T = TypeVar("T")


class _Header(msgspec.Struct, omit_defaults=True):
    """A tape's first line. Each of the others is a `_Take`."""

    format: Literal[1]
    tools: list[ToolSpec]
    instructions: str = ""


class _Take(msgspec.Struct, omit_defaults=True):
    task: str
    calls: list[Recording]
    masked: list[str] = []  # the marks that stand for secrets in the calls


def _task_of(start: Start) -> str:
    return start.seed.partition("/")[2]  # the run's seed does not reach a server


def _lines(path: Path) -> list[bytes]:
    try:
        return path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines() or [b""]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _parsed(line: bytes, kind: type[T], path: Path, number: int) -> T:
    try:
        return msgspec.json.decode(line, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path}, line {number}: not a recording of tools: {error}") from None


class Recorder:
    """A source that adds each episode's calls to a tape."""

    def __init__(self, inner: ToolSource, path: Path) -> None:
        self.inner, self.path = inner, path.absolute()
        self.kind, self.tools, self.fingerprint = inner.kind, inner.tools, inner.fingerprint
        self.instructions = instructions_of(inner)
        self.shared_tools = shared_tools(inner)
        self._header = secrets.masked(_Header(1, list(inner.tools.values()), self.instructions))
        if path.exists() and _parsed(_lines(path)[0], _Header, path, 1).tools != self._header.tools:
            raise InputError(f"{path} is a recording of other tools; name a new file")

    @asynccontextmanager
    async def open(self, start: Start) -> AsyncIterator[World]:
        take = _Take(_task_of(start), [])
        try:
            async with self.inner.open(start) as world:
                yield _Taping(world, take.calls)
        finally:
            if take.calls:
                self._add(take)

    def _add(self, take: _Take) -> None:
        marks: set[str] = set()
        take = _Take(take.task, secrets.masked(take.calls, marks), sorted(marks))
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
            append_lines(self.path, encode(take) + b"\n", header=encode(self._header) + b"\n")
        except OSError as error:
            raise Errored(f"cannot write {self.path}: {error.strerror}") from None


class _Taping(Wrapper):
    def __init__(self, inner: World, calls: list[Recording]) -> None:
        super().__init__(inner)
        self._calls = calls

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        response = await self.inner.call(tool, args, actor)
        if not response.outage:  # in a replay, it would be held against the agent
            self._calls.append(Recording(tool, args, replace(response, changes=())))
        return response


class _Writes:
    """The writes made so far, in any order. What a read gives depends on them."""

    def __init__(self, tools: dict[str, ToolSpec]) -> None:
        self._tools, self._made = tools, list[str]()

    def placed(self, args: JsonObject) -> JsonObject:
        """What to look a call up by: its arguments, and the writes before it."""
        return {"args": args, "after": sorted(self._made)}

    def note(self, call: Recording) -> None:
        spec = self._tools.get(call.tool)
        if spec and spec.writes and call.response.error is None:
            self._made.append(digest([call.tool, call.args]))


class Player:
    """Answers as the server did in that task after the same writes, or else as it first did."""

    kind: WorldKind = "live"  # a tape has no state to compare, so write calls stand in for it
    shared_tools = ()

    def __init__(self, path: Path) -> None:
        first, *rest = lines = _lines(path)
        header = _parsed(first, _Header, path, 1)
        self.tools = {spec.name: spec for spec in header.tools}
        self.instructions = header.instructions
        self.fingerprint = digest(b"\n".join(lines))
        takes = [
            _parsed(line, _Take, path, number)
            for number, line in enumerate(rest, 2)
            if line.strip() and line != first  # two workers, or joined tapes, repeat the header
        ]
        self._takes: dict[str, list[_Take]] = {}
        for take in takes:
            take.calls, _ = secrets.restored(take.calls, take.masked)
            self._takes.setdefault(take.task, []).append(take)
        calls = [call for take in takes for call in take.calls]
        self._recorded = RecordedTools(self.tools, self.fingerprint, lambda: calls)
        self._placed = RecordedTools(self.tools, self.fingerprint)

    def _own(self, task: str) -> Iterator[Recording]:
        for take in self._takes.get(task, ()):
            writes = _Writes(self.tools)
            for call in take.calls:
                yield replace(call, args=writes.placed(call.args))
                writes.note(call)

    @asynccontextmanager
    async def open(self, start: Start) -> AsyncIterator[World]:
        own = self._own(_task_of(start))
        async with self._recorded.open(start) as loose, self._placed.open(start, own) as exact:
            yield _Playback(loose, exact, _Writes(self.tools))


class _Playback(Wrapper):
    def __init__(self, loose: World, exact: World, writes: _Writes) -> None:
        super().__init__(loose)
        self._exact, self._writes = exact, writes

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        response = await self._exact.call(tool, self._writes.placed(args), actor)
        if (response.error or "").startswith(MISS):
            response = await self.inner.call(tool, args, actor)
        self._writes.note(Recording(tool, args, response))
        return response
