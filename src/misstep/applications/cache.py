"""`ApplicationCache`: many trial calls of an application's tools, in few processes."""

from collections.abc import Sequence
from contextlib import suppress

from misstep.applications.calls import HandedCall
from misstep.applications.driver import ApplicationStopped
from misstep.applications.world import ApplicationWorld
from misstep.core.records import Actor
from misstep.core.values import JsonObject
from misstep.core.world import Response, innermost
from misstep.worlds.cache import CachedCall, CacheNode, RunningWorld, WorldCache
from misstep.worlds.wrappers import OpenWorld


class ApplicationCache(WorldCache):
    """A `WorldCache` whose worlds are conversations, each of which costs a process.

    A conversation goes on from one trial to the next while it can stand for a new one. What went
    wrong only because it was used, such as a limit on its turns, is tried again in a new one.
    """

    def __init__(self, open_world: OpenWorld, max_running: int) -> None:
        super().__init__(open_world, max_running)
        self._out_of_reach: dict[tuple[CacheNode, str], Response] = {}  # whatever the arguments
        self._irreplaceable: set[str] = set()  # sign-ins that refuse a second call
        self._may_reuse = True

    async def _call_world(
        self, at: CacheNode, tool: str, args: JsonObject, actor: Actor
    ) -> tuple[Response, CacheNode]:
        if refusal := self._out_of_reach.get((at, tool)):
            return refusal, at
        if any(self._calls_to_reach(run, at, tool) is not None for run in self._running):
            with suppress(ApplicationStopped):
                if answer := await self._call_in_used(at, tool, args, actor):
                    return answer
        self._may_reuse = False
        try:
            response, after = await super()._call_world(at, tool, args, actor)
        finally:
            self._may_reuse = True
        if response.refusal == "unknown_tool":
            self._out_of_reach[at, tool] = response
        return response, after

    async def _call_in_used(
        self, at: CacheNode, tool: str, args: JsonObject, actor: Actor
    ) -> tuple[Response, CacheNode] | None:
        """Make the call in a running conversation. None if a new one may answer otherwise."""
        before = {run: (run.writes, len(_handed(run))) for run in self._running}
        response, after = await super()._call_world(at, tool, args, actor)
        run = self._running[-1]
        writes, made = before[run]
        refused = {each.call.name for each in _handed(run)[made:-1] if each.response.error}
        self._irreplaceable |= refused
        is_left_signed_in = after is at and len(writes) > len(at.writes)
        if refused or is_left_signed_in or response.refusal == "unknown_tool":
            await self._running.pop().stack.aclose()
            return None
        return response, after

    def _calls_to_reach(
        self, run: RunningWorld, at: CacheNode, tool: str
    ) -> Sequence[CachedCall] | None:
        """Return the calls that bring a conversation there. One sign-in may replace another."""
        if not self._may_reuse:
            return None
        calls = super()._calls_to_reach(run, at, tool)
        if calls is None and self._is_replaced(run, at, tool):
            calls = at.writes[len(run.writes) - 1 :]
        if calls is None or _has_left_behind(run, calls[0][0] if calls else tool):
            return None
        return calls

    def _is_replaced(self, run: RunningWorld, at: CacheNode, tool: str) -> bool:
        """Return whether all that differs is the run's last call, a read that is made anew."""
        *earlier, (last, _, _) = run.writes
        if list(at.writes[: len(earlier)]) != earlier:
            return False
        coming = next((name for name, _, _ in at.writes[len(earlier) :]), tool)
        return coming == last and last in self.lasting_reads - self._irreplaceable


def _application(run: RunningWorld) -> ApplicationWorld:
    world = innermost(run.world)
    assert isinstance(world, ApplicationWorld)
    return world


def _handed(run: RunningWorld) -> list[HandedCall]:
    return _application(run).tracker.handed


def _has_left_behind(run: RunningWorld, tool: str) -> bool:
    """Return whether a hand-off has passed the conversation to an agent without the tool."""
    world = _application(run)
    specs = (world.tools.get(each.call.name) for each in _handed(run))
    return any(spec and spec.is_handoff for spec in specs) and tool not in world.driver.offered
