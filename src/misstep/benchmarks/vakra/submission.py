"""The leaderboard's submission format, as upstream's validator defines it."""

from typing import Literal

import msgspec
from msgspec import Struct

from misstep.core.values import Json, JsonObject

# The key in an imported episode's details for its `Place`.
DETAILS = "vakra"


class SubmittedCall(Struct):
    name: str
    arguments: JsonObject


class Sequence(Struct):
    tool_call: list[SubmittedCall]


class SubmittedTurn(Struct):
    turn_id: int
    query: str
    answer: str
    sequence: Sequence


class Record(Struct):
    uuid: str
    domain: str
    status: Literal["success", "error"]
    error: str
    duration_s: float
    output: list[SubmittedTurn]


class Place(Struct):
    """Which turn of which dialogue an episode answers."""

    capability: int | None
    domain: str
    uuid: str
    turn_id: int
    query: str


def read_record(data: Json) -> Record:
    """Raises `msgspec.ValidationError`. Like the validator, it takes numbers written as text."""
    return msgspec.convert(data, Record, strict=False)
