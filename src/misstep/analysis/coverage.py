"""Which tools a run exercised, by what they do."""

import re
from collections.abc import Iterable

from msgspec import Struct

from misstep.core.records import Episode, calls_in

KINDS = ("query", "write", "state change", "notification")

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TELLS = re.compile("notify|alert|remind|announce|broadcast|escalate|email|sms")
_MESSAGES = re.compile("e?mails?|sms|messages?|notifications?|alerts?|reminders?|slack|texts?")
_SENDS = re.compile("send|post|push|publish")
_MAKES = re.compile(
    "add|append|book|create|deposit|insert|issue|log|make|new|open|pay|place|post|put|record|"
    "register|reserve|save|schedule|send|submit|upload|write"
)


class Coverage(Struct):
    exercised: list[str] = []
    gaps: list[str] = []  # on offer, and never called with effect


def kind_of(tool: str, writes: bool) -> str:
    """Only whether a tool writes is declared, so the rest is read from the words of its name."""
    verb, *rest = [word.lower() for word in _WORD.findall(tool.rpartition(".")[2])] or [""]
    sends_word = _SENDS.fullmatch(verb) and any(map(_MESSAGES.fullmatch, rest))
    if _TELLS.fullmatch(verb) or sends_word:
        return "notification"
    if not writes:
        return "query"
    return "write" if _MAKES.fullmatch(verb) else "state change"


class ToolUse:
    """Fed one episode at a time."""

    def __init__(self, declared: dict[str, bool]) -> None:
        self.writes, self.used, self.knows_offer = dict(declared), set[str](), bool(declared)

    def add(self, episode: Episode) -> None:
        for event in episode.events:
            if event.offered and event.actor == "agent":
                self._offer(event.offered)
        for _, call in calls_in(episode.events):
            if call.actor == "agent" and call.took_effect:
                self.used.add(call.tool)
                self.writes[call.tool] = call.writes or self.writes.get(call.tool, False)

    def _offer(self, tools: Iterable[str]) -> None:
        self.knows_offer = True
        for tool in tools:
            self.writes.setdefault(tool, False)

    def by_kind(self) -> dict[str, Coverage]:
        found = {kind: Coverage() for kind in KINDS}
        for tool, writes in sorted(self.writes.items()):
            coverage = found[kind_of(tool, writes)]
            (coverage.exercised if tool in self.used else coverage.gaps).append(tool)
        return found
