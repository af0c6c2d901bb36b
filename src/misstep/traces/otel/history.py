"""The conversation so far, as the input of a request to the model repeats it."""

from typing import NamedTuple

from misstep.core.records import calls_in, messages_in
from misstep.core.values import Json
from misstep.traces.builder import TraceBuilder
from misstep.traces.json_access import get_text
from misstep.traces.messages import read_message, role_of
from misstep.traces.otel.tree import content_key

# After a hand-off, Google's ADK retells the other agent's steps in the user's role.
_RELAYED = "For context:"


class PastResult(NamedTuple):
    """A tool's result, as a later request's input repeats it."""

    place: int  # how many events came before it
    call_id: str
    content: Json
    failed: bool
    tool: str


class InputHistory(TraceBuilder):
    """The conversation in a request's input. Only its results and last messages can be new."""

    def __init__(self, messages: list[Json]) -> None:
        super().__init__()
        self.results: list[PastResult] = []
        for message in messages:
            try:
                self._read(message)
            except ValueError as error:
                self.gaps.append(f"a message to the model was not read: {error}")
        by_agent = [place for place, event in enumerate(self.events) if event.actor == "agent"]
        self.replied = by_agent[-1] + 1 if by_agent else 0  # the place after its last reply
        self.last_reply = content_key(self.events[self.replied - 1]) if by_agent else ""
        said = [
            (place, message.text)
            for place, message in messages_in(self.events, "user")
            if not message.text.startswith(_RELAYED)
        ]
        self.user_texts = {text for _, text in said}
        self.first_message = said[0][1] if said else ""
        self.new_messages = [(place, text) for place, text in said if place >= self.replied]

    def _read(self, message: Json) -> None:
        role = get_text(message, "role")
        is_tool = (
            role and not role_of(message) and any(c.tool == role for _, c in calls_in(self.events))
        )
        if is_tool:  # Langfuse's handler for LangChain gives a result its tool's name as its role
            message = {**message, "role": "tool", "name": role}
        read_message(message, self)

    def add_result(self, call_id: str, result: Json, failed: bool = False, tool: str = "") -> None:
        self.results.append(PastResult(len(self.events), call_id, result, failed, tool))
