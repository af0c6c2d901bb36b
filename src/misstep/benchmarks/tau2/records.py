"""τ²-bench's formats for tasks and messages, and converting its messages to and from events.

Unknown keys are ignored, and an absent key means null.
"""

from collections.abc import Iterator, Sequence
from textwrap import indent
from typing import Literal

from msgspec import Struct

from misstep.core.records import Actor, Call, Event, Message, Usage, Wait, turns
from misstep.core.values import Json, JsonObject

Requestor = Literal["assistant", "user"]
RewardComponent = Literal["DB", "ENV_ASSERTION", "ACTION", "COMMUNICATE", "NL_ASSERTION"]
Tau2Mode = Literal["dual", "solo", "oracle"]

ACTORS: dict[str, Actor] = {"assistant": "agent", "user": "user"}
_ROLES: dict[Actor, Requestor] = {"agent": "assistant", "user": "user"}
AGENT_NAMES: dict[Tau2Mode, str] = {
    "dual": "llm_agent",
    "solo": "llm_agent_solo",
    "oracle": "llm_agent_gt",
}

STOP = "###STOP###"
STOP_TOKENS = (STOP, "###TRANSFER###", "###OUT-OF-SCOPE###")
DETAILS = "tau2"  # our key in an episode's details

NOT_RUN = "the call was never run"


class Tau2Call(Struct):
    """A tool call in a message."""

    name: str
    arguments: JsonObject
    id: str = ""
    requestor: Requestor = "assistant"


class Tau2Usage(Struct):
    """The tokens that one message used."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Tau2Message(Struct, omit_defaults=True):
    """A chat message. Defaults are not written, since upstream refuses a null for some of them."""

    role: Literal["assistant", "user", "tool", "system"]
    content: str | None = None
    tool_calls: list[Tau2Call] | None = None
    id: str | None = None
    requestor: Requestor | None = None
    error: bool | None = None
    cost: float | None = None
    usage: Tau2Usage | None = None
    generation_time_seconds: float | None = None


class GoldAction(Struct, kw_only=True):
    """One call of the reference solution."""

    action_id: str = ""
    requestor: Requestor = "assistant"
    name: str
    arguments: JsonObject = {}
    info: str | None = None
    compare_args: list[str] | None = None


class EnvFunctionCall(Struct):
    """A call to one of the domain's set-up or assertion functions."""

    env_type: Requestor
    func_name: str
    arguments: JsonObject = {}


class EnvAssertion(EnvFunctionCall):
    """A function call on the final state, with the value that it must return."""

    assert_value: bool = True
    message: str | None = None


class EvaluationCriteria(Struct):
    """What a task is graded on. Only the components in `reward_basis` count towards the reward."""

    actions: list[GoldAction] | None = None
    env_assertions: list[EnvAssertion] | None = None
    communicate_info: list[str] | None = None
    nl_assertions: list[str] | None = None
    reward_basis: tuple[RewardComponent, ...] | None = None

    def __post_init__(self) -> None:
        if self.reward_basis is None:
            self.reward_basis = ("DB", "COMMUNICATE")

    @property
    def checks_state(self) -> bool:
        return self.actions is not None or self.env_assertions is not None


class InitialData(Struct):
    """A task's overrides of the agent's and the user's databases."""

    agent_data: JsonObject | None = None
    user_data: JsonObject | None = None


class InitialState(Struct):
    """What is done before an episode starts: data, then actions, then earlier messages."""

    initialization_data: InitialData | None = None
    initialization_actions: list[EnvFunctionCall] | None = None
    message_history: list[Tau2Message] | None = None


class UserInstructions(Struct, kw_only=True):
    """The structured form of the simulated user's instructions."""

    domain: str
    reason_for_call: str
    known_info: str | None = None
    unknown_info: str | None = None
    task_instructions: str


class UserScenario(Struct, kw_only=True):
    """Who the simulated user is, and what they want."""

    persona: str | None = None
    instructions: str | UserInstructions

    @property
    def text(self) -> str:
        """The scenario as the simulated user reads it."""
        body = self.instructions
        if isinstance(body, UserInstructions):
            parts = {
                "Reason for call": body.reason_for_call,
                "Known info": body.known_info,
                "Unknown info": body.unknown_info,
                "Task instructions": body.task_instructions,
            }
            body = f"Domain: {body.domain}\n{_sections(parts)}"
        return _sections({"Persona": self.persona, "Instructions": body})

    @property
    def request(self) -> str:
        """What the user wants, and the facts that they hold."""
        body = self.instructions
        if isinstance(body, str):
            return body
        return "\n".join(filter(None, [body.reason_for_call, body.known_info]))


class Tau2Task(Struct, kw_only=True):
    """One entry of `tasks.json`."""

    id: str
    description: Json = None
    user_scenario: UserScenario
    ticket: str | None = None
    initial_state: InitialState | None = None
    evaluation_criteria: EvaluationCriteria | None = None
    user_tools: list[str] | None = None

    @property
    def history(self) -> list[Tau2Message]:
        return (self.initial_state and self.initial_state.message_history) or []

    @property
    def gold(self) -> list[GoldAction]:
        return (self.evaluation_criteria and self.evaluation_criteria.actions) or []

    def allows(self, mode: Tau2Mode) -> bool:
        """Return whether upstream runs the task in this mode."""
        if mode == "solo" and self.initial_state:
            spoken = (m for m in self.history if m.role != "tool")
            return all(m.role == "assistant" and m.tool_calls is not None for m in spoken)
        return mode == "dual" or bool(self.gold and (mode == "oracle" or self.ticket is not None))


def events_of(messages: Sequence[Tau2Message]) -> tuple[list[Event], str | None]:
    """Return the messages as events, and the first problem if calls and results do not pair up."""
    events: list[Event] = []
    waiting: list[Call] = []
    problems, turn = [], 0
    for index, message in enumerate(messages):
        if message.role == "tool":
            if waiting and waiting[0].id == (message.id or ""):
                _set_result(waiting.pop(0), message)
            else:
                problems.append(f"message {index} is a result that answers no call before it")
        elif message.role != "system":
            problems += [_unanswered(call) for call in waiting]
            turn += message.role == "assistant"
            events += (own := _message_events(message, index, turn))
            waiting = [event for event in own if isinstance(event, Call)]
    problems += [_unanswered(call) for call in waiting]
    return events, next(iter(problems), None)


def messages_of(events: Sequence[Event]) -> Iterator[JsonObject]:
    """Yield the events as upstream's messages."""
    for turn in turns(event for event in events if not isinstance(event, Wait)):
        first, calls = turn.first, turn.calls
        role = _ROLES[first.actor]
        made = [
            {"id": call.id, "name": call.tool, "arguments": call.args, "requestor": role}
            for call in calls
        ]
        text = turn.text if len(turn.events) > len(calls) else None
        yield {
            "role": role,
            "content": text,
            "tool_calls": made or None,
            **_usage_fields(first.usage),
        }
        for call in calls:
            if call.result is not None:
                outcome = {"content": call.result, "error": call.error is not None}
                yield {"role": "tool", "id": call.id, "requestor": role, **outcome}


def _sections(parts: dict[str, str | None]) -> str:
    given = ((title, indent(body, "\t")) for title, body in parts.items() if body is not None)
    return "\n".join(f"{title}:\n{body}" for title, body in given)


def _message_events(message: Tau2Message, index: int, turn: int) -> list[Event]:
    events: list[Event] = [
        Call(
            actor=ACTORS[call.requestor],
            tool=call.name,
            args=call.arguments,
            id=call.id,
            result=None,
            error=NOT_RUN,
        )
        for call in message.tool_calls or ()
    ]
    if message.content or not events:
        actor, text = ACTORS[message.role], message.content or ""
        events.insert(0, Message(actor=actor, text=text, aside=bool(events)))
    for event in events:
        event.source, event.turn = index, turn
    if tokens := message.usage:
        read, written = tokens.prompt_tokens or 0, tokens.completion_tokens or 0
        seconds = message.generation_time_seconds or 0.0
        cost = message.cost or None  # upstream writes 0 where it does not know the price
        events[0].usage = Usage(read, written, cost=cost, seconds=seconds)
    return events


def _set_result(call: Call, message: Tau2Message) -> None:
    call.result = message.content or ""
    failed = message.error or call.result.startswith("Error: ")  # some writers omit the flag
    call.error = call.result.removeprefix("Error: ") if failed else None
    call.plain = not call.result.startswith(("{", "["))


def _unanswered(call: Call) -> str:
    return f"the call to {call.tool} in message {call.source} has no result"


def _usage_fields(usage: Usage | None) -> JsonObject:
    if usage is None:
        return {}
    tokens = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    return {"cost": usage.cost, "usage": tokens, "generation_time_seconds": usage.seconds}
