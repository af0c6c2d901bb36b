"""An application as a tool source, and each run of it as a world."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

from misstep.agents.bridge.connection import LoopbackServer
from misstep.agents.program import Launch, Program
from misstep.applications.calls import CallTracker
from misstep.applications.catalogue import ToolCatalogue
from misstep.applications.driver import Driver
from misstep.applications.other_requests import OtherRequests
from misstep.applications.relay import Relay
from misstep.applications.running import Conversation, RunningApplication
from misstep.core.chat import ToolCall
from misstep.core.compare import Change
from misstep.core.errors import EpisodeError, InputError, UndeclaredEffect
from misstep.core.records import Actor, Event, Message
from misstep.core.settings import OWN_MODELS, Settings
from misstep.core.state import Snapshot
from misstep.core.task import Task, call_steps
from misstep.core.values import JsonObject
from misstep.core.world import Response, Tools, WorldKind, WorldStart
from misstep.models.own_models import proxy_variables
from misstep.worlds.guard import AllowList
from misstep.worlds.resources.base import Resource, ResourceCopy

LIVE = (
    "the suite gives the application no world of its own, so Misstep never plays its model: any "
    "call would reach the real thing. Name its database or a fixture under `world`"
)


class Application(NamedTuple):
    """An application, and what its suite says of it."""

    program: Program
    resource: Resource
    allowed: AllowList | None  # what it may touch in Misstep's own runs, beside its copies
    model_variables: Sequence[str]  # its own names for the address of a model
    instructions: Callable[[Task], str]
    settings: Settings
    patience: float  # seconds for which it may stay silent in Misstep's own runs


class ApplicationSource:
    """An application as a `ToolSource`. It is forkable unless `why_not_driven` says otherwise."""

    fingerprint = "application"  # its code is the agent under test, and no part of a task

    def __init__(self, application: Application, catalogue: ToolCatalogue, kind: WorldKind) -> None:
        self.application, self.catalogue, self.kind = application, catalogue, kind
        self.why_not_driven = LIVE if kind == "live" else None
        self.variants: dict[str, int] = {}  # by tool, the plain replies that let it be reached
        self.usual_variant = 0  # for a task with no plan
        self._loopback, self._users = LoopbackServer(), 0

    @property
    def tools(self) -> Tools:
        return self.catalogue.tools

    def stop_driving(self, reason: str) -> None:
        """Grade from the record alone from now on, as in a live world."""
        self.kind, self.why_not_driven = "live", reason

    def open(self, start: WorldStart) -> AbstractAsyncContextManager["ApplicationWorld"]:
        planned = call_steps(start.task.plan or ()) if start.task else ()
        variants = (self.variants.get(step.tool, 0) for step in planned)
        return self.open_with(start, max(variants, default=self.usual_variant))

    @asynccontextmanager
    async def open_with(self, start: WorldStart, variant: int) -> AsyncIterator["ApplicationWorld"]:
        """Open a world whose driver gives this variant of the plain replies."""
        async with self.application.resource.open(start) as copy:
            async with AsyncExitStack() as stack:
                state = await copy.read()
                yield (world := ApplicationWorld(self, start, copy, state, variant, stack))
                await world.driver.finish()
            await world.tracker.observe()

    @asynccontextmanager
    async def loopback(self) -> AsyncIterator[LoopbackServer]:
        """Yield the server that the open worlds share, and stop it after the last."""
        server, self._users = self._loopback, self._users + 1
        try:
            yield server
        finally:
            self._users -= 1
            if not self._users:
                self._loopback = LoopbackServer()
                await server.__aexit__()


class ApplicationWorld:
    """One run of an application, on its own copy of the suite's resources.

    Its calls are made by the `Driver`, unless `relay` gives the application its real model. Either
    starts the process, so a world that is only looked at costs none.
    """

    def __init__(
        self,
        source: ApplicationSource,
        start: WorldStart,
        copy: ResourceCopy,
        state: Snapshot,
        variant: int,
        stack: AsyncExitStack,
    ) -> None:
        self.source, self._start, self._stack, self._variant = source, start, stack, variant
        self.clock = start.clock
        self.tracker = CallTracker(copy, state, source.catalogue, self._rehearse)
        self.driver = Driver(self._start_driven, self.tracker, source.application.patience, variant)
        self._player: Driver | Relay = self.driver

    @property
    def tools(self) -> Tools:
        return self.source.tools

    @property
    def state(self) -> Snapshot:
        return {**self._start.state, **self.tracker.state}

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        return await self._player.call(tool, args)

    async def hear(self, text: str) -> None:
        """Pass on a turn of the user's, in a replay."""
        await self.driver.hear(text)

    async def relay(self, relay: Relay) -> str | None:
        """Run the application with its real model, and return its closing words."""
        self._player, episode = relay, relay.episode
        async with AsyncExitStack() as stack:
            application = await self._launch(episode.instructions, episode.events, stack)
            return await relay.run(application)

    async def _start_driven(self) -> RunningApplication:
        if reason := self.source.why_not_driven:
            raise InputError(reason)
        task, application = self._start.task or Task(id=""), self.source.application
        prompt = task.prompt or (task.user.goal if task.user else "") or "Hello."
        events: list[Event] = [Message(actor="user", text=prompt)]
        instructions = application.instructions(task)
        return await self._launch(instructions, events, self._stack)

    async def _launch(
        self, instructions: str, events: list[Event], stack: AsyncExitStack
    ) -> RunningApplication:
        application, copy = self.source.application, self.tracker.copy
        model, is_driven = application.settings.model, self._player is self.driver
        allowed = application.allowed if is_driven else None

        def launch(url: str) -> Launch:
            needs_keys = is_driven or model != OWN_MODELS
            env = proxy_variables(url, application.model_variables, needs_keys=needs_keys)
            own = allowed and allowed._replace(entries=[*allowed.entries, *copy.allowed, url])
            return Launch({**env, **copy.env}, own, copy.protections)

        others = OtherRequests(application.settings, allowed)
        running = RunningApplication(Conversation(instructions, events, model), others)
        self.tracker.pids = lambda: running.pids()
        loopback = await stack.enter_async_context(self.source.loopback())
        await stack.enter_async_context(running.running(application.program, loopback, launch))
        return running

    async def _rehearse(self, calls: Sequence[ToolCall]) -> list[Sequence[Change]]:
        changes: list[Sequence[Change]] = []
        if self.source.kind == "forkable":
            with suppress(EpisodeError, UndeclaredEffect):
                async with self.source.open_with(self._start, self._variant) as world:
                    for call in calls:
                        changes.append((await world.call(call.name, call.args)).changes)
        return changes
