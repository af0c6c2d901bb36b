"""What the mappings share: the type of a dialect, and the messages and parts that they write."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from misstep.core.values import Json, JsonObject

# Messages in the shared formats, each with the place of the one that it was made from.
Numbered = Iterator[tuple[int, Json]]

_CONTENT_KEYS = frozenset(
    ("message", "messages", "role", "content", "text", "arguments", "args", "input", "tool_calls")
)


class Dialect(NamedTuple):
    """A framework's own way to write a list of messages."""

    is_message: Callable[[JsonObject], bool]
    translate: Callable[[list[Json]], Numbered]


def message(role: str, content: Json, **more: Json) -> JsonObject:
    return {"role": role, "content": content, **more}


def call_part(name: str, arguments: Json, call_id: Json = None) -> JsonObject:
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def result_message(content: Json, call_id: Json = None, failed: bool = False) -> JsonObject:
    return message("tool", content, tool_call_id=call_id, is_error=failed)


def lines_of(record: Json) -> list[Json]:
    """Return a file's lines. A file with only one gives it bare."""
    return record if isinstance(record, list) else [record]


def may_hold_content(line: Json) -> bool:
    """Return whether a line of an unknown type has a field for words or a call, at any depth."""
    if isinstance(line, list):
        return any(map(may_hold_content, line))
    if not isinstance(line, dict):
        return False
    has_content = any(line[key] for key in _CONTENT_KEYS.intersection(line))
    return has_content or any(map(may_hold_content, line.values()))
