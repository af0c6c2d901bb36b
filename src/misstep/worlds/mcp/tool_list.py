"""An MCP server's list of tools: as `ToolSpec`s, and, where it is saved, as a tool source."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from misstep.core.errors import InputError
from misstep.core.records import Actor
from misstep.core.schema import SchemaValidator
from misstep.core.values import JsonObject, digest
from misstep.core.world import (
    Response,
    Tools,
    ToolSpec,
    World,
    WorldKind,
    WorldStart,
    no_such_tool,
    success_response,
)
from misstep.worlds.config import read_spec

_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters")


def tool_specs(listed: Iterable[JsonObject], assumes_writes: bool = True) -> dict[str, ToolSpec]:
    """Return MCP's tools as `ToolSpec`s. `assumes_writes` is for those that do not say."""
    specs = {}
    for tool in listed:
        schemas = (tool[key] for key in _SCHEMA_KEYS if isinstance(tool.get(key), dict))
        schema: JsonObject = next(schemas, {})
        hints = tool.get("annotations")
        hint = hints.get("readOnlyHint") if isinstance(hints, dict) else None
        reads = hint if isinstance(hint, bool) else not assumes_writes
        about = str(tool.get("description") or tool.get("title") or "")
        parameters = {"type": "object", "properties": {}, **schema}
        specs[tool["name"]] = ToolSpec(tool["name"], about, parameters, writes=not reads)
    return specs


class SavedToolList:
    """A saved `tools/list` reply as a tool source, for a server that is not there.

    It checks a call's arguments and acknowledges it, which is enough to grade the calls made.
    """

    kind: WorldKind = "live"  # there is no state to see, so write calls stand in for it
    shared_tools = ()

    def __init__(self, path: Path) -> None:
        self.tools = _read_tools(path)
        self.fingerprint = digest(list(self.tools.values()))
        self.validators = {
            name: SchemaValidator(spec.parameters) for name, spec in self.tools.items()
        }

    def open(self, start: WorldStart) -> AbstractAsyncContextManager[World]:
        return nullcontext(_AcknowledgingWorld(self, start))


class _AcknowledgingWorld:
    def __init__(self, source: SavedToolList, start: WorldStart) -> None:
        self.tools, self.state, self.clock = source.tools, start.state, start.clock
        self._validators = source.validators

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        if tool not in self.tools or actor != "agent":
            return no_such_tool(tool)
        if refusal := self._validators[tool].refusal(tool, args):
            return refusal
        return success_response({"ok": True})


def _read_tools(path: Path) -> Tools:
    listed = read_spec(path)
    for wrapper in ("result", "tools"):
        listed = listed.get(wrapper, listed) if isinstance(listed, dict) else listed
    if not isinstance(listed, list):
        raise InputError(f"{path} is not a reply to tools/list: it has no list named `tools`")
    for number, tool in enumerate(listed, 1):
        if not isinstance(tool, dict) or not isinstance(tool.get("name"), str):
            raise InputError(f"{path}: tool number {number} has no name")
    return tool_specs(listed)
