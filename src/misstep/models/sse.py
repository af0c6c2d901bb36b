"""Server-sent events, as model servers use them."""

from collections.abc import Iterator
from typing import NamedTuple

from misstep.core.values import JsonObject, encode

DONE = b"[DONE]"  # the data of a chat completion's last event


class Event(NamedTuple):
    raw: bytes  # all its lines, so that it can be passed on
    data: bytes  # empty for a comment


class EventParser:
    """Splits a stream into events, wherever its chunks happen to end."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []  # of the line in progress
        self._lines: list[bytes] = []  # of the event in progress

    def feed(self, chunk: bytes) -> Iterator[Event]:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line, self._partial = b"".join([*self._partial, end]).removesuffix(b"\r"), []
            if line:
                self._lines.append(line)
            elif self._lines:
                lines, self._lines = self._lines, []
                data = [line[5:].strip() for line in lines if line.startswith(b"data:")]
                yield Event(b"\n".join(lines) + b"\n\n", b"\n".join(data))
        self._partial.append(rest)


def write_event(data: JsonObject) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return name.encode() + b"data: " + encode(data) + b"\n\n"
