"""Worlds whose state lives outside, and which the user's hooks reset and read."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from misstep.core.compare import differences
from misstep.core.errors import Errored, describe
from misstep.core.frozen import Snapshot, snapshot_of
from misstep.core.records import Actor
from misstep.core.values import JsonObject, plain
from misstep.core.world import Response, World, WorldKind, Wrapper
from misstep.worlds.source import Start, ToolSource, instructions_of
from misstep.worlds.threads import invoke_hook, is_cancellation

Hook = Callable[[], Any]

MAX_TEARDOWN_SECONDS = 30  # for a hook that is already running when its episode is cancelled


class Hooks(NamedTuple):
    setup: Hook
    snapshot: Hook
    teardown: Hook | None = None


async def _run(name: str, hook: Hook) -> Any:
    try:
        result = await invoke_hook(hook)
        return plain(result) if name == "snapshot" else None
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if is_cancellation(error):
            raise
        raise Errored(f"the {name} hook raised {describe(error)}") from error


async def _tear_down(hook: Hook) -> None:
    """Run the teardown hook to its end, even if the run is stopped halfway through it."""
    task = asyncio.create_task(_run("teardown", hook))
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task], timeout=MAX_TEARDOWN_SECONDS)
        task.cancel()
        raise


class Resettable:
    """There is only one such world, so its episodes must run one at a time."""

    kind: WorldKind = "resettable"

    def __init__(self, inner: ToolSource, hooks: Hooks) -> None:
        self.inner, self.hooks = inner, hooks
        self.tools, self.fingerprint = inner.tools, inner.fingerprint
        self.instructions = instructions_of(inner)

    @asynccontextmanager
    async def open(self, start: Start) -> AsyncIterator[World]:
        folder = Path.cwd()
        try:
            await _run("setup", self.hooks.setup)
            async with (
                self.inner.open(start) as inner,
                watching(inner, self.hooks.snapshot) as world,
            ):
                yield world
        finally:
            try:
                if self.hooks.teardown:
                    await _tear_down(self.hooks.teardown)
            finally:
                os.chdir(folder)


@asynccontextmanager
async def watching(inner: World, snapshot: Hook) -> AsyncIterator[World]:
    """The world with a state that is read at the start, after every call and on leaving."""
    world = _Watched(inner, snapshot)
    await world.look()
    yield world
    if not world.unanswered:  # a tool that crashed or hangs would do the same to the reading
        await world.look()


class _Watched(Wrapper):
    def __init__(self, inner: World, snapshot: Hook) -> None:
        super().__init__(inner)
        self._snapshot = snapshot
        self._outside: Snapshot = {}
        self.unanswered = 0  # calls that have not returned

    @property
    def state(self) -> Snapshot:
        return {**self.inner.state, **self._outside}

    async def look(self) -> None:
        outside = await _run("snapshot", self._snapshot)
        if not isinstance(outside, Mapping):
            raise Errored("the snapshot hook must return a mapping of names to JSON values")
        self._outside = snapshot_of(outside)

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        before = self.state
        self.unanswered += 1
        response = await self.inner.call(tool, args, actor)
        await self.look()
        self.unanswered -= 1
        return replace(response, changes=tuple(differences(before, self.state)))
