"""The interpreter that runs the maze's tools.

The state holds `records`, the facts of the case in hand, and `actions`, all that has been done.
"""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from random import Random

import msgspec
from msgspec.structs import asdict, replace

from misstep.core.compare import Loosen, differences, same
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

_AS_TEXT = (Loosen((), "text"),)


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
            return self._run(found, given)
        except ToolError as error:
            return failed(str(error))

    def _run(self, tool: Tool, given: JsonObject) -> Response:
        topic = tool.topic
        if topic.name not in self.state["records"]:
            raise ToolError("nothing on record matches those arguments")
        matches = {name: self._match(topic, name, value) for name, value in given.items()}
        args = {name: given[name] if found is None else found for name, found in matches.items()}
        record = self._record(topic, {key: args[key] for key in tool.keys if matches[key] is None})
        if tool.role == "action":
            return self._act(tool, args, record)
        try:
            value = topic.value(tool.gives, {**record, **args})
        except (ArithmeticError, ValueError) as error:
            raise ToolError(f"{tool.gives} cannot be worked out from those values") from error
        # Saying it twice, as many services do, gives a corrupt result a way to contradict itself.
        summary = f"The {tool.gives.replace('_', ' ')} is {value}."
        return returned({**args, tool.gives: value, "summary": summary})

    def _match(self, topic: Topic, name: str, value: Json) -> Json:
        """The value as the case in hand spells it; None if it has no such value."""
        if name in topic.actions:
            known = [row[name] for row in self._rows(name)]
        else:
            known = [topic.value(name, self.state["records"][topic.name])]
        return next((fact for fact in known if same(fact, value, _AS_TEXT)), None)

    def _record(self, topic: Topic, foreign_keys: JsonObject) -> JsonObject:
        """A wrong key that looks right leads to somebody else's record, as it would in life.

        Refusing it would turn each silent fault into a loud one, a call later.
        """
        for name, value in foreign_keys.items():
            if not topic.could_be_anothers(name, value):
                raise ToolError(f"no record has {name} {brief(value)}")
        record: JsonObject = self.state["records"][topic.name]
        if not foreign_keys:
            return record
        return topic.draw_another(record, Random(f"{self._seed}/{sorted(foreign_keys.items())}"))

    def _act(self, tool: Tool, args: JsonObject, record: JsonObject) -> Response:
        """Record the step's inputs, not the tool's, so that every route leaves the same state."""
        rows, before, topic = self._rows(tool.gives), self.state, tool.topic
        needs = sorted(topic.graph.steps[tool.gives].needs)
        row = {name: topic.value(name, {**record, **args}) for name in needs}
        assert tool.output.draw is not None
        row[tool.gives] = tool.output.draw(Random(f"{self._seed}/{tool.gives}/{len(rows)}"))
        self.state = assign(before, ("actions", _action_name(tool.gives)), [*rows, row])
        response = returned({**args, tool.gives: row[tool.gives]})
        return replace(response, changes=tuple(differences(before, self.state)))

    def _rows(self, receipt: str) -> list[JsonObject]:
        return list(self.state["actions"].get(_action_name(receipt), ()))

    def _history(self) -> list[JsonObject]:
        done = self.state["actions"].items()
        return [{"action": action, **row} for action, rows in done for row in rows]


def _action_name(receipt: str) -> str:
    """`payment_id` is the receipt of a `payment`."""
    return receipt.rpartition("_")[0]
