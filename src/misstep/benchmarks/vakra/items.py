"""VAKRA's task files: each dialogue, joined to its gold where that is published."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from misstep.benchmarks.vakra.universes import Universe
from misstep.core.errors import InputError
from misstep.core.records import parsed
from misstep.core.shapes import as_list
from misstep.core.values import JsonObject
from misstep.files.documents import parse_yaml
from misstep.files.text import read_text
from misstep.worlds.sql.toolsets import SELECTION, SLOT

T = TypeVar("T")

DIRECTORIES = {
    1: "capability_1_bi_apis",
    2: "capability_2_dashboard_apis",
    3: "capability_3_multihop_reasoning",
    4: "capability_4_multiturn",
}
OPENING = "initialize_active_data"

_IN_SLOT = {tool.spec.name for tool in SLOT}
_IN_BOTH = _IN_SLOT & {tool.spec.name for tool in SELECTION}


class Turn(Struct):
    turn_id: int
    query: str
    answer: Any = None


class _Dialogue(Struct):
    turns: list[Turn]


class _Input(Struct):
    uuid: str
    dialogue: _Dialogue
    additional_instructions: str | None = None


class GoldCall(Struct):
    name: str
    arguments: JsonObject = {}
    label: str | None = None


class _Sequence(Struct):
    tool_call: list[GoldCall] = []
    tool_response: Any = None


class _GoldTurn(Struct):
    answer: Any = None
    sequence: list[_Sequence] | _Sequence = []


class _Gold(Struct):
    uuid: str
    output: list[_GoldTurn]


class Gold(Struct):
    """Of a dialogue's last turn, which alone is scored."""

    answer: Any
    calls: list[GoldCall]
    responses: list[Any]

    @property
    def refuses(self) -> bool:
        return "i can not answer" in str(self.answer).lower()

    def universe(self) -> Universe:
        """The first call gives the table, and the first that is in one set only gives the tools."""
        opening, *rest = self.calls
        telling = next((call.name for call in rest if call.name not in _IN_BOTH), None)
        kind = "slot_filling" if telling in (None, *_IN_SLOT) else "selection"
        return msgspec.convert({"init_args": opening.arguments, "server_type": kind}, Universe)


class Item(Struct):
    capability: int
    domain: str
    uuid: str
    turns: list[Turn]
    policy: str
    gold: Gold | None


def _records(path: Path, shape: type[T]) -> T:
    try:
        return msgspec.convert(parsed(read_text(path), plain=False), shape, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not a VAKRA task file: {error}") from None


def read_items(folder: Path, capability: int, domain: str) -> Iterator[Item]:
    """`folder` holds `input`, and `output` too where the gold is published."""
    inputs, outputs = (folder / part / f"{domain}.json" for part in ("input", "output"))
    golds = _records(outputs, list[_Gold]) if outputs.exists() else []
    last_turns = {gold.uuid: gold.output[-1] for gold in golds if gold.output}
    for given in _records(inputs, list[_Input]):
        if not given.dialogue.turns:
            raise InputError(f"{inputs}: the dialogue {given.uuid} has no turns")
        gold = _flattened(last_turns[given.uuid]) if given.uuid in last_turns else None
        policy = given.additional_instructions or ""
        yield Item(capability, domain, given.uuid, given.dialogue.turns, policy, gold)


def _flattened(turn: _GoldTurn) -> Gold:
    sequences: list[_Sequence] = as_list(turn.sequence)
    calls = [call for sequence in sequences for call in sequence.tool_call]
    responses = [r for sequence in sequences for r in as_list(sequence.tool_response or [])]
    return Gold(turn.answer, calls, responses)


class UniverseFile:
    """Upstream's mapping from uuid to universe. It is large, so an entry is parsed when needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        entries = re.split(r"\n(?=[\w'\"])", read_text(path))
        self._entries = {entry.partition(":")[0].strip("'\""): entry for entry in entries}

    def get(self, uuid: str) -> Universe | None:
        if uuid not in self._entries:
            return None
        (entry,) = parse_yaml(self._entries[uuid], self.path).values()
        try:
            return msgspec.convert(entry, Universe)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.path}: the entry {uuid} is not a universe: {error}") from None
