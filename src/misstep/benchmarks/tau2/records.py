"""Upstream's task and message records. Unknown keys are ignored, and absent means null."""

from textwrap import indent
from typing import Literal

from msgspec import Struct

from misstep.core.records import Actor
from misstep.core.values import Json, JsonObject

Requestor = Literal["assistant", "user"]
Component = Literal["DB", "ENV_ASSERTION", "ACTION", "COMMUNICATE", "NL_ASSERTION"]
Mode = Literal["dual", "solo", "oracle"]

ACTORS: dict[str, Actor] = {"assistant": "agent", "user": "user"}
ROLES: dict[Actor, Requestor] = {"agent": "assistant", "user": "user"}
AGENT_NAMES: dict[Mode, str] = {
    "dual": "llm_agent",
    "solo": "llm_agent_solo",
    "oracle": "llm_agent_gt",
}

STOP = "###STOP###"
STOP_MARKS = (STOP, "###TRANSFER###", "###OUT-OF-SCOPE###")
DETAILS = "tau2"  # our key in an episode's details


class RecordedCall(Struct):
    name: str
    arguments: JsonObject
    id: str = ""
    requestor: Requestor = "assistant"


class Tokens(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class RecordedMessage(Struct, omit_defaults=True):
    """Defaults are not written, since upstream's reader refuses a null for some of them."""

    role: Literal["assistant", "user", "tool", "system"]
    content: str | None = None
    tool_calls: list[RecordedCall] | None = None
    id: str | None = None
    requestor: Requestor | None = None
    error: bool | None = None
    cost: float | None = None
    usage: Tokens | None = None
    generation_time_seconds: float | None = None


class Action(Struct, kw_only=True):
    action_id: str = ""
    requestor: Requestor = "assistant"
    name: str
    arguments: JsonObject = {}
    info: str | None = None
    compare_args: list[str] | None = None


class FunctionCall(Struct):
    env_type: Requestor
    func_name: str
    arguments: JsonObject = {}


class Assertion(FunctionCall):
    assert_value: bool = True
    message: str | None = None


class Criteria(Struct):
    actions: list[Action] | None = None
    env_assertions: list[Assertion] | None = None
    communicate_info: list[str] | None = None
    nl_assertions: list[str] | None = None
    reward_basis: tuple[Component, ...] | None = None

    def __post_init__(self) -> None:
        if self.reward_basis is None:
            self.reward_basis = ("DB", "COMMUNICATE")

    @property
    def checks_state(self) -> bool:
        return self.actions is not None or self.env_assertions is not None


class InitialData(Struct):
    agent_data: JsonObject | None = None
    user_data: JsonObject | None = None


class InitialState(Struct):
    initialization_data: InitialData | None = None
    initialization_actions: list[FunctionCall] | None = None
    message_history: list[RecordedMessage] | None = None


class Brief(Struct, kw_only=True):
    domain: str
    reason_for_call: str
    known_info: str | None = None
    unknown_info: str | None = None
    task_instructions: str


class Scenario(Struct, kw_only=True):
    persona: str | None = None
    instructions: str | Brief

    @property
    def text(self) -> str:
        """As the simulated user reads it."""
        body = self.instructions
        if isinstance(body, Brief):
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


class TaskRecord(Struct, kw_only=True):
    id: str
    description: Json = None
    user_scenario: Scenario
    ticket: str | None = None
    initial_state: InitialState | None = None
    evaluation_criteria: Criteria | None = None
    user_tools: list[str] | None = None

    @property
    def history(self) -> list[RecordedMessage]:
        return (self.initial_state and self.initial_state.message_history) or []

    @property
    def gold(self) -> list[Action]:
        return (self.evaluation_criteria and self.evaluation_criteria.actions) or []

    def allows(self, mode: Mode) -> bool:
        if mode == "solo" and self.initial_state:
            spoken = (m for m in self.history if m.role != "tool")
            return all(m.role == "assistant" and m.tool_calls is not None for m in spoken)
        return mode == "dual" or bool(self.gold and (mode == "oracle" or self.ticket is not None))


def _sections(parts: dict[str, str | None]) -> str:
    given = ((title, indent(body, "\t")) for title, body in parts.items() if body is not None)
    return "\n".join(f"{title}:\n{body}" for title, body in given)
