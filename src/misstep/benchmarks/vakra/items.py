"""VAKRA's task files: each dialogue, joined to its gold where that is published."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import msgspec
from msgspec import Struct

from misstep.benchmarks.vakra.universes import Universe
from misstep.core.shapes import as_list
from misstep.core.values import JsonObject
from misstep.suites.published.folder import DataFolder
from misstep.worlds.sql.toolsets import SELECTION, SLOT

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
        if not self.calls:
            raise ValueError("it has no calls")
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


def read_items(folder: DataFolder, capability: int, inputs: str) -> Iterator[Item]:
    """The tasks in a file of inputs. Its gold, if that is published, is in the folder beside it."""
    outputs, domain = inputs.replace("/input/", "/output/"), PurePosixPath(inputs).stem
    has_gold = (folder.root / outputs).exists()
    golds = folder.read(outputs, list[_Gold], strict=False) if has_gold else []
    last_turns = {gold.uuid: gold.output[-1] for gold in golds if gold.output}
    for given in folder.read(inputs, list[_Input], strict=False):
        if not given.dialogue.turns:
            raise folder.unusable(inputs, f"has no turns in the dialogue {given.uuid}")
        gold = _flattened(last_turns[given.uuid]) if given.uuid in last_turns else None
        policy = given.additional_instructions or ""
        yield Item(capability, domain, given.uuid, given.dialogue.turns, policy, gold)


def _flattened(turn: _GoldTurn) -> Gold:
    sequences: list[_Sequence] = as_list(turn.sequence)
    calls = [call for sequence in sequences for call in sequence.tool_call]
    responses = [r for sequence in sequences for r in as_list(sequence.tool_response or [])]
    return Gold(turn.answer, calls, responses)
