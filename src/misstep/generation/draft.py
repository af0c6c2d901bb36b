"""A suite that has been generated and not yet written."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from misstep.core.values import Json, JsonObject


class Unfit(Exception):
    """A candidate makes no sound task. The message is a reason that many can share."""


class Drop(Struct, frozen=True, omit_defaults=True):
    kind: str  # of task
    reason: str
    question: str = ""  # set for the user's own questions


class Draft(Struct, kw_only=True):
    suite: JsonObject  # suite.yaml, without its tasks
    tasks: list[JsonObject]
    documents: dict[str, Json] = {}  # more files, by name, to write as YAML or JSON Lines
    copies: dict[str, Callable[[Path], None]] = {}  # and those that write themselves
    dropped: list[Drop] = []
    notes: list[str] = []  # what the user should know, such as why there are few tasks
    tools: JsonObject | None = None  # what probing showed, for a suite that is made from tools
