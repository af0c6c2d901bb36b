"""τ²-bench's conversation rules: who speaks when, what counts as a step, and what ends it."""

from collections.abc import Sequence
from random import Random

from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.benchmarks.tau2 import Tau2Options
from misstep.benchmarks.tau2.prompts import DONE
from misstep.benchmarks.tau2.records import NOT_RUN, STOP, STOP_TOKENS, events_of
from misstep.benchmarks.tau2.world import PreparedTask
from misstep.core.chat import (
    AssistantMessage,
    ChatMessage,
    ModelRequest,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from misstep.core.errors import EpisodeError
from misstep.core.records import Actor, Call, Event, Message, turns
from misstep.core.values import counted, well_formed
from misstep.core.world import Response, ToolSpec
from misstep.episodes.orchestrator import Ending, EpisodeConfig, Orchestrator


class Tau2Orchestrator(Orchestrator):
    """Runs one episode between the agent and the simulated user, with upstream's limits."""

    def __init__(
        self, config: EpisodeConfig, options: Tau2Options, greeting: str, user_prompt: str
    ) -> None:
        super().__init__(config)
        self.prepared: PreparedTask = self.task.data
        self.options, self.greeting, self.user_prompt = options, greeting, user_prompt
        self.seed = trial_seed(self.settings.seed, config.key.trial)
        # A baseline agent gets a stand-in user, so that the run needs no model at all.
        self.scripted = agent_traits(self.settings.agent).is_baseline
        self.has_user = not self.prepared.solo
        self.steps = self.errors = 0
        self._user_turns: list[ChatMessage] = []

    async def open(self) -> None:
        history, _ = events_of(self.prepared.record.history)
        for event in history:
            event.usage = None
            if isinstance(event, Call) and (spec := self.world.tools.get(event.tool)):
                event.writes = spec.writes
            self.record(event)
        if not history and self.prepared.solo:
            self.steps -= 1  # the first move is free
        elif not history:
            self.record(Message(actor="agent", text=self.greeting))
        self._user_turns = _user_view(self.events)
        match self.events[-1:]:
            case [Message(actor="user", text=text)] if _is_stop(text):
                self.end("user_stop")
            case [Message(actor="agent") | Call(actor="user")] if not self.prepared.solo:
                await self._user_speaks(self.task.prompt)
                self.require_open()

    def request(self, turns: Sequence[ChatMessage]) -> ModelRequest:
        request = super().request(turns)
        return replace(
            request, seed=self.seed, tool_choice="required" if self.prepared.solo else "auto"
        )

    async def say(self, text: str) -> str | None:
        self.require_open()
        self.record(said := Message(actor="agent", text=well_formed(text)))
        if not said.text.strip():
            self.end("agent_error", "the agent's reply had neither text nor a call")
        if self.prepared.solo and agent_traits(self.settings.agent).call_style == "native":
            self.end("agent_error", "a solo agent must make calls, and this one replied in text")
        self._step()
        if self.prepared.solo:
            return None
        self._user_turns.append(UserMessage(said.text))
        return await self._user_speaks("Yes, go ahead.")

    async def call_tools(
        self, calls: Sequence[ToolCall], aside: str = "", actor: Actor = "agent"
    ) -> list[Response]:
        self.require_open()
        unreadable = next((c for c in calls if c.refusal in ("malformed", "cut_off")), None)
        if unreadable:
            self._record_unrun(calls, aside, actor)
            self._forfeit(actor, f"called {unreadable.name} unreadably: {unreadable.problem}")
        if self.prepared.solo and any(call.name == DONE for call in calls):
            self.record(Message(actor="agent", text=STOP))  # other calls in it are discarded
            self._step()
            self.end("agent_stop")
        self.steps += 1
        if aside.strip() and self.options.protocol == "strict":
            self._record_unrun(calls, aside, actor)
            self.end(f"{actor}_error", f"the {actor} sent text and calls in one message")
        responses = await super().call_tools(calls, aside, actor)
        self.errors += sum(r.error is not None and r.fault is None for r in responses)
        self._step()
        return responses

    def close(self, words: str | None) -> None:
        """End the episode for an agent that has returned. Upstream's can stop only when solo."""
        self.require_open()
        if words or self.prepared.solo:
            self.turn += 1
            self.record(Message(actor="agent", text=well_formed(words or STOP)))
        self.end("agent_stop")

    async def _user_speaks(self, stand_in: str) -> str | None:
        """Return the user's next words, after any calls of theirs; None if they end the episode."""
        text = stand_in if self.scripted else await self._ask_user()
        self.record(Message(actor="user", text=text))
        if not text.strip():
            self._forfeit("user", "sent neither text nor a call")
        self._step()
        if _is_stop(text):
            self.ending = Ending("user_stop")
            return None
        await self.refresh_tools()
        return text

    async def _ask_user(self) -> str:
        tools, turns = self.tools("user"), self._user_turns
        if self.prepared.record.user_tools is not None:
            tools = user_tools(self.prepared, tools)
        request = ModelRequest(self.user_prompt, turns, tools, "auto", self.seed, self.sample)
        while True:
            turns.append(reply := await self.generate(request, "user"))
            if not reply.calls:
                return reply.text
            responses = await self.call_tools(reply.calls, reply.text, "user")
            for call, response in zip(reply.calls, responses, strict=True):
                turns.append(ToolMessage(call, response.text, response.error is not None))

    def _step(self) -> None:
        """Count a step and test the limits. As upstream has it, they overrule a stop."""
        self.steps += 1
        if self.scripted:
            return
        if self.errors >= self.options.errors:
            self.end("too_many_errors", f"{counted(self.errors, 'call')} failed")
        if self.steps >= self.options.steps:
            self.end("step_limit", f"it had not ended after {counted(self.steps, 'step')}")

    def _record_unrun(self, calls: Sequence[ToolCall], aside: str, actor: Actor) -> None:
        if aside.strip():
            self.record(Message(actor=actor, text=aside, aside=True))
        for call in calls:
            error = call.problem or NOT_RUN
            event = Call(actor=actor, tool=call.name, args=call.args, result=None, error=error)
            event.id, event.raw, event.refusal = call.id, call.raw, call.refusal
            self.record(event)

    def _forfeit(self, actor: Actor, what: str) -> None:
        """End the episode over an invalid turn: the agent's is a failure, and the user's an error.

        Upstream drops such an attempt.
        """
        if actor == "agent":
            self.end("agent_error", f"the agent {what}")
        self.end("error", reason := f"the simulated user {what}", EpisodeError(reason))


def trial_seed(seed: int, trial: int) -> int:
    """Return what upstream sends as the `seed` of both models' requests."""
    random = Random(seed)
    return [random.randint(0, 1_000_000) for _ in range(trial + 1)][-1]


def user_tools(prepared: PreparedTask, tools: Sequence[ToolSpec]) -> tuple[ToolSpec, ...]:
    """Return the user's tools that the task allows. One unknown name leaves none, as upstream."""
    allowed = prepared.record.user_tools
    own = tuple(spec for spec in tools if spec.actor == "user")
    if allowed is None:
        return own
    known = {spec.name for spec in own}.issuperset(allowed)
    return tuple(spec for spec in own if known and spec.name in allowed)


def _is_stop(text: str) -> bool:
    return any(mark in text for mark in STOP_TOKENS)


def _user_view(events: Sequence[Event]) -> list[ChatMessage]:
    """Return the conversation with the roles swapped, as the user's model is sent it."""
    messages: list[ChatMessage] = []
    for turn in turns(events):
        if turn.first.actor == "user":
            asked = tuple(ToolCall(c.tool, c.args, c.id) for c in turn.calls)
            messages.append(AssistantMessage(turn.text, asked))
            for call, event in zip(asked, turn.calls, strict=True):
                messages.append(ToolMessage(call, event.result or "", event.error is not None))
        elif isinstance(turn.first, Message) and not turn.calls:
            messages.append(UserMessage(turn.text))
    return messages
