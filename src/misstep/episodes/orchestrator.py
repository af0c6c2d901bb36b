"""The orchestrator, which runs one episode's turns and records them."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import NoReturn, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from misstep.agents.base import EpisodeHandle
from misstep.agents.users import ModelUser, ScriptedUser
from misstep.core.chat import (
    AssistantMessage,
    ChatMessage,
    ContentBlocked,
    ModelRequest,
    Models,
    ToolCall,
    join_reasoning,
    split_reasoning,
)
from misstep.core.errors import (
    ContextFull,
    EpisodeError,
    InputError,
    RunStopped,
    ServerRejection,
    UndeclaredEffect,
)
from misstep.core.records import BLOCKED, Actor, Call, Event, Message, Wait
from misstep.core.settings import Settings
from misstep.core.task import EpisodeKey, Task, User
from misstep.core.values import Json, JsonObject, cache_by_identity, counted, is_number, well_formed
from misstep.core.world import Response, Tools, ToolSpec, World, WorldWrapper, error_response
from misstep.models.truncation import TRUNCATION_ADVICE, TruncationDetector
from misstep.text.dialogue import USER_STOP

MAX_WAITS = 10_000  # a wait is no turn and takes no time, so nothing else would end a loop of them

T = TypeVar("T")

MAX_WAIT_SECONDS = 86_400


class EpisodeEnded(BaseException):
    """Unwinds the agent once the episode is over. Not an Exception, so that agents let it pass."""


class Ending(Struct, frozen=True):
    stop: str
    error: str | None = None
    cause: Exception | None = None  # set when it was not the agent's doing


class EpisodeConfig(Struct, frozen=True, kw_only=True):
    """What a scene is played with."""

    task: Task
    key: EpisodeKey
    world: World
    instructions: str
    max_steps: int | None
    settings: Settings
    models: Models
    events: list[Event]  # the record so far; the scene adds to it
    refresh_tools: Callable[[], Awaitable[None]] | None = None  # chooses the tools on offer anew
    before_call: Callable[[Call, World], None] | None = None  # it is on the record, and has not run


@cache_by_identity
def _tools_by_actor(tools: Tools) -> dict[Actor, tuple[ToolSpec, ...]]:
    """Each party's tools. Episodes get the very same tuple, so that a provider encodes it once."""
    actors: tuple[Actor, ...] = ("agent", "user")
    return {actor: tuple(s for s in tools.values() if s.actor == actor) for actor in actors}


def _ending_for_model_error(error: Exception, actor: Actor) -> Ending:
    """How a failed model request ends the episode. Only a full context is the agent's doing."""
    if isinstance(error, ContextFull):
        return Ending(
            "context_limit", str(error), None if actor == "agent" else EpisodeError(error)
        )
    return Ending(BLOCKED if isinstance(error, ContentBlocked) else "error", str(error), error)


class Orchestrator:
    """Records what the players do, and ends the episode when the rules say so."""

    has_user = False

    def __init__(self, config: EpisodeConfig) -> None:
        self.config, self.task, self.world = config, config.task, config.world
        self.instructions, self.settings = config.instructions, config.settings
        self.events = config.events
        self.turn = self._waits = 0
        self.ending: Ending | None = None
        self.waiting: tuple[str, float] | None = None  # on whom, and since when
        self.lost_seconds = 0.0  # spent on retries and in queues
        self._thoughts: dict[Actor, AssistantMessage] = {}
        self._offered: tuple[ToolSpec, ...] = ()
        self.notes: dict[str, None] = {}  # for the episode, in order and without repeats
        self._prompts: dict[Actor, TruncationDetector] = defaultdict(TruncationDetector)
        self._cut: set[Actor] = set()  # the parties whose latest prompt was cut short
        self._unanswered: ServerRejection | None = (
            None  # an outside agent's latest request, if refused
        )
        self._is_proxied = False  # the agent's latest reply came through the proxy

    async def open(self) -> None:
        """Whatever comes before the agent's first turn."""
        for asked, answered in self.task.history:
            self.events += [
                Message(actor="user", text=asked),
                Message(actor="agent", text=answered),
            ]
        text = await self.opening()
        self.record(Message(actor="user", text=text, attachments=self.task.attachments))

    async def opening(self) -> str:
        """The user's first words."""
        return self.task.prompt

    async def user_reply(self) -> str | None:
        """The user's reply to what the agent has just said; None once the user has left."""
        return None

    def close(self, words: str | None) -> None:
        """The agent has returned."""
        if words:
            self.turn += 1
            self.record(Message(actor="agent", text=well_formed(words)))
        self.end("finished")

    def end(self, stop: str, error: str | None = None, cause: Exception | None = None) -> NoReturn:
        """End the episode. The first ending stands, even if the agent's code swallows it.

        An agent that stops with its last request refused has stopped because of that, unless the
        request was only too long and the agent finished with the replies that it already had.
        """
        if self.ending is None:
            coped = isinstance(self._unanswered, ContextFull) and self._is_proxied and not error
            if self._unanswered and cause is None and not coped:
                stop, error, cause = astuple(_ending_for_model_error(self._unanswered, "agent"))
            for actor in list(self._thoughts):
                self._keep_thought(actor)
            self.ending = Ending(stop, error, cause)
        raise EpisodeEnded

    def abort(self, cause: EpisodeError) -> NoReturn:
        self.end("error", str(cause), cause)

    def note_refusal(self, refusal: ServerRejection) -> None:
        self._unanswered = refusal

    def require_open(self) -> None:
        if self.ending:
            raise EpisodeEnded

    def record(self, event: Event) -> None:
        event.turn, event.time = self.turn, self.world.clock.elapsed
        if thought := self._thoughts.pop(event.actor, None):
            event.usage, event.reasoning = thought.usage, thought.reasoning
            event.truncated, event.finish_reason = thought.truncated, thought.finish_reason
            event.prompt_cut = event.actor in self._cut
            # What an outside agent's model wrote is speech only where the agent passes it on.
            said = event.text if isinstance(event, Message) else ""
            if event.actor == "agent" and self._is_proxied and thought.text.strip() not in said:
                event.reasoning = join_reasoning(thought.reasoning, thought.text)
        if event.actor == "agent" and isinstance(event, Message):
            # An outside agent may hand on its model's words as they came.
            inline, event.text = split_reasoning(event.text)
            if inline not in event.reasoning:
                event.reasoning = join_reasoning(event.reasoning, inline)
        if event.actor == "agent" and (offer := self.tools()) is not self._offered:
            if offer != self._offered:
                event.offered = tuple(spec.name for spec in offer)
            self._offered = offer
        self.events.append(event)

    def tools(self, actor: Actor = "agent") -> tuple[ToolSpec, ...]:
        return _tools_by_actor(self.world.tools)[actor]

    def sample_results(self, tool: str) -> Sequence[Json]:
        return ()

    def begin_turn(self) -> None:
        self.require_open()
        limit = self.config.max_steps
        if limit is not None and self.turn >= limit:
            self.end("step_limit", f"the agent had not finished after {counted(limit, 'turn')}")
        self.turn += 1

    def request(self, turns: Sequence[ChatMessage]) -> ModelRequest:
        return ModelRequest(self.instructions, turns, self.tools(), sample=self.sample)

    @property
    def sample(self) -> str:
        key = self.config.key
        return f"{self.settings.seed}/{key.trial}/{key.faults}/{key.stored_id}"

    async def generate(self, request: ModelRequest, actor: Actor = "agent") -> AssistantMessage:
        self._keep_thought(actor)  # under its own turn's number
        if actor == "agent":
            self.begin_turn()
        self.require_open()
        began = time.monotonic()
        self.waiting = (f"the {actor}'s model", began)
        try:
            reply = await (await self.config.models.get(actor)).complete(request)
        except (EpisodeError, ContextFull, RunStopped, InputError) as error:
            if request.proxied and isinstance(error, ServerRejection):  # the agent may recover
                self.waiting, self._unanswered = None, error
                raise
            if isinstance(error, ContentBlocked):
                self._keep_thought(actor)
                self._thoughts[actor] = error.reply
            self.end(*astuple(_ending_for_model_error(error, actor)))
        self.waiting = None
        self.lost_seconds += max(0.0, time.monotonic() - began - reply.usage.seconds)
        self._keep_thought(actor)
        self._take_reply(request, reply, actor)
        return reply

    def _take_reply(self, request: ModelRequest, reply: AssistantMessage, actor: Actor) -> None:
        self._thoughts[actor] = reply
        self._cut.discard(actor)
        if actor == "agent":
            self._unanswered, self._is_proxied = None, request.proxied is not None
        if reply.notes:
            self.notes |= dict.fromkeys(reply.notes)
        if self._prompts[actor].was_cut(request, reply):
            self._cut.add(actor)
            self.notes[f"The server cut the {actor}'s prompt short; {TRUNCATION_ADVICE}."] = None

    def _keep_thought(self, actor: Actor) -> None:
        """A turn that led to no event still cost something."""
        if actor in self._thoughts:
            is_private = actor == "agent" and self._is_proxied
            text = "" if is_private else self._thoughts[actor].text
            self.record(Message(actor=actor, text=text, aside=True))

    async def refresh_tools(self) -> None:
        """Let the pool, if there is one, choose the tools for the agent's next turn."""
        if self.config.refresh_tools:
            await self.config.refresh_tools()

    async def call_tools(
        self, calls: Sequence[ToolCall], aside: str = "", actor: Actor = "agent"
    ) -> list[Response]:
        self.require_open()
        if aside.strip():
            self.record(Message(actor=actor, text=aside, aside=True))
        responses = [await self.run_call(call, actor) for call in calls]
        if actor == "agent":
            await self.refresh_tools()
        return responses

    async def run_call(self, call: ToolCall, actor: Actor) -> Response:
        spec = self.world.tools.get(call.name)
        if actor == "agent" and (controlled := _run_control_tool(self, spec, call)):
            return controlled
        event = Call(actor=actor, tool=call.name, args=call.args, result=None, error=None)
        event.id, event.raw, event.writes = call.id, call.raw, spec is not None and spec.writes
        self.record(event)
        if call.refusal:
            response = error_response(call.problem, call.refusal)
        else:
            event.error = "no result came"  # stands if the episode ends meanwhile
            if self.config.before_call and actor == "agent":
                self.config.before_call(event, self.world)
            self.waiting = (f"the tool {call.name}", time.monotonic())
            try:
                response = await self.world.call(call.name, call.args, actor)
                if response.raised and actor != "agent":
                    raise EpisodeError(response.error)
            except (EpisodeError, UndeclaredEffect) as error:
                event.error = str(error)
                self.end("error", str(error), error)
            self.waiting = None
        event.result, event.error, event.plain = response.text, response.error, response.plain
        event.changes, event.refusal, event.fault = (
            response.changes,
            response.refusal,
            response.fault,
        )
        event.attachments, event.outage = response.attachments, response.outage
        event.raised = response.raised
        return response

    async def say(self, text: str) -> str | None:
        self.require_open()
        self.record(Message(actor="agent", text=well_formed(text)))
        if (reply := await self.user_reply()) is not None:
            await self.refresh_tools()
        return reply

    def wait(self, seconds: float) -> None:
        self.require_open()
        self._waits += 1
        if self._waits > MAX_WAITS:
            self.end("step_limit", f"the agent waited more than {MAX_WAITS:,} times")
        self.record(Wait(actor="agent", seconds=seconds))
        self.world.clock.advance(seconds)

    def give_up(self, reason: str) -> NoReturn:
        self.require_open()
        self.turn += 1
        self.record(Message(actor="agent", text=well_formed(reason), gave_up=True))
        self.end("gave_up")


def is_model_user(user: User, settings: Settings) -> bool:
    """Whether a model plays this user. Fixed replies are always said as they are written."""
    return settings.user_model is not None and user.replies is None


class ConversationOrchestrator(Orchestrator):
    has_user = True

    def __init__(self, config: EpisodeConfig, user: User) -> None:
        super().__init__(config)
        self._played, self._left = is_model_user(user, self.settings), False
        kind = ModelUser if self._played else ScriptedUser
        self.user = kind(user, self.task, self)

    async def opening(self) -> str:
        return self.task.prompt or await self._await_user(self.user.opening())

    async def user_reply(self) -> str | None:
        said = self.events[-1]
        assert isinstance(said, Message)
        reply = await self._await_user(self.user.answer(said.text))
        if reply is not None:
            self.record(Message(actor="user", text=reply))
        elif self._played and not self._left:
            self._left = True
            last = self._thoughts.get("user")
            parting = last.text.replace(USER_STOP, "").strip() if last else ""
            self.record(Message(actor="user", text=f"{parting} {USER_STOP}".strip(), aside=True))
        return reply

    async def _await_user(self, turn: Awaitable[T]) -> T:
        """The user's time and the user's failures are not the agent's."""
        began, lost = time.monotonic(), self.lost_seconds
        try:
            return await turn
        except EpisodeError as error:
            self.end("error", str(error), error)
        finally:
            if self.waiting is None:
                self.lost_seconds = lost + time.monotonic() - began


def _one_parameter(name: str, schema: JsonObject) -> JsonObject:
    return {"type": "object", "properties": {name: schema}, "required": [name]}


WAIT = ToolSpec(
    "wait",
    "Pause for a number of seconds before the next call.",
    _one_parameter("seconds", {"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS}),
)
GIVE_UP = ToolSpec(
    "give_up",
    "End the conversation, telling the user that the job could not be finished.",
    _one_parameter("reason", {"type": "string", "description": "What was not done, and why."}),
)


@cache_by_identity  # episodes share one offer, so that a provider encodes it once
def _with_controls(own: Tools) -> Tools:
    return {**own, **{spec.name: spec for spec in (WAIT, GIVE_UP) if spec.name not in own}}


class ControlToolsWorld(WorldWrapper):
    """Offers both, unless the suite has a tool of that name. The scene carries them out."""

    @property
    def tools(self) -> Tools:
        return _with_controls(self.inner.tools)

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        if actor == "agent" and self.tools.get(tool) is WAIT:
            problem = f"seconds must be a number from 0 to {MAX_WAIT_SECONDS}"
            return error_response(f"invalid arguments for wait: {problem}", "invalid_arguments")
        return await self.inner.call(tool, args, actor)


def _run_control_tool(
    handle: EpisodeHandle, spec: ToolSpec | None, call: ToolCall
) -> Response | None:
    """Carry out the call, if it is a sound one to either control."""
    if spec is GIVE_UP and not call.refusal:
        handle.give_up(str(call.args.get("reason") or "I could not finish this."))
    seconds = call.args.get("seconds", -1) if spec is WAIT else -1
    if is_number(seconds) and 0 <= seconds <= MAX_WAIT_SECONDS:
        handle.wait(float(seconds))
        return wait_response(seconds)
    return None


def wait_response(seconds: float) -> Response:
    return Response(f"Waited {seconds:g} s.", plain=True)
