"""Two tools that let a model do what a Python agent does with `ctx.wait` and `ctx.give_up`."""

from misstep.agents.stage import Stage
from misstep.core.chat import ToolCall
from misstep.core.identity import by_identity
from misstep.core.leaves import is_number
from misstep.core.records import Actor
from misstep.core.values import JsonObject
from misstep.core.world import Response, Tools, ToolSpec, Wrapper, failed

LONGEST_WAIT = 86_400


def _taking(name: str, schema: JsonObject) -> JsonObject:
    return {"type": "object", "properties": {name: schema}, "required": [name]}


WAIT = ToolSpec(
    "wait",
    "Pause for a number of seconds before the next call.",
    _taking("seconds", {"type": "number", "minimum": 0, "maximum": LONGEST_WAIT}),
)
GIVE_UP = ToolSpec(
    "give_up",
    "End the conversation, telling the user that the job could not be finished.",
    _taking("reason", {"type": "string", "description": "What was not done, and why."}),
)


@by_identity  # episodes share one offer, so that a provider encodes it once
def _with_controls(own: Tools) -> Tools:
    return {**own, **{spec.name: spec for spec in (WAIT, GIVE_UP) if spec.name not in own}}


class WithControls(Wrapper):
    """Offers both, unless the suite has a tool of that name. The scene carries them out."""

    @property
    def tools(self) -> Tools:
        return _with_controls(self.inner.tools)

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        if actor == "agent" and self.tools.get(tool) is WAIT:
            problem = f"seconds must be a number from 0 to {LONGEST_WAIT}"
            return failed(f"invalid arguments for wait: {problem}", "invalid_arguments")
        return await self.inner.call(tool, args, actor)


def operate(stage: Stage, spec: ToolSpec | None, call: ToolCall) -> Response | None:
    """Carry out the call, if it is a sound one to either control."""
    if spec is GIVE_UP and not call.refusal:
        stage.give_up(str(call.args.get("reason") or "I could not finish this."))
    seconds = call.args.get("seconds", -1) if spec is WAIT else -1
    if is_number(seconds) and 0 <= seconds <= LONGEST_WAIT:
        stage.wait(float(seconds))
        return waited(seconds)
    return None


def waited(seconds: float) -> Response:
    return Response(f"Waited {seconds:g} s.", plain=True)
