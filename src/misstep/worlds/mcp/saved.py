"""A saved `tools/list` reply: the tools of a server that is not there."""

from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from misstep.core.errors import InputError
from misstep.core.records import Actor
from misstep.core.values import JsonObject, digest
from misstep.core.world import Response, Tools, World, WorldKind, returned
from misstep.worlds.mcp.messages import tool_specs
from misstep.worlds.schemas import Validator
from misstep.worlds.source import Start, no_such_tool
from misstep.worlds.spec_files import read_spec


class SavedTools:
    """Checks a call's arguments and acknowledges it, which is enough to grade the calls made."""

    kind: WorldKind = "live"  # there is no state to see, so write calls stand in for it
    shared_tools = ()

    def __init__(self, path: Path) -> None:
        self.tools = _read_tools(path)
        self.fingerprint = digest(list(self.tools.values()))
        self.validators = {name: Validator(spec.parameters) for name, spec in self.tools.items()}

    def open(self, start: Start) -> AbstractAsyncContextManager[World]:
        return nullcontext(_Acknowledging(self, start))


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


class _Acknowledging:
    def __init__(self, source: SavedTools, start: Start) -> None:
        self.tools, self.state, self.clock = source.tools, start.state, start.clock
        self._validators = source.validators

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        if tool not in self.tools or actor != "agent":
            return no_such_tool(tool)
        if refusal := self._validators[tool].refusal(tool, args):
            return refusal
        return returned({"ok": True})
