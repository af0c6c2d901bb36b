"""What a text agent sends to its model, and the part of the reply that counts."""

from collections.abc import Sequence

from msgspec.structs import replace

from misstep.agents.context import seen_by_agent
from misstep.agents.results import observation, sees_files
from misstep.agents.stage import Stage
from misstep.core.chat import Reply, Request, Said, Turn
from misstep.core.records import Call, Message
from misstep.core.values import JsonObject, encode
from misstep.core.world import ToolSpec


def text_request(stage: Stage, turns: Sequence[Turn], rules: str) -> Request:
    """The usual request, with the tools on offer written into the system prompt."""
    request = stage.request(turns)
    tools = "\n".join(["These are your tools, one to a line:", *map(_line, request.tools)])
    system = "\n\n".join(filter(None, [request.system, tools, rules]))
    return replace(request, system=system, tools=(), tool_choice=None)


def _line(spec: ToolSpec) -> str:
    entry = {"tool": spec.name, "description": spec.description, "parameters": spec.parameters}
    return encode(entry).decode()


def opening_turns(stage: Stage) -> list[Turn]:
    """The conversation so far, with any earlier calls told in words."""
    turns: list[Turn] = []
    for event in seen_by_agent(stage.events):
        if isinstance(event, Call):
            action = as_action(event.tool, event.args)
            seen = observation(event.result or "", event.attachments, sees_files(stage.settings))
            turns += [Reply(action), seen]
        elif isinstance(event, Message):
            mine = event.actor == "agent"
            turns.append(Reply(event.text) if mine else Said(event.text, event.attachments))
    return turns


def as_action(tool: str, args: JsonObject) -> str:
    return f"Action: {tool}\nAction Input: {encode(args).decode()}"
