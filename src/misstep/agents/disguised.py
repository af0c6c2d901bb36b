"""The stage on which tools are unfamiliar. Behind it, everything goes by its real name."""

from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec.structs import replace

from misstep.agents.relay import Relay
from misstep.agents.stage import Stage
from misstep.core.chat import ToolCall
from misstep.core.manuals import Example
from misstep.core.records import Actor, Call, Event
from misstep.core.values import encode
from misstep.core.world import Response, ToolSpec
from misstep.worlds.unfamiliar.costume import Costume
from misstep.worlds.unfamiliar.recipe import Recipe
from misstep.worlds.unfamiliar.words import distinct, renamed_in, tool_alias

Examples = Callable[[ToolSpec], Sequence[Example]]


class Disguised(Relay):
    def __init__(
        self,
        inner: Stage,
        recipe: Recipe,
        catalogue: Iterable[ToolSpec],
        examples: Examples,
        spared: Collection[ToolSpec],
    ) -> None:
        """`catalogue` holds the tools that a pool may yet offer. `spared` stay as they are."""
        super().__init__(inner)
        self.recipe, self._examples, self._spared = recipe, examples, spared
        self._seed = str(inner.settings.seed)
        self.aliases: dict[str, str] = {}
        self.called: dict[str, str] = {}  # the shown name of each real tool that was called
        self._costumes: dict[str, Costume] = {}  # by shown name, of every tool ever offered
        self._name([*catalogue, *inner.tools()])
        self.instructions = renamed_in(inner.instructions, self.aliases)
        self.events, self._running = [], 0
        self.tools()
        self._catch_up()

    def _name(self, specs: Sequence[ToolSpec]) -> None:
        if self.recipe.names == "same":
            return
        fresh = {s.name for s in specs if s.actor == "agent" and s not in self._spared}
        taken = {*fresh, *self.aliases, *self.aliases.values()}
        for name in sorted(fresh - self.aliases.keys()):
            alias = tool_alias(name, self.recipe.names == "opaque", self._seed)
            self.aliases[name] = distinct(alias, taken)
            taken.add(self.aliases[name])

    def offer(self, specs: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
        self._name(specs)
        return tuple(spec if spec in self._spared else self._shown(spec) for spec in specs)

    def _shown(self, real: ToolSpec) -> ToolSpec:
        costume = Costume(real, self.aliases.get(real.name, real.name), self.recipe, self._seed)
        self._costumes[costume.name] = costume
        count = self.recipe.examples
        examples = None if count is None else self._examples(real)[:count]
        return costume.spec(self.aliases, examples, self.recipe.docs)

    def real(self, shown: ToolSpec) -> ToolSpec:
        return costume.real if (costume := self._costumes.get(shown.name)) else shown

    def examples(self, shown: ToolSpec) -> Sequence[Example]:
        if (costume := self._costumes.get(shown.name)) is None:
            return ()
        return [e._replace(args=costume.dress(e.args)) for e in self._examples(costume.real)]

    def manual(self, shown: ToolSpec) -> ToolSpec:
        costume = self._costumes.get(shown.name)
        return costume.spec(self.aliases, None, "full") if costume else shown

    def dress(self, call: ToolCall) -> ToolCall:
        """A real call, as the agent would have to make it."""
        costume = self._costumes.get(name := self.aliases.get(call.name, call.name))
        return replace(call, name=name, args=costume.dress(call.args) if costume else call.args)

    async def perform(
        self, calls: Sequence[ToolCall], aside: str = "", actor: Actor = "agent"
    ) -> list[Response]:
        real = [self._undress(call) for call in calls] if actor == "agent" else calls
        self._running += 1
        try:
            responses = await self.inner.perform(real, aside, actor)
        finally:
            self._running -= 1
        self._catch_up()
        return [
            response if asked.refusal or actor != "agent" else self._reworded(response, call.name)
            for call, asked, response in zip(calls, real, responses, strict=True)
        ]

    async def say(self, text: str) -> str | None:
        reply = await self.inner.say(text)
        self._catch_up()
        return reply

    def _undress(self, call: ToolCall) -> ToolCall:
        self.tools()  # so that every tool on offer has its costume
        if (costume := self._costumes.get(call.name)) is None:
            if call.name not in self.aliases or call.refusal:
                return call
            problem = f"there is no tool named {call.name!r}"
            return replace(call, refusal="unknown_tool", problem=problem)
        self.called[costume.real.name] = call.name
        real = replace(call, name=costume.real.name)
        if call.refusal:
            return real
        try:
            return replace(real, args=costume.undress(call.args), raw=None)
        except ValueError as error:
            problem = f"invalid arguments for {call.name}: {error}"
            raw = call.raw or encode(call.args).decode()
            return replace(real, raw=raw, refusal="invalid_arguments", problem=problem)

    def _reworded(self, response: Response, shown: str) -> Response:
        """An error in the agent's terms. Results are data, and stay as they are."""
        if response.error is None or (costume := self._costumes.get(shown)) is None:
            return response
        error = costume.reworded(response.error, self.aliases)
        return replace(response, text=response.text.replace(response.error, error), error=error)

    def _catch_up(self) -> None:
        if not self._running:  # a call that is still running has no result to copy yet
            self.events += map(self._seen, self.inner.events[len(self.events) :])

    def _seen(self, event: Event) -> Event:
        if not isinstance(event, Call) or event.actor != "agent":
            return event
        if event.refusal == "unknown_tool":
            return event
        shown = self.dress(ToolCall(event.tool, event.args))
        if event.refusal and event.raw is not None:  # only its name was ever translated
            return replace(event, tool=shown.name)
        told = self._reworded(Response(event.result or "", event.error), shown.name)
        return replace(event, tool=shown.name, args=shown.args, result=told.text, error=told.error)


class Fluent(Relay):
    """For the reference agent, whose plan has the real names: its calls go through the disguise."""

    def __init__(self, disguised: Disguised) -> None:
        super().__init__(disguised.inner)
        self.disguised = disguised

    async def perform(
        self, calls: Sequence[ToolCall], aside: str = "", actor: Actor = "agent"
    ) -> list[Response]:
        self.disguised.tools()
        shown = [self.disguised.dress(call) for call in calls] if actor == "agent" else calls
        return await self.disguised.perform(shown, aside, actor)
