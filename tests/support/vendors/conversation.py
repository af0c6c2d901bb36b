"""What the stand-ins share: a vendor-neutral conversation, and what the model says next."""

import hashlib
import json
import re
import secrets
from dataclasses import dataclass, field
from typing import NamedTuple

from support.model_server import MARKER

THOUGHT = "Let me work out the next step."
THINKING_TOKENS = 40


@dataclass
class Request:
    host: str
    path: str  # with its query
    headers: dict  # names in lower case
    body: object
    status: int | None = None
    error: object = None  # the body of an answer other than 200


class Conversation(NamedTuple):
    """A request, in no vendor's format."""

    model: str
    system: str
    users: list  # the text of each user message
    tools: dict  # the schema of each offered tool, by the name that was sent
    results: list  # the text of each tool result
    turns: int  # how many times the model has replied


class Call(NamedTuple):
    tool: str
    args: object  # text stands for arguments that are sent as they are, such as broken JSON

    @property
    def arguments(self):
        return self.args if isinstance(self.args, str) else json.dumps(self.args)


@dataclass
class Reply:
    """A step (text, a call, a list of those, or None for no content) and how it is delivered."""

    step: object = None
    ending: str | None = None  # the vendor's own stop reason
    extra: dict = field(default_factory=dict)  # fields to put beside the stop reason
    pauses: dict = field(default_factory=dict)  # seconds of silence, by events sent so far
    break_after: int | None = None  # drop the connection after this many events
    last_event: dict | None = None  # with `break_after`: send this and end the stream in order

    @property
    def _parts(self):
        parts = self.step if isinstance(self.step, list) else [self.step]
        return [p.get("say", p) if isinstance(p, dict) else p for p in parts]

    @property
    def text(self):
        return "".join(part for part in self._parts if isinstance(part, str))

    @property
    def calls(self):
        return [Call(p["tool"], p.get("args", {})) for p in self._parts if isinstance(p, dict)]


class Stream(NamedTuple):
    """Server-sent events. One that has a `type` is named after it, and text is sent as it is."""

    events: list
    reply: Reply


class Refused(Exception):
    """Ends a request with this `Http` answer."""

    def __init__(self, answer):
        self.answer = answer


def follow_script(conversation):
    """The next step of the first user message's script, or else a plain sentence."""
    _, found, rest = "".join(conversation.users[:1]).partition(MARKER)
    steps = json.JSONDecoder().raw_decode(rest)[0] if found else []
    turn = conversation.turns
    return steps[turn] if turn < len(steps) else "I have nothing to add."


def find_model(models, name):
    """The table's entry for a model or one of its dated snapshots, or None."""
    return models.get(re.sub(r"-\d{4}-?\d\d-?\d\d$", "", name))


def text_of(content):
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content or [])


def tokens(value):
    return len(json.dumps(value)) // 4


def pieces(text):
    """The text in up to three deltas."""
    size = len(text) // 3 + 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def new_id(prefix):
    return prefix + secrets.token_hex(12)


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
