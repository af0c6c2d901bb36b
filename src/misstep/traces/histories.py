"""Joining the requests of one session, each of which may repeat what came before, into one list."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import NamedTuple

from misstep.core.records import Call, Message
from misstep.core.values import Json, digest
from misstep.traces.builder import TraceBuilder
from misstep.traces.exchanges import Exchange
from misstep.traces.json_access import get_first
from misstep.traces.messages import read_message, role_of, unwrap_message
from misstep.traces.parts import text_of


class _MessageKey(NamedTuple):
    """What a message says and calls. A reply and its echo in a later request differ in the rest."""

    actor: str  # `agent`, `user`, or empty if it holds only results or reasoning
    content: Hashable


class History:
    """The messages of one conversation so far."""

    def __init__(self) -> None:
        self._known: list[_MessageKey] = []

    def shares_a_message(self, exchange: Exchange) -> bool:
        known = {key for key in self._known if key.actor}
        return any(_key_of(each) in known for _, each in exchange.history)

    def add(self, exchange: Exchange) -> list[tuple[int, Json]]:
        """Take in an exchange, and return those of its request's messages that are new."""
        keys = [_key_of(each) for _, each in exchange.history]
        start = self._repeated(keys, is_request=bool(exchange.replies))
        added = [*keys[start:], *map(_key_of, exchange.replies)]
        self._known += [key for key in added if key.actor]
        return exchange.history[start:]

    def _place_after(self, key: _MessageKey, start: int) -> int:
        """Return the place after the next known message with this key, or 0 if there is none."""
        try:
            return self._known.index(key, start) + 1
        except ValueError:
            return 0

    def _is_reply(self, place: int) -> bool:
        return 0 < place < len(self._known) and self._known[place].actor == "agent"

    def _repeated(self, keys: list[_MessageKey], is_request: bool) -> int:
        """Return how many of the first messages are known: up to the last known reply.

        A request's history may have been trimmed or reworded. A record without a response may be
        one turn alone, so it repeats only as far as it agrees.
        """
        count = end = place = 0
        for number, key in enumerate(keys, 1):
            if key.actor and (after := self._place_after(key, place)):
                place = after
            elif is_request and key.actor == "agent" and self._is_reply(place):
                place += 1  # an echo that the application has edited
            elif key.actor and not is_request:
                break
            else:
                continue
            if key.actor == "agent":
                count, end = number, place
        # Words that got no reply are sent again with the next request.
        unanswered = self._known[end:]
        if any(key.actor == "agent" for key in unanswered):
            return count
        for number, key in enumerate(keys[count:], count + 1):
            if unanswered and key == unanswered[0]:
                count, unanswered = number, unanswered[1:]
        return count


def instructions_of(exchange: Exchange) -> str:
    """Return an exchange's system prompt, wherever it is given."""
    return "\n".join([exchange.system, *_system_texts(exchange)])


def _system_texts(exchange: Exchange) -> Iterator[str]:
    for _, each in exchange.history:
        if isinstance(each, dict) and role_of(message := unwrap_message(each)) == "system":
            yield text_of(get_first(message, "content", "parts"))


def _key_of(message: Json) -> _MessageKey:
    scratch = TraceBuilder()
    with suppress(ValueError):  # it is reported when the message is read
        read_message(message, scratch)
    content = tuple(
        (event.tool, digest(event.args)) if isinstance(event, Call) else "".join(event.text.split())
        for event in scratch.events
        if isinstance(event, Call | Message)
    )
    return _MessageKey(scratch.events[0].actor if content else "", hash(content))
