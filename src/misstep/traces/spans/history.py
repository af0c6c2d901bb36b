"""What a request's input tells that earlier spans have not."""

from contextlib import suppress
from typing import NamedTuple

from misstep.core.records import Message
from misstep.core.values import Json
from misstep.traces.messages import read_message
from misstep.traces.transcript import Transcript


class Result(NamedTuple):
    place: int  # how many events came before it
    call_id: str
    content: Json
    failed: bool
    tool: str


class History(Transcript):
    """The conversation so far. Only its results and the user's latest words can be news."""

    def __init__(self, messages: list[Json]) -> None:
        super().__init__()
        self.results: list[Result] = []
        for message in messages:
            with suppress(ValueError):
                read_message(message, self)
        by_agent = [place for place, event in enumerate(self.events) if event.actor == "agent"]
        self.replied = by_agent[-1] + 1 if by_agent else 0  # the place after its last reply
        said = [(place, e) for place, e in enumerate(self.events) if isinstance(e, Message)]
        self.opening = next((event.text for _, event in said if event.actor == "user"), "")
        self.news = [(place, event.text) for place, event in said if place >= self.replied]

    def answer(self, call_id: str, result: Json, failed: bool = False, tool: str = "") -> None:
        self.results.append(Result(len(self.events), call_id, result, failed, tool))
