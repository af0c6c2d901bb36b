"""Tools that answer from recordings: a task's own first, then a shared index, else a miss."""

from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext

from msgspec import Struct

from misstep.core.records import Actor, Call
from misstep.core.values import JsonObject, digest
from misstep.core.world import Response, Tools, World, WorldKind, failed
from misstep.worlds.source import Start, no_such_tool

MISS = "no recording of this call"

# Calls with equal keys share their recordings.
CallKey = Callable[[str, JsonObject], Hashable]
Fallback = Callable[[str, JsonObject], Awaitable[Response]]


class Recording(Struct, frozen=True):
    tool: str
    args: JsonObject
    response: Response


def exact_key(tool: str, args: JsonObject) -> Hashable:
    """The same tool and the same arguments, in any order."""
    return tool, digest(args)


def missed(call: Call) -> bool:
    """Whether replay had no answer for this call."""
    return call.error is not None and call.error.startswith(MISS)


class RecordedTools:
    """A tool source that replays.

    `shared` is read only when an episode first makes a call that its own recordings lack, and
    the first recording of a call there is the one served. `fallback` answers instead of a miss.
    """

    kind: WorldKind = "forkable"
    shared_tools = ()  # no call changes what another episode is told

    def __init__(
        self,
        tools: Tools,
        fingerprint: str,
        shared: Callable[[], Iterable[Recording]] = tuple,
        key: CallKey = exact_key,
        fallback: Fallback | None = None,
    ) -> None:
        self.tools, self.fingerprint, self.key, self.fallback = tools, fingerprint, key, fallback
        self._shared = shared
        self._index: dict[Hashable, Response] | None = None

    def open(
        self, start: Start, own: Iterable[Recording] = (), tools: Tools | None = None
    ) -> AbstractAsyncContextManager[World]:
        """A world that serves `own` first, and offers `tools` if not all of the source's."""
        return nullcontext(_Replay(self, start, own, self.tools if tools is None else tools))

    def look_up(self, key: Hashable) -> Response | None:
        if self._index is None:
            index: dict[Hashable, Response] = {}
            for recording in self._shared():
                index.setdefault(self.key(recording.tool, recording.args), recording.response)
            self._index = index
        return self._index.get(key)


class _Replay:
    def __init__(
        self, source: RecordedTools, start: Start, own: Iterable[Recording], tools: Tools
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
        return failed(f"{MISS}: {tool} is replayed offline, and never had these arguments")
