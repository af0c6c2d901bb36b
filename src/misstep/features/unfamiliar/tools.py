"""Showing an episode's agent renamed tools, with its calls translated both ways.

Only the agent sees the new ones. The record keeps the real names and arguments.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.agents.base import EpisodeHandle, HandleWrapper
from misstep.core.chat import ToolCall
from misstep.core.records import Actor, Call, Event
from misstep.core.tool_docs import ToolExample
from misstep.core.values import encode
from misstep.core.world import Response, ToolSpec
from misstep.episodes.orchestrator import GIVE_UP, WAIT
from misstep.features.base import RunningEpisode
from misstep.features.tool_examples import NO_EXAMPLES, ToolExamples, examples_for
from misstep.features.unfamiliar import ToolChanges
from misstep.features.unfamiliar.renaming import (
    RenamedTool,
    replace_names,
    tool_alias,
    unique_alias,
)

_UNCHANGED = (WAIT, GIVE_UP)


async def with_unfamiliar_tools(
    changes: ToolChanges, handle: EpisodeHandle, episode: RunningEpisode
) -> EpisodeHandle:
    """Return the handle with changed tools. The record gets the names that are called."""
    examples = await examples_for(episode) if changes.examples else NO_EXAMPLES
    unfamiliar = UnfamiliarTools(handle, changes, episode.suite.source.tools.values(), examples)
    episode.record.shown_tool_names = unfamiliar.called
    return RealNames(unfamiliar) if agent_traits(handle.settings.agent).sees_plan else unfamiliar


class UnfamiliarTools(HandleWrapper):
    """Shows the agent renamed tools, and translates its calls and their errors.

    `catalogue` holds the tools that a pool may yet offer. `wait` and `give_up` stay as they are.
    """

    def __init__(
        self,
        inner: EpisodeHandle,
        changes: ToolChanges,
        catalogue: Iterable[ToolSpec],
        examples: ToolExamples,
    ) -> None:
        super().__init__(inner)
        self.changes, self._examples = changes, examples
        self._seed = str(inner.settings.seed)
        self.aliases: dict[str, str] = {}
        self.called: dict[str, str] = {}  # the shown name of each real tool that was called
        self._renamed: dict[str, RenamedTool] = {}  # by shown name, of every tool ever offered
        self._assign_aliases([*catalogue, *inner.tools()])
        self.instructions = replace_names(inner.instructions, self.aliases)
        self.events, self._running = [], 0
        self.tools()
        self._catch_up()

    def _assign_aliases(self, specs: Sequence[ToolSpec]) -> None:
        if self.changes.names == "same":
            return
        fresh = {s.name for s in specs if s.actor == "agent" and s not in _UNCHANGED}
        taken = {*fresh, *self.aliases, *self.aliases.values()}
        for name in sorted(fresh - self.aliases.keys()):
            alias = tool_alias(name, self.changes.names == "opaque", self._seed)
            self.aliases[name] = unique_alias(alias, taken)
            taken.add(self.aliases[name])

    def offer(self, specs: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
        self._assign_aliases(specs)
        return tuple(spec if spec in _UNCHANGED else self._shown(spec) for spec in specs)

    def _shown(self, real: ToolSpec) -> ToolSpec:
        name = self.aliases.get(real.name, real.name)
        renamed = RenamedTool(real, name, self.changes, self._seed)
        self._renamed[renamed.name] = renamed
        count = self.changes.examples
        examples = None if count is None else self._examples.calls(real)[:count]
        return renamed.spec(self.aliases, examples, self.changes.docs)

    def real(self, shown: ToolSpec) -> ToolSpec:
        """Return the real tool behind a shown one."""
        return renamed.real if (renamed := self._renamed.get(shown.name)) else shown

    def examples(self, shown: ToolSpec, source: ToolExamples) -> Sequence[ToolExample]:
        """Return a shown tool's examples, with their arguments in its terms."""
        if (renamed := self._renamed.get(shown.name)) is None:
            return ()
        real = source.calls(renamed.real)
        return [each._replace(args=renamed.shown_arguments(each.args)) for each in real]

    def full_docs(self, shown: ToolSpec) -> ToolSpec:
        """Return a shown tool with none of its documentation withheld."""
        renamed = self._renamed.get(shown.name)
        return renamed.spec(self.aliases, None, "full") if renamed else shown

    def shown_call(self, call: ToolCall) -> ToolCall:
        """Return a real call as the agent would have to make it."""
        renamed = self._renamed.get(name := self.aliases.get(call.name, call.name))
        args = renamed.shown_arguments(call.args) if renamed else call.args
        return replace(call, name=name, args=args)

    async def call_tools(
        self, calls: Sequence[ToolCall], aside: str = "", actor: Actor = "agent"
    ) -> list[Response]:
        real = [self._real_call(call) for call in calls] if actor == "agent" else calls
        self._running += 1
        try:
            responses = await self.inner.call_tools(real, aside, actor)
        finally:
            self._running -= 1
        self._catch_up()
        return [
            response
            if asked.refusal or actor != "agent"
            else self._shown_response(response, call.name)
            for call, asked, response in zip(calls, real, responses, strict=True)
        ]

    async def say(self, text: str) -> str | None:
        reply = await self.inner.say(text)
        self._catch_up()
        return reply

    def _real_call(self, call: ToolCall) -> ToolCall:
        """Return the real call, or a refused one if the agent used an old name or shape."""
        self.tools()  # so that every tool on offer has been renamed
        if (renamed := self._renamed.get(call.name)) is None:
            if call.name not in self.aliases or call.refusal:
                return call
            problem = f"there is no tool named {call.name!r}"
            return replace(call, refusal="unknown_tool", problem=problem)
        self.called[renamed.real.name] = call.name
        real = replace(call, name=renamed.real.name)
        if call.refusal:
            return real
        try:
            return replace(real, args=renamed.real_arguments(call.args), raw=None)
        except ValueError as error:
            problem = f"invalid arguments for {call.name}: {error}"
            raw = call.raw or encode(call.args).decode()
            return replace(real, raw=raw, refusal="invalid_arguments", problem=problem)

    def _shown_response(self, response: Response, shown: str) -> Response:
        """Return the response with its error in the agent's terms. Results are data, and stay."""
        if response.error is None or (renamed := self._renamed.get(shown)) is None:
            return response
        error = renamed.shown_error(response.error, self.aliases)
        return replace(response, text=response.text.replace(response.error, error), error=error)

    def _catch_up(self) -> None:
        """Copy the record's new events, in the agent's terms."""
        if not self._running:  # a call that is still running has no result to copy yet
            self.events += map(self._shown_event, self.inner.events[len(self.events) :])

    def _shown_event(self, event: Event) -> Event:
        """Return an event in the agent's terms."""
        if not isinstance(event, Call) or event.actor != "agent":
            return event
        if event.refusal == "unknown_tool":
            return event
        shown = self.shown_call(ToolCall(event.tool, event.args))
        if event.refusal and event.raw is not None:  # only its name was ever translated
            return replace(event, tool=shown.name)
        told = self._shown_response(Response(event.result or "", event.error), shown.name)
        return replace(event, tool=shown.name, args=shown.args, result=told.text, error=told.error)


class RealNames(HandleWrapper):
    """Lets an agent that follows the reference plan use the real names.

    Its calls are translated there and back, which tests the translation.
    """

    def __init__(self, unfamiliar: UnfamiliarTools) -> None:
        super().__init__(unfamiliar.inner)
        self.unfamiliar = unfamiliar

    async def call_tools(
        self, calls: Sequence[ToolCall], aside: str = "", actor: Actor = "agent"
    ) -> list[Response]:
        self.unfamiliar.tools()
        shown = [self.unfamiliar.shown_call(call) for call in calls] if actor == "agent" else calls
        return await self.unfamiliar.call_tools(shown, aside, actor)
