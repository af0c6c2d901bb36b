"""The interpreter that runs the maze's tools.

The state holds `records`, the facts of the case in hand, and `actions`, all that has been done.
"""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from random import Random

import msgspec
from msgspec.structs import asdict, replace

from misstep.core.compare import differences, normalized
from misstep.core.errors import ToolError
from misstep.core.paths import assign
from misstep.core.records import Actor
from misstep.core.values import Json, JsonObject, brief
from misstep.core.world import Response, ToolSpec, World, WorldKind, failed, returned
from misstep.suites.maze.catalogue import Tool, Topic, catalogue
from misstep.worlds.source import Start, no_such_tool

# Without it, an agent could not tell whether a write whose reply was lost had landed.
HISTORY = ToolSpec(
    "list_recent_actions",
    "Lists the actions that have taken effect so far, each with its details and its reference.",
    {"type": "object", "properties": {}, "required": [], "additionalProperties": False},
)


class MazeSource:
    """The named tools of the catalogue."""

    kind: WorldKind = "forkable"

    def __init__(self, names: Iterable[str]) -> None:
        self.tools = {name: catalogue().tools[name].spec for name in names}
        self.tools[HISTORY.name] = HISTORY
        self.fingerprint = catalogue().fingerprint

    def open(self, start: Start) -> AbstractAsyncContextManager[World]:
        return nullcontext(MazeWorld(self, start))


class MazeWorld:
    def __init__(self, source: MazeSource, start: Start) -> None:
        self.tools, self.state, self.clock = source.tools, start.state, start.clock
        self._seed = start.seed

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        if tool not in self.tools or actor != "agent":
            return no_such_tool(tool)
        if tool == HISTORY.name:
            return returned({"actions": self._history()})
        found = catalogue().tools[tool]
        try:
            given = asdict(msgspec.convert(args, found.arguments))
        except msgspec.ValidationError as error:
            return failed(f"invalid arguments for {tool}: {error}", "invalid_arguments")
        try:
            return self._run(found, {name: self._resolve(found, name, given) for name in given})
        except ToolError as error:
            return failed(str(error))

    def _run(self, tool: Tool, args: JsonObject) -> Response:
        record = self.state["records"].get(tool.topic.name)
        if record is None:
            raise ToolError("nothing on record matches those arguments")
        if tool.role == "action":
            return self._act(tool, args)
        try:
            return returned({**args, tool.gives: tool.topic.value(tool.gives, {**record, **args})})
        except (ArithmeticError, ValueError) as error:
            raise ToolError(f"{tool.gives} cannot be worked out from those values") from error

    def _resolve(self, tool: Tool, name: str, given: JsonObject) -> Json:
        """The argument as the records spell it. A key that they lack is refused."""
        value = given[name]
        if isinstance(value, str) or name in tool.keys:
            for known in self._on_record(tool.topic, name):
                if normalized(str(known)) == normalized(str(value)):
                    return known
        if name in tool.keys:
            raise ToolError(f"no record has {name} {brief(value)}")
        return value

    def _on_record(self, topic: Topic, name: str) -> list[Json]:
        if name in topic.actions:
            return [row[name] for row in self._rows(name)]
        record = self.state["records"].get(topic.name)
        return [topic.value(name, record)] if record else []

    def _act(self, tool: Tool, args: JsonObject) -> Response:
        """Record the step's inputs, not the tool's, so that every route leaves the same state."""
        rows, before = self._rows(tool.gives), self.state
        row = {
            name: args[name] if name in args else self._latest(tool.topic, name)
            for name in sorted(tool.topic.graph.steps[tool.gives].needs)
        }
        assert tool.output.draw is not None
        row[tool.gives] = tool.output.draw(Random(f"{self._seed}/{tool.gives}/{len(rows)}"))
        self.state = assign(before, ("actions", _action_name(tool.gives)), [*rows, row])
        response = returned({**args, tool.gives: row[tool.gives]})
        return replace(response, changes=tuple(differences(before, self.state)))

    def _latest(self, topic: Topic, name: str) -> Json:
        if not (known := self._on_record(topic, name)):
            raise ToolError(f"there is no {name} yet")
        return known[-1]

    def _rows(self, receipt: str) -> list[JsonObject]:
        return list(self.state["actions"].get(_action_name(receipt), ()))

    def _history(self) -> list[JsonObject]:
        done = self.state["actions"].items()
        return [{"action": action, **row} for action, rows in done for row in rows]


def _action_name(receipt: str) -> str:
    """`payment_id` is the receipt of a `payment`."""
    return receipt.rpartition("_")[0]
