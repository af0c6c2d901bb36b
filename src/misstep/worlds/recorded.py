"""Recording tool calls to a file, and answering calls from recordings.

`RecordingSource` and `ReplaySource` are a suite file's `record` and `replay`. `RecordedTools` is
the lookup under the second, which benchmarks also use for their published results.
"""

import codecs
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from misstep.core import secrets
from misstep.core.errors import EpisodeError, InputError
from misstep.core.records import Actor, Call
from misstep.core.values import JsonObject, digest, encode
from misstep.core.world import (
    Response,
    Tools,
    ToolSource,
    ToolSpec,
    World,
    WorldKind,
    WorldStart,
    WorldWrapper,
    error_response,
    instructions_of,
    no_such_tool,
    shared_tools,
    shows_all_state,
)
from misstep.files.disk import append_lines
from misstep.files.json_files import begins_with, read_lines
from misstep.worlds.files import EpisodeFiles

T = TypeVar("T")

# Calls with equal keys share their recordings.
CallKey = Callable[[str, JsonObject], Hashable]
ReplayFallback = Callable[[str, JsonObject], Awaitable[Response]]

_NO_RECORDING = "no recording of this call"


class RecordedCall(Struct, frozen=True):
    """One call, and what the tool answered."""

    tool: str
    args: JsonObject
    response: Response


class _RecordingHeader(msgspec.Struct, omit_defaults=True):
    """A recording's first line. Each of the others is a `_RecordedEpisode`."""

    format: Literal[1]
    tools: list[ToolSpec]
    instructions: str = ""


class _RecordedEpisode(msgspec.Struct, omit_defaults=True):
    """One episode's calls: a line of a recording."""

    task: str
    calls: list[RecordedCall]
    masked: list[str] = []  # the marks that stand for secrets in the calls


def exact_key(tool: str, args: JsonObject) -> Hashable:
    """Return a key that is equal for the same tool and the same arguments, in any order."""
    return tool, digest(args)


def is_replay_miss(call: Call) -> bool:
    """Return whether a replay had no answer for this call."""
    return call.error is not None and call.error.startswith(_NO_RECORDING)


class RecordedTools:
    """A tool source that answers from recorded calls: a task's own first, then shared ones.

    `shared` is read only when an episode first makes a call that its own recordings lack, and the
    first recording of a call there is the one served. `fallback` answers instead of a miss.
    """

    kind: WorldKind = "forkable"
    shows_all_state = True
    shared_tools = ()  # no call changes what another episode is told

    def __init__(
        self,
        tools: Tools,
        fingerprint: str,
        shared: Callable[[], Iterable[RecordedCall]] = tuple,
        key: CallKey = exact_key,
        fallback: ReplayFallback | None = None,
    ) -> None:
        self.tools, self.fingerprint, self.key, self.fallback = tools, fingerprint, key, fallback
        self._shared = shared
        self._index: dict[Hashable, Response] | None = None

    def open(
        self, start: WorldStart, own: Iterable[RecordedCall] = (), tools: Tools | None = None
    ) -> AbstractAsyncContextManager[World]:
        """Open a world that serves `own` first, and offers `tools` if not all of the source's."""
        return nullcontext(_RecordedWorld(self, start, own, self.tools if tools is None else tools))

    def look_up(self, key: Hashable) -> Response | None:
        """Return the shared recording's response for a call's key, if there is one."""
        if self._index is None:
            index: dict[Hashable, Response] = {}
            for recording in self._shared():
                index.setdefault(self.key(recording.tool, recording.args), recording.response)
            self._index = index
        return self._index.get(key)


class _RecordedWorld:
    """One episode's world over `RecordedTools`."""

    def __init__(
        self, source: RecordedTools, start: WorldStart, own: Iterable[RecordedCall], tools: Tools
    ) -> None:
        self.source, self.tools, self.state, self.clock = source, tools, start.state, start.clock
        self._own: dict[Hashable, list[Response]] = {}
        self._served: Counter[Hashable] = Counter()
        for recording in own:
            key = source.key(recording.tool, recording.args)
            self._own.setdefault(key, []).append(recording.response)

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        spec = self.source.tools.get(tool)
        if spec is None or spec.actor != actor:
            return no_such_tool(tool)
        key = self.source.key(tool, args)
        if responses := self._own.get(key):
            self._served[key] += 1  # a repeated call gets the next one, and then the last again
            return responses[min(self._served[key], len(responses)) - 1]
        if (response := self.source.look_up(key)) is not None:
            return response
        if self.source.fallback:
            return await self.source.fallback(tool, args)
        return error_response(
            f"{_NO_RECORDING}: {tool} is replayed offline, and never had these arguments"
        )


def _task_of(start: WorldStart) -> str:
    return start.seed.partition("/")[2]  # the run's seed does not reach a server


def _read_lines(path: Path) -> list[bytes]:
    return [line.removesuffix(b"\n") for _, line in read_lines(path)] or [b""]


def _decode_line(line: bytes, kind: type[T], path: Path, number: int) -> T:
    try:
        return msgspec.json.decode(line, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path}, line {number}: not a recording of tools: {error}") from None


class RecordingSource:
    """A tool source that appends each episode's calls to a recording."""

    def __init__(self, inner: ToolSource, path: Path) -> None:
        self.inner, self.path = inner, path.absolute()
        self.kind, self.tools, self.fingerprint = inner.kind, inner.tools, inner.fingerprint
        self.instructions = instructions_of(inner)
        self.shared_tools = shared_tools(inner)
        self.shows_all_state = shows_all_state(inner)
        self._header = secrets.masked(
            _RecordingHeader(1, list(inner.tools.values()), self.instructions)
        )
        if path.exists():
            if (
                _decode_line(_read_lines(path)[0], _RecordingHeader, path, 1).tools
                != self._header.tools
            ):
                raise InputError(f"{path} is a recording of other tools; name a new file")
            if not (begins_with(path, b'{"') or begins_with(path, codecs.BOM_UTF8)):
                raise InputError(f"{path} is not plain UTF-8, so it cannot grow; name a new file")

    @asynccontextmanager
    async def open(self, start: WorldStart) -> AsyncIterator[World]:
        episode = _RecordedEpisode(_task_of(start), [])
        try:
            async with self.inner.open(start) as world:
                yield _RecordingWorld(world, episode.calls)
        finally:
            if episode.calls:
                self._add(episode)

    def _add(self, episode: _RecordedEpisode) -> None:
        marks: set[str] = set()
        episode = _RecordedEpisode(
            episode.task, secrets.masked(episode.calls, marks), sorted(marks)
        )
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
            append_lines(self.path, encode(episode) + b"\n", header=encode(self._header) + b"\n")
        except OSError as error:
            raise EpisodeError(f"cannot write {self.path}: {error.strerror}") from None


class _RecordingWorld(WorldWrapper):
    """A world that keeps each call with its response."""

    def __init__(self, inner: World, calls: list[RecordedCall]) -> None:
        super().__init__(inner)
        self._calls = calls

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        response = await self.inner.call(tool, args, actor)
        if not response.outage:  # in a replay, it would be held against the agent
            self._calls.append(RecordedCall(tool, args, replace(response, changes=())))
        return response


class _WriteHistory:
    """The writes made so far, in any order. What a read returns depends on them."""

    def __init__(self, tools: dict[str, ToolSpec]) -> None:
        self._tools, self._digests = tools, list[str]()

    def with_history(self, args: JsonObject) -> JsonObject:
        """Return what to look a call up by: its arguments, and the writes before it."""
        return {"args": args, "after": sorted(self._digests)}

    def add(self, call: RecordedCall) -> None:
        spec = self._tools.get(call.tool)
        if spec and spec.writes and call.response.error is None:
            self._digests.append(digest([call.tool, call.args]))


class ReplaySource:
    """A tool source that replays a recording without the server.

    It answers as the server did in that task after the same writes, or else as it first did.
    """

    kind: WorldKind = "live"  # a recording has no state to compare, so write calls stand in for it
    shared_tools = ()

    def __init__(self, path: Path) -> None:
        first, *rest = lines = _read_lines(path)
        header = _decode_line(first, _RecordingHeader, path, 1)
        self.tools = {spec.name: spec for spec in header.tools}
        self.instructions = header.instructions
        self.fingerprint = digest(b"\n".join(lines))
        episodes = [
            _decode_line(line, _RecordedEpisode, path, number)
            for number, line in enumerate(rest, 2)
            if line.strip() and line != first  # two workers, or joined files, repeat the header
        ]
        self._episodes: dict[str, list[_RecordedEpisode]] = {}
        for episode in episodes:
            episode.calls, _ = secrets.restored(episode.calls, episode.masked)
            self._episodes.setdefault(episode.task, []).append(episode)
        calls = [call for episode in episodes for call in episode.calls]
        self._recorded = RecordedTools(self.tools, self.fingerprint, lambda: calls)
        self._by_history = RecordedTools(self.tools, self.fingerprint)

    def _own(self, task: str) -> Iterator[RecordedCall]:
        for episode in self._episodes.get(task, ()):
            writes = _WriteHistory(self.tools)
            for call in episode.calls:
                yield replace(call, args=writes.with_history(call.args))
                writes.add(call)

    @asynccontextmanager
    async def open(self, start: WorldStart) -> AsyncIterator[World]:
        own = self._own(_task_of(start))
        async with (
            self._recorded.open(start) as any_task,
            self._by_history.open(start, own) as this_task,
        ):
            yield _ReplayWorld(any_task, this_task, _WriteHistory(self.tools), EpisodeFiles(start))


class _ReplayWorld(WorldWrapper):
    """A world that tries the task's own recorded calls, and then any task's."""

    def __init__(
        self, any_task: World, this_task: World, writes: _WriteHistory, files: EpisodeFiles
    ) -> None:
        super().__init__(any_task)
        self._this_task, self._writes, self._files = this_task, writes, files

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        response = await self._this_task.call(tool, self._writes.with_history(args), actor)
        if (response.error or "").startswith(_NO_RECORDING):
            response = await self.inner.call(tool, args, actor)
        self._writes.add(RecordedCall(tool, args, response))
        self._files.add(response.attachments)  # a live source may be given them next
        return response
