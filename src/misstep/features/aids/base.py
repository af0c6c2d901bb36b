"""The base class of every aid, and what aids may draw on."""

from collections.abc import Sequence
from itertools import groupby
from typing import ClassVar

from msgspec.structs import replace

from misstep.agents.base import EpisodeHandle, HandleWrapper
from misstep.core.chat import (
    AssistantMessage,
    ChatMessage,
    ModelRequest,
    Models,
    ToolCall,
    UserMessage,
)
from misstep.core.errors import ContextFull
from misstep.core.records import Actor, Message, Usage
from misstep.core.tool_docs import ToolExample
from misstep.core.values import Json, JsonObject
from misstep.core.world import Response, ToolSpec
from misstep.features.tool_examples import ToolExamples
from misstep.features.unfamiliar.tools import UnfamiliarTools


class AidContext:
    """What an episode's aids share. Tools go by the names that the agent sees."""

    def __init__(
        self, models: Models, examples: ToolExamples, renamed: UnfamiliarTools | None
    ) -> None:
        self.models, self._examples, self._renamed = models, examples, renamed
        self.log: list[JsonObject] = []

    def examples(self, spec: ToolSpec) -> Sequence[ToolExample]:
        """Return example calls to the tool, none of them from this task's own solution."""
        if self._renamed:
            return self._renamed.examples(spec, self._examples)
        return self._examples.calls(spec)

    def results(self, spec: ToolSpec) -> Sequence[Json]:
        """Return what the tool has returned, with the values blanked."""
        return self._examples.results(self._renamed.real(spec) if self._renamed else spec)

    def full_docs(self, spec: ToolSpec) -> ToolSpec:
        """Return the tool with none of its documentation withheld."""
        return self._renamed.full_docs(spec) if self._renamed else spec


class Aid(HandleWrapper):
    """A layer between an agent and its episode, which changes what the agent sees.

    Subclasses override `offer`, `answer`, `process_result` or `note`, and are listed in
    `registry.AIDS_BY_CODE`.

        class CountAid(Aid):
            name = "count"

            async def process_result(self, call: ToolCall, response: Response) -> Response:
                return self.with_advice(response, f"{len(response.text)} characters")
    """

    name: ClassVar[str]
    guidance: ClassVar[str] = ""  # joins the instructions
    needs_examples: ClassVar[bool] = False  # they are collected only for an aid that says so
    own_tools: ClassVar[tuple[ToolSpec, ...]] = ()

    def __init__(self, inner: EpisodeHandle, context: AidContext) -> None:
        super().__init__(inner)
        self.context = context
        self.instructions = f"{inner.instructions}\n\n{self.guidance}".strip()
        self._unbilled: list[Usage] = []

    def offer(self, specs: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
        return (*specs, *(own for own in self.own_tools if self.spec(own.name) is None))

    def intercepts(self, call: ToolCall) -> bool:
        """Return whether the aid answers this call itself, so that the world never sees it."""
        is_own = any(own.name == call.name for own in self.own_tools)
        return is_own and not call.refusal and self.spec(call.name) is None

    async def answer(self, call: ToolCall) -> Response:
        """Return the response to a call that the aid intercepts."""
        raise NotImplementedError

    async def process_result(self, call: ToolCall, response: Response) -> Response:
        """Return what the agent is told in place of the world's response."""
        return response

    def note(self) -> str:
        """Return text for the end of the next request only, so that notes do not pile up."""
        return ""

    async def call_tools(
        self, calls: Sequence[ToolCall], aside: str = "", actor: Actor = "agent"
    ) -> list[Response]:
        if not calls:
            return await self.inner.call_tools(calls, aside, actor)
        responses = []
        for taken, group in groupby(calls, self.intercepts):
            run = list(group)
            if taken:
                responses += [await self.answer(call) for call in run]
                continue
            given, aside = await self.inner.call_tools(run, aside, actor), ""
            responses += [await self.process_result(*pair) for pair in zip(run, given, strict=True)]
        return responses

    def request(self, turns: Sequence[ChatMessage]) -> ModelRequest:
        if turns and not isinstance(last := turns[-1], AssistantMessage) and (note := self.note()):
            turns = [*turns[:-1], replace(last, text=f"{last.text}\n\n{note}")]
        return super().request(turns)

    async def generate(self, request: ModelRequest, actor: Actor = "agent") -> AssistantMessage:
        reply = await self.inner.generate(request, actor)
        while self._unbilled:
            reply.usage = _add_usage(reply.usage, self._unbilled.pop())
        return reply

    async def consult(self, system: str, question: str) -> str:
        """Ask the agent's model on the side. It takes no turn; its tokens join the next turn's."""
        request = ModelRequest(system, [UserMessage(question)], sample=self.sample)
        try:
            reply = await (await self.context.models.get("agent")).complete(request)
        except ContextFull:
            return "No advice: the question was too long."
        self._unbilled.append(reply.usage)
        return reply.text.strip()

    def spec(self, name: str) -> ToolSpec | None:
        """Return the tool of this name, among those that the aid was given."""
        return next((spec for spec in self.inner.tools() if spec.name == name), None)

    def results_of(self, tool: str) -> Sequence[Json]:
        """Return what the named tool is known to return, with the values blanked."""
        return self.context.results(spec) if (spec := self.spec(tool)) else ()

    def user_messages(self) -> list[str]:
        """Return all that the user has said."""
        said = (event for event in self.events if isinstance(event, Message))
        return [message.text for message in said if message.actor == "user" and not message.aside]

    def log(self, text: str) -> str:
        """Record what the aid did in the episode's `details`, and return the text."""
        entry = {"aid": self.name, "after_event": len(self.events) - 1, "text": text}
        self.context.log.append(entry)
        return text

    def with_advice(self, response: Response, advice: str) -> Response:
        """Return the response with advice after it, and log the advice."""
        return replace(response, text=f"{response.text}\n[{self.log(advice)}]")


def aid_tool(name: str, description: str, /, **texts: str) -> ToolSpec:
    """Return a tool that an aid offers, all of whose parameters are required text."""
    fields = {key: {"type": "string", "description": words} for key, words in texts.items()}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return ToolSpec(name, description, schema)


def _add_usage(one: Usage, other: Usage) -> Usage:
    return Usage(
        one.input_tokens + other.input_tokens,
        one.output_tokens + other.output_tokens,
        one.cached_tokens + other.cached_tokens,
        None if one.cost is None or other.cost is None else one.cost + other.cost,
        one.seconds + other.seconds,
        one.cache_write_tokens + other.cache_write_tokens,
        one.cache_write_1h_tokens + other.cache_write_1h_tokens,
    )
